"""What a recorded step would go on using after a part has changed it."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from inspect import isroutine
from logging import Logger
from numbers import Number
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from plasticity_sweep.engine.pack import Pack
from plasticity_sweep.engine.parts import Stateful


class _Address(NamedTuple):
    pointer: int
    shape: tuple[int, ...]


def frozen_values(holders: Sequence[Stateful]) -> dict[str, object]:
    """By path, every Python value that they can reach, and the address of every tensor."""
    return dict(_values("", list(holders), {}))


def _values(path: str, value: Any, seen: dict[int, str]) -> Iterator[tuple[str, object]]:
    if isinstance(value, Tensor):
        yield path, _Address(value.data_ptr(), value.shape)
    elif isinstance(value, np.ndarray | np.generic):
        yield path, value.tobytes()
    elif isinstance(value, Number | str | bytes | set | frozenset | range | slice | Enum | type):
        yield path, repr(value)
    elif isinstance(value, dict | list | tuple | deque):
        for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values(f"{path}/{key}", entry, seen)
    elif value is None or isinstance(value, Pack | ModuleType | Logger):
        yield path, type(value)
    elif id(value) in seen:
        yield path, seen[id(value)]
    else:
        seen[id(value)] = path
        # The name tells apart functions that have no Python code, such as torch's.
        yield path, getattr(value, "__qualname__", "") if isroutine(value) else type(value)
        for name, attribute in _attributes(value).items():
            # A cached property appears in the first step, and never changes. State must not wait.
            cached = isinstance(getattr(type(value), name, None), cached_property)
            found = _values(f"{path}/{type(value).__name__}.{name}", attribute, seen)
            yield from (entry for entry in found if not cached or isinstance(entry[1], _Address))


def _attributes(value: Any) -> dict[str, object]:
    if isinstance(value, FunctionType):
        defaults = value.__defaults__, value.__kwdefaults__
        found = {"code": id(value.__code__), "defaults": defaults, **vars(value)}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):
                found[name] = cell.cell_contents
        return found
    if isinstance(value, MethodType):
        return {"self": value.__self__}
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    # This passes by the object's own `__getattr__`, and finds its slots too.
    state: Any = object.__getstate__(value)
    groups = state if isinstance(state, tuple) else [state]
    return {name: attribute for group in groups for name, attribute in (group or {}).items()}
