"""What is fused, and what falls back to the torch step."""

import dataclasses
import subprocess
import sys

import pytest

from plasticity_sweep import costs
from plasticity_sweep.algorithms.l2 import L2
from plasticity_sweep.contract import Execution
from plasticity_sweep.engine.parts import Part
from plasticity_sweep.errors import InputError
from plasticity_sweep.fused.division import HOOKS
from plasticity_sweep.fused.support import obstacle
from plasticity_sweep.models.mlp import Mlp
from plasticity_sweep.optimizers.sgd import Sgd
from plasticity_sweep.registry import find, find_algorithm
from tests.engine.toys import eager, toy
from tests.fused.packs import Sparse, sparse


class OwnMlp(Mlp):
    pass


class OwnModel(Sparse):
    architecture = OwnMlp()


@pytest.mark.parametrize(
    ("problem", "algorithm", "reason"),
    [
        (sparse(), eager("crelu"), "the activation of crelu"),
        (sparse(), eager("layer_norm+crelu"), "the activation of"),
        (sparse(dropout=0.1), L2(), "dropout"),
        (sparse(batch_norm=True), L2(), "batch_norm"),
        (sparse(precision="bfloat16"), L2(), "float32"),
        (OwnModel(), L2(), "the model"),
        (toy("decoder"), L2(), "the model decoder"),
    ],
)
def test_the_unknown_falls_back_unless_forced(problem, algorithm, reason):
    work = problem.workload(algorithm, "sgd", Execution())
    assert work.step == "torch" and reason in work.fallback
    assert problem.workload(algorithm, "sgd", Execution(step="torch")).fallback is None
    with pytest.raises(InputError, match=reason):
        problem.workload(algorithm, "sgd", Execution(step="fused"))


class Forgetful(Sgd):
    name = "forgetful"

    dropout: float = 0.5


def test_an_optimizers_setting_does_not_hide_the_models_of_that_name():
    assert obstacle(sparse().recipe(L2(), Forgetful(dropout=0.2))) is None
    assert "dropout" in obstacle(sparse(dropout=0.1).recipe(L2(), Forgetful()))


def test_a_feature_of_the_future_is_refused():
    recipe = sparse().recipe(L2(), "sgd")
    assert obstacle(recipe) is None
    assert "mixup" in obstacle(dataclasses.replace(recipe, features=frozenset({"mixup"})))


def test_every_hook_of_a_part_has_its_place():
    outside_a_step = {"before_task", "on_schedule", "report", "uses"}
    methods = {name for name, value in vars(Part).items() if callable(value)}
    assert methods == {*HOOKS, *outside_a_step}


@pytest.mark.parametrize(
    ("algorithm", "optimizer", "handed_over"),
    [
        ("cbp+l2", "sgd", None),
        ("layer_norm+snr", "adamw", None),
        ("l2_init+l2+shrink_perturb+weight_clipping+snr+redo", "adam", None),
        ("snr+shrink_perturb", "sgd", "activations"),
        ("spectral", "sgd", "gradients"),
        ("none", "muon", "gradients"),
    ],
)
def test_the_work_is_divided_part_by_part(algorithm, optimizer, handed_over):
    work = sparse().workload(find_algorithm(algorithm)(), optimizer, Execution())
    assert (work.step, work.handed_over) == ("fused", handed_over)


def test_the_plan_prices_what_is_handed_over():
    problem = find("problem", "permuted_mnist")()
    fused, activations, gradients = (
        costs.seconds_per_task(problem, find_algorithm(name)(), "sgd", Execution(), measured=False)
        for name in ("cbp+l2", "hare_tortoise", "upgd")
    )
    assert fused < activations < gradients


def test_numba_switched_off_falls_back(monkeypatch):
    assert sparse().workload(L2(), "sgd", Execution()).step == "fused"
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert sparse().workload(L2(), "sgd", Execution()).step == "torch"


def test_planning_does_not_import_numba():
    script = """
import sys
from plasticity_sweep.contract import Execution
from plasticity_sweep.registry import find, find_algorithm
problem = find("problem", "permuted_mnist")()
print(problem.workload(find_algorithm("snr")(), "sgd", Execution()).step, "numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "fused False\n"
