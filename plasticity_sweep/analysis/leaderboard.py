"""The algorithms across problems: mean rank and normalised score, beside the cost of a step."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from plasticity_sweep.analysis import names
from plasticity_sweep.analysis.cells import CellResult
from plasticity_sweep.analysis.groups import Group
from plasticity_sweep.analysis.layout import boundary_note
from plasticity_sweep.analysis.statistics import ALPHA, plausible_means
from plasticity_sweep.analysis.sweep import SweepResults
from plasticity_sweep.tables import Column, Divider, Row, Table, TableEntry

_DRAWS = 4000
_CAPTION = (
    "Each problem, with its settings and optimizer, counts once, by its headline metric. The "
    "normalised score is 1 for the best mean there and 0 for the worst; a cell that diverged "
    "ranks last and scores 0. Intervals are 95%, over the final seeds of these same problems, and "
    "say nothing of other problems. Cost is the final runs' time per step as they were trained: "
    "the median over problems, and the geometric mean of its ratio to the cheapest algorithm on "
    "the same kind of device. Runs from different machines differ in cost for that reason too."
)
_COLUMNS = [
    Column("Algorithm"),
    Column("Mean", "Rank", "right"),
    Column("95% interval", "Rank", "center"),
    Column("Mean", "Normalised score", "right"),
    Column("95% interval", "Normalised score", "center"),
    Column("µs", "Cost per step", "right"),
    Column("Relative", "Cost per step", "right"),
    Column("Problems", align="right"),
]


def leaderboard_table(sweep: SweepResults) -> Table:
    """Best first. Without rows unless some problem with an optimizer has two algorithms to rank.

    Algorithms are ranked together only on problems that all of them have.
    """
    contests = {group: cells for group in sweep.groups if len(cells := _contenders(group)) > 1}
    generator = np.random.default_rng(0)
    merits: dict[CellResult, np.ndarray] = {}
    entered: dict[str, dict[Group, CellResult]] = defaultdict(dict)
    for group, cells in contests.items():
        merits.update(zip(cells, _merits(group, cells, generator).T, strict=True))
        for cell in cells:
            entered[cell.algorithm][group] = cell

    labels = {cell.algorithm: cell.label for cell in merits}
    parts = _shared_problems(entered)
    rows: list[Row] = []
    records: list[dict[str, Any]] = []
    for number, groups in enumerate(parts, start=1):
        rivals = {
            algorithm: [own[group] for group in groups]
            for algorithm, own in entered.items()
            if own.keys() >= set(groups)
        }
        if len(parts) > 1:
            rows.append(Divider(_heading(groups, len(contests))))
        for record in _ranked(rivals, merits):
            rows.append(_row(labels[record["algorithm"]], record))
            records.append(record | {"part": number, "on": "; ".join(g.title for g in groups)})
    notes = [_CAPTION]
    if len(parts) > 1:
        notes.append(
            "Not every algorithm has a result on every problem, so each part ranks those that "
            "have all of its problems. Compare within a part only."
        )
    if any(math.isnan(record["rank_low"]) for record in records):
        notes.append("A dash stands for an interval where seeds are too few, or do not move it.")
    caption = " ".join(notes + boundary_note(merits))
    return Table("leaderboard", "Leaderboard", caption, _COLUMNS, rows, pd.DataFrame(records))


def _shared_problems(entered: Mapping[str, Mapping[Group, CellResult]]) -> list[tuple[Group, ...]]:
    """For each algorithm, the most problems that it shares with one rival. The longest first."""
    shared = (
        max(
            (tuple(filter(other.__contains__, own)) for other in entered.values() if other != own),
            key=len,
        )
        for own in entered.values()
    )
    return sorted(dict.fromkeys(shared), key=len, reverse=True)


def _heading(groups: Sequence[Group], problems: int) -> str:
    if len(groups) == problems:
        return f"All {problems} problems"
    return f"{len(groups)} of {problems}: {names.listed([g.title for g in groups], most=3)}"


def _ranked(
    rivals: Mapping[str, Sequence[CellResult]], merits: Mapping[CellResult, np.ndarray]
) -> list[dict[str, Any]]:
    """A record for each algorithm, whose cells are of the same problems in the same order."""
    # By cell: the observed value, followed by a value for each draw.
    ranks: dict[CellResult, np.ndarray] = {}
    scores: dict[CellResult, np.ndarray] = {}
    ratios: dict[CellResult, float] = {}
    for contest in zip(*rivals.values(), strict=True):
        values = np.column_stack([merits[cell] for cell in contest])
        ranks.update(zip(contest, stats.rankdata(-values, axis=1).T, strict=True))
        scores.update(zip(contest, _normalised(values).T, strict=True))
        ratios |= _cost_ratios(contest)
    with_intervals = all(len(cell.final_seeds) > 1 for cell in ranks)
    records: list[dict[str, Any]] = [
        {
            "algorithm": algorithm,
            "needs_task_boundaries": cells[0].needs_task_boundaries,
            **_averaged("rank", [ranks[cell] for cell in cells], with_intervals),
            **_averaged("score", [scores[cell] for cell in cells], with_intervals),
            "seconds_per_step": _median([_seconds_per_step(cell) for cell in cells]),
            "relative_cost": _geometric_mean([ratios[c] for c in cells if c in ratios]),
            "problems": len(cells),
        }
        for algorithm, cells in rivals.items()
    ]
    return sorted(records, key=lambda record: (record["rank"], -record["score"]))


def _contenders(group: Group) -> list[CellResult]:
    """Those with a result, and those that diverged. A study without an optimizer has none."""
    headline = group.metrics[0]
    scored = group.scores(headline)
    if not (scored and group.optimizer) or headline.better == "neither":
        return []
    return [cell for cell in group.cells if cell.algorithm in scored or cell.status == "diverged"]


def _merits(
    group: Group, cells: Sequence[CellResult], generator: np.random.Generator
) -> np.ndarray:
    """[1 + draws, cells], higher for the better: the observed means, then plausible ones."""
    headline = group.metrics[0]
    samples = group.scores(headline)
    observed = [np.mean(list(sample.values())) for sample in samples.values()]
    means = np.vstack([observed, plausible_means(list(samples.values()), _DRAWS, generator)])
    merits = np.full((len(means), len(cells)), -np.inf)
    merits[:, [cell.algorithm in samples for cell in cells]] = (
        means if headline.better == "higher" else -means
    )
    return merits


def _normalised(merits: np.ndarray) -> np.ndarray:
    scored = np.isfinite(merits[0])
    normalised = np.zeros(merits.shape)
    if not scored.any():
        return normalised
    known = merits[:, scored]
    spans = np.ptp(known, axis=1, keepdims=True)
    above_worst = known - known.min(axis=1, keepdims=True)
    normalised[:, scored] = np.divide(above_worst, spans, np.ones(known.shape), where=spans > 0)
    return normalised


def _averaged(name: str, values: Sequence[np.ndarray], with_interval: bool) -> dict[str, float]:
    observed, *drawn = np.mean(values, axis=0)
    low, high = np.quantile(drawn, [ALPHA / 2, 1 - ALPHA / 2])
    # Draws are skewed at either end of the field, and may all fall short of what was observed.
    low, high = min(low, observed), max(high, observed)
    if not (with_interval and low < high):
        low = high = math.nan
    return {name: float(observed), f"{name}_low": float(low), f"{name}_high": float(high)}


def _seconds_per_task(cell: CellResult) -> float:
    seconds = [run.seconds for run in cell.final_runs if run.status == "completed"]
    return float(np.mean(seconds)) / cell.tasks if any(seconds) else math.nan


def _seconds_per_step(cell: CellResult) -> float:
    return _seconds_per_task(cell) / (cell.steps_per_task or math.nan)


def _cost_ratios(cells: Sequence[CellResult]) -> dict[CellResult, float]:
    """Against the cheapest on the same kind of device; none for a cell that is alone on it."""
    by_device = defaultdict(list)
    for cell in cells:
        if _seconds_per_task(cell) > 0:
            kinds = frozenset((run.device or "").partition(":")[0] for run in cell.final_runs)
            by_device[kinds].append(cell)
    return {
        cell: _seconds_per_task(cell) / min(map(_seconds_per_task, peers))
        for peers in by_device.values()
        if len(peers) > 1
        for cell in peers
    }


def _median(values: Sequence[float]) -> float:
    return float(pd.Series(values).dropna().median())


def _geometric_mean(values: Sequence[float]) -> float:
    return float(stats.gmean(values)) if values else math.nan


def _row(label: str, record: dict[str, Any]) -> Row:
    ratio = record["relative_cost"]
    texts = [
        label,
        names.number_text(record["rank"], 2),
        names.interval_text(record["rank_low"], record["rank_high"], 2),
        names.number_text(record["score"]),
        names.interval_text(record["score_low"], record["score_high"]),
        names.number_text(1e6 * record["seconds_per_step"], 1),
        "–" if math.isnan(ratio) else f"{ratio:.2f}×",
        str(record["problems"]),
    ]
    return list(map(TableEntry, texts))
