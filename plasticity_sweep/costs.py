"""How long training takes on one core or GPU: the basis of a plan's estimate and of pack sizes.

A formula in a problem's `Workload` prices anything, plug-ins included. Timings of the built-in
problems correct it: those that `bench` last took on this machine, or else the shipped ones.
"""

import json
import math
import platform
import statistics
import zlib
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from plasticity_sweep.atomic import replacing
from plasticity_sweep.contract import (
    Algorithm,
    Execution,
    Optimizer,
    Problem,
    Workload,
    optimizer_name,
)
from plasticity_sweep.data import cache_folder
from plasticity_sweep.gpu_costs import PackTime, gpu_named, pack_time

SHIPPED_TIMINGS = Path(__file__).with_name("timings.json")


class _Speed(NamedTuple):
    """One run's share of a pack's overheads, in seconds, and the rate of its arithmetic."""

    per_task: float
    per_step: float
    flops_per_second: float


_CPU_SPEEDS = {"fused": _Speed(3e-3, 1.5e-6, 100e9), "torch": _Speed(3e-3, 1e-4, 35e9)}
_NUMPY_SPEED = _Speed(1e-5, 2e-6, 1e9)
#: Seconds for each parameter in a step. With small batches, memory sets the pace.
_FUSED_FLOOR = 3e-10
#: What torch's share of a fused step adds, in seconds: in all, and for each parameter.
_HAND_OVER = {None: (0, 0), "activations": (1e-5, 6e-10), "gradients": (3e-5, 6e-9)}


@dataclass(frozen=True)
class Timing:
    """What a run's task cost, task changes and diagnostics included."""

    problem: str
    optimizer: str | None
    algorithm: str
    #: "cpu", or a GPU's name.
    device: str
    #: On a GPU, "eager" or "compiled".
    step: str
    steps_per_task: int
    flops_per_step: float
    seconds_per_task: float
    #: On a GPU, what the formula gave for a pack of the size that was timed.
    calculated_seconds: float = 0

    def __post_init__(self) -> None:
        sizes = astuple(self)[5:]
        if not (self.seconds_per_task and all(0 <= size < math.inf for size in sizes)):
            raise ValueError(f"{self} is not a possible timing")

    @property
    def key(self) -> tuple[str, str | None, str, str, str]:
        return self.problem, self.optimizer, self.algorithm, self.device, self.step


def seconds_per_task(
    problem: Problem,
    algorithm: Algorithm,
    optimizer: Optimizer | str | None,
    execution: Execution,
    *,
    measured: bool = True,
) -> float:
    """The time of one run's task, in a pack of the best size. `algorithm` is adapted.

    Without `measured`, only the shipped timings count, so every machine gives the same figure.
    """
    workload = problem.workload(algorithm, optimizer, execution)
    if execution.device != "cpu" and workload.step == "torch":
        runs = workload.best_pack_size
        time = gpu_pack_time(problem, algorithm, optimizer, execution, runs, measured=measured)
        return time.task_seconds / runs
    names = _names(problem, algorithm, optimizer)
    seconds = _formula(workload) * (_correction(_file(measured), *names, "cpu", workload.step) or 1)
    steps, parameters = workload.steps_per_task, workload.parameters
    fixed, for_each = _HAND_OVER[workload.handed_over]
    return max(seconds, steps * parameters * _FUSED_FLOOR) + steps * (fixed + parameters * for_each)


def gpu_pack_time(
    problem: Problem,
    algorithm: Algorithm,
    optimizer: Optimizer | str | None,
    execution: Execution,
    runs: float,
    gpu_name: str = "",
    *,
    measured: bool = True,
) -> PackTime:
    """Corrected by the timings of this problem on this type of GPU, if there are any."""
    gpu = gpu_named(gpu_name)
    time = pack_time(
        workload_of(problem, algorithm, optimizer, execution), runs, gpu, execution.compile
    )
    names = _names(problem, algorithm, optimizer)
    if not (ratio := _correction(_file(measured), *names, gpu.name, _mode(execution))):
        return time
    return replace(
        time,
        task_seconds=ratio * time.task_seconds,
        busy_seconds=ratio * time.busy_seconds,
        timed=True,
    )


@lru_cache(maxsize=4096)
def workload_of(
    problem: Problem, algorithm: Algorithm, optimizer: Optimizer | str | None, execution: Execution
) -> Workload:
    """Placing a sweep asks for each many times."""
    return problem.workload(algorithm, optimizer, execution)


def gpu_timing(
    problem: Problem,
    algorithm: Algorithm,
    optimizer: Optimizer | str | None,
    execution: Execution,
    runs: int,
    gpu_name: str,
    seconds: float,
) -> Timing:
    """Of a pack of `runs` that took `seconds` for a task."""
    work, gpu = problem.workload(algorithm, optimizer, execution), gpu_named(gpu_name)
    calculated = pack_time(work, runs, gpu, execution.compile).task_seconds
    return Timing(
        *_names(problem, algorithm, optimizer),
        gpu.name,
        _mode(execution),
        work.steps_per_task,
        work.flops_per_step,
        seconds / runs,
        calculated / runs,
    )


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def timings_file() -> Path:
    """Named after the processor, since unlike machines may share a home folder."""
    return cache_folder() / f"timings-{_processor_tag()}.json"


def record(timings: Iterable[Timing]) -> None:
    """Keep `timings` for later plans, in place of earlier ones of the same work."""
    path = timings_file()
    merged = {timing.key: timing for timing in [*_read(path), *timings]}
    lines = ",\n".join(json.dumps(asdict(timing)) for timing in merged.values())
    with replacing(path) as file:
        file.write(f"[\n{lines}\n]\n".encode())
    _correction.cache_clear()


@cache
def _processor_tag() -> str:
    return f"{zlib.crc32(processor_name().encode()):08x}"


def _file(measured: bool) -> Path:
    return timings_file() if measured else SHIPPED_TIMINGS


def _mode(execution: Execution) -> str:
    return "compiled" if execution.compile else "eager"


def _names(
    problem: Problem, algorithm: Algorithm, optimizer: Optimizer | str | None
) -> tuple[str, str | None, str]:
    return problem.name, optimizer_name(optimizer), algorithm.name


def _formula(work: Workload | Timing) -> float:
    speed = _CPU_SPEEDS.get(work.step, _NUMPY_SPEED)
    per_step = speed.per_step + work.flops_per_step / speed.flops_per_second
    return speed.per_task + work.steps_per_task * per_step


@cache
def _correction(
    measured: Path, problem: str, optimizer: str | None, algorithm: str, device: str, step: str
) -> float | None:
    """Time taken over time predicted, for the timings that are most like this work, if any."""
    timings = {timing.key: timing for timing in [*_read(SHIPPED_TIMINGS), *_read(measured)]}
    alike = [
        timing
        for timing in timings.values()
        if (timing.problem, timing.device, timing.step) == (problem, device, step)
    ]
    alike = [timing for timing in alike if timing.optimizer == optimizer] or alike
    alike = [timing for timing in alike if timing.algorithm == algorithm] or alike
    ratios = [each.seconds_per_task / (each.calculated_seconds or _formula(each)) for each in alike]
    return statistics.median(ratios) if ratios else None


def _read(path: Path) -> list[Timing]:
    """A missing or damaged file only makes estimates rougher, so it is no error."""
    try:
        return [Timing(**row) for row in json.loads(path.read_text())]
    except (OSError, ValueError, TypeError):
        return []
