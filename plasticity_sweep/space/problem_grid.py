"""One problem of a block: an instance for each combination of its listed settings."""

import math
import os
from collections.abc import Mapping
from functools import partial

from plasticity_sweep.contract import Problem
from plasticity_sweep.data import KNOWN_SETS
from plasticity_sweep.data.dataset import DATA_LOCATIONS
from plasticity_sweep.data.sources import is_named
from plasticity_sweep.plugins.faults import blamed_on
from plasticity_sweep.registry import find_problem, registered
from plasticity_sweep.space.entries import Entry
from plasticity_sweep.space.grids import (
    by_setting,
    combinations,
    distinct_items,
    read_value,
)
from plasticity_sweep.space.hyperparameters import value_order
from plasticity_sweep.space.portable import renamed
from plasticity_sweep.space_files import absolute_path


class ProblemGrid:
    def __init__(self, name: str, entry: Entry) -> None:
        self.entry = entry
        with entry.blamed():
            self.kind = find_problem(name)
        self.settings = entry.mapping("{tasks: 50}")
        self.lr = self.settings.pop("lr", None)
        owners = [self.kind, *registered("model").values()]
        sized = {key for owner in owners for key, spec in owner.specs().items() if spec.sizes}
        self._axes = {
            key: distinct_items(self.settings[key], key in sized) for key in sorted(self.settings)
        }
        self.size = math.prod(map(len, self._axes.values()))

    def first(self) -> Problem:
        return read_problem(self.kind, self.entry, next(combinations(self._axes)))

    def instances(self) -> list[Problem]:
        """In the order of their values, whatever the order in the file."""
        points = combinations(self._axes)
        return sorted({read_problem(self.kind, self.entry, point) for point in points}, key=_order)


def read_problem(kind: type[Problem], place: Entry, settings: Mapping[str, Entry]) -> Problem:
    """The problem with one value for each of these settings."""
    with place.blamed(settings):
        specs = kind.accepted({key: item.plain() for key, item in settings.items()})
    entries = by_setting(settings, specs)
    values = {key: read_value(item, specs[key]) for key, item in entries.items()}
    for key in DATA_LOCATIONS:
        if isinstance(values.get(key), str) and values[key] != specs[key].default:
            values[key] = renamed(values[key], partial(_name_or_path, entry=entries[key]))
    with place.blamed(entries), blamed_on([kind]):
        return kind.from_values(values)


def _order(problem: Problem) -> list[object]:
    return [
        (key, type(value) is str, value_order(value)) for key, value in problem.values().items()
    ]


def _name_or_path(text: str, entry: Entry) -> str:
    """What names no file here stays as it is: it may lie under `--data`, or be a tokenizer."""
    for name in KNOWN_SETS:
        if is_named(text, name):
            return name
    path = absolute_path(text, entry.folder)
    return str(path) if os.path.lexists(path) or text.startswith((".", "~")) else text
