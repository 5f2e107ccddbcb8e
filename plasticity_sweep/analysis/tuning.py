"""A cell's tuning runs as arrays of configurations x seeds."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from plasticity_sweep.analysis.cells import CellResult, RunRow
from plasticity_sweep.analysis.curves import Curve, each_curve
from plasticity_sweep.contract import tenth
from plasticity_sweep.results import Results
from plasticity_sweep.results.records import exact_mean, exact_sum, score_curve
from plasticity_sweep.results.selection import tie_order
from plasticity_sweep.settings import Value


@dataclass(frozen=True, eq=False)
class Losses:
    """Mean losses over some tasks, infinite for a run that diverged within them.

    Where a run stopped short or is missing, the value is a lower bound, since no loss is negative.
    """

    values: np.ndarray
    exact: np.ndarray

    def means(self) -> np.ndarray:
        """By configuration."""
        return np.array([exact_mean(row) for row in self.values])

    def known(self) -> np.ndarray:
        """Whether each configuration's mean is more than a bound."""
        return self.exact.all(axis=1) | np.isinf(self.values).any(axis=1)


@dataclass(frozen=True, eq=False)
class Tuning:
    """Configurations with any stored run, in the order that breaks ties."""

    hyperparameters: list[Mapping[str, Value]]
    #: Whether any of each configuration's runs was pruned.
    pruned: np.ndarray
    loss: Losses
    #: What selection minimised: `loss`, or the metric of `select_by`, negated if higher is better.
    cost: Losses
    #: Over the first `early_tasks`.
    early_loss: Losses
    #: The cell's headline metric; NaN where a run did not complete the tasks that it covers.
    headline: np.ndarray
    #: Each completed final run's cost over the tasks that were tuned on.
    final_costs: list[float]
    #: The selected configuration's row; None while there is none, or if nothing was tuned.
    winner: int | None


@dataclass(frozen=True)
class _Reading:
    """What the audit needs of one run's curve."""

    early_loss: float = 0.0
    early_exact: bool = False
    cost: float = math.inf
    headline: float = math.nan


def early_tasks(cell: CellResult) -> int:
    """The first 10% of the problem's tasks, as `tune_fraction: 0.1` takes them."""
    return tenth(cell.tasks)


def read_tunings(results: Results, cells: Sequence[CellResult]) -> dict[str, Tuning]:
    """By cell id, from one pass over the curves."""
    # Cells that differ only in length can share tuning runs.
    users: dict[str, list[tuple[CellResult, RunRow]]] = defaultdict(list)
    for cell in cells:
        for run in cell.runs:
            users[run.run_id].append((cell, run))
    wanted = {m.column for cell in cells for m in (*cell.metrics[:1], cell.select_by) if m}
    columns = sorted({"loss"} | wanted.intersection(results.curve_columns))
    readings: dict[str, dict[str, _Reading]] = defaultdict(dict)
    for run_id, curve in each_curve(results, users, columns):
        for cell, run in users[run_id]:
            readings[cell.cell_id][run_id] = _read(cell, run, curve)
    return {cell.cell_id: _tuning(cell, readings[cell.cell_id]) for cell in cells}


def _read(cell: CellResult, run: RunRow, curve: Curve) -> _Reading:
    early = curve["loss"][: early_tasks(cell)]
    early_loss = exact_sum(early) / early_tasks(cell)
    covered = len(early) == early_tasks(cell)
    if not math.isfinite(early_loss) or (run.status == "diverged" and not covered):
        return _Reading(math.inf, True)
    if run.status != "completed":
        return _Reading(early_loss, covered)
    metric = cell.metrics[0]
    headline = score_curve(metric, curve) if metric.stop <= len(curve["loss"]) else None
    score = score_curve(cell.selection_metric, curve)
    cost = math.inf if score is None else cell.score_sign * score
    return _Reading(early_loss, covered, cost, math.nan if headline is None else headline)


def _tuning(cell: CellResult, readings: Mapping[str, _Reading]) -> Tuning:
    configurations = {run.config_id: run.hyperparameters for run in cell.tune_runs}
    ids = sorted(configurations, key=lambda config_id: tie_order(configurations[config_id]))
    rows = {config_id: row for row, config_id in enumerate(ids)}
    shape = len(ids), len(cell.tune_seeds)
    loss, cost, early = (Losses(np.zeros(shape), np.zeros(shape, dtype=bool)) for _ in range(3))
    headline = np.full(shape, math.nan)
    pruned = np.zeros(len(ids), dtype=bool)
    for run in cell.tune_runs:
        at = rows[run.config_id], cell.tune_seeds.index(run.seed)
        diverged = run.status == "diverged"
        if diverged or run.status == "completed":
            loss.values[at], loss.exact[at] = math.inf if diverged else run.mean_loss, True
        elif run.status == "pruned":
            loss.values[at], pruned[at[0]] = run.loss_sum / cell.tune_tasks, True
        reading = readings.get(run.run_id, _Reading(math.inf, True) if diverged else _Reading())
        early.values[at], early.exact[at] = reading.early_loss, reading.early_exact
        headline[at] = reading.headline
        if loss.exact[at]:
            cost.values[at], cost.exact[at] = reading.cost, True
    finals = [readings[r.run_id].cost for r in cell.final_runs if r.status == "completed"]
    hyperparameters = [configurations[config_id] for config_id in ids]
    winner = rows.get(cell.winner or "")
    cost = cost if cell.select_by else loss
    return Tuning(hyperparameters, pruned, loss, cost, early, headline, finals, winner)
