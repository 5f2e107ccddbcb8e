"""A results folder as a launch and its workers use it.

Every file is written whole or not at all, and whatever cannot be derived again is named by its
content. So any number of writers may share a folder, without locks.
"""

import json
import logging
import operator
import os
import re
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from plasticity_sweep.errors import InputError
from plasticity_sweep.results import checkpoints, shards
from plasticity_sweep.results.catalog import SHARDS, WEIGHTS, Catalog
from plasticity_sweep.results.manifest import Manifest
from plasticity_sweep.results.records import Checkpoint, RunResult, StoredRun, pack_id
from plasticity_sweep.results.schema import DERIVED_FILES, FORMAT_VERSION, check_version, digest
from plasticity_sweep.results.starts import Share, Wanted, cut_starts
from plasticity_sweep.results.storage import ABANDONED_SECONDS, Storage, StorageError

MANIFEST = "store/manifest.json"
SPACE = "resolved_space.yaml"
_LAST_LAUNCHED = "store/launched.json"
_FORMAT = "store/format.json"
_PACKS = "store/packs"
_CHECKPOINTS = "store/checkpoints"
_MARKERS = "store/launches"
_UNREADABLE = (ValueError, KeyError, TypeError, AttributeError)

log = logging.getLogger(__name__)


class Store:
    """Making one touches nothing. A pack is given as its run ids, in order."""

    def __init__(self, location: str | os.PathLike[str] | Storage) -> None:
        self.storage = location if isinstance(location, Storage) else Storage(location)
        self.location = self.storage.location
        self.catalog = Catalog(self.storage)
        #: The state for which this process last wrote the derived files.
        self.refreshed: str | None = None
        self._pack_files: dict[str, dict[tuple[str, ...], Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.storage,)

    def create(self) -> None:
        """Make the folder if need be, and raise `InputError` unless it can take results."""
        self.check_format()
        # Listed first, since a launch beside this one may write the format and then the tables.
        tables = self.storage.sizes().keys() & set(DERIVED_FILES)
        if tables and not self.storage.exists(_FORMAT) and not self.catalog.listing():
            raise InputError(
                f"{self.location} holds result tables without the shards that they came from, and "
                "a launch would overwrite them. Give the original folder, or a new one, as --out."
            )
        self.storage.write(_FORMAT, json.dumps({"format_version": FORMAT_VERSION}).encode())

    def check_format(self) -> None:
        if isinstance(version := self._read_record(_FORMAT).get("format_version"), int):
            check_version(version, self.location)

    def write_manifest(self, manifest: Manifest) -> None:
        """Make this the space that the tables describe. A launch does so once, as it starts."""
        launched = {"space_id": manifest.space_id, "name": manifest.name}
        self._write_if_changed(_LAST_LAUNCHED, json.dumps(launched).encode())
        self.update_manifest(manifest)
        for name, text in manifest.files.items():
            if not re.fullmatch(r"plugins(/(?!\.\.)[^/]+)+", name):
                raise InputError(f"The space {manifest.name} names {name}, outside plugins/.")
            self._write_if_changed(name, text.encode())
        self._write_if_changed(SPACE, manifest.space.encode())

    def update_manifest(self, manifest: Manifest) -> Manifest:
        """Record a search's further proposals, unless another space has been launched since.

        Returns `manifest`, joined with what other launches of the same space have proposed.
        """
        self.save_starts()
        if self.superseded_by(manifest) is not None:
            return manifest
        stored = self.read_manifest()
        if stored and stored.space_id == manifest.space_id:
            manifest = manifest.joined(stored)
        self._write_if_changed(MANIFEST, manifest.encode())
        return manifest

    def read_manifest(self) -> Manifest | None:
        """None also if it is damaged: the next launch writes it anew."""
        try:
            return Manifest.decode(self.storage.read(MANIFEST), self.location)
        except InputError:
            raise
        except FileNotFoundError:
            return None
        except _UNREADABLE:
            log.warning("%s in %s is damaged, and is not used.", MANIFEST, self.location)
            return None

    def last_launched(self) -> str | None:
        """The `space_id` of the space launched last, if that is recorded."""
        return self._read_record(_LAST_LAUNCHED).get("space_id")

    def superseded_by(self, manifest: Manifest) -> str | None:
        """The name of another space, if one has been launched on the folder after this one."""
        launched = self._read_record(_LAST_LAUNCHED)
        ours = launched.get("space_id") in (None, manifest.space_id)
        return None if ours else launched.get("name", "")

    def stored_runs(self) -> dict[str, StoredRun]:
        """Every run in the folder, of whichever space, by id. It writes nothing."""
        if not self.catalog.shards:
            self.check_format()
        return self.catalog.update()

    def supply_starts(
        self, wanted: Wanted, share: Share = operator.truediv
    ) -> dict[str, StoredRun]:
        """Those of the wanted runs that are the start of a longer stored run.

        They count as stored from now on, and are written by `save_starts`.
        """
        if not (results := cut_starts(wanted, self.catalog, share)):
            return {}
        name, content = shards.encode(results)
        self.catalog.unsaved[name] = content
        stored = self.stored_runs()
        return {result.run_id: stored[result.run_id] for result in results}

    def save_starts(self) -> None:
        for name, content in list(self.catalog.unsaved.items()):
            self.storage.write(f"{SHARDS}/{name}", content)
            self.catalog.unsaved.pop(name, None)

    def save_packs(self, packs: Iterable[Sequence[str]], placement: Any = None) -> None:
        """Record these packs, and a JSON value for where they train, before they start."""
        if members := [list(pack) for pack in packs]:
            record = {"format_version": FORMAT_VERSION, "packs": members, "placement": placement}
            content = json.dumps(record).encode()
            self.storage.write(f"{_PACKS}/{time.time_ns():020d}-{digest(content)}.json", content)

    def packs(self) -> list[tuple[str, ...]]:
        """Every pack ever recorded, finished or not, the latest first."""
        return list(dict.fromkeys(pack for record in self._pack_records() for pack in record))

    def placements(self) -> dict[tuple[str, ...], Any]:
        """By pack, the placement last recorded for it, if any was."""
        records = reversed(self._pack_records())
        return {pack: at for record in records for pack, at in record.items() if at is not None}

    def write_shard(self, results: Sequence[RunResult]) -> None:
        """Store a pack's runs, given in its order. Its checkpoint goes, unless a run failed."""
        name, content = shards.encode(results)
        for result in results:
            if result.weights is not None:
                weights = f"{WEIGHTS}/{shards.weights_name(name, result.run_id)}"
                with self.storage.writing(weights) as file:
                    checkpoints.write(Checkpoint(result.weights, {}), file)
        self.storage.write(f"{SHARDS}/{name}", content)
        if all(result.status != "failed" for result in results):
            self.drop_checkpoint([result.run_id for result in results])

    def weighted(self) -> set[str]:
        """The ids of the runs whose weights are kept."""
        files = self.storage.sizes(WEIGHTS)
        runs = self.stored_runs().values()
        return {run.run_id for run in runs if shards.weights_name(run.shard, run.run_id) in files}

    def load_weights(self, shard: str, run_id: str) -> Mapping[str, np.ndarray] | None:
        """None if they were not kept, or are damaged."""
        saved = self._read_arrays(f"{WEIGHTS}/{shards.weights_name(shard, run_id)}")
        return saved.state if saved else None

    def save_checkpoint(self, pack: Sequence[str], checkpoint: Checkpoint) -> None:
        with self.storage.writing(_checkpoint_name(pack_id(pack))) as file:
            checkpoints.write(checkpoint, file)

    def load_checkpoint(self, pack: Sequence[str]) -> Checkpoint | None:
        """None if there is none, or if it is damaged."""
        return self._read_arrays(_checkpoint_name(pack_id(pack)))

    def drop_checkpoint(self, pack: Sequence[str]) -> None:
        self.storage.delete(_checkpoint_name(pack_id(pack)))

    def checkpointed(self) -> set[str]:
        """The `pack_id` of each pack that has a checkpoint."""
        return {name.removesuffix(".zip") for name in self.storage.sizes(_CHECKPOINTS)}

    @contextmanager
    def marker(self) -> Iterator[str]:
        """The name of a file that exists during the block, by which a node can tell this folder."""
        name = f"{_MARKERS}/{uuid.uuid4().hex}"
        ended = threading.Event()

        def keep_recent() -> None:
            # `tidy` takes an old marker for a killed launch's.
            while not ended.wait(ABANDONED_SECONDS / 10):
                with suppress(StorageError):
                    self.storage.write(name, b"")

        self.storage.write(name, b"")
        thread = threading.Thread(target=keep_recent, daemon=True)
        thread.start()
        try:
            yield name
        finally:
            ended.set()
            thread.join()
            with suppress(StorageError):
                self.storage.delete(name)

    def tidy(self) -> None:
        """Remove what kills leave: partial files, markers, and checkpoints of finished runs."""
        for folder in ("", "store", SHARDS, WEIGHTS, _PACKS, _CHECKPOINTS):
            self.storage.drop_abandoned(folder)
        self.storage.drop_abandoned(_MARKERS, suffix="")
        if not (checkpointed := self.checkpointed()):
            return
        stored = self.stored_runs()
        members = {pack_id(pack): pack for pack in self.packs()}
        for name, runs in self.catalog.shards.items():
            members[shards.pack_of(name)] = tuple(run.run_id for run in runs)
        for pack in checkpointed & members.keys():
            if all(run_id in stored and stored[run_id].finished for run_id in members[pack]):
                self.drop_checkpoint(members[pack])

    def _read_record(self, name: str) -> dict[str, Any]:
        """Empty if it is missing or damaged."""
        try:
            return json.loads(self.storage.read(name))
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError):
            return {}

    def _write_if_changed(self, name: str, content: bytes) -> None:
        with suppress(FileNotFoundError):
            if self.storage.read(name) == content:
                return
        self.storage.write(name, content)

    def _read_arrays(self, name: str) -> Checkpoint | None:
        try:
            with self.storage.open(name) as file:
                return checkpoints.read(file)
        except FileNotFoundError:
            return None

    def _pack_records(self) -> list[dict[tuple[str, ...], Any]]:
        """Each file's packs with their placement, the latest file first."""
        new = [name for name in self.storage.sizes(_PACKS) if name not in self._pack_files]
        self._pack_files.update(zip(new, self.catalog.map(self._read_packs, new), strict=True))
        return [self._pack_files[name] for name in sorted(self._pack_files, reverse=True)]

    def _read_packs(self, name: str) -> dict[tuple[str, ...], Any]:
        with suppress(FileNotFoundError):
            content = self.storage.read(f"{_PACKS}/{name}")
            if name.endswith(f"-{digest(content)}.json"):
                record = json.loads(content)
                return dict.fromkeys(map(tuple, record["packs"]), record.get("placement"))
        return {}


def _checkpoint_name(pack: str) -> str:
    return f"{_CHECKPOINTS}/{pack}.zip"
