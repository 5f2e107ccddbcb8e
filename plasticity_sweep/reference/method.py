"""What a method may do in the plain loop. Each has a file in `methods`, under its own name."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

import torch
from torch import Tensor

from plasticity_sweep.contract import Algorithm
from plasticity_sweep.errors import InputError
from plasticity_sweep.reference.learner import Learner
from plasticity_sweep.reference.recycling import ResetRule


class PlainMethod:
    """Steps count from 1. Each layer's activations are [examples, positions, units]."""

    #: Whether a layer norm comes before each activation.
    normalises: ClassVar[bool] = False
    #: In place of ReLU: a static method of the pre-activations and their axis of units.
    activation: ClassVar[Any] = None
    outputs_per_unit: ClassVar[int] = 1
    #: Whether that activation's units can fall silent.
    fires: ClassVar[bool] = True
    #: A static method that gives the units in place of so many ReLUs. Without one, layers are
    #: narrowed until the parameter count is no higher than with ReLU.
    narrow: ClassVar[Any] = None
    #: Whether `update` is called in place of the optimizer's step.
    replaces_update: ClassVar[bool] = False

    def __init__(self, learner: Learner, settings: Mapping[str, Any]) -> None:
        """`settings` leaves out those that are None."""
        self.learner = learner
        self.settings = settings

    def before_task(self, task: int) -> None: ...

    def penalty(self, activations: Sequence[Tensor]) -> Tensor | None:
        """A term to add to the loss."""
        return None

    def update(self, step: int) -> None: ...

    def after_step(self, step: int, inputs: Tensor, activations: Sequence[Tensor]) -> None: ...

    def periodic_work(self, step: int, inputs: Tensor, activations: Sequence[Tensor]) -> None:
        """As `after_step`, but called once every method of a combination has had that."""


class Resetting(PlainMethod):
    """A method with a rule for each layer of units."""

    rules: Sequence[ResetRule]

    def after_step(self, step: int, inputs: Tensor, activations: Sequence[Tensor]) -> None:
        watched = zip(self.rules, activations, strict=True)
        self.learner.reset([rule.choose(activation, step) for rule, activation in watched], step)


def methods_of(algorithm: Algorithm) -> list[tuple[type[PlainMethod], dict[str, Any]]]:
    """The class and the settings of the algorithm, or of each member of a combination."""
    methods = []
    for member in getattr(algorithm, "members", [algorithm]):
        module = f"{__package__}.methods.{member.name}"
        if not (member.is_built_in() and find_spec(module)):
            raise InputError(f"The plain loop has no algorithm '{member.name}'.")
        given = {key: value for key, value in member.values().items() if value is not None}
        methods.append((import_module(module).Method, given))
    return methods


def total(terms: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(terms)).sum()


def whole_steps(steps: float) -> int:
    return max(1, round(steps))


def gradient_of(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad
