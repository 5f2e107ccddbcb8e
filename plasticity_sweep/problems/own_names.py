"""Keeps the settings that the engine has gained from taking over a plug-in's own names."""

import dataclasses
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, get_type_hints

from plasticity_sweep.contract import Component
from plasticity_sweep.errors import SettingError, suggest
from plasticity_sweep.settings import Settings, Spec

#: The attribute that lists the names which a class holds only because they were put there.
_COPIED = "_copied_names"


def keep_own_names(problem: type, gained: Mapping[str, Spec]) -> None:
    """Call it before the class becomes a dataclass.

    A plug-in may be older than a setting, so a `schedule` or an `activation` that it defines is its
    own. It changes the engine's defaults through `engine_defaults`.
    """
    defaults: dict[str, Any] = {}
    for base in reversed(problem.__mro__):
        defaults |= vars(base).get("engine_defaults", {})
    for key in defaults.keys() - gained.keys():
        raise SettingError(key, f"`engine_defaults` has no such setting. {suggest(key, gained)}")

    setattr(problem, _COPIED, gained.keys() - vars(problem).keys())
    for key, spec in gained.items():
        owners = [base for base in problem.__mro__ if _defines(base, key)]
        if owners and key in vars(problem).get("engine_defaults", {}):
            raise SettingError(key, f"{owners[0].__name__} also defines that name. Rename it.")
        if owners:
            _take_over(problem, key, owners, spec)
        elif key in defaults:
            problem.__annotations__[key] = spec.kind | None if spec.optional else spec.kind
            setattr(problem, key, spec.read(key, defaults[key]))


def inherits_setting(component: Settings, key: str, declared: Spec) -> bool:
    """Whether its `key` is the setting so declared, and not something of its own."""
    own = component.specs().get(key)
    return own is not None and own.help == declared.help


def _defines(base: type, key: str) -> bool:
    built_in = issubclass(base, Component) and base.is_built_in()
    return key in vars(base) and not built_in and key not in vars(base).get(_COPIED, ())


def _take_over(problem: type, key: str, owners: Sequence[type], engines: Spec) -> None:
    """Declare it again on the class itself, where it comes before the engine's setting."""
    declarers = [
        base
        for base in owners
        if base is problem or "__dataclass_fields__" in vars(base)
        if key in inspect.get_annotations(base)
    ]
    if not declarers or "ClassVar" in str(inspect.get_annotations(declarers[0])[key]):
        _warn_if_ambiguous(problem, key, vars(owners[0])[key], engines)
        problem.__annotations__[key] = ClassVar
        setattr(problem, key, vars(owners[0])[key])
        return
    if declarers[0] is not problem:
        if owners[0] is problem:
            # A value without a type leaves an inherited setting as it is.
            return
        problem.__annotations__[key] = get_type_hints(declarers[0])[key]

    fields = [_field(base, key) for base in declarers]
    declared = next((each.metadata["spec"] for each in fields if "spec" in each.metadata), None)
    if declared is None:
        _warn_if_ambiguous(problem, key, fields[0].default, engines)
    own = dataclasses.field(default=fields[0].default, metadata={"spec": declared or Spec()})
    setattr(problem, key, own)


def _field(declarer: type, key: str) -> Any:
    value = vars(declarer).get("__dataclass_fields__", vars(declarer))[key]
    return value if isinstance(value, dataclasses.Field) else dataclasses.field(default=value)


def _warn_if_ambiguous(problem: type, key: str, value: Any, spec: Spec) -> None:
    try:
        if value is None or spec.read(key, value) == spec.default:
            return
    except SettingError:
        return
    warnings.warn(
        f"{problem.__name__}.{key} is the problem's own, and does not change the engine's `{key}`. "
        f"For that, write engine_defaults = {{{key!r}: {value!r}}}. "
        "To silence this, declare it with `setting`.",
        stacklevel=5,
    )
