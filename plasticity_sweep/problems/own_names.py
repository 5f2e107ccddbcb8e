"""Keeps the settings that the engine has gained from taking over a plug-in's own names."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

from plasticity_sweep.errors import SettingError, suggest
from plasticity_sweep.settings import Settings, Spec, setting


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
        owner = next(base for base in problem.__mro__ if key in vars(base))
        value = vars(owner)[key]
        if owner is problem or not issubclass(owner, Settings):
            if key in defaults:
                raise SettingError(key, f"{problem.__name__} also defines that name. Rename it.")
            if hasattr(value, "metadata"):
                continue
            _warn_if_ambiguous(problem, key, value, spec)
            if key not in annotations or "ClassVar" in str(annotations[key]):
                annotations[key] = ClassVar
            else:
                setattr(problem, key, setting(value))
        elif key in defaults:
            annotations[key] = spec.kind | None if spec.optional else spec.kind
            setattr(problem, key, spec.read(key, defaults[key]))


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
        stacklevel=4,
    )
