import errno
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from plasticity_sweep.engine.memory import is_out_of_memory
from plasticity_sweep.results import StorageError, Store, pack_id
from plasticity_sweep.sweep.outcome import conclude
from plasticity_sweep.sweep.packs import Report
from plasticity_sweep.sweep.scheduler import ATTEMPTS
from plasticity_sweep.sweep.worker import CHECKPOINT_REQUEST, PackWorker
from tests.sweep.harness import (
    assert_identical,
    drive,
    finish,
    give_orders,
    scheduler_of,
    sweep_of,
    tables,
    trained,
    winner,
    write_space,
)


@pytest.fixture
def space(tmp_path, control):
    return write_space(tmp_path, toy={"control": str(control)})


def fill_the_disk(monkeypatch, method):
    """While the `Store`'s method runs."""
    original = getattr(Store, method)

    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def on_a_full_disk(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", no_space)
            return original(*arguments)

    monkeypatch.setattr(Store, method, on_a_full_disk)


def test_a_failing_pack_is_marked_and_retried_by_the_next_launch(tmp_path, space, control, capsys):
    finish(sweep_of(space, tmp_path / "unbroken"))
    sweep = sweep_of(space, tmp_path / "out")
    give_orders(control, broken=3)

    started = drive(sweep)
    assert max(map(started.count, started)) == ATTEMPTS
    assert conclude(sweep) == 1
    assert "ZeroDivisionError: a broken level" in capsys.readouterr().out
    results = tables(sweep)
    failed = results.runs.query("status == 'failed'")
    assert all("toy_plugin.py" in error for error in failed["error"])
    assert (winner(results), winner(results, "idle")) == (None, 1)

    give_orders(control)
    retried = {member.run_id for member in trained(drive(sweep)) if member.stage == "tune"}
    assert retried == set(failed["run_id"])
    assert conclude(sweep) == 0
    assert_identical(tmp_path / "unbroken", tmp_path / "out")


def test_a_pack_that_gets_further_each_time_is_never_given_up(tmp_path, space):
    scheduler = scheduler_of(sweep_of(space, tmp_path / "out", ["knob"]))
    pack = scheduler.next_pack()
    for task in range(1, 2 * ATTEMPTS):
        scheduler.report(pack, Report("training", task, checkpointed_task=task))
        scheduler.report(pack, Report("error", error="preempted"))
        assert scheduler.next_pack() is pack
    assert scheduler.runs_failed == 0


def test_packs_are_split_until_they_fit_and_stay_split(tmp_path, control):
    space = write_space(tmp_path, levels=range(16), toy={"control": str(control), "pack_size": 8})
    give_orders(control, fits=2)
    notices = []
    results = finish(
        sweep_of(space, tmp_path / "unbroken", ["knob"]), slots=1, notify=notices.append
    )

    assert len(notices) == 2, "the other packs of a size that failed are not tried"
    assert "a pack of 8 ran out of memory" in notices[0]
    assert set(results.runs["status"]) == {"completed"}

    sweep = sweep_of(space, tmp_path / "killed", ["knob"])
    drive(sweep, slots=1, turns=10)
    assert max(pack.size for pack in drive(sweep, slots=1)) == 2


def test_a_split_spares_the_checkpoints_of_waiting_packs(tmp_path):
    space = write_space(tmp_path, levels=range(64), toy={"pack_size": 8})
    sweep = sweep_of(space, tmp_path / "out", ["knob"], checkpoint_seconds=0)
    drive(sweep, slots=2, turns=5)
    saved = Store(sweep.out).checkpointed()
    scheduler = scheduler_of(sweep)
    started = [scheduler.next_pack() for _ in range(2)]
    fresh = next(pack for pack in scheduler.queued() if pack.size == started[0].size > 1)
    scheduler.requeue(started[0])
    for _ in range(3):
        scheduler.report(started[1], Report("out_of_memory", error="full"))
        if started[1] in scheduler.queued():
            assert scheduler.next_pack() is started[1]

    assert {pack_id(pack.run_ids) for pack in started} == saved
    assert started[0] in scheduler.queued() and fresh not in scheduler.queued()


def test_a_run_that_fits_nowhere_fails(tmp_path, space, control):
    sweep = sweep_of(space, tmp_path / "out")
    give_orders(control, fits=0)
    runs = finish(sweep).runs
    assert set(runs["status"]) == {"failed"}
    assert all("MemoryError" in error for error in runs["error"])


def test_training_goes_on_when_a_checkpoint_cannot_be_written(tmp_path, space, monkeypatch):
    fill_the_disk(monkeypatch, "save_checkpoint")
    assert finish(sweep_of(space, tmp_path / "out", checkpoint_seconds=0)).complete


def test_a_full_disk_ends_the_sweep_with_a_message_and_loses_nothing(tmp_path, space, monkeypatch):
    sweep = sweep_of(space, tmp_path / "out")
    drive(sweep, turns=20)
    stored = set(Store(sweep.out).stored_runs())
    with monkeypatch.context() as patch:
        fill_the_disk(patch, "write_shard")
        with pytest.raises(StorageError, match="is full"):
            drive(sweep)

    assert stored
    assert not stored & {member.run_id for member in trained(drive(sweep))}
    assert tables(sweep).complete


def test_shards_that_vanish_do_not_make_an_endless_sweep(tmp_path, space, monkeypatch):
    write_shard = Store.write_shard

    def write_and_lose(store, results):
        write_shard(store, results)
        shutil.rmtree(tmp_path / "out/store/shards")

    monkeypatch.setattr(Store, "write_shard", write_and_lose)
    with pytest.raises(StorageError, match="do not appear"):
        drive(sweep_of(space, tmp_path / "out"))


@pytest.mark.parametrize("walk", [{}, {"walk": np.zeros(1)}, {"walk": np.zeros(99)}])
def test_a_checkpoint_that_does_not_fit_starts_over(tmp_path, space, walk):
    finish(sweep_of(space, tmp_path / "unbroken"), slots=1)
    sweep = sweep_of(space, tmp_path / "out", checkpoint_seconds=0)
    (pack,) = drive(sweep, slots=1, turns=2)
    store = Store(sweep.out)
    checkpoint = store.load_checkpoint(pack.run_ids)
    state = {"task": checkpoint.state["task"], **walk}
    store.save_checkpoint(pack.run_ids, replace(checkpoint, state=state))

    retries = []
    finish(sweep, slots=1, notify=retries.append)
    assert not retries
    assert_identical(tmp_path / "unbroken", tmp_path / "out")


def test_a_worker_killed_just_after_each_checkpoint_is_not_given_up(tmp_path, space):
    sweep = sweep_of(space, tmp_path / "out", ["knob"], checkpoint_seconds=0)
    scheduler = scheduler_of(sweep)
    pack = scheduler.next_pack()
    for _ in range(pack.tasks - 1):
        PackWorker(scheduler.config(pack), sweep.space.plugins).advance(0)
        scheduler.report(pack, Report("error", error="killed before its report"))
        assert scheduler.next_pack() is pack
    assert scheduler.runs_failed == 0


def test_each_touch_of_the_request_file_makes_one_checkpoint(tmp_path, space, monkeypatch):
    monkeypatch.setenv(CHECKPOINT_REQUEST, str(tmp_path / "notice"))
    sweep = sweep_of(space, tmp_path / "out")
    scheduler = scheduler_of(sweep)
    worker = PackWorker(scheduler.config(scheduler.next_pack()), sweep.space.plugins)

    assert worker.advance(0).checkpointed_task == 0
    (tmp_path / "notice").touch()
    assert [worker.advance(0).checkpointed_task for _ in range(2)] == [2, 2]
    os.utime(tmp_path / "notice", (1, 1))
    assert worker.advance(0).checkpointed_task == 4


def test_torchs_own_errors_of_memory_are_recognised():
    with pytest.raises(RuntimeError) as refusal:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(refusal.value)
    assert is_out_of_memory(torch.OutOfMemoryError())
    assert not is_out_of_memory(RuntimeError("a plug-in's replay buffer is out of memory"))


def test_a_pack_with_a_checkpoint_is_not_split_by_one_shortage(tmp_path, space, control):
    sweep = sweep_of(space, tmp_path / "out", ["knob"], checkpoint_seconds=0)
    give_orders(control, fits=1)
    notices = []

    def memory_returns(notice):
        notices.append(notice)
        give_orders(control)

    packs = drive(sweep, slots=1, notify=memory_returns)

    assert len(notices) == 1 and "tried again" in notices[0]
    assert packs[0] is packs[1] and packs[0].size > 1


def test_a_launch_clears_the_markers_of_killed_ones(tmp_path, space):
    markers = tmp_path / "out/store/launches"
    markers.mkdir(parents=True)
    for name in ("killed", "live"):
        (markers / name).touch()
    os.utime(markers / "killed", (1, 1))
    finish(sweep_of(space, tmp_path / "out"))
    assert [marker.name for marker in markers.iterdir()] == ["live"]
