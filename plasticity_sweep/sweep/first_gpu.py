"""The first GPU that a launch gets is checked and measured before any other is asked for."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace

from plasticity_sweep.errors import InputError
from plasticity_sweep.sweep.hardware import Hardware
from plasticity_sweep.wording import say


@dataclass(frozen=True)
class GpuReport:
    name: str
    free_bytes: int
    #: How training there goes wrong, if it does.
    fault: str | None
    shareable: bool = True


def inspect_gpu() -> GpuReport | None:
    """Of this process's GPU; None if torch finds none."""
    import torch

    from plasticity_sweep.gpu_check.agreement import first_contact

    if not torch.cuda.is_available():
        return None
    free_bytes, _ = torch.cuda.mem_get_info()
    return GpuReport(torch.cuda.get_device_name(), free_bytes, first_contact("cuda"), _shareable())


def _shareable() -> bool:
    """In its exclusive compute mode, a GPU refuses a second process."""
    query = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        return "Exclusive" not in subprocess.check_output(query, text=True, timeout=60)
    return True


def as_found(hardware: Hardware, report: GpuReport | None) -> Hardware:
    """Raises `InputError` if the GPUs are not fit to train on."""
    if report is None:
        if os.environ.get("PLASTICITY_REQUIRE_GPU") == "1":
            raise InputError(
                "Ray counts GPUs, but torch finds no CUDA device there. Give those nodes a driver "
                "that suits this torch, or give --gpus-per-pack 0 to train on their CPUs."
            )
        say(
            "Warning: Ray counts GPUs, but torch finds no CUDA device there, so packs will train "
            "on those nodes' CPUs. Check their driver with nvidia-smi."
        )
        return replace(hardware, gpu_device="cpu")
    if report.fault:
        raise InputError(
            f"The first GPU ({report.name}) failed its check, so nothing was trained: "
            f"{report.fault}. `plasticity-sweep check-gpu` on that node tells more, and "
            "--gpus-per-pack 0 trains on CPUs."
        )
    # Where the sizes of the node types were only assumed, this one's is the better guess.
    known = [node.gpu_bytes for node in hardware.node_types if node.gpu_bytes]
    return replace(
        hardware,
        gpu_name=report.name,
        shareable=report.shareable,
        gpu_bytes=min([report.free_bytes, *known]),
    )
