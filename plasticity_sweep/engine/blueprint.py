"""A model built for a problem's shapes, with its declarations checked and resolved."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from plasticity_sweep.engine import trial_pass
from plasticity_sweep.engine.activations import (
    UNDECLARED,
    Activation,
    Nonlinearity,
    NormThenActivation,
    activation_of,
    is_plain_relu,
)
from plasticity_sweep.engine.inits import weight_and_bias
from plasticity_sweep.engine.model import AFFINE_LAYERS, NORM_LAYERS, Model, Units
from plasticity_sweep.engine.pack import Layer, Structure
from plasticity_sweep.engine.tasks import Shapes
from plasticity_sweep.engine.trial_pass import Calls
from plasticity_sweep.errors import InputError, ReturnedError
from plasticity_sweep.torch_private import BatchNorm, NormBase

_MOST_PARAMETERS = 200_000_000
_SCALE_BISECTIONS = 10
#: The attribute that marks what the nonlinearity built. It survives a model's copying.
_HIDDEN = "built_by_nonlinearity"


@dataclass(frozen=True, eq=False)
class Blueprint:
    model: Model
    shapes: Shapes
    hidden: Nonlinearity
    #: A template on the CPU, in evaluation mode. Its own weights are never used or changed.
    module: nn.Module
    structure: Structure
    parameters: int
    #: Of the forward pass of one example, in dense and convolutional layers.
    flops: int
    #: The part of those in convolutions.
    convolution_flops: int
    #: The values that those layers put out for one example, a wide output's aside.
    activations: int
    #: The draws that each dropout layer needs for one example.
    dropouts: Mapping[str, int]
    #: 2 where a batch norm sees one value of each unit in an example, else 1.
    smallest_batch: int


@dataclass(frozen=True)
class _Choice:
    """A nonlinearity as the key of a cache."""

    hidden: Nonlinearity = field(compare=False)
    comparable: tuple[object, ...]


def make_blueprint(
    model: Model, shapes: Shapes, hidden: Nonlinearity, init: str | None = None
) -> Blueprint:
    """`init` is a scheme for the dense and convolutional layers, in place of the model's own."""
    choice = _Choice(hidden, hidden.comparable())
    try:
        hash(choice)
    except TypeError:
        return _resolved.__wrapped__(model, shapes, choice, init)
    return _resolved(model, shapes, choice, init)


@lru_cache(maxsize=32)
def _resolved(model: Model, shapes: Shapes, choice: _Choice, init: str | None) -> Blueprint:
    hidden = choice.hidden
    if hidden.outputs_per_unit > 1:
        hidden = _narrowed(model, shapes, hidden)
    module = _build(model, shapes, hidden)
    calls = trial_pass.trace_one_example(model, module, shapes)
    called = {name: module.get_submodule(name) for name in calls.outputs}
    sizes = {
        name: calls.outputs[name].numel()
        for name, layer in called.items()
        if isinstance(layer, (*AFFINE_LAYERS, BatchNorm))
    }
    weights = {
        name: module.get_parameter(_names(name, called[name])[0]) for name in _affine(called)
    }
    flops = {name: 2 * sizes[name] * weight[0].numel() for name, weight in weights.items()}
    lone = any(
        isinstance(layer, BatchNorm) and sizes[name] == layer.num_features
        for name, layer in called.items()
    )
    return Blueprint(
        model,
        shapes,
        hidden,
        module,
        _structure(model, module, calls, _hidden_activation(model, hidden, called), hidden, init),
        _size(module),
        flops=sum(flops.values()),
        convolution_flops=sum(flops[name] for name in flops if weights[name].dim() > 2),
        activations=sum(sizes[name] for name in weights if name != model.wide_output),
        dropouts=trial_pass.dropout_draws(model, module, shapes),
        smallest_batch=2 if lone else 1,
    )


def _build(model: Model, shapes: Shapes, hidden: Nonlinearity) -> nn.Module:
    declared = 0

    def count(_: nn.Module, __: str, parameter: nn.Parameter | None) -> None:
        # A parameter is registered before it is filled, so its memory is not yet in use.
        nonlocal declared
        declared += 0 if parameter is None else parameter.numel()
        if declared > _MOST_PARAMETERS:
            raise InputError(
                f"The model '{model.name}' has more than {_MOST_PARAMETERS:,} parameters with "
                f"{model.changed() or 'its defaults'}. Make it narrower or shallower."
            )

    with torch.random.fork_rng(devices=[]), register_module_parameter_registration_hook(count):
        # A buffer that is drawn here, such as random features, must be the same in every process.
        torch.default_generator.manual_seed(0)
        marking = _marking(hidden)
        module = model.build(shapes, marking)
        # A module that keeps its nonlinearity must not keep the closure, which cannot be saved.
        del vars(marking)["build"]
    _check_parameters(model, module)
    return module.requires_grad_(False).eval()


def _marking(hidden: Nonlinearity) -> Nonlinearity:
    def build(shape: tuple[int, ...]) -> nn.Module:
        module = hidden.build(shape)
        setattr(module, _HIDDEN, True)
        return module

    marking = copy.copy(hidden)
    vars(marking)["build"] = build
    return marking


def _check_parameters(model: Model, module: nn.Module) -> None:
    """The engine draws and trains every parameter, and hands each to a single layer."""
    names: dict[nn.Parameter, str] = {}
    for prefix, layer in module.named_modules():
        for name, parameter in layer.named_parameters(prefix, recurse=False):
            if not parameter.requires_grad:
                raise ReturnedError(
                    f"The model '{model.name}' freezes '{name}', but every parameter is trained. "
                    "Make it a buffer, with `register_buffer`.",
                    model.build,
                )
            if names.setdefault(parameter, name) != name:
                raise ReturnedError(
                    f"The model '{model.name}' ties '{name}' to '{names[parameter]}'. Untie them, "
                    "or keep one and use it twice in `forward`, as with `functional.linear`.",
                    model.build,
                )


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _narrowed(model: Model, shapes: Shapes, hidden: Nonlinearity) -> Nonlinearity:
    """The widest version that has no more parameters than the model has with ReLU."""

    def size(version: Nonlinearity) -> int:
        # Counting needs no values, but a plug-in's `build` may.
        with torch.device("meta" if model.is_built_in() else "cpu"):
            return _size(_build(model, shapes, version))

    budget = size(Nonlinearity())
    fits, too_wide = 0.0, 1.0
    for _ in range(_SCALE_BISECTIONS):
        scale = (fits + too_wide) / 2
        if size(hidden.scaled(scale)) <= budget:
            fits = scale
        else:
            too_wide = scale
    return hidden.scaled(fits)


def _hidden_activation(
    model: Model, hidden: Nonlinearity, called: Mapping[str, nn.Module]
) -> Activation:
    built = next((layer for layer in called.values() if hasattr(layer, _HIDDEN)), None)
    if built is None and not is_plain_relu(hidden):
        raise ReturnedError(
            f"The model '{model.name}' runs nothing that `hidden.build` makes, so another "
            "activation, a layer norm or CReLU would change nothing. Build its activations so.",
            model.build,
        )
    if isinstance(hidden.activation, Activation) and hidden.activation != UNDECLARED:
        return hidden.activation
    return (None if built is None else activation_of(built)) or UNDECLARED


def _structure(
    model: Model,
    module: nn.Module,
    calls: Calls,
    activation: Activation,
    hidden: Nonlinearity,
    scheme: str | None,
) -> Structure:
    modules = dict(module.named_modules())
    affine = _affine(modules)
    head = [name for name in calls.outputs if name in affine][-1:]
    inits = {
        name: model.init(name, modules[name.rpartition(".")[0]])
        for name, _ in module.named_parameters()
    }
    for name, layer in affine.items() if scheme else ():
        pair = weight_and_bias(
            str(scheme), modules[name].get_parameter("weight").shape, name in head
        )
        inits |= dict(zip(filter(None, _names(name, layer)), pair, strict=False))
    statistics = trial_pass.running_statistics(model, module)
    return Structure(
        inits,
        layers=[
            _layer(model, units, modules, calls, activation, hidden) for units in model.units()
        ],
        affine=[_names(name, layer) for name, layer in affine.items()],
        attention=model.attention_weights(),
        head=[name for last in head for name in _names(last, affine[last]) if name],
        norms=[
            _names(name, layer)
            for name, layer in modules.items()
            if isinstance(layer, (*NORM_LAYERS, NormBase)) and layer.weight is not None
        ],
        statistics=statistics,
    )


def _affine(modules: Mapping[str, nn.Module]) -> dict[str, nn.Module]:
    return {name: layer for name, layer in modules.items() if isinstance(layer, AFFINE_LAYERS)}


def _names(name: str, layer: nn.Module) -> tuple[str, str | None]:
    prefix = f"{name}." if name else ""
    return f"{prefix}weight", None if getattr(layer, "bias", None) is None else f"{prefix}bias"


def _layer(
    model: Model,
    units: Units,
    modules: Mapping[str, nn.Module],
    calls: Calls,
    activation: Activation,
    hidden: Nonlinearity,
) -> Layer:
    def misdeclared(fault: str) -> ReturnedError:
        return ReturnedError(
            f"The model '{model.name}' declares {units}, but {fault}.", model.units
        )

    if units.observed not in calls.outputs:
        raise misdeclared(f"its forward pass calls no module '{units.observed}'")
    for name in (units.incoming, *units.outgoing):
        if not isinstance(modules.get(name), AFFINE_LAYERS):
            raise misdeclared(f"it has no dense or convolutional layer '{name}'")
    count = calls.outputs[units.observed].shape[units.axis]
    rows = len(modules[units.incoming].get_parameter("weight"))
    if count not in (rows, rows * hidden.outputs_per_unit) or any(
        modules[name].get_parameter("weight").shape[1] % count for name in units.outgoing
    ):
        raise misdeclared(f"those layers do not fit the {count} units along that axis")
    norms = _norms_after(units.incoming, modules, calls)
    observed = modules[units.observed]
    return Layer(
        count,
        incoming=(
            *filter(None, _names(units.incoming, modules[units.incoming])),
            *(name for norm in norms for name, _ in modules[norm].named_parameters(norm)),
        ),
        outgoing=tuple(f"{name}.weight" for name in units.outgoing),
        activation=(None if hasattr(observed, _HIDDEN) else activation_of(observed)) or activation,
        buffers=tuple(
            name
            for norm in norms
            for name, values in modules[norm].named_buffers(norm)
            if values.is_floating_point()
        ),
        resettable=count == rows,
    )


def _norms_after(source: str, modules: Mapping[str, nn.Module], calls: Calls) -> list[str]:
    """The batch norm and the nonlinearity's layer norm that `source` feeds, where it has them."""
    for name, given in calls.inputs.items():
        if given is calls.outputs.get(source):
            if isinstance(modules[name], BatchNorm):
                return [name, *_norms_after(name, modules, calls)]
            if isinstance(modules[name], NormThenActivation):
                return [f"{name}.norm"]
    return []
