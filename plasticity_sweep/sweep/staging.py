"""Prepared data travels through the results folder, which every node can reach."""

import shutil
from pathlib import Path

from filelock import FileLock

from plasticity_sweep.data import cache_folder
from plasticity_sweep.data.cache import MANIFEST, open_if_sound
from plasticity_sweep.errors import InputError
from plasticity_sweep.results.storage import Storage, location_under, without_options

#: The part of a results folder that only cluster launches use.
CLUSTER_FOLDER = "cluster"


def staged_location(out: str, fingerprint: str) -> str:
    return location_under(out, f"{CLUSTER_FOLDER}/data/{fingerprint}")


def copy_dataset(source: Storage, target: Storage) -> None:
    """Copy the arrays that `target` lacks, and last the manifest, which marks a whole set."""
    present = target.sizes()
    if MANIFEST in present and not _is_sound_copy(source, target):
        for name in present:
            target.delete(name)
        present = {}
    for name, size in source.sizes().items():
        if name != MANIFEST and present.get(name) != size:
            source.copy_to(name, target)
    source.copy_to(MANIFEST, target)


def _is_sound_copy(source: Storage, target: Storage) -> bool:
    """One content may be prepared in several ways. A copy on S3 is verified by its readers."""
    alike = target.read(MANIFEST) == source.read(MANIFEST)
    return alike and (target.remote or open_if_sound(Path(target.location)) is not None)


def local_folder(location: str | Path) -> Path:
    """A folder on this node with the prepared set at `location`. S3 is read once per node."""
    if not str(location).startswith("s3://"):
        return Path(location)
    folder = cache_folder() / "staged" / without_options(str(location)).rpartition("/")[2]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not open_if_sound(folder):
            _download(str(location), folder)
    return folder


def _download(location: str, folder: Path) -> None:
    staged = Storage(location)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        copy_dataset(staged, Storage(folder))
    except FileNotFoundError:
        raise InputError(f"{location} holds no data. Launch again to send it.") from None
    if not open_if_sound(folder):
        # A launch sends only the arrays that are missing.
        for name in staged.sizes():
            staged.delete(name)
        raise InputError(f"The data at {location} was damaged. Launch again to send it.")
