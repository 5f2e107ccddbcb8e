"""Every name of torch's that an upgrade may move without notice."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx as make_fx
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map as tree_map

fused_adam_ = torch._fused_adam_
BatchNorm = torch.nn.modules.batchnorm._BatchNorm
#: Batch norm and instance norm.
NormBase = torch.nn.modules.batchnorm._NormBase
Dropout = torch.nn.modules.dropout._DropoutNd


def writes_to(tensor: torch.Tensor) -> int:
    """How often the tensor, or a view of it, has been changed in place."""
    return tensor._version


def signature_of(operation: Any) -> tuple[list[str], list[str]]:
    """The names of an ATen operation's arguments, and of those that it writes to."""
    arguments = operation._schema.arguments
    written = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
    return [each.name for each in arguments], written


def members_of(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The module's own tables of children, parameters and buffers."""
    return module._modules, module._parameters, module._buffers


def forward_hook_tables(module: torch.nn.Module) -> list[dict[int, Any]]:
    """Every table in which a hook before or after `forward` is entered, by its handle's id."""
    return [
        module._forward_pre_hooks,
        module._forward_pre_hooks_with_kwargs,
        module._forward_hooks,
        module._forward_hooks_with_kwargs,
        module._forward_hooks_always_called,
    ]


def forget_compilation(module: torch.nn.Module) -> None:
    """Undo `module.compile()`."""
    vars(module).pop("_compiled_call_impl", None)


def compiled_original(module: torch.nn.Module) -> torch.nn.Module | None:
    """What `torch.compile` was given, if it made this module."""
    return module._modules.get("_orig_mod")


def under_compiler() -> bool:
    """Whether this code is called from a compiled function, be it traced or not."""
    if torch.compiler.is_compiling():
        return True
    return torch._C._dynamo.eval_frame.get_eval_frame_callback() not in (None, False)


def in_backward() -> bool:
    """A forward pass at such a time is activation checkpointing's."""
    return not torch.compiler.is_compiling() and torch._C._current_graph_task_id() != -1


def has_step_hooks(optimizer: object) -> bool:
    """A wrapper that derives from `Optimizer` without calling its constructor has none."""
    return "_optimizer_step_pre_hooks" in vars(optimizer)


def is_sharded(parameter: torch.Tensor) -> bool:
    """By the marks of DTensor, of the first FSDP and of DeepSpeed's third stage."""
    marks = ("device_mesh", "_fsdp_flattened", "_is_flat_param", "ds_id")
    return any(hasattr(parameter, mark) for mark in marks)


@contextmanager
def write_order_kept() -> Iterator[None]:
    """Keeps torch 2.11's CPU compiler from updating a weight before the backward pass has read it.

    When it reshapes a loop to fuse it, it forgets which reads must come before that loop's writes.
    """
    from torch._inductor.dependencies import StarDep, WeakDep
    from torch._inductor.scheduler import SchedulerNode

    def reshape(node: Any, *arguments: Any, **keywords: Any) -> None:
        orders = [each for each in node.read_writes.reads if isinstance(each, WeakDep | StarDep)]
        original(node, *arguments, **keywords)
        for order in orders:
            node.add_fake_dep(order)
        node.set_read_writes(node.read_writes.rename(node.mutation_renames))

    original = SchedulerNode.recompute_size_and_body
    with _replaced(SchedulerNode, "recompute_size_and_body", reshape):
        yield


def cuda_code(
    graph: GraphModule, inputs: Sequence[torch.Tensor], options: Mapping[str, Any], capability: int
) -> tuple[str, int]:
    """Inductor's code for a GPU that need not exist, and the bytes that it reads and writes.

    `graph` names cuda:0 as its device, and of `inputs` only the layout is used.
    """
    from torch._inductor.codegen.triton import TritonKernel
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.graph import GraphLowering
    from torch._subclasses.fake_tensor import FakeTensorMode

    class Generated(BaseException):
        """Leaves the compiler before it loads kernels onto the device."""

    # The scheduler's own count includes buffers that a fused kernel never stores, and all of a
    # buffer of which a kernel touches a few entries. So it serves for library calls alone.
    def launch(kernel: Any, *arguments: Any, **keywords: Any) -> None:
        traffic.append(kernel.estimate_kernel_num_bytes())
        call_kernel(kernel, *arguments, **keywords)

    def generate(lowering: Any) -> None:
        code.append(lowering.codegen()[0].value)
        calls = [node for node in lowering.scheduler.nodes if node.is_extern()]
        traffic.extend(node.get_read_write_buffers_sizes() for node in calls)
        raise Generated

    code: list[str] = []
    traffic: list[int] = []
    call_kernel = TritonKernel.call_kernel
    with FakeTensorMode():
        fakes = [
            torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="cuda:0")
            for each in inputs
        ]
    # Folding constants would compute them on the device.
    options = {**options, "joint_graph_constant_folding": False, "force_disable_caches": True}
    leaving = _replaced(GraphLowering, "compile_to_module", generate)
    counting = _replaced(TritonKernel, "call_kernel", launch)
    with _described_gpu(capability), leaving, counting, torch.no_grad(), suppress(Generated):
        compile_fx(graph, fakes, config_patches=options)
    return code[0], sum(traffic)


def build_kernel(name: str, source: str, capability: int) -> bytes:
    """The cubin of one kernel of `cuda_code`, in the first tiling that Inductor would try."""
    from torch._inductor.codecache import PyCodeCache

    with _described_gpu(capability):
        kernel = getattr(PyCodeCache.load(source), name)
        kernel.device_props = kernel.device_props._replace(cc=capability)
        built = kernel._precompile_config(kernel.configs[0])
    return built.kernel.asm["cubin"]


@contextmanager
def _described_gpu(capability: int) -> Iterator[None]:
    """Answers the compiler's questions to the driver, with the figures of an A10G."""
    from torch._dynamo.device_interface import CudaInterface
    from torch._inductor import config, scheduler
    from torch._inductor.runtime import triton_helpers
    from torch.utils import _triton

    properties = SimpleNamespace(
        name="described",
        major=capability // 10,
        minor=capability % 10,
        multi_processor_count=80,
        regs_per_multiprocessor=65536,
        max_threads_per_multi_processor=1536,
        warp_size=32,
        total_memory=24 << 30,
    )
    answers: list[tuple[Any, str, Any]] = [
        (torch.cuda, "get_device_properties", properties),
        (torch.cuda, "current_device", 0),
        (CudaInterface, "get_device_properties", properties),
        (CudaInterface, "get_compute_capability", capability),
        (scheduler, "has_triton", True),
        (_triton, "triton_hash_with_backend", "described"),
        (triton_helpers, "set_driver_to_gpu", None),
    ]
    with ExitStack() as stack:
        stack.enter_context(config.patch(use_static_cuda_launcher=False))
        for owner, name, answer in answers:
            stack.enter_context(_replaced(owner, name, _always(answer)))
        yield


def _always(answer: object) -> Callable[..., object]:
    return lambda *_, **__: answer


@contextmanager
def _replaced(owner: Any, name: str, value: object) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
