"""The networks of a pack as algorithms see them: tensors whose first dimension is the run."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from plasticity_sweep import randomness
from plasticity_sweep.contract import Algorithm, Component, Run
from plasticity_sweep.engine import draws
from plasticity_sweep.engine.activations import RELU, Activation
from plasticity_sweep.engine.inits import Init
from plasticity_sweep.engine.parts import Activity
from plasticity_sweep.errors import InputError

#: A differentiable value for each run, of the parameters and each layer's activations.
Objective = Callable[[Mapping[str, Tensor], Sequence[Activity]], Tensor]


def along(per_run: Tensor, like: Tensor) -> Tensor:
    """`per_run` with trailing dimensions of size 1, so that it broadcasts over `like`."""
    return per_run.view(*per_run.shape, *[1] * (like.dim() - per_run.dim()))


def norm(tensors: Iterable[Tensor]) -> Tensor:
    """Each run's Euclidean norm of all its entries in these tensors, [runs]."""
    squares = [
        torch.linalg.vector_norm(_unpadded(values), dim=tuple(range(1, values.dim()))).square()
        if values.dim() > 1
        else values.square()
        for values in tensors
    ]
    return torch.stack(squares).sum(0).sqrt()


def _unpadded(values: Tensor) -> Tensor:
    """Over the fused step's padded rows, torch sums slowly and loses a digit."""
    return values if values.is_contiguous() or values.mT.is_contiguous() else values.clone()


@dataclass(frozen=True)
class Layer:
    """A layer of resettable units, by the names of parameters."""

    units: int
    #: Those with a row for each unit: the weight first, any norm's last. A reset draws them afresh.
    incoming: tuple[str, ...]
    #: The weights whose columns read the units, in equal groups. A reset zeroes them.
    outgoing: tuple[str, ...]
    activation: Activation = RELU
    #: The units' running statistics, which a reset puts back to their start.
    buffers: tuple[str, ...] = ()
    #: False where one row of weights feeds several units, as with CReLU.
    resettable: bool = True


@dataclass(frozen=True)
class Structure:
    """What algorithms may know of a model."""

    inits: Mapping[str, Init]
    layers: Sequence[Layer] = ()
    #: The weight and the bias of each dense or convolutional layer.
    affine: Sequence[tuple[str, str | None]] = ()
    #: The query, key and value matrices.
    attention: Sequence[str] = ()
    #: The parameters of the output layer.
    head: Sequence[str] = ()
    #: The gain and the offset of each norm.
    norms: Sequence[tuple[str, str | None]] = ()
    #: The running statistics of norms, with the values that they start from.
    statistics: Mapping[str, float] = field(default_factory=dict)


class Probe(Protocol):
    """Runs the network outside a step. `Pack` explains the methods."""

    def recent_inputs(self, count: int) -> Tensor: ...

    def gradients_of(self, objective: Objective, inputs: Tensor) -> dict[str, Tensor]: ...


class _Gradients(dict[str, Tensor]):
    def __missing__(self, name: str) -> Tensor:
        if self:
            raise KeyError(name)
        raise InputError(
            "`pack.gradients` is filled once training starts, and only if the class of a part or "
            "reset rule says `reads_gradients = True`."
        )


@dataclass(eq=False)
class Pack:
    """Parameters and optimizer moments, [runs, ...] each, which parts change in place."""

    runs: Sequence[Run]
    structure: Structure
    parameters: dict[str, Tensor]
    #: The optimizer's state for each weight, a dictionary for each kind, by parameter name.
    moments: list[dict[str, Tensor]] = field(default_factory=list)
    #: Where tasks differ in size, this is that of a task of full size.
    steps_per_task: int = 1
    #: Every batch's size is a multiple of this.
    batch_divisor: int = 1
    #: Never read a tensor's value on the host, and so reset by mask.
    static: bool = False
    batch_size: int = 1
    #: Makes zeros with the shape and the layout of the named parameter.
    allocate: Callable[[str], Tensor] | None = None

    def __post_init__(self) -> None:
        first = next(iter(self.parameters.values()))
        self.device = first.device
        self.dtype = first.dtype
        #: For counts and sums, which float32 would round. Apple's GPUs have nothing wider.
        self.wide_dtype = torch.float32 if self.device.type == "mps" else torch.float64
        #: The number of the step under way or last taken; the first is 1.
        self.step = torch.zeros((), dtype=torch.int64, device=self.device)
        #: The same, counted from the optimizer's last restart.
        self.optimizer_step = torch.zeros_like(self.step)
        #: Units reset in this task.
        self.resets = self.zeros(dtype=torch.int64)
        #: Each run's learning rate, the schedule's factor for this step, and their product.
        self.base_lr = self._tensor([run.lr or 0.0 for run in self.runs])
        self.lr_factor = torch.ones_like(self.step, dtype=self.wide_dtype)
        self.lr = self.base_lr.clone()
        #: What the optimizer was given in the latest step, if a part `reads_gradients`.
        self.gradients: dict[str, Tensor] = _Gradients()
        #: The running statistics of norms, by name.
        self.buffers: dict[str, Tensor] = {}
        #: The optimizer's state beside its moments, each tensor with the value that it starts from.
        self.optimizer_starts: list[tuple[Tensor, Tensor]] = []
        #: Makes every rule of a static step reset its first unit, so that a self-check sees resets.
        self.force_reset = torch.zeros_like(self.step, dtype=torch.bool)
        self.probe: Probe | None = None
        self._offsets: dict[str, Tensor] = {}

    @property
    def anatomy(self) -> Structure:
        """Another name for `structure`."""
        return self.structure

    def seen_by(self, components: Sequence[Component]) -> "Pack":
        """This very pack, in which `per_run` reads these components, one for each run."""
        return _View(self, components)

    def zeros(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        """State for a part: [runs, *shape] on the pack's device."""
        return torch.zeros(len(self.runs), *shape, dtype=dtype or self.dtype, device=self.device)

    def new_moments(self, names: Iterable[str] | None = None) -> dict[str, Tensor]:
        """State for an optimizer: zeros like each parameter, or each one named. Resets clear it."""
        allocate = self.allocate or (lambda name: torch.zeros_like(self.parameters[name]))
        wanted = self.parameters if names is None else names
        self.moments.append({name: allocate(name) for name in wanted})
        return self.moments[-1]

    def per_run(self, setting: str, dtype: torch.dtype | None = None) -> Tensor:
        """Each run's value of one of the algorithm's, or the optimizer's, settings: [runs]."""
        return self._tensor([getattr(each, setting) for each in self._components], dtype)

    def steps_in(self, tasks: float) -> int:
        return max(1, round(tasks * self.steps_per_task))

    def keys(self, *path: str | int) -> Tensor:
        """Each run's key for a purpose, [runs]. Make keys when a part is built, not in a step."""
        seeds = np.array([run.seed for run in self.runs])
        return draws.as_keys(randomness.stream(seeds, *path), self.device)

    def keys_now(self, keys: Tensor) -> Tensor:
        """The keys that `keys` have for this step."""
        return draws.bits(keys, self.step)

    def uniform(self, keys: Tensor, count: int) -> Tensor:
        """This step's draws between 0 and 1, [runs, count], in steps of 2⁻²³."""
        return draws.uniform(keys, self.step, count, self.dtype, self.static)

    def normal(self, keys: Tensor, count: int) -> Tensor:
        """This step's unit normals, [runs, count], each one of 65,536 equally likely values."""
        offsets = draws.offsets_like(torch.empty(count, device=self.device))
        return draws.from_levels(self._levels["normal"], keys, self.step, offsets, self.static)

    def normal_like(self, keys: Tensor, name: str) -> Tensor:
        """The same draws in the shape of a parameter, and in its layout, which is faster."""
        levels = self._levels["normal"]
        return draws.from_levels(levels, keys, self.step, self.offsets(name), self.static)

    def noise_like(self, keys: Tensor, name: str) -> Tensor:
        """As `normal_like`, but uniform, with mean 0 and variance 1."""
        levels = self._levels["noise"]
        return draws.from_levels(levels, keys, self.step, self.offsets(name), self.static)

    def offsets(self, name: str) -> Tensor:
        """`draws.offsets_like` one run's parameter. Ask once before the first step."""
        if name not in self._offsets:
            self._offsets[name] = draws.offsets_like(self.parameters[name][0])
        return self._offsets[name]

    def draw(self, name: str, keys: Tensor, rows: Tensor | None = None) -> Tensor:
        """A parameter from its initial distribution for each key, or only one of `rows` each."""
        init = self.structure.inits[name]
        offsets = self.offsets(name)[None] if rows is None else self.offsets(name)[rows]
        top = draws.top_bits(along(keys, offsets), offsets)
        kind = "uniform" if init.uniform else "truncated" if init.truncated else "normal"
        return self._levels[kind][top].mul_(init.std).add_(init.mean)

    def initial(self, name: str) -> Tensor:
        """The value that a parameter started from, drawn again."""
        return self.draw(name, self.keys("init", name))

    def initialise(self, *path: str | int) -> None:
        """Draw every parameter afresh, and restart the running statistics and the optimizer."""
        for name, values in self.parameters.items():
            values.copy_(self.draw(name, self.keys(*path, name)))
        for name, values in self.buffers.items():
            values.fill_(self.structure.statistics[name])
        self.restart_optimizer()

    def restart_optimizer(self) -> None:
        for moments in self.moments:
            for values in moments.values():
                values.zero_()
        for values, start in self.optimizer_starts:
            values.copy_(start)
        self.optimizer_step.zero_()

    def recent_inputs(self, count: int) -> Tensor:
        """This task's latest inputs, [runs, at most `count`, ...]. Not for use within a step."""
        return self._probe().recent_inputs(count)

    def gradients_of(self, objective: Objective, inputs: Tensor) -> dict[str, Tensor]:
        """The gradients of `objective` on `inputs`, from a pass in evaluation mode."""
        return self._probe().gradients_of(objective, inputs)

    def moments_of(self, name: str) -> Iterator[Tensor]:
        return (moments[name] for moments in self.moments if name in moments)

    def incoming(self, layer: Layer) -> Tensor:
        """The weights into a layer, [runs, units, ...]."""
        return self.parameters[layer.incoming[0]]

    def outgoing(self, layer: Layer) -> list[Tensor]:
        """Views of the weights out of a layer, [runs, units, ...] for each reader."""
        return [by_source_unit(self.parameters[name], layer.units) for name in layer.outgoing]

    @property
    def _components(self) -> Sequence[Component]:
        return [run.algorithm for run in self.runs]

    def _tensor(self, values: object, dtype: torch.dtype | None = None) -> Tensor:
        return torch.tensor(values, dtype=dtype or self.dtype, device=self.device)

    def _probe(self) -> Probe:
        if self.probe is None:
            raise InputError("This method runs the network again, which is not possible here.")
        return self.probe

    @cached_property
    def _levels(self) -> dict[str, Tensor]:
        """All at once, since none could be moved to a GPU during a step."""
        tops = torch.arange(randomness.LEVELS, device=self.device)
        return {
            "truncated": self._tensor(randomness.normal_levels(True)),
            "normal": self._tensor(randomness.normal_levels(False)),
            "uniform": self._tensor(randomness.uniform_levels()),
            "noise": draws.centred_uniform(tops, self.dtype),
        }


class _View(Pack):
    """It shares a pack's attributes, but for these."""

    __slots__ = ("_components", "runs")

    def __init__(self, pack: Pack, components: Sequence[Component]) -> None:
        self.__dict__ = pack.__dict__
        self._components = components  # type: ignore[misc]
        self.runs = [
            dataclasses.replace(run, algorithm=each) if isinstance(each, Algorithm) else run
            for run, each in zip(pack.runs, components, strict=True)
        ]


def by_source_unit(weight: Tensor, units: int) -> Tensor:
    """A view of [runs, outputs, inputs, ...] as [runs, units, outputs, inputs per unit, ...]."""
    return weight.unflatten(2, (units, -1)).transpose(1, 2)
