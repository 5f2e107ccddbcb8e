"""What is selected over in a cell: the algorithm's settings, the optimizer's, and its rate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from plasticity_sweep.contract import OPTIMIZER_PREFIX, Algorithm, Optimizer, Problem, Run
from plasticity_sweep.registry import registered
from plasticity_sweep.settings import Spec, Value

LEARNING_RATE = Spec(above=0)


def value_order(value: Value) -> tuple[int, Any]:
    """A sort key under which any two values of one setting can be compared."""
    return (0, 0) if value is None else (1, value)


def split_hyperparameters(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The algorithm's with `lr`, and the optimizer's under their own names."""
    theirs = {key: values[key] for key in values if key.startswith(OPTIMIZER_PREFIX)}
    rest = {key: values[key] for key in values if key not in theirs}
    return rest, {key.removeprefix(OPTIMIZER_PREFIX): value for key, value in theirs.items()}


def prefixed(values: Mapping[str, Any]) -> dict[str, Any]:
    return {OPTIMIZER_PREFIX + key: value for key, value in values.items()}


def default_rate(problem: Problem, optimizer: str) -> float | None:
    """None if the problem does not take the optimizer."""
    known = registered("optimizer").get(optimizer)
    rate = problem.default_rate(known) if known else problem.learning_rates.get(optimizer)
    return None if rate is None else float(rate)


@dataclass(frozen=True)
class Range:
    """An interval that Optuna searches. The bounds are ints for a whole-number setting."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Configuration:
    """An algorithm, adapted to its cell's problem, and the cell's optimizer with its rate."""

    algorithm: Algorithm
    lr: float | None = None
    #: None where the problem takes no optimizer, or one that is not registered.
    optimizer: Optimizer | None = None
    #: The optimizer's settings that count as hyperparameters even at their defaults.
    named: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.algorithm, run.lr, run.optimizer)

    @property
    def hyperparameters(self) -> dict[str, Value]:
        """Every value, by name. `Cell.configure` turns them back into this configuration."""
        values = self.algorithm.values() | ({} if self.lr is None else {"lr": self.lr})
        if self.optimizer:
            for key in (*self.named, *self.optimizer.changed()):
                values[OPTIMIZER_PREFIX + key] = getattr(self.optimizer, key)
        return dict(sorted(values.items()))

    @property
    def sort_key(self) -> tuple[tuple[int, Any], ...]:
        """Orders a cell's configurations by their values alone."""
        return tuple(map(value_order, self.hyperparameters.values()))

    def identity(self) -> list[Any]:
        """Its share of an id."""
        optimizer = self.optimizer.id_parts() if self.optimizer else []
        return [self.algorithm.identity(), self.lr, *optimizer]

    def run(self, seed: int) -> Run:
        return Run(self.algorithm, seed, self.lr, self.optimizer)
