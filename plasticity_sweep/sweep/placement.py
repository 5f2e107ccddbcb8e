"""Decides where packs train: on a share of a GPU, compiled or eager, or on a core.

The choice follows from the space, the node types and the shipped timings, so every machine makes
the same one.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from statistics import mean

from plasticity_sweep import costs
from plasticity_sweep.contract import (
    Execution,
    Optimizer,
    Problem,
    Run,
    StepChoice,
    Workload,
    optimizer_argument,
)
from plasticity_sweep.gpu_costs import PackTime, runs_fitting
from plasticity_sweep.sweep.hardware import Hardware, NodeType, Placement

_SHARES = (0.25, 0.5, 1.0)
#: The rest of a GPU's memory is for CUDA's contexts and the allocator's gaps.
_USABLE_MEMORY = 0.7
#: Starting CUDA, and the first worker's check.
_GPU_START_SECONDS = 30
#: To save money, a sweep may take this many times as long as on the GPUs alone.
_MOST_DELAY = 2
#: Each GPU should get this many packs, so that they end together.
_PACKS_PER_GPU = 2
#: A pack is not split to occupy one more GPU for less than this.
_LEAST_GPU_SECONDS = 600


@dataclass(frozen=True)
class Demand:
    """Runs that are placed alike: one stage of one cell."""

    problem: Problem
    optimizer: str | None
    #: One run of each kind that there may be. Runs of different kinds cannot share a pack.
    kinds: Sequence[Run]
    runs: int
    tasks: int
    seeds: int = 1
    #: Demands with the same value train one after the other.
    cell: Hashable = None

    def optimizer_of(self, kind: Run) -> Optimizer | str | None:
        return optimizer_argument(self.problem, kind.optimizer or self.optimizer)

    def workloads(self, execution: Execution) -> list[Workload]:
        return [
            costs.workload_of(self.problem, kind.algorithm, self.optimizer_of(kind), execution)
            for kind in self.kinds
        ]

    def pack_time(
        self, execution: Execution, runs: float, gpu_name: str = "", measured: bool = False
    ) -> PackTime:
        """Of the slowest kind."""
        times = [
            costs.gpu_pack_time(
                self.problem,
                kind.algorithm,
                self.optimizer_of(kind),
                execution,
                runs,
                gpu_name,
                measured=measured,
            )
            for kind in self.kinds
        ]
        return max(times, key=lambda time: time.task_seconds)

    def task_seconds(self, execution: Execution, measured: bool) -> float:
        """Of one run on a core."""
        return mean(
            costs.seconds_per_task(
                self.problem, kind.algorithm, self.optimizer_of(kind), execution, measured=measured
            )
            for kind in self.kinds
        )


@dataclass(frozen=True)
class Load:
    """Seconds of work."""

    on_gpus: float = 0
    on_cores: float = 0
    #: Of one pack on a GPU or one run on a core: more hardware does not shorten it.
    longest: float = 0
    #: Whether the time on a GPU rests on no timing.
    calculated: bool = False


@dataclass(frozen=True)
class Forecast:
    seconds: float
    gpu_seconds: float
    core_seconds: float
    #: None unless every node type has a price.
    dollars: float | None


def place(
    demands: Sequence[Demand], hardware: Hardware, kept: Sequence[Placement | None] = ()
) -> list[Placement]:
    """A placement for each demand. Those in `kept` stay as they are.

    All that can starts on the GPUs. Then demands move to cores, first those that gain least from a
    GPU, if that makes the sweep cheaper or, where nodes have no prices, shorter.
    """
    on_cores = [_on_cores(demand, hardware) for demand in demands]
    given = [*kept, *[None] * (len(demands) - len(kept))]
    candidates = _gpu_placements(demands, hardware)
    choices = zip(given, candidates, on_cores, strict=True)
    placements = [old or on_gpu or on_core for old, on_gpu, on_core in choices]
    if hardware.options.gpus_per_pack or not hardware.gpus:
        return _runnable(placements, hardware)

    loads = [load_of(*pair, hardware) for pair in zip(demands, placements, strict=True)]
    moved = {
        index: load_of(demands[index], on_cores[index], hardware)
        for index, placement in enumerate(placements)
        if placement.gpus and not given[index]
    }

    def gain(index: int) -> float:
        return moved[index].on_cores / max(loads[index].on_gpus, 1e-9)

    current = forecast(demands, loads, hardware)
    longest = _MOST_DELAY * current.seconds
    # The last move is of all that is left, which spares the start of the GPUs.
    order = sorted(moved, key=gain)
    for move in [*({index} for index in order), set(order)]:
        after = [moved[index] if index in move else load for index, load in enumerate(loads)]
        new = forecast(demands, after, hardware)
        priced = new.dollars is not None and current.dollars is not None
        cost, before = (each.dollars if priced else each.seconds for each in (new, current))
        if (cost or 0) <= (before or 0) and new.seconds <= longest:
            loads, current = after, new
            for index in move:
                placements[index] = on_cores[index]
    return _runnable(placements, hardware)


def execution_on(device: str, demand: Demand, step: StepChoice = "auto") -> Execution:
    """For a single pack on a device that is given: compiled on a GPU, if that repays."""
    eager = Execution(device, step)
    if not device.startswith("cuda") or demand.workloads(eager)[0].step != "torch":
        return eager
    return min(
        (eager, replace(eager, compile=True)),
        key=lambda each: demand.pack_time(each, demand.runs).seconds(demand.tasks),
    )


def load_of(
    demand: Demand, placement: Placement, hardware: Hardware, measured: bool = False
) -> Load:
    """With `measured`, this machine's own timings count."""
    if not demand.runs:
        return Load()
    execution = placement.execution
    if execution.device == "cpu":
        alone = demand.tasks * demand.task_seconds(execution, measured)
        work = demand.runs * alone
        return Load(placement.gpus * work, 0 if placement.gpus else work, alone)
    kinds = min(len(demand.kinds), demand.runs)
    packs = kinds * math.ceil(demand.runs / kinds / (placement.pack_size or demand.runs))
    time = demand.pack_time(execution, demand.runs / packs, hardware.gpu_name, measured)
    alone = time.seconds(demand.tasks)
    # Packs that share a GPU take turns on it, so sharing hides only the host's work.
    held = max(placement.gpus * alone, demand.tasks * time.busy_seconds)
    return Load(on_gpus=packs * held, longest=alone, calculated=not time.timed)


def forecast(demands: Sequence[Demand], loads: Sequence[Load], hardware: Hardware) -> Forecast:
    on_gpus, on_cores = sum(load.on_gpus for load in loads), sum(load.on_cores for load in loads)
    hardware = hardware if on_gpus else hardware.without_gpus()
    gpus, cores = hardware.gpus, hardware.slots
    gpu_end = _GPU_START_SECONDS + on_gpus / gpus if gpus else 0
    # Each GPU keeps a core busy until its work is done.
    core_end = (on_cores + on_gpus) / cores
    if cores > gpus:
        core_end = min(core_end, on_cores / (cores - gpus))
    chains: dict[Hashable, float] = defaultdict(float)
    for demand, load in zip(demands, loads, strict=True):
        chains[demand.cell] += load.longest
    seconds = max(gpu_end, core_end, *chains.values())

    def hours_up(node: NodeType) -> float:
        """A worker is given back when it has nothing to do. The head stays to the end."""
        return (max(gpu_end, core_end) if node.gpus else core_end if node.cpus else seconds) / 3600

    nodes = [node for node in hardware.node_types if node.count]
    dollars = sum(node.count * node.dollars_per_hour * hours_up(node) for node in nodes)
    priced = all(node.dollars_per_hour for node in nodes)
    return Forecast(seconds, on_gpus, on_cores, dollars if priced else None)


def _runnable(placements: Sequence[Placement], hardware: Hardware) -> list[Placement]:
    """Where torch finds no GPU, packs keep their nodes and train on the CPUs there."""
    if hardware.gpu_device == "cuda":
        return list(placements)
    return [Placement(hardware.execution("cpu"), each.gpus) for each in placements]


def _on_cores(demand: Demand, hardware: Hardware) -> Placement:
    execution = hardware.execution("cpu")
    compiles = execution.compile and demand.workloads(execution)[0].step == "torch"
    return Placement(replace(execution, compile=compiles))


def _gpu_placements(demands: Sequence[Demand], hardware: Hardware) -> list[Placement | None]:
    """Packs are as large as fits, unless one of them would outlast a GPU's part of the sweep."""
    largest = [_on_gpu(demand, hardware, math.inf) for demand in demands]
    pairs = zip(demands, largest, strict=True)
    total = sum(load_of(demand, at, hardware).on_gpus for demand, at in pairs if at)
    longest = max(total / max(hardware.gpus, 1) / _PACKS_PER_GPU, _LEAST_GPU_SECONDS)
    return [_on_gpu(demand, hardware, longest) for demand in demands]


def _on_gpu(demand: Demand, hardware: Hardware, longest: float) -> Placement | None:
    """The cheaper of compiled and eager, or None for work that has no use for a GPU."""
    if not (hardware.gpus and demand.runs):
        return None
    options, execution = hardware.options, hardware.execution("cuda")
    step = demand.workloads(execution)[0].step
    if step == "numpy" or (step != "torch" and not options.gpus_per_pack):
        return None
    modes = (False, True) if options.compile is None else (options.compile,)
    return min(
        (_sized(demand, replace(execution, compile=mode), hardware, longest) for mode in modes),
        key=lambda placement: load_of(demand, placement, hardware).on_gpus,
    )


def _sized(demand: Demand, execution: Execution, hardware: Hardware, longest: float) -> Placement:
    workloads, forced = demand.workloads(execution), hardware.options.gpus_per_pack

    def fitting(share: float) -> int:
        room = share * hardware.gpu_bytes * _USABLE_MEMORY
        return min(runs_fitting(workload, room, demand.seeds) for workload in workloads)

    def time_of(runs: int) -> PackTime:
        return demand.pack_time(execution, runs, hardware.gpu_name)

    of_a_kind = math.ceil(demand.runs / len(demand.kinds))
    best = min(workload.best_pack_size for workload in workloads)
    size = max(1, min(of_a_kind, best, fitting(forced or 1)))
    # Only what the runs add is divided, since every pack pays the fixed cost again.
    divisible = demand.tasks * (time_of(size).task_seconds - time_of(0).task_seconds)
    size = math.ceil(size / max(1, round(divisible / longest)))

    time = time_of(size)
    busy = demand.tasks * time.busy_seconds / time.seconds(demand.tasks)
    shares = [
        share
        for share in _SHARES
        if share >= max(busy, hardware.least_share) and fitting(share) >= size
    ]
    return Placement(execution, forced or min(shares, default=1.0), size)
