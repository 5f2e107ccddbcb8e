"""Each hook against a built-in, or a plain formula, that does the same by other means."""

import numpy as np
import pytest
import torch

from plasticity_sweep import (
    NetworkAlgorithm,
    NetworkOptimizer,
    Part,
    ResetRule,
    Resets,
    UpdateRule,
    along,
    randomness,
)
from plasticity_sweep.contract import Execution, Metric, Run
from plasticity_sweep.registry import find_optimizer
from tests.engine.toys import eager, toy, trainer


def made_of(make_parts):
    class Own(NetworkAlgorithm):
        name = "own"

        def parts(self, pack):
            return make_parts(pack)

    return Own()


def trained(algorithm, optimizer="sgd", model="mlp", tasks=2, **settings):
    problem = toy(model, precision="float64", **settings)
    runs = [Run(algorithm, seed, lr) for seed, lr in [(0, 0.05), (1, 0.02)]]
    packed = problem.trainer(runs, optimizer, None, Execution(step="torch"))
    return packed, [packed.train_task() for _ in range(tasks)]


def assert_same_weights(one, other):
    torch.testing.assert_close(one.pack.parameters, other.pack.parameters, rtol=0, atol=1e-10)


@pytest.mark.parametrize("model", ["mlp", "decoder"])
def test_a_weight_penalty_equals_its_gradient_by_hand(model):
    class Squares(Part):
        def weight_penalty(self, parameters):
            return 0.1 * sum(values.flatten(1).square().sum(1) for values in parameters.values())

    own, rows = trained(made_of(lambda _: [Squares()]), model=model)
    built_in, expected = trained(eager("l2", strength=0.1), model=model)
    assert_same_weights(own, built_in)
    np.testing.assert_allclose(rows[-1]["loss"], expected[-1]["loss"])


@pytest.mark.parametrize("model", ["mlp", "decoder"])
def test_an_activation_penalty_equals_autograd_on_the_plain_module(model):
    class Sparsity(Part):
        def activation_penalty(self, activities):
            return activities[0].magnitude.sum(1)

    packed, _ = trained(made_of(lambda _: [Sparsity()]), model=model, tasks=0, epochs=1, examples=4)
    module, seen = packed.models()[0], []
    observed = packed.state.recipe.blueprint.model.units()[0].observed
    module.get_submodule(observed).register_forward_hook(lambda *call: seen.append(call[2]))
    task = toy(model, examples=4).stream(0, None)(0)
    inputs = torch.tensor(task.inputs)
    outputs = module(inputs if model == "decoder" else inputs[:, task.feature_order].double())
    targets = torch.tensor(task.targets).flatten()
    loss = torch.nn.functional.cross_entropy(outputs.flatten(0, -2), targets)
    (loss + seen[0].flatten(0, -2).mean(0).sum()).backward()
    assert packed.train_task()["loss"][0] == pytest.approx(loss.item())
    for name, values in module.named_parameters():
        torch.testing.assert_close(packed.pack.parameters[name][0], values - 0.05 * values.grad)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sgd", {"momentum": 0.5, "weight_decay": 0.1}),
        ("adam", {"weight_decay": 0.1}),
        ("adamw", {}),
    ],
)
def test_a_part_that_only_watches_the_update_changes_nothing(name, values):
    class Watcher(Part):
        def change_update(self, updates, gradients):
            pass

    optimizer = find_optimizer(name)(**values)
    watched, _ = trained(made_of(lambda _: [Watcher()]), optimizer)
    assert_same_weights(watched, trained(eager("none"), optimizer)[0])


def test_a_part_can_replace_the_update_at_the_scheduled_rate():
    class Descent(Part):
        def __init__(self, pack):
            self.pack = pack

        def change_update(self, updates, gradients):
            for name, gradient in gradients.items():
                updates[name] = -along(self.pack.lr, gradient) * gradient

    own, _ = trained(made_of(lambda pack: [Descent(pack)]), "adam", schedule="cosine")
    assert_same_weights(own, trained(eager("none"), schedule="cosine")[0])


def test_a_tensor_put_in_a_parameters_place_is_trained_on():
    class Shrink(Part):
        def __init__(self, pack):
            self.pack = pack

        def after_step(self, activities):
            for name, values in self.pack.parameters.items():
                self.pack.parameters[name] = 0.99 * values

    own, _ = trained(made_of(lambda pack: [Shrink(pack)]), "adam")
    assert_same_weights(own, trained(eager("shrink_perturb", shrink=0.01, sigma=0), "adam")[0])


def test_adam_takes_a_rate_that_a_part_has_changed():
    class Freeze(Part):
        def __init__(self, pack):
            self.pack = pack

        def before_task(self, task):
            self.pack.lr[0] = 0

    pack = trained(made_of(lambda pack: [Freeze(pack)]), "adam", tasks=1)[0].pack
    moved = (pack.parameters["output.weight"] != pack.initial("output.weight")).flatten(1)
    assert moved.any(1).tolist() == [False, True]


def test_resets_clear_an_optimizer_that_rebinds_its_state_and_returns_it():
    class HeavyBall(UpdateRule):
        def __init__(self, pack):
            self.pack, self.steps = pack, pack.new_moments()

        def updates(self, gradients):
            self.steps = {
                name: 0.5 * self.steps[name] - along(self.pack.lr, gradient) * gradient
                for name, gradient in gradients.items()
            }
            return self.steps

    class Own(NetworkOptimizer):
        name = "own"

        def rule(self, pack):
            return HeavyBall(pack)

    own, rows = trained(eager("cbp"), Own())
    assert rows[-1]["resets"].all()
    assert_same_weights(own, trained(eager("cbp"), find_optimizer("sgd")(momentum=0.5))[0])


def test_a_rule_reads_the_clipped_gradients_and_reports_the_mean_over_layers():
    class Reader(ResetRule):
        reads_gradients = True

        def __init__(self, pack, layer):
            self.pack, self.first = pack, layer == pack.structure.layers[0]

        def report(self):
            gradients = torch.cat([each.flatten(1) for each in self.pack.gradients.values()], 1)
            return {"seen": gradients.norm(dim=1) * self.first}

    packed, rows = trained(made_of(lambda pack: [Resets(pack, Reader)]), "adam", clip_norm=0.01)
    np.testing.assert_allclose(rows[-1]["seen"], 0.01 / 2, rtol=1e-4)
    (part,) = packed.state.parts
    assert [part.uses(hook) for hook in ("report", "after_step", "change_update")] == [1, 0, 0]


@pytest.mark.parametrize("static", [False, True])
def test_normal_draws_are_the_tables_values_for_the_seed_and_step(static):
    pack = trainer(toy(), seeds=[3], static=static).pack
    pack.step += 5
    words = randomness.words(randomness.stream(3, "noise", 5), 7 * 12)
    expected = torch.tensor(randomness.normal_levels(False)[words >> 16])[None]
    keys = pack.keys("noise")
    assert torch.equal(pack.normal(keys, 7 * 12), expected)
    assert torch.equal(pack.normal_like(keys, "hidden1.weight"), expected.view(1, 7, 12))


def test_held_out_scores_are_among_the_metrics_of_any_problem():
    metrics = {metric.name: metric for metric in toy(tasks=20).all_metrics(eager("none"))}
    assert metrics["final_test_accuracy"] == Metric(
        "final_test_accuracy",
        "test_accuracy",
        18,
        20,
        better="higher",
        held_out=True,
        optional=True,
    )
