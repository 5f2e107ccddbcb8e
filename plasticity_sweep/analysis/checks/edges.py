"""Winners on the edge of their grid, and the overrides that extend it."""

import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from plasticity_sweep.analysis import names
from plasticity_sweep.analysis.cells import CellResult
from plasticity_sweep.analysis.checks.findings import Check, Finding
from plasticity_sweep.analysis.groups import Group
from plasticity_sweep.analysis.sweep import SweepResults
from plasticity_sweep.contract import OPTIMIZER_PREFIX


def grid_edges(sweep: SweepResults) -> Check:
    searched = [(group, cell) for group, cell in sweep.grouped_cells() if cell.searched]
    extensible = dict.fromkeys((_owner(c, key), key) for _, c in searched for key in _open(c))
    overrides = {
        (owner, key): _override([c for c in sweep.cells if _owner(c, key) == owner], key)
        for owner, key in extensible
    }
    return Check(
        "edges",
        "Winners on a grid's edge",
        "A better value may lie beyond the grid. An end that the setting cannot pass is no edge. "
        "The winners come from the tuning seeds. An override reaches every problem that has the "
        "algorithm or optimizer, so it lists the values of all; to extend one grid alone, edit "
        "the space.",
        "tuning seeds",
        [_finding(group, cell, overrides) for group, cell in searched],
        overrides=[shlex.quote(override) for override in overrides.values()],
    )


def _finding(group: Group, cell: CellResult, overrides: Mapping[tuple[str, str], str]) -> Finding:
    if cell.winner is None:
        return Finding(group, cell, "unknown", "No winner has been selected.")
    if not (keys := _open(cell)):
        return Finding(group, cell, "clear", "The winner has a neighbour on every open side.")
    sentences = [
        f"{names.settings_text({key: cell.hyperparameters[key]})} is at the {cell.edges[key]} end "
        f"of its {'range' if _is_range(cell.grid[key]) else 'grid'}: "
        f"try {names.value_text(_beyond(cell, key))}."
        for key in keys
    ]
    override = " ".join(shlex.quote(overrides[_owner(cell, key), key]) for key in keys)
    message = " ".join([*sentences, f"Override: {override}"])
    return Finding(group, cell, "flagged", message, {"override": override})


def _owner(cell: CellResult, key: str) -> str:
    """Where a space has this hyperparameter."""
    if key.startswith(OPTIMIZER_PREFIX):
        return f"optimizers.{cell.optimizer}"
    return f"algorithms.{cell.algorithm}"


def _open(cell: CellResult) -> list[str]:
    return [key for key in cell.edges if _beyond(cell, key) is not None]


def _beyond(cell: CellResult, key: str) -> float | None:
    """The next value past the winner's edge, or None if the setting admits none."""
    axis, low = cell.grid[key], cell.edges[key] == "low"
    if _is_range(axis):
        end, inner = (axis["low"], axis["high"]) if low else (axis["high"], axis["low"])
        value = end * (0.1 if low else 10) if axis.get("log") else end + (end - inner) / 2
    else:
        numbers = sorted((each for each in axis if each is not None), reverse=not low)
        end, value = numbers[0], _continued(numbers)
    if isinstance(end, int):
        value = min(round(value), end - 1) if low else max(round(value), end + 1)
    else:
        value = _tidied(value, end)
    value = _within(value, end, {"above": 0} if key == "lr" else cell.limits.get(key, {}))
    return None if value == end else value


def _continued(numbers: Sequence[float]) -> float:
    """The value before the first, by the grid's step if it is even and else by its ratio."""
    end, inner = numbers[:2]
    even = len(numbers) > 2 and math.isclose(inner - end, numbers[2] - inner)
    return 2 * end - inner if even or min(end, inner) <= 0 else end * end / inner


def _within(value: float, end: float, limits: Mapping[str, float]) -> float:
    value = type(end)(min(max(value, limits.get("at_least", value)), limits.get("at_most", value)))
    for limit, sign in (("above", 1), ("below", -1)):
        if limit in limits and sign * (value - limits[limit]) <= 0:
            if isinstance(end, int):
                return int(limits[limit]) + sign
            return _tidied((end + limits[limit]) / 2, end)
    return value


def _tidied(value: float, end: float) -> float:
    """`value` to three digits, or to as many as keep its distance from `end` within 1%."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(3, 18))
    closeness = 0.01 * min(abs(value - end), abs(value))
    return next(number for number in rounded if abs(number - value) <= closeness)


def _override(cells: Sequence[CellResult], key: str) -> str:
    """An override reaches every block with the algorithm, so it keeps all of their values."""
    if key == "lr":
        optimizers = dict.fromkeys(cell.optimizer for cell in cells if key in cell.grid)
        axes = (
            f"{name}: {_extended([c for c in cells if c.optimizer == name], key)}"
            for name in optimizers
        )
        return f"algorithms.{cells[0].algorithm}.lr={{{', '.join(axes)}}}"
    return f"{_owner(cells[0], key)}.{key.removeprefix(OPTIMIZER_PREFIX)}={_extended(cells, key)}"


def _extended(cells: Sequence[CellResult], key: str) -> str:
    axes = [cell.grid[key] for cell in cells if key in cell.grid]
    ranges = [axis for axis in axes if _is_range(axis)]
    values: set[Any] = {_beyond(cell, key) for cell in cells if key in _open(cell)}
    for axis in axes:
        values.update((axis["low"], axis["high"]) if _is_range(axis) else axis)
    numbers = sorted(values - {None})
    if ranges:
        log = names.value_text(numbers[0] > 0 and all(axis.get("log") for axis in ranges))
        return f"{{low: {_exact(numbers[0])}, high: {_exact(numbers[-1])}, log: {log}}}"
    return f"[{', '.join(['null'] * (None in values) + [_exact(n) for n in numbers])}]"


def _exact(number: float) -> str:
    """A rounded value would be another configuration, and its stored runs would go unused."""
    return names.value_text(number, exact=True)


def _is_range(axis: object) -> bool:
    return isinstance(axis, Mapping)
