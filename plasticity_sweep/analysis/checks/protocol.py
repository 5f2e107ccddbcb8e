"""Checks that only count: what became of the runs, what trained them, budgets and exact ties."""

from collections import Counter, defaultdict
from textwrap import shorten

import numpy as np

from plasticity_sweep.analysis import names
from plasticity_sweep.analysis.cells import CellResult, ways_trained
from plasticity_sweep.analysis.checks.findings import Check, Finding
from plasticity_sweep.analysis.groups import Group
from plasticity_sweep.analysis.sweep import SweepResults
from plasticity_sweep.analysis.tuning import Tuning
from plasticity_sweep.wording import counted


def run_outcomes(sweep: SweepResults) -> Check:
    return Check(
        "runs",
        "Diverged, failed and missing runs",
        "A configuration with a diverged seed cannot win, and a diverged final seed leaves its "
        "cell without a mean. Pruning is exact: it stops only what can no longer win. "
        "Launching again retries failed runs and adds missing ones.",
        "all runs",
        [_outcomes(group, cell) for group, cell in sweep.grouped_cells()],
    )


def pooled_runs(sweep: SweepResults) -> Check:
    return Check(
        "pooled",
        "Runs pooled from different steps or devices",
        "Steps, devices and compiled code round differently, so a seed's curve differs between "
        "them, much as it does between seeds. A mean over such runs is valid, but no single "
        "machine repeats it to the last bit.",
        "all runs",
        [_pooling(group, cell) for group, cell in sweep.grouped_cells() if cell.runs],
    )


def held_out_selection(sweep: SweepResults) -> Check:
    return Check(
        "held-out",
        "Selection on held-out data",
        "A winner that was chosen by a held-out score has been fitted to that data. The final "
        "seeds are fresh, but their held-out examples come from the same set.",
        "the plan",
        [
            Finding(
                group,
                cell,
                "flagged" if cell.selects_on_held_out else "clear",
                f"Selected by {cell.selection_label.lower()}.",
            )
            for group, cell in sweep.grouped_cells()
            if cell.searched and any(m.held_out for m in (*cell.metrics, cell.select_by) if m)
        ],
    )


def tuning_budgets(sweep: SweepResults) -> Check:
    return Check(
        "budgets",
        "Unequal tuning budgets",
        "An algorithm that is tried in more configurations, on more seeds or on more tasks has "
        "more chances to do well. Algorithms with one configuration are not compared.",
        "the plan",
        [_budgets(g) for g in sweep.groups if sum(c.configurations > 1 for c in g.cells) > 1],
    )


def exact_ties(sweep: SweepResults) -> Check:
    return Check(
        "ties",
        "Configurations that tie exactly",
        "The same score on all tuning seeds means that a hyperparameter had no effect there, as "
        "when a window or period outlasts the run. The lowest values win a tie.",
        "tuning seeds",
        [_ties(g, cell, sweep.tuning(cell)) for g, cell in sweep.grouped_cells() if cell.searched],
    )


def _outcomes(group: Group, cell: CellResult) -> Finding:
    parts = []
    counts = {}
    for status in ("diverged", "pruned", "failed"):
        for stage, runs in (("tuning", cell.tune_runs), ("final", cell.final_runs)):
            counts[f"{stage}_{status}"] = count = sum(run.status == status for run in runs)
            if count and status != "pruned":
                parts.append(f"{counted(count, f'{stage} run')} {status}")
    if cell.missing_runs:
        parts.append(f"{cell.missing_runs:,} of {counted(cell.planned_runs, 'run')} missing")
    if cell.status == "diverged" and cell.winner is None and not counts["tuning_diverged"]:
        parts.append(f"No tuning run has a value of {cell.selection_label.lower()} to select by")
    if not parts:
        pruned = counts["tuning_pruned"]
        others = f", but for {pruned:,} that could no longer win" if pruned else ""
        return Finding(group, cell, "clear", f"Every run completed{others}.", counts)
    message = f"{', '.join(parts)}."
    if errors := Counter(run.error.strip() for run in cell.runs if run.error and run.error.strip()):
        last_line = errors.most_common(1)[0][0].splitlines()[-1]
        message += f" Commonest error: {shorten(last_line, 200)}"
    if cell.skipped:
        message += f" Skipped: {shorten(cell.skipped, 200)}"
    return Finding(group, cell, "flagged", message, counts | {"missing": cell.missing_runs})


def _pooling(group: Group, cell: CellResult) -> Finding:
    sentences = []
    for stage, runs in (("Tuning", cell.tune_runs), ("Final", cell.final_runs)):
        ways = ways_trained(runs)
        if len(ways) > 1:
            counts = (f"{count:,} ({way})" for way, count in ways.most_common())
            sentences.append(f"{stage} runs: {' and '.join(counts)}.")
    if not sentences:
        return Finding(group, cell, "clear", "Each stage has one step and one kind of device.")
    return Finding(group, cell, "flagged", " ".join(sentences))


def _budgets(group: Group) -> Finding:
    labels = defaultdict(list)
    for cell in group.cells:
        if cell.configurations > 1:
            labels[cell.configurations, len(cell.tune_seeds), cell.tune_tasks].append(cell.label)
    sentences = [
        f"{', '.join(sharing)}: {configurations:,} configurations × "
        f"{counted(seeds, 'seed')} × {counted(tasks, 'task')}."
        for (configurations, seeds, tasks), sharing in sorted(labels.items())
    ]
    return Finding(group, None, "flagged" if len(labels) > 1 else "clear", " ".join(sentences))


def _ties(group: Group, cell: CellResult, tuning: Tuning) -> Finding:
    equal = defaultdict(list)
    for row, losses in enumerate(tuning.cost.values):
        if tuning.cost.exact[row].all() and np.isfinite(losses).all():
            equal[tuple(losses)].append(row)
    tied = [rows for rows in equal.values() if len(rows) > 1]
    if not tied:
        if cell.winner is None:
            return Finding(group, cell, "unknown", "No winner has been selected.")
        return Finding(group, cell, "clear", "No two configurations tie.")

    count = sum(map(len, tied))
    with_winner = next((rows for rows in tied if tuning.winner in rows), None)
    shown = [cell.describe(tuning.hyperparameters[row]) for row in with_winner or tied[0]]
    lead = "The winner's tie" if with_winner else "For example"
    message = (
        f"{count} of {cell.configurations} configurations tie with another. "
        f"{lead}: {names.listed(shown, most=3)}."
    )
    values = {"tied": count, "winner_ties": with_winner is not None}
    return Finding(group, cell, "flagged", message, values)
