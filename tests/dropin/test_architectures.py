"""Resetting silent units leaves the output of well-known architectures unchanged."""

import pytest
import torch
from torch import nn
from torchvision import models

from tests.dropin.helpers import resetting_silent_units


def narrow_vgg(batch_norm):
    """VGG-11's layers in torchvision's own class, with few enough units to be quick."""
    widths = [8, "M", 8, "M", 16, 16, "M", 16, 16, "M", 16, 16, "M"]
    with torch.device("meta"):
        model = models.VGG(nn.Identity(), init_weights=False)
    model.features = models.vgg.make_layers(widths, batch_norm)
    return with_dense_layers(model, {0: (16 * 49, 32), 3: (32, 32), 6: (32, 10)})


def narrow_alexnet():
    with torch.device("meta"):
        model = models.alexnet()
    for layer in model.features.to_empty(device="cpu"):
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
    return with_dense_layers(model, {1: (256 * 36, 32), 4: (32, 32), 6: (32, 10)})


def with_dense_layers(model, sizes):
    for index, size in sizes.items():
        model.classifier[index] = nn.Linear(*size)
    return model


def resnet(block):
    return models.ResNet(block, [1, 1, 1, 1], num_classes=10)


def encoder(**options):
    layer = nn.TransformerEncoderLayer(16, 2, 24, **options)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def features(*indices):
    return [f"features.{index}" for index in indices]


def in_every_stage(*names):
    return [f"layer{stage}.0.{name}" for stage in (1, 2, 3, 4) for name in names]


VGG_HEAD = ["classifier.0", "classifier.3"]
FEED_FORWARD = ["layers.0.linear1", "layers.1.linear1"]
IMAGES, SEQUENCES = (4, 3, 64, 64), (5, 3, 16)
ARCHITECTURES = {
    "alexnet": (
        narrow_alexnet,
        IMAGES,
        [*features(0, 3, 6, 8, 10), "classifier.1", "classifier.4"],
    ),
    "vgg": (lambda: narrow_vgg(False), IMAGES, features(0, 3, 6, 8, 11, 13, 16, 18) + VGG_HEAD),
    "vgg_bn": (lambda: narrow_vgg(True), IMAGES, features(0, 4, 8, 11, 15, 18, 22, 25) + VGG_HEAD),
    "resnet_basic": (lambda: resnet(models.resnet.BasicBlock), IMAGES, in_every_stage("conv1")),
    "resnet_bottleneck": (
        lambda: resnet(models.resnet.Bottleneck),
        IMAGES,
        ["conv1", *in_every_stage("conv1", "conv2")],
    ),
    "encoder": (encoder, SEQUENCES, FEED_FORWARD),
    "encoder_pre_norm": (
        lambda: encoder(batch_first=True, norm_first=True),
        SEQUENCES,
        FEED_FORWARD,
    ),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_resetting_silent_units_leaves_the_output_unchanged(name):
    build, shape, expected_layers = ARCHITECTURES[name]
    model, inputs = build(), torch.randn(shape)
    method = resetting_silent_units(model)
    assert list(method.layers) == expected_layers
    assert all(method.left_alone.values())

    modules = dict(model.named_modules())
    names = list(modules)
    biases = []
    for layer in expected_layers:
        follower = modules[names[names.index(layer) + 1]]
        biases.append((follower if isinstance(follower, nn.BatchNorm2d) else modules[layer]).bias)
        biases[-1].data[1::3] = -1e3

    def output():
        torch.manual_seed(1)  # The same dropout each time.
        return model(inputs)

    before = output()
    method.step()
    assert all((bias[1::3] == 0).all() for bias in biases)
    assert method.total_resets < 0.9 * sum(method.layers.values())
    torch.testing.assert_close(output(), before, rtol=0, atol=1e-6)


@pytest.mark.parametrize("between", [nn.Identity(), nn.Dropout(0)])
@pytest.mark.parametrize("norm", [nn.Identity(), nn.RMSNorm((8, 16), elementwise_affine=False)])
def test_an_example_without_a_batch_axis_is_a_batch_of_one(norm, between):
    ends = []
    for shape in ((1, 4, 16), (4, 16)):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv1d(4, 8, 1), norm, nn.ReLU(), between, nn.Conv1d(8, 2, 1))
        with torch.no_grad():
            model[0].bias.fill_(5)[3] = -100
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
        method = resetting_silent_units(model, optimizer)
        model(torch.rand(shape)).sum().backward()
        optimizer.step()
        method.step()
        assert method.total_resets == 1
        ends.append(model.state_dict())
    torch.testing.assert_close(*ends)
