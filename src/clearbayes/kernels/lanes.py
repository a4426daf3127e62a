"""Small float32 matrices held in vector registers, for Numba.

A `Block` has a fixed number of rows, each one vector. Only LLVM's portable vector instructions
are used, so the same code serves AVX2, AVX-512 and Arm. Blocks move to and from memory through
pointers, which support ``pointer + offset`` and ``pointer[offset]`` and are not bounds-checked.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import llvmlite.binding
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Inside kernels these are Numba values, which have no Python class.
Pointer: TypeAlias = Any
Value: TypeAlias = Any
Rows: TypeAlias = list[ir.Value]

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
_IS_X86 = llvmlite.binding.get_process_triple().startswith("x86")
LANES = 16 if "+avx512f" in _FEATURES else 8 if _IS_X86 else 4
"""Floats in one register."""
TILE_ROWS = 8 if LANES == 16 else 4
"""Rows of 16 floats that keep the multipliers busy and still fit the registers."""

F32, I32 = ir.FloatType(), ir.IntType(32)


class Block(types.Type):
    """The Numba type of a matrix in registers."""

    def __init__(self, rows: int, width: int) -> None:
        self.rows, self.width = rows, width
        self.vector = ir.VectorType(F32, width)
        super().__init__(f"Block{rows}x{width}")


@register_model(Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, ir.ArrayType(block.vector, block.rows))


def emitter(build: Callable[..., Any]) -> Callable[..., Any]:
    """Turn ``build(builder, *arguments)`` into Numba's form; blocks come and go as lists of rows."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> Any:
        arguments = [
            cgutils.unpack_tuple(builder, value, kind.rows) if isinstance(kind, Block) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = build(builder, *arguments)
        if result is None:
            return context.get_dummy_value()
        return cgutils.pack_array(builder, result) if isinstance(result, list) else result

    return emit


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, order: Iterable[int]) -> ir.Value:
    """Emit a choice of lanes from two vectors laid end to end."""
    lanes = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def splat(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    """Emit a vector with `scalar` in every lane."""
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * width)


def combine(builder: ir.IRBuilder, factors: Iterable[float], rows: Rows) -> ir.Value:
    """Emit ``factors @ rows`` for constant factors. Zeros cost nothing, and a factor of 1 starts the sum."""
    terms = sorted((term for term in zip(factors, rows, strict=True) if term[0]), key=lambda term: term[0] != 1)
    scaled = [
        builder.fmul(row, splat(builder, F32(float(factor)), row.type.count), flags=["contract"])
        for factor, row in terms
    ]
    return reduce(partial(builder.fadd, flags=["contract"]), scaled)


def lesser(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    """Emit the lane-wise minimum; `y` wins over NaN."""
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def greater(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    """Emit the lane-wise maximum; `y` wins over NaN."""
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def row_starts(builder: ir.IRBuilder, start: ir.Value, stride: ir.Value, rows: int, width: int) -> Rows:
    """Emit the addresses of rows of `width` values. All vector loads and stores come here, so tests can check them."""
    return [builder.gep(start, [builder.mul(stride, stride.type(row))]) for row in range(rows)]


@intrinsic
def address(_: Any, array: Any) -> Any:
    """A pointer to the first element of an array in C order; any other order is refused when compiling."""
    if array.layout != "C":
        return None

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@type_callable(operator.add)
def _type_advance(_: Any) -> Any:
    return lambda x, y: x if isinstance(x, types.CPointer) and isinstance(y, types.Integer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _advance(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)])


def loader(rows: int, width: int) -> Any:
    """Make ``load(pointer, stride)`` for blocks of one shape; `stride` separates their rows."""
    block = Block(rows, width)

    def build(builder: ir.IRBuilder, start: ir.Value, stride: ir.Value) -> Rows:
        starts = row_starts(builder, start, stride, rows, width)
        return [builder.load(builder.bitcast(row, block.vector.as_pointer()), align=4) for row in starts]

    return intrinsic(lambda _, start, stride: (block(start, types.intp), emitter(build)))


def spreader(rows: int, width: int) -> Any:
    """Make ``spread(pointer, stride)``: a block whose row i repeats ``pointer[i * stride]``."""

    def build(builder: ir.IRBuilder, start: ir.Value, stride: ir.Value) -> Rows:
        return [splat(builder, builder.load(row), width) for row in row_starts(builder, start, stride, rows, 1)]

    return intrinsic(lambda _, start, stride: (Block(rows, width)(start, types.intp), emitter(build)))


def filler(rows: int, width: int) -> Any:
    """Make ``fill(number)``: a block with that number everywhere."""
    build = emitter(lambda builder, number: [splat(builder, number, width)] * rows)
    return intrinsic(lambda _, number: (Block(rows, width)(types.float32), build))


@intrinsic
def store(_: Any, start: Any, stride: Any, block: Any) -> Any:
    """Write a block's rows, `stride` apart."""

    def build(builder: ir.IRBuilder, start: ir.Value, stride: ir.Value, rows: Rows) -> None:
        for place, row in zip(row_starts(builder, start, stride, len(rows), block.width), rows, strict=True):
            builder.store(row, builder.bitcast(place, row.type.as_pointer()), align=4)

    return types.none(start, types.intp, block), emitter(build)


def _define(function: Callable[..., Any], operation: Callable[..., ir.Value]) -> None:
    """Let `function` take two blocks, or a block and a number; a single row broadcasts."""

    def result_type(x: Any, y: Any) -> Any:
        if isinstance(x, Block) and isinstance(y, Block):
            return max(x, y, key=lambda block: block.rows)
        return x if isinstance(x, Block) and isinstance(y, types.Number) else None

    def build(builder: ir.IRBuilder, x: Rows, y: Rows) -> Rows:
        return [operation(builder, x[row % len(x)], y[row % len(y)]) for row in range(max(len(x), len(y)))]

    def with_number(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        number = context.cast(builder, values[1], signature.args[1], types.float32)
        row = splat(builder, number, signature.args[0].width)
        return emitter(lambda builder, x, _: build(builder, x, [row]))(context, builder, signature, values)

    type_callable(function)(lambda _: result_type)
    lower_builtin(function, Block, Block)(emitter(build))
    lower_builtin(function, Block, types.Number)(with_number)


def minimum(x: Value, y: Value) -> Value:
    """The lane-wise minimum of blocks; `y` wins over NaN. For kernels only."""


def maximum(x: Value, y: Value) -> Value:
    """The lane-wise maximum of blocks; `y` wins over NaN. For kernels only."""


_define(operator.add, lambda builder, x, y: builder.fadd(x, y, flags=["contract"]))
_define(operator.sub, lambda builder, x, y: builder.fsub(x, y, flags=["contract"]))
_define(operator.mul, lambda builder, x, y: builder.fmul(x, y, flags=["contract"]))
_define(operator.truediv, lambda builder, x, y: builder.fdiv(x, y))
_define(minimum, lesser)
_define(maximum, greater)


@intrinsic
def total(_: Any, block: Any) -> Any:
    """The sum of all entries."""

    def build(builder: ir.IRBuilder, rows: Rows) -> ir.Value:
        while len(rows) > 1:
            rows = [builder.fadd(x, y) for x, y in zip(rows[::2], rows[1::2], strict=True)]
        sums, width = rows[0], block.width
        while width := width // 2:
            halves = (shuffle(builder, sums, sums, range(start, start + width)) for start in (0, width))
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, I32(0))

    return types.float32(block), emitter(build)


@intrinsic
def transpose(_: Any, block: Any) -> Any:
    """The transpose of a square block."""

    def build(builder: ir.IRBuilder, rows: Rows) -> Rows:
        size = step = len(rows)
        while step := step // 2:  # swap the off-diagonal corners of ever smaller squares
            for row in (row for row in range(size) if not row & step):
                upper = [lane - step + size if lane & step else lane for lane in range(size)]
                lower = [lane + size if lane & step else lane + step for lane in range(size)]
                pair = rows[row], rows[row + step]
                rows[row], rows[row + step] = shuffle(builder, *pair, upper), shuffle(builder, *pair, lower)
        return rows

    return block(block), emitter(build)


load8, load16 = loader(1, 8), loader(1, 16)
load8x8, fill8x8, spread8x8 = loader(8, 8), filler(8, 8), spreader(8, 8)
fill8, fill16 = filler(1, 8), filler(1, 16)
