"""The base of every problem that trains a network on the engine."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from torch import nn

from plasticity_sweep.contract import (
    Algorithm,
    Execution,
    Metric,
    Optimizer,
    Run,
    Workload,
    optimizer_name,
)
from plasticity_sweep.data.dataset import DATA_LOCATIONS, Dataset
from plasticity_sweep.engine.activations import ACTIVATIONS, merged, standard
from plasticity_sweep.engine.algorithm import NetworkAlgorithm
from plasticity_sweep.engine.batching import SCHEDULES, Schedule
from plasticity_sweep.engine.blueprint import Blueprint, make_blueprint
from plasticity_sweep.engine.diagnostics import LEVELS
from plasticity_sweep.engine.inits import SCHEMES
from plasticity_sweep.engine.optimizer import NetworkOptimizer
from plasticity_sweep.engine.precision import PRECISIONS, Precision
from plasticity_sweep.engine.recipe import Recipe
from plasticity_sweep.engine.tasks import Shapes
from plasticity_sweep.engine.trainer import NetworkTrainer
from plasticity_sweep.engine.weights import module_with, shapes_of
from plasticity_sweep.errors import InputError, SettingError
from plasticity_sweep.fused import choice
from plasticity_sweep.problems.batched_tasks import BatchedTasks
from plasticity_sweep.problems.model_settings import ModelSettings
from plasticity_sweep.problems.own_names import inherits_setting, keep_own_names
from plasticity_sweep.registry import find_optimizer
from plasticity_sweep.settings import Settings, Value, setting

_ADAM_SETTINGS = ("beta1", "beta2", "epsilon")


class NetworkProblem(ModelSettings, BatchedTasks):
    """A subclass supplies `shapes` and `stream`."""

    learning_rates: ClassVar[Mapping[str, float]] = {"sgd": 0.01, "adam": 0.001}
    #: A plug-in's defaults for the settings from `activation` to `diagnostics`.
    engine_defaults: ClassVar[Mapping[str, Value]] = {}

    precision: str = setting("float32", "The arithmetic", choices=PRECISIONS)
    adam_beta1: float = setting(0.9, "Decay of Adam's first moment", at_least=0, below=1)
    adam_beta2: float = setting(0.999, "Decay of Adam's second moment", at_least=0, below=1)
    adam_epsilon: float = setting(1e-7, "Added to Adam's denominator", above=0)
    activation: str = setting(
        "relu", "The hidden activation", choices=tuple(ACTIVATIONS), added_later=True
    )
    init: str | None = setting(
        None, "How weights are drawn; by the model", choices=SCHEMES, added_later=True
    )
    clip_norm: float | None = setting(
        None, "The largest norm of a step's gradient", above=0, added_later=True
    )
    schedule: str = setting(
        "constant", "The learning rate within each task", choices=SCHEDULES, added_later=True
    )
    warmup: float = setting(
        0.0,
        "The share of a task over which the rate rises",
        at_least=0,
        at_most=1,
        added_later=True,
    )
    diagnostics: str = setting(
        "basic", "What is measured after each task", choices=LEVELS, added_later=True
    )

    def __init_subclass__(cls) -> None:
        if not cls.is_built_in():
            specs = NetworkProblem.specs()
            keep_own_names(cls, {key: spec for key, spec in specs.items() if spec.added_later})
        super().__init_subclass__()

    def identity(self) -> dict[str, Any]:
        identity = super().identity()
        if self.data_request() is not None:
            for key in DATA_LOCATIONS:
                identity["settings"].pop(key, None)
        if not self.architecture.is_built_in():
            # Version 0.1 judged these units by signed means, so what it stored of them is retired.
            layers = self._blueprint(NetworkAlgorithm(), self.shapes(None)).structure.layers
            if any(layer.activation.signed and layer.activation.module for layer in layers):
                identity["dormancy"] = 2
        return identity | {"model": self.architecture.identity()}

    def adapt(self, algorithm: Algorithm) -> NetworkAlgorithm:
        if not isinstance(algorithm, NetworkAlgorithm):
            raise InputError(
                f"{algorithm.name} does not train networks, so it has no meaning on {self.name}. "
                "Put the two in different blocks."
            )
        adapted = algorithm.for_model(self.architecture)
        self._checked_blueprint(adapted, None)
        return adapted

    def default_rate(self, optimizer: type[Optimizer] | Optimizer) -> float | None:
        like = self.learning_rates.get(optimizer.like)
        return super().default_rate(optimizer) or (like and (optimizer.default_lr or like))

    def check_optimizer(self, algorithm: Algorithm, optimizer: Optimizer | str | None) -> None:
        name = optimizer_name(optimizer)
        if algorithm.optimizers and name not in algorithm.optimizers:
            raise InputError(
                f"{algorithm.name} has a meaning only under {' or '.join(algorithm.optimizers)}, "
                f"not under {name}. Put it in a block of its own."
            )

    def check_data(self, dataset: Dataset) -> None:
        """The model must fit the real data's shapes too."""
        self._checked_blueprint(NetworkAlgorithm(), dataset)

    def intervals(self, algorithm: Algorithm) -> dict[str, float]:
        return self.adapt(algorithm).intervals(self._full_size(None).steps)

    def metrics(self) -> list[Metric]:
        """The headline is the mean over the last 10% of tasks."""
        return [self.final_metric(self._scored_columns()[0]), *super().metrics()]

    def further_metrics(self) -> list[Metric]:
        named = {metric.column for metric in self.metrics()}
        metrics = []
        # Only training shows whether a plug-in's tasks hold out examples.
        if not self.is_built_in() or named & {"test_accuracy", "test_loss"}:
            for column in self._scored_columns():
                metrics.append(self.final_metric(f"test_{column}", optional=not self.is_built_in()))
        if self._engine_setting("diagnostics") != "basic":
            columns = ["gradient_norm", "distance_from_start"]
            columns += ["stable_rank"] if self.architecture.units() else []
            metrics += [self.final_metric(column, "neither") for column in columns]
        return metrics

    def recipe(
        self,
        algorithm: Algorithm,
        optimizer: Optimizer | str | None,
        dataset: Dataset | None = None,
    ) -> Recipe:
        """Raises `InputError` where the three have no meaning together."""
        algorithm, optimizer = self.adapt(algorithm), self._filled_in(optimizer)
        self.check_optimizer(algorithm, optimizer)
        blueprint = self._checked_blueprint(algorithm, dataset)
        full_size, batchings = self._full_size(dataset), self._batchings(dataset)
        features = _later_changes(self, NetworkProblem)
        features |= _later_changes(blueprint.model, type(blueprint.model))
        features |= {"masked"} if blueprint.shapes.masked else set()
        features |= {"task_size"} if self._sizes_its_tasks() else set()
        return Recipe(
            blueprint,
            algorithm,
            optimizer,
            Precision(self.precision),
            full_size,
            batchings,
            self._engine_setting("clip_norm"),
            Schedule(self._engine_setting("schedule"), self._engine_setting("warmup")),
            self._engine_setting("diagnostics"),
            frozenset(features - {"diagnostics"}),
        )

    def workload(
        self, algorithm: Algorithm, optimizer: Optimizer | str | None, execution: Execution
    ) -> Workload:
        return choice.workload(self.recipe(algorithm, optimizer), execution)

    def trainer(
        self,
        runs: Sequence[Run],
        optimizer: Optimizer | str | None,
        dataset: Dataset | None,
        execution: Execution,
        *,
        static: bool = False,
    ) -> NetworkTrainer:
        """With `static`, a CPU's torch step works as it does on a GPU."""
        runs = [self._completed(run, optimizer) for run in runs]
        recipe = self.recipe(runs[0].algorithm, runs[0].optimizer, dataset)
        step = choice.choose_step(recipe, execution)
        state, backend = choice.set_up(step, recipe, runs, execution, static)
        return NetworkTrainer(
            state,
            lambda seed: self.stream(seed, dataset),
            partial(self._batching_of, dataset=dataset),
            step,
            backend,
        )

    def module(self, algorithm: Algorithm, weights: Mapping[str, np.ndarray]) -> nn.Module:
        shapes = shapes_of(weights, self.shapes(None))
        return module_with(self._blueprint(self.adapt(algorithm), shapes), weights)

    def _engine_setting(self, key: str) -> Any:
        """A plug-in may use the name, such as `schedule`, for something of its own."""
        declared = NetworkProblem.specs()[key]
        return getattr(self, key) if inherits_setting(self, key, declared) else declared.default

    def _scored_columns(self) -> list[str]:
        return ["loss"] if self.shapes(None).objective == "regression" else ["accuracy", "loss"]

    def _completed(self, run: Run, named: Optimizer | str | None) -> Run:
        optimizer = self._filled_in(run.optimizer or named)
        if named and optimizer.name != optimizer_name(named):
            raise ValueError(f"A run of {optimizer.name} cannot train in a pack of {named}.")
        lr = run.lr or self.default_rate(optimizer)
        if lr is None:
            raise InputError(f"{self.name} has no default rate for {optimizer.name}. Give `lr`.")
        return Run(self.adapt(run.algorithm), run.seed, lr, optimizer)

    def _filled_in(self, optimizer: Optimizer | str | None) -> NetworkOptimizer:
        """With this problem's `adam_` settings where the optimizer leaves its own open."""
        if isinstance(optimizer, str):
            kind = find_optimizer(optimizer)
            optimizer = kind.from_values(self.optimizer_defaults.get(kind.name, {}))
        if not isinstance(optimizer, NetworkOptimizer):
            raise InputError(f"{self.name} needs an optimizer of networks, such as sgd or adam.")
        left_open = [key for key in _ADAM_SETTINGS if optimizer.values().get(key, 0) is None]
        return optimizer.replace(**{key: getattr(self, f"adam_{key}") for key in left_open})

    def _blueprint(self, algorithm: NetworkAlgorithm, shapes: Shapes) -> Blueprint:
        activation = self._engine_setting("activation")
        owners = f"`activation: {activation}` and {getattr(algorithm, 'name', '')}"
        hidden = merged(standard(activation), algorithm.nonlinearity, owners)
        return make_blueprint(self.architecture, shapes, hidden, self._engine_setting("init"))

    def _checked_blueprint(self, algorithm: NetworkAlgorithm, dataset: Dataset | None) -> Blueprint:
        blueprint = self._blueprint(algorithm, self.shapes(dataset))
        algorithm.check_structure(blueprint.structure)
        if blueprint.smallest_batch > 1 and any(
            1 in b.batch_sizes for b in self._batchings(dataset)
        ):
            raise SettingError(
                "batch_size",
                f"with {self.batch_size}, a batch would hold one example, which a batch norm "
                "cannot normalise. Choose another size.",
            )
        return blueprint


def _later_changes(component: Settings, declarer: type[Settings]) -> set[str]:
    """The settings added later that are off the default with which they were declared."""
    return {
        key
        for key, spec in declarer.specs().items()
        if spec.added_later and inherits_setting(component, key, spec)
        if getattr(component, key) != spec.default
    }
