"""The processor that Numba compiles for, and memory that suits it."""

import math

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import DTypeLike

from plasticity_sweep.kernels.numba_private import configured, detected_features

#: NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override what is detected.
NAME: str = configured("CPU_NAME") or llvm.get_host_cpu_name()
FEATURES: str = (
    detected_features() if configured("CPU_FEATURES") is None else configured("CPU_FEATURES")
)
OPTIMISATION = repr(configured("OPT"))

#: Otherwise sixteen registers of 32 bytes: AVX2's, or pairs of NEON's thirty-two.
AVX512 = "+avx512f" in FEATURES.split(",")
REGISTER_BYTES = 64 if AVX512 else 32
LINE_BYTES = 64


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(shape: tuple[int, ...], dtype: DTypeLike, boundary: int = LINE_BYTES) -> np.ndarray:
    """Zeros, whose address is a multiple of `boundary`."""
    used = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(used + boundary, np.uint8)
    return block[-block.ctypes.data % boundary :][:used].view(dtype).reshape(shape)
