"""Decoded sets as raw arrays that all processes of a machine map into the same memory.

An entry is written under a lock and another name, and renamed once it is whole and on disk.
"""

import hashlib
import json
import math
import mmap
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from plasticity_sweep.data import checksums
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.data.folders import cache_folder
from plasticity_sweep.data.progress import announce
from plasticity_sweep.data.sources import Source, reading
from plasticity_sweep.errors import InputError

#: Raised whenever a reader would store anything else for the same files.
FORMAT = 4
MANIFEST = "dataset.json"


class Writer:
    """Stores arrays piece by piece, so that no set has to fit in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.layouts: dict[str, dict[str, Any]] = {}

    def append(self, **pieces: np.ndarray) -> None:
        """Extend each named array along its first axis."""
        for name, piece in pieces.items():
            empty = {"dtype": piece.dtype.str, "shape": [0, *piece.shape[1:]]}
            self.layouts.setdefault(name, empty)["shape"][0] += len(piece)
            with (self.folder / f"{name}.bin").open("ab") as file:
                file.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)


def fingerprint(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def open_dataset(folder: Path | str) -> Dataset:
    """Verify and map a prepared set. It may have been moved, or copied to another machine."""
    folder = Path(folder).resolve()
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format"] != FORMAT:
            raise ValueError("another version of the package wrote it")
        arrays = {
            name: _map(folder / f"{name}.bin", np.dtype(layout["dtype"]), layout["shape"])
            for name, layout in manifest["arrays"].items()
        }
        expected = manifest.pop("checksum")
        if not checksums.matches(expected, manifest, _array_files(folder, arrays)):
            raise ValueError("its content has changed since it was prepared")
        return Dataset(folder=folder, arrays=arrays, **manifest["dataset"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not a whole prepared data set ({error}). Launch again to prepare it."
        ) from None


def open_if_sound(folder: Path) -> Dataset | None:
    try:
        return open_dataset(folder)
    except InputError:
        return None


def gather(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A copy of `array[rows]` that leaves none of a mapped set resident in this process."""
    taken = array[rows]
    if isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)
    return taken


def cached(kind: str, source: Source) -> Dataset:
    """The source's entry, which is decoded first unless a sound one exists."""
    from filelock import FileLock

    entry = _entry(kind, source)
    if dataset := open_if_sound(entry):
        return dataset
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            return open_if_sound(entry) or _build(entry, kind, source)
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache {entry.parent} ({error.strerror}). "
            "Make room there, or set PLASTICITY_CACHE to another folder."
        ) from None


def _entry(kind: str, source: Source) -> Path:
    digest = hashlib.sha256(ascii((FORMAT, str(source.path))).encode())
    for path in source.files:
        with reading(path):
            status = path.stat()
        # The change time also tells of an edit that kept the size and the modification time.
        stamp = (str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        digest.update(ascii(stamp).encode())
    return cache_folder() / "prepared" / f"{kind}-{digest.hexdigest()[:16]}"


def _build(entry: Path, kind: str, source: Source) -> Dataset:
    reason = "again, since its prepared copy is damaged" if entry.exists() else "for its first use"
    announce(f"Preparing {source.path} {reason}.")
    partial = entry.with_suffix(".partial")
    for leftover in (entry, partial):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir()
    try:
        _write(partial, source)
        if _entry(kind, source) != entry:
            raise InputError(f"{source.path} changed while it was being read. Try again.")
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return open_dataset(entry)


def _write(folder: Path, source: Source) -> None:
    writer = Writer(folder)
    decoded = source.decode(writer)
    dataset = {
        "name": decoded.name or f"custom:{source.path.name}",
        "fingerprint": decoded.fingerprint,
        "official": decoded.official,
        "origin": str(source.path),
    }
    manifest = {"format": FORMAT, "dataset": dataset, "arrays": writer.layouts}
    manifest["checksum"] = checksums.checksum(manifest, _array_files(folder, writer.layouts))
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    for path in folder.iterdir():
        with path.open("ab") as file:
            os.fsync(file.fileno())


def _array_files(folder: Path, names: Iterable[str]) -> list[Path]:
    return [folder / f"{name}.bin" for name in names]


def _map(path: Path, dtype: np.dtype, shape: list[int]) -> np.ndarray:
    if dtype.hasobject or path.stat().st_size != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{path.name} is not what {MANIFEST} describes")
    with path.open("rb") as file:
        return np.ndarray(shape, dtype, buffer=mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
