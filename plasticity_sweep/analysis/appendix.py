"""The tables behind the results: intervals and differences, hyperparameters, and compute."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from plasticity_sweep.analysis import names
from plasticity_sweep.analysis.cells import CellResult, ways_trained
from plasticity_sweep.analysis.groups import Group, Standing
from plasticity_sweep.analysis.layout import Line, grouped_table, padded, state_entry
from plasticity_sweep.analysis.paper_tables import standing_data
from plasticity_sweep.analysis.statistics import LEAST_SEEDS
from plasticity_sweep.analysis.sweep import SweepResults
from plasticity_sweep.tables import Column, Row, Table, TableEntry


def comparison_table(sweep: SweepResults) -> Table:
    """Every metric of every cell, with its interval and its paired difference from the best."""
    columns = [
        Column("Mean", align="right"),
        Column("95% interval", align="center"),
        Column("Seeds", align="right"),
        Column("Mean", "Minus the best", "right"),
        Column("95% interval", "Minus the best", "center"),
        Column("Holm's p", "Minus the best", "right"),
    ]
    lines = []
    for group in sweep.groups:
        for metric in group.metrics:
            standings = group.standings(metric)
            for cell in group.cells:
                if cell.status == "complete" and metric.name not in (m.name for m in cell.metrics):
                    continue
                standing = standings.get(cell.algorithm)
                entries = _standing_entries(standing) if standing else [state_entry(cell)]
                data = standing_data(cell, metric, standing)
                if standing and standing.difference:
                    data |= {f"difference_{k}": v for k, v in asdict(standing.difference).items()}
                topic = names.quantity_label(metric.name).lower()
                lines.append(Line(group, cell, padded(entries, columns), data, topic))
    caption = (
        "Student-t intervals over the final seeds. Differences are paired by seed. Each p is "
        "adjusted by Holm's method for the comparisons under its heading; the intervals are not. "
        f"A dash stands where seeds do not differ, or for a test of fewer than {LEAST_SEEDS}."
    )
    return grouped_table("comparisons", "Intervals and differences", caption, columns, lines)


def hyperparameter_table(sweep: SweepResults) -> Table:
    """Each cell's winner, and what it was chosen from."""
    columns = [
        Column("Selected"),
        Column("Fixed", align="prose"),
        Column("Selected by"),
        Column("Configurations", "Tuned on", "right"),
        Column("Seeds", "Tuned on", "right"),
        Column("Tasks", "Tuned on", "right"),
    ]
    lines = [_hyperparameter_line(group, cell) for group, cell in sweep.grouped_cells()]
    caption = (
        "The configuration with the best mean over the tuning seeds. "
        "A winner on its grid's edge is marked (edge)."
    )
    return grouped_table("hyperparameters", "Chosen hyperparameters", caption, columns, lines)


def compute_table(sweep: SweepResults) -> Table:
    """The runs and the training time of each group, and in all."""
    records = [group.identity() | _spent(group.cells) for group in sweep.groups]
    rows: list[Row] = [_compute_row(group.title, _spent(group.cells)) for group in sweep.groups]
    rows.append(_compute_row("Total", _spent(sweep.cells), bold=True))
    columns = [Column("Problem")]
    for stage in ("Tuning", "Final"):
        columns += [Column("Runs", stage, "right"), Column("Time", stage, "right")]
    caption = (
        "The stored runs of this space. A run's time is its share of its pack's training time, "
        "on one core or one GPU."
    )
    columns.append(Column("Trained by"))
    return Table("compute", "Compute spent", caption, columns, rows, pd.DataFrame(records))


def _standing_entries(standing: Standing) -> list[TableEntry]:
    found, difference = standing.estimate, standing.difference
    entries = [
        TableEntry(names.number_text(found.mean, 4), bold=standing.leading),
        TableEntry(names.interval_text(found.low, found.high, 4)),
        TableEntry(str(found.seeds)),
    ]
    if difference is None:
        return [*entries, TableEntry("best" if standing.best else "", tone="muted")]
    return [
        *entries,
        TableEntry(names.number_text(difference.mean, 4, signed=True)),
        TableEntry(names.interval_text(difference.low, difference.high, 4)),
        TableEntry(names.p_text(difference.p)),
    ]


def _hyperparameter_line(group: Group, cell: CellResult) -> Line:
    fixed = {key: value for key, value in cell.hyperparameters.items() if key not in cell.searched}
    if cell.winner is None:
        selected = state_entry(cell)
    else:
        chosen = [
            names.settings_text({key: cell.hyperparameters[key]}) + " (edge)" * (key in cell.edges)
            for key in cell.searched
        ]
        selected = TableEntry(", ".join(chosen) or "–")
    budget = {
        "configurations": cell.configurations,
        "tune_seeds": len(cell.tune_seeds),
        "tune_tasks": cell.tune_tasks if cell.tune_seeds else 0,
    }
    entries = [selected, TableEntry(names.settings_text(fixed), tone="muted")]
    entries.append(TableEntry(cell.selection_label.lower() if cell.searched else "–"))
    entries += [TableEntry(f"{count:,}") for count in budget.values()]
    data = {
        "status": cell.state,
        "hyperparameters": json.dumps(cell.hyperparameters) if cell.winner else None,
        "on_grid_edge": bool(cell.edges),
        "select_by": cell.selection_metric.name,
    }
    return Line(group, cell, entries, data | budget)


def _spent(cells: Sequence[CellResult]) -> dict[str, Any]:
    spent: dict[str, Any] = {}
    # Keyed by id, since cells can share a run.
    stages = {
        "tune": {run.run_id: run for cell in cells for run in cell.tune_runs}.values(),
        "final": {run.run_id: run for cell in cells for run in cell.final_runs}.values(),
    }
    for stage, runs in stages.items():
        spent[f"{stage}_runs"] = len(runs)
        spent[f"{stage}_seconds"] = sum(run.seconds for run in runs)
    devices = {run.device for cell in cells for run in cell.runs if run.device}
    ways = filter(None, ways_trained(run for cell in cells for run in cell.runs))
    return spent | {"devices": ", ".join(sorted(devices)), "trained_by": "; ".join(sorted(ways))}


def _compute_row(title: str, spent: dict[str, Any], bold: bool = False) -> Row:
    texts = [title]
    for stage in ("tune", "final"):
        texts += [f"{spent[f'{stage}_runs']:,}", _duration(spent[f"{stage}_seconds"])]
    return [TableEntry(text, bold) for text in (*texts, spent["trained_by"])]


def _duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.1f} s"
