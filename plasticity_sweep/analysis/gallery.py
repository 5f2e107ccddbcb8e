"""The figures of a report."""

import re
from collections import defaultdict
from collections.abc import Sequence

from plasticity_sweep.analysis import names, neuron_figures
from plasticity_sweep.analysis.axis_figure import axis_chart, problem_axes
from plasticity_sweep.analysis.charts import Chart
from plasticity_sweep.analysis.curve_charts import curve_chart, drawable_columns
from plasticity_sweep.analysis.groups import Group
from plasticity_sweep.analysis.sensitivity import sensitivity_chart
from plasticity_sweep.analysis.sweep import SweepResults

_MOST_PANELS = 3
_LAYER_COLUMN = re.compile(r"layer(?P<layer>\d+)_(?P<quantity>.+)")


def learning_charts(sweep: SweepResults) -> list[Chart]:
    """Accuracy and loss over tasks, and any other column that has a metric."""
    charts = _curve_charts(sweep, "learning", ["accuracy", "loss"])
    for group in _usual_groups(sweep):
        used = dict.fromkeys(metric.column for metric in group.metrics)
        further = drawable_columns(sweep, group) - {"accuracy", "loss"}
        columns = [c for c in used if c in further and not _LAYER_COLUMN.fullmatch(c)]
        charts += _stacked(sweep, group, "metrics", columns)
    return charts


def figure1_charts(sweep: SweepResults) -> list[Chart]:
    """The paper's Figure 1: accuracy, or else loss, above the share of dead units."""
    charts = []
    for group in _usual_groups(sweep):
        columns = drawable_columns(sweep, group)
        if "dead_fraction" in columns:
            upper = "accuracy" if "accuracy" in columns else "loss"
            charts.append(curve_chart(sweep, group, upper, "dead_fraction", name="figure1"))
    return charts


def reset_charts(sweep: SweepResults) -> list[Chart]:
    """Resets and the weight norm over tasks."""
    return _curve_charts(sweep, "resets", ["resets", "weight_norm"])


def diagnostic_charts(sweep: SweepResults) -> list[Chart]:
    """The dormant fraction and the effective rank over tasks, and what was recorded by layer."""
    charts = _curve_charts(sweep, "diagnostics", ["dormant_fraction", "effective_rank"])
    for group in _usual_groups(sweep):
        layers: dict[str, dict[int, str]] = defaultdict(dict)
        for match in filter(None, map(_LAYER_COLUMN.fullmatch, drawable_columns(sweep, group))):
            layers[match["quantity"]][int(match["layer"])] = match.string
        for quantity, columns in sorted(layers.items()):
            name = f"layers-{names.slug(quantity)}"
            charts += _stacked(sweep, group, name, [columns[layer] for layer in sorted(columns)])
    return charts


def axis_charts(sweep: SweepResults) -> list[Chart]:
    """The headline metric against each problem setting that the space varies."""
    return [axis_chart(sweep, *axis) for axis in problem_axes(_usual_groups(sweep))]


def sensitivity_charts(sweep: SweepResults) -> list[Chart]:
    """The tuning score against each hyperparameter, as a heat map for two."""
    return [chart for group in sweep.groups if (chart := sensitivity_chart(sweep, group))]


def all_charts(sweep: SweepResults) -> dict[str, list[Chart]]:
    """Every figure, under its heading. A heading without figures is left out."""
    sections = {
        "Scores against a problem's settings": axis_charts(sweep),
        "Accuracy and loss": learning_charts(sweep),
        "Figure 1: accuracy above dead units": figure1_charts(sweep),
        "Resets and weight norm": reset_charts(sweep),
        "Dormant units and effective rank": diagnostic_charts(sweep),
        "Single-neuron studies": list(neuron_figures.figures(sweep)),
        "Sensitivity": sensitivity_charts(sweep),
    }
    return {title: charts for title, charts in sections.items() if charts}


def _usual_groups(sweep: SweepResults) -> list[Group]:
    """The single-neuron studies have figures of their own in place of these."""
    return [group for group in sweep.groups if group.problem not in neuron_figures.PROBLEMS]


def _stacked(sweep: SweepResults, group: Group, name: str, columns: Sequence[str]) -> list[Chart]:
    parts = [columns[at : at + _MOST_PANELS] for at in range(0, len(columns), _MOST_PANELS)]
    return [
        curve_chart(sweep, group, *part, name=f"{name}{index + 1 if index else ''}")
        for index, part in enumerate(parts)
    ]


def _curve_charts(sweep: SweepResults, name: str, wanted: Sequence[str]) -> list[Chart]:
    charts = []
    for group in _usual_groups(sweep):
        drawable = drawable_columns(sweep, group)
        if columns := [column for column in wanted if column in drawable]:
            charts.append(curve_chart(sweep, group, *columns, name=name))
    return charts
