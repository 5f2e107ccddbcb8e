"""How much of a winner's lead is the luck of its tuning seeds."""

import math

import numpy as np

from plasticity_sweep.analysis import names
from plasticity_sweep.analysis.cells import CellResult
from plasticity_sweep.analysis.checks.findings import Check, Finding
from plasticity_sweep.analysis.groups import Group
from plasticity_sweep.analysis.statistics import (
    ALPHA,
    LEAST_SEEDS,
    Difference,
    holding_share,
    holm,
    unpaired_difference,
)
from plasticity_sweep.analysis.sweep import SweepResults
from plasticity_sweep.analysis.tuning import Tuning
from plasticity_sweep.wording import counted

#: A winner that holds in fewer resamples is flagged.
STABLE_SHARE = 0.8


def tuning_gaps(sweep: SweepResults) -> Check:
    tuned = [(group, cell) for group, cell in sweep.grouped_cells() if cell.searched]
    gaps = [_gap(cell, sweep.tuning(cell)) for _, cell in tuned]
    adjusted = holm([gap.p if gap else math.nan for gap in gaps])
    return Check(
        "gap",
        "Gap between tuning and final scores",
        "The score that selected the winner, on the tuning seeds and on the final seeds over the "
        "same tasks, with Welch's 95% interval of the gap. Selection flatters the tuning score. A "
        "gap is flagged if the final score is worse at the 5% level, with Holm's correction over "
        "cells.",
        "tuning and final seeds",
        [
            _gap_finding(group, cell, sweep.tuning(cell), gap, p)
            for (group, cell), gap, p in zip(tuned, gaps, adjusted, strict=True)
        ],
        shows_clear=True,
    )


def winner_stability(sweep: SweepResults) -> Check:
    return Check(
        "stability",
        "Winners under resampled tuning seeds",
        "The share of resamples of the tuning seeds, with replacement, in which no configuration "
        f"beats the winner; flagged under {STABLE_SHARE:.0%}. It describes these seeds, and is "
        "no confidence level. Near-equal rivals make a winner unstable without making it bad.",
        "tuning seeds",
        [
            _stability(group, cell, sweep.tuning(cell))
            for group, cell in sweep.grouped_cells()
            if cell.searched
        ],
        shows_clear=True,
    )


def _gap(cell: CellResult, tuning: Tuning) -> Difference | None:
    if cell.status != "complete" or tuning.winner is None or not tuning.final_costs:
        return None
    if not np.isfinite(tuning.final_costs).all():
        return None
    sign = cell.score_sign
    tuned = tuning.cost.values[tuning.winner]
    return unpaired_difference(sign * np.array(tuning.final_costs), sign * tuned)


def _gap_finding(
    group: Group, cell: CellResult, tuning: Tuning, gap: Difference | None, p: float
) -> Finding:
    if gap is None:
        if tuning.winner is not None and cell.status == "diverged":
            return Finding(group, cell, "flagged", "The winner diverged on a final seed.")
        return Finding(group, cell, "unknown", f"The cell is {cell.state}.")
    sign = cell.score_sign
    tuned = sign * float(tuning.cost.means()[tuning.winner])
    final = sign * float(np.mean(tuning.final_costs))
    message = (
        f"Tuning {names.number_text(tuned, 4)}, final {names.number_text(final, 4)}: "
        f"gap {names.number_text(gap.mean, 4, signed=True)}"
    )
    measure = "score" if cell.select_by else "loss"
    values = {f"tuning_{measure}": tuned, f"final_{measure}": final, "gap": gap.mean}
    if math.isnan(p):
        few = min(len(cell.tune_seeds), len(cell.final_seeds)) < LEAST_SEEDS
        reason = "too few seeds to test" if few else "no spread to test by"
        return Finding(group, cell, "unknown", f"{message}, with {reason}.", values)
    return Finding(
        group,
        cell,
        "flagged" if sign * gap.mean > 0 and p < ALPHA else "clear",
        f"{message} {names.interval_text(gap.low, gap.high, 4)}.",
        values | {"low": gap.low, "high": gap.high, "p": p},
    )


def _stability(group: Group, cell: CellResult, tuning: Tuning) -> Finding:
    if tuning.winner is None:
        return Finding(group, cell, "unknown", "No winner has been selected.")
    if len(cell.tune_seeds) < 2:
        return Finding(group, cell, "unknown", "One tuning seed cannot be resampled.")
    losses = tuning.cost.values
    able_to_win = np.isfinite(losses).all(axis=1)
    known = tuning.cost.known()
    # A pruned rival's losses are lower bounds, so the truth lies between these two.
    least = holding_share(losses[tuning.winner], losses[able_to_win])
    most = holding_share(losses[tuning.winner], losses[able_to_win & known])
    share = f"{least:.0%}"
    if least < most:
        share = f"{least:.0%} to {most:.0%} (rivals were pruned)"
    message = f"{cell.describe(cell.hyperparameters)} holds in {share} of resamples."
    if tied := int((losses[known] == losses[tuning.winner]).all(axis=1).sum()) - 1:
        message += f" It ties exactly with {counted(tied, 'rival')}."
    return Finding(
        group,
        cell,
        "clear" if least >= STABLE_SHARE else "flagged" if most < STABLE_SHARE else "unknown",
        message,
        {"share_at_least": least, "share_at_most": most},
    )
