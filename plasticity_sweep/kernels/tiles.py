"""Tiles: a few vector registers that kernels treat as one value.

Numba's automatic vectorisation will not keep a row of sums in registers across a loop, so the
kernels say it outright. A tile supports `+`, `-`, `*` and `/` with a tile of its own size or with a
number. It is made of LLVM's generic vectors, which LLVM lowers for whatever processor it finds.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from plasticity_sweep.kernels import host
from plasticity_sweep.kernels.numba_private import cgutils

#: A tile, to the type checker.
Tile = Any


class TileType(types.Type):
    def __init__(self, real: types.Float, registers: int) -> None:
        self.real = real
        self.registers = registers
        self.lanes = host.REGISTER_BYTES * 8 // real.bitwidth
        self.scalar = ir.FloatType() if real.bitwidth == 32 else ir.DoubleType()
        self.vector = ir.VectorType(self.scalar, self.lanes)
        super().__init__(f"Tile({real}, {registers})")


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: TileType) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.vector, tile.registers))


class Emitter:
    """Writes the LLVM instructions of one intrinsic."""

    def __init__(self, context: Any, builder: ir.IRBuilder, tile: TileType) -> None:
        self.context = context
        self.builder = builder
        self.tile = tile

    def splat(self, scalar: ir.Value) -> ir.Value:
        vector = ir.VectorType(scalar.type, self.tile.lanes)
        first = self.builder.insert_element(vector(ir.Undefined), scalar, cgutils.int32_t(0))
        lane_zero = ir.VectorType(cgutils.int32_t, self.tile.lanes)(None)
        return self.builder.shuffle_vector(first, first, lane_zero)

    def split(self, value: ir.Value, kind: types.Type | None = None) -> list[ir.Value]:
        """The registers of a tile, or of a number of type `kind` repeated to fill one."""
        if isinstance(kind, types.Number):
            scalar = self.context.cast(self.builder, value, kind, self.tile.real)
            return [self.splat(scalar)] * self.tile.registers
        return cgutils.unpack_tuple(self.builder, value, self.tile.registers)

    def join(self, registers: Iterable[ir.Value]) -> ir.Value:
        return cgutils.pack_array(self.builder, list(registers))

    def addresses(
        self, pointer: ir.Value, start: ir.Value, step: ir.Value | None = None
    ) -> list[ir.Value]:
        """Where each register lies: `step` elements apart, or else end to end."""
        first = self.builder.gep(pointer, [start])
        step = cgutils.intp_t(self.tile.lanes) if step is None else step
        offsets = [self.builder.mul(step, step.type(i)) for i in range(self.tile.registers)]
        return [self.builder.gep(first, [offset]) for offset in offsets]

    def read(self, address: ir.Value) -> ir.Value:
        pointer = self.builder.bitcast(address, self.tile.vector.as_pointer())
        return self.builder.load(pointer, align=1)

    def gather(self, pointer: ir.Value, indices: ir.Value) -> ir.Value:
        """A register of `pointer`'s elements at a vector of indices."""
        lanes, vector = self.tile.lanes, self.tile.vector
        places = self.builder.gep(pointer, [cgutils.int32_t(0)])
        # llvmlite's own `gep` takes no vector of indices.
        places.indices, places.operands = [indices], [pointer, indices]
        places.type = ir.VectorType(pointer.type, lanes)
        every = ir.VectorType(cgutils.bool_t, lanes)(1)
        name = f"llvm.masked.gather.v{lanes}f{self.tile.real.bitwidth}.v{lanes}p0"
        return self.call(name, vector, places, cgutils.int32_t(1), every, vector(None))

    def load(self, addresses: list[ir.Value]) -> ir.Value:
        return self.join(map(self.read, addresses))

    def store(self, addresses: list[ir.Value], value: ir.Value) -> None:
        pointer = self.tile.vector.as_pointer()
        for address, register in zip(addresses, self.split(value), strict=True):
            self.builder.store(register, self.builder.bitcast(address, pointer), align=1)

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        term = self.builder.fmul(left, right, flags=["contract"])
        return self.builder.fadd(term, addend, flags=["contract"])

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def each(self, name: str, value: ir.Value) -> ir.Value:
        """One of LLVM's element-wise functions, on every register."""
        name = f"llvm.{name}.v{self.tile.lanes}f{self.tile.real.bitwidth}"
        return self.join(self.call(name, self.tile.vector, part) for part in self.split(value))


def emitting(signature: Any, tile: TileType, emit: Callable[..., Any]) -> tuple[Any, Any]:
    """What an `intrinsic` returns, given `emit(emitter, *arguments)`."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        result = emit(Emitter(context, builder, tile), *arguments)
        return context.get_dummy_value() if result is None else result

    return signature, generate


def _define_arithmetic(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def infer(_: Any) -> Callable[..., Any]:
        def typer(left: Any, right: Any) -> TileType | None:
            tiles = {kind for kind in (left, right) if not isinstance(kind, types.Number)}
            tile = tiles.pop() if len(tiles) == 1 else None
            return tile if isinstance(tile, TileType) else None

        return typer

    @lower_builtin(function, TileType, TileType)
    @lower_builtin(function, TileType, types.Number)
    @lower_builtin(function, types.Number, TileType)
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        emitter = Emitter(context, builder, signature.return_type)
        # `contract` lets a product and a sum become one instruction, and allows nothing else.
        return emitter.join(
            getattr(builder, instruction)(left, right, flags=["contract"])
            for left, right in zip(*map(emitter.split, values, signature.args), strict=True)
        )


for _function in (operator.add, operator.iadd):
    _define_arithmetic(_function, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")
