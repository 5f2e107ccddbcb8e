"""What the fused step can run. Planning asks this, so it does not import Numba.

Any algorithm's parts and any optimizer can, since torch does what the kernels lack. All else is
refused unless it is listed here.
"""

from torch import nn

from plasticity_sweep import kernels
from plasticity_sweep.engine.activations import ACTIVATIONS, Nonlinearity, Normalised, Standard
from plasticity_sweep.engine.recipe import Recipe
from plasticity_sweep.models.cnn import Cnn
from plasticity_sweep.models.mlp import Mlp

# Exact classes: a subclass may have changed anything.
_MODELS = (Mlp, Cnn)
_NONLINEARITIES = (Nonlinearity, Standard)
_ACTIVATIONS = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh)
_FEATURES = {
    "activation",
    "init",
    "widths",
    "clip_norm",
    "schedule",
    "warmup",
    "masked",
    "task_size",
}


def obstacle(recipe: Recipe) -> str | None:
    """Why the fused step cannot run this, or None if it can."""
    blueprint = recipe.blueprint
    if type(blueprint.model) not in _MODELS:
        return f"it has no kernel for the model {blueprint.model.name}"
    hidden = blueprint.hidden.inner if type(blueprint.hidden) is Normalised else blueprint.hidden
    if type(hidden) not in _NONLINEARITIES:
        return f"it has no kernel for the activation of {recipe.algorithm.name}"
    if isinstance(hidden, Standard) and ACTIVATIONS[hidden.name].module not in _ACTIVATIONS:
        return f"it has no kernel for {hidden.name}"
    if unknown := recipe.features - _FEATURES:
        return f"it has no kernel for {min(unknown)}"
    if recipe.precision.name not in ("float32", "float64"):
        return "it computes in float32 and float64 only"
    if kernels.switched_off():
        return "NUMBA_DISABLE_JIT is set"
    return None
