"""How this machine reaches a sweep's results folder: directly, or through a copy kept by rsync."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from plasticity_sweep.cluster.ssh import Ssh
from plasticity_sweep.results import Storage
from plasticity_sweep.results.catalog import SHARDS, WEIGHTS
from plasticity_sweep.sweep.event_files import TENSORBOARD
from plasticity_sweep.sweep.staging import CLUSTER_FOLDER, copy_dataset

JOBS = f"{CLUSTER_FOLDER}/jobs"
HEAD_LOGS = f"{CLUSTER_FOLDER}/logs"
#: Files here never change, so two copies of a results folder merge without loss.
_IMMUTABLE = (SHARDS, "store/packs", WEIGHTS, "plugins", JOBS, HEAD_LOGS)
_LEFT_BEHIND = (f"/{CLUSTER_FOLDER}/data/", "/store/checkpoints/", f"/{TENSORBOARD}/", "*.partial")
_PARALLEL_COPIES = 8


class Transfer(ABC):
    #: The results folder as the nodes name it, and as this machine reads it.
    out: str
    readable: str
    #: Where the results end up on this machine.
    home: Path
    #: Whether `out` is `home` itself. Equal paths on two machines are not.
    in_place = False

    @abstractmethod
    def refresh(self) -> None:
        """Bring `readable` up to date."""

    @abstractmethod
    def publish(self) -> None:
        """Let the nodes see the finished work and the job files in `readable`."""

    @abstractmethod
    def send(self, folder: Path, location: str) -> None:
        """Copy a prepared data set to `location`, below `out`."""

    @abstractmethod
    def fetch(self) -> None:
        """Copy all but the checkpoints and the data home."""

    @abstractmethod
    def fetch_curves(self) -> None:
        """Copy TensorBoard's files home. A pack that resumes replaces those of its runs."""


class Direct(Transfer):
    """S3, or a folder that this machine shares with the nodes."""

    def __init__(self, out: str, home: Path) -> None:
        self.out = self.readable = out
        self.home = home
        self.in_place = out == str(home)

    def refresh(self) -> None:
        pass

    def publish(self) -> None:
        _copy_missing(Storage(self.home), Storage(self.out), [WEIGHTS, SHARDS])

    def send(self, folder: Path, location: str) -> None:
        copy_dataset(Storage(folder), Storage(location))

    def fetch(self) -> None:
        source, target = Storage(self.out), Storage(self.home)
        _copy_missing(source, target, _IMMUTABLE)
        # The tables come last, so that they never describe runs that the copy lacks.
        for folder in ("store", ""):
            for name in source.sizes(folder):
                source.copy_to(f"{folder}/{name}".lstrip("/"), target)
        self.fetch_curves()

    def fetch_curves(self) -> None:
        if self.in_place:
            return
        source, target = Storage(self.out), Storage(self.home)
        names = source.sizes(TENSORBOARD, recursive=True)
        runs = set(map(posixpath.dirname, names))
        for name in target.sizes(TENSORBOARD, recursive=True).keys() - names.keys():
            if posixpath.dirname(name) in runs:
                target.delete(f"{TENSORBOARD}/{name}")
        with suppress(FileNotFoundError):  # It was replaced just now.
            _copy_missing(source, target, [TENSORBOARD])


class Mirrored(Transfer):
    """A folder on a lab's machines."""

    def __init__(self, ssh: Ssh, out: str, home: Path) -> None:
        self._ssh = ssh
        self.out = out
        self.readable = str(home)
        self.home = home

    def refresh(self) -> None:
        self._ssh.pull(self.out, self.home, [f"--exclude={name}" for name in _LEFT_BEHIND])

    def publish(self) -> None:
        wanted = ["/store/", "/store/format.json", f"/{CLUSTER_FOLDER}/"]
        wanted += [f"/{folder}/***" for folder in _IMMUTABLE]
        filters = ["--exclude=*.partial", *(f"--include={name}" for name in wanted), "--exclude=*"]
        self._ssh.push(self.home, self.out, ["--ignore-existing", *filters])

    def send(self, folder: Path, location: str) -> None:
        self._ssh.push(folder, location, ["--checksum"])

    def fetch(self) -> None:
        self.refresh()
        self.fetch_curves()

    def fetch_curves(self) -> None:
        # TensorBoard keeps a file open, so it must grow in place. Runs that only we have stay.
        filters = ["--filter=protect */", f"--include=/{TENSORBOARD}/***", "--exclude=*"]
        self._ssh.pull(self.out, self.home, ["--append", "--delete", *filters])


def _copy_missing(source: Storage, target: Storage, folders: Sequence[str]) -> None:
    """Of two copies of such a file, the shorter was cut off."""
    missing = []
    for folder in folders:
        present, sizes = (each.sizes(folder, recursive=True) for each in (target, source))
        missing += [f"{folder}/{name}" for name in sizes if present.get(name, -1) < sizes[name]]
    with ThreadPoolExecutor(_PARALLEL_COPIES) as pool:
        list(pool.map(lambda name: source.copy_to(name, target), missing))
