"""Writing and reading the derived Parquet files."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from plasticity_sweep.errors import InputError
from plasticity_sweep.results import shards
from plasticity_sweep.results.catalog import Catalog, DamagedShard
from plasticity_sweep.results.curves import FileCurves, ShardCurves
from plasticity_sweep.results.frames import Results
from plasticity_sweep.results.manifest import CHECKSUM, Manifest, PlannedCell
from plasticity_sweep.results.records import StoredRun
from plasticity_sweep.results.schema import (
    CURVES_FILE,
    DERIVED_FILES,
    TABLES,
    check_version,
    filled,
    stamped,
)
from plasticity_sweep.results.selection import select
from plasticity_sweep.results.storage import Storage
from plasticity_sweep.results.store import MANIFEST, Store
from plasticity_sweep.results.tables import Derived, derive, state_of

#: A launch beside this one may store runs for as long as this one rewrites the tables.
_MOST_PASSES = 3
_REMEDY = "Launch the space again to write it anew: no finished run is lost."

log = logging.getLogger(__name__)


def refresh(store: Store, manifest: Manifest) -> Results:
    """Bring the derived files up to date with the shards, and return what they hold.

    If another space has been launched on the folder meanwhile, the files are left to that launch.
    """
    storage, wrote = store.storage, False
    for _ in range(_MOST_PASSES):
        manifest = store.update_manifest(manifest)
        derived = derive(manifest, store.catalog)
        if store.superseded_by(manifest) is not None:
            # That launch may have ended while these files were being written over its own.
            if wrote and (later := store.read_manifest()):
                refresh(store, later)
            break
        if derived.state != store.refreshed or derived.state != _written_state(storage):
            derived = _write(store, manifest, derived)
            store.refreshed, wrote = derived.state, True
        # Another launch's newer files must not stay replaced by these.
        if derived.state == state_of(storage.read(MANIFEST), store.catalog.listing()):
            break
    store.catalog.set_damaged_aside()
    store.catalog.write_index()
    return Results(store.location, manifest.name, derived.tables, derived.curves)


def load_results(path: str | os.PathLike[str]) -> Results:
    """The results in a folder or under s3://, finished or not. Nothing is written.

    The derived Parquet files are enough. Where the shards are there too and have moved on, as
    they do while a sweep runs, the tables are derived afresh.
    """
    store = Store(path)
    storage = store.storage
    sizes = storage.sizes()
    store.check_format()
    tables = {name: table for name in TABLES if (table := _read_table(storage, name)) is not None}
    whole = len(tables) == len(TABLES)
    shard_names = store.catalog.listing()
    content = None
    with suppress(FileNotFoundError):
        content = storage.read(MANIFEST)

    current = whole and all(
        _metadata(table, "state") == state_of(content or b"", shard_names)
        and _metadata(table, "curves_size") == str(sizes.get(CURVES_FILE))
        for table in tables.values()
    )
    if current or (whole and not shard_names):
        runs = tables["runs"]
        curves = FileCurves(storage, _metadata(runs, "state"), runs["run_id"].to_pylist())
        return Results(store.location, _metadata(runs, "space"), tables, curves)
    if manifest := trusted_manifest(store):
        derived = derive(manifest, store.catalog)
        return Results(store.location, manifest.name, derived.tables, derived.curves)
    if whole:
        return _without_manifest(store, tables)
    if shard_names or content is not None:
        raise InputError(
            f"{MANIFEST} in {store.location} is missing or damaged, and so are the tables. "
            f"{_REMEDY}"
        )
    raise _no_results(storage, sizes, unread=[name for name in TABLES if name not in tables])


def trusted_manifest(store: Store) -> Manifest | None:
    """The stored manifest, unless it is missing or damaged.

    One without a checksum is held to the tables, which name what they were derived from, and
    where those are behind, to what its winners' shards say that they ran.
    """
    if (manifest := store.read_manifest()) is None:
        return None
    content = store.storage.read(MANIFEST)
    if content.startswith(f'{{"{CHECKSUM}"'.encode()):
        return manifest
    stored = store.catalog.update()
    shard_names = set(store.catalog.shards)
    written = _written_state(store.storage)
    if written is not None and shard_names == store.catalog.indexed:
        return manifest if state_of(content, shard_names) == written else None
    return manifest if all(_winner_ran(c, stored, store.catalog) for c in manifest.cells) else None


def _winner_ran(cell: PlannedCell, stored: Mapping[str, StoredRun], catalog: Catalog) -> bool:
    """False only if a stored run of the cell's winner describes itself otherwise."""
    if (winner := select(cell, stored).winner) is None:
        return True
    planned = {"algorithm": cell.algorithm, "optimizer": cell.optimizer, **winner.hyperparameters}
    for run_id in filter(stored.__contains__, winner.tune_runs + winner.final_runs):
        with suppress(DamagedShard):
            ran = shards.decode_descriptions(catalog.content(stored[run_id].shard))[run_id]
            ran |= ran.get("hyperparameters", {})
            return all(ran.get(key, value) == value for key, value in planned.items())
    return True


def _without_manifest(store: Store, tables: dict[str, pa.Table]) -> Results:
    """The tables as they were last written, with a warning."""
    runs = tables["runs"]
    name = _metadata(runs, "space")
    latest = store.last_launched() == _metadata(runs, "space_id")
    doubt = "may lack the latest runs" if latest else "may not be the space launched last"
    warning = (
        f"{MANIFEST} in {store.location} is missing or damaged. These are the tables as last "
        f"written, for the space '{name}', which {doubt}. {_REMEDY}"
    )
    log.warning("%s", warning)
    store.catalog.update()
    listed = dict.fromkeys(zip(runs["run_id"].to_pylist(), runs["shard"].to_pylist(), strict=True))
    copies = {
        (run.run_id, run.shard): run for held in store.catalog.shards.values() for run in held
    }
    curves = ShardCurves(store.catalog, {key[0]: copies[key] for key in listed if key in copies})
    return Results(store.location, name, tables, curves, warnings=[warning], latest=latest)


def _write(store: Store, manifest: Manifest, derived: Derived) -> Derived:
    """Write the files, and return what they hold: less than `derived`, if a shard is damaged."""
    while True:
        try:
            with store.storage.writing(CURVES_FILE) as file:
                derived.curves.write(file, derived.state)
        except DamagedShard:
            derived = derive(manifest, store.catalog)
        else:
            _write_tables(store.storage, manifest, derived)
            return derived


def _write_tables(storage: Storage, manifest: Manifest, derived: Derived) -> None:
    metadata = {
        "state": derived.state,
        "space": manifest.name,
        "space_id": manifest.space_id,
        "curves_size": str(storage.sizes().get(CURVES_FILE)),
    }
    for name, table in derived.tables.items():
        schema = stamped(table.schema, **metadata)
        with storage.writing(f"{name}.parquet") as file:
            pq.write_table(table.cast(schema), file, compression="zstd", write_page_checksum=True)


def _read_table(storage: Storage, name: str) -> pa.Table | None:
    """None if it is missing, damaged or not one of ours."""
    try:
        content = pa.BufferReader(storage.read(f"{name}.parquet"))
        table = pq.ParquetFile(content, page_checksum_verification=True).read()
    except (OSError, pa.ArrowException):
        return None
    if not (version := _metadata(table, "format_version")):
        return None
    check_version(version, storage.location)
    return filled(table, TABLES[name])


def _metadata(table: pa.Table, key: str) -> str:
    return (table.schema.metadata or {}).get(key.encode(), b"").decode()


def _written_state(storage: Storage) -> str | None:
    table = _read_table(storage, "cells")
    return None if table is None else _metadata(table, "state")


def _no_results(storage: Storage, sizes: dict[str, int], unread: list[str]) -> InputError:
    if sizes.keys() & set(DERIVED_FILES):
        names = ", ".join(f"{name}.parquet" for name in unread)
        return InputError(
            f"{storage.location} has no readable {names}. Copy the Parquet files again, or launch "
            "again on the original folder to write them anew."
        )
    state = "holds no results" if storage.exists("") else "does not exist"
    return InputError(
        f"{storage.location} {state}. Give the folder that a launch had as its --out, "
        "such as results/quick."
    )
