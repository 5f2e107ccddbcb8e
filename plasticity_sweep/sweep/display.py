"""The plan and the results, as a terminal or a log shows them."""

import itertools
import json
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from plasticity_sweep.gpu_costs import GPUS, gpu_named
from plasticity_sweep.results import Results
from plasticity_sweep.settings import Value
from plasticity_sweep.space.cells import Cell, labels
from plasticity_sweep.sweep.plan import CellPlan, Plan
from plasticity_sweep.sweep.request import Sweep
from plasticity_sweep.wording import counted, dollars, duration, say

_LOG_WIDTH = 240
#: The share of a sweep's GPU time from which a saving is shown.
_WORTH_MENTIONING = 0.02


def console() -> Console:
    """Names are printed as they are: brackets in a label are no markup."""
    terminal = sys.stdout.isatty()
    return Console(
        width=None if terminal else _LOG_WIDTH,
        force_terminal=terminal,
        force_jupyter=False,
        markup=False,
        highlight=False,
        emoji=False,
    )


def swept_values(cell: Cell, hyperparameters: Mapping[str, Value]) -> str:
    return " ".join(f"{key}={_short(hyperparameters[key])}" for key in cell.swept)


def show_plan(plan: Plan) -> None:
    sweep = plan.sweep
    groups: dict[tuple[str, str], list[CellPlan]] = defaultdict(list)
    for entry in plan.cells:
        groups[entry.cell.problem.name, _data_name(sweep, entry.cell)].append(entry)
    rows = [
        [
            *names,
            f"{len(entries):,}",
            f"{sum(entry.cell.budget for entry in entries):,}",
            f"{sum(entry.runs for entry in entries):,}",
            f"{sum(entry.runs - entry.missing_runs for entry in entries):,}",
            duration(
                plan.forecast_of([s for each in entries for s in each.stages.values()]).seconds
            ),
        ]
        for names, entries in groups.items()
    ]
    stored = plan.runs - plan.missing_runs
    part = f", part {sweep.options.shard}" if sweep.options.shard else ""
    say(
        f"Plan for {sweep.space.name}{part}: {counted(len(plan.cells), 'cell')}, "
        f"{counted(plan.runs, 'run')}, {stored:,} stored already, {plan.missing_runs:,} to do"
    )
    _show_table(["problem", "data"], ["cells", "configurations", "runs", "stored", "time"], rows)
    for detail in sweep.absences("fetchable"):
        say(f"Will download {detail}")
    for detail, cells in sweep.absences("missing").items():
        say(f"Missing data for {counted(len(cells), 'cell')}: {detail}")
    for warning in replace(sweep.space, cells=sweep.cells).warnings():
        say(f"Warning: {warning}")
    if not plan.finished:
        pruning = ", less what pruning saves" if any(cell.prune for cell in sweep.cells) else ""
        skipping = ", without the cells that lack data" if plan.skipped else ""
        where = "in this process" if sweep.options.in_process else f"on {plan.hardware}"
        say(f"Estimated time: {duration(plan.seconds)} {where}{pruning}{skipping}")
        for line in (*_cost_lines(plan), *_fallback_lines(plan)):
            say(line)


def _fallback_lines(plan: Plan) -> Iterator[str]:
    """For each reason, the cells on cores that the fused step cannot run, and their time."""
    cells: dict[str, dict[Cell, None]] = defaultdict(dict)
    seconds: dict[str, float] = defaultdict(float)
    for entry in plan.cells:
        for stage in entry.stages.values():
            if entry.skipped or not stage.load.on_cores:
                continue
            workloads = stage.demand.workloads(stage.placement.execution)
            if reason := next((each.fallback for each in workloads if each.fallback), None):
                cells[reason][entry.cell] = None
                seconds[reason] += stage.load.on_cores
    for reason, slow in cells.items():
        share = seconds[reason] / plan.forecast.core_seconds
        yield (
            f"The fused step cannot run {counted(len(slow), 'cell')}, since {reason}. The slower "
            f"torch step takes {duration(seconds[reason])} of one core there, {share:.0%} of the "
            f"work on cores: {labels(list(slow))}"
        )


def _cost_lines(plan: Plan) -> Iterator[str]:
    expected, hardware = plan.forecast, plan.hardware
    work = {"GPU": expected.gpu_seconds, "core": expected.core_seconds}
    hours = " and ".join(_hours(seconds, unit) for unit, seconds in work.items() if seconds)
    if expected.dollars is not None:
        yield f"Estimated cost: {dollars(expected.dollars)} at on-demand prices, for {hours}"
    elif expected.gpu_seconds:
        yield f"Estimated work: {hours}"
    if not expected.gpu_seconds:
        return

    runs: Counter[str] = Counter()
    for stage in plan.stages:
        mode = "compiled" if stage.placement.execution.compile else "eager"
        runs[f"{mode} on GPUs" if stage.placement.gpus else "on cores"] += stage.demand.runs
    yield "Runs: " + ", ".join(f"{count:,} {place}" for place, count in sorted((+runs).items()))
    if any(stage.load.calculated for stage in plan.stages):
        known = gpu_named(hardware.gpu_name).name in GPUS and hardware.gpu_name
        yield (
            f"GPU times are calculated{'' if known else ' as for an A10G'}, not measured. "
            "Once training starts, the time left follows the measured rate."
        )
    for problem, seconds in plan.bfloat16_savings().items():
        if seconds >= _WORTH_MENTIONING * expected.gpu_seconds:
            share = seconds / expected.gpu_seconds
            cost = f", about {dollars(share * expected.dollars)}" if expected.dollars else ""
            yield f"problems.{problem}.precision=bfloat16 would save {_hours(seconds, 'GPU')}{cost}"


def _hours(seconds: float, unit: str) -> str:
    return f"{float(f'{seconds / 3600:.2g}'):,g} {unit}-hours"


def show_results(sweep: Sweep, results: Results) -> None:
    """A table for each problem, with each cell's headline metric on the fresh seeds."""
    summary = {(row["cell_id"], row["metric"]): row for row in results.summary.to_dict("records")}
    outcomes = zip(
        results.cells.to_dict("records"), results.selection.to_dict("records"), strict=True
    )
    tables: dict[tuple[str, str, str], list[list[str]]] = {}
    for cell, (state, choice) in zip(sweep.space.cells, outcomes, strict=True):
        if cell not in sweep.cells and state["missing_runs"] == state["planned_runs"]:
            continue
        metric = cell.problem.metrics()[0].name
        score = summary[state["cell_id"], metric]
        chosen = choice["status"] == "selected"
        tables.setdefault((cell.problem.name, _data_name(sweep, cell), metric), []).append(
            [
                cell.problem_label.removeprefix(cell.problem.name).strip("[]"),
                cell.optimizer or "",
                cell.algorithm,
                swept_values(cell, json.loads(choice["hyperparameters"])) if chosen else "",
                _note(state, choice),
                _mean_and_spread(score),
                str(score["seeds"]),
            ]
        )
    for (problem, data, metric), rows in tables.items():
        say(f"\n{problem}" + (f" on {data}" if data else ""))
        names = ["settings", "optimizer", "algorithm", "chosen", "note"]
        _show_table(names, [f"{metric} (mean ± std)", "seeds"], rows)


def _show_table(words: list[str], figures: list[str], rows: Iterable[list[str]]) -> None:
    """Columns that are empty throughout are left out."""
    if not (rows := list(rows)):
        return
    used = [any(column) for column in zip(*rows, strict=True)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in itertools.compress([*words, *figures], used):
        table.add_column(name, justify="left" if name in words else "right", overflow="fold")
    for row in rows:
        table.add_row(*itertools.compress(row, used))
    console().print(table)


def _data_name(sweep: Sweep, cell: Cell) -> str:
    request, data = cell.problem.data_request(), sweep.data_of(cell)
    if request and (absence := sweep.absence_of(cell)):
        return f"{request.source} ({'MISSING' if absence.state == 'missing' else 'to download'})"
    return data.name if data else ""


def _note(state: Mapping[Any, Any], choice: Mapping[Any, Any]) -> str:
    if isinstance(state["skipped"], str):
        return "skipped"
    if state["status"] == "incomplete" and state["failed_runs"]:
        return f"{counted(state['failed_runs'], 'run')} failed"
    if state["status"] != "complete":
        return state["status"]
    return "grid edge" if choice["on_grid_edge"] else ""


def _mean_and_spread(score: Mapping[Any, Any]) -> str:
    mean, spread = score["mean"], score["std"]
    if math.isnan(mean):
        return "-"
    style = ".3f" if mean == 0 or 0.01 <= abs(mean) < 1e4 else ".2e"
    return format(mean, style) + ("" if math.isnan(spread) else f" ± {spread:{style}}")


def _short(value: Value) -> str:
    """A number with more digits than anyone types, as from a search, is rounded."""
    if not isinstance(value, float):
        return str(value)
    typed = f"{value:.12g}"
    return typed if float(typed) == value else f"{value:.6g}"
