"""A launched space as plain data, so that its results need neither its problems nor torch."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from plasticity_sweep.contract import Metric
from plasticity_sweep.results.schema import FORMAT_VERSION, check_version, digest, plain, to_json
from plasticity_sweep.settings import Value

#: The key of a manifest's hash. Release 0.1 wrote none.
CHECKSUM = "checksum"


def same_proposal(one: object, other: object) -> bool:
    """Optuna's arithmetic differs between processors by a few parts in 1e15."""
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-10)
    return one == other


@dataclass(frozen=True)
class PlannedConfig:
    """A configuration and its run ids, in the order of the cell's seeds.

    Both tuples are empty while the cell's data, and so its ids, are unknown.
    """

    config_id: str
    #: Every hyperparameter, `lr` included where there is an optimizer.
    hyperparameters: Mapping[str, Value]
    tune_runs: tuple[str, ...]
    #: The runs that it gets if it wins.
    final_runs: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class PlannedCell:
    cell_id: str
    problem: str
    optimizer: str | None
    algorithm: str
    #: A hash of its components' code and versions, without the data; a search adds `x<budget>`.
    identity: str | None = None
    #: All of the problem's settings.
    problem_settings: Mapping[str, Value]
    #: Those that differ from the paper's.
    changed_settings: Mapping[str, Value] = field(default_factory=dict)
    #: The problem's settings that the space gave as lists.
    axis_settings: tuple[str, ...] = ()
    data: str | None = None
    #: The data's fingerprint.
    data_id: str | None = None
    official_data: bool = False
    #: Why the cell cannot be launched, such as missing data.
    skipped: str | None = None

    tasks: int
    tune_tasks: int
    tune_seeds: tuple[int, ...]
    final_seeds: tuple[int, ...]
    metrics: tuple[Metric, ...]
    #: Over the tuning tasks. None selects by the mean loss.
    select_by: Metric | None = None
    prune: bool = False
    steps_per_task: float | None = None
    #: Whether the algorithm must be told where tasks end.
    needs_task_boundaries: bool = False

    #: By hyperparameter, a list of values (of one, if fixed) or a range {low, high, log}.
    grid: Mapping[str, Any] = field(default_factory=dict)
    #: By hyperparameter, the value that it takes when left out.
    defaults: Mapping[str, Value] = field(default_factory=dict)
    #: By hyperparameter, whichever of at_least, above, at_most and below its setting has.
    limits: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    #: Of a search, those proposed so far.
    configs: tuple[PlannedConfig, ...]
    #: Of a search, the number of configurations that it ends with.
    trials: int | None = None

    @property
    def configurations(self) -> int:
        return max(len(self.configs), self.trials or 0)

    @property
    def selection_metric(self) -> Metric:
        return self.select_by or Metric("mean_loss", "loss", 0, self.tune_tasks)

    @property
    def score_sign(self) -> int:
        """Turns that metric into a cost, which selection minimises, and back."""
        return -1 if self.select_by and self.select_by.better == "higher" else 1

    @property
    def code_hash(self) -> str:
        """`identity` without a search's budget."""
        return (self.identity or "").partition("x")[0]

    @property
    def trial_budget(self) -> int | None:
        """The space's `trials`. A search that repeats itself ends with fewer configurations."""
        budget = (self.identity or "").partition("x")[2]
        return int(budget) if budget else self.trials

    @classmethod
    def from_json(cls, values: Mapping[str, Any], **others: Any) -> Self:
        """`others` are the further fields of a subclass."""
        select_by = values.get("select_by")
        parts = {
            "configs": [_build(PlannedConfig, config) for config in values.get("configs", ())],
            "metrics": [_build(Metric, metric) for metric in values["metrics"]],
            "select_by": select_by and _build(Metric, select_by),
        }
        return replace(_build(cls, {**values, **parts, **others}), **others)


@dataclass(frozen=True)
class Manifest:
    cells: tuple[PlannedCell, ...]
    name: str = ""
    #: The resolved space, as YAML text that can be launched again.
    space: str = ""
    #: The text of the files that `space` names, by path relative to it.
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def space_id(self) -> str:
        """The same for all launches of one space, code and data, however far each has searched."""
        cells = [(cell.cell_id, [c.config_id for c in cell.configs[:1]]) for cell in self.cells]
        return digest(to_json([self.space, cells]))

    def joined(self, other: "Manifest") -> "Manifest":
        """With the further proposals that another launch of this space has made."""
        cells = (
            theirs
            if theirs.configs[: len(ours.configs)] == ours.configs != theirs.configs
            else ours
            for ours, theirs in zip(self.cells, other.cells, strict=True)
        )
        return replace(self, cells=tuple(cells))

    def encode(self) -> bytes:
        text = json.dumps({"format_version": FORMAT_VERSION, **vars(self)}, default=plain)
        return f'{{"{CHECKSUM}": "{digest(text)}", {text[1:]}'.encode()

    @classmethod
    def decode(cls, content: bytes, where: str) -> "Manifest":
        """Raises `ValueError`, `KeyError` or `TypeError` if it is damaged."""
        values = json.loads(content)
        if CHECKSUM in values and values.pop(CHECKSUM) != digest(json.dumps(values)):
            raise ValueError("The checksum does not match.")
        check_version(values["format_version"], where)
        return _build(cls, values | {"cells": list(map(PlannedCell.from_json, values["cells"]))})


def _build(kind: Any, values: Mapping[str, Any]) -> Any:
    """Keys that a later release added are passed over."""
    names = [each.name for each in fields(kind) if each.name in values]
    return kind(
        **{
            name: tuple(values[name]) if isinstance(values[name], list) else values[name]
            for name in names
        }
    )
