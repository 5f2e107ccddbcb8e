"""What a pack asks of the cluster, and how many packs the cluster holds at once."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import psutil

from plasticity_sweep.contract import Execution, StepChoice
from plasticity_sweep.errors import InputError
from plasticity_sweep.gpu_costs import gpu_named
from plasticity_sweep.sweep.options import Options
from plasticity_sweep.wording import counted

# What a worker usually takes, most of it for torch itself.
_WORKER_BYTES = 2**30


@dataclass(frozen=True)
class NodeType:
    """Machines that a cluster has or can start, with the resources that Ray may use on each."""

    name: str
    cpus: float
    gpus: float = 0
    #: The most that can be up at once.
    count: int = 1
    #: Each of the rest is empty or 0 where it is not known.
    gpu_name: str = ""
    #: Of one GPU.
    gpu_bytes: int = 0
    dollars_per_hour: float = 0

    def slots(self, gpus_per_pack: float) -> int:
        """How many packs one such machine holds. A pack takes one core, on one GPU at most."""
        if not gpus_per_pack:
            return int(self.cpus)
        return min(int(self.cpus), int(self.gpus) * math.floor(1 / gpus_per_pack + 1e-9))


@dataclass(frozen=True)
class Placement:
    """Where and how one pack trains."""

    execution: Execution
    #: The share of a GPU that its trial reserves.
    gpus: float = 0
    #: The most runs in a pack on a GPU.
    pack_size: int | None = None

    def __str__(self) -> str:
        return f"{self.gpus:g} GPU" if self.gpus else "core"

    @property
    def resources(self) -> dict[str, float]:
        """The scheduler leaves a core for each pack on a GPU. If Ray reserved it, packs on cores
        could fill a node and leave its GPU idle."""
        return {"CPU": 0, "GPU": self.gpus} if self.gpus else {"CPU": 1}

    def eager(self) -> Self:
        return replace(self, execution=replace(self.execution, step="torch", compile=False))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls(Execution(**values["execution"]), values["gpus"], values["pack_size"])


@dataclass(frozen=True)
class Hardware:
    """What a launch may use."""

    node_types: tuple[NodeType, ...]
    options: Options
    gpus: int = 0
    gpu_name: str = ""
    #: Of the smallest GPU.
    gpu_bytes: int = 0
    #: Where a pack that reserves a GPU trains: "cpu" if torch finds none there.
    gpu_device: str = "cuda"
    #: Whether several processes may use one GPU, which some sites forbid.
    shareable: bool = True

    @property
    def slots(self) -> int:
        """How many packs can train at once. Each keeps a core busy, on a GPU too."""
        return sum(node.count * int(node.cpus) for node in self.node_types)

    @property
    def least_share(self) -> float:
        """With smaller shares of a GPU, its packs would outnumber its node's cores."""
        if not self.shareable:
            return 1
        return min(1, max(node.gpus / node.cpus for node in self.node_types if node.slots(1)))

    def execution(self, device: str) -> Execution:
        return Execution(device, cast(StepChoice, self.options.step), bool(self.options.compile))

    def without_gpus(self) -> Self:
        """A node with a GPU is then rented for its cores only if there is no other kind."""
        others = [node for node in self.node_types if not (node.gpus and node.dollars_per_hour)]
        suffice = any(node.count * node.slots(0) for node in others)
        return replace(self, gpus=0, node_types=tuple(others) if suffice else self.node_types)

    def allows(self, placement: Placement) -> bool:
        """Whether an earlier launch's placement can stand, with this one's flags."""
        options, execution = self.options, placement.execution
        if placement.gpus and not (self.gpus and execution.device == self.gpu_device):
            return False
        return (
            options.gpus_per_pack in (None, placement.gpus)
            and options.compile in (None, execution.compile)
            and options.step in ("auto", execution.step)
        )

    def __str__(self) -> str:
        cores = counted(self.slots, "core")
        name = f" ({self.gpu_name})" if self.gpu_name else ""
        return f"{counted(self.gpus, 'GPU')}{name} and {cores}" if self.gpus else cores


def choose_hardware(node_types: Sequence[NodeType], options: Options) -> Hardware:
    """A request that no node can meet is refused."""
    share = options.gpus_per_pack or 0
    if not any(node.count * node.slots(share) for node in node_types):
        raise InputError(_refusal(node_types, share))
    hardware = Hardware(tuple(node_types), options)
    with_gpus = sorted((node for node in node_types if node.slots(1)), key=lambda n: not n.count)
    gpus = sum(node.count * node.slots(1) for node in with_gpus)
    if not gpus or options.gpus_per_pack == 0 or options.step == "fused":
        return hardware.without_gpus()
    # A type that only stands in for another has a count of 0, and must hold the packs too.
    sizes = [node.gpu_bytes or gpu_named(node.gpu_name).gigabytes * 10**9 for node in with_gpus]
    return replace(hardware, gpus=gpus, gpu_name=with_gpus[0].gpu_name, gpu_bytes=min(sizes))


def _refusal(node_types: Sequence[NodeType], share: float) -> str:
    offers = "; ".join(
        f"{node.name}: {node.count} with {node.cpus:g} CPUs and {node.gpus:g} GPUs"
        for node in node_types
    )
    need = f"1 CPU and {share:g} GPU" if share else "1 CPU"
    remedy = "Add such a node" + (", or give --gpus-per-pack 0." if share else ".")
    return f"A pack needs {need} on one node, and none has that ({offers or 'no nodes'}). {remedy}"


def this_machine(options: Options) -> NodeType:
    gpus, name, size = 0, "", 0
    if options.gpus_per_pack != 0 and options.step != "fused":
        import torch

        if gpus := torch.cuda.device_count() if torch.cuda.is_available() else 0:
            name = torch.cuda.get_device_name()
            size = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus))
    memory = min([psutil.virtual_memory().total, *_slurm_memory()])
    workers = max(1, memory // _WORKER_BYTES)
    cpus = options.cpus or min(_usable_cpus(), workers)
    return NodeType("this machine", cpus, gpus, 1, name, size)


def _usable_cpus() -> int:
    """The cores that a batch system or a container leaves to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, *_slurm_cpus()]
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(int(quota) // int(period))
    return max(1, min(limits))


def _slurm_cpus() -> list[int]:
    """A site without cgroups leaves it to a job to keep to its allocation."""
    return _numbers("SLURM_CPUS_PER_TASK") or _numbers("SLURM_CPUS_ON_NODE")


def _slurm_memory() -> list[int]:
    per_cpu = [size * cpus for size in _numbers("SLURM_MEM_PER_CPU") for cpus in _slurm_cpus()]
    return [megabytes * 2**20 for megabytes in _numbers("SLURM_MEM_PER_NODE") or per_cpu]


def _numbers(variable: str) -> list[int]:
    """Its value, unless it is unset or 0, by which SLURM means all that there is."""
    value = os.environ.get(variable, "")
    return [int(value)] if value.isdecimal() and int(value) else []
