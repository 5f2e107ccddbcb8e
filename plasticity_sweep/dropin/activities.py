"""The kinds of `Activity` that arise only in a user's loop."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from plasticity_sweep.engine.activations import Activation
from plasticity_sweep.engine.parts import Activity


class _Summary(Activity):
    """Its sizes are stated, since it may not keep its values."""

    _sizes: tuple[int, int]

    @property
    def examples(self) -> int:
        return self._sizes[0]

    @property
    def count(self) -> int:
        return self._sizes[1]


class Peaked(_Summary):
    """Knows only each unit's largest activation, [units], which is all that firing needs."""

    peak: Tensor

    def __init__(self, peak: Tensor, examples: int, count: int) -> None:
        vars(self).update(peak=peak, _sizes=(examples, count))

    @cached_property
    def fired(self) -> Tensor:
        return self.peak[None] > 0


class Gated(Activity):
    """A gated unit fires when its gate does, and its activation is the product."""

    gate: Activity

    def __init__(self, gate: Activity, partner: Tensor) -> None:
        super().__init__(gate.values * partner, replace(gate.activation, signed=True))
        vars(self)["gate"] = gate

    @cached_property
    def fired(self) -> Tensor:
        return self.gate.fired

    @cached_property
    def positives(self) -> Tensor:
        return self.gate.positives


class Pooled(_Summary):
    """Several batches as one, known by their statistics."""

    _values: Callable[[], Tensor]

    def __init__(
        self,
        activation: Activation,
        examples: int,
        count: int,
        statistics: dict[str, Tensor],
        values: Callable[[], Tensor],
    ) -> None:
        vars(self).update(
            statistics, activation=activation, _sizes=(examples, count), _values=values
        )

    @cached_property
    def values(self) -> Tensor:
        return self._values()


def rows_of(batches: Sequence[Activity]) -> Tensor:
    """[1, examples and positions, units]"""
    return torch.cat([each.values.flatten(1, -2) for each in batches], dim=1)
