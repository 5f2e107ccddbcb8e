"""The kinds of module that matter in a data flow, and copies of a model that are safe to run."""

import copy
from collections.abc import Iterable
from types import MethodType
from typing import Any

from torch import Tensor, nn

from plasticity_sweep import torch_private
from plasticity_sweep.engine.model import AFFINE_LAYERS, NORM_LAYERS

NORMS = (*NORM_LAYERS, torch_private.NormBase)
#: A norm's running statistics, with the values that they start from.
STATISTICS = {"running_mean": 0.0, "running_var": 1.0}
TRANSFORMER_LAYERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
#: These have units too, but none that a row of weights and a column of a reader stand for.
OTHER_LAYERS = (
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    *(nn.RNNBase, nn.RNNCellBase, nn.Bilinear),
)


def qualified(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def is_transposed(module: nn.Module | None) -> bool:
    """Hugging Face's `Conv1D` is a dense layer that keeps a column for each unit."""
    kind = type(module)
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


def is_layer(module: nn.Module | None) -> bool:
    """Whether it is a dense or convolutional layer."""
    return isinstance(module, AFFINE_LAYERS) or is_transposed(module)


def is_dense(module: nn.Module | None) -> bool:
    return isinstance(module, nn.Linear) or is_transposed(module)


def is_wrapper(module: nn.Module) -> bool:
    """Whether it only runs its one child, in parallel or compiled."""
    parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    return parallel or torch_private.compiled_original(module) is not None


def is_known(module: nn.Module) -> bool:
    """Whether its type alone says what it does."""
    forward = type(module).forward
    library = getattr(forward, "__module__", "").startswith("torch.nn.")
    container = forward in (nn.Sequential.forward, nn.Module.forward)
    return is_transposed(module) or (library and not container and not is_wrapper(module))


def own_weight(layer: nn.Module) -> nn.Parameter | None:
    """None where the weight is computed, as by a parametrisation or by pruning."""
    return dict(layer.named_parameters(recurse=False)).get("weight")


def widths(layer: Any) -> tuple[int, int]:
    """A layer's units and inputs. A layer that was resized may not have kept its attributes."""
    weight = own_weight(layer)
    if weight is not None and not nn.parameter.is_lazy(weight):
        rows, columns = weight.shape[:2]
        return (columns, rows) if is_transposed(layer) else (rows, columns)
    if is_transposed(layer):
        return layer.nf, layer.nx
    if is_dense(layer):
        return layer.out_features, layer.in_features
    return layer.out_channels, layer.in_channels


def could_be_read(layer: nn.Module | None, others: Iterable[nn.Module]) -> bool:
    """Whether any of the others has the inputs for its units, flattened if they are channels."""
    units = widths(layer)[0]
    return any(
        widths(other)[1] % units == 0
        if is_dense(other) and not is_dense(layer)
        else widths(other)[1] == units
        for other in others
        if other is not layer
    )


def stand_in(model: nn.Module, *, without_values: bool = False) -> nn.Module:
    """A copy without hooks that shares only parameters, since reading a flow runs a user's code.

    It is in training mode, but for its norms, which would refuse a single example.
    """
    made: dict[nn.Module, nn.Module] = {}

    def copied(values: Tensor) -> Tensor:
        if nn.parameter.is_lazy(values):
            return values
        if without_values:
            return values.detach().to("meta")
        return values if isinstance(values, nn.Parameter) else values.detach().clone()

    def double_of(module: nn.Module) -> nn.Module:
        if module in made:
            return made[module]
        made[module] = double = object.__new__(_Unwrapped if is_wrapper(module) else type(module))
        for key, value in vars(module).items():
            if isinstance(value, MethodType) and value.__self__ is module:
                value = MethodType(value.__func__, double)
            elif key == "forward":
                continue  # It would call the module itself.
            elif isinstance(value, dict | list):
                value = copy.copy(value)
            elif isinstance(value, Tensor):
                value = copied(value)
            vars(double)[key] = value
        double.training = not isinstance(module, torch_private.NormBase)
        torch_private.forget_compilation(double)
        for hooks in torch_private.forward_hook_tables(double):
            hooks.clear()
        children, parameters, buffers = torch_private.members_of(double)
        for table, make in ((children, double_of), (parameters, copied), (buffers, copied)):
            if isinstance(table, dict):  # A scripted module's are not, and are never run.
                table.update({key: make(each) for key, each in table.items() if each is not None})
        return double

    return double_of(model)


class _Unwrapped(nn.Module):
    def forward(self, *arguments: Any, **named: Any) -> Any:
        return next(self.children())(*arguments, **named)
