"""The words of `randomness.bits`: inside kernels, and as a step's draws for torch parts."""

from typing import Any

from llvmlite import ir
from numba import int32, types

from plasticity_sweep.kernels.jit import intrinsic, kernel
from plasticity_sweep.kernels.numba_private import cgutils
from plasticity_sweep.kernels.records import Indices, Reals
from plasticity_sweep.kernels.simd import size, store, zeros
from plasticity_sweep.kernels.tiles import Emitter, emitting
from plasticity_sweep.randomness import GOLDEN, MULTIPLIERS


def _counter(builder: ir.IRBuilder, key: ir.Value, position: ir.Value) -> ir.Value:
    return builder.add(key, builder.mul(position, position.type(GOLDEN)))


def _mix(builder: ir.IRBuilder, word: ir.Value) -> ir.Value:
    """All but the mixer's last step, which leaves the top 16 bits as they are."""
    for shift, multiplier in zip((16, 15), MULTIPLIERS, strict=True):
        folded = builder.xor(word, builder.lshr(word, word.type(shift)))
        word = builder.mul(folded, word.type(multiplier))
    return word


@intrinsic
def bits(_: Any, key: Any, position: Any) -> Any:
    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> ir.Value:
        word = _mix(builder, _counter(builder, *values))
        word = builder.xor(word, builder.lshr(word, word.type(16)))
        return builder.zext(word, ir.IntType(64))

    return types.int64(types.uint32, types.uint32), generate


def _top_bits(e: Emitter, first: ir.Value, offsets: ir.Value, start: ir.Value) -> list[ir.Value]:
    words = ir.VectorType(cgutils.int32_t, e.tile.lanes)
    registers = []
    for address in e.addresses(offsets, start):
        ahead = e.builder.load(e.builder.bitcast(address, words.as_pointer()), align=1)
        word = _mix(e.builder, e.builder.add(e.splat(first), ahead))
        registers.append(e.builder.lshr(word, words(16)))
    return registers


@intrinsic
def levels(_: Any, key: Any, position: Any, offsets: Any, start: Any, like: Any) -> Any:
    """A tile of `bits(key, position + p) >> 16` as real numbers, for the p of `offsets[start:]`.

    `offsets` holds those further positions already multiplied by `GOLDEN`.
    """

    def emit(
        e: Emitter, key: ir.Value, position: ir.Value, offsets: ir.Value, start: ir.Value, _: Any
    ) -> ir.Value:
        tops = _top_bits(e, _counter(e.builder, key, position), offsets, start)
        return e.join(e.builder.sitofp(top, like.vector) for top in tops)

    return emitting(like(types.uint32, types.uint32, offsets, types.intp, like), like, emit)


@intrinsic
def _look_up(_: Any, table: Any, key: Any, offsets: Any, start: Any, like: Any) -> Any:
    """The entries of `table` at `levels(key, 0, offsets, start, like)`."""

    def emit(
        e: Emitter, table: ir.Value, key: ir.Value, offsets: ir.Value, start: ir.Value, _: Any
    ) -> ir.Value:
        return e.join(e.gather(table, top) for top in _top_bits(e, key, offsets, start))

    return emitting(like(table, types.uint32, offsets, types.intp, like), like, emit)


@kernel
def draw_from_table(
    drawn: Reals, to: int, count: int, key: int, offsets: Indices, start: int, table: Reals
) -> None:
    """`drawn[to:]` gets the `count` draws at `offsets[start:]`."""
    zero = zeros(drawn, 1)
    whole = count - count % size(zero)
    for at in range(0, whole, size(zero)):
        store(drawn, to + at, _look_up(table, key, offsets, start + at, zero))
    for at in range(whole, count):
        drawn[to + at] = table[bits(key + offsets[start + at], 0) >> 16]


def fill_from_table(
    drawn: Reals, runs: int, count: int, keys: Indices, step: int, offsets: Indices, table: Reals
) -> None:
    for run in range(runs):
        draw_from_table(drawn, run * count, count, bits(keys[run], step), offsets, 0, table)


def fill_uniform(drawn: Reals, runs: int, count: int, keys: Indices, step: int) -> None:
    for run in range(runs):
        key = bits(keys[run], step)
        for at in range(count):
            drawn[run * count + at] = (int32(bits(key, at) >> 9) + 0.5) / (1 << 23)
