"""The cells, runs, selection and summary of a space, from the runs that are stored."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from plasticity_sweep.contract import Metric
from plasticity_sweep.results.catalog import Catalog, DamagedShard
from plasticity_sweep.results.curves import ShardCurves
from plasticity_sweep.results.manifest import Manifest, PlannedCell, PlannedConfig
from plasticity_sweep.results.metrics import summary_metrics
from plasticity_sweep.results.records import StoredRun, exact_mean, score_curve
from plasticity_sweep.results.schema import JSON_COLUMNS, OUTCOME, TABLES, digest, to_json
from plasticity_sweep.results.selection import grid_edges, select
from plasticity_sweep.results.shards import Curve

Row = dict[str, Any]


@dataclass(frozen=True)
class Derived:
    tables: Mapping[str, pa.Table]
    curves: ShardCurves
    #: See `state_of`.
    state: str


def state_of(manifest: bytes, shard_names: set[str]) -> str:
    """Names all that the derived files depend on, so that a reader can tell if they are behind."""
    return digest(" ".join([digest(manifest), *sorted(shard_names)]))


def derive(manifest: Manifest, catalog: Catalog) -> Derived:
    while True:
        try:
            return _derive(manifest, catalog)
        except DamagedShard:
            continue  # The catalog now leaves that shard out.


def _derive(manifest: Manifest, catalog: Catalog) -> Derived:
    stored = catalog.update()
    cells = [_CellResults(cell, stored) for cell in manifest.cells]
    curves = ShardCurves(catalog, {run.run_id: run for cell in cells for *_, run in cell.runs})
    scored: dict[str, list[_CellResults]] = {}
    for cell in cells:
        for run in cell.finals:
            scored.setdefault(run.run_id, []).append(cell)
    for run_id, curve in curves.each(scored):
        for cell in scored[run_id]:
            cell.score(run_id, curve)

    rows = {
        "cells": [[cell.cell_row() for cell in cells]],
        "runs": (cell.run_rows() for cell in cells),
        "selection": [[cell.selection_row() for cell in cells]],
        "summary": (cell.summary_rows() for cell in cells),
    }
    tables = {}
    for name, schema in TABLES.items():
        batches = [pa.RecordBatch.from_pylist(list(group), schema) for group in rows[name]]
        tables[name] = pa.Table.from_batches(batches, schema).combine_chunks()
    return Derived(tables, curves, state_of(manifest.encode(), set(catalog.shards)))


class _CellResults:
    def __init__(self, plan: PlannedCell, stored: Mapping[str, StoredRun]) -> None:
        self.plan = plan
        self.selection = select(plan, stored)
        self.runs = [
            (config, stage, seed, stored[run_id])
            for config, stage, seed, run_id in self._planned()
            if run_id in stored
        ]
        finals = [run for _, stage, _, run in self.runs if stage == "final"]
        self.finals = [run for run in finals if run.status == "completed"]
        #: By completed final run, the value of each metric.
        self.scores: dict[str, dict[str, float | None]] = {}
        self._columns: set[str] = set()

        if self.selection.status != "selected":
            self.status: str = self.selection.status
        elif sum(run.finished for run in finals) < len(plan.final_seeds):
            self.status = "incomplete"
        else:
            self.status = "complete" if len(self.finals) == len(finals) else "diverged"
        self.names = {
            "cell_id": plan.cell_id,
            "problem": plan.problem,
            "optimizer": plan.optimizer,
            "algorithm": plan.algorithm,
            "problem_settings": to_json(plan.problem_settings),
            "data": plan.data,
        }

    @property
    def metrics(self) -> list[Metric]:
        return summary_metrics(self.plan, self._columns)

    def score(self, run_id: str, curve: Curve) -> None:
        self._columns.update(curve)
        self.scores[run_id] = {
            each.name: score_curve(each, curve) for each in summary_metrics(self.plan, curve)
        }

    def _planned(self) -> Iterator[tuple[PlannedConfig, str, int, str]]:
        for config in self.plan.configs:
            for seed, run_id in zip(self.plan.tune_seeds, config.tune_runs, strict=False):
                yield config, "tune", seed, run_id
        if winner := self.selection.winner:
            for seed, run_id in zip(self.plan.final_seeds, winner.final_runs, strict=True):
                yield winner, "final", seed, run_id

    def cell_row(self) -> Row:
        plan = self.plan
        planned = plan.configurations * len(plan.tune_seeds)
        if self.selection.status != "diverged":
            planned += len(plan.final_seeds)
        counts = Counter(run.status for *_, run in self.runs)
        return {
            **{
                key: to_json(value) if key in JSON_COLUMNS and value is not None else value
                for key, value in vars(plan).items()
            },
            "metrics": to_json(self.metrics),
            "status": self.status,
            "configurations": plan.configurations,
            "planned_runs": planned,
            "missing_runs": planned - len(self.runs),
            "completed_runs": counts["completed"],
            "diverged_runs": counts["diverged"],
            "pruned_runs": counts["pruned"],
            "failed_runs": counts["failed"],
        }

    def run_rows(self) -> Iterator[Row]:
        outcome = [*OUTCOME.names, "shard"]
        # A shard's `final_accuracy` covers every task, which such a metric of that name does not.
        own = [m.name for m in self.plan.metrics if m.name == "final_accuracy" and m.every > 1]
        for config, stage, seed, run in self.runs:
            yield {
                **self.names,
                **{key: getattr(run, key) for key in outcome},
                **{name: self.scores.get(run.run_id, {}).get(name) for name in own},
                "config_id": config.config_id,
                "hyperparameters": to_json(config.hyperparameters),
                "seed": seed,
                "stage": stage,
                "tasks": self.plan.tasks if stage == "final" else self.plan.tune_tasks,
                "metrics": to_json(self.scores[run.run_id]) if run.run_id in self.scores else None,
            }

    def selection_row(self) -> Row:
        row: Row = {**self.names, "status": self.selection.status, "on_grid_edge": False}
        row["metric"] = self.plan.selection_metric.name
        if winner := self.selection.winner:
            edges = grid_edges(self.plan, winner)
            row |= {
                "config_id": winner.config_id,
                "hyperparameters": to_json(winner.hyperparameters),
                "mean_loss": self.selection.mean_loss,
                "score": self.selection.score,
                "on_grid_edge": bool(edges),
                "edges": to_json(edges),
            }
        return row

    def summary_rows(self) -> Iterator[Row]:
        for metric in self.metrics:
            scores = [scores.get(metric.name) for scores in self.scores.values()]
            values = [score for score in scores if score is not None]
            row: Row = {**self.names, "status": self.status, "metric": metric.name}
            row["seeds"] = len(values)
            if self.status == "complete" and values and len(values) == len(scores):
                row["mean"] = exact_mean(values)
                if len(values) > 1:
                    spread = math.hypot(*(value - row["mean"] for value in values))
                    row["std"] = spread / math.sqrt(len(values) - 1)
            yield row
