"""The GPU check, rehearsed on the CPU."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from plasticity_sweep.contract import Execution
from plasticity_sweep.engine.torch_step import TorchStep
from plasticity_sweep.gpu_check import agreement, command, trial
from plasticity_sweep.gpu_check.cases import CASES, generated, runs_of
from plasticity_sweep.registry import registered
from tests.compiling import compiler  # noqa: F401


def test_every_built_in_model_has_a_case():
    built_in = {name for name, model in registered("model").items() if model.is_built_in()}
    assert {generated(case.problem, case.timed).model for case in CASES.values()} == built_in


@pytest.mark.parametrize("model", CASES)
def test_a_tiny_case_resets_units(model):
    problem = generated(CASES[model].problem, CASES[model].tiny)
    trainer = problem.trainer(runs_of("snr", 2), "adam", None, Execution("cpu", "torch"))
    resets = sum(trainer.train_task()["resets"].sum() for _ in range(2))
    assert resets or model == "resnet18", "only batch norm keeps every unit firing"


@pytest.mark.parametrize("model", CASES)
def test_every_eager_check_of_every_model_passes(model, monkeypatch):
    monkeypatch.setitem(CASES, model, replace(CASES[model], timed=CASES[model].tiny))
    results = list(trial.results(model, "cpu", ["eager"]))
    assert [each["finding"]["passed"] for each in results if "finding" in each] == [True] * 4
    assert results[-2]["speed"]["run_steps_per_second"] > 0


@pytest.mark.parametrize("error", [1e-6, np.nan])
def test_first_contact_finds_a_device_that_computes_otherwise(monkeypatch, error):
    assert agreement.first_contact("cpu") is None
    learn, steps = TorchStep.learn, []

    def wrong_in_every_other_pack(step, inputs, *rest):
        steps.append(step) if step not in steps else None
        learn(step, inputs * (1 + error) if steps.index(step) % 2 else inputs, *rest)

    monkeypatch.setattr(TorchStep, "learn", wrong_in_every_other_pack)
    assert "mlp: float64 against the CPU differs" in agreement.first_contact("cpu")


def test_first_contact_finds_a_nan_that_spreads(monkeypatch):
    learn = TorchStep.learn

    def leaking(step, *batch):
        learn(step, *batch)
        bias = step.state.pack.parameters["output.bias"]
        bias += 0 * bias.sum(0)

    monkeypatch.setattr(TorchStep, "learn", leaking)
    assert "a NaN in one run reaches the others" in agreement.first_contact("cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_says_so(tmp_path, capsys):
    assert command.main(["--json", str(tmp_path / "check.json")]) == 2
    assert "finds no CUDA device" in capsys.readouterr().err
    assert command.main(["--device", "cpu", "--models", "vitt"]) == 2
    assert "Did you mean 'vit'?" in capsys.readouterr().err


def test_the_time_limit_holds(tmp_path):
    file = tmp_path / "check.json"
    arguments = ["--device", "cpu", "--models", "vit", "--minutes", "0.001", "--json", str(file)]
    assert command.main(arguments) == 1
    assert (
        "no time was left"
        in json.loads(file.read_text())["models"]["vit"]["findings"][-1]["detail"]
    )


@pytest.mark.usefixtures("compiler")
def test_the_command_needs_only_torch_and_writes_one_file(tmp_path):
    absent = tmp_path / "absent"
    absent.mkdir()
    for name in ("ray", "omegaconf", "pyarrow", "pandas", "optuna", "platformdirs"):
        (absent / f"{name}.py").write_text("raise ModuleNotFoundError")
    search = os.pathsep.join([str(absent), *sys.path])
    arguments = ["check-gpu", "--device", "cpu", "--models", "mlp", "--minutes", "60"]
    program = "import sys; from plasticity_sweep.cli import main; sys.exit(main())"
    process = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": search, "ATEN_CPU_CAPABILITY": "default"},
        capture_output=True,
        text=True,
    )
    document = json.loads((tmp_path / "gpu-check.json").read_text())
    assert process.returncode == 0 and document["passed"], document
    mlp = document["models"]["mlp"]
    assert [finding["check"] for finding in mlp["findings"]] == [
        "float64 against the CPU",
        "float32 against the CPU",
        "a NaN in one run",
        "eager resume",
        "the compiled step's own check",
        "compiled against eager",
        "compiled resume",
    ]
    assert [speed["mode"] for speed in mlp["speeds"]] == ["eager", "compiled"]
