"""Compiled kernels, kept between processes.

Numba's own cache is tied to a file's path and notices changes to that one file only, and workers
that start together all compile. Here machine code is named by a hash of everything that it was made
from, and one process compiles while the others wait.
"""

import ctypes
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

import filelock
import llvmlite
import numba
import numpy as np

from plasticity_sweep import atomic, randomness
from plasticity_sweep.data.folders import cache_folder
from plasticity_sweep.kernels import host, numba_private
from plasticity_sweep.kernels.jit import OPTIONS
from plasticity_sweep.kernels.records import Record, numba_type

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_PATIENCE_SECONDS = 600


def _source_digest() -> str:
    # Kernels take constants from `randomness`, and from nowhere else outside this folder.
    files = [*sorted(Path(__file__).parent.glob("*.py")), Path(randomness.__file__)]
    tools = [sys.version, sys.platform, numba.__version__, llvmlite.__version__]
    target = [host.NAME, host.FEATURES, host.OPTIMISATION]
    parts = [*(file.read_bytes() for file in files), *tools, *target]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


# Taken at import, so that it describes the code in memory even if the files are edited later.
_DIGEST = _source_digest()


class Kernel:
    """Machine code for a function. Calling it releases the interpreter's lock."""

    def __init__(self, library: Any, symbol: str, arguments: int, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._library = library
        prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)
        #: Takes each argument as an integer or an address.
        self.unchecked = prototype(numba_private.address_in(library, symbol))

    def __call__(self, *records: Record) -> None:
        for words in self.arguments(*records):
            self.unchecked(*words)

    def arguments(self, *records: Record) -> list[list[int]]:
        """What `unchecked` takes for each run. Keep the records for as long as these."""
        if any(record.precisions - {self._dtype} for record in records):
            raise TypeError(f"This kernel takes real numbers as {self._dtype} only.")
        return np.stack(np.broadcast_arrays(*(each.addresses for each in records)), 1).tolist()


@cache
def compiled(function: Callable[..., None], dtype: np.dtype) -> Kernel:
    """`function` in the given precision. It takes records, their kinds of array, or integers."""
    real = numba.from_dtype(dtype)
    hints = get_type_hints(function, include_extras=True)
    arguments = [numba_type(hint, real) for name, hint in hints.items() if name != "return"]
    folder = _kernel_folder()
    path = folder / f"{function.__name__}-{real}-{_DIGEST}" if folder else None
    with ExitStack() as stack:
        code = _read(path)
        if path and not code:
            # A lock that cannot be had costs only time: files appear whole or not at all.
            with suppress(OSError, NotImplementedError):
                stack.enter_context(filelock.FileLock(f"{path}.lock", timeout=_PATIENCE_SECONDS))
            code = _read(path)
        if code:
            stored, symbol = pickle.loads(code)
            library = numba_private.restored(stored)
        else:
            made: Any = numba.cfunc(numba.void(*arguments), **OPTIONS)(function)
            library, symbol = numba_private.library_of(made), made.native_name
            _write(path, pickle.dumps((numba_private.serialized(library), symbol)))
    return Kernel(library, symbol, len(arguments), dtype)


def _kernel_folder() -> Path | None:
    """The user's cache, or else a private temporary folder. With neither, nothing is kept."""
    with suppress(OSError, RuntimeError):
        return _writable(cache_folder() / "kernels")
    with suppress(OSError, AttributeError):
        folder = _writable(Path(tempfile.gettempdir()) / f"plasticity_sweep-kernels-{os.getuid()}")
        # What is found there will be run, and anyone could have made the folder.
        status = folder.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return folder
    return None


def _writable(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def _read(path: Path | None) -> bytes | None:
    """The file's code, unless it is missing or damaged."""
    with suppress(OSError):
        content = path.read_bytes() if path else b""
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(code).digest():
            return code
    return None


def _write(path: Path | None, code: bytes) -> None:
    if path:
        with suppress(OSError), atomic.replacing(path) as file:
            file.write(hashlib.sha256(code).digest() + code)
