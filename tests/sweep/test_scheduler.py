import json
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import optuna
import pytest

from plasticity_sweep import cli, run_sweep
from plasticity_sweep.data import Availability
from plasticity_sweep.results import Store, load_results
from plasticity_sweep.sweep.hardware import NodeType
from plasticity_sweep.sweep.outcome import write_tables
from plasticity_sweep.sweep.plan import make_plan
from plasticity_sweep.sweep.running import run_packs, train_in_process
from plasticity_sweep.sweep.state import SweepState
from plasticity_sweep.sweep.stopping import Stop
from tests.sweep.harness import (
    PLUGIN,
    assert_identical,
    begun,
    drive,
    finish,
    read_log,
    scheduler_of,
    sweep_of,
    tables,
    trained,
    winner,
    write_space,
)


def test_the_best_configuration_is_relaunched_on_fresh_seeds(tmp_path):
    results = finish(sweep_of(write_space(tmp_path), tmp_path / "out"))

    runs = results.runs.query("algorithm == 'knob'")
    tune, final = runs.query("stage == 'tune'"), runs.query("stage == 'final'")
    assert winner(results) == 2
    assert (len(tune), len(final)) == (12, 2)
    assert {json.loads(values)["level"] for values in final["hyperparameters"]} == {2}
    assert not set(tune["seed"]) & set(final["seed"])
    assert set(runs["step"]) == {"numpy"}
    assert results.complete


def test_the_order_of_arrival_changes_nothing(tmp_path):
    space = write_space(tmp_path, toy={"noise": 3})
    for order in (1, 2):
        finish(sweep_of(space, tmp_path / str(order)), order=order)
    assert_identical(tmp_path / "1", tmp_path / "2")


@pytest.mark.parametrize("turns", [0, 3, 14, 29, 38])
@pytest.mark.parametrize("checkpoint_seconds", [0, 180])
def test_a_killed_launch_ends_as_an_unbroken_one(tmp_path, turns, checkpoint_seconds):
    space = write_space(tmp_path, levels=range(5))
    finish(sweep_of(space, tmp_path / "unbroken"), slots=3)
    sweep = sweep_of(space, tmp_path / "killed", checkpoint_seconds=checkpoint_seconds)

    drive(sweep, slots=3, turns=turns)
    assert not tables(sweep).complete
    # One slot would make larger packs, had the folder not been sized for three.
    finish(sweep, slots=1, order=5)

    assert_identical(tmp_path / "unbroken", tmp_path / "killed")
    assert not Store(sweep.out).checkpointed()


def test_a_resumed_pack_repeats_no_task(tmp_path, control):
    space = write_space(tmp_path, toy={"control": str(control)})
    sweep = sweep_of(space, tmp_path / "out", checkpoint_seconds=0)
    drive(sweep, turns=7)
    assert Store(sweep.out).checkpointed()
    drive(sweep)

    tasks = [(*run, entry["task"]) for entry in read_log(control) for run in entry["runs"]]
    assert len(tasks) == (12 + 2 + 3 + 2) * 5


def test_a_truncated_checkpoint_is_trained_again(tmp_path):
    space = write_space(tmp_path)
    finish(sweep_of(space, tmp_path / "unbroken"))
    sweep = sweep_of(space, tmp_path / "out", checkpoint_seconds=0)
    drive(sweep, turns=5)
    files = list((tmp_path / "out").rglob("*.zip"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:100])

    finish(sweep)
    assert_identical(tmp_path / "unbroken", tmp_path / "out")


def test_only_what_is_missing_is_trained(tmp_path):
    def launch(**space):
        members = trained(drive(sweep_of(write_space(tmp_path, **space), tmp_path / "out")))
        return sorted((m.stage, m.algorithm.level, m.seed) for m in members)

    launch(levels=[0, 1])
    assert launch(levels=[0, 1]) == []
    assert launch(levels=[0, 1, 9]) == [("tune", 9, seed) for seed in range(3)]
    better = launch(levels=[0, 1, 2, 9])
    assert [run[:2] for run in better] == [("final", 2)] * 2 + [("tune", 2)] * 3
    more_seeds = launch(levels=[0, 1, 2, 9], seeds={"tune": 4, "final": 2})
    assert more_seeds == [("tune", level, 3) for level in (0, 1, 1, 2, 9)]


def test_an_incomplete_grid_has_no_winner(tmp_path):
    sweep = sweep_of(write_space(tmp_path), tmp_path / "out", algorithms=["knob"])
    started = drive(sweep, slots=1, turns=12)

    assert {pack.stage for pack in started} == {"tune"}
    results = tables(sweep)
    assert len(results.runs) > 0
    assert winner(results) is None


def test_a_diverged_seed_cannot_win_and_spares_its_pack_mates(tmp_path):
    results = finish(sweep_of(write_space(tmp_path, toy={"unstable": 2}), tmp_path / "out"))

    diverged = results.runs.query("status == 'diverged'")
    assert diverged[["seed", "tasks_done"]].to_numpy().tolist() == [[1, 3]]
    assert (results.runs["status"] == "completed").sum() == len(results.runs) - 1
    assert winner(results) in (1, 3)


def test_a_cell_in_which_all_diverge_is_finished_without_final_runs(tmp_path):
    sweep = sweep_of(write_space(tmp_path, levels=[2], toy={"unstable": 2}), tmp_path / "out")
    results = finish(sweep)

    assert set(results.runs.query("algorithm == 'knob'")["stage"]) == {"tune"}
    assert results.complete
    assert drive(sweep) == []


def test_final_runs_do_not_wait_for_other_cells(tmp_path):
    sweep = sweep_of(write_space(tmp_path, levels=range(60)), tmp_path / "out")
    scheduler = scheduler_of(sweep)
    drive(sweep_of(write_space(tmp_path, levels=range(60)), tmp_path / "out", ["idle"]), turns=18)

    assert {pack.stage for pack in scheduler.queued()} == {"tune"}
    stages = [pack.stage for pack in drive(sweep)]
    assert "final" in stages[:5]


def test_tune_fraction_shortens_tuning_runs_only(tmp_path):
    results = finish(sweep_of(write_space(tmp_path, tune_fraction=0.4), tmp_path / "out"))
    lengths = results.runs.groupby("stage")["tasks_done"].unique().map(list).to_dict()
    assert lengths == {"tune": [3], "final": [6]}


def test_without_tuning_seeds_the_one_configuration_runs(tmp_path):
    space = write_space(tmp_path, levels=[1], seeds={"tune": 0, "final": 2})
    results = finish(sweep_of(space, tmp_path / "out"))
    assert list(results.runs["stage"]) == ["final"] * 4
    assert results.complete


def test_runs_that_cells_share_are_trained_once(tmp_path):
    # Both lengths tune on two tasks.
    space = write_space(tmp_path, toy={"tasks": [3, 4]}, tune_fraction=0.5)
    sweep = sweep_of(space, tmp_path / "out")
    run_ids = [member.run_id for member in trained(drive(sweep))]

    assert len(run_ids) == len(set(run_ids)) == 15 + 8
    assert tables(sweep).complete


def test_a_filtered_launch_keeps_other_cells_in_the_tables(tmp_path):
    space = write_space(tmp_path)
    finish(sweep_of(space, tmp_path / "out", ["idle"]))
    sweep = sweep_of(space, tmp_path / "out", ["knob"])

    assert {pack.cell.algorithm for pack in drive(sweep)} == {"knob"}
    assert tables(sweep).complete


def test_an_interrupted_search_tries_what_an_unbroken_one_does(tmp_path):
    space = searched_space(tmp_path)
    unbroken = finish(sweep_of(space, tmp_path / "unbroken"))
    sweep = sweep_of(space, tmp_path / "killed")
    drive(sweep, turns=42)
    assert len(load_results(sweep.out).runs) > 16
    finish(sweep, order=1)

    assert unbroken.runs["config_id"].nunique() == 18
    assert winner(unbroken) == pytest.approx(2, abs=0.6)
    assert_identical(tmp_path / "unbroken", tmp_path / "killed")


def searched_space(folder, **keys):
    algorithms = {"knob": {"level": {"low": 0, "high": 8}}}
    seeds = {"tune": 2, "final": 2}
    return write_space(folder, algorithms=algorithms, trials=18, seeds=seeds, **keys)


@contextmanager
def another_processor():
    """Where Optuna's proposals have other last bits."""
    sampler = optuna.samplers.TPESampler
    one, several = sampler.sample_independent, sampler.sample_relative
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampler, "sample_independent", lambda *a: one(*a) * (1 + 2e-15))
        patch.setattr(
            sampler,
            "sample_relative",
            lambda *a: {key: value * (1 + 2e-15) for key, value in several(*a).items()},
        )
        yield


@pytest.mark.parametrize("turns", [42, None])
def test_a_search_goes_on_on_another_processor(tmp_path, turns):
    sweep = sweep_of(searched_space(tmp_path), tmp_path / "out")
    drive(sweep, turns=turns)
    before = set(Store(sweep.out).stored_runs())
    (tmp_path / "out" / "store" / "manifest.json").unlink()

    with another_processor():
        results = finish(sweep)

    assert len(before) > 8
    assert before <= set(results.runs["run_id"])
    assert len(Store(sweep.out).stored_runs()) == len(results.runs) == 18 * 2 + 2


def test_a_launch_on_another_processor_follows_a_search_that_ends_beside_it(tmp_path):
    sweep = sweep_of(searched_space(tmp_path), tmp_path / "out")
    with another_processor():
        beside = begun(sweep)
    finish(sweep)
    with another_processor():
        assert write_tables(beside).complete


def test_a_shorter_search_on_another_processor_starts_from_the_stored_runs(tmp_path):
    finish(sweep_of(searched_space(tmp_path), tmp_path / "out"))
    shorter = sweep_of(searched_space(tmp_path, toy={"tasks": 5}), tmp_path / "out")
    with another_processor():
        (tracker,) = begun(shorter).trackers.values()
    assert len(tracker.configs) > 8


def test_one_search_from_two_processors_merges(tmp_path):
    space = searched_space(tmp_path)
    here = finish(sweep_of(space, tmp_path / "a"))
    with another_processor():
        there = finish(sweep_of(space, tmp_path / "b"))
    assert set(here.runs["run_id"]) != set(there.runs["run_id"])

    folders = [str(tmp_path / name) for name in "ab"]
    assert cli.main(["merge", *folders, "--out", str(tmp_path / "c")]) == 0
    assert load_results(tmp_path / "c").complete


def test_a_finished_search_is_replayed_from_the_index(tmp_path, monkeypatch):
    sweep = sweep_of(searched_space(tmp_path), tmp_path / "out")
    finish(sweep)
    monkeypatch.delattr("plasticity_sweep.results.shards.decode_descriptions")
    (tracker,) = SweepState(sweep).trackers.values()
    assert tracker.selection.winner


def test_a_network_on_real_digits_resumes_bit_for_bit(tmp_path):
    problem = {"data": "mnist_sample", "examples": 32, "tasks": 3, "width": 9}
    space = tmp_path / "digits.yaml"
    keys = {
        "seeds": {"tune": 2, "final": 2},
        "optimizers": ["adam"],
        "problems": {"permuted_mnist": problem},
        "algorithms": {"cbp": {"rate": [0.01, 0.1]}},
    }
    space.write_text(json.dumps(keys))
    results = finish(sweep_of(space, tmp_path / "unbroken", step="torch"), slots=1)
    sweep = sweep_of(space, tmp_path / "killed", step="torch", checkpoint_seconds=0)
    drive(sweep, slots=1, turns=2)
    finish(sweep, slots=1)

    assert set(results.runs["step"]) == {"torch"}
    assert_identical(tmp_path / "unbroken", tmp_path / "killed")


def test_finished_cells_stay_in_the_tables_where_their_data_is_absent(tmp_path):
    space = write_space(tmp_path, toy={"data": "mnist:mnist_sample"})
    sweep = sweep_of(space, tmp_path / "out")
    before = finish(sweep).summary

    after = finish(without_data(sweep))

    assert after.complete
    assert after.summary.equals(before)


def test_a_launch_replays_a_search_once(tmp_path, monkeypatch):
    algorithms = {"knob": {"level": {"low": 0, "high": 8}}}
    keys = {"algorithms": algorithms, "seeds": {"tune": 1, "final": 1}, "toy": {"tasks": 1}}
    asked, ask = [], optuna.Study.ask
    monkeypatch.setattr(optuna.Study, "ask", lambda *given: asked.append(1) or ask(*given))
    for trials in (24, 40):
        asked.clear()
        space = write_space(tmp_path, trials=trials, **keys)
        assert run_sweep(space, out=tmp_path / "out", in_process=True) == 0
        assert len(asked) == trials


def test_editing_a_plug_in_undoes_a_cell_whose_data_is_absent(tmp_path):
    plugin = Path(shutil.copy(PLUGIN, tmp_path))
    space = write_space(tmp_path, toy={"data": "mnist:mnist_sample"}, plugins=[str(plugin)])
    assert finish(sweep_of(space, tmp_path / "out")).complete
    plugin.write_text(plugin.read_text().replace("1e-13", "1e-3"))

    after = finish(without_data(sweep_of(space, tmp_path / "out")))

    assert set(after.cells["status"]) == {"incomplete"}
    assert after.summary["mean"].isna().all()


def without_data(sweep):
    absent = dict.fromkeys(sweep.data, Availability("missing", "not on this machine"))
    return replace(sweep, data={}, absent=absent)


@pytest.mark.parametrize("trials", [9, 12])
def test_so_does_asking_for_more_trials(tmp_path, trials):
    keys = {"algorithms": {"knob": {"level": {"low": 0, "high": 8}}}}
    keys |= {"seeds": {"tune": 1, "final": 1}, "toy": {"data": "mnist:mnist_sample", "tasks": 1}}
    assert finish(sweep_of(write_space(tmp_path, trials=9, **keys), tmp_path / "out")).complete
    sweep = sweep_of(write_space(tmp_path, trials=trials, **keys), tmp_path / "out")
    assert finish(without_data(sweep)).complete == (trials == 9)


@pytest.mark.parametrize("level", [1.0, 5.0])
def test_and_so_does_damage_to_a_manifest_without_a_checksum(tmp_path, level):
    space = write_space(tmp_path, levels=[1], toy={"data": "mnist:mnist_sample"})
    sweep = sweep_of(space, tmp_path / "out")
    finish(sweep)
    (tmp_path / "out/cells.parquet").unlink()
    path = tmp_path / "out/store/manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["checksum"]
    manifest["cells"][0]["configs"][0]["hyperparameters"]["level"] = level
    path.write_text(json.dumps(manifest))
    assert finish(without_data(sweep)).complete == (level == 1)


def test_the_space_launched_last_keeps_the_tables_and_the_other_is_told(tmp_path, capsys):
    first = scheduler_of(sweep_of(write_space(tmp_path), tmp_path / "out"))
    later = write_space(tmp_path, levels=[7]).rename(tmp_path / "later.yaml")
    finish(sweep_of(later, tmp_path / "out"))

    assert run_packs(first.state, first.hardware, Stop(), train_in_process) == 0
    assert "Another space, later, was launched on this folder" in capsys.readouterr().out
    assert load_results(tmp_path / "out").name == "later"


@pytest.mark.parametrize("tune_fraction", [1, 0.5])
def test_stored_runs_supply_their_starts(tmp_path, tune_fraction):
    toy = {"pack_size": 1, "unstable": 3}
    finish(sweep_of(write_space(tmp_path, toy=toy | {"tasks": 9}), tmp_path / "out", ["knob"]))
    space = write_space(tmp_path, toy=toy | {"tasks": 4}, tune_fraction=tune_fraction)
    files = set((tmp_path / "out").rglob("*"))
    sweep = sweep_of(space, tmp_path / "out")

    assert make_plan(sweep, [NodeType("test", 1)]).missing_runs == 5
    assert set((tmp_path / "out").rglob("*")) == files
    assert {pack.cell.algorithm for pack in drive(sweep)} == {"idle"}
    tables(sweep)
    finish(sweep_of(space, tmp_path / "fresh"))
    assert_identical(tmp_path / "fresh", tmp_path / "out")
