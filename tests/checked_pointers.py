"""A pytest plugin that gives the kernels pointers which know their array, and checks every access through them.

It must be loaded before any kernel, and with a cache of its own; `make bounds` does that.
"""

import operator
import os

import numpy as np
import pytest
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from clearbayes.kernels import lanes


class Checked(types.Type):
    def __init__(self, dtype):
        self.dtype = dtype
        super().__init__(f"Checked({dtype})")


@register_model(Checked)
class CheckedModel(models.StructModel):
    def __init__(self, manager, kind):
        super().__init__(
            manager, kind, [("data", types.CPointer(kind.dtype)), ("at", types.intp), ("size", types.intp)]
        )


@intrinsic
def address(_, array):
    def emit(context, builder, signature, values):
        given = context.make_array(array)(context, builder, values[0])
        pointer = context.make_helper(builder, signature.return_type)
        pointer.data, pointer.at, pointer.size = given.data, given.nitems.type(0), given.nitems
        return pointer._getvalue()

    return (Checked(array.dtype)(array), emit) if array.layout == "C" else None


def checked(builder, pointer, offset, width):
    data, at, size = cgutils.unpack_tuple(builder, pointer, 3)
    at = builder.add(at, builder.sext(offset, at.type))
    outside = builder.or_(
        builder.icmp_signed("<", at, at.type(0)), builder.icmp_signed(">", builder.add(at, at.type(width)), size)
    )
    with builder.if_then(outside, likely=False):
        cpu_target.target_context.call_conv.return_user_exc(
            builder, IndexError, (f"{builder.function.name} left its array",)
        )
    return builder.gep(data, [at])


def row_starts(builder, start, stride, rows, width):
    return [checked(builder, start, builder.mul(stride, stride.type(row)), width) for row in range(rows)]


type_callable(operator.add)(
    lambda _: lambda x, y: x if isinstance(x, Checked) and isinstance(y, types.Integer) else None
)
type_callable(operator.getitem)(lambda _: lambda x, i: x.dtype if isinstance(x, Checked) else None)
type_callable(operator.setitem)(lambda _: lambda x, i, value: types.none if isinstance(x, Checked) else None)


def index_of(context, builder, signature, values):
    return context.cast(builder, values[1], signature.args[1], types.intp)


@lower_builtin(operator.add, Checked, types.Integer)
def advance(context, builder, signature, values):
    at = builder.add(builder.extract_value(values[0], 1), index_of(context, builder, signature, values))
    return builder.insert_value(values[0], at, 1)


@lower_builtin(operator.getitem, Checked, types.Integer)
def read(context, builder, signature, values):
    return builder.load(checked(builder, values[0], index_of(context, builder, signature, values), 1))


@lower_builtin(operator.setitem, Checked, types.Integer, types.Any)
def write(context, builder, signature, values):
    value = context.cast(builder, values[2], signature.args[2], signature.args[0].dtype)
    builder.store(value, checked(builder, values[0], index_of(context, builder, signature, values), 1))
    return context.get_dummy_value()


lanes.address, lanes.row_starts = address, row_starts
if "REGISTERS" in os.environ:  # floats in one, and rows in a tile: another processor's kernels read other amounts
    lanes.LANES, lanes.TILE_ROWS = map(int, os.environ["REGISTERS"].split())


def test_a_stray_index_is_caught():
    from clearbayes.kernels.banks import add_windowed

    values, places = np.zeros(4, np.float32), np.array([2], np.int32)
    with pytest.raises(IndexError, match="left its array"):
        add_windowed(values, places, values[:1], places, values)
