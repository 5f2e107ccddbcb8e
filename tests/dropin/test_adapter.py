"""`DropIn` beyond what `test_engine_match` shows."""

import copy

import pytest
import torch
from torch import nn, optim

from plasticity_sweep import DropIn, InputError, NetworkAlgorithm, Part
from plasticity_sweep.registry import registered
from tests.dropin.helpers import (
    assert_same_state,
    assert_same_weights,
    batch,
    copy_of_weights,
    mlp,
    train,
)
from tests.dropin.test_engine_match import ADAPTED, Penalising

SIZES = {"steps_per_task": 6, "batch_size": 8}
REFUSED = {
    **dict.fromkeys(["crelu", "deep_fourier", "layer_norm", "normalize_project"], "architecture"),
    **dict.fromkeys(["l2_attention", "snr_l2_attention"], "penalises attention"),
}
BUILT_IN = [
    name
    for name, kind in registered("algorithm").items()
    if issubclass(kind, NetworkAlgorithm) and kind.__module__.startswith("plasticity_sweep.")
]


def learner(name, seed=0, dtype=torch.float64):
    torch.manual_seed(seed)
    model = mlp().to(dtype)
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    return model, optimizer, DropIn(model, optimizer, name, **SIZES, **ADAPTED.get(name, {}))


def train_on_tasks(model, optimizer, method, batches, first=0):
    for step, inputs in enumerate(batches, first):
        if step % 6 == 0:
            method.start_task()
        train(model, optimizer, method, [inputs])


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in REFUSED])
def test_each_algorithm_goes_on_exactly_from_a_state_or_a_copy_in_half_precision(name):
    batches = [batch().bfloat16() for _ in range(14)]
    unbroken = learner(name, dtype=torch.bfloat16)
    train_on_tasks(*unbroken, batches[:7])
    resumed = learner(name, seed=1, dtype=torch.bfloat16)
    for each, saved in zip(resumed, unbroken, strict=True):
        each.load_state_dict(copy.deepcopy(saved.state_dict()))
    clone = copy.deepcopy(unbroken)
    for each in (unbroken, resumed, clone):
        train_on_tasks(*each, batches[7:], first=7)
        assert_same_weights(each[0], unbroken[0])


@pytest.mark.parametrize("name", ADAPTED)
def test_no_algorithm_moves_a_frozen_layer(name):
    model, optimizer, method = learner(name)
    train_on_tasks(model, optimizer, method, [batch()])
    frozen = copy_of_weights(model[0].requires_grad_(False))
    train_on_tasks(model, optimizer, method, [batch() for _ in range(7)])
    assert_same_state(model[0].state_dict(), frozen)


@pytest.mark.parametrize("name", REFUSED)
def test_an_algorithm_that_cannot_run_is_refused_with_the_reason(name):
    with pytest.raises(InputError, match=REFUSED[name]):
        learner(name)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("upgd", {}, "for sgd only, not for Adam"),
        ("redo", {}, "depends on steps_per_task"),
        ("redo", {"period": 0.01}, "depends on steps_per_task"),
        ("snr+l2", {"window": 0.01}, "depends on steps_per_task"),
        ("l2_er", {}, "depends on batch_size"),
        ("redo", {"steps_per_task": 0}, "steps_per_task: 0 is not allowed"),
        ("swr", {"treshold": 1}, "Did you mean 'threshold'"),
        ("hare_tortise", {}, "Did you mean 'hare_tortoise'"),
        ("snr+layer_norm", {}, "architecture"),
        (print, {}, "Name an algorithm"),
    ],
)
def test_bad_arguments_are_refused_and_leave_no_hook(name, settings, message):
    model = mlp()
    with pytest.raises(InputError, match=message):
        DropIn(model, optim.Adam(model.parameters()), name, **settings)
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())


class Fade(Part):
    def __init__(self, pack):
        self.pack = pack

    def after_step(self, activities):
        self.pack.parameters["4.bias"].mul_(1 - self.pack.step / self.pack.steps_per_task)


class Fading(NetworkAlgorithm):
    name = "fading"

    def parts(self, pack):
        return [Fade(pack)]


def test_a_size_is_required_wherever_it_is_used_and_nowhere_else():
    model = mlp()
    optimizer = optim.SGD(model.parameters())
    with pytest.raises(InputError, match="depends on steps_per_task"):
        DropIn(model, optimizer, Fading()).step()
    before = model[4].bias.clone()
    DropIn(model, optimizer, Fading(), steps_per_task=4).step()
    assert torch.equal(model[4].bias, 0.75 * before)

    method = DropIn(model, optimizer, "snr+l2_er", window=3, window_unit="steps", period=2)
    train(*copy.deepcopy((model, optimizer, method)), [batch() for _ in range(4)])


def test_a_penalty_on_activations_cannot_be_forgotten():
    model = mlp()
    optimizer = optim.SGD(model.parameters())
    with pytest.raises(InputError, match=r"Add `method.penalty\(\)` to the loss"):
        train(model, optimizer, DropIn(model, optimizer, Penalising()), [batch()])


def test_a_method_that_is_never_told_of_a_task_says_so():
    with pytest.warns(UserWarning, match=r"Call start_task\(\)"):
        train(*learner("fire"), [batch() for _ in range(12)])


def test_one_learning_rate_is_required_where_the_update_is_rewritten():
    model, optimizer, method = learner("upgd")
    optimizer.add_param_group({"params": nn.Parameter(torch.zeros(1)), "lr": 1.0})
    with pytest.raises(InputError, match="one learning rate"):
        train(model, optimizer, method, [batch()])


def test_attention_that_is_kept_in_one_matrix_is_penalised():
    layer = nn.TransformerEncoderLayer(4, 2, 6)
    optimizer = optim.SGD(layer.parameters(), lr=0.25)
    DropIn(layer, optimizer, "l2_attention", strength=1)
    expected = copy_of_weights(layer)
    expected["self_attn.in_proj_weight"] /= 2
    optimizer.step()
    assert_same_state(layer.state_dict(), expected)


def test_attention_that_is_frozen_between_tasks_is_left_alone():
    layer = nn.TransformerEncoderLayer(4, 2, 6)
    method = DropIn(layer, optim.SGD(layer.parameters()), "fire")
    method.step()
    frozen = copy_of_weights(layer.self_attn.requires_grad_(False))
    method.start_task()
    assert_same_state(layer.self_attn.state_dict(), frozen)
