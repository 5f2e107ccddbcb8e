"""The plain config of `train` and of a Tune trial: read into a cell and its runs, and written."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from plasticity_sweep.contract import OPTIMIZER_PREFIX, Run
from plasticity_sweep.plugins.faults import blamed_on
from plasticity_sweep.plugins.loading import broken_plugins_blamed
from plasticity_sweep.registry import find_algorithm, find_problem
from plasticity_sweep.settings import Spec
from plasticity_sweep.space.cells import Cell
from plasticity_sweep.space.entries import Entry
from plasticity_sweep.space.grids import algorithm_settings, axis_items, read_value
from plasticity_sweep.space.hyperparameters import (
    LEARNING_RATE,
    Configuration,
    default_rate,
    split_hyperparameters,
    value_order,
)
from plasticity_sweep.space.objects import read_object
from plasticity_sweep.space.optimizers import optimizer_settings, optimizers_for
from plasticity_sweep.space.problem_grid import read_problem

_RUN_KEYS = ("lr", "algorithm", "optimizer_settings")
_KEYS = (*_RUN_KEYS, "problem", "optimizer", "seeds", "runs")
#: Draws take a seed as one 32-bit word.
_SEED = Spec(kind=int, at_least=0, at_most=2**32 - 1)


@broken_plugins_blamed()
def read_config(
    problem: str,
    algorithm: str,
    config: Mapping[str, Any] | None = None,
    other_keys: Collection[str] = (),
    folder: Path | None = None,
) -> tuple[Cell, list[Run]]:
    """The runs of one pack, checked as a space is.

    `other_keys` are left to the caller. Paths start from `folder`, or the working directory.
    """
    problem_class, algorithm_class = find_problem(problem), find_algorithm(algorithm)
    document = read_object(config, "config", folder=folder)
    keys = document.mapping("{'lr': 0.01}", [*_KEYS, *other_keys])
    keys = {key: entry for key, entry in keys.items() if entry.value is not None}

    place = keys.get("problem", document.child("problem"))
    instance = read_problem(problem_class, place, _settings(place))
    named = keys.get("optimizer")
    optimizer = optimizers_for(instance, named and named.holding(named.text()))[0]
    cell = Cell(instance, optimizer, algorithm_class.name)
    members = [
        (_configuration(cell, document, own), seed) for seed, own in _seeds_and_settings(keys)
    ]
    runs = [configuration.run(seed) for configuration, seed in members]
    if len({run.shared_values() for run in runs}) > 1:
        raise keys["runs"].error("these runs cannot share a pack. Train them separately.")
    named_keys = tuple({key for configuration, _ in members for key in configuration.named})
    points = [dataclasses.replace(each, named=named_keys).hyperparameters for each, _ in members]
    axes = {
        key: tuple(sorted({each[key] for each in points}, key=value_order)) for key in points[0]
    }
    return dataclasses.replace(cell, axes=axes), runs


def write_config(cell: Cell, runs: Sequence[Run]) -> dict[str, Any]:
    """JSON values from which `read_config` makes these same runs."""
    config = {"problem": cell.problem.values(), "optimizer": cell.optimizer}
    own = []
    for run in runs:
        values, settings = split_hyperparameters(cell.configuration_of(run).hyperparameters)
        lr = values.pop("lr", None)
        own.append({"lr": lr, "algorithm": values, "optimizer_settings": settings})
    if all(settings == own[0] for settings in own):
        return config | own[0] | {"seeds": [int(run.seed) for run in runs]}
    pairs = zip(runs, own, strict=True)
    return config | {"runs": [{"seed": int(run.seed), **settings} for run, settings in pairs]}


def _seeds_and_settings(keys: Mapping[str, Entry]) -> list[tuple[int, Mapping[str, Entry]]]:
    if "runs" not in keys:
        given = axis_items(keys["seeds"]) if "seeds" in keys else []
        seeds = dict.fromkeys(read_value(item, _SEED) for item in given)
        return [(seed, keys) for seed in seeds or [0]]
    if "seeds" in keys:
        raise keys["seeds"].error("each of the `runs` has its own `seed`. Give one or the other.")
    runs: list[tuple[int, Mapping[str, Entry]]] = []
    for item in axis_items(keys["runs"]):
        own = item.mapping("{'seed': 0, 'lr': 0.01}", [*_RUN_KEYS, "seed"])
        merged = {**keys, **{key: entry for key, entry in own.items() if entry.value is not None}}
        for key in {"algorithm", "optimizer_settings"} & own.keys() & keys.keys():
            merged[key] = own[key].holding(_settings(keys[key]) | _settings(own[key]))
        runs.append((read_value(own["seed"], _SEED) if "seed" in own else 0, merged))
    return runs


def _configuration(cell: Cell, document: Entry, keys: Mapping[str, Entry]) -> Configuration:
    place = keys.get("algorithm", document.child("algorithm"))
    kind = find_algorithm(cell.algorithm)
    entries = algorithm_settings(_settings(place), kind)
    values = {key: read_value(entry, kind.specs()[key]) for key, entry in entries.items()}
    given = keys.get("optimizer_settings", document.child("optimizer_settings"))
    if cell.optimizer:
        default = default_rate(cell.problem, cell.optimizer)
        values["lr"] = read_value(keys["lr"], LEARNING_RATE) if "lr" in keys else default
        settings, specs = optimizer_settings(cell.problem, cell.optimizer, given, _settings(given))
        values |= {
            OPTIMIZER_PREFIX + key: read_value(settings[key], specs[key]) for key in settings
        }
        entries |= {OPTIMIZER_PREFIX + key: settings.get(key, given.child(key)) for key in specs}
    elif "lr" in keys or given.value:
        raise keys.get("lr", given).error(f"{cell.problem.name} takes no optimizer. Remove this.")
    problem_keys = {key: document.child(f"problem.{key}") for key in cell.problem.values()}
    with place.blamed(problem_keys | entries), blamed_on(cell.components):
        return cell.configure(values)


def _settings(entry: Entry) -> dict[str, Entry]:
    settings = entry.mapping("{'name': 1}")
    if "lr" in settings:
        raise settings["lr"].error("give `lr` at the top of the config.")
    return settings
