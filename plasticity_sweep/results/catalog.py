"""Which runs the shards hold. Shards never change, so each is read once and then remembered."""

import json
import logging
import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from plasticity_sweep.contract import Metric
from plasticity_sweep.results import shards
from plasticity_sweep.results.records import StoredRun, score_curve
from plasticity_sweep.results.schema import OUTCOME, filled, stamped
from plasticity_sweep.results.storage import Storage, StorageError

Answer = TypeVar("Answer")

SHARDS = "store/shards"
WEIGHTS = "store/weights"
DAMAGED = "store/damaged"
INDEX = "store/index.parquet"
_INDEX_SCHEMA = OUTCOME.append(pa.field("shard", pa.string()))
_PARALLEL_READS = 16

log = logging.getLogger(__name__)


class DamagedShard(StorageError):
    """A shard that was counted has turned out unreadable, and no longer counts."""


class _Downloads:
    """Local copies of remote shards, in one nameless file that goes when the process does."""

    def __init__(self) -> None:
        self.places: dict[str, tuple[int, int]] = {}
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._end = 0
        self._lock = threading.Lock()

    def read(self, name: str) -> bytes:
        return os.pread(self._file.fileno(), *self.places[name])

    def keep(self, name: str, content: bytes) -> None:
        # On a full disk the shard is simply downloaded again.
        with self._lock, suppress(OSError):
            if os.pwrite(self._file.fileno(), content, self._end) == len(content):
                self.places[name] = len(content), self._end
                self._end += len(content)


class Catalog:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        #: By shard, its runs.
        self.shards: dict[str, list[StoredRun]] = {}
        #: By shard, the names of its curve columns.
        self.columns: dict[str, list[str]] = {}
        self.damaged: set[str] = set()
        #: By name, shards that count already although they are only in memory.
        self.unsaved: dict[str, bytes] = {}
        #: The shards that the stored index lists; None until it has been read.
        self.indexed: set[str] | None = None
        self._scores: dict[tuple[str, Metric], dict[str, float | None]] = {}
        self._hyperparameters: dict[str, dict[str, list[dict[str, Any]]]] = {}
        self._downloads = _Downloads() if storage.remote else None

    def listing(self) -> set[str]:
        """The shards that are not known to be damaged."""
        names = set(self.unsaved)
        for name, size in self.storage.sizes(SHARDS).items():
            stated = shards.stated_size(name)
            if stated == size:
                names.add(name)
            elif stated is not None:
                self._note_damage(name)
        return names - self.damaged

    def update(self) -> dict[str, StoredRun]:
        """Read what is new, and return the copy of each run that counts."""
        names = self.listing()
        if self.indexed is None:
            self.indexed = self._read_index() if names else set()
        for name in self.shards.keys() - names:
            del self.shards[name], self.columns[name]
        new = sorted(names - self.shards.keys())
        for name, decoded in zip(new, self.map(self._read_runs, new), strict=True):
            if decoded is not None:
                self.shards[name], self.columns[name] = decoded

        # Listed only if a run with weights was stored twice, as it is after they were lost.
        weights = cache(partial(self.storage.sizes, WEIGHTS))

        def rank(run: StoredRun) -> tuple[Any, ...]:
            name = shards.weights_name(run.shard, run.run_id)
            return run.rank(bool(run.has_weights) and name in weights())

        best: dict[str, StoredRun] = {}
        for runs in self.shards.values():
            for run in runs:
                if run.run_id not in best or rank(run) < rank(best[run.run_id]):
                    best[run.run_id] = run
        return best

    def score(self, run: StoredRun, metric: Metric) -> float | None:
        """Raises `DamagedShard` if the run's curve cannot be read."""
        key = run.shard, metric
        if key not in self._scores:
            curves = shards.decode_curves(self.content(run.shard))
            self._scores[key] = {each: score_curve(metric, curves[each]) for each in curves}
        return self._scores[key][run.run_id]

    def hyperparameters(self, algorithm: str) -> list[dict[str, Any]]:
        """Those of each stored run of the algorithm. The first call reads every shard."""
        known = self._hyperparameters
        new = sorted(self.shards.keys() - known.keys())
        known.update(zip(new, self.map(self._read_hyperparameters, new), strict=True))
        return [values for shard in list(known.values()) for values in shard.get(algorithm, ())]

    def content(self, name: str) -> bytes:
        if name in self.unsaved:
            return self.unsaved[name]
        if self._downloads and name in self._downloads.places:
            return self._downloads.read(name)
        with suppress(FileNotFoundError):
            content = self.storage.read(f"{SHARDS}/{name}")
            if shards.is_intact(name, content):
                if self._downloads:
                    self._downloads.keep(name, content)
                return content
        self._note_damage(name)
        raise DamagedShard(
            f"The shard {name} in {self.storage.location} is damaged. "
            "Launch again to redo its runs."
        )

    def prefetch(self, names: set[str]) -> None:
        if self._downloads:
            absent = names - self._downloads.places.keys()
            list(self.map(lambda name: len(self.content(name)), absent))

    def map(self, read: Callable[[str], Answer], names: Iterable[str]) -> Iterator[Answer]:
        """`read` over `names`; several at a time on S3, where waiting is most of the cost."""
        if not self.storage.remote:
            yield from map(read, names)
            return
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            yield from pool.map(read, names)

    def set_damaged_aside(self) -> None:
        while self.damaged:
            name = self.damaged.pop()
            with suppress(FileNotFoundError):
                content = self.storage.read(f"{SHARDS}/{name}")
                # A copy that was under way when it was listed may have ended since.
                if not shards.is_intact(name, content):
                    self.storage.write(f"{DAMAGED}/{name}", content)
                    self.storage.delete(f"{SHARDS}/{name}")

    def write_index(self) -> None:
        """Spare the next process from reading these shards."""
        if self.indexed == self.shards.keys():
            return
        runs = [run for name in sorted(self.shards) for run in self.shards[name]]
        arrays = {name: [getattr(run, name) for run in runs] for name in _INDEX_SCHEMA.names}
        table = pa.table(arrays, stamped(_INDEX_SCHEMA))
        columns = pa.array([json.dumps(self.columns[run.shard]) for run in runs], pa.string())
        with self.storage.writing(INDEX) as file:
            pq.write_table(
                table.append_column("columns", columns),
                file,
                compression="zstd",
                write_page_checksum=True,
            )
        self.indexed = set(self.shards)

    def _read_index(self) -> set[str]:
        names = _INDEX_SCHEMA.names
        try:
            content = pa.BufferReader(self.storage.read(INDEX))
            table = pq.ParquetFile(content, page_checksum_verification=True).read()
            table = filled(table, OUTCOME)
            # Equal texts then share one object.
            lists = [_shared(table[name].to_pylist()) for name in ["columns", *names]]
        except (OSError, KeyError, pa.ArrowException):
            return set()  # It is only a cache.
        for columns, *values in zip(*lists, strict=True):
            run = StoredRun(**dict(zip(names, values, strict=True)), scorer=self.score)
            if run.shard not in self.shards:
                self.shards[run.shard], self.columns[run.shard] = [], json.loads(columns)
            self.shards[run.shard].append(run)
        return set(self.shards)

    def _read_runs(self, name: str) -> tuple[list[StoredRun], list[str]] | None:
        try:
            rows, columns = shards.decode_runs(self.content(name), self.storage.location)
        except DamagedShard:
            return None
        return [StoredRun(**row, shard=name, scorer=self.score) for row in rows], columns

    def _read_hyperparameters(self, name: str) -> dict[str, list[dict[str, Any]]]:
        by_algorithm = defaultdict(list)
        with suppress(DamagedShard):
            for ran in filter(None, shards.decode_descriptions(self.content(name)).values()):
                by_algorithm[ran["algorithm"]].append(ran["hyperparameters"])
        return by_algorithm

    def _note_damage(self, name: str) -> None:
        if name not in self.damaged:
            self.damaged.add(name)
            log.warning("The shard %s is damaged. Its runs count as missing, to be redone.", name)


def _shared(values: list[Answer]) -> list[Answer]:
    seen: dict[Answer, Answer] = {}
    return [seen.setdefault(value, value) if isinstance(value, str) else value for value in values]
