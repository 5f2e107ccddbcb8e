"""A search space with nothing left to look up."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from os.path import realpath, relpath
from pathlib import Path
from typing import Any, Self

from plasticity_sweep.data.dataset import DATA_LOCATIONS
from plasticity_sweep.errors import InputError, SettingError, suggest
from plasticity_sweep.plugins.loading import (
    Plugin,
    activate,
    broken_plugins_blamed,
    load_plugins,
    plugins_of,
)
from plasticity_sweep.settings import canonical_name
from plasticity_sweep.space.blocks import read_outline
from plasticity_sweep.space.cells import Cell, labels
from plasticity_sweep.space.documents import read_file
from plasticity_sweep.space.entries import Entry
from plasticity_sweep.space.expansion import expand
from plasticity_sweep.space.objects import read_object
from plasticity_sweep.space.overrides import Overrides, apply_overrides
from plasticity_sweep.space.portable import portable_names
from plasticity_sweep.space.writing import write_space
from plasticity_sweep.space_files import absolute_path, find_space


@dataclass(frozen=True)
class Space:
    name: str
    cells: tuple[Cell, ...]
    plugins: tuple[Plugin, ...] = ()
    #: Where each cell's problem was written, if the space was read from a file.
    sources: Mapping[Cell, Entry] = field(default_factory=dict, compare=False, repr=False)

    def warnings(self) -> list[str]:
        """What the plan should say about settings that will not act as they are written."""
        return [*self._replaced(), *self._unpruned(), *self._late_intervals()]

    def _replaced(self) -> list[str]:
        cells = [cell for cell in self.cells if cell.replaces]
        if not cells:
            return []
        return [
            f"{labels(cells, most=1)}: another block defines it differently, so settings such as "
            f"those at {cells[0].replaces} are not used."
        ]

    def _unpruned(self) -> list[str]:
        cells = [cell for cell in self.cells if cell.prune_asked and not cell.prune]
        if not cells:
            return []
        return [
            f"{labels(cells, most=1)}: `prune` is off, since it is exact only for a grid that is "
            "selected by `mean_loss`. Every configuration runs in full."
        ]

    def _late_intervals(self) -> list[str]:
        late: dict[tuple[str, str, str, int], set[float]] = defaultdict(set)
        for cell in self.cells:
            tasks = cell.tasks("tune")
            for key, interval in sorted(cell.intervals) if cell.tune_seeds else ():
                if interval >= tasks:
                    late[cell.problem_label, cell.algorithm, key, tasks].add(interval)
        return [
            f"{problem}/{algorithm}: a `{key}` of {', '.join(f'{n:g}' for n in sorted(intervals))} "
            f"tasks does not end within the {tasks} tuning tasks, so the values that it governs "
            f"tie. Shorten `{key}`, or tune on more tasks."
            for (problem, algorithm, key, tasks), intervals in late.items()
        ]

    def choose(
        self,
        problems: Sequence[str] = (),
        algorithms: Sequence[str] = (),
        optimizers: Sequence[str] = (),
    ) -> tuple[Cell, ...]:
        """The cells with these names; an empty list admits all."""
        chosen = self.cells
        flags = {"--problems": problems, "--algorithms": algorithms, "--optimizers": optimizers}
        for flag, given in flags.items():
            wanted = [canonical_name(name) for name in given if name.strip()]
            if given and not wanted:
                raise InputError(f"{flag} is empty. Name one or more, or leave it out.")
            known = {_names(cell)[flag] for cell in self.cells}
            for name in wanted:
                if name not in known:
                    remedy = suggest(name, known)
                    raise InputError(f"{flag}: the space {self.name} has no '{name}'. {remedy}")
            chosen = tuple(cell for cell in chosen if not wanted or _names(cell)[flag] in wanted)
        if not chosen:
            used = " and ".join(flag for flag, given in flags.items() if given)
            raise InputError(f"No cell of the space {self.name} matches {used}. Leave one out.")
        return chosen

    def check_plugins(self) -> None:
        """Refuse, before a launch, a class that has no hash and that workers could not load."""
        for component in dict.fromkeys(each for cell in self.cells for each in cell.components):
            if not (component.is_built_in() or vars(component).get("source_hash")):
                raise InputError(
                    f"{self.name}: the {component.kind} '{component.name}' comes from a script, a "
                    "notebook or a plain import, which workers cannot load. "
                    "Keep it in a file, and name it under `plugins`."
                )

    def locate(self, cell: Cell, error: SettingError) -> InputError:
        """An error about a setting of the cell's problem, with the file and key that gave it."""
        if cell not in self.sources:
            return InputError(f"{self.name}: problems.{cell.problem.name}.{error}")
        entry = self.sources[cell]
        return entry.mapping("").get(error.key, entry.child(error.key)).error(error.reason)

    def to_json(self) -> dict[str, Any]:
        """JSON values, the plug-ins' text included, from which `from_json` rebuilds the space."""
        return {
            "name": self.name,
            "plugins": [plugin.to_json() for plugin in self.plugins],
            "cells": [cell.to_json() for cell in self.cells],
        }

    def to_yaml(self) -> str:
        """A search-space file, with every default written out, that gives these same cells."""
        return write_space(self.cells, {"plugins": [each.path for each in self.plugins]}, {})

    def to_portable_yaml(self, out: str, data_folder: Path | None = None) -> str:
        """As `to_yaml`, for any machine to run from the folder `out`, which holds `files`."""
        values = (cell.problem.values().get(key) for cell in self.cells for key in DATA_LOCATIONS)
        names = portable_names(values, data_folder)
        keys = {
            "plugins": [next(iter(_stored_files(plugin))) for plugin in self.plugins],
            "found_at": [path if "://" in out else relpath(path, realpath(out)) for path in names],
        }
        return write_space(self.cells, keys, names)

    def files(self) -> dict[str, str]:
        """The plug-ins' text, by the relative paths that `to_portable_yaml` gives them."""
        return {path: text for each in self.plugins for path, text in _stored_files(each).items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Runs the stored plug-ins' code."""
        plugins = tuple(Plugin.from_json(plugin) for plugin in stored["plugins"])
        activate(plugins)
        return cls(stored["name"], tuple(map(Cell.from_json, stored["cells"])), plugins)


def load_space(
    name_or_file: str | PathLike[str] | Mapping[str, Any], overrides: Overrides = ()
) -> Space:
    """Read and check a shipped space, a file, or a mapping of a file's keys.

    `overrides` are `key=value` strings, or a mapping.
    """
    if isinstance(name_or_file, str | PathLike):
        path = find_space(fspath(name_or_file), Path.cwd())
        name, outline = path.stem, read_outline(read_file(path), path)
    else:
        name, outline = "space", read_outline(read_object(name_or_file, "the space"), None)
    apply_overrides(outline, overrides)
    named = load_plugins(map(_plugin_path, outline.plugins))
    with broken_plugins_blamed():
        sources = expand(outline.blocks)
    used = plugins_of(component for cell in sources for component in cell.components)
    installed = [plugin for plugin in used if plugin.entry_point]
    plugins = {plugin.digest: plugin for plugin in [*installed, *named]}
    return Space(name, tuple(sources), tuple(plugins.values()), sources)


def _stored_files(plugin: Plugin) -> dict[str, str]:
    return {f"plugins/{plugin.digest}/{path}": text for path, text in plugin.files().items()}


def _names(cell: Cell) -> dict[str, str]:
    return {
        "--problems": cell.problem.name,
        "--algorithms": cell.algorithm,
        "--optimizers": cell.optimizer or "none",
    }


def _plugin_path(entry: Entry) -> Path:
    path = absolute_path(entry.text(), entry.folder)
    with entry.blamed():
        Plugin.read(path)
    return path
