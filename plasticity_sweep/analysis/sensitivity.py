"""How the score that selects depends on each hyperparameter."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from plasticity_sweep.analysis import names
from plasticity_sweep.analysis.cells import CellResult
from plasticity_sweep.analysis.charts import (
    COLUMN_WIDTH,
    PAGE_WIDTH,
    Chart,
    Look,
    literal,
    log_ticks,
    round_ticks,
    wrapped,
)
from plasticity_sweep.analysis.groups import Group
from plasticity_sweep.analysis.statistics import half_width
from plasticity_sweep.analysis.sweep import SweepResults
from plasticity_sweep.analysis.tuning import Tuning

_MARKS: dict[str, dict[str, Any]] = {
    "selected": {"marker": "o", "markersize": 8, "markerfacecolor": "none"},
    "diverged": {"marker": "x", "markersize": 4.5},
    "pruned": {"marker": "1", "markersize": 6.5},
    "incomplete": {"marker": "$?$", "markersize": 5.5, "markeredgewidth": 0.2},
}
#: A heat map's colours end at this multiple of its best loss, so that good values differ.
_COLOR_SPAN = 3
_LINEAR_SPAN = 30
_MOST_TICKS = 9


def sensitivity_chart(sweep: SweepResults, group: Group, *algorithms: str) -> Chart | None:
    """Panels for these algorithms, or for all that were tuned. None if there is nothing to draw."""
    cells = [
        cell
        for cell in group.cells
        if cell.searched and cell.tune_runs and (not algorithms or cell.algorithm in algorithms)
    ]
    panels: list[Callable[[Axes], None]] = []
    for cell in cells:
        tuning, look = sweep.tuning(cell), sweep.looks[cell.algorithm]
        if len(cell.searched) == 2 and _is_grid(cell):
            panels.append(partial(_heat_map, cell, tuning))
        else:
            panels += [partial(_profile, cell, tuning, look, key) for key in cell.searched]
    if not panels:
        return None
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    width = COLUMN_WIDTH if len(panels) == 1 else PAGE_WIDTH
    scores = ", or ".join(dict.fromkeys(cell.selection_label.lower() for cell in cells))
    caption = (
        f"The {scores} on the tuning seeds, by which winners are selected. "
        "Bars are 95% t intervals. "
        "Where a panel shows one of several hyperparameters, a dot is a configuration and the "
        "line follows the best. Marks along a panel's top stand for configurations without a score."
    )
    return Chart(
        "-".join(["sensitivity", group.name, *map(names.slug, algorithms)]),
        f"{group.title}: sensitivity to hyperparameters",
        caption,
        (width, 0.5 + 1.95 * math.ceil(len(panels) / columns)),
        partial(_draw, group.title, panels, columns),
    )


def _draw(
    title: str, panels: Sequence[Callable[[Axes], None]], columns: int, figure: Figure
) -> None:
    grid = figure.add_gridspec(math.ceil(len(panels) / columns), columns)
    for index, panel in enumerate(panels):
        panel(figure.add_subplot(grid[index]))
    figure.suptitle(wrapped(title, 52 if columns == 1 else 110))
    figure.align_xlabels()
    used = {artist.get_gid() for axes in figure.axes for artist in axes.get_children()}
    shown = [state for state in _MARKS if state in used]
    figure.legend(
        [Line2D([], [], **_mark_style(state)) for state in shown],
        shown,
        loc="outside lower center",
        ncols=len(_MARKS),
        title="Tuning seeds; bars are 95% t intervals" if "bars" in used else "Tuning seeds",
        title_fontsize=6.5,
    )


def _profile(cell: CellResult, tuning: Tuning, look: Look, key: str, axes: Axes) -> None:
    axis = cell.grid[key]
    values = [hyperparameters[key] for hyperparameters in tuning.hyperparameters]
    losses, states = _scores(cell, tuning), _states(tuning)
    if isinstance(axis, list):
        places = np.array([_place(axis, value) for value in values], dtype=float)
        _label_places(axes.xaxis, axis)
        axes.set_xlim(-0.5, len(axis) - 0.5)
        _best_line(axes, cell, tuning, look, places)
        untried = sorted(set(range(len(axis))) - set(places))
    else:
        places = np.array(values, dtype=float)
        if axis.get("log"):
            axes.set_xscale("log")
            log_ticks(axes.xaxis)
        axes.update_datalim([(axis["low"], 1), (axis["high"], 1)], updatey=False)
        untried = []
    if len(cell.searched) > 1 or not _is_grid(cell):
        axes.plot(places, losses, linestyle="", color=look.color, marker=look.marker, alpha=0.5)

    if np.isfinite(losses).any() and np.nanmax(losses) > _LINEAR_SPAN * np.nanmin(losses) > 0:
        axes.set_yscale("log")
        axes.set_ylim(np.nanmin(losses) / 2, np.nanmax(losses) * 3)
        log_ticks(axes.yaxis)
    else:
        axes.yaxis.set_major_locator(round_ticks(5))
    axes.margins(y=0.12)
    _mark(axes, "selected", places[states == "selected"], losses[states == "selected"])
    for state in ("diverged", "pruned", "incomplete"):
        at = [*places[states == state], *(untried if state == "incomplete" else [])]
        _mark(axes, state, at, [0.96] * len(at), transform=axes.get_xaxis_transform())
    axes.set(title=literal(cell.label, 30), xlabel=literal(key, 30), ylabel=_score_label(cell))


def _best_line(
    axes: Axes, cell: CellResult, tuning: Tuning, look: Look, places: np.ndarray
) -> None:
    losses = _scores(cell, tuning)
    ranked = np.where(np.isnan(losses), np.inf, cell.score_sign * losses)
    rows = [min(np.flatnonzero(places == p), key=ranked.__getitem__) for p in np.unique(places)]
    axes.plot(places[rows], losses[rows], color=look.color, marker=look.marker)
    scored = [row for row in rows if np.isfinite(losses[row])]
    seeds = tuning.cost.values.shape[1]
    if scored and seeds > 1:
        margins = half_width(tuning.cost.values[scored].std(axis=1, ddof=1), seeds)
        least = 0 if (losses[scored] >= 0).all() else -np.inf
        lows, highs = np.maximum(losses[scored] - margins, least), losses[scored] + margins
        axes.vlines(places[scored], lows, highs, color=look.color, linewidth=0.7, gid="bars")


def _heat_map(cell: CellResult, tuning: Tuning, axes: Axes) -> None:
    across, up = cell.searched
    xs, ys = cell.grid[across], cell.grid[up]
    losses = np.full((len(ys), len(xs)), np.nan)
    states = np.full(losses.shape, "incomplete", dtype=object)
    for values, loss, state in zip(
        tuning.hyperparameters, _scores(cell, tuning), _states(tuning), strict=True
    ):
        at = _place(ys, values[up]), _place(xs, values[across])
        losses[at], states[at] = loss, state

    if np.isfinite(losses).any():
        least, most = np.nanmin(losses), np.nanmax(losses)
        lower = cell.score_sign > 0
        top = min(most, _COLOR_SPAN * least) if lower and least > 0 else most
        colors = "viridis_r" if lower else "viridis"
        edges = (np.arange(len(values) + 1) - 0.5 for values in (xs, ys))
        mesh = axes.pcolormesh(*edges, losses, cmap=colors, norm=Normalize(least, top))
        axes.figure.colorbar(
            mesh,
            cax=axes.inset_axes((1.04, 0, 0.05, 1)),
            label=_score_label(cell),
            extend="max" if top < most else "neither",
            ticks=round_ticks(5),
        )
    for state in _MARKS:
        rows, columns = np.nonzero(states == state)
        _mark(axes, state, columns, rows)
    _label_places(axes.xaxis, xs)
    _label_places(axes.yaxis, ys)
    axes.grid(False)
    axes.set(xlim=(-0.5, len(xs) - 0.5), ylim=(-0.5, len(ys) - 0.5))
    axes.set(title=literal(cell.label, 30), xlabel=literal(across, 30), ylabel=literal(up, 24))


def _scores(cell: CellResult, tuning: Tuning) -> np.ndarray:
    """By configuration; NaN unless all of its seeds completed."""
    means = tuning.cost.means()
    return np.where(tuning.cost.known() & np.isfinite(means), cell.score_sign * means, np.nan)


def _score_label(cell: CellResult) -> str:
    return literal(cell.selection_label, 30)


def _states(tuning: Tuning) -> np.ndarray:
    states = np.full(len(tuning.pruned), "", dtype=object)
    states[~tuning.cost.known()] = "incomplete"
    states[tuning.pruned] = "pruned"
    states[np.isinf(tuning.cost.means())] = "diverged"
    if tuning.winner is not None:
        states[tuning.winner] = "selected"
    return states


def _is_grid(cell: CellResult) -> bool:
    return all(isinstance(axis, list) for axis in cell.grid.values())


def _place(axis: list[Any], value: object) -> int:
    """A null in a grid stands for the problem's default, which is what a run records."""
    return axis.index(value if value in axis else None)


def _label_places(axis: Any, values: Sequence[object]) -> None:
    """A grid's values stand evenly spaced, since it may hold zero or words."""
    places = range(0, len(values), math.ceil(len(values) / _MOST_TICKS))
    labels = [literal(names.value_text(values[place]), 12) for place in places]
    if "1e-3" in labels:
        labels = [{"0.01": "1e-2", "0.1": "1e-1"}.get(label, label) for label in labels]
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    crowded = axis.axis_name == "x" and len(labels) * (max(map(len, labels)) + 1) > 22
    axis.set_ticks(places, labels, **(slanted if crowded else {}))


def _mark(axes: Axes, state: str, xs: Any, ys: Any, **options: Any) -> None:
    if len(xs):
        axes.plot(xs, ys, gid=state, **_mark_style(state), **options)


def _mark_style(state: str) -> dict[str, Any]:
    return {"linestyle": "", "color": "black", "markeredgewidth": 0.8} | _MARKS[state]
