"""Results in the layout of the paper's Tables 1, 2 and 5, and a table for any other problem."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import pandas as pd

from plasticity_sweep.analysis import names
from plasticity_sweep.analysis.cells import CellResult, ways_trained
from plasticity_sweep.analysis.groups import Group, Standing
from plasticity_sweep.analysis.layout import boundary_note, state_entry
from plasticity_sweep.analysis.statistics import LEAST_SEEDS
from plasticity_sweep.analysis.sweep import SweepResults
from plasticity_sweep.contract import OPTIMIZER_PREFIX, Metric
from plasticity_sweep.tables import Column, Divider, Row, Table, TableEntry

_MOST_COLUMNS = 10
_MOST_ALGORITHM_COLUMNS = 6
_TABLE_2 = {
    "permuted_shakespeare": {
        "last_epoch_loss_all": "All Tasks",
        "last_epoch_loss_first_50": "First 50 Tasks",
        "last_epoch_loss_last_50": "Last 50 Tasks",
    },
    "continual_imagenet_vit": {"last_epoch_accuracy_last_50": "Train Acc."},
}
_MEANS = "Means over the final seeds, with standard deviations."
_ABSENT = TableEntry("N/A", tone="muted")


@dataclass(frozen=True)
class _Scores:
    """One metric of one group."""

    group: Group
    metric: Metric

    @cached_property
    def standings(self) -> dict[str, Standing]:
        return self.group.standings(self.metric)

    def entry(self, algorithm: str, decimals: int | None = None, spread: bool = True) -> TableEntry:
        """Without `decimals`, a number of any size keeps at least three digits."""
        cell = next((cell for cell in self.group.cells if cell.algorithm == algorithm), None)
        if cell is None:
            return _ABSENT
        if algorithm not in self.standings:
            return state_entry(cell)
        found = self.standings[algorithm].estimate
        if decimals is None:
            small = 1e-3 <= abs(found.mean) < 0.1
            decimals = 2 - math.floor(math.log10(abs(found.mean))) if small else 3
        text = names.spread_text(found.mean, found.std if spread else math.nan, decimals)
        return TableEntry(text, bold=self.standings[algorithm].leading)

    def seeds(self) -> TableEntry:
        counts = sorted({len(cell.final_seeds) for cell in self.group.cells})
        text = f"{counts[0]}–{counts[-1]}" if len(counts) > 1 else str(counts[0])
        return TableEntry(text, tone="muted")


def result_tables(sweep: SweepResults) -> list[Table]:
    """Whichever of Tables 1, 2 and 5 the sweep has cells for, their held-out scores, and then
    a table for each other problem.
    """
    accuracies, transformers, others = [], [], []
    for group in sweep.groups:
        if listed := [m for m in group.metrics if m.name in _TABLE_2.get(group.problem, {})]:
            transformers += [_Scores(group, metric) for metric in listed]
        elif group.metrics[0].name == "final_accuracy":
            accuracies.append(_Scores(group, group.metrics[0]))
        else:
            others.append(group)
    optimizers = names.in_order((s.group.optimizer or "" for s in accuracies), names.OPTIMIZERS)
    accuracies.sort(key=lambda scores: optimizers.index(scores.group.optimizer or ""))
    held_out = [
        _Scores(group, metric)
        for group in dict.fromkeys(scores.group for scores in [*accuracies, *transformers])
        for metric in group.metrics
        if metric.held_out
    ]
    return [
        *(_table_1(part, suffix) for part, suffix in _parts(accuracies)),
        *(_table_2(part, suffix) for part, suffix in _parts(transformers)),
        *(_table_5(part, suffix) for part, suffix in _parts(accuracies)),
        *(_held_out_table(part, suffix) for part, suffix in _parts(held_out)),
        *(
            _problem_table([group for group in others if group.problem == problem])
            for problem in dict.fromkeys(group.problem for group in others)
        ),
    ]


def standing_data(cell: CellResult, metric: Metric, standing: Standing | None) -> dict[str, object]:
    """A cell's result as columns of tidy data, which are empty if it has none."""
    data: dict[str, object] = {"metric": metric.name, "status": cell.state}
    if standing is None:
        return data | dict.fromkeys(["mean", "std", "seeds", "low", "high", "bold"])
    return data | asdict(standing.estimate) | {"bold": standing.leading}


def _table_1(part: Sequence[_Scores], suffix: str) -> Table:
    columns = [
        Column(_heading(s.group), names.optimizer_label(s.group.optimizer), "center") for s in part
    ]
    caption = "The average on the last 10% of tasks, over the final seeds."
    rows = _algorithm_rows(part, spread=False)
    return _table(f"table1{suffix}", "Final accuracy", caption, columns, rows, part)


def _table_2(part: Sequence[_Scores], suffix: str) -> Table:
    several = len({scores.group.optimizer for scores in part}) > 1
    columns = [
        Column(
            _TABLE_2[s.group.problem][s.metric.name],
            _heading(s.group) + (f", {names.optimizer_label(s.group.optimizer)}" * several),
            "center",
        )
        for s in part
    ]
    caption = (
        "Each task's last epoch: loss on PS, and training accuracy over the last 50 tasks on "
        "CI-ViT. Means over the final seeds, with standard deviations. "
        "L2* is L2 on attention weights only."
    )
    rows = _algorithm_rows(part, decimals=4)
    return _table(f"table2{suffix}", "Transformers", caption, columns, rows, part)


def _table_5(part: Sequence[_Scores], suffix: str) -> Table:
    headings = list(dict.fromkeys(_heading(scores.group) for scores in part))
    rows: list[Row] = []
    for optimizer in dict.fromkeys(scores.group.optimizer for scores in part):
        block = {_heading(s.group): s for s in part if s.group.optimizer == optimizer}
        rows.append(Divider(names.optimizer_label(optimizer) or "No optimizer"))
        rows += _algorithm_rows([block.get(heading) for heading in headings])
    caption = "The average on the last 10% of tasks, with standard deviations over the final seeds."
    columns = [Column(heading, align="center") for heading in headings]
    return _table(f"table5{suffix}", "Final accuracy", caption, columns, rows, part)


def _held_out_table(part: Sequence[_Scores], suffix: str) -> Table:
    caption = "Scores on data that is never trained on. " + _MEANS
    rows = _algorithm_rows(part, decimals=None)
    return _table(
        f"held-out{suffix}", "Held-out scores", caption, _metric_columns(part), rows, part
    )


def _metric_columns(part: Sequence[_Scores]) -> list[Column]:
    return [
        Column(
            names.quantity_label(scores.metric.name),
            ", ".join(
                filter(
                    None, [_heading(scores.group), names.optimizer_label(scores.group.optimizer)]
                )
            ),
            "center",
        )
        for scores in part
    ]


def _problem_table(groups: Sequence[Group]) -> Table:
    """A row per choice of settings, of which a study may have dozens; or per algorithm, if
    those are too many for a page's width.
    """
    problem = groups[0].problem
    # A group's name is unique, even where the problem's has no faithful slug.
    slug = names.slug(problem)
    name = f"results-{slug if slug.replace('-', '_') == problem else groups[0].name}"
    algorithms = _algorithms(groups)
    part = [_Scores(group, metric) for group in groups for metric in group.metrics]
    if len(algorithms) > max(_MOST_ALGORITHM_COLUMNS, len(part)):
        by_algorithm = _algorithm_rows(part, decimals=None)
        title = names.problem_label(problem)
        return _table(name, title, _MEANS, _metric_columns(part), by_algorithm, part)
    keys = list(groups[0].variant)
    optimized = any(group.optimizer for group in groups)
    rows: list[Row] = []
    for metric in dict.fromkeys(scores.metric.name for scores in part):
        rows.append(Divider(names.quantity_label(metric)))
        for scores in (scores for scores in part if scores.metric.name == metric):
            setup = [names.value_text(value, exact=True) for value in scores.group.variant.values()]
            setup += [names.optimizer_label(scores.group.optimizer)] * optimized
            rows.append([*map(TableEntry, setup), *map(scores.entry, algorithms), scores.seeds()])
    columns = [Column(title) for title in keys + ["Optimizer"] * optimized]
    columns += [Column(label, align="center") for label in algorithms.values()]
    columns.append(Column("Seeds", align="center"))
    legend = [f"{_legend(part)}."] * optimized
    caption = " ".join([_MEANS, *_notes(part, rows), *legend])
    return Table(name, names.problem_label(problem), caption, columns, rows, _data(part))


def _table(
    name: str,
    title: str,
    caption: str,
    columns: list[Column],
    rows: list[Row],
    part: Sequence[_Scores],
) -> Table:
    caption = " ".join([caption, *_notes(part, rows), f"{_legend(part)}."])
    columns = [Column("Algorithm"), *columns]
    number = name.removeprefix("table") if name.startswith("table") else ""
    return Table(name, title, caption, columns, rows, _data(part), number)


def _algorithm_rows(
    columns: Sequence[_Scores | None], decimals: int | None = 3, spread: bool = True
) -> list[Row]:
    algorithms = _algorithms([scores.group for scores in columns if scores])
    rows: list[Row] = [
        [
            TableEntry(label),
            *(s.entry(algorithm, decimals, spread) if s else _ABSENT for s in columns),
        ]
        for algorithm, label in algorithms.items()
    ]
    seeds = [scores.seeds() if scores else _ABSENT for scores in columns]
    return [*rows, [TableEntry("Seeds", tone="muted"), *seeds]]


def _algorithms(groups: Sequence[Group]) -> dict[str, str]:
    """Their labels, by name."""
    labels = {cell.algorithm: cell.label for group in groups for cell in group.cells}
    return {name: labels[name] for name in names.in_order(labels, names.ALGORITHMS)}


def _heading(group: Group) -> str:
    short = names.problem_label(group.problem, short=True)
    return f"{short} ({group.variant_text})" if group.variant else short


def _legend(part: Sequence[_Scores]) -> str:
    return "; ".join(dict.fromkeys(_spelled_out(scores.group) for scores in part))


def _spelled_out(group: Group) -> str:
    """What the problem's abbreviation stands for, with whatever is not the paper's."""
    text = names.problem_label(group.problem)
    if group.problem in names.PROBLEMS:
        text = f"{names.problem_label(group.problem, short=True)}: {text}"
    if group.unofficial_data and "data" not in group.variant:
        text += f" on {group.unofficial_data}"
    if (every := group.metrics[0].every) > 1:
        text += f", scored on one task in {every}"
    first = group.cells[0]
    elsewhere = {*group.variant, *first.optimizer_departures}
    changed = {key: value for key, value in first.departures.items() if key not in elsewhere}
    for key in dict.fromkeys(key for cell in group.cells for key in cell.optimizer_departures):
        values = {cell.optimizer_departures.get(key) for cell in group.cells}
        label = f"{names.optimizer_label(group.optimizer)} {key.removeprefix(OPTIMIZER_PREFIX)}"
        changed[label] = values.pop() if len(values) == 1 else "various"
    return f"{text} ({names.settings_text(changed)})" if changed else text


def _notes(part: Sequence[_Scores], rows: Sequence[Row]) -> Iterator[str]:
    cells = [cell for scores in part for cell in scores.group.cells]
    if ranked := [s for s in part if any(each.leading for each in s.standings.values())]:
        margin = part[0].group.margin
        ways = {
            names.value_text(margin) if names.is_share(s.metric.column) else f"{100 * margin:g}%"
            for s in ranked
        }
        within = " of accuracy, or else ".join(sorted(ways, key=lambda way: "%" in way))
        yield (
            f"Bold marks the best, and any other that is close to it (within {within}) and not "
            "shown to be worse (t-tests paired by seed, Holm's correction, 5%)."
        )
        if any(len(c.final_seeds) < LEAST_SEEDS for s in ranked for c in s.group.cells):
            yield f"With fewer than {LEAST_SEEDS} seeds nothing is tested, and the margin decides."
    if any(cell.status == "incomplete" for cell in cells):
        yield "Incomplete cells are not compared, so the best may still change."
    if any(entry is _ABSENT for row in rows if not isinstance(row, Divider) for entry in row):
        yield "N/A: the space has no such cell."
    if any(cell.selects_on_held_out for cell in cells):
        yield "Selection read held-out data."
    if any(len(ways_trained(cell.final_runs)) > 1 for cell in cells):
        yield "Some means pool runs from different steps or devices; the audit names them."
    yield from boundary_note(cells)


def _data(part: Sequence[_Scores]) -> pd.DataFrame:
    return pd.DataFrame(
        scores.group.identity()
        | {"algorithm": cell.algorithm}
        | standing_data(cell, scores.metric, scores.standings.get(cell.algorithm))
        for scores in part
        for cell in scores.group.cells
    )


def _parts(columns: Sequence[_Scores]) -> Iterator[tuple[Sequence[_Scores], str]]:
    """The columns in runs that fit a page, each with the suffix of its table's number."""
    for index, start in enumerate(range(0, len(columns), _MOST_COLUMNS)):
        yield columns[start : start + _MOST_COLUMNS], f"-{index + 1}" if index else ""
