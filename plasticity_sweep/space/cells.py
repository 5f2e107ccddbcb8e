"""Cells, and the ids under which results are stored."""

import hashlib
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, Self

from plasticity_sweep import randomness
from plasticity_sweep.contract import (
    OPTIMIZER_PREFIX,
    Algorithm,
    Component,
    Execution,
    Metric,
    Optimizer,
    Problem,
    Run,
    Trainer,
    Workload,
    optimizer_argument,
)
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.errors import InputError, SettingError, suggest
from plasticity_sweep.plugins.loading import Plugin, plugins_of
from plasticity_sweep.registry import find_algorithm, find_problem, registered
from plasticity_sweep.settings import Spec, Value
from plasticity_sweep.space.hyperparameters import (
    LEARNING_RATE,
    Configuration,
    Range,
    default_rate,
    prefixed,
    split_hyperparameters,
)

Stage = Literal["tune", "final"]

#: Tuning seeds count from 0 and final seeds from here. Neither count may exceed it.
FIRST_FINAL_SEED = 1_000_000

MEAN_LOSS = "mean_loss"


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Cell:
    """One entry of a results table, and how its hyperparameters are chosen.

    Ids take the `fingerprint` of the problem's data, which is None if it reads none.
    """

    problem: Problem
    optimizer: str | None
    algorithm: str
    #: The sorted values of each hyperparameter that was given, and of `lr`. One value is fixed.
    axes: Mapping[str, tuple[Value, ...]] = field(default_factory=dict, hash=False)
    #: With any range, Optuna proposes `trials` configurations, and picks among the axes too.
    ranges: Mapping[str, Range] = field(default_factory=dict, hash=False)
    trials: int = 0
    tune_seeds: range = range(5)
    final_seeds: range = range(FIRST_FINAL_SEED, FIRST_FINAL_SEED + 5)
    tune_fraction: float = 1.0
    prune: bool = False
    #: The problem's settings that tell this cell from others of the same problem in its space.
    varied: tuple[str, ...] = ()
    select_by: str = MEAN_LOSS
    #: Whether its block asks for pruning, which `prune` grants only where it is exact.
    prune_asked: bool = field(default=False, compare=False)
    #: Where a replaceable definition stands that gave way to this one.
    replaces: str | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        """Such as `permuted_mnist[width=50]/sgd/snr`; no two cells of a space share one."""
        return "/".join(filter(None, [self.problem_label, self.optimizer, self.algorithm]))

    @property
    def problem_label(self) -> str:
        values = self.problem.values()
        settings = ",".join(f"{key}={values[key]}" for key in self.varied)
        return f"{self.problem.name}[{settings}]" if settings else self.problem.name

    @property
    def components(self) -> list[type[Component]]:
        """The classes of its algorithms, its problem, and any model and optimizer."""
        model = registered("model").get(str(self.problem.values().get("model")))
        algorithms = find_algorithm(self.algorithm).registered_classes()
        return [*algorithms, type(self.problem), *filter(None, [model, self._optimizer_class])]

    @property
    def _optimizer_class(self) -> type[Optimizer] | None:
        return registered("optimizer").get(str(self.optimizer))

    @property
    def optimizer_settings(self) -> tuple[str, ...]:
        """The hyperparameters that are the optimizer's, `lr` apart."""
        keys = [*self.axes, *self.ranges]
        return tuple(sorted(key for key in keys if key.startswith(OPTIMIZER_PREFIX)))

    @property
    def plugins(self) -> tuple[Plugin, ...]:
        """Those that a worker needs for this cell."""
        return plugins_of(self.components)

    def specs(self) -> dict[str, Spec]:
        """What each hyperparameter admits."""
        specs = {"lr": LEARNING_RATE} if self.optimizer else {}
        if self._optimizer_class:
            offered = prefixed(self._optimizer_class.specs())
            specs |= {key: offered[key] for key in self.optimizer_settings}
        return {**specs, **find_algorithm(self.algorithm).specs()}

    def defaults(self) -> dict[str, Value]:
        """The value that each hyperparameter takes when it is left out."""
        algorithm = find_algorithm(self.algorithm)()
        with suppress(InputError):  # The space's values may suit the problem where these do not.
            algorithm = self.problem.adapt(algorithm)
        if not self.optimizer:
            return Configuration(algorithm).hyperparameters
        specs = self.specs()
        own = prefixed(self.problem.optimizer_defaults.get(self.optimizer, {}))
        rest = {key: own.get(key, specs[key].default) for key in self.optimizer_settings}
        return (
            Configuration(algorithm, default_rate(self.problem, self.optimizer)).hyperparameters
            | rest
        )

    @cached_property
    def selection_metric(self) -> Metric:
        """What configurations are compared by, over a tuning run's tasks."""
        tasks = self.tasks("tune")
        if self.select_by == MEAN_LOSS:
            return Metric(MEAN_LOSS, "loss", 0, tasks)
        metrics = self.problem.replace(tasks=tasks).all_metrics(self.extremes()[0].algorithm)
        named = {metric.name: metric for metric in metrics}
        if self.select_by not in named:
            remedy = suggest(self.select_by, {MEAN_LOSS, *named})
            if "test_" in self.select_by and self.problem.values().get("held_out") == 0:
                remedy = "Give the problem `held_out` examples to be tested on."
            reason = f"{self.label} has no metric '{self.select_by}'. {remedy}"
        elif named[self.select_by].better == "neither":
            reason = f"neither more nor less {self.select_by} is better. Choose another metric."
        elif not range(tasks)[named[self.select_by].tasks]:
            reason = f"{self.select_by} covers none of the {tasks} tuning tasks. Tune on more."
        else:
            return named[self.select_by]
        raise SettingError("select_by", reason)

    @property
    def swept(self) -> tuple[str, ...]:
        """The hyperparameters that are selected over."""
        listed = [key for key, values in self.axes.items() if len(values) > 1]
        return tuple(sorted([*listed, *self.ranges]))

    @cached_property
    def configurations(self) -> tuple[Configuration, ...]:
        """The whole grid in the order of `sort_key`; empty for a cell with ranges."""
        return () if self.ranges else self._grid(self.axes)

    def extremes(self) -> tuple[Configuration, ...]:
        """The grid, with the two ends of each range as further axes."""
        return self.configurations or self._corners

    @cached_property
    def _corners(self) -> tuple[Configuration, ...]:
        ends = {key: (interval.low, interval.high) for key, interval in self.ranges.items()}
        return self._grid({**self.axes, **ends})

    def _grid(self, axes: Mapping[str, tuple[Value, ...]]) -> tuple[Configuration, ...]:
        points = itertools.product(*axes.values())
        grid = {self.configure(dict(zip(axes, point, strict=True))) for point in points}
        return tuple(sorted(grid, key=lambda configuration: configuration.sort_key))

    @cached_property
    def intervals(self) -> frozenset[tuple[str, float]]:
        """Each window or period in the grid, in tasks, with the setting that gives it."""
        algorithms = {configuration.algorithm for configuration in self.extremes()}
        return frozenset(
            item for each in algorithms for item in self.problem.intervals(each).items()
        )

    @property
    def budget(self) -> int:
        """How many configurations are tried."""
        return self.trials if self.ranges else len(self.configurations)

    @property
    def run_count(self) -> int:
        return self.budget * len(self.tune_seeds) + len(self.final_seeds)

    def configure(self, hyperparameters: Mapping[str, Any]) -> Configuration:
        values, settings = split_hyperparameters(hyperparameters)
        lr = values.pop("lr") if self.optimizer else None
        given = find_algorithm(self.algorithm).from_values(values)
        if given not in self._adapted:
            self._adapted[given] = self.problem.adapt(given)
        algorithm, kind = self._adapted[given], self._optimizer_class
        try:
            optimizer = kind.from_values(settings) if kind else None
        except SettingError as error:
            raise SettingError(OPTIMIZER_PREFIX + error.key, error.reason) from None
        self.problem.check_optimizer(algorithm, optimizer or self.optimizer)
        return Configuration(algorithm, lr, optimizer, tuple(settings))

    @cached_property
    def _adapted(self) -> dict[Algorithm, Algorithm]:
        """Adapting checks the whole network, and is the same for every rate."""
        return {}

    def configuration_of(self, run: Run) -> Configuration:
        """As `Configuration.of`, with each of the cell's axes among its hyperparameters."""
        named = (key.removeprefix(OPTIMIZER_PREFIX) for key in self.optimizer_settings)
        return Configuration(run.algorithm, run.lr, run.optimizer, tuple(named))

    def workload(self, configuration: Configuration, execution: Execution) -> Workload:
        given = optimizer_argument(self.problem, configuration.optimizer or self.optimizer)
        return self.problem.workload(configuration.algorithm, given, execution)

    def trainer(
        self, runs: Sequence[Run], dataset: Dataset | None, execution: Execution
    ) -> Trainer:
        return self.problem.trainer(runs, self.optimizer, dataset, execution)

    def seeds(self, stage: Stage) -> range:
        return self.tune_seeds if stage == "tune" else self.final_seeds

    def tasks(self, stage: Stage) -> int:
        """The length of a run in this stage."""
        # An exact fraction, because in floating point 0.07 × 100 is a little over 7.
        share = Fraction(repr(self.tune_fraction)) if stage == "tune" else 1
        return math.ceil(share * self.problem.tasks)

    def cell_id(self, fingerprint: str | None) -> str:
        """Stays the same when the grid or the seeds change."""
        return _digest(self._setup, fingerprint, self.problem.tasks, self.algorithm)

    def config_id(self, configuration: Configuration, fingerprint: str | None) -> str:
        return _digest(self.cell_id(fingerprint), *configuration.identity())

    def run_id(
        self, configuration: Configuration, seed: int, tasks: int, fingerprint: str | None
    ) -> str:
        """A hash of all that decides the result, so cells that differ in `tasks` can share runs."""
        return _digest(self._setup, fingerprint, *configuration.identity(), int(seed), int(tasks))

    def run_ids(
        self, configuration: Configuration, stage: Stage, fingerprint: str | None
    ) -> dict[int, str]:
        """The ids of a configuration's runs in one stage, by seed."""
        tasks = self.tasks(stage)
        return {
            seed: self.run_id(configuration, seed, tasks, fingerprint) for seed in self.seeds(stage)
        }

    @cached_property
    def _setup(self) -> str:
        return _digest(self.problem.identity(), self.optimizer, randomness.VERSION)

    def to_json(self) -> dict[str, Any]:
        return {
            "problem": self.problem.name,
            "problem_settings": self.problem.values(),
            "optimizer": self.optimizer,
            "algorithm": self.algorithm,
            "axes": {key: list(values) for key, values in self.axes.items()},
            "ranges": {key: asdict(interval) for key, interval in self.ranges.items()},
            "trials": self.trials,
            "seeds": {"tune": len(self.tune_seeds), "final": len(self.final_seeds)},
            "tune_fraction": self.tune_fraction,
            "prune": self.prune,
            "varied": list(self.varied),
            "select_by": self.select_by,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Any plug-ins that the cell uses must be loaded already."""
        problem = find_problem(stored["problem"]).from_values(stored["problem_settings"])
        return cls(
            problem,
            stored["optimizer"],
            stored["algorithm"],
            axes={key: tuple(values) for key, values in stored["axes"].items()},
            ranges={key: Range(**interval) for key, interval in stored["ranges"].items()},
            trials=stored["trials"],
            tune_seeds=range(stored["seeds"]["tune"]),
            final_seeds=range(FIRST_FINAL_SEED, FIRST_FINAL_SEED + stored["seeds"]["final"]),
            tune_fraction=stored["tune_fraction"],
            prune=stored["prune"],
            varied=tuple(stored["varied"]),
            select_by=stored.get("select_by", MEAN_LOSS),
        )


def labels(cells: Sequence[Cell], most: int = 24) -> str:
    more = len(cells) - most
    listed = ", ".join(cell.label for cell in cells[:most])
    return listed + (f" and {more} more" if more > 0 else "")
