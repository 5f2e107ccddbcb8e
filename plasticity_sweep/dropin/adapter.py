"""Any registered algorithm in a user's loop, by driving each of its parts' hooks."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from plasticity_sweep.dropin import gradients
from plasticity_sweep.dropin.attention import attention_weights
from plasticity_sweep.dropin.base import unwrapped
from plasticity_sweep.dropin.description import declaring
from plasticity_sweep.dropin.flow.choices import Choice
from plasticity_sweep.dropin.flow.recording import Inputs
from plasticity_sweep.dropin.notices import warn
from plasticity_sweep.dropin.observer import EVERYTHING
from plasticity_sweep.dropin.optimizer import OptimizerWatch
from plasticity_sweep.dropin.probe import ModelProbe
from plasticity_sweep.dropin.sizes import checked_size
from plasticity_sweep.dropin.state import State
from plasticity_sweep.dropin.with_units import MethodWithUnits
from plasticity_sweep.engine.activations import is_plain_relu
from plasticity_sweep.engine.algorithm import NetworkAlgorithm
from plasticity_sweep.engine.pack import Pack
from plasticity_sweep.engine.parts import Activity, Part, is_due, reported
from plasticity_sweep.engine.resets import Resets
from plasticity_sweep.errors import InputError
from plasticity_sweep.registry import find_algorithm
from plasticity_sweep.settings import Value

_WITHIN_OPTIMIZER = ("weight_penalty", "add_gradient", "change_update")
#: What is taken for a long task, where `steps_per_task` is not given.
_LONG_TASK = 50_000


class DropIn(MethodWithUnits):
    """Runs a built-in algorithm, a plug-in or a combination such as "cbp+l2", with its settings.

    Periods that an algorithm counts in tasks or examples need `steps_per_task` or `batch_size`.
    One that acts between tasks needs a call of `start_task()` before each.
    """

    _only_resets: ClassVar[bool] = False

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        algorithm: str | NetworkAlgorithm,
        *,
        steps_per_task: int | None = None,
        batch_size: int | None = None,
        units: Iterable[Choice] | None = None,
        example_inputs: Inputs | None = None,
        seed: int | None = None,
        gain: float = 1.0,
        **settings: Value,
    ) -> None:
        algorithm = _adapted(algorithm, settings, unwrapped(model, optimizer))
        sizes = {"steps_per_task": steps_per_task, "batch_size": batch_size}
        self._sizes = {key: checked_size(key, size, algorithm.name) for key, size in sizes.items()}
        #: By this step, a loop that has tasks would have begun its second.
        self._overdue = 2 * (steps_per_task or _LONG_TASK)
        self._task = 0
        #: Whether each parameter that could train in this task has had a gradient.
        self._had_gradient: dict[str, bool] = {}
        self._probe: ModelProbe | None = None
        #: The weights as the optimizer's step found them, if a part changes the update.
        self._before: dict[str, Tensor] = {}
        self._is_penalised = False
        super().__init__(model, optimizer, algorithm, units, example_inputs, seed, gain, EVERYTHING)
        self._before_task()

    def start_task(self) -> None:
        """Call this before each task. Before the first it does nothing, and may be left out."""
        if self._steps:
            self._catch_up()
            self._task += 1
            self._before_task()

    def penalty(self) -> Tensor:
        """The term on the latest pass's activations, which is to be added to the loss."""
        self._is_penalised = True
        total = self._pack.zeros()
        if (parts := self._using("activation_penalty")) and self._units.observers:
            self._pack.step.fill_(self._steps + 1)
            activities = [observer.differentiable() for observer in self._units.observers]
            total = sum((part.activation_penalty(activities) for part in parts), total)
        return total[0]

    def report(self) -> dict[str, float]:
        """The columns that the algorithm adds to a sweep's curves."""
        columns: dict[str, Tensor] = {}
        self._act(self._parts, lambda part: columns.update(reported(part, runs=1)))
        return {column: float(values) for column, values in columns.items()}

    def remove(self) -> None:
        if self._probe:
            self._probe.hook.remove()
        super().remove()

    def __repr__(self) -> str:
        return (
            super().__repr__().replace("(", f"({self._algorithm.name!r}, ", 1).replace(", )", ")")
        )

    # Between tasks

    def _before_task(self) -> None:
        if self._probe:
            self._probe.inputs = torch.empty(0)
        self._hold_between_tasks()
        with self._restarts_passed_on():
            self._act(self._parts, lambda part: part.before_task(self._task))

    def _hold_between_tasks(self) -> None:
        """Spare what is frozen now, and what had no gradient in the whole of the last task."""
        stopped, places = self._watch.without_rate(), self._weights.places
        trained = {self._outline.parameters[name] for name in self._outline.trained} - stopped
        held = {name for name, each in self._outline.parameters.items() if each not in trained}
        for name in self._pack.buffers:
            norm = places[name][0]
            own = {*norm.parameters()}
            # While the whole model is being evaluated, only the last step shows a norm's mode.
            is_fixed = not norm.training if self._model.training else name in self._held
            if is_fixed or (own and not own & trained):
                held.add(name)
        self._held = held
        if self._had_gradient:
            self._idle = {name for name, had in self._had_gradient.items() if not had}
            self._had_gradient = {}

    @contextmanager
    def _restarts_passed_on(self) -> Iterator[None]:
        """A part that restarts the optimizer must reach the counts that torch keeps, too."""
        was_running = bool(self._pack.optimizer_step)
        yield
        if was_running and not self._pack.optimizer_step:
            for name in self._weights.keys() - self._held - self._idle:
                self._watch.restart(self._weights.original(name))

    # A step

    def _before_update(self) -> None:
        if self._watch.stepped and self._using("change_update"):
            warn(f"Call step() after each optimizer.step(): {self._algorithm.name} counts them.")
        super()._before_update()
        if self._using("activation_penalty") and not self._is_penalised:
            raise InputError(
                f"{self._algorithm.name} penalises activations. Add `method.penalty()` to the loss "
                "after each forward pass."
            )
        pack, weights, scale = self._pack, self._weights, self._watch.gradient_scale
        self._read_rate()
        with self._lending(self._steps + 1):
            if self._using("weight_penalty") or self._using("add_gradient"):
                with gradients.editing(weights, scale, only_adding=False) as found:
                    self._regularise(found)
            if self._using("change_update") or any(map(self._will_read_gradients, self._parts)):
                pack.gradients.update(
                    {name: gradients.copy_of(weights, name, scale) for name in weights}
                )
            if self._using("change_update") and not self._before:
                self._before = {name: values.clone() for name, values in weights.items()}

    def _will_read_gradients(self, part: Part) -> bool:
        at_any_time = ("after_step", "report", "before_task")
        return part.reads_gradients and (
            is_due(part, self._steps + 1)
            or any(part in self._using(hook) for hook in at_any_time)
            or any(f"{layer}.weight" not in self._idle for layer in self._away)
        )

    def _regularise(self, found: dict[str, Tensor]) -> None:
        if parts := self._using("weight_penalty"):
            leaves = {name: each.detach().requires_grad_() for name, each in self._weights.items()}
            with torch.enable_grad():
                total = torch.stack([part.weight_penalty(leaves) for part in parts]).sum()
            slopes = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)
            for name, slope in zip(leaves, slopes, strict=True):
                found[name] += slope
        for part in self._parts:
            part.add_gradient(found)

    def _after_update(self) -> None:
        """The update is what the optimizer has just done. It is taken back, edited and redone."""
        self._pack.optimizer_step += 1
        self._is_penalised = False
        before, self._before = self._before, {}
        if before:
            weights = self._weights
            with self._lending(self._steps + 1):
                updates = {name: weights[name] - values for name, values in before.items()}
                for name, values in before.items():
                    weights[name].copy_(values)
                for part in self._using("change_update"):
                    part.change_update(updates, self._pack.gradients)
                for name, update in updates.items():
                    weights[name].add_(update)

    def _on_schedule(self, part: Part, activities: list[Activity | None]) -> None:
        with self._restarts_passed_on():
            super()._on_schedule(part, activities)

    def _after_step(self) -> None:
        if self._probe:
            self._probe.end_step(applied=True)
        for name in self._weights.keys() - self._held:
            self._had_gradient[name] = self._had_gradient.get(name) or name not in self._idle
        super()._after_step()
        untold = self._algorithm.needs_task_boundaries and not self._task
        if untold and self._steps == self._overdue:
            warn(
                f"{self._algorithm.name} acts only between tasks, and has done nothing in "
                f"{self._steps} steps. Call start_task() before each task."
            )

    def _skip(self) -> None:
        if self._probe:
            self._probe.end_step(applied=False)
        super()._skip()

    def _read_rate(self) -> None:
        rates = self._watch.rates()
        if len(rates) > 1 and self._using("change_update"):
            raise InputError(
                f"{self._algorithm.name} rewrites the update with one learning rate, but the "
                f"optimizer's groups have {sorted(rates)}. Give them the same."
            )
        for rate in (self._pack.lr, self._pack.base_lr):
            rate.fill_(max(rates, default=0.0))

    # Following the model

    def _check(self, watch: OptimizerWatch) -> None:
        super()._check(watch)
        kinds = {kind.__name__.lower() for kind in type(watch.optimizer).__mro__}
        if (allowed := self._algorithm.optimizers) and not kinds.intersection(allowed):
            raise InputError(
                f"{self._algorithm.name} is defined for {' and '.join(allowed)} only, not for "
                f"{type(watch.optimizer).__name__}."
            )

    def _build(self) -> None:
        super()._build()
        if any(map(self._using, _WITHIN_OPTIMIZER)) or any(
            each.reads_gradients for each in self._parts
        ):
            self._watch.require_hooks(self._algorithm.name)
        if examples := max((part.recent_examples for part in self._parts), default=0):
            self._probe = self._probe or ModelProbe(
                self._model, self._units, self._replicas, examples
            )
            self._probe.weights = self._weights
            self._pack.probe = self._probe
        for observer in self._units.observers:
            observer.keep_graph = bool(self._using("activation_penalty"))

    def _build_parts(self) -> list[Part]:
        pack = self._pack
        self._algorithm.check_structure(pack.structure)
        places, recognised = self._weights.places, self._description.recognised_init
        start = _Start(
            pack, {name for name in self._weights if not recognised(name, places[name][0])}
        )
        pack.draw = start.draw  # type: ignore[method-assign]
        pack.initial = start.value  # type: ignore[method-assign]
        self._users: dict[str, list[Part]] = {}
        vars(pack).update(self._sizes)
        return [*self._algorithm.parts(pack), start]

    def _using(self, hook: str) -> list[Part]:
        if hook not in self._users:
            self._users[hook] = [part for part in self._parts if part.uses(hook)]
        return self._users[hook]

    def _reads_activities(self) -> bool:
        resets = any(isinstance(part, Resets) for part in self._parts)
        return resets or bool(self._using("after_step") or self._using("activation_penalty"))

    # State

    def _state(self) -> State:
        return super()._state() | {"optimizer_step": self._pack.optimizer_step}

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | (
            {"inputs": self._probe.inputs.clone()} if self._probe else {}
        )

    def _notes(self) -> dict[str, Any]:
        return super()._notes() | {"task": self._task, "had_gradient": self._had_gradient}

    def _read_notes(self, notes: dict[str, Any]) -> None:
        super()._read_notes(notes)
        self._task, self._had_gradient = notes["task"], notes["had_gradient"]

    def _load(self, state: State) -> None:
        inputs = state.pop("inputs", None)
        super()._load(state)
        if self._probe and inputs is not None:
            self._probe.inputs = inputs.clone()


class _Start(Part):
    """The engine draws θ₀ again when it is asked for. A user's must be kept."""

    def __init__(self, pack: Pack, unrecognised: Collection[str]) -> None:
        self.pack = pack
        self.unrecognised = unrecognised
        self.values = {name: values.clone() for name, values in pack.parameters.items()}

    def value(self, name: str) -> Tensor:
        return self.values[name].clone()

    def draw(self, name: str, keys: Tensor, rows: Tensor | None = None) -> Tensor:
        """θ₀ is all that is known of how an unrecognised parameter is drawn."""
        if name not in self.unrecognised:
            return Pack.draw(self.pack, name, keys, rows)
        return self.value(name) if rows is None else self.values[name][0, rows]


def _adapted(
    algorithm: str | NetworkAlgorithm, settings: dict[str, Value], model: nn.Module
) -> NetworkAlgorithm:
    if isinstance(algorithm, str):
        algorithm = cast(NetworkAlgorithm, find_algorithm(algorithm).from_values(settings))
    elif isinstance(algorithm, NetworkAlgorithm):
        algorithm = algorithm.replace(**settings)
    else:
        raise InputError(
            f"Name an algorithm, as in DropIn(model, optimizer, 'swr'), not {algorithm!r}."
        )
    if not isinstance(algorithm, NetworkAlgorithm):
        raise InputError(f"{algorithm.name} does not train networks.")
    if not is_plain_relu(algorithm.nonlinearity):
        raise InputError(
            f"{algorithm.name} changes the architecture: it puts a norm or an activation of its "
            "own after each hidden layer. Build that into the model."
        )
    return algorithm.for_model(declaring(attention_weights(model)))
