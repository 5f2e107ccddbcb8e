"""A cell as the manifest records it, so that its results can be read without its code."""

from dataclasses import asdict

from plasticity_sweep.contract import Execution
from plasticity_sweep.results import PlannedCell
from plasticity_sweep.results.schema import to_json
from plasticity_sweep.space import Cell
from plasticity_sweep.space.cells import MEAN_LOSS
from plasticity_sweep.sweep.request import Sweep

_BOUNDS = ("at_least", "above", "at_most", "below")


def describe(sweep: Sweep, cell: Cell) -> PlannedCell:
    """Without its configurations, which its tracker adds."""
    data, absence = sweep.data_of(cell), sweep.absence_of(cell)
    configuration = cell.extremes()[0]
    ranges = {key: asdict(interval) for key, interval in cell.ranges.items()}
    return PlannedCell(
        cell_id=cell.cell_id(data.fingerprint if data else None),
        problem=cell.problem.name,
        optimizer=cell.optimizer,
        algorithm=cell.algorithm,
        identity=cell.config_id(configuration, None) + (f"x{cell.trials}" if ranges else ""),
        problem_settings=cell.problem.values(),
        changed_settings=cell.problem.changed(),
        axis_settings=cell.varied,
        data=data.name if data else None,
        data_id=data.fingerprint if data else None,
        official_data=bool(data and data.official),
        skipped=absence.detail if absence else None,
        tasks=cell.tasks("final"),
        tune_tasks=cell.tasks("tune"),
        tune_seeds=tuple(cell.tune_seeds),
        final_seeds=tuple(cell.final_seeds),
        metrics=tuple(cell.problem.all_metrics(configuration.algorithm)),
        select_by=None if cell.select_by == MEAN_LOSS else cell.selection_metric,
        prune=cell.prune,
        steps_per_task=cell.workload(configuration, Execution()).steps_per_task,
        needs_task_boundaries=configuration.algorithm.needs_task_boundaries,
        grid={**{key: list(values) for key, values in cell.axes.items()}, **ranges},
        defaults=cell.defaults(),
        limits={
            key: {side: bound for side in _BOUNDS if (bound := getattr(spec, side)) is not None}
            for key, spec in cell.specs().items()
        },
        configs=(),
    )


def definition(cell: PlannedCell) -> str:
    """All that a space says of a cell, but for its code and its data."""
    names = [cell.problem, cell.optimizer, cell.algorithm]
    protocol = [cell.tune_seeds, cell.final_seeds, cell.tune_tasks, cell.prune, cell.select_by]
    return to_json([names, protocol, cell.changed_settings, cell.tasks, cell.grid])
