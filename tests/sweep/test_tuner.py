"""The pieces between Tune and the scheduler, without a cluster."""

import pytest
from ray.exceptions import ActorDiedError, OutOfMemoryError, RayTaskError

from plasticity_sweep.sweep import tuner
from plasticity_sweep.sweep.packs import Report
from plasticity_sweep.sweep.probes import unshared
from plasticity_sweep.sweep.progress import Meter, ProgressView
from plasticity_sweep.sweep.stopping import Stop
from plasticity_sweep.sweep.tuner import PackSource, death_report
from tests.sweep.harness import drive, scheduler_of, sweep_of, write_space


@pytest.fixture
def sweep(tmp_path):
    return sweep_of(write_space(tmp_path), tmp_path / "out")


@pytest.fixture
def source(sweep, monkeypatch):
    monkeypatch.setattr(PackSource, "_trial", lambda *_: object())
    monkeypatch.setattr(tuner.tune, "register_trainable", lambda *_: None)
    return PackSource(Meter(scheduler_of(sweep)), {}, Stop())


@pytest.fixture
def now(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("plasticity_sweep.sweep.progress.time.monotonic", lambda: now[0])
    return now


def test_a_death_is_told_from_an_exception_and_from_a_full_node():
    trace = 'Traceback (most recent call last):\n  File "x.py", line 1\nRuntimeError: CUDA error'
    raised = death_report(RayTaskError("train", trace, RuntimeError(), "ray::x", 1, "node"))
    assert raised.error.splitlines()[-1] == "RuntimeError: CUDA error"
    assert "\x1b" not in raised.error
    assert death_report(ActorDiedError()).error.endswith("Its worker or node died.")
    assert death_report(OutOfMemoryError("killed")).state == "out_of_memory"


def test_no_more_trials_are_made_than_there_are_slots(source):
    assert [source.next_trial() is not None for _ in range(3)] == [True, True, False]


def test_a_late_node_that_does_not_share_storage_stops_the_sweep(source):
    with source.stop.on_faults():
        source.take(source.next_trial(), Report("unshared", error="does not share"))
    assert source.is_finished()
    assert "does not share" in str(source.stop.fault)


def test_a_node_must_see_the_marker_and_the_data(tmp_path):
    shared = str(tmp_path), "marker", [str(tmp_path / "prepared")]
    assert "does not share" in unshared(*shared)
    (tmp_path / "marker").touch()
    assert "cannot see the prepared data" in unshared(*shared)
    (tmp_path / "prepared").mkdir()
    assert unshared(*shared) is None


def test_a_failure_of_tune_is_tried_again_and_never_charged_to_the_packs(source, monkeypatch):
    packs = []

    def fit(source, *_):
        packs.append(source.live[source.next_trial()])
        raise KeyError("an actor")

    monkeypatch.setattr(tuner, "_fit", fit)
    with pytest.raises(KeyError, match="an actor"):
        tuner.run_trials(source, [])
    assert len(packs) == 3
    assert len(set(packs)) == 1
    assert source.scheduler.runs_failed == 0


def test_a_log_shows_runs_done_the_trials_and_the_leader(tmp_path, capsys):
    space = write_space(tmp_path, prune=True)
    sweep = sweep_of(space, tmp_path / "out", ["knob"])
    drive(sweep, slots=1, turns=6)
    meter = Meter(scheduler_of(sweep))
    meter.record(pack := meter.scheduler.next_pack(), Report("training", task=4))
    ProgressView(meter).update()

    log = capsys.readouterr().out
    assert "3/14 runs done" in log
    assert f"training {pack.name}: task 4 of 6" in log
    assert "leader so far in toy/knob: level=2" in log


def test_time_left_follows_the_pace_that_is_seen(sweep, now):
    now[0] = 1.0
    meter = Meter(scheduler_of(sweep, slots=1))
    pack = meter.scheduler.next_pack()
    size = pack.size
    for task in range(6):
        meter.record(pack, Report("training", task, run_tasks=size))
        now[0] += 10 * size * (task < 5)

    run_tasks_left = 19 * 6 - 5 * size
    assert meter.seconds_left() == pytest.approx(10 * run_tasks_left, rel=0.15)


def test_time_left_is_no_less_than_the_slowest_pack_needs(sweep, now):
    meter = Meter(scheduler_of(sweep))
    fast = meter.scheduler.next_pack()
    slow = meter.scheduler.next_pack()
    meter.record(fast, Report("training", 1, run_tasks=fast.size))
    meter.record(slow, Report("training", 1, run_tasks=slow.size))
    now[0] = 60
    meter.record(fast, Report("training", 5, run_tasks=100))
    meter.record(slow, Report("training", 2, run_tasks=slow.size))
    assert meter.seconds_left() == 4 * 60
    assert "about 4 min left" in meter.summary()

    meter.record(slow, Report("error", 2, error="Its worker died."))
    now[0] = 6000
    meter.record(slow, Report("training", 3, run_tasks=slow.size))
    now[0] += 5000
    meter.record(slow, Report("training", 4, run_tasks=slow.size))
    assert meter.training[slow].seconds_left == 2 * 5000


@pytest.mark.parametrize(("lag", "slots"), [(0.5, 2), (60, 2), (0.5, 64)])
def test_tasks_that_take_minutes_give_a_steady_rate_and_time_left(
    sweep, now, monkeypatch, lag, slots
):
    meter = Meter(scheduler_of(sweep, slots))
    packs = [meter.scheduler.next_pack(), meter.scheduler.next_pack()]
    per_round = sum(pack.size for pack in packs)
    for task in range(1, 5):
        for slot, pack in enumerate(packs):
            now[0] = 120 * task + lag * slot
            meter.record(pack, Report("training", task, run_tasks=pack.size, steps=3000))
        if task == 1:
            assert "steps/s" not in meter.summary()
            continue
        estimate, really_left = meter.seconds_left(), 120 * (19 * 6 / per_round - task)
        # The plan, in which these tasks take no time, weighs as 2% of the work.
        seen = (task - 1) * per_round
        assert estimate == pytest.approx(really_left * seen / (seen + 0.02 * 19 * 6), rel=0.01)
        now[0] += 55
        assert meter.seconds_left() == estimate
        assert meter.steps_per_second() == pytest.approx(50)

    monkeypatch.setattr(meter.scheduler, "report", lambda *_: None)
    for slot, pack in enumerate(packs):
        now[0] = 600 + lag * slot
        meter.record(pack, Report("stored", 5, run_tasks=pack.size, steps=3000))
    assert meter.steps_per_second() == pytest.approx(50)

    now[0] += 3600
    assert meter.steps_per_second() < 2
