"""What a worker hands in, and what is known of a run once it is stored."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from plasticity_sweep.contract import Metric
from plasticity_sweep.results.schema import digest

Status = Literal["completed", "diverged", "pruned", "failed"]

_PRECEDENCE = {"completed": 0, "diverged": 0, "pruned": 1, "failed": 2}


@dataclass(frozen=True, eq=False)
class RunResult:
    run_id: str
    status: Status
    #: By column, a value for each task that it trained. Empty if it trained none.
    curve: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: Its share of the pack's training time.
    seconds: float = 0.0
    device: str | None = None
    step: str | None = None
    error: str | None = None
    #: Of the libraries that trained it, by name.
    versions: Mapping[str, str | int] = field(default_factory=dict)
    #: What ran, as JSON values, so that a shard explains itself after its space has changed.
    description: Mapping[str, Any] = field(default_factory=dict)
    #: "eager", "compiled" or, if it changed on the way, "mixed", on the torch step.
    mode: str | None = None
    #: What its pack was given, such as a core or a share of a GPU.
    placement: str | None = None
    #: `Trainer.weights()` at its end, where they are to be kept.
    weights: Mapping[str, np.ndarray] | None = None
    #: The id of the longer run that it was cut from, if it was not trained itself.
    start_of: str | None = None


@dataclass(frozen=True, slots=True)
class StoredRun:
    run_id: str
    status: Status
    tasks_done: int
    #: The exact sum of its tasks' losses; None if it diverged or failed.
    loss_sum: float | None
    mean_loss: float | None
    final_accuracy: float | None
    seconds: float
    device: str | None
    step: str | None
    error: str | None
    versions: str
    shard: str
    mode: str | None = None
    placement: str | None = None
    has_weights: bool | None = None
    start_of: str | None = None
    #: Reads its curve to answer `score`.
    scorer: "Callable[[StoredRun, Metric], float | None] | None" = field(
        default=None, compare=False, repr=False
    )

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "diverged")

    def score(self, metric: Metric | None = None) -> float | None:
        """The metric, by default its mean loss. None unless it completed with a finite value."""
        if metric is None or self.status != "completed":
            return self.mean_loss
        return self.scorer(self, metric) if self.scorer else None

    def rank(self, weights_found: bool) -> tuple[int, int, bool, bool, str]:
        """Of a run that was stored twice, the copy with the lowest rank counts."""
        progress = self.tasks_done if self.status == "pruned" else 0
        weights = not weights_found, not self.has_weights
        return _PRECEDENCE[self.status], -progress, *weights, self.shard


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A pack at a task boundary."""

    #: `Trainer.state_dict()`.
    state: Mapping[str, np.ndarray]
    #: The rows so far, by column, in whatever shape the worker keeps them.
    rows: Mapping[str, np.ndarray]
    #: JSON values: the step that wrote it, the seconds spent, and so on.
    notes: Mapping[str, Any] = field(default_factory=dict)


def pack_id(run_ids: Sequence[str]) -> str:
    """A pack is its members, in order."""
    return digest(" ".join(run_ids))


def score_curve(metric: Metric, curve: Mapping[str, np.ndarray]) -> float | None:
    """None where the curve lacks the column, or the mean is not finite."""
    values = curve[metric.column][metric.tasks] if metric.column in curve else ()
    score = exact_mean(values) if len(values) else math.nan
    return score if math.isfinite(score) else None


def exact_mean(values: Sequence[float] | np.ndarray) -> float:
    """The same in any order of the values, and on any machine."""
    return exact_sum(values) / len(values)


def exact_sum(values: Sequence[float] | np.ndarray) -> float:
    try:
        return math.fsum(values.tolist() if isinstance(values, np.ndarray) else values)
    except OverflowError:
        return math.inf
    except ValueError:  # Infinities of both signs.
        return math.nan
