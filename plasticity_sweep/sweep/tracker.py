"""Where a cell stands, and which runs it needs next. Both follow from the stored runs alone."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial

from plasticity_sweep.contract import Problem, Run
from plasticity_sweep.results import PlannedConfig, Store, StoredRun, select, tuning_cost
from plasticity_sweep.space import Cell, Configuration, Stage
from plasticity_sweep.sweep.description import describe
from plasticity_sweep.sweep.lengths import ignores_its_length, share_of_steps
from plasticity_sweep.sweep.request import Sweep
from plasticity_sweep.sweep.search import Search
from plasticity_sweep.sweep.sharding import WHOLE

Stored = Mapping[str, StoredRun]


class Tracker:
    """`update` brings the attributes up to date with what is stored."""

    def __init__(self, sweep: Sweep, cell: Cell, store: Store, stored: Stored) -> None:
        self.cell = cell
        self.data = sweep.data_of(cell)
        self.absence = sweep.absence_of(cell)
        self.share = sweep.shares.get(cell.label, WHOLE)
        self._store = store
        has_models = type(cell.problem).module is not Problem.module
        self._wants_weights = sweep.options.save_weights and has_models
        self._fingerprint = self.data.fingerprint if self.data else None
        self._description = describe(sweep, cell)
        self._planned_configs: dict[Configuration, PlannedConfig] = {}
        self._stored = stored
        stored_values = partial(store.catalog.hyperparameters, cell.algorithm)
        self._search = Search(cell, lambda each: bool(self.stored_tuning_runs(each)), stored_values)
        self._has_starts = ignores_its_length(cell.problem)
        self._looked_up: set[str] = set()
        self.update(stored)

    def update(self, stored: Stored) -> None:
        self._read(stored)
        while starts := self._starts_of_longer_runs():
            self._read({**self._stored, **starts})

    @property
    def run_count(self) -> int:
        """All that this launch is to have stored at its end."""
        tuning = self.cell.budget * len(self.cell.tune_seeds)
        final = range(len(self.cell.final_seeds))
        return len(self.share.of(range(tuning))) + len(final if tuning else self.share.of(final))

    def runs_left(self) -> dict[Stage, int]:
        """Those needed now, and those that will be once they are done."""
        cell, final = self.cell, len(self.cell.final_seeds)
        if self.absence:
            return {"tune": cell.budget * len(cell.tune_seeds), "final": final}
        if self.stage == "final":
            return {"tune": 0, "final": len(self.needed)}
        unproposed = self.planned.configurations - len(self.configs)
        tuning = len(self.needed) + unproposed * len(cell.tune_seeds)
        # Without tuning runs of its own, a shard is not the one that completes the grid.
        return {"tune": tuning, "final": final if tuning else 0}

    @property
    def retrains(self) -> bool:
        """Whether finished runs are to be trained again, for their weights."""
        return any(map(self._is_finished, self._missing))

    def stored_tuning_runs(self, configuration: Configuration) -> list[StoredRun]:
        run_ids = self._plan(configuration).tune_runs
        return [self._stored[run_id] for run_id in run_ids if run_id in self._stored]

    def _read(self, stored: Stored) -> None:
        self._stored = stored
        search = self._search
        search.advance(lambda each: tuning_cost(self._description, self._plan(each), stored))
        #: The grid, or what a search has proposed so far.
        self.configs = {each: self._plan(each) for each in search.configurations}
        trials = len(self.configs) if search.complete else self.cell.trials
        self.planned = replace(
            self._description,
            configs=tuple(self.configs.values()),
            trials=trials if self.cell.ranges else None,
        )
        self.selection = select(self.planned, stored)
        self._missing = self._missing_tuning_runs()
        tuning = self._missing or self.selection.status == "incomplete"
        self.stage: Stage = "tune" if tuning else "final"
        self._missing = self._missing or self._missing_final_runs()
        #: By id, the runs of `stage` that this launch could start now.
        self.needed = {run_id: self._missing[run_id] for run_id in self._own(self._missing)}

    def _missing_tuning_runs(self) -> dict[str, Run]:
        outstanding = set(self.selection.outstanding)
        runs = {
            run_id: configuration.run(seed)
            for configuration, config in self.configs.items()
            for seed, run_id in zip(self.cell.tune_seeds, config.tune_runs, strict=False)
            if run_id in outstanding or not (self.cell.prune or self._is_finished(run_id))
        }
        if not self.cell.prune:
            return runs
        # A pruned run is taken up again last, since the runs yet to come may beat it anew.
        return {key: run for key, run in runs.items() if self._status(key) != "pruned"} or runs

    def _missing_final_runs(self) -> dict[str, Run]:
        winner = self.selection.winner
        if winner is None:
            return {}
        (configuration,) = (each for each, config in self.configs.items() if config is winner)
        weighted = self._store.weighted() if self._wants_weights else set(winner.final_runs)
        return {
            run_id: configuration.run(seed)
            for seed, run_id in zip(self.cell.final_seeds, winner.final_runs, strict=True)
            if not self._is_finished(run_id)
            or (self._status(run_id) == "completed" and run_id not in weighted)
        }

    def _own(self, missing: Mapping[str, Run]) -> Iterable[str]:
        """Those that no other `--shard` trains."""
        share, winner = self.share, self.selection.winner
        if share is WHOLE or not missing:
            return missing
        if self.stage == "tune":
            run_ids = [run_id for config in self.configs.values() for run_id in config.tune_runs]
            return filter(missing.__contains__, share.of(run_ids))
        assert winner
        if not self.cell.tune_seeds:
            return filter(missing.__contains__, share.of(winner.final_runs))
        return missing if share.claimant(self._store, winner) in (None, share.shard) else ()

    def _starts_of_longer_runs(self) -> Stored:
        """The missing runs that longer stored ones supply. Such a start has no weights."""
        if not self._has_starts or (self.stage == "final" and self._wants_weights):
            return {}
        tasks = self.cell.tasks(self.stage)
        wanted = {
            run_id: (tasks, partial(self._run_id, run))
            for run_id, run in self._missing.items()
            if run_id not in self._looked_up
        }
        self._looked_up.update(wanted)
        share = cache(partial(share_of_steps, self.cell))
        return self._store.supply_starts(wanted, share) if wanted else {}

    def _run_id(self, run: Run, tasks: int) -> str:
        return self.cell.run_id(Configuration.of(run), run.seed, tasks, self._fingerprint)

    def _status(self, run_id: str) -> str | None:
        return self._stored[run_id].status if run_id in self._stored else None

    def _is_finished(self, run_id: str) -> bool:
        return run_id in self._stored and self._stored[run_id].finished

    def _plan(self, configuration: Configuration) -> PlannedConfig:
        if configuration not in self._planned_configs:
            self._planned_configs[configuration] = PlannedConfig(
                self.cell.config_id(configuration, self._fingerprint),
                configuration.hyperparameters,
                self._run_ids(configuration, "tune"),
                self._run_ids(configuration, "final"),
            )
        return self._planned_configs[configuration]

    def _run_ids(self, configuration: Configuration, stage: Stage) -> tuple[str, ...]:
        if self.absence:
            return ()
        return tuple(self.cell.run_ids(configuration, stage, self._fingerprint).values())
