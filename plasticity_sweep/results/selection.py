"""The rule that picks a cell's configuration."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from plasticity_sweep.contract import Metric
from plasticity_sweep.results.catalog import DamagedShard
from plasticity_sweep.results.manifest import PlannedCell, PlannedConfig
from plasticity_sweep.results.records import StoredRun, exact_mean
from plasticity_sweep.settings import Value

#: A searched value this near to an end of its range, as a share of the range, is on the edge.
_RANGE_EDGE = 0.05


@dataclass(frozen=True)
class Selection:
    #: "diverged" where the grid is complete and every configuration has a diverged seed.
    status: Literal["selected", "incomplete", "diverged"]
    winner: PlannedConfig | None = None
    #: The winner's, over the tuning seeds. None also where there are none.
    mean_loss: float | None = None
    #: The tuning runs that stand in the way: missing, failed, or pruned and no longer beaten.
    outstanding: tuple[str, ...] = ()
    #: The best configuration so far, which is the winner once there is one.
    leader: PlannedConfig | None = None
    #: The leader's mean, over the tuning seeds, of the metric that selects.
    score: float | None = None


def select(cell: PlannedCell, stored: Mapping[str, StoredRun]) -> Selection:
    """The configuration with the best mean score over the tuning seeds, of a complete grid."""
    if not cell.configs or not all(
        config.final_runs or config.tune_runs for config in cell.configs
    ):
        return Selection("incomplete")
    if not cell.tune_seeds:
        if cell.configurations > 1:
            return Selection("incomplete")
        return Selection("selected", cell.configs[0], leader=cell.configs[0])

    able_to_win = [
        (cost, config)
        for config in cell.configs
        if (cost := tuning_cost(cell, config, stored)) not in (None, math.inf)
    ]
    _, leader = min(
        able_to_win,
        key=lambda entry: (entry[0], tie_order(entry[1].hyperparameters)),
        default=(None, None),
    )
    score = tuning_score(leader, stored, cell.select_by) if leader else None
    outstanding = tuple(
        run_id for config in cell.configs for run_id in _outstanding(cell, config, stored, score)
    )
    if outstanding or len(cell.configs) < cell.configurations:
        return Selection("incomplete", outstanding=outstanding, leader=leader, score=score)
    if leader is None:
        return Selection("diverged")
    return Selection("selected", leader, tuning_score(leader, stored), leader=leader, score=score)


def tuning_cost(
    cell: PlannedCell, config: PlannedConfig, stored: Mapping[str, StoredRun]
) -> float | None:
    """What selection minimises: infinite if a seed diverged, and None until all have finished."""
    runs = _tuning_runs(cell, config, stored)
    if not runs or sum(run.finished for run in runs) < len(config.tune_runs):
        return None
    score = tuning_score(config, stored, cell.select_by)
    return math.inf if score is None else cell.score_sign * score


def tuning_score(
    config: PlannedConfig, stored: Mapping[str, StoredRun], metric: Metric | None = None
) -> float | None:
    """The metric, by default the mean loss, over its tuning seeds, if all of them have it."""
    scores = [stored[run_id].score(metric) for run_id in config.tune_runs if run_id in stored]
    known = [score for score in scores if score is not None]
    return exact_mean(known) if known and len(known) == len(config.tune_runs) else None


def tie_order(hyperparameters: Mapping[str, Value]) -> list[tuple[str, int, Any]]:
    """Of equal scores the lowest values win, compared in the order of their names."""
    return [
        (key, 0, 0) if value is None else (key, 2 if isinstance(value, str) else 1, value)
        for key, value in sorted(hyperparameters.items())
    ]


def grid_edges(cell: PlannedCell, config: PlannedConfig) -> dict[str, str]:
    """The axes that end at the configuration's value although the setting admits more."""
    edges = {}
    for key, axis in cell.grid.items():
        value = config.hyperparameters.get(key)
        if not _is_number(value):
            continue
        side = _range_side(axis, value) if isinstance(axis, Mapping) else _list_side(axis, value)
        if side is None:
            continue
        end = axis[side] if isinstance(axis, Mapping) else value
        if end != cell.limits.get(key, {}).get("at_least" if side == "low" else "at_most"):
            edges[key] = side
    return edges


def _tuning_runs(
    cell: PlannedCell, config: PlannedConfig, stored: Mapping[str, StoredRun]
) -> list[StoredRun]:
    """Those that are stored. One whose score lies in a damaged shard counts as missing."""
    runs = []
    for run_id in filter(stored.__contains__, config.tune_runs):
        with suppress(DamagedShard):
            stored[run_id].score(cell.select_by)
            runs.append(stored[run_id])
    return runs


def _outstanding(
    cell: PlannedCell, config: PlannedConfig, stored: Mapping[str, StoredRun], best: float | None
) -> list[str]:
    runs = _tuning_runs(cell, config, stored)
    # Losses are never negative, so the tasks done so far bound the score from below.
    bounds = [(run.loss_sum or 0.0) / cell.tune_tasks for run in runs]
    bounds += [0.0] * (len(config.tune_runs) - len(runs))
    beaten = any(run.status == "diverged" for run in runs) or (
        cell.select_by is None and best is not None and exact_mean(bounds) > best
    )
    settled = {run.run_id for run in runs if run.finished or (beaten and run.status == "pruned")}
    return [run_id for run_id in config.tune_runs if run_id not in settled]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _list_side(axis: list[Any], value: Any) -> str | None:
    numbers = {each for each in axis if _is_number(each)}
    return {min(numbers): "low", max(numbers): "high"}.get(value) if len(numbers) > 1 else None


def _range_side(axis: Mapping[str, Any], value: Any) -> str | None:
    scale = math.log if axis.get("log") else float
    low, high = scale(axis["low"]), scale(axis["high"])
    margin = _RANGE_EDGE * (high - low)
    if scale(value) < low + margin:
        return "low"
    return "high" if scale(value) > high - margin else None
