"""Whether there are enough final seeds to rank the algorithms."""

import math

from plasticity_sweep.analysis import names
from plasticity_sweep.analysis.checks.findings import Check, Finding
from plasticity_sweep.analysis.groups import Group
from plasticity_sweep.analysis.statistics import (
    ALPHA,
    LEAST_SEEDS,
    POWER,
    paired,
    seeds_needed,
)
from plasticity_sweep.analysis.sweep import SweepResults
from plasticity_sweep.wording import counted


def enough_seeds(sweep: SweepResults) -> Check:
    ranked = [g for g in sweep.groups if len(g.cells) > 1 and g.metrics[0].better != "neither"]
    return Check(
        "seeds",
        "Too few seeds to rank",
        f"Flagged with fewer than {LEAST_SEEDS} final seeds, or where an algorithm lies beyond "
        "the margin from the best on the headline metric and yet is not shown to be worse. The "
        f"seeds that would do give a paired test {POWER:.0%} power, if the differences keep "
        "their size and spread; from few seeds that is a rough guide.",
        "final seeds",
        [_finding(group) for group in ranked],
    )


def _finding(group: Group) -> Finding:
    metric = group.metrics[0]
    scores, standings = group.scores(metric), group.standings(metric)
    if len(scores) < 2:
        return Finding(group, None, "unknown", "Fewer than two algorithms have a result.")
    best = next(name for name, standing in standings.items() if standing.best)
    seeds = min(map(len, scores.values()))
    unsettled = {}
    for cell in group.cells:
        standing = standings.get(cell.algorithm)
        if standing and standing.difference and not standing.leading:
            differences = paired(scores[cell.algorithm], scores[best])
            needed = seeds_needed(differences, comparisons=len(scores) - 1)
            # The same difference on every seed has no test, and more seeds would give it none.
            constant = len(differences) >= LEAST_SEEDS and math.isnan(standing.difference.p)
            if not (constant or standing.difference.p < ALPHA):
                unsettled[cell.label] = needed and max(needed, len(differences) + 1)
    if seeds >= LEAST_SEEDS and not unsettled:
        return Finding(group, None, "clear", "All beyond the margin are shown to be worse.")

    counts = unsettled.values()
    enough = None if None in counts else max([LEAST_SEEDS, *filter(None, counts)])
    message = f"{counted(seeds, 'seed')} cannot rank these algorithms. "
    if seeds == 1:
        message += f"A test needs at least {LEAST_SEEDS}, and one gives no spread to plan by."
    else:
        message += f"About {enough} would do." if enough else "It would take over 1,000."
        each = [f"{label} ({count or 'over 1,000'})" for label, count in unsettled.items()]
        if each:
            message += f" Not yet shown to be worse, with the seeds needed: {names.listed(each)}."
    return Finding(group, None, "flagged", message, {"seeds": seeds, "seeds_needed": enough})
