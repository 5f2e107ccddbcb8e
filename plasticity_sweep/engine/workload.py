"""What one run of a network asks of the hardware."""

import math

from plasticity_sweep.contract import Execution, Workload
from plasticity_sweep.engine.diagnostics import PROBE_EXAMPLES
from plasticity_sweep.engine.gpu_work import gpu_work
from plasticity_sweep.engine.recipe import Recipe

#: Weights, gradients, two moments, an anchor, and the temporaries of a masked redraw.
_COPIES_OF_PARAMETERS = 10
#: A layer's output, its activation, norms and attention, and their gradients.
_COPIES_OF_ACTIVATIONS = 5
#: The compiled step's check holds the weights, moments and anchor once more.
_COPIES_FOR_THE_CHECK = 4
#: A token, a label or a place in a shuffle.
_INDEX_BYTES = 8
#: SNR's histogram, the largest state of a reset rule, if each of its bins is one example wide.
_HISTOGRAM_BYTES = 80_000
#: The histogram, and the temporaries of a threshold update or of the compiled step's check.
_COPIES_OF_HISTOGRAM = 6
#: Per step of a pack. On a CPU this much work hides most of torch's overhead.
_CPU_PACK_FLOPS = 2.1e8
_DEVICE_PACK_FLOPS = 1e12
_LARGEST_CPU_PACK = 32
_LARGEST_DEVICE_PACK = 512
#: The fused step trains runs in turn; they share only a task's set-up and diagnostics.
_FUSED_PACK = 8


def network_workload(step: str, recipe: Recipe, execution: Execution) -> Workload:
    blueprint, batching, precision = recipe.blueprint, recipe.batching, recipe.precision
    device = execution.device
    flops = 3.0 * blueprint.flops * batching.examples / batching.steps_per_epoch
    examples = min(batching.examples, max(batching.batch_size, PROBE_EXAMPLES))
    values = _COPIES_OF_PARAMETERS * blueprint.parameters
    values += _COPIES_OF_ACTIVATIONS * blueprint.activations * examples
    if execution.compile:
        # A CUDA graph keeps the memory of its step to itself.
        values += _COPIES_FOR_THE_CHECK * blueprint.parameters
        values += _COPIES_OF_ACTIVATIONS * blueprint.activations * batching.batch_size_at(0)
    units = sum(layer.units for layer in blueprint.structure.layers)
    # Every method gets at least the room that bins of 16 would take.
    bin_width = recipe.batch_divisor if recipe.algorithm.needs_firing else 16
    unit_bytes = _COPIES_OF_HISTOGRAM * _HISTOGRAM_BYTES // min(bin_width, 16)
    if step == "fused":
        pack_size = _FUSED_PACK
    elif device == "cpu":
        pack_size = min(_LARGEST_CPU_PACK, int(_CPU_PACK_FLOPS / max(flops, 1)))
    else:
        pack_size = min(_LARGEST_DEVICE_PACK, int(_DEVICE_PACK_FLOPS / max(flops, 1)))
    return Workload(
        step,
        recipe.steps_per_task,
        flops,
        bytes_per_run=values * precision.dtype.itemsize + units * unit_bytes,
        best_pack_size=max(1, pack_size),
        bytes_per_seed=_task_bytes(recipe),
        gpu=None if device == "cpu" else gpu_work(recipe, flops, execution.compile),
    )


def _task_bytes(recipe: Recipe) -> int:
    """The inputs, the targets and every epoch's order, at their largest."""
    shapes, itemsize = recipe.blueprint.shapes, recipe.precision.dtype.itemsize
    inputs = math.prod(shapes.inputs)
    targets = (inputs if shapes.tokens else 1) * (
        shapes.outputs * itemsize if shapes.objective == "regression" else _INDEX_BYTES
    )
    example = inputs * (_INDEX_BYTES if shapes.tokens else itemsize) + targets
    visits = max(batching.epochs * batching.examples for batching in recipe.batchings)
    return shapes.examples * example + visits * _INDEX_BYTES
