"""A plug-in that is older than one of the engine's settings may use that name for itself."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pytest

from plasticity_sweep import NetworkProblem, SettingError, Shapes, Task, setting
from plasticity_sweep.contract import Execution, Run
from plasticity_sweep.registry import find_algorithm
from plasticity_sweep.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:.*is the problem's own")

OWN = [
    ("activation", str, "tanh"),
    ("activation", str, "of the teacher"),
    ("init", int, 3),
    ("clip_norm", float, 1e-3),
    ("schedule", str, "cosine"),
    ("warmup", float, 0.5),
    ("warmup", int, 100),
    ("diagnostics", bool, True),
]


class Plain(NetworkProblem):
    name = "plain"

    def shapes(self, dataset):
        return Shapes((4,), 3, 64)

    def stream(self, seed, dataset):
        draws = np.random.default_rng(seed)
        task = Task(draws.standard_normal((64, 4), np.float32), draws.integers(3, size=64))
        return lambda index: task


def variant(annotations=(), bases=(Plain,), **body):
    return type("Variant", bases, {"__annotations__": dict(annotations), **body})


def first_row(problem):
    runs = [Run(find_algorithm("none")(), 0)]
    row = problem.trainer(runs, "sgd", None, Execution("cpu", "torch")).train_task()
    return {column: values.tolist() for column, values in row.items()}


@pytest.mark.parametrize(("key", "kind", "value"), OWN)
@pytest.mark.parametrize(
    "declare", [setting, lambda value: value, lambda value: field(default=value)]
)
def test_an_own_setting_is_in_the_id_and_leaves_training_alone(key, kind, value, declare):
    problem = variant({key: kind}, **{key: declare(value)})()
    assert problem.identity()["settings"] == Plain().identity()["settings"] | {key: value}
    assert first_row(problem) == first_row(Plain())


@pytest.mark.parametrize(
    "make",
    [
        lambda: variant(schedule="cosine"),
        lambda: variant({"schedule": ClassVar[str]}, schedule="cosine"),
        lambda: variant(schedule=property(lambda self: "cosine")),
        lambda: variant(bases=(type("Mixin", (), {"schedule": "cosine"}), Plain)),
        lambda: variant(bases=(Plain, type("Mixin", (), {"schedule": "cosine"}))),
        lambda: variant(bases=(variant(schedule="cosine"),)),
    ],
)
def test_an_own_attribute_keeps_its_value_and_leaves_training_alone(make):
    problem = make()()
    assert problem.schedule == "cosine"
    assert problem.identity() == Plain().identity()
    assert first_row(problem) == first_row(Plain())


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("declare", [setting, lambda value: value])
def test_a_mixins_setting_is_the_problems_own(order, declare):
    mixin = variant({"activation": str}, (Settings,), activation=declare("tanh"))
    problem = variant(bases=(mixin, Plain)[::order])()
    assert problem.identity()["settings"]["activation"] == "tanh"
    assert first_row(problem) == first_row(Plain())


def test_a_subclass_keeps_the_limits_of_an_own_setting():
    parent = variant({"warmup": int}, warmup=setting(100, "Steps", at_least=10))
    child = variant({"warmup": int}, (parent,), warmup=50)
    assert child().warmup == 50
    with pytest.raises(SettingError, match="at least 10"):
        child(warmup=5)


def test_a_plain_dataclass_may_bring_a_setting():
    mixin = variant({"warmup": int}, (), warmup=setting(100, "Steps"))
    problem = variant(bases=(dataclass(frozen=True, kw_only=True)(mixin), Plain))
    assert problem(warmup=5).identity()["settings"]["warmup"] == 5


def test_a_value_without_a_type_leaves_a_parents_own_setting():
    parent = variant({"warmup": int}, warmup=setting(100, "Steps"))
    with pytest.warns(match="has no effect without a type"):
        child = variant(bases=(parent,), warmup=50)
    assert child().identity()["settings"]["warmup"] == variant(bases=(child,))().warmup == 100


def test_own_methods_are_inherited_in_pythons_order():
    base = variant(schedule=lambda self: "base")
    bases = variant(bases=(base,)), variant(bases=(base,), schedule=lambda self: "second")
    assert variant(bases=bases)().schedule() == "second"


@pytest.mark.parametrize("parents", [(), (Plain,)])
def test_engine_defaults_are_inherited_from_any_base(parents):
    giver = variant(bases=parents, engine_defaults={"activation": "tanh"})
    assert variant(bases=(variant(), giver))().activation == "tanh"


def test_an_own_method_can_be_called():
    assert variant(schedule=lambda self, task: 2 * task)().schedule(4) == 8


def test_engine_defaults_train_as_the_settings_do():
    values = {"activation": "tanh", "clip_norm": 0.1}
    problem = variant(engine_defaults=values)
    assert first_row(problem()) == first_row(Plain(**values)) != first_row(Plain())
    assert first_row(variant(bases=(problem,))()) == first_row(problem())
    assert first_row(problem(activation="relu", clip_norm=None)) == first_row(Plain())


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"engine_defaults": {"activaton": "tanh"}}, "activation"),
        ({"engine_defaults": {"warmup": 2}}, "at most 1"),
        ({"engine_defaults": {"warmup": 0.5}, "warmup": 3}, "Rename"),
    ],
)
def test_wrong_engine_defaults_are_refused(body, words):
    with pytest.raises(SettingError, match=words):
        variant(**body)


def test_a_value_that_may_be_meant_for_the_engine_gets_a_warning_at_its_class():
    with pytest.warns(match="engine_defaults = {'activation': 'tanh'}") as warnings:
        variant({"activation": str}, activation="tanh")
    assert warnings[0].filename == __file__


def test_a_default_without_a_type_gets_a_warning():
    with pytest.warns(match="Variant.tasks has no effect without a type"):
        variant(tasks=50)
