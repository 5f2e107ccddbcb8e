"""What the driver finds out about the cluster before it trains."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, WorkerCrashedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from plasticity_sweep.errors import InputError
from plasticity_sweep.results import Storage, Store
from plasticity_sweep.sweep.environment import restore_home
from plasticity_sweep.sweep.first_gpu import GpuReport, as_found, inspect_gpu
from plasticity_sweep.sweep.hardware import Hardware, NodeType
from plasticity_sweep.sweep.request import Sweep
from plasticity_sweep.sweep.stopping import Stop
from plasticity_sweep.wording import duration, say

#: Seconds without a free slot before the wait is first reported.
PATIENCE = 60.0
_ACCELERATOR = "accelerator_type:"


def unshared(out: str, marker: str, data_folders: Sequence[str]) -> str | None:
    """What this node cannot see: the file that the driver has just written, or the data."""
    node = f"The node {ray.util.get_node_ip_address()}"
    if not Storage(out).exists(marker):
        return (
            f"{node} does not share {out} with the head, so its results would be lost. "
            "Give an s3:// address, or a folder that every node mounts, as --out."
        )
    for folder in data_folders:
        if not Path(folder).is_dir():
            return (
                f"{node} cannot see the prepared data in {folder}. "
                "Set PLASTICITY_CACHE to a folder that every node mounts."
            )
    return None


class WaitWatch:
    """Says so, ever less often, while no pack can be placed."""

    def __init__(self, hardware: Hardware) -> None:
        self._need = "a GPU" if hardware.gpus else "a CPU"
        self._since, self._limit = time.monotonic(), PATIENCE

    def note(self, waiting: bool) -> None:
        waited = time.monotonic() - self._since
        if not waiting:
            self._since, self._limit = time.monotonic(), PATIENCE
        elif waited >= self._limit:
            self._limit = waited + min(waited, 10 * PATIENCE)
            say(
                f"Waiting {duration(waited)} so far for a node with {self._need} free. Machines "
                "may be starting, in use, or out of stock or quota."
            )


def live_nodes() -> dict[str, NodeType]:
    """By Ray's id of the node."""
    return {
        node["NodeID"]: NodeType(
            node["NodeManagerAddress"],
            node["Resources"].get("CPU", 0),
            node["Resources"].get("GPU", 0),
            gpu_name=" ".join(
                key.removeprefix(_ACCELERATOR) for key in node["Resources"] if _ACCELERATOR in key
            ),
        )
        for node in ray.nodes()
        if node["Alive"]
    }


@contextmanager
def shared_storage(sweep: Sweep, hardware: Hardware) -> Iterator[dict[str, Any]]:
    """Refuse storage that a live node does not share.

    Yields the arguments of `unshared`, with which later nodes check for themselves.
    """
    locations = {data.location for cell in sweep.cells if (data := sweep.data_of(cell))}
    folders = sorted(place for place in locations if not place.startswith("s3://"))
    with Store(sweep.out).marker() as marker:
        shared = {"out": sweep.out, "marker": marker, "data_folders": folders}
        here = ray.get_runtime_context().get_node_id()
        checks = [
            _unshared_there.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)
            ).remote(shared)
            for node_id, node in live_nodes().items()
            if node_id != here and (node.slots(0) or (node.gpus and hardware.gpus))
        ]
        for check in checks:
            with suppress(RayError):  # A node that has just died trains nothing.
                if reason := ray.get(check):
                    raise InputError(reason)
        yield shared


def measure_gpu(hardware: Hardware, stop: Stop | None = None) -> Hardware:
    """As its first GPU is found to be. It waits for the cluster to start one if need be."""
    if not hardware.gpus:
        return hardware
    probe: Any = _inspect_there.options(num_gpus=hardware.least_share).remote()
    watch = WaitWatch(hardware)
    while not ray.wait([probe], timeout=1)[0]:
        if stop and stop.requested:
            ray.cancel(probe)
            return hardware
        watch.note(waiting=True)
    try:
        return as_found(hardware, ray.get(probe))
    except WorkerCrashedError:
        return as_found(hardware, GpuReport(hardware.gpu_name, 0, "its process died every time"))


@ray.remote(num_cpus=0)
def _unshared_there(shared: dict[str, Any]) -> str | None:
    restore_home()
    try:
        return unshared(**shared)
    except InputError as error:
        return f"On the node {ray.util.get_node_ip_address()}: {error}"


# Its process ends with the call, which frees the memory of its CUDA context.
@ray.remote(num_cpus=1, max_calls=1, max_retries=10)
def _inspect_there() -> GpuReport | None:
    restore_home()
    return inspect_gpu()
