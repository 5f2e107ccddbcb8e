"""Chooses between the fused step and the torch step, and sets a pack up for the one chosen."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

import torch

from plasticity_sweep.contract import Execution, Run, Workload
from plasticity_sweep.engine.assembly import assemble, blank_pack
from plasticity_sweep.engine.backend import Backend
from plasticity_sweep.engine.parts import Part
from plasticity_sweep.engine.recipe import Recipe
from plasticity_sweep.engine.state import TrainState
from plasticity_sweep.engine.torch_step import TorchStep
from plasticity_sweep.engine.workload import network_workload
from plasticity_sweep.errors import InputError
from plasticity_sweep.fused import support
from plasticity_sweep.fused.division import divide

#: The runs of a pack share the cost of torch's calls, which more than this many hardly lowers.
_HANDED_OVER_PACK = 16


def choose_step(recipe: Recipe, execution: Execution) -> str:
    """ "fused" wherever it can run and is not declined, else "torch"."""
    if execution.step == "torch":
        return "torch"
    obstacle = _obstacle(recipe, execution)
    if obstacle and execution.step == "fused":
        raise InputError(
            f"--step fused cannot run {recipe.algorithm.name} on {recipe.blueprint.model.name}: "
            f"{obstacle}. Use --step auto, which falls back to the torch step."
        )
    return "torch" if obstacle else "fused"


def workload(recipe: Recipe, execution: Execution) -> Workload:
    step = choose_step(recipe, execution)
    work = network_workload(step, recipe, execution)
    if step == "torch":
        declined = execution.step == "torch" or execution.device != "cpu"
        return dataclasses.replace(
            work, fallback=None if declined else _obstacle(recipe, execution)
        )
    handed_over = divide(recipe, _sample_parts(recipe)).handed_over
    size = _HANDED_OVER_PACK if handed_over else work.best_pack_size
    return dataclasses.replace(
        work, parameters=recipe.blueprint.parameters, handed_over=handed_over, best_pack_size=size
    )


def set_up(
    step: str, recipe: Recipe, runs: Sequence[Run], execution: Execution, static: bool
) -> tuple[TrainState, Backend]:
    device = torch.device(execution.device)
    if step == "fused":
        from plasticity_sweep.fused.step import FusedStep
        from plasticity_sweep.fused.storage import Storage

        storage = Storage(recipe, len(runs))
        state = assemble(recipe, runs, device, allocate=storage.allocate)
        return state, FusedStep(state, storage)
    state = assemble(recipe, runs, device, static or execution.compile or device.type != "cpu")
    if execution.compile:
        from plasticity_sweep.engine.compiled_step import CompiledStep

        return state, CompiledStep(state)
    return state, TorchStep(state)


def _obstacle(recipe: Recipe, execution: Execution) -> str | None:
    if execution.device != "cpu":
        return "it runs on CPUs only"
    if execution.compile:
        return "compiling applies to the torch step"
    return support.obstacle(recipe)


def _sample_parts(recipe: Recipe) -> Sequence[Part]:
    """Only estimates rest on these, so a plug-in's fault is left for training to name."""
    template = recipe.blueprint.module.get_parameter
    runs = [Run(recipe.algorithm, 0, 1.0, recipe.optimizer)]
    pack = blank_pack(recipe, runs, lambda name: torch.zeros(1, *template(name).shape))
    with suppress(Exception):
        return [part for part in recipe.algorithm.parts(pack) if isinstance(part, Part)]
    return []
