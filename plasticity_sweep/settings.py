"""Typed, checked settings for problems, models and algorithms, from the standard library alone."""

import dataclasses
import math
import numbers
import re
import typing
import warnings
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Self, dataclass_transform

from plasticity_sweep.errors import SettingError, suggest

Value = bool | int | float | str | None

#: Whole numbers are read through floats, which are exact up to here.
_LARGEST_WHOLE = 2**53 - 1


def canonical_name(name: object) -> str:
    """`L2-Init` and `l2_init` are one name, and so are `a + b` and `a+b`."""
    members = (member.strip() for member in str(name).lower().split("+"))
    return "+".join(members).replace("-", "_").replace(" ", "_")


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a setting admits. `setting` explains the fields."""

    help: str = ""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    per_run: bool = False
    added_later: bool = False
    kind: type = float
    optional: bool = False
    default: Value = None
    grid: tuple[Value, ...] = ()
    sizes: bool = False

    def read(self, key: str, given: object) -> Value:
        """`given` as this setting's type, or a `SettingError` that says what would do."""
        if given is None and self.optional:
            return None
        if self.sizes:
            return self._read_sizes(key, given)
        value = _convert(given, self.kind)
        if self.choices and value is not None:
            value = canonical_name(value)
            if value not in self.choices:
                raise SettingError(key, f"{given!r} is unknown. {suggest(value, self.choices)}")
        if value is None or not self._in_range(value):
            raise SettingError(key, f"{given!r} is not allowed. Give {self.admits()}.")
        if self.kind is int and abs(int(value)) > _LARGEST_WHOLE:
            raise SettingError(key, f"{given!r} is too large. Give a smaller whole number.")
        return value

    def _read_sizes(self, key: str, given: object) -> str:
        parts = given if isinstance(given, list | tuple) else re.split("[x×,]", str(given).lower())
        try:
            return "x".join(str(_SIZE.read(key, part)) for part in parts or [None])
        except SettingError:
            raise SettingError(key, f"{given!r} is not allowed. Give {self.admits()}.") from None

    def admits(self) -> str:
        if self.sizes:
            return "whole numbers of at least 1, as in [256, 128] or 256x128"
        if self.choices:
            return "one of " + ", ".join(self.choices)
        noun = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
        bounds = {
            "of at least": self.at_least,
            "above": self.above,
            "at most": self.at_most,
            "below": self.below,
        }
        limits = [f"{word} {bound:.12g}" for word, bound in bounds.items() if bound is not None]
        return f"{noun[self.kind]} {' and '.join(limits)}".strip()

    def _in_range(self, value: Any) -> bool:
        return (
            (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.below is None or value < self.below)
        )


_SIZE = Spec(kind=int, at_least=1)


def sizes(text: str) -> tuple[int, ...]:
    """The numbers in the value of a setting that was declared with `sizes=True`."""
    return tuple(map(int, text.split("x")))


def _convert(given: object, kind: type) -> Value:
    if kind is str:
        return given if isinstance(given, str) and given.strip() else None
    if kind is bool:
        return {"true": True, "false": False}.get(str(given).strip().lower())
    if isinstance(given, bool) or not isinstance(given, str | numbers.Real):
        return None
    try:
        number = float(given) + 0.0  # Adding zero makes -0.0 and 0.0 one value.
    except (ValueError, OverflowError):
        return None
    if not math.isfinite(number):
        return None
    if kind is int:
        return int(number) if number.is_integer() else None
    return number


def setting(
    default: Value,
    help: str = "",
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    choices: tuple[str, ...] = (),
    per_run: bool = False,
    added_later: bool = False,
    grid: Iterable[Value] = (),
    sizes: bool = False,
) -> Any:
    """Declare a setting of type bool, int, float or str, optionally `| None`.

    Runs that differ only in `per_run` settings may share a pack. An `added_later` setting is left
    out of run ids while it has its default, so that results stored before it existed stay valid.
    `grid` is what a space with `default_grids` tries. A `sizes` setting is given as one list of
    whole numbers, and holds them as text such as "256x128".
    """
    limits = (at_least, above, at_most, below)
    spec = Spec(help, *limits, choices, per_run, added_later, grid=tuple(grid), sizes=sizes)
    return dataclasses.field(default=default, metadata={"spec": spec})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """Base of frozen dataclasses whose fields are checked and converted on construction.

    A subclass changes an inherited default, and keeps its limits, with `tasks: int = 50`.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            if vars(cls).get(field.name, field.default) != field.default:
                warnings.warn(
                    f"{cls.__name__}.{field.name} has no effect without a type. Write it as in "
                    "`tasks: int = 50`.",
                    stacklevel=2,
                )

    def __post_init__(self) -> None:
        for key, spec in self.specs().items():
            object.__setattr__(self, key, spec.read(key, getattr(self, key)))
        self.validate()

    def validate(self) -> None:
        """Raise `SettingError` where settings that are each valid do not go together."""

    @classmethod
    def specs(cls) -> Mapping[str, Spec]:
        """The class's own settings, by name."""
        owner: type = cls
        return _specs(owner)

    @classmethod
    def accepted(cls, values: Mapping[str, object]) -> Mapping[str, Spec]:
        """Every setting that `from_values` takes, given the other `values`."""
        return cls.specs()

    @classmethod
    def from_values(cls, values: Mapping[str, object]) -> Self:
        """Build from a user's mapping; what it leaves out takes its default."""
        cls.refuse_unknown(values)
        return cls(**values)

    @classmethod
    def refuse_unknown(cls, values: Mapping[str, object]) -> None:
        accepted = cls.accepted(values)
        for key in values:
            if key not in accepted:
                raise SettingError(key, f"there is no such setting. {suggest(key, accepted)}")

    def values(self) -> dict[str, Value]:
        """Every setting's value; `from_values` turns it back into an equal object."""
        return {key: getattr(self, key) for key in self.specs()}

    def changed(self) -> dict[str, Value]:
        """The values that differ from their defaults."""
        values = self.values()
        specs = self.accepted(values)
        return {key: value for key, value in values.items() if value != specs[key].default}

    def replace(self, **values: object) -> Self:
        return self.from_values({**self.values(), **values})


@cache
def _specs(cls: Any) -> dict[str, Spec]:
    hints = typing.get_type_hints(cls)
    specs = {}
    for field in dataclasses.fields(cls):
        if field.metadata.get("derived"):
            continue
        kinds = set(typing.get_args(hints[field.name]) or [hints[field.name]])
        optional = type(None) in kinds
        kinds.discard(type(None))
        if len(kinds) != 1 or not kinds <= {bool, int, float, str}:
            raise TypeError(f"{cls.__name__}.{field.name} must be a bool, int, float or str")
        if field.default is dataclasses.MISSING:
            raise TypeError(f"{cls.__name__}.{field.name} needs a default")
        spec = dataclasses.replace(
            _declared(cls, field.name), kind=kinds.pop(), optional=optional, default=field.default
        )
        grid = tuple(spec.read(f"the grid of {field.name}", value) for value in spec.grid)
        specs[field.name] = dataclasses.replace(spec, grid=grid)
    return specs


def _declared(cls: type, key: str) -> Spec:
    for base in cls.__mro__:
        field = getattr(base, "__dataclass_fields__", {}).get(key)
        if field is not None and "spec" in field.metadata:
            return field.metadata["spec"]
    return Spec()
