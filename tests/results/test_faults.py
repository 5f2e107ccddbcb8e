import errno
import json
import os
import pickle
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from plasticity_sweep import InputError, load_results
from plasticity_sweep.results import Checkpoint, Manifest, RunResult, Store, pack_id, refresh
from plasticity_sweep.results.curves import ShardCurves
from tests.results.folders import cell, finished, result, started, tune

PACK = ("snr/0.1/t0", "snr/0.1/t1")


def checkpoint(value=1.0):
    state = {"layer/0.weight": np.full((2, 3), value, np.float32), "step": np.array(7)}
    return Checkpoint(state, {"loss": np.array([[value, np.nan]])}, {"seconds": value})


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def flip_a_bit(path, position=200):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("damage", [truncate, flip_a_bit])
def test_a_damaged_shard_is_set_aside_and_redone(tmp_path, caplog, damage, indexed):
    store, manifest = finished(tmp_path)
    if indexed:
        refresh(store, manifest)
    (shard,) = tmp_path.glob(f"store/shards/{pack_id(PACK)}-*")
    damage(shard)

    store = Store(tmp_path)
    assert len(refresh(store, manifest).runs) == 4
    assert set(PACK).isdisjoint(store.stored_runs()) and len(store.stored_runs()) == 6
    assert shard.name in caplog.text and (tmp_path / "store/damaged" / shard.name).exists()

    store.write_shard([result(run_id, 1.1) for run_id in PACK])
    assert refresh(store, manifest).complete


@pytest.mark.parametrize("name", ["index.parquet", "manifest.json", "format.json"])
def test_damage_to_the_bookkeeping_loses_no_run(tmp_path, name):
    store, manifest = finished(tmp_path)
    refresh(store, manifest)
    truncate(tmp_path / "store" / name)
    assert load_results(tmp_path).complete
    assert refresh(*started(tmp_path)).complete


def test_a_checkpoint_comes_back_exactly_and_goes_when_its_pack_ends(tmp_path):
    store, _ = started(tmp_path)
    assert store.load_checkpoint(PACK) is None
    store.save_checkpoint(PACK, checkpoint(1.0))
    store.save_checkpoint(PACK, checkpoint(2.0))
    loaded = store.load_checkpoint(PACK)
    for part in ("state", "rows"):
        for key, array in getattr(checkpoint(2.0), part).items():
            np.testing.assert_array_equal(getattr(loaded, part)[key], array, strict=True)
    assert loaded.notes == {"seconds": 2.0}
    assert store.load_checkpoint(PACK[::-1]) is None

    store.write_shard([RunResult(run_id, "failed") for run_id in PACK])
    store.tidy()
    assert store.checkpointed() == {pack_id(PACK)}
    store.write_shard([result(run_id) for run_id in PACK])
    assert not list(tmp_path.glob("store/checkpoints/*"))


def test_no_damage_to_a_checkpoint_passes_unnoticed(tmp_path):
    store, _ = started(tmp_path)
    store.save_checkpoint(PACK, checkpoint())
    (path,) = tmp_path.glob("store/checkpoints/*")
    whole = path.read_bytes()
    for position in range(0, len(whole), 7):
        path.write_bytes(whole[:position])
        assert store.load_checkpoint(PACK) is None
        path.write_bytes(whole)
        flip_a_bit(path, position)
        if loaded := store.load_checkpoint(PACK):  # A zip has bytes that mean nothing.
            np.testing.assert_equal(vars(loaded), vars(checkpoint()))


def test_tidying_removes_only_what_kills_left(tmp_path):
    store, _ = finished(tmp_path)
    store.save_packs([PACK[::-1], ("unfinished",)])
    for pack in (PACK, PACK[::-1], ("unfinished",)):
        store.save_checkpoint(pack, checkpoint())
    old, live = (tmp_path / f"store/shards/.{name}.partial" for name in ("old", "live"))
    old.touch()
    live.touch()
    os.utime(old, (0, 0))
    store.tidy()
    assert store.checkpointed() == {pack_id(["unfinished"])}
    assert live.exists() and not old.exists()


def test_packs_are_remembered_latest_first(tmp_path):
    store, _ = started(tmp_path)
    store.save_packs([("a", "b"), ("c",)])
    store.save_packs([("d",), ("c",)])
    assert Store(tmp_path).packs() == [("d",), ("c",), ("a", "b")]
    truncate(max(tmp_path.glob("store/packs/*")))
    assert Store(tmp_path).packs() == [("a", "b"), ("c",)]


def test_a_full_disk_gets_a_clear_message_and_loses_nothing(tmp_path, monkeypatch):
    store, manifest = finished(tmp_path)
    refresh(store, manifest)
    store.save_checkpoint(["next"], checkpoint())
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for action in (
        lambda: store.write_shard([result("next")]),
        lambda: store.save_checkpoint(["next"], checkpoint(2.0)),
        lambda: refresh(Store(tmp_path), manifest),
    ):
        with pytest.raises(InputError, match="is full. Free some space"):
            action()
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_write_that_the_system_cuts_short_leaves_the_old_file(tmp_path):
    store, manifest = finished(tmp_path)
    refresh(store, manifest)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(InputError, match="File too large"):
            refresh(Store(tmp_path), manifest)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert len(pd.read_parquet(tmp_path / "curves.parquet")) == 80


def test_an_out_that_cannot_be_written_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    for out in (tmp_path / "file", tmp_path / "file/below", tmp_path / ("long" * 100)):
        with pytest.raises(InputError, match="(?i)give a(nother)? folder"):
            Store(out).create()


def test_a_launch_does_not_overwrite_tables_whose_shards_are_elsewhere(tmp_path):
    refresh(*finished(tmp_path))
    (tmp_path / "store").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="would overwrite"):
        Store(tmp_path).create()


def test_a_users_own_files_in_the_folder_are_safe(tmp_path):
    for name in ("space.yaml", "summary.parquet"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        Store(tmp_path).create()
    (tmp_path / "summary.parquet").unlink()
    refresh(*finished(tmp_path))
    assert (tmp_path / "space.yaml").read_text() == "mine"
    assert (tmp_path / "resolved_space.yaml").read_text() == "algorithms: {snr: {}}\n"


def test_reading_creates_nothing_and_a_relative_path_survives_a_change_of_folder(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    store = Store("my results")
    assert (store.stored_runs(), store.packs(), store.read_manifest()) == ({}, [], None)
    assert not list(tmp_path.iterdir())
    monkeypatch.chdir(Path(__file__).parent)
    pickle.loads(pickle.dumps(store)).write_shard([result("a")])
    assert list(Store(tmp_path / "my results").stored_runs()) == ["a"]


def test_launches_that_share_a_folder_leave_it_whole(tmp_path):
    cells = [cell(name) for name in "abc"]

    def launch(order):
        store, manifest = started(tmp_path, *cells)
        for planned in cells[::order]:
            store.save_checkpoint(planned.configs[0].tune_runs, checkpoint())
            tune(store, planned)
            store.write_shard([result(run, 2.0 + order) for run in planned.configs[1].final_runs])
            refresh(store, manifest)
            assert len(load_results(tmp_path).cells) == 3

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(launch, (1, -1)))
    results = load_results(tmp_path)
    assert results.complete and results.runs["run_id"].is_unique and len(results.runs) == 24
    means = results.curves.groupby("run_id", sort=False)["loss"].mean()
    assert means.tolist() == pytest.approx(results.runs["mean_loss"].tolist())


def test_a_slow_refresh_does_not_undo_a_later_one(tmp_path, monkeypatch):
    store, manifest = started(tmp_path)
    write = ShardCurves.write

    def overtaken(self, file, state):
        monkeypatch.undo()
        refresh(*finished(tmp_path))
        write(self, file, state)

    monkeypatch.setattr(ShardCurves, "write", overtaken)
    refresh(store, manifest)
    assert len(pd.read_parquet(tmp_path / "runs.parquet")) == 8
    assert len(pd.read_parquet(tmp_path / "curves.parquet")) == 80


def test_nor_does_it_undo_a_space_that_came_and_went_while_it_wrote(tmp_path, monkeypatch):
    store, manifest = finished(tmp_path)
    write = ShardCurves.write

    def overtaken(self, file, state):
        monkeypatch.undo()
        refresh(*started(tmp_path, cell("other")))
        write(self, file, state)

    monkeypatch.setattr(ShardCurves, "write", overtaken)
    assert refresh(store, manifest).complete
    assert pd.read_parquet(tmp_path / "cells.parquet")["cell_id"].tolist() == ["other"]
    assert pd.read_parquet(tmp_path / "curves.parquet").empty


def test_the_files_follow_the_space_last_launched(tmp_path):
    store, manifest = finished(tmp_path)
    later = Manifest((cell("other"),))
    store.write_manifest(later)
    refresh(Store(tmp_path), later)
    assert refresh(store, manifest).complete
    assert pd.read_parquet(tmp_path / "cells.parquet")["cell_id"].tolist() == ["other"]


def test_a_manifest_comes_back_equal_and_passes_over_later_keys(tmp_path):
    store, manifest = started(tmp_path)
    path = tmp_path / "store/manifest.json"
    assert store.read_manifest() == manifest
    values = json.loads(path.read_text())
    del values["checksum"]
    values["cells"][0]["new"] = 1
    path.write_text(json.dumps(values))
    assert store.read_manifest() == manifest


def test_the_markers_of_killed_launches_are_removed(tmp_path):
    store, _ = started(tmp_path)
    with store.marker() as live:
        killed = tmp_path / "store/launches/killed"
        killed.touch()
        os.utime(killed, (0, 0))
        store.tidy()
        assert list(killed.parent.iterdir()) == [tmp_path / live]
    assert not list(killed.parent.iterdir())


def test_a_pack_keeps_its_latest_placement(tmp_path):
    store, _ = started(tmp_path)
    store.save_packs([("a",), ("b",)], placement={"gpus": 1})
    store.save_packs([("b",)], placement={"gpus": 0})
    store.save_packs([("a",), ("c",)])
    assert Store(tmp_path).placements() == {("a",): {"gpus": 1}, ("b",): {"gpus": 0}}
