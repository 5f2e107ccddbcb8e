"""Sweeps for research on loss of plasticity.

Names are imported on first use, so that importing the package loads neither Ray nor torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "InputError": "errors",
    "load_results": "results",
    "run_sweep": "launch",
    "train": "sweep.train",
    "trainable": "sweep.trainable",
    "register_trainables": "sweep.trainable",
    "glm_tron": "neuron",
    "relu_tron": "neuron",
    "neuro_tron": "neuron",
    "register": "registry",
    "setting": "settings",
    "SettingError": "errors",
    "NetworkAlgorithm": "engine.algorithm",
    "NetworkOptimizer": "engine.optimizer",
    "UpdateRule": "engine.optimizer",
    "Activity": "engine.parts",
    "Part": "engine.parts",
    "ResetRule": "engine.parts",
    "Resets": "engine.resets",
    "Layer": "engine.pack",
    "Pack": "engine.pack",
    "along": "engine.pack",
    "NetworkProblem": "problems.network",
    "Shapes": "engine.tasks",
    "Task": "engine.tasks",
    "TaskSize": "engine.tasks",
    "Metric": "contract",
    "StateMismatch": "contract",
    "LabelledSet": "data.labelled",
    "DataRequest": "data.dataset",
    "Model": "engine.model",
    "Init": "engine.inits",
    "Activation": "engine.activations",
    "Nonlinearity": "engine.activations",
    "Normalised": "engine.activations",
    "Units": "engine.model",
    "ContinualBackprop": "dropin",
    "DropIn": "dropin",
    "diagnose": "dropin",
    "LeftAloneWarning": "dropin",
    "L2Init": "dropin",
    "ReDo": "dropin",
    "SelfNormalizedResets": "dropin",
    "ShrinkAndPerturb": "dropin",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
