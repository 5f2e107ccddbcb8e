"""The rows of a results folder's tables, joined into cells."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from plasticity_sweep.analysis import names
from plasticity_sweep.contract import OPTIMIZER_PREFIX
from plasticity_sweep.data.dataset import DATA_LOCATIONS
from plasticity_sweep.results import PlannedCell, Results
from plasticity_sweep.results.schema import JSON_COLUMNS
from plasticity_sweep.settings import Value

_WITHOUT_EFFECT = (*DATA_LOCATIONS, "diagnostics")


@dataclass(frozen=True, slots=True)
class RunRow:
    run_id: str
    config_id: str
    hyperparameters: Mapping[str, Value]
    seed: int
    status: str
    #: NaN unless it completed.
    mean_loss: float
    #: Over the tasks that it trained; NaN if it diverged or failed.
    loss_sum: float
    #: Of a completed final run.
    metrics: Mapping[str, float | None]
    seconds: float
    #: The step, the kind of device and any compiling, such as `torch, cuda, compiled`.
    trained_by: str
    device: str | None
    error: str | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CellResult(PlannedCell):
    """A planned cell with its stored runs and its winner. The tables hold no `configs`."""

    #: "complete", "incomplete" or "diverged".
    status: str
    planned_runs: int
    missing_runs: int
    tune_runs: list[RunRow]
    final_runs: list[RunRow]
    #: The selected configuration's id; None while there is none.
    winner: str | None
    hyperparameters: Mapping[str, Value]
    #: The axes on whose "low" or "high" end the winner lies.
    edges: Mapping[str, str]

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<CellResult {self.problem} {self.optimizer} {self.algorithm}: {self.status}>"

    @property
    def label(self) -> str:
        return (
            names.algorithm_label(self.algorithm) + names.BOUNDARY_MARK * self.needs_task_boundaries
        )

    @property
    def runs(self) -> list[RunRow]:
        return self.tune_runs + self.final_runs

    @property
    def searched(self) -> list[str]:
        """The hyperparameters that are selected over."""
        return [key for key, axis in self.grid.items() if len(axis) > 1]

    @property
    def departures(self) -> dict[str, Value]:
        """The problem's and the optimizer's settings, where they are not the paper's."""
        changed = {k: v for k, v in self.changed_settings.items() if k not in _WITHOUT_EFFECT}
        return changed | self.optimizer_departures

    @property
    def optimizer_departures(self) -> dict[str, Value]:
        return {
            key: "tuned" if key in self.searched else axis[0]
            for key, axis in self.grid.items()
            if (key == "lr" or key.startswith(OPTIMIZER_PREFIX))
            and axis != [self.defaults.get(key)]
        }

    @property
    def selects_on_held_out(self) -> bool:
        return bool(self.select_by and self.select_by.held_out and self.configurations > 1)

    @property
    def selection_label(self) -> str:
        return names.quantity_label(self.selection_metric.name)

    @property
    def state(self) -> str:
        """Its status, as shown in place of a number."""
        diverged = sum(run.status == "diverged" for run in self.final_runs)
        if self.status == "diverged" and 0 < diverged < len(self.final_seeds):
            return f"{diverged}/{len(self.final_seeds)} diverged"
        return "skipped" if self.skipped and self.status == "incomplete" else self.status

    def scores(self, metric: str) -> dict[int, float]:
        """A metric by final seed. Empty unless every one of them has a value."""
        values = {run.seed: run.metrics.get(metric) for run in self.final_runs}
        known = {s: value for s, value in values.items() if value is not None}
        whole = self.status == "complete" and len(known) == len(values)
        return known if whole and all(map(math.isfinite, known.values())) else {}

    def describe(self, hyperparameters: Mapping[str, Value]) -> str:
        """What tells a configuration from the cell's others."""
        return names.settings_text({key: hyperparameters[key] for key in self.searched})


def ways_trained(runs: Iterable[RunRow]) -> Counter[str]:
    """How many runs have each `trained_by`. A failed run gave no number, and does not count."""
    return Counter(run.trained_by for run in runs if run.status != "failed")


def read_cells(results: Results) -> list[CellResult]:
    runs = _runs_by_cell_and_stage(results.runs)
    selections = {row["cell_id"]: row for row in _records(results.selection)}
    cells = []
    for row in _records(results.cells):
        plan = {key: _parsed(key, value) for key, value in row.items()}
        selection = selections[row["cell_id"]]
        # Release 0.1 had one such algorithm, and did not record it.
        if plan["needs_task_boundaries"] is None:
            plan["needs_task_boundaries"] = plan["algorithm"] == "full_reset"
        cells.append(
            CellResult.from_json(
                plan,
                trials=row["configurations"],
                tune_runs=runs[row["cell_id"], "tune"],
                final_runs=runs[row["cell_id"], "final"],
                winner=selection["config_id"],
                hyperparameters=json.loads(selection["hyperparameters"] or "{}"),
                edges=json.loads(selection["edges"] or "{}"),
            )
        )
    return cells


def _runs_by_cell_and_stage(frame: pd.DataFrame) -> dict[tuple[str, str], list[RunRow]]:
    runs = defaultdict(list)
    for row in _records(frame):
        run = RunRow(
            row["run_id"],
            row["config_id"],
            json.loads(row["hyperparameters"]),
            row["seed"],
            row["status"],
            math.nan if row["mean_loss"] is None else row["mean_loss"],
            math.nan if row["loss_sum"] is None else row["loss_sum"],
            json.loads(row["metrics"] or "{}"),
            row["seconds"] or 0.0,
            _trained_by(row),
            row["device"],
            row["error"],
        )
        runs[row["cell_id"], row["stage"]].append(run)
    return runs


def _trained_by(run: Mapping[str, Any]) -> str:
    device = (run["device"] or "").partition(":")[0]
    mode = {"compiled": "compiled", "mixed": "partly compiled"}.get(run["mode"])
    return ", ".join(filter(None, [run["step"], device, mode]))


def _parsed(column: str, value: Any) -> Any:
    return json.loads(value) if column in JSON_COLUMNS and value is not None else value


def _records(frame: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Rows of plain values, with None for whatever is missing."""
    plain = frame.astype(object).where(frame.notna(), None)
    for row in plain.itertuples(index=False, name=None):
        yield dict(zip(plain.columns, row, strict=True))
