"""The names of all components: built-ins and plug-ins enter by the same door."""

import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from plasticity_sweep.contract import Algorithm, Component, Optimizer, Problem
from plasticity_sweep.errors import InputError, UnknownName, suggest
from plasticity_sweep.settings import canonical_name

Registered = TypeVar("Registered", bound=type[Component])

KINDS = ("problem", "model", "optimizer", "algorithm")

_BUILT_IN_PACKAGES = ("models", "optimizers", "algorithms", "problems")
#: The first release's names. A later built-in gives way to a plug-in, which may be the older.
_RESERVED = {
    "problem": """adversarial_neuron continual_imagenet continual_imagenet_vit dead_neuron_test
        filter_regression noisy_gate permuted_mnist permuted_shakespeare poisoned_relu
        random_label_cifar random_label_mnist""",
    "model": "cnn decoder mlp vit",
    "optimizer": "adam sgd",
    "algorithm": """cbp crelu fixed_threshold full_reset gd gd_l2 gd_reset glm_tron l2 l2_attention
        l2_init layer_norm neuro_tron none percentile_threshold redo relu_sgd relu_tron
        shrink_perturb snr snr_l2 snr_l2_attention spectral weight_clipping""",
}


@dataclass(frozen=True)
class _Claim:
    component: type[Component]
    file: Path | None
    #: Whether its module runs as a plug-in, and not by an ordinary import.
    from_plugin: bool

    @classmethod
    def of(cls, component: type[Component]) -> "_Claim":
        module = sys.modules.get(component.__module__)
        file, loader = getattr(module, "__file__", None), getattr(module, "__loader__", None)
        return cls(component, file and Path(file).resolve(), hasattr(loader, "serves_plugins"))

    def gives_way_to(self, other: "_Claim") -> bool:
        if self.component.is_built_in():
            reserved = self.component.name in _RESERVED[self.component.kind].split()
            return not reserved and not other.component.is_built_in()
        # An ordinary import has no hash, and may be older than its file.
        return other.from_plugin and not self.from_plugin and self.file == other.file


#: By kind and name. The last claim holds the name, and the others wait for it to be withdrawn.
_claims: dict[str, dict[str, list[_Claim]]] = {kind: {} for kind in KINDS}


def register(component: Registered) -> Registered:
    """Class decorator that offers a problem, model, optimizer or algorithm under its `name`."""
    if not (isinstance(component, type) and issubclass(component, Component)):
        raise InputError(
            f"{component!r} is not a subclass of a problem, model, optimizer or algorithm."
        )
    name = vars(component).get("name")
    if not isinstance(name, str) or not name.isidentifier() or name != canonical_name(name):
        raise InputError(
            f"{component.__name__} needs a `name` of lower-case letters, digits and underscores."
        )
    if not component.is_built_in():
        _import_built_ins()
    component.specs()
    claim, earlier = _Claim.of(component), _claims[component.kind].setdefault(name, [])
    if not earlier or earlier[-1].gives_way_to(claim):
        earlier.append(claim)
    elif claim.gives_way_to(earlier[-1]):
        earlier.insert(-1, claim)
    else:
        raise InputError(f"The {component.kind} name '{name}' is in use. Choose another.")
    return component


def register_received(component: type[Component]) -> None:
    """For a class that another process registered and sent here, perhaps not for the first time."""
    _import_built_ins()
    earlier = _claims[component.kind].get(component.name)
    if not earlier or earlier[-1].gives_way_to(_Claim.of(component)):
        register(component)


def unregister(component: type[Component]) -> None:
    claims = _claims[component.kind][component.name]
    claims[:] = [claim for claim in claims if claim.component is not component]


def registered(kind: str) -> dict[str, Any]:
    """The classes of one of the `KINDS`, by name."""
    _import_built_ins()
    return {name: claims[-1].component for name, claims in _claims[kind].items() if claims}


def find(kind: str, name: str) -> Any:
    if kind == "algorithm" and "+" in str(name):
        members = [find(kind, member) for member in name.split("+")]
        return members[0].combined(members)
    classes = registered(kind)
    wanted = canonical_name(name)
    if wanted not in classes:
        raise UnknownName(f"'{name}' is not a known {kind}. {suggest(wanted, classes)}")
    return classes[wanted]


def find_problem(name: str) -> type[Problem]:
    return find("problem", name)


def find_optimizer(name: str) -> type[Optimizer]:
    return find("optimizer", name)


def find_algorithm(name: str) -> type[Algorithm]:
    """Names joined by `+` give the combination of those algorithms."""
    return find("algorithm", name)


def _import_built_ins() -> None:
    for package in _BUILT_IN_PACKAGES:
        if (name := f"{__package__}.{package}") not in sys.modules:
            import_module(name)
