"""The kernels, memory traffic and arithmetic of one step on a GPU, from the model's sizes.

The coefficients for weights and kernels follow what `bench --sections gpu_code` counts for the MLP.
Those for activations and logits are reasoned from the operations.
"""

import math
from typing import NamedTuple

from plasticity_sweep.contract import GpuWork
from plasticity_sweep.engine.recipe import Recipe


class _Counts(NamedTuple):
    """For the forward and backward passes with SGD, then more for each moment and for resets."""

    plain: float
    moment: float = 0
    resets: float = 0

    def total(self, moments: int, resets: bool) -> float:
        return self.plain + moments * self.moment + resets * self.resets


class _Mode(NamedTuple):
    #: How often each value is read or written.
    weights: _Counts
    activations: float
    logits: float
    #: Kernels: in any step, and for each tensor of parameters.
    launches: int
    tensor_launches: _Counts


_EAGER = _Mode(_Counts(5, 7.5, 38), 20, 10, 35, _Counts(6, 4, 22))
_COMPILED = _Mode(_Counts(5.5, 2, 0.5), 12, 7, 15, _Counts(3, 0.3, 1))
#: A batch is gathered, then read by the first layer in both directions.
_INPUT_PASSES = 4


def gpu_work(recipe: Recipe, flops: float, compiled: bool) -> GpuWork:
    """`flops` are those of one run's step."""
    blueprint, precision, mode = (
        recipe.blueprint,
        recipe.precision,
        _COMPILED if compiled else _EAGER,
    )
    optimizer = recipe.optimizer
    moments = int(bool(optimizer.values().get("momentum"))) if optimizer.name == "sgd" else 2
    resets = recipe.algorithm.needs_units
    examples = recipe.batching.examples / recipe.batching.steps_per_epoch
    inputs = math.prod(blueprint.shapes.inputs)

    # A wide output layer stays in full precision under bfloat16.
    wide = blueprint.model.wide_output
    logits = (inputs if blueprint.shapes.tokens else 1) * blueprint.shapes.outputs if wide else 0
    wide_flops = (
        2 * logits * blueprint.module.get_parameter(f"{wide}.weight").shape[1] if wide else 0
    )
    halved = 0.5 if precision.name == "bfloat16" else 1
    per_example = _INPUT_PASSES * inputs + mode.logits * logits
    per_example += mode.activations * halved * blueprint.activations
    values = mode.weights.total(moments, resets) * blueprint.parameters + examples * per_example

    convolution = blueprint.convolution_flops
    forward = {"convolution": convolution, precision.name: blueprint.flops - convolution}
    if precision.name == "bfloat16":
        forward |= {"bfloat16": forward["bfloat16"] - wide_flops, "float32": wide_flops}
    tensors = len(blueprint.structure.inits)
    return GpuWork(
        round(mode.launches + tensors * mode.tensor_launches.total(moments, resets)),
        values * precision.dtype.itemsize,
        {kind: flops * part / max(blueprint.flops, 1) for kind, part in forward.items()},
    )
