"""Puts a model, an optimizer and an algorithm's parts together as a pack ready to train."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from plasticity_sweep.contract import Run
from plasticity_sweep.engine.network import Network
from plasticity_sweep.engine.optimizer import UpdateRule
from plasticity_sweep.engine.pack import Pack
from plasticity_sweep.engine.recipe import Recipe
from plasticity_sweep.engine.state import TrainState
from plasticity_sweep.errors import InputError, ReturnedError


def assemble(
    recipe: Recipe,
    runs: Sequence[Run],
    device: torch.device,
    static: bool = False,
    allocate: Callable[[str], Tensor] | None = None,
) -> TrainState:
    """`allocate(name)` gives zeros in a parameter's shape, for a back end with its own layout.

    Each run has its algorithm adapted and its optimizer filled in, as the recipe has.
    """
    _check_alike(runs)
    blueprint, structure = recipe.blueprint, recipe.blueprint.structure
    allocate = allocate or partial(_zeros, recipe, len(runs), device)
    pack = blank_pack(recipe, runs, allocate, static)
    for name in structure.statistics:
        pack.buffers[name] = pack.zeros(*blueprint.module.get_buffer(name).shape)
    pack.initialise("init")
    rule = recipe.optimizer.rule(pack.seen_by([run.optimizer or recipe.optimizer for run in runs]))
    if not isinstance(rule, UpdateRule):
        raise ReturnedError("`rule` must return an `UpdateRule`.", recipe.optimizer.rule)
    parts = recipe.algorithm.parts(pack)
    if any(part.reads_gradients for part in parts):
        pack.gradients.update({name: allocate(name) for name in pack.parameters})
    seeds = list(dict.fromkeys(run.seed for run in runs))
    state = TrainState(
        recipe,
        pack,
        Network(blueprint, pack, recipe.precision),
        rule,
        parts,
        seed_index=[seeds.index(run.seed) for run in runs],
        totals=pack.zeros(2, dtype=pack.wide_dtype),
        silent=[pack.zeros(layer.units, dtype=torch.int64) for layer in structure.layers],
    )
    _note_optimizer_state(state)
    return state


def blank_pack(
    recipe: Recipe, runs: Sequence[Run], allocate: Callable[[str], Tensor], static: bool = False
) -> Pack:
    """Its parameters are still zeros."""
    structure = recipe.blueprint.structure
    return Pack(
        runs,
        structure,
        {name: allocate(name) for name in structure.inits},
        steps_per_task=recipe.batching.steps,
        batch_size=recipe.batching.batch_size,
        batch_divisor=recipe.batch_divisor,
        static=static,
        allocate=allocate,
    )


def _check_alike(runs: Sequence[Run]) -> None:
    def shared(component: Any) -> object:
        values = component.values()
        return type(component), [values[k] for k, s in component.specs().items() if not s.per_run]

    first: Any = runs[0]
    for run in runs[1:]:
        algorithm: Any = run.algorithm
        pairs = [(algorithm, first.algorithm), (run.optimizer, first.optimizer)]
        if any(shared(own) != shared(firsts) for own, firsts in pairs):
            raise ValueError("The runs of a pack may differ only in seed, lr and per-run settings.")
        if algorithm != first.algorithm and (
            algorithm.nonlinearity.comparable() != first.algorithm.nonlinearity.comparable()
        ):
            raise InputError(
                f"The nonlinearity of {algorithm.name} differs within a pack, which has one "
                "network. Do not declare the settings that it depends on `per_run`."
            )


def _zeros(recipe: Recipe, runs: int, device: torch.device, name: str) -> Tensor:
    """Dense weights are stored input-major, like their gradients."""
    module = recipe.blueprint.module
    template, owner = module.get_parameter(name), module.get_submodule(name.rpartition(".")[0])
    zeros = partial(torch.zeros, runs, dtype=recipe.precision.dtype, device=device)
    if isinstance(owner, nn.Linear) and template is owner.weight:
        return zeros(*template.mT.shape).mT
    return zeros(*template.shape)


def _note_optimizer_state(state: TrainState) -> None:
    """A restart must reach all of the optimizer's state, and a reset all that it has by weight."""
    pack = state.pack
    shapes = {values.shape for values in pack.parameters.values() if values.dim() > 2}
    for path, values in state.optimizer_tensors().items():
        if values.shape in shapes:
            raise ReturnedError(
                f"The optimizer's state '{path.split('/', 2)[2]}' has an entry for each weight, "
                "which resets could not clear. Make it with `pack.new_moments()`.",
                type(state.update_rule),
            )
        pack.optimizer_starts.append((values, values.clone()))
