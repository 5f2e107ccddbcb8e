"""What kernels do with tiles, besides arithmetic. Pointers and indices are never checked."""

from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types

from plasticity_sweep.kernels import host
from plasticity_sweep.kernels.jit import intrinsic
from plasticity_sweep.kernels.numba_private import cgutils
from plasticity_sweep.kernels.tiles import Emitter, TileType, emitting

#: In float32. It stands in for 1/√0, so that the root of 0 is 0.
_ABOVE_ANY_INVERSE_ROOT = 2.0**64


@intrinsic
def zeros(_: Any, pointer: Any, registers: Any) -> Any:
    """A tile of the numbers that `pointer` points to. `registers` must be a constant."""
    tile = TileType(pointer.dtype, registers.literal_value)
    return emitting(
        tile(pointer, registers), tile, lambda e, *_: e.join([tile.vector(None)] * tile.registers)
    )


@intrinsic
def size(_: Any, tile: Any) -> Any:
    """How many numbers a tile holds."""
    return emitting(types.intp(tile), tile, lambda *_: cgutils.intp_t(tile.lanes * tile.registers))


@intrinsic
def load(_: Any, pointer: Any, start: Any, like: Any) -> Any:
    """A tile of the size of `like`, from `pointer[start]` on."""
    return emitting(
        like(pointer, types.intp, like), like, lambda e, p, i, _: e.load(e.addresses(p, i))
    )


@intrinsic
def store(_: Any, pointer: Any, start: Any, tile: Any) -> Any:
    return emitting(
        types.none(pointer, types.intp, tile),
        tile,
        lambda e, p, i, value: e.store(e.addresses(p, i), value),
    )


@intrinsic
def load_spaced(_: Any, pointer: Any, start: Any, step: Any, like: Any) -> Any:
    """Like `load`, with register i read from `pointer[start + i * step]` on."""
    return emitting(
        like(pointer, types.intp, types.intp, like),
        like,
        lambda e, p, i, step, _: e.load(e.addresses(p, i, step)),
    )


@intrinsic
def store_spaced(_: Any, pointer: Any, start: Any, step: Any, tile: Any) -> Any:
    return emitting(
        types.none(pointer, types.intp, types.intp, tile),
        tile,
        lambda e, p, i, step, value: e.store(e.addresses(p, i, step), value),
    )


@intrinsic
def spread(_: Any, pointer: Any, start: Any, step: Any, like: Any) -> Any:
    """A tile whose register i holds `pointer[start + i * step]` in every lane."""

    def emit(e: Emitter, pointer: ir.Value, start: ir.Value, step: ir.Value, _: Any) -> ir.Value:
        addresses = e.addresses(pointer, start, step)
        return e.join(e.splat(e.builder.load(address)) for address in addresses)

    return emitting(like(pointer, types.intp, types.intp, like), like, emit)


@intrinsic
def slide(_: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    """Register i of `sums`, plus register i + k of `inputs` times register k of `weights`.

    If `sums` is the longer, `inputs` counts as padded with zeros at both ends.
    """
    padding = (sums.registers + weights.registers - 1 - inputs.registers) // 2

    def emit(e: Emitter, *values: ir.Value) -> ir.Value:
        results, columns, taps = (cgutils.unpack_tuple(e.builder, value) for value in values)
        # Input by input, so that each is finished with before the next takes a register.
        for position, column in enumerate(columns):
            for k, tap in enumerate(taps):
                if 0 <= (i := position + padding - k) < len(results):
                    results[i] = e.multiply_add(column, tap, results[i])
        return e.join(results)

    return emitting(sums(sums, inputs, weights), sums, emit)


@intrinsic
def add_outer(_: Any, sums: Any, factors: Any, pointer: Any, start: Any) -> Any:
    """`sums`, whose row i has gained register i of `factors` times `pointer[start:]`."""
    row = TileType(sums.real, sums.registers // factors.registers)

    def emit(e: Emitter, sums: ir.Value, factors: ir.Value, *place: ir.Value) -> ir.Value:
        results = cgutils.unpack_tuple(e.builder, sums)
        # Column by column, so that each is finished with before the next takes a register.
        for column, address in enumerate(e.addresses(*place)):
            register = e.read(address)
            for index, factor in enumerate(cgutils.unpack_tuple(e.builder, factors)):
                at = index * row.registers + column
                results[at] = e.multiply_add(factor, register, results[at])
        return e.join(results)

    return emitting(sums(sums, factors, pointer, types.intp), row, emit)


@intrinsic
def store_rows(_: Any, pointer: Any, start: Any, step: Any, sums: Any, factors: Any) -> Any:
    """Stores the rows of `add_outer`'s sums, `step` elements apart."""
    row = TileType(sums.real, sums.registers // factors.registers)

    def emit(e: Emitter, pointer: ir.Value, start: ir.Value, step: ir.Value, *tiles: Any) -> None:
        registers = cgutils.unpack_tuple(e.builder, tiles[0])
        for first in range(0, sums.registers, row.registers):
            e.store(e.addresses(pointer, start), e.join(registers[first : first + row.registers]))
            start = e.builder.add(start, step)

    return emitting(types.none(pointer, types.intp, types.intp, sums, factors), row, emit)


@intrinsic
def total(_: Any, tile: Any) -> Any:
    """The sum of a tile's numbers, in a fixed order."""

    def emit(e: Emitter, value: ir.Value) -> ir.Value:
        vector, *others = e.split(value)
        for other in others:
            vector = e.builder.fadd(vector, other, flags=["contract"])
        while (half := vector.type.count // 2) > 0:
            lanes = ir.VectorType(cgutils.int32_t, half)
            low = e.builder.shuffle_vector(vector, vector, lanes(list(range(half))))
            high = e.builder.shuffle_vector(vector, vector, lanes(list(range(half, 2 * half))))
            vector = e.builder.fadd(low, high)
        return e.builder.extract_element(vector, cgutils.int32_t(0))

    return emitting(tile.real(tile), tile, emit)


@intrinsic
def fold(_: Any, tile: Any) -> Any:
    """The sum of a tile's registers, as one register."""
    register = TileType(tile.real, 1)

    def emit(e: Emitter, value: ir.Value) -> ir.Value:
        add = partial(e.builder.fadd, flags=["contract"])
        registers = e.split(value)
        # Two chains of additions wait half as long as one.
        chains = [reduce(add, chain) for chain in (registers[::2], registers[1::2]) if chain]
        return e.join([reduce(add, chains)])

    return emitting(register(tile), tile, emit)


@intrinsic
def nonzero_lanes(_: Any, register: Any) -> Any:
    """A bit for each lane of one register, set unless it holds zero."""

    def emit(e: Emitter, value: ir.Value) -> ir.Value:
        flags = e.builder.fcmp_unordered("!=", e.split(value)[0], register.vector(None))
        return e.builder.zext(e.builder.bitcast(flags, ir.IntType(register.lanes)), ir.IntType(64))

    return emitting(types.int64(register), register, emit)


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The place of the lowest set bit, of which there must be one."""

    def generate(_context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> ir.Value:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@intrinsic
def transpose(
    _: Any, source: Any, start: Any, step: Any, target: Any, target_start: Any, target_step: Any
) -> Any:
    """Copies a square of as many rows as a register has lanes, turning its rows into columns."""
    lanes = TileType(source.dtype, 1).lanes
    order = ir.VectorType(cgutils.int32_t, lanes)
    zipped = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    halves = order(zipped[:lanes]), order(zipped[lanes:])

    def emit(e: Emitter, *places: ir.Value) -> None:
        rows = e.split(e.load(e.addresses(*places[:3])))
        for _ in range(lanes.bit_length() - 1):
            pairs = zip(rows[: lanes // 2], rows[lanes // 2 :], strict=True)
            rows = [e.builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
        e.store(e.addresses(*places[3:]), e.join(rows))

    signature = types.none(source, types.intp, types.intp, target, types.intp, types.intp)
    return emitting(signature, TileType(source.dtype, lanes), emit)


@intrinsic
def magnitude(_: Any, tile: Any) -> Any:
    return emitting(tile(tile), tile, lambda e, value: e.each("fabs", value))


@intrinsic
def twice_root(_: Any, tile: Any) -> Any:
    """2√x for finite x, to a unit or two in the last place."""

    def exactly(e: Emitter, value: ir.Value) -> ir.Value:
        return e.join(e.builder.fadd(root, root) for root in e.split(e.each("sqrt", value)))

    # AVX-512's square root shares one slow unit with division, and Adam needs both. Its estimate
    # of 1/√x has 14 bits, which one of Newton's steps doubles.
    def by_newton(e: Emitter, value: ir.Value) -> ir.Value:
        vector, all_lanes = tile.vector, ir.IntType(tile.lanes)(-1)
        results = []
        for square in e.split(value):
            inverse = e.call("llvm.x86.avx512.rsqrt14.ps.512", vector, square, square, all_lanes)
            bound = vector(_ABOVE_ANY_INVERSE_ROOT)
            inverse = e.builder.select(e.builder.fcmp_ordered("<", inverse, bound), inverse, bound)
            root = e.builder.fmul(square, inverse)
            correction = e.multiply_add(e.builder.fneg(root), inverse, vector(3.0))
            results.append(e.builder.fmul(root, correction, flags=["contract"]))
        return e.join(results)

    estimated = host.AVX512 and tile.real == types.float32
    return emitting(tile(tile), tile, by_newton if estimated else exactly)


@intrinsic
def where_above(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` where `left` exceeds `right` or is NaN, as in PyTorch's ReLU and max-pool."""
    kinds = (left, right, chosen, otherwise)

    def emit(e: Emitter, *values: ir.Value) -> ir.Value:
        def select(a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
            if isinstance(right, types.Number):
                return e.builder.select(e.builder.fcmp_unordered(">", a, b), yes, no)
            above = e.builder.fcmp_ordered(">", a, b)
            undefined = e.builder.fcmp_unordered("uno", a, a)
            return e.builder.select(e.builder.or_(above, undefined), yes, no)

        return e.join(map(select, *map(e.split, values, kinds)))

    return emitting(left(*kinds), left, emit)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """The greater of each pair, or `right` if either is NaN."""

    def emit(e: Emitter, *tiles: ir.Value) -> ir.Value:
        pairs = zip(*map(e.split, tiles), strict=True)
        return e.join(e.builder.select(e.builder.fcmp_ordered(">", *pair), *pair) for pair in pairs)

    return emitting(left(left, right), left, emit)


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Any:
    """Starts to bring `pointer[index]` into the second-level cache. Any address is harmless."""

    def generate(context: Any, builder: ir.IRBuilder, _signature: Any, values: Any) -> ir.Value:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
        read, second_level, data = map(cgutils.int32_t, (0, 2, 1))
        signature = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, read, second_level, data])
        return context.get_dummy_value()

    return types.none(pointer, types.intp), generate
