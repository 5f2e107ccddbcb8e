"""What is measured at a task's end. Nothing here changes a run."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from plasticity_sweep.engine.backend import PackTask
from plasticity_sweep.engine.batches import examples_by_run, targets_by_run
from plasticity_sweep.engine.network import Network
from plasticity_sweep.engine.pack import Pack, norm
from plasticity_sweep.engine.parts import Activity
from plasticity_sweep.engine.state import TrainState

#: Each level adds to the one before.
LEVELS = ("basic", "extended", "layers")
#: A unit is dead once it has been silent for this many training examples.
DEAD_AFTER = 1000
#: A unit is dormant if its mean |activation| is at most this share of its layer's (Sokar et al.).
DORMANT_SHARE = 0.025
#: Dormancy, ranks and the gradient are measured on the task's last so many examples.
PROBE_EXAMPLES = 128
#: The stable rank counts the fewest singular values that hold this share of their sum.
STABLE_SHARE = 0.99


def measure(state: TrainState, task: PackTask) -> dict[str, np.ndarray]:
    pack, level = state.pack, state.recipe.diagnostics
    layers = pack.structure.layers
    sizes = {"weight_norm": pack.parameters}
    activities: Sequence[Activity] = ()
    rows = task.latest(min(PROBE_EXAMPLES, task.batching.examples), task.batching.steps)
    if layers or level != "basic":
        inputs = examples_by_run(state, task, [each.inputs for each in task.tasks], rows)
    if level != "basic":
        targets = targets_by_run(state, [each.targets for each in task.tasks], rows)
        _, sizes["gradient_norm"], activities = state.network.gradients(
            pack.parameters, inputs, targets, training=False
        )
        sizes["distance_from_start"] = {
            name: values - pack.initial(name) for name, values in pack.parameters.items()
        }
    elif layers:
        _, activities = state.network.forward(pack.parameters, inputs)

    columns = _norms(sizes, pack.parameters) | _of_units(state, activities, range(len(layers)))
    if level == "layers":
        for index, layer in enumerate(layers):
            own = _norms(sizes, layer.incoming) | _of_units(state, activities, [index])
            columns |= {f"layer{index + 1}_{name}": values for name, values in own.items()}
        own = _norms(sizes, pack.structure.head) if pack.structure.head else {}
        columns |= {f"output_{name}": values for name, values in own.items()}
    if task.tasks[0].held_out is not None:
        columns |= _held_out(state, task)
    table = torch.stack([values.to(pack.device, pack.wide_dtype) for values in columns.values()])
    return dict(zip(columns, table.cpu().double().numpy(), strict=True))


class RunByRun:
    """Measures a copy of each run alone, so that no bit of its row depends on its pack."""

    def __init__(self, state: TrainState) -> None:
        self._state, pack = state, state.pack
        copies = {name: values[:1].clone() for name, values in pack.parameters.items()}
        alone = Pack(pack.runs[:1], pack.structure, copies)
        alone.buffers = {name: values[:1].clone() for name, values in pack.buffers.items()}
        self._alone = dataclasses.replace(
            state,
            pack=alone,
            network=Network(state.recipe.blueprint, alone, state.recipe.precision),
            seed_index=[0],
            totals=state.totals[:1],
            silent=[ages[:1].clone() for ages in state.silent],
        )

    def __call__(self, task: PackTask) -> dict[str, np.ndarray]:
        state, alone, rows = self._state, self._alone, []
        for run, seed in enumerate(state.seed_index):
            alone.pack.runs = [state.pack.runs[run]]
            for copy, values in zip(_measured(alone), _measured(state), strict=True):
                copy.copy_(values[run])
            own = dataclasses.replace(
                task, tasks=[task.tasks[seed]], orders=task.orders[seed, None]
            )
            rows.append(measure(alone, own))
        return {column: np.concatenate([row[column] for row in rows]) for column in rows[0]}


def _measured(state: TrainState) -> list[Tensor]:
    unused = [] if state.network.unused is None else [state.network.unused]
    return [*state.pack.parameters.values(), *state.pack.buffers.values(), *state.silent, *unused]


def dormant(activity: Activity) -> Tensor:
    """Boolean, [runs, units]."""
    return activity.magnitude <= DORMANT_SHARE * activity.magnitude.mean(1, keepdim=True)


def effective_rank(activations: Tensor) -> Tensor:
    """exp of the entropy of the normalised singular values (Roy and Vetterli, 2007).

    `activations` is [runs, rows, units]. The rank is 0 for a silent layer, NaN for a diverged one.
    """
    singular, special = _singular_values(activations)
    total = singular.sum(1, keepdim=True)
    return torch.where(special == 1, torch.special.entr(singular / total).sum(1).exp(), special)


def stable_rank(activations: Tensor) -> Tensor:
    """The fewest singular values that hold 99% of their sum. Else as `effective_rank`."""
    singular, special = _singular_values(activations)
    held = singular.flip(1).cumsum(1)
    return ((held < STABLE_SHARE * held[:, -1:]).sum(1) + 1) * special


def _singular_values(activations: Tensor) -> tuple[Tensor, Tensor]:
    """In rising order; and for each run 1, or 0 if it is silent, or NaN if it has diverged."""
    if activations.shape[2] > 2 * activations.shape[1]:
        # The transpose has the same singular values, at a cost that the rows bound.
        activations = activations.mT
    gram = activations.mT @ activations
    gram = (gram.cpu() if gram.is_mps else gram).double()
    finite = gram.sum((1, 2)).isfinite()
    try:
        eigenvalues = torch.linalg.eigvalsh(gram.nan_to_num_(0, 0, 0))
    except torch.linalg.LinAlgError:
        # cuSOLVER may give up on repeated eigenvalues, which dead units make.
        eigenvalues = torch.linalg.eigvalsh(gram.cpu()).to(gram.device)
    # Rounding in the product leaves small false eigenvalues, which the square root would magnify.
    noise = eigenvalues[:, -1:] * torch.finfo(activations.dtype).eps
    singular = torch.where(eigenvalues > noise, eigenvalues, 0).sqrt()
    return singular, singular[:, -1].sign().masked_fill(~finite, torch.nan)


def _norms(sizes: Mapping[str, Mapping[str, Tensor]], names: Collection[str]) -> dict[str, Tensor]:
    return {column: norm(tensors[name] for name in names) for column, tensors in sizes.items()}


def _of_units(
    state: TrainState, activities: Sequence[Activity], layers: Sequence[int]
) -> dict[str, Tensor]:
    """The shares are of all these layers' units, and the ranks are the last layer's."""
    if not layers:
        return {}
    masks = {
        "dead_fraction": [
            state.silent[i] >= DEAD_AFTER for i in layers if activities[i].activation.fires
        ],
        "dormant_fraction": [dormant(activities[i]) for i in layers],
    }
    wide = state.pack.wide_dtype
    columns = {name: torch.cat(each, 1).mean(1, dtype=wide) for name, each in masks.items() if each}
    last = activities[layers[-1]].values.flatten(1, -2)
    columns["effective_rank"] = effective_rank(last)
    if state.recipe.diagnostics != "basic":
        columns["stable_rank"] = stable_rank(last)
    return columns


def _held_out(state: TrainState, task: PackTask) -> dict[str, Tensor]:
    """A seed that has run out of examples scores its last again, with no weight."""
    inputs, targets = zip(*(each.held_out or () for each in task.tasks), strict=True)
    counts = np.array([len(each) for each in targets])
    count_by_run = state.totals.new_tensor(counts[list(state.seed_index)])[:, None]
    totals = torch.zeros_like(state.totals)
    for start, stop in pairwise(
        sorted({*range(0, counts.max(), PROBE_EXAMPLES), *counts.tolist()})
    ):
        rows = np.minimum(np.arange(start, stop), counts[:, None] - 1)
        batch = examples_by_run(state, task, inputs, rows), targets_by_run(state, targets, rows)
        score = state.network.score(state.pack.parameters, *batch)
        totals += torch.where(start < count_by_run, torch.stack(score, dim=1) * (stop - start), 0)
    loss, accuracy = (totals / count_by_run).unbind(1)
    return {"test_loss": loss, "test_accuracy": accuracy}
