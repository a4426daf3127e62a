"""Branch-free sorting of the entries of a block, and keys that carry an index."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from clearbayes.kernels.lanes import I32, Rows, emitter, greater, lesser, row_starts, shuffle, splat

TAG_BITS = 12
_TAG_MASK = (1 << TAG_BITS) - 1


def _exchange(builder: ir.IRBuilder, rows: Rows, flip: int) -> Rows:
    """Order each pair of ranks ``(r, r ^ flip)``, where ``r = lane * len(rows) + row``."""
    lane_flip, row_flip = divmod(flip, len(rows))
    width = rows[0].type.count
    partners = [lane ^ lane_flip for lane in range(width)]
    result = []
    for index, row in enumerate(rows):
        other = rows[index ^ row_flip]
        if lane_flip:
            other = shuffle(builder, other, other, partners)
            choice = [lane if lane < partner else lane + width for lane, partner in enumerate(partners)]
            result.append(shuffle(builder, lesser(builder, row, other), greater(builder, row, other), choice))
        else:
            result.append((lesser if index < index ^ row_flip else greater)(builder, row, other))
    return result


@intrinsic
def sort_entries(_: Any, block: Any) -> Any:
    """Sort by a bitonic network, down each column and then across: most steps need no shuffle."""

    def build(builder: ir.IRBuilder, rows: Rows) -> Rows:
        for level in range(1, (block.rows * block.width).bit_length()):
            rows = _exchange(builder, rows, (1 << level) - 1)
            for bit in reversed(range(level - 1)):
                rows = _exchange(builder, rows, 1 << bit)
        return rows

    return block(block), emitter(build)


@intrinsic
def tag(_: Any, keys: Any, first: Any) -> Any:
    """Overwrite the lowest bits of a row of keys with ``first + lane``, so that no two tie."""
    integers = ir.VectorType(I32, keys.width)

    def build(builder: ir.IRBuilder, rows: Rows, first: ir.Value) -> Rows:
        tags = builder.add(ir.Constant(integers, list(range(keys.width))), splat(builder, first, keys.width))
        kept = builder.and_(builder.bitcast(rows[0], integers), ir.Constant(integers, ~_TAG_MASK))
        return [builder.bitcast(builder.or_(kept, tags), keys.vector)]

    return keys(keys, types.int32), emitter(build)


@intrinsic
def tag_of(_: Any, key: Any) -> Any:
    """The index that `tag` put into a key."""
    build = emitter(lambda builder, key: builder.and_(builder.bitcast(key, I32), I32(_TAG_MASK)))
    return types.int32(types.float32), build


@intrinsic
def exchange(_: Any, low: Any, high: Any) -> Any:
    """Leave the lesser of each of 16 pairs at `low` and the greater at `high`, in either float type; no NaNs."""

    def build(builder: ir.IRBuilder, *starts: ir.Value) -> None:
        rows = (row_starts(builder, start, I32(0), 1, 16)[0] for start in starts)
        places = [builder.bitcast(row, ir.VectorType(row.type.pointee, 16).as_pointer()) for row in rows]
        pair = [builder.load(place, align=4) for place in places]
        # A select here would become a masked store, which is many times slower on AMD processors.
        vector = pair[0].type
        for place, name in zip(places, ("minnum", "maxnum"), strict=True):
            function = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(vector, [vector] * 2), f"llvm.{name}.v16{vector.element.intrinsic_name}"
            )
            builder.store(builder.call(function, pair, fastmath=["nnan", "nsz"]), place, align=4)

    return types.none(low, high), emitter(build)
