"""Keeps the settings that the engine has gained from taking over a plug-in's own names."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, get_type_hints

from plasticity_sweep.contract import Component
from plasticity_sweep.errors import SettingError, suggest
from plasticity_sweep.settings import Settings, Spec


def keep_own_names(problem: type, gained: Mapping[str, Spec]) -> None:
    """Call it before the class becomes a dataclass.

    A plug-in may be older than a setting, so a `schedule` or an `activation` that it defines is its
    own. It changes the engine's defaults through `engine_defaults`.
    """
    annotations = problem.__annotations__
    defaults = vars(problem).get("engine_defaults", {})
    for key in defaults.keys() - gained.keys():
        raise SettingError(key, f"`engine_defaults` has no such setting. {suggest(key, gained)}")

    for key, spec in gained.items():
        owners = [base for base in problem.__mro__ if _defines(base, key)]
        if key in defaults:
            if owners or key in vars(problem):
                raise SettingError(key, f"{problem.__name__} also defines that name. Rename it.")
            annotations[key] = spec.kind | None if spec.optional else spec.kind
            setattr(problem, key, spec.read(key, defaults[key]))
        elif owners:
            _take_over(problem, key, owners, spec)


def _defines(base: type, key: str) -> bool:
    built_in = issubclass(base, Component) and base.is_built_in()
    return key in vars(base) and not built_in and key not in vars(base).get("engine_defaults", {})


def _take_over(problem: type, key: str, owners: Sequence[type], engines: Spec) -> None:
    """Declare it again on the class itself, where it comes before the engine's setting."""
    owner, annotations = owners[0], problem.__annotations__
    value, annotation = vars(owner)[key], vars(owner).get("__annotations__", {}).get(key, ClassVar)
    declared = value.metadata.get("spec") if isinstance(value, dataclasses.Field) else None
    default = value.default if isinstance(value, dataclasses.Field) else value
    for base in owners:
        field = vars(base).get("__dataclass_fields__", {}).get(key)
        declared = declared or (field and field.metadata.get("spec"))
    if declared is None:
        _warn_if_ambiguous(problem, key, default, engines)
    if issubclass(owner, Settings) and "ClassVar" not in str(annotation):
        annotations[key] = annotation if owner is problem else get_type_hints(owner)[key]
        value = dataclasses.field(default=default, metadata={"spec": declared or Spec()})
    else:
        annotations[key] = ClassVar
    setattr(problem, key, value)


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
