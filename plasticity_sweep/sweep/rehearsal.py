"""Takes a few steps of each cell that uses a plug-in, so that it fails before Ray starts."""

import torch

from plasticity_sweep.contract import Execution
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.errors import SettingError
from plasticity_sweep.plugins.faults import blamed_on
from plasticity_sweep.plugins.subjects import check_row
from plasticity_sweep.problems.network import NetworkProblem
from plasticity_sweep.space import Cell, Space

# With two runs, a tensor that lacks the dimension of the runs cannot pass for one that has it.
_SEEDS = (0, 1)


def rehearse(space: Space, cell: Cell, dataset: Dataset | None) -> None:
    """Raise `InputError`, with the plug-in's file and line, if the cell cannot train."""
    if not any(component.source_hash for component in cell.components):
        return
    try:
        with blamed_on(cell.components):
            _first_steps(cell, dataset)
    except SettingError as error:
        raise space.locate(cell, error) from None


def _first_steps(cell: Cell, dataset: Dataset | None) -> None:
    problem, runs = cell.problem, [cell.extremes()[0].run(seed) for seed in _SEEDS]
    if not isinstance(problem, NetworkProblem):
        trainer = problem.trainer(runs, cell.optimizer, dataset, Execution())
        check_row(trainer.train_task(), len(runs))
        return
    # A whole task may take minutes.
    network = problem.trainer(runs, cell.optimizer, dataset, Execution(step="torch"))
    with torch.no_grad():
        task = network.start_task()
        network.train_steps(0, min(2, task.batching.steps))
        for part in network.state.parts:
            for interval in part.intervals:
                part.on_schedule(interval)
        network.add_reports({})
    metric = cell.selection_metric
    if metric.optional and metric.held_out:
        scored = range(cell.tasks("tune"))[metric.tasks][0]
        if problem.stream(_SEEDS[0], dataset)(scored).held_out is None:
            reason = f"task {scored} has no `{metric.column}`. Give it `held_out` examples."
            raise SettingError("select_by", reason)
