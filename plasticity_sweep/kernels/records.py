"""Records: dataclasses that kernels read by address, field by field.

Numba passes an array as seven or more words and counts its references, which is slow to compile and
to run for a layer made of a dozen arrays. A record is one pointer, and its arrays are bare pointers
to their first element: kernels index them flat and unchecked.

One record describes a whole pack, and a kernel sees one run's version of it. The versions differ in
the fields that were given `by_run`, and share the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model
from numpy.typing import ArrayLike

from plasticity_sweep.kernels.jit import intrinsic
from plasticity_sweep.kernels.numba_private import AttributeTemplate, cgutils

#: An array in the run's precision.
Reals = Annotated[np.ndarray, "real"]
Doubles = Annotated[np.ndarray, "float64"]
Indices = Annotated[np.ndarray, "int32"]
Counts = Annotated[np.ndarray, "int64"]

_SLOT = np.dtype(np.int64)


class _ByRun(np.ndarray):
    """Its first dimension is the run."""


def by_run(values: ArrayLike) -> Any:
    """For a field of numbers or of an array: each run has its own entry of `values`, not a copy."""
    return np.asarray(values).view(_ByRun)


def optional() -> Any:
    """For a field of an array that may be left out, or empty. A kernel asks if it is `given`."""
    return field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """Fields are integers, floats, the arrays above, records or sequences of records."""

    @cached_property
    def _slots(self) -> np.ndarray:
        """For each version: a word a field, then each sequence's length and members' addresses."""
        words: list[Any] = []
        members: list[Any] = []
        sequences = []
        for index, each in enumerate(fields(self)):
            value = getattr(self, each.name)
            if get_origin(each.type) is Sequence:
                sequences.append(index)
                words.append((len(fields(self)) + len(members) + 1) * _SLOT.itemsize)
                members += [len(value), *(member.addresses for member in value)]
            else:
                words.append(_word(each.name, each.type, value))
        slots = np.empty((max(map(np.size, words + members)), len(words + members)), _SLOT)
        for index, word in enumerate(words + members):
            slots[:, index] = word
        slots[:, sequences] += _addresses(slots)[:, None]
        return slots

    def _sequences(self) -> list[Sequence["Record"]]:
        return [getattr(self, f.name) for f in fields(self) if get_origin(f.type) is Sequence]

    @cached_property
    def precisions(self) -> frozenset[np.dtype]:
        """The types of the `Reals` here and in every record within."""
        arrays = [getattr(self, each.name) for each in fields(self) if each.type == Reals]
        found = {array.dtype for array in arrays if array.size}
        inner = [value for value in vars(self).values() if isinstance(value, Record)]
        inner += [member for members in self._sequences() for member in members]
        return frozenset(found).union(*(record.precisions for record in inner))

    @property
    def addresses(self) -> np.ndarray:
        """Of each run's version, or of the one that all share. Valid while this record lives."""
        return _addresses(self._slots)


def _addresses(array: np.ndarray) -> np.ndarray:
    return array.ctypes.data + np.arange(len(array), dtype=_SLOT) * array.strides[0]


def _word(name: str, annotation: Any, value: Any) -> Any:
    if get_origin(annotation) is Annotated:
        if not value.size:
            return 0
        kind = get_args(annotation)[1]
        entries = value if isinstance(value, _ByRun) else value[None]
        if not entries[:1].flags.c_contiguous or (kind != "real" and value.dtype != kind):
            raise TypeError(f"{name} must be a contiguous array of {kind} numbers.")
        return _addresses(entries)
    if annotation is float:
        return np.array(value, np.float64).view(_SLOT)
    return value.addresses if isinstance(value, Record) else np.array(value, _SLOT)


def numba_type(annotation: Any, real: types.Float) -> types.Type:
    if get_origin(annotation) is Annotated:
        kind = get_args(annotation)[1]
        return types.CPointer(real if kind == "real" else getattr(types, kind))
    if get_origin(annotation) is Sequence:
        return types.CPointer(numba_type(get_args(annotation)[0], real))
    if issubclass(annotation, Record):
        return RecordType(annotation, real)
    return types.float64 if annotation is float else types.int64


class RecordType(types.Type):
    def __init__(self, record: type[Record], real: types.Float) -> None:
        self.record = record
        self.real = real
        super().__init__(f"{record.__name__}({real})")

    def field(self, name: str) -> tuple[int, types.Type]:
        """A field's slot and type."""
        slot = [each.name for each in fields(self.record)].index(name)
        return slot, numba_type(fields(self.record)[slot].type, self.real)


register_model(RecordType)(models.OpaqueModel)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> types.Type:  # type: ignore[override]
        return record.field(name)[1]


@lower_getattr_generic(RecordType)
def _read_field(
    context: Any, builder: ir.IRBuilder, record: RecordType, address: ir.Value, name: str
) -> ir.Value:
    slot, kind = record.field(name)
    place = builder.gep(address, [cgutils.intp_t(slot * _SLOT.itemsize)])
    value = builder.load(builder.bitcast(place, context.get_value_type(kind).as_pointer()))
    # No kernel can write to a field, so LLVM may keep it in a register across stores.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@intrinsic
def length(_: Any, records: Any) -> Any:
    """`len` of a field that holds a sequence."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> ir.Value:
        words = builder.bitcast(values[0], ir.IntType(64).as_pointer())
        return builder.load(builder.gep(words, [cgutils.intp_t(-1)]))

    return types.int64(records), generate


@intrinsic
def given(_: Any, array: Any) -> Any:
    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> ir.Value:
        return cgutils.is_not_null(builder, values[0])

    return types.boolean(array), generate
