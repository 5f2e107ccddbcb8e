"""The examples of docs/tune.md, and launches that need a real Tuner. They share one Ray."""

import json
import os
import re
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from ray import tune

from plasticity_sweep import load_results, run_sweep, train, trainable
from plasticity_sweep.results import Store
from plasticity_sweep.sweep.environment import environment
from plasticity_sweep.sweep.hardware import NodeType
from plasticity_sweep.sweep.local_ray import private_ray
from plasticity_sweep.sweep.scheduler import Scheduler
from tests.sweep.harness import PLUGIN, give_orders, logged_curves, write_space

PAGE = Path(__file__).parents[2] / "docs" / "tune.md"
EXAMPLES = dict(re.findall(r"```python\n# (\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module", autouse=True)
def one_ray():
    # Ray's workers would otherwise give way to everything else on a busy machine.
    with environment({"RAY_worker_niceness": "0"}), private_ray(NodeType("test", 2), False):
        yield


@pytest.fixture
def names(tmp_path, monkeypatch):
    """What the first example leaves, and the imports of the second."""
    monkeypatch.setattr("ray.train.constants.DEFAULT_STORAGE_PATH", str(tmp_path))
    names = {"tune": tune, "Snr": trainable("permuted_mnist", "snr")}
    exec(EXAMPLES["train"], names)
    return names


def mean_losses(run):
    return list(run.curves.groupby("task")["loss"].agg(lambda losses: losses.to_numpy().mean()))


class KillOnce(tune.Callback):
    def on_checkpoint(self, iteration, trials, trial, checkpoint, **info):
        if trial.last_result["training_iteration"] == 4:
            os.kill(trial.last_result["pid"], signal.SIGKILL)


def test_a_model_scores_its_recorded_held_out_accuracy(names):
    recorded = names["run"].curves.query("seed == 1")["test_accuracy"].iloc[-1]
    assert names["accuracy"] == pytest.approx(recorded, abs=1e-6)
    assert recorded > 0.5


def test_asha_stops_poor_trials_early(names):
    exec(EXAMPLES["search"], names)
    searched = names["searched"]
    best = searched.get_best_result()
    stopped = [each for each in searched if each.metrics["training_iteration"] < 8]

    assert (len(searched), searched.num_errors, best.metrics["task"]) == (8, 0, 7)
    assert stopped
    for each in stopped:
        assert each.metrics["mean_loss"] > best.metrics_dataframe["mean_loss"][each.metrics["task"]]
    again = train("permuted_mnist", "snr", best.config)
    assert list(best.metrics_dataframe["loss"]) == pytest.approx(mean_losses(again), rel=1e-12)


def test_a_killed_trial_resumes_to_the_same_bits(names, monkeypatch):
    with monkeypatch.context() as patch:
        killing = partial(tune.RunConfig, callbacks=[KillOnce()])
        patch.setitem(names, "tune", type("tune", (), vars(tune) | {"RunConfig": killing}))
        exec(EXAMPLES["resume"], names)
    assert names["resumed"].error

    exec(EXAMPLES["resume"], names)
    metrics, curves = names["resumed"].metrics, names["run"].curves
    assert metrics["iterations_since_restore"] < metrics["training_iteration"] == 8
    for column in ("loss", "weight_norm", "test_loss"):
        assert metrics[column] == curves.query("task == 7")[column].to_numpy().mean()


def test_a_population_replaces_its_poor_member(names):
    exec(EXAMPLES["population"], names)
    evolved = names["evolved"]
    assert evolved.num_errors == 0
    assert {each.metrics["task"] for each in evolved} == {7}
    assert min(each.config["lr"] for each in evolved) >= 1e-4
    assert max(each.metrics["loss"] for each in evolved) < 2.25, "both have learned"


def test_a_launch_feeds_callbacks_and_tensorboard_with_the_curves_of_train(names):
    exec(EXAMPLES["callbacks"], names)
    results = load_results("results/mine")
    trained = names["run"].curves.drop(columns="seed")
    stored = results.curves_of(trained["run_id"])[trained.columns]
    np.testing.assert_array_equal(stored.to_numpy(), trained.to_numpy())

    logged = logged_curves(Path("results/mine"))
    assert len(logged) == len(results.runs) == 6
    for run in results.runs.itertuples():
        eta = json.loads(run.hyperparameters)["eta"]
        folder = f"permuted_mnist/adam/snr/eta={eta},lr=0.001,window=2.0/seed={run.seed}"
        assert logged[folder] == list(results.curves_of(run.run_id)["loss"].astype("float32"))

    logs = Path("results/mine/tune").glob("*/result.json")
    last = [json.loads(log.read_text().splitlines()[-1]) for log in logs]
    reported = [loss for result in last for loss in result["run_losses"]]
    assert sorted(reported) == pytest.approx(sorted(results.runs["mean_loss"]), rel=1e-12)


def test_a_plug_in_trains_under_a_tuner_and_says_what_is_wrong_with_a_config(tmp_path):
    Knob = trainable("toy", "knob", plugins=[PLUGIN])
    grid = tune.grid_search([{"level": 1}, {"levle": 1}])
    good, bad = tune.Tuner(
        Knob,
        param_space={"algorithm": grid, "tasks_per_iteration": 4},
        tune_config=tune.TuneConfig(max_concurrent_trials=1, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert list(good.metrics_dataframe["task"]) == [3, 5]
    assert "Did you mean 'level'?" in str(bad.error)


def test_prints_arrive_breakpoints_are_named_and_a_fault_of_the_driver_is_raised(
    tmp_path, control, capsys, monkeypatch
):
    space = write_space(tmp_path, toy={"control": str(control), "tasks": 400})
    give_orders(control, chatty=True, at_task=1, pause=0.05)
    report = Scheduler.report

    def fail_once_under_way(scheduler, pack, news):
        report(scheduler, pack, news)
        if news.task > 1:
            raise ZeroDivisionError("in the driver")

    monkeypatch.setattr(Scheduler, "report", fail_once_under_way)
    with pytest.raises(ZeroDivisionError, match="in the driver"):
        run_sweep(space, out="out", yes=True)

    out = capsys.readouterr().out
    assert re.search(r"\(toy/knob/tune-\w+\) a word from task 1", out)
    assert re.search(r"toy_plugin.py:\d+: breakpoint\(\) is skipped .* --in-process", out)
    assert "tried again" not in out
    assert not Store("out").stored_runs(), "no run is marked as failed"
    assert Store("out").checkpointed()


def test_train_a_tuner_and_a_launch_agree_bit_for_bit_on_mnist(real_data, tmp_path):
    problem = {"tasks": 3, "held_out": 500}
    config = {"problem": problem, "optimizer": "adam", "step": "fused"}
    space = {"problems": {"permuted_mnist": problem}, "optimizers": ["adam"], "algorithms": ["snr"]}
    flags = {"out": "out", "data": real_data, "step": "fused"}
    assert run_sweep(space | {"seeds": {"tune": 1, "final": 1}}, **flags) == 0
    (trial,) = tune.Tuner(
        trainable("permuted_mnist", "snr", data=real_data),
        param_space=config,
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    trained = train("permuted_mnist", "snr", config | {"seeds": [2, 0, 1]}, data=real_data).curves
    trained = trained.query("seed == 0")

    launched = load_results("out").curves_of(trained["run_id"])
    assert len(launched) == 3
    # Tune's own frame is parsed with rounding.
    logged = list(map(json.loads, Path(trial.path, "result.json").read_text().splitlines()))
    for column in launched.columns.drop("run_id"):
        assert list(trained[column]) == list(launched[column])
        assert list(trained[column]) == [result[column] for result in logged]
