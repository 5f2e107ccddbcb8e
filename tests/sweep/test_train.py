"""`train`, and the trainable's methods as Tune calls them, without a cluster."""

import math
import subprocess
import sys
from types import SimpleNamespace

import pytest
from ray.tune.experiment.trial import Trial
from ray.tune.result import TRIAL_INFO

from plasticity_sweep import InputError, register_trainables, train, trainable
from plasticity_sweep.registry import register, registered, unregister
from plasticity_sweep.sweep import trainable as trainables
from tests.sweep.harness import PLUGIN

DIGITS = {"data": "mnist_sample", "examples": 64, "tasks": 3, "width": 9}


@pytest.fixture(autouse=True)
def logs_in_the_test_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("pair", "config", "message"),
    [
        (("permuted_mnst", "snr"), {}, "Did you mean 'permuted_mnist'"),
        (("permuted_mnist", "snr"), {"seed": [0]}, "Did you mean 'seeds'"),
        (("permuted_mnist", "snr"), {"algorithm": {"etta": 1}}, "Did you mean 'eta'"),
        (("permuted_mnist", "snr"), {"problem": DIGITS, "step": "fuse"}, "Did you mean 'fused'"),
        (("permuted_mnist", "snr"), {"problem": DIGITS | {"examples": 5001}}, "problem.examples"),
        (("permuted_mnist", "glm_tron"), {}, "no meaning"),
    ],
)
def test_bad_input_is_named(pair, config, message):
    with pytest.raises(InputError, match=message):
        train(*pair, config)


def test_a_device_that_is_not_there_is_named():
    for device in ("gpu", "cuda:99"):
        with pytest.raises(InputError, match=f"device: .*'{device}'"):
            train("permuted_mnist", "snr", {"problem": DIGITS}, device=device)


def test_only_pairs_with_a_meaning_become_trainables(monkeypatch):
    with pytest.raises(InputError, match="no meaning"):
        trainable("noisy_gate", "snr")
    monkeypatch.setattr(trainables.tune, "register_trainable", lambda *_: None)
    names = register_trainables(plugins=[PLUGIN])

    assert {"permuted_mnist/snr", "noisy_gate/glm_tron", "toy/knob"} <= set(names)
    assert "noisy_gate/snr" not in names
    assert {name.split("/")[0] for name in names} == set(registered("problem"))
    assert {name.split("/")[1] for name in names} == set(registered("algorithm"))


@pytest.mark.parametrize("name", ["mine", "upgd"])
def test_a_fresh_worker_trains_a_scripts_class_even_under_a_built_ins_name(name):
    base = registered("algorithm")["none"]
    own = register(type("Own", (base,), {"name": name, "__module__": "__main__"}))
    try:
        pair = trainable("permuted_mnist", name)
        unregister(own)  # A worker has not run the script.
        pair({"problem": DIGITS}).train()
        assert registered("algorithm")[name] is own
    finally:
        unregister(own)


def test_a_study_trains_without_ray_and_has_no_models():
    script = (
        "import sys; from plasticity_sweep import train\n"
        "run = train('noisy_gate', 'glm_tron', {'seeds': [3, 4], 'problem': {'tasks': 2}})\n"
        "print(list(run.curves.seed), run.models, 'ray' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[3, 3, 4, 4] [] False\n", done.stderr


def test_a_diverged_seed_ends_its_trial_with_an_infinite_loss():
    config = {"seeds": [0, 1], "problem": {"unstable": 1.0}}
    trial = trainable("toy", "knob", plugins=[PLUGIN])(config)
    results = [trial.train() for _ in range(3)]

    assert [each["done"] for each in results] == [False, False, True]
    assert results[-1]["mean_loss"] == results[-1]["loss"] == math.inf
    curves = train("toy", "knob", config, plugins=[PLUGIN]).curves
    assert curves.groupby("seed").size().to_dict() == {0: 6, 1: 3}


@pytest.mark.parametrize("step", ["fused", "torch"])
def test_a_restored_trial_takes_its_new_hyperparameters(tmp_path, step):
    L2 = trainable("permuted_mnist", "l2")
    config = {"problem": DIGITS, "step": step, "lr": 0.1, "algorithm": {"strength": 1e-4}}
    trial = L2(dict(config))
    first = trial.train()
    saved = trial.save(str(tmp_path / "saved"))
    unbroken = trial.train()

    def restored(**changes):
        assert trial.reset(config | changes)
        trial.restore(saved)
        return trial.train()

    same = restored()
    assert (same["task"], same["mean_loss"]) == (1, unbroken["mean_loss"])
    assert restored(lr=1e-12)["weight_norm"] == pytest.approx(first["weight_norm"], rel=1e-6)
    assert restored(algorithm={"strength": 1})["weight_norm"] < 0.8 * first["weight_norm"]
    with pytest.raises(InputError, match="does not fit this config"):
        restored(problem=DIGITS | {"width": 10})


@pytest.mark.parametrize(
    ("given", "usable", "device"),
    [({"CPU": 1}, True, "cpu"), ({"GPU": 0.5}, True, "cuda"), ({"GPU": 1}, False, "cpu")],
)
def test_a_trial_uses_a_gpu_only_if_tune_gave_it_one(monkeypatch, given, usable, device):
    monkeypatch.setattr("torch.cuda.is_available", lambda: usable)
    assert trainables.claim(given) == device


def test_an_actor_refuses_a_trial_of_another_pair():
    def config_of(name):
        trial = Trial(name, stub=True)
        return {TRIAL_INFO: SimpleNamespace(trial_name=str(trial), trial_id=trial.trial_id)}

    actor = trainable("toy", "knob", plugins=[PLUGIN])(config_of("toy/knob"))
    assert actor.reset(config_of("toy/knob")) and actor.train()["task"] == 0
    actor.reset(config_of("toy/idle"))
    with pytest.raises(InputError, match="a trial of toy_idle the actor of toy_knob"):
        actor.train()
