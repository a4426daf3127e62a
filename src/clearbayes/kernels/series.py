"""Loops over the views of a series: warping them, measuring their motion, and shrinking their sparse changes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.cosine_filter import _backward, _forward
from clearbayes.kernels.lanes import (
    Block,
    Pointer,
    Rows,
    Value,
    address,
    emitter,
    load8,
    load8x8,
    load16,
    minimum,
    shuffle,
    store,
    total,
    transpose,
)
from clearbayes.kernels.matrices import PITCH, multiply

Planes = NDArray[np.float32]
MARGIN = 4
"""Pixels of padding on each side of the planes that are warped or shrunk, and the step between patches."""
_BITS = 8
_PHASES = 1 << _BITS
_OFFSETS = np.arange(-3, 5) - np.arange(_PHASES)[:, None] / _PHASES
# A wide Kaiser window: a view is warped there and back, and must keep its finest detail both times.
_SINC = np.sinc(_OFFSETS) * np.i0(3.5 * np.sqrt(1 - (_OFFSETS / 4) ** 2))
TAPS = (_SINC / _SINC.sum(axis=1, keepdims=True)).round(9).astype(np.float32)
"""The weights of pixels -3 to 4, for each fraction of a pixel."""
_ZERO, _HALF, _STEPS = np.float32(0), np.float32(0.5), np.float32(_PHASES)


@intrinsic
def _row_sums(_: Any, block: Any) -> Any:
    """The sum of each row of an 8x8 block, as one row."""

    def build(builder: ir.IRBuilder, rows: Rows) -> Rows:
        while len(rows) > 1:  # each round adds neighbouring lanes, and packs two rows into one
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(*(shuffle(builder, *pair, range(at, 16, 2)) for at in (0, 1))) for pair in pairs]
        return rows

    return Block(1, 8)(block), emitter(build)


@routine
def _locate(
    downs: Pointer, acrosses: Pointer, row: int, shape: tuple[int, ...], places: Pointer, inside: Pointer
) -> None:
    """For each pixel of a row: where it is read, in steps of 1 / `_PHASES` of a pixel down and then across."""
    width, bottom, right = shape[2], np.float32(shape[1] - 1), np.float32(shape[2] - 1)
    for column in range(width):
        wanted_y, wanted_x = np.float32(row) + downs[column], np.float32(column) + acrosses[column]
        y = min(wanted_y, bottom) if wanted_y > _ZERO else _ZERO  # NaN becomes 0 too
        x = min(wanted_x, right) if wanted_x > _ZERO else _ZERO
        places[column], places[width + column] = np.int32(y * _STEPS + _HALF), np.int32(x * _STEPS + _HALF)
        inside[column] = np.float32(max(abs(y - wanted_y), abs(x - wanted_x)) < _HALF)


@kernel
def warp_planes(
    padded: Planes, flow: Planes, taps: Planes, places: NDArray[np.int32], products: Planes, out: Planes, inside: Planes
) -> None:
    """Read each plane at its pixels' places plus `flow` (down and across, planes, rows, columns).

    Places past the border read the border, and get 0 in `inside`. Rows are written in eights, so `out` is flat
    and has 8 values to spare. `places` holds two rows, and `products` 8 values for each pixel of a row and 64 more.
    """
    count, height, width = inside.shape
    stride, weights, steps, sums = padded.shape[2], address(taps), address(places), address(products)
    for plane in range(count):
        origin = address(padded) + (plane * padded.shape[1] * stride + (MARGIN - 3) * (stride + 1))
        for row in range(height):
            at = (plane * height + row) * width
            _locate(
                address(flow) + at, address(flow) + (inside.size + at), row, inside.shape, steps, address(inside) + at
            )
            for column in range(width):
                y, x = steps[column], steps[width + column]
                corner, down = origin + ((y >> _BITS) * stride + (x >> _BITS)), weights + 8 * (y & (_PHASES - 1))
                even, odd = load8(corner, 0) * down[0], load8(corner + stride, 0) * down[1]
                for line in range(2, 8, 2):
                    even = even + load8(corner + line * stride, 0) * down[line]
                    odd = odd + load8(corner + (line + 1) * stride, 0) * down[line + 1]
                store(sums + 8 * column, 0, (even + odd) * load8(weights + 8 * (x & (_PHASES - 1)), 0))
            for column in range(0, width, 8):
                store(address(out) + (at + column), 0, _row_sums(load8x8(sums + 8 * column, 8)))


@routine
def _cosines(corner: Pointer, stride: int) -> Value:
    """The DCT of an 8x8 patch, as (across, down)."""
    return _forward(transpose(_forward(load8x8(corner, stride))))


@kernel
def band_powers(padded: Planes, bands: Planes, out: Planes) -> None:
    """For 8x8 patches `MARGIN` apart: their squared cosines, weighted by each of `bands`, summed into `out`."""
    count, rows, columns = out.shape[1:]
    stride = padded.shape[2]
    for plane in range(count):
        for row in range(rows):
            for column in range(columns):
                at = (plane * padded.shape[1] + row * MARGIN) * stride + column * MARGIN
                cosines = _cosines(address(padded) + at, stride)
                for band in range(len(bands)):
                    out[band, plane, row, column] = total(cosines * cosines * load8x8(address(bands) + 64 * band, 8))


@kernel
def shrink_patches(padded: Planes, pilot: Planes, guided: bool, gates: Planes, tables: Planes, out: Planes) -> None:
    """Add each patch's shrunken cosines, times its gate and the window ``tables[1]``, to `out`.

    With ``r = c**2 * tables[0]``, the gain is ``r / (1 + r)`` if c comes from the pilot. If not `guided`,
    c is the noisy coefficient and the gain is ``r**4 / (1 + r**4)``, a smooth threshold.
    """
    count, rows, columns = gates.shape
    stride = padded.shape[2]
    for plane in range(count):
        for row in range(rows):
            for column in range(columns):
                gate = gates[plane, row, column]
                if gate == _ZERO:
                    continue
                at = (plane * padded.shape[1] + row * MARGIN) * stride + column * MARGIN
                cosines = _cosines(address(padded) + at, stride)
                signal = _cosines(address(pilot) + at, stride) if guided else cosines
                ratio = minimum(signal * signal * load8x8(address(tables), 8), 1e8) + 1e-8  # no subnormal numbers
                if not guided:
                    ratio = ratio * ratio
                    ratio = ratio * ratio
                patch = _backward(transpose(_backward(cosines * (ratio / (ratio + 1)))))
                target = address(out) + at
                store(target, stride, load8x8(target, stride) + patch * load8x8(address(tables) + 64, 8) * gate)


@routine
def _both_ways(lines: Pointer, transposed: Pointer, block: Pointer, spare: Pointer) -> None:
    """``block = transposed @ block @ lines``, for 16x16 matrices."""
    multiply(block, lines, 16, 16, 16, spare)
    multiply(transposed, spare, 16, 16, 16, block)


@kernel
def wiener_blocks(blocks: Planes, pilots: Planes, tables: Planes, ridges: Planes, scratch: Planes) -> None:
    """Replace 16x16 blocks by their Wiener estimates in the cosine basis, times a window.

    `tables` holds the cosines as columns, the same as rows, and the window; its rows and those of `scratch`, which
    has room for three blocks, are `PITCH` apart. Blocks take the noise variances in `ridges` in turn.
    """
    lines, data = address(tables), address(scratch)
    transposed, window, guide, spare = lines + 16, lines + 32, data + 16, data + 32
    for index in range(len(blocks)):
        block, pilot = address(blocks) + 256 * index, address(pilots) + 256 * index
        for row in range(16):
            store(data + row * PITCH, 0, load16(block + 16 * row, 0))
            store(guide + row * PITCH, 0, load16(pilot + 16 * row, 0))
        _both_ways(lines, transposed, data, spare)
        _both_ways(lines, transposed, guide, spare)
        noise = address(ridges) + 256 * (index % len(ridges))
        for row in range(16):
            power = load16(guide + row * PITCH, 0) * load16(guide + row * PITCH, 0) + 1e-12
            store(data + row * PITCH, 0, load16(data + row * PITCH, 0) * power / (power + load16(noise + 16 * row, 0)))
        _both_ways(transposed, lines, data, spare)
        for row in range(16):
            store(block + 16 * row, 0, load16(data + row * PITCH, 0) * load16(window + row * PITCH, 0))
