"""All that the sweep layer knows of problems, optimizers and algorithms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, runtime_checkable

import numpy as np

from plasticity_sweep.data.dataset import DataRequest, Dataset
from plasticity_sweep.errors import InputError
from plasticity_sweep.settings import Settings, Value, setting

if TYPE_CHECKING:
    from torch import nn

StepChoice = Literal["auto", "fused", "torch"]
Direction = Literal["higher", "lower", "neither"]
DIRECTIONS: tuple[Direction, ...] = ("higher", "lower", "neither")
#: Starts the name of each hyperparameter that is the optimizer's, but for `lr`.
OPTIMIZER_PREFIX = "optimizer."


class Component(Settings):
    """A problem, model, optimizer or algorithm: a registered name, and a choice of settings."""

    kind: ClassVar[str]
    name: ClassVar[str]
    #: Raised whenever the same settings would give other results.
    version: ClassVar[int] = 1
    #: A plug-in's file hash, set when it is loaded; empty for built-ins.
    source_hash: ClassVar[str] = ""

    @classmethod
    def registered_classes(cls) -> list[type["Component"]]:
        """The registered classes behind this one: itself, or a combination's members."""
        return [cls]

    @classmethod
    def setting_name(cls, key: str) -> str:
        """The key under which `values` has the setting that a user calls `key`."""
        return key

    def identity(self) -> dict[str, Any]:
        """This component's share of a run's id, as JSON values."""
        settings = {
            key: getattr(self, key)
            for key, spec in self.specs().items()
            if not (spec.added_later and getattr(self, key) == spec.default)
        }
        identity = {
            "name": self.name,
            "version": self.version,
            "source": self.source_hash,
            "settings": settings,
        }
        # It changes with each built-in that it derives from. First versions go unmentioned.
        revised = {
            base.name: base.version
            for base in type(self).__mro__[1:]
            if issubclass(base, Component) and "name" in vars(base)
            if base.version > 1 and base.name != self.name and base.is_built_in()
        }
        return identity | ({"bases": revised} if revised else {})

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith(f"{__package__}.")

    def shared_values(self) -> dict[str, Value]:
        """The values on which all runs of a pack must agree."""
        specs = self.specs()
        return {key: value for key, value in self.values().items() if not specs[key].per_run}


class Algorithm(Component):
    """A method with every hyperparameter fixed, but for those of the optimizer."""

    kind: ClassVar[str] = "algorithm"
    #: Whether it must be told where tasks end, which most methods are not.
    needs_task_boundaries: ClassVar[bool] = False
    #: The optimizers under which it has a meaning; empty for any.
    optimizers: ClassVar[tuple[str, ...]] = ()
    #: The curve columns that it adds, and which direction is better in each.
    curve_columns: ClassVar[Mapping[str, Direction]] = {}

    @classmethod
    def combined(cls, members: Sequence[type["Algorithm"]]) -> type["Algorithm"]:
        """The class of `a+b`, asked of the first member. Raises `InputError` with the reason."""
        raise InputError(f"{cls.name} does not train networks, so it combines with nothing.")


class Optimizer(Component):
    """An update rule with every hyperparameter fixed, but for the learning rate."""

    kind: ClassVar[str] = "optimizer"
    #: A network problem with no rate for this optimizer takes it where it takes that one.
    like: ClassVar[str] = "adam"
    #: Its default rate there, if not the same as that one's.
    default_lr: ClassVar[float | None] = None

    def id_parts(self) -> list[dict[str, Any]]:
        """What a run's id holds beside the name: nothing for a built-in at its defaults."""
        plain = self.version == 1 and not self.source_hash and not self.changed()
        identity = self.identity()
        return [] if plain and "bases" not in identity else [identity]


@dataclass(frozen=True)
class Run:
    """One member of a pack. `lr` is None on problems without an optimizer."""

    algorithm: Algorithm
    seed: int
    lr: float | None = None
    #: None stands for the defaults of the optimizer that the pack is given.
    optimizer: Optimizer | None = None

    def shared_values(self) -> tuple[tuple[tuple[str, Value], ...], ...]:
        """Runs of one cell can train as one pack if these are equal."""
        components = [self.algorithm, *([self.optimizer] if self.optimizer else [])]
        return tuple(tuple(each.shared_values().items()) for each in components)


@dataclass(frozen=True)
class Execution:
    """Where and how a pack trains. None of it enters a run's id."""

    device: str = "cpu"
    step: StepChoice = "auto"
    compile: bool = False


@dataclass(frozen=True)
class GpuWork:
    """What one step asks of a GPU."""

    #: The kernels of a pack's step, whatever its size.
    launches: int
    #: The bytes that one run reads and writes.
    traffic: float
    #: One run's operations by kind: "convolution", or the precision of dense products.
    flops: Mapping[str, float]


@dataclass(frozen=True)
class Workload:
    """What one run asks of the hardware: the basis of pack sizes and time estimates."""

    #: The step that would train it: "fused", "torch" or a problem's own word.
    step: str
    steps_per_task: int
    flops_per_step: float
    bytes_per_run: int
    #: The pack size beyond which a run gets no cheaper on this device.
    best_pack_size: int
    #: Why the torch step would run on a CPU, where the fused step is faster.
    fallback: str | None = None
    #: What the fused step hands to torch parts in every step: "activations" or "gradients".
    handed_over: str | None = None
    #: A task's data, which the runs of one seed share.
    bytes_per_seed: int = 0
    gpu: GpuWork | None = None
    #: Of one run's network, where the fused step trains it.
    parameters: int = 0


@dataclass(frozen=True)
class Metric:
    """A line of the summary: the mean of a curve's `column` over tasks `start` to `stop` - 1."""

    name: str
    column: str
    start: int
    stop: int
    #: With 2, every other task counts, from `start`.
    every: int = 1
    #: If left out: higher for a column of accuracy; lower for one of loss, error or regret.
    better: Direction | None = None
    #: Whether it reads data that is never trained on. If left out: columns that start `test_`.
    held_out: bool | None = None
    #: Whether the curves may lack its column, in which case the summary leaves it out.
    optional: bool = False

    def __post_init__(self) -> None:
        if self.better is None:
            object.__setattr__(self, "better", _usual_direction(self.column))
        if self.held_out is None:
            object.__setattr__(self, "held_out", self.column.startswith("test_"))
        if self.better not in DIRECTIONS:
            raise InputError(
                f"The metric {self.name} says that {self.better!r} is better. "
                f"Choose from: {', '.join(DIRECTIONS)}."
            )

    @property
    def tasks(self) -> slice:
        """The rows of a curve that it averages."""
        return slice(self.start, self.stop, self.every)


def tenth(tasks: int) -> int:
    """How many tasks "the last 10%" or "the first 10%" are."""
    return math.ceil(tasks / 10)


def _usual_direction(column: str) -> Direction:
    if "accuracy" in column:
        return "higher"
    return "lower" if any(word in column for word in ("loss", "error", "regret")) else "neither"


class StateMismatch(ValueError):
    """A saved state does not fit the pack, which has been left as it was."""


class Trainer(Protocol):
    """A pack in training. Arrays have an entry per run, in the pack's order."""

    #: As in `Workload`.
    step: str

    def train_task(self) -> dict[str, np.ndarray]:
        """Train the next task and return its curve columns.

        `loss` is always among them, and is never negative. It is NaN or infinite for a run that
        has diverged, whether by its loss or by a weight.
        """

    def stop(self, runs: Sequence[int]) -> None:
        """These runs' further rows will be ignored, so their work may be skipped."""

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of all that is needed to go on from this task boundary, bit for bit."""

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from `state`, with this pack's own hyperparameters. Raises `StateMismatch`."""


@runtime_checkable
class HasModels(Protocol):
    """A trainer of networks. Lists have an entry per run."""

    def weights(self) -> list[dict[str, np.ndarray]]:
        """Copies of the arrays from which `Problem.module` rebuilds the network."""

    def models(self) -> list["nn.Module"]:
        """Plain modules on the CPU, in evaluation mode, with copies of the current weights."""


class Problem(Component):
    """A stream of tasks. No task depends on `tasks`, so a shorter run is a longer one's start."""

    kind: ClassVar[str] = "problem"
    #: Its own optimizers, with their default rates; empty where it takes none.
    learning_rates: ClassVar[Mapping[str, float]] = {}
    #: The settings that it gives an optimizer, by its name, where a user gives none.
    optimizer_defaults: ClassVar[Mapping[str, Mapping[str, Value]]] = {}

    tasks: int = setting(100, "Tasks in a run", at_least=1)

    def identity(self) -> dict[str, Any]:
        """Leaves out `tasks`, which reaches a run's id as its length."""
        identity = super().identity()
        del identity["settings"]["tasks"]
        return identity

    def data_request(self) -> DataRequest | None:
        """The data that it reads, if any."""
        return None

    def check_data(self, dataset: Dataset) -> None:
        """Raise `SettingError` if these settings ask for more than the data holds."""

    def adapt(self, algorithm: Algorithm) -> Algorithm:
        """`algorithm` with the defaults that depend on this problem filled in.

        Raises `InputError`, with the reason, where the algorithm has no meaning here.
        """
        raise NotImplementedError

    def default_rate(self, optimizer: type[Optimizer] | Optimizer) -> float | None:
        """The optimizer's default rate, or None if this problem does not take it."""
        return self.learning_rates.get(optimizer.name)

    def check_optimizer(self, algorithm: Algorithm, optimizer: Optimizer | str | None) -> None:
        """Raise `InputError`, with the reason, where the optimizer has no meaning here."""
        if isinstance(optimizer, Optimizer) and (changed := optimizer.changed()):
            raise InputError(
                f"{self.name} trains in its own way, and would ignore {optimizer.name}'s "
                f"{', '.join(changed)}. Remove that."
            )

    def intervals(self, algorithm: Algorithm) -> dict[str, float]:
        """How many tasks pass before each of the algorithm's periodic settings first acts."""
        return {}

    def metrics(self) -> list[Metric]:
        """What the summary reports; the first is the headline of the results table."""
        return [Metric("mean_loss", "loss", 0, self.tasks)]

    def all_metrics(self, algorithm: Algorithm) -> list[Metric]:
        """`metrics`, followed by those that this problem and algorithm add unasked."""
        metrics = self.metrics()
        added = [
            self.final_metric(column, better) for column, better in algorithm.curve_columns.items()
        ]
        named = {metric.name for metric in metrics}
        return metrics + [m for m in (*self.further_metrics(), *added) if m.name not in named]

    def further_metrics(self) -> list[Metric]:
        """Those that hold whatever a subclass makes of `metrics`."""
        return []

    def final_metric(self, column: str, better: Direction | None = None, **options: Any) -> Metric:
        """The metric `final_<column>`: the column's mean over the last 10% of tasks."""
        start = self.tasks - tenth(self.tasks)
        return Metric(f"final_{column}", column, start, self.tasks, better=better, **options)

    def module(self, algorithm: Algorithm, weights: Mapping[str, np.ndarray]) -> "nn.Module":
        """The network that an entry of `HasModels.weights` came from. Needs no data."""
        raise InputError(f"{self.name} trains no network, so its runs have no model.")

    def workload(
        self, algorithm: Algorithm, optimizer: Optimizer | str | None, execution: Execution
    ) -> Workload:
        """Needs no data. Raises `InputError` if `execution` forces a step that cannot run this."""
        raise NotImplementedError

    def trainer(
        self,
        runs: Sequence[Run],
        optimizer: Optimizer | str | None,
        dataset: Dataset | None,
        execution: Execution,
    ) -> Trainer:
        """A fresh pack. Its runs have adapted algorithms, and agree in `shared_values`."""
        raise NotImplementedError


def optimizer_argument(
    problem: Problem, optimizer: Optimizer | str | None
) -> Optimizer | str | None:
    """The name where that says it all, since a problem with its own trainer may expect a name."""
    if isinstance(optimizer, Optimizer) and (optimizer.changed() or problem.optimizer_defaults):
        return optimizer
    return optimizer_name(optimizer)


def optimizer_name(optimizer: Optimizer | str | None) -> str | None:
    return optimizer.name if isinstance(optimizer, Optimizer) else optimizer
