"""A compiled step is trusted only once it has proved itself, and the verdict is kept."""

import random
import threading
from enum import Enum
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from plasticity_sweep import InputError, NetworkAlgorithm, Part
from plasticity_sweep.contract import Execution, Run
from plasticity_sweep.engine.compile_check import CompileFault, SelfCheck, Snapshot
from plasticity_sweep.engine.frozen_values import frozen_values
from plasticity_sweep.engine.verdicts import Verdicts
from tests.compiling import compiler  # noqa: F401
from tests.engine.toys import SIZES, toy, trainer


@pytest.fixture(autouse=True)
def own_verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("PLASTICITY_CACHE", str(tmp_path))


def check_with(spoil, model="mlp", precision="float32", prepare=lambda pack: None):
    """The check of an eager step after each of which `spoil` acts on the pack."""
    problem = toy(model, depth=1, precision=precision)
    packed = trainer(problem, "snr", seeds=(0, 1, 2), static=True)
    state, pack = packed.state, packed.pack
    with torch.no_grad():
        packed.start_task()
        prepare(pack)
        batch = packed.backend.batches.next(4)
        SelfCheck(
            Snapshot(state.tensors() | state.scratch()),
            {f"parameters/{name}": values for name, values in pack.parameters.items()},
            pack.force_reset,
            state.recipe.precision.rounding,
            eager=lambda: packed.backend.learn(*batch),
            compiled=lambda: (packed.backend.learn(*batch), spoil(pack)),
        ).run()


def round_otherwise(pack):
    for values in pack.parameters.values():
        values.copy_(values.nextafter(values.new_tensor(9)).where(values != 0, 0))


@pytest.mark.parametrize("precision", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("model", SIZES)
def test_other_last_bits_pass(model, precision):
    check_with(round_otherwise, model, precision)


def test_a_run_that_has_diverged_is_no_fault():
    def diverge(pack):
        pack.parameters["output.weight"][1, 0, 0] = torch.inf

    check_with(lambda pack: pack.parameters["output.bias"][1].fill_(torch.nan), prepare=diverge)


def one_weight_of_one_run(pack):
    pack.parameters["hidden1.weight"][2, 6, 11] += 1e-4


def moments_survive_a_reset(pack):
    pack.moments[0]["hidden1.bias"][:, 0] += 0.1 * pack.force_reset


def a_count_is_off(pack):
    pack.resets.add_(1)


def bits_vary(pack):
    values = pack.parameters["output.weight"]
    values.copy_(values.nextafter(torch.randn_like(values)).where(values != 0, 0))


def runs_mix(pack):
    values = pack.parameters["output.bias"]
    values += 0 * values.sum(0)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (one_weight_of_one_run, "hidden1.weight differs from the eager step's after 2 steps"),
        (moments_survive_a_reset, "differs from the eager step's after a forced reset"),
        (a_count_is_off, "its resets differs"),
        (bits_vary, "taken twice, give other bits"),
        (runs_mix, "a NaN in one run changes another run's"),
    ],
)
def test_a_wrong_step_is_found(spoil, complaint):
    with pytest.raises(CompileFault, match=complaint):
        check_with(spoil)


def has_passed(key="step"):
    with Verdicts(key).attempt() as passed:
        return passed


def test_a_verdict_is_kept_for_its_own_step_until_its_file_is_deleted(tmp_path):
    assert [has_passed(), has_passed(), has_passed("other")] == [False, True, False]
    with pytest.raises(CompileFault), Verdicts("step").attempt():
        raise CompileFault("it is wrong")
    with pytest.raises(CompileFault, match=r"it is wrong\. To try again, delete .*step\.json"):
        has_passed()
    (tmp_path / "verdicts/step.json").unlink()
    assert not has_passed()


def test_an_interruption_is_no_verdict():
    for error in (KeyboardInterrupt, MemoryError, torch.OutOfMemoryError):
        with pytest.raises(error), Verdicts("step").attempt():
            raise error
    assert not has_passed()


class Counting(Part):
    def __init__(self, pack):
        self.pack, self.steps = pack, 0

    def after_step(self, activities):
        self.steps += 1
        if self.steps % 5 == 0:
            self.pack.parameters["output.bias"].zero_()


class Drawing(Counting):
    def after_step(self, activities):
        self.pack.parameters["output.bias"].add_(1e-30 * random.random())


class Hiding(Part):
    def __init__(self, pack):
        self.helper = SimpleNamespace(total=pack.zeros())

    def after_step(self, activities):
        self.helper.total += 1


class Asking(Counting):
    def after_step(self, activities):
        if activities[0].fired.any():
            self.pack.parameters["output.bias"].zero_()


class LateState(Counting):
    total = None

    def after_step(self, activities):
        mean = activities[0].mean[:, :1]
        self.total = mean if self.total is None else self.total + mean
        self.pack.parameters["output.bias"].copy_(self.total)


class Scheduled(Counting):
    def before_task(self, task):
        self.helper = SimpleNamespace(scale=1 / (task + 2))

    def after_step(self, activities):
        self.pack.parameters["output.bias"].mul_(self.helper.scale)


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class Wrapping:
    def __init__(self, values):
        self.values = values

    def __getattr__(self, name):
        return self.values[name]


PHASES = SimpleNamespace(scale=1.0), SimpleNamespace(scale=0.1)
Phase = Enum("Phase", "early late")
TENSORS = torch.zeros(2), torch.zeros(2)


@pytest.mark.parametrize(
    "make",
    [
        lambda task: task / 2,
        lambda task: [task, torch.float32, torch.device("cpu"), torch.Generator(), Path("here")],
        lambda task: [task, np.random.default_rng(0), np.tanh, threading.Lock(), iter(())],
        lambda task: np.float32(task),
        lambda task: SimpleNamespace(anchor=TENSORS[task]),
        lambda task: Slotted([task]),
        lambda task: list(Phase)[task],
        lambda task: (torch.tanh, torch.relu)[task],
        lambda task: (lambda x: x, lambda x: -x)[task],
        lambda task: lambda x: x * task,
        lambda task: lambda x, *, scale=task: x * scale,
        lambda task: [*PHASES, PHASES[task]],
        lambda task: Wrapping({"scale": task}),
        lambda task: partial(torch.mul, other=task),
        lambda task: torch.nn.LeakyReLU(task / 2).forward,
    ],
)
def test_a_change_is_seen_wherever_a_part_keeps_it(make):
    def after(task):
        part = Part()
        part.kept, part.owner = make(task), SimpleNamespace(part=part)
        return frozen_values([part])

    assert after(0) == after(0) != after(1)


@pytest.mark.usefixtures("compiler")
def test_a_capture_that_fails_later_loses_no_step(monkeypatch, caplog):
    problem = toy(depth=1, precision="float64")
    eager, compiled = (trainer(problem, "none", compile=mode) for mode in (False, True))
    eager.train_task(), compiled.train_task()
    assert compiled.mode == "compiled"
    monkeypatch.setattr(compiled.backend, "_take_compiled", Mock(side_effect=CompileFault("no")))
    np.testing.assert_allclose(compiled.train_task()["loss"], eager.train_task()["loss"], 1e-12)
    assert compiled.mode == "eager" and "trains eagerly" in caplog.text


def runs_with(part):
    class Method(NetworkAlgorithm):
        name = "method"

        def parts(self, pack):
            return [part(pack)]

    return [Run(Method(), 0), Run(Method(), 1)]


@pytest.mark.parametrize(
    ("part", "complaint"), [(Drawing, "differ in a Python value"), (Hiding, "no part holds")]
)
def test_state_that_scratch_steps_would_spoil_is_refused(part, complaint):
    packed = toy(depth=1).trainer(runs_with(part), "sgd", None, Execution("cpu", "torch", True))
    with pytest.raises(InputError, match=complaint):
        packed.train_task()


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize(
    ("part", "complaint"),
    [
        (Counting, "Counting.steps is a Python value that changes"),
        (Asking, "RuntimeError"),
        (LateState, "LateState.total is a Python value that changes"),
        (Scheduled, "Scheduled.helper/SimpleNamespace.scale is a Python value"),
    ],
)
def test_a_plug_in_that_a_graph_would_get_wrong_trains_eagerly(part, complaint, caplog):
    problem, runs = toy(depth=1, precision="float64"), runs_with(part)
    eager, compiled = (
        problem.trainer(runs, "sgd", None, Execution("cpu", "torch", mode))
        for mode in (False, True)
    )
    for _ in range(3):
        expected = eager.train_task()["loss"]
        np.testing.assert_allclose(compiled.train_task()["loss"], expected, rtol=1e-12)
    assert compiled.mode == "eager"
    (notice,) = (each.getMessage() for each in caplog.records if each.name.startswith("plasticity"))
    assert notice.startswith("trains eagerly") and complaint in notice
