"""Whole launches without Ray: debugging, weights, live curves, shards and the time limit."""

import os
import shutil
import sys
from bdb import BdbQuit
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from plasticity_sweep import InputError, load_results, run_sweep, train
from plasticity_sweep.results import Store
from plasticity_sweep.space import load_space
from plasticity_sweep.sweep.hardware import NodeType, this_machine
from plasticity_sweep.sweep.options import Options
from plasticity_sweep.sweep.outcome import conclude
from plasticity_sweep.sweep.plan import make_plan
from plasticity_sweep.sweep.running import run_packs, train_in_process
from plasticity_sweep.sweep.sharding import estimated_seconds, share_out
from plasticity_sweep.sweep.stopping import Stop
from plasticity_sweep.sweep.worker import PackWorker
from tests.results.folders import result
from tests.sweep.harness import (
    PLUGIN,
    assert_identical,
    drive,
    finish,
    give_orders,
    logged_curves,
    read_log,
    scheduler_of,
    sweep_of,
    trained,
    winner,
    write_space,
)


def test_a_breakpoint_opens_the_debugger_in_the_plug_in(tmp_path, control, monkeypatch):
    space = write_space(tmp_path, toy={"control": str(control)})
    give_orders(control, chatty=True)
    places = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: places.append(sys._getframe(1).f_code))
    assert run_sweep(space, out="here", in_process=True, cpus=2) == 0

    assert {place.co_name for place in places} == {"_obey"}
    give_orders(control)
    finish(sweep_of(space, tmp_path / "driven"))
    assert_identical("here", "driven")


def test_quitting_the_debugger_ends_the_launch_and_fails_no_run(tmp_path, control, monkeypatch):
    def quit_debugger():
        raise BdbQuit

    give_orders(control, chatty=True)
    monkeypatch.setattr(sys, "breakpointhook", quit_debugger)
    with pytest.raises(KeyboardInterrupt):
        run_sweep(write_space(tmp_path, toy={"control": str(control)}), out="out", in_process=True)
    assert not Store("out").stored_runs()


def test_callbacks_are_checked():
    with pytest.raises(InputError, match="not an instance of a Tune Callback"):
        run_sweep("quick", callbacks=[print])
    with pytest.raises(InputError, match="callbacks is for a launch on this machine"):
        run_sweep("quick", callbacks=[print], cluster="aws")


def test_weights_are_kept_even_for_runs_that_were_stored_without():
    problem = {"data": "mnist_sample", "examples": 32, "tasks": 2, "width": 9}
    space = {"seeds": {"tune": 1, "final": 2}, "problems": {"permuted_mnist": problem}}
    space |= {"optimizers": ["sgd"], "algorithms": ["l2"]}
    shards = []
    for save_weights in (False, True, True):
        assert run_sweep(space, out="out", in_process=True, save_weights=save_weights) == 0
        shards.append(len(Store("out").catalog.listing()))
    assert shards[0] < shards[1] == shards[2]

    results = load_results("out")
    finals = results.runs.query("stage == 'final'")
    again = train("permuted_mnist", "l2", {"seeds": list(finals["seed"]), "problem": problem})
    for run_id, model in zip(finals["run_id"], again.models, strict=True):
        kept = results.model(run_id).state_dict()
        torch.testing.assert_close(kept, model.state_dict(), rtol=0, atol=0)


def test_lost_weights_count_again_as_soon_as_their_run_is_stored_again(tmp_path):
    store = Store(tmp_path)
    store.create()
    for seconds in range(8):
        shutil.rmtree(tmp_path / "store/weights", ignore_errors=True)
        assert not store.weighted()
        store.write_shard([replace(result("run"), seconds=seconds, weights={"w": [seconds]})])
        assert store.weighted() == {"run"}
        assert store.stored_runs()["run"].seconds == seconds


def test_a_problem_with_its_own_trainer_is_planned_with_the_optimizers_name(tmp_path):
    plugin = tmp_path / "rated.py"
    text = PLUGIN.read_text().replace(
        'name = "toy"', 'name = "toy"\n    learning_rates = {"sgd": 1}'
    )
    refusal = '        if execution.step == "fused":'
    plugin.write_text(text.replace(refusal, f'        assert optimizer == "sgd"\n{refusal}'))
    sweep = sweep_of(write_space(tmp_path, plugins=[str(plugin)]), tmp_path / "out", ["idle"])
    assert make_plan(sweep, [NodeType("test", 2, 1)]).missing_runs == 5


def test_live_curves_hold_each_task_once_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr("plasticity_sweep.sweep.event_files._LOCAL_SECONDS", 0)
    space = write_space(tmp_path, toy={"noise": [0.1, 2]})
    sweep = sweep_of(space, tmp_path / "out", ["knob"], tensorboard=True)
    drive(sweep, turns=5)
    assert 0 < max(map(len, logged_curves(tmp_path / "out").values())) < 6

    results = finish(sweep)
    logged = logged_curves(tmp_path / "out")
    assert "toy[noise=2.0]/knob/level=3.0/seed=1" in logged
    stored = results.curves.groupby("run_id")["loss"].agg(lambda loss: list(np.float32(loss)))
    assert sorted(logged.values()) == sorted(stored)


def test_the_time_limit_checkpoints_and_the_next_launch_goes_on(tmp_path, control, capsys):
    space = write_space(tmp_path, toy={"control": str(control)})
    with pytest.MonkeyPatch.context() as patch:
        # An hour passes with each task.
        patch.setattr("time.monotonic", lambda: 3600.0 * len(read_log(control)))
        flags = {"in_process": True, "cpus": 2, "checkpoint_seconds": 1e9}
        assert run_sweep(space, out="out", max_hours=2.5, **flags) == 1
    assert "Stopped at the time limit of 2.5 h." in capsys.readouterr().out
    assert Store("out").checkpointed()

    assert run_sweep(space, out="out", **flags) == 0
    assert "resumes at task 4" in capsys.readouterr().out


@pytest.mark.parametrize("shards", [1, 3, 17])
@pytest.mark.parametrize("keys", [{}, {"seeds": {"tune": 0, "final": 5}, "levels": [1]}])
def test_shards_train_each_run_once_and_add_up_to_the_whole(tmp_path, shards, keys):
    space = write_space(tmp_path, toy={"pack_size": 1}, **keys)
    finish(sweep_of(space, tmp_path / "whole"))
    parts = [sweep_of(space, tmp_path / "out", shard=f"{i}/{shards}") for i in range(shards)]
    drive(parts[0], turns=3)

    run_ids = []
    for part in reversed(parts):
        run_ids += [run.run_id for run in trained(drive(part))]
        assert conclude(part) == 0
    assert len(run_ids) == len(set(run_ids))
    assert_identical(tmp_path / "whole", tmp_path / "out")


def test_the_last_shard_of_the_chosen_cells_waits_for_no_other(tmp_path, capsys):
    space = write_space(tmp_path, toy={"pack_size": 1})
    for index, waits in enumerate([True, False]):
        part = sweep_of(space, tmp_path / "out", ["knob"], shard=f"{index}/2")
        drive(part)
        assert conclude(part) == 0
        assert ("as the other parts end" in capsys.readouterr().out) == waits


def test_the_plan_warns_of_the_chosen_cells_only(tmp_path, capsys):
    algorithms = {"knob": {"level": {"low": 0, "high": 8}}, "idle": {"level": [1, 2]}}
    space = write_space(tmp_path, algorithms=algorithms, trials=4, prune=True)
    for algorithm, warned in (("knob", True), ("idle", False)):
        run_sweep(space, algorithms=[algorithm], dry_run=True)
        assert ("`prune` is off" in capsys.readouterr().out) == warned


def test_final_runs_stay_with_the_shard_that_claimed_them(tmp_path):
    space = write_space(tmp_path, toy={"pack_size": 1})
    first, second = (sweep_of(space, tmp_path / "out", ["knob"], shard=f"{i}/2") for i in (0, 1))
    drive(first)
    drive(second, slots=1, turns=6 * 6 + 1)

    assert drive(first) == []
    assert (conclude(first), conclude(second)) == (0, 1)
    assert {pack.stage for pack in drive(second)} == {"final"}
    assert conclude(second) == 0


def test_a_shard_of_a_searched_or_pruned_cell_takes_all_of_it(tmp_path):
    algorithms = {"knob": {"level": {"low": 0, "high": 8}}, "idle": {"level": [1, 2, 3]}}
    keys = {"algorithms": algorithms, "trials": 10, "prune": True, "toy": {"tasks": 2}}
    space = write_space(tmp_path, **keys)
    parts = [sweep_of(space, tmp_path / "out", shard=f"{i}/2") for i in (0, 1)]
    late = scheduler_of(parts[1])
    finish(parts[0])

    assert run_packs(late.state, late.hardware, Stop(), train_in_process) == 0
    assert [len(part.cells) for part in parts] == [1, 1]
    assert load_results(tmp_path / "out").complete


def test_the_papers_shards_are_balanced():
    cells = load_space("table3").cells
    loads = []
    for shard in range(16):
        shares = share_out(cells, shard, 16)
        mine = [cell for cell in cells if cell.label in shares]
        loads.append(sum(estimated_seconds(cell) * shares[cell.label].fraction for cell in mine))
    assert max(loads) < 1.1 * min(loads)


@pytest.mark.parametrize(
    ("variables", "cpus"),
    [
        ({"SLURM_CPUS_PER_TASK": "3", "SLURM_CPUS_ON_NODE": "6"}, 3),
        ({"SLURM_CPUS_ON_NODE": "6", "SLURM_MEM_PER_NODE": "0"}, 6),
        ({"SLURM_CPUS_PER_TASK": "64"}, 8),
        ({"SLURM_CPUS_PER_TASK": "8", "SLURM_MEM_PER_NODE": "2048"}, 2),
        ({"SLURM_CPUS_PER_TASK": "8", "SLURM_MEM_PER_CPU": "512"}, 4),
    ],
)
def test_a_launch_keeps_to_what_slurm_gave_it(monkeypatch, variables, cpus):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**40))
    monkeypatch.setattr("pathlib.Path.read_text", lambda *_, **__: "max 100000")
    found = this_machine(Options(gpus_per_pack=0)).cpus
    monkeypatch.undo()
    assert found == cpus


def test_runs_that_train_again_for_their_weights_keep_their_checkpoints(tmp_path):
    problem = {"data": "mnist_sample", "examples": 32, "tasks": 3, "width": 9}
    keys = {"seeds": {"tune": 0, "final": 1}, "optimizers": ["sgd"], "algorithms": ["none"]}
    space = write_space(tmp_path, problems={"permuted_mnist": problem}, **keys)
    finish(sweep_of(space, tmp_path / "out"))
    finish(sweep_of(space, tmp_path / "out", save_weights=True, checkpoint_seconds=0), turns=1)
    assert Store("out").checkpointed()


def test_a_problem_with_an_optimizer_and_no_model_is_not_asked_for_weights(tmp_path):
    plugin = tmp_path / "rated.py"
    rates = 'name = "toy"\n    learning_rates = {"sgd": 0.1}'
    plugin.write_text(PLUGIN.read_text().replace('name = "toy"', rates))
    space = write_space(tmp_path, levels=[1], plugins=[str(plugin)])
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    try:
        assert run_sweep(space, out="out", in_process=True, save_weights=True) == 0
        assert torch.get_num_threads() == threads + 1
    finally:
        torch.set_num_threads(threads)


def test_shards_that_plan_at_once_do_not_both_train_the_final_runs(tmp_path):
    finish(sweep_of(write_space(tmp_path), tmp_path / "out", ["knob"]))
    space = write_space(tmp_path, seeds={"tune": 3, "final": 4})
    parts = [sweep_of(space, tmp_path / "out", ["knob"], shard=f"{i}/2") for i in (0, 1)]
    plan = make_plan(parts[1], [NodeType("test", 1)])
    drive(parts[0], turns=1)

    before = Store("out").packs()
    assert run_packs(plan.state, plan.hardware, Stop(), train_in_process) == 0
    assert Store("out").packs() == before
    assert not load_results("out").complete


def test_the_chosen_value_is_printed_as_it_was_typed(tmp_path, capsys):
    space = write_space(tmp_path, levels=[0.9999991, 0.9999992], toy={"tasks": 1})
    assert run_sweep(space, out="out", in_process=True) == 0
    assert f"level={winner(load_results('out'))} " in capsys.readouterr().out


def test_data_that_is_mended_between_two_launches_is_read_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("PLASTICITY_CACHE", str(tmp_path / "cache"))
    problem = {"data": "mnist_sample", "examples": 32, "tasks": 1, "width": 9}
    space = {"seeds": {"tune": 0, "final": 1}, "problems": {"permuted_mnist": problem}}
    space |= {"optimizers": ["sgd"], "algorithms": ["none"]}
    assert run_sweep(space, out="before", in_process=True, step="torch") == 0
    (images,) = tmp_path.glob("cache/prepared/*/images.bin")
    with images.open("r+b") as file:
        file.write(bytes(images.stat().st_size))
    assert run_sweep(space, out="after", in_process=True, step="torch") == 0
    assert_identical("before", "after")


def test_a_packs_cap_on_gpu_memory_does_not_outlast_the_launch(tmp_path, monkeypatch):
    caps, advance = [0.9], PackWorker.advance
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda: caps[-1])
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", caps.append)
    # As a pack with a quarter of a GPU does.
    monkeypatch.setattr(PackWorker, "advance", lambda self: caps.append(0.25) or advance(self))
    assert run_sweep(write_space(tmp_path, levels=[1]), out="out", in_process=True) == 0
    assert caps[-2:] == [0.25, 0.9]
