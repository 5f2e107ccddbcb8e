"""A step as a graph of torch's operations."""

import hashlib
import platform
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule

from plasticity_sweep.torch_private import make_fx


def record(step: Callable[..., object], batch: Sequence[Tensor]) -> GraphModule:
    """Take one step, and return it as a graph on the same tensors, backward pass included."""
    graph = make_fx(lambda *tensors: step(*tensors))(*batch)
    dense_backward = torch.ops.aten.embedding_dense_backward.default
    for node in graph.graph.find_nodes(op="call_function", target=dense_backward):
        node.target = torch.ops.plasticity_sweep.embedding_gradient.default
    graph.recompile()
    return graph


def tensors_of(graph: GraphModule) -> dict[str, Tensor]:
    """Those that it reads or writes, beside its arguments."""
    names = (str(node.target) for node in graph.graph.find_nodes(op="get_attr"))
    return {name: getattr(graph, name) for name in names}


def identify(graph: GraphModule, batch: Sequence[Tensor], *settings: object) -> str:
    """The same for steps that compile to the same kernels, whatever their tensors hold."""
    device = batch[0].device
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    tensors = [*batch, *tensors_of(graph).values()]
    layouts = [(each.shape, each.stride(), each.dtype) for each in tensors]
    description = repr((graph.code, layouts, settings, hardware, torch.__version__))
    return hashlib.sha256(description.encode()).hexdigest()[:20]


# The compiler would add a token's gradients atomically, in an order that differs from run to run.
@torch.library.custom_op("plasticity_sweep::embedding_gradient", mutates_args=())
def _embedding_gradient(
    upstream: Tensor, tokens: Tensor, rows: int, padding: int, by_frequency: bool
) -> Tensor:
    return torch.ops.aten.embedding_dense_backward(upstream, tokens, rows, padding, by_frequency)


@_embedding_gradient.register_fake
def _(upstream: Tensor, tokens: Tensor, rows: int, padding: int, by_frequency: bool) -> Tensor:
    return upstream.new_empty(rows, upstream.shape[-1])
