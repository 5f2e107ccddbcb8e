"""Tiny real Hugging Face models, built from their configurations."""

import pytest
import torch

from plasticity_sweep import DropIn, SelfNormalizedResets, diagnose
from tests.dropin.helpers import copy_of_weights, resetting_silent_units

transformers = pytest.importorskip("transformers")

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def tokens():
    ids = torch.randint(2, 30, (4, 6))
    return {"input_ids": ids, "labels": ids}


def gpt2(activation="gelu_new"):
    config = transformers.GPT2Config(
        vocab_size=30, n_embd=16, n_inner=24, n_layer=2, n_head=2, activation_function=activation
    )
    return transformers.GPT2LMHeadModel(config), tokens()


def bert():
    return transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=30, **SIZES)), tokens()


def vit():
    config = transformers.ViTConfig(image_size=8, patch_size=4, num_labels=3, **SIZES)
    inputs = {"pixel_values": torch.randn(4, 3, 8, 8), "labels": torch.randint(3, (4,))}
    return transformers.ViTForImageClassification(config), inputs


def llama():
    config = transformers.LlamaConfig(vocab_size=30, mlp_bias=True, **SIZES)
    return transformers.LlamaForCausalLM(config), tokens()


# Earlier versions of transformers name the ViT's layers as BERT's.
NEW_VIT = any(name.endswith("mlp.fc1") for name, _ in vit()[0].named_modules())
VIT_LAYERS = ("mlp.fc1", "mlp.fc2") if NEW_VIT else ("intermediate.dense", "output.dense")
#: How each is built, and the ends of the names of its feed-forward layer and of the reader.
MODELS = {
    "gpt2": (gpt2, "mlp.c_fc", "mlp.c_proj"),
    "gpt2_relu": (lambda: gpt2("relu"), "mlp.c_fc", "mlp.c_proj"),
    "bert": (bert, "intermediate.dense", "output.dense"),
    "vit": (vit, *VIT_LAYERS),
    "llama": (llama, "mlp.gate_proj", "mlp.down_proj"),
}


def feed_forward(model, end):
    return {name: layer for name, layer in model.named_modules() if name.endswith(end)}


@pytest.mark.parametrize("name", MODELS)
def test_resetting_silent_units_leaves_the_output_unchanged(name):
    build, incoming, reader = MODELS[name]
    model, inputs = build()
    method, layers = resetting_silent_units(model), feed_forward(model, incoming)
    assert method.layers == dict.fromkeys(layers, 24) and len(layers) == 2
    for layer in layers.values():
        layer.bias.data[1::3] = -1e3
    old = {key: values.clone() for key, values in model.named_parameters()}

    def output():
        torch.manual_seed(1)  # The same dropout each time.
        return model(**inputs).logits

    before = output()
    method.step()
    assert method.total_resets == 16
    torch.testing.assert_close(output(), before, rtol=0, atol=1e-6)

    units = [index % 3 == 1 for index in range(24)]
    axis = int(name.startswith("gpt2"))  # Its weights are transposed.
    for layer in layers:
        stem = layer.removesuffix(incoming)
        for source in (layer, f"{stem}mlp.up_proj")[: 1 + (name == "llama")]:
            redrawn = model.get_parameter(f"{source}.weight")
            assert (redrawn != old[f"{source}.weight"]).any(1 - axis).tolist() == units
            assert redrawn.movedim(axis, 0)[1::3].std().item() == pytest.approx(1 / 4, rel=0.25)
        assert (model.get_parameter(f"{stem}{reader}.weight") == 0).all(axis).tolist() == units


@pytest.mark.parametrize("name", MODELS)
def test_dead_units_are_reported_and_come_back_in_training(name):
    build, incoming, _ = MODELS[name]
    model, inputs = build()
    layers = feed_forward(model, incoming)
    for layer in layers.values():
        layer.bias.data = torch.tensor([-30.0, 1, 1, 1]).repeat(6)
    figures = diagnose(model, inputs)
    for column in ("dead_fraction", "dormant_fraction"):
        assert [figures[f"{column}/{layer}"] for layer in layers] == [0.25, 0.25]

    if name == "llama":
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    method = SelfNormalizedResets(model, optimizer, first_threshold=12, example_inputs=inputs)
    losses, resets = [], []
    for _ in range(8):
        optimizer.zero_grad()
        losses.append(model(**inputs).loss)
        losses[-1].backward()
        optimizer.step()
        method.step()
        resets.append(method.total_resets)
    assert resets[:3] == [0, 0, 12] and losses[-1] < losses[0]
    assert all(layer.bias.min() > -1 for layer in layers.values())


@pytest.mark.parametrize("name", ["gpt2", "bert", "vit", "llama"])
def test_fire_moves_queries_and_keys_alone(name):
    model, _ = MODELS[name][0]()
    method = DropIn(model, torch.optim.SGD(model.parameters()), "fire")
    method.step()
    old = copy_of_weights(model)
    method.start_task()
    moved = {
        key: new != old[key] for key, new in model.named_parameters() if (new != old[key]).any()
    }
    if name == "gpt2":  # One matrix holds all three, in columns.
        assert [each.all(0).tolist() for each in moved.values()] == [[True] * 32 + [False] * 16] * 2
    else:
        assert [key.split(".")[-2][0] for key in moved] == ["q", "k"] * 2
