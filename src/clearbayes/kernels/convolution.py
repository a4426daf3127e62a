"""The layers of networks.

3x3 convolutions are in Winograd's form: a tile of 4x4 outputs takes 36 products for each pair of channels, not 144.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import (
    LANES,
    TILE_ROWS,
    Block,
    Pointer,
    Rows,
    address,
    combine,
    emitter,
    load16,
    loader,
    maximum,
    store,
)
from clearbayes.kernels.matrices import fill_tile, load_tile, spread_tile

TILE, POINTS = 4, 6
MOST_DILATION = 3
_TILES = 24  # along a row, in one run: whole for every dilation, and few enough to stay in the cache
_ROW = TILE * _TILES + 2 * MOST_DILATION
_SLOT = _TILES + 1  # the spare cell keeps slots out of each other's cache sets
SCRATCH_CELLS = POINTS * _ROW + (POINTS + 1) * _SLOT
_PAIRED = LANES == 16  # two tiles of sums fit the registers, and share their loads


def _evaluation(terms: int) -> NDArray[np.float64]:
    """From a polynomial's coefficients to its values at five points and at infinity."""
    return np.vstack([np.vander([0, 1, -1, 2, -2], terms, increasing=True), np.eye(terms)[-1]])


# Each row is scaled to hold a 1, which needs no multiplication; the taps make up for that.
_SCALES = np.array([[4], [6], [6], [24], [24], [1]])
_TO_POINTS = (np.linalg.inv(_evaluation(POINTS)).T * _SCALES).round()
TAPS_TO_POINTS = _evaluation(3) / _SCALES
load_points, load_outputs, load_lanes = loader(POINTS, LANES), loader(TILE, LANES), loader(1, LANES)


def _mixer(matrix: NDArray[np.float64]) -> Any:
    """Make ``mix(block)``, which is ``matrix @ block``."""

    def build(builder: ir.IRBuilder, rows: Rows) -> Rows:
        return [combine(builder, factors, rows) for factors in matrix]

    return intrinsic(lambda _, block: (Block(len(matrix), block.width)(block), emitter(build)))


_to_points, _to_outputs = _mixer(_TO_POINTS), _mixer(_evaluation(TILE).T)


@routine
def _multiply_channels(
    cells: Pointer, pitch: int, inputs: int, weights: Pointer, groups: int, adding: bool, out: Pointer, out_pitch: int
) -> None:
    """The product of `TILE_ROWS` cells with `weights` of (groups, inputs, 16)."""
    paired = groups // 2 * 2 if _PAIRED else 0
    for group in range(0, paired, 2):
        target, first, second = out + 16 * group, weights + 16 * inputs * group, weights + 16 * inputs * (group + 1)
        left = load_tile(target, out_pitch) if adding else fill_tile(0)
        right = load_tile(target + 16, out_pitch) if adding else fill_tile(0)
        for i in range(inputs):
            values = spread_tile(cells + i, pitch)
            left, right = left + values * load16(first + 16 * i, 0), right + values * load16(second + 16 * i, 0)
        store(target, out_pitch, left)
        store(target + 16, out_pitch, right)
    for group in range(paired, groups):
        target, factors = out + 16 * group, weights + 16 * inputs * group
        tile = load_tile(target, out_pitch) if adding else fill_tile(0)
        for i in range(0, inputs, 2):
            tile = tile + spread_tile(cells + i, pitch) * load16(factors + 16 * i, 0)
            tile = tile + spread_tile(cells + (i + 1), pitch) * load16(factors + 16 * (i + 1), 0)
        store(target, out_pitch, tile)


@routine
def _filter_row(
    row: Pointer, pitch: int, spans: int, dilation: int, weights: Pointer, inputs: int, groups: int, slots: Pointer
) -> None:
    """Filter in place, along a row of so many spans; in each, `dilation` tiles interlock."""
    step, slot = dilation * pitch, _SLOT * pitch
    for span in range(spans):
        source, target = row + span * TILE * step, slots + (slot + span * step)
        for at in range(0, step, LANES):
            store(target + at, slot, _to_points(load_points(source + at, step)))
    for point in range(POINTS):  # each product goes into the slot before its input's
        for first in range(point * slot, point * slot + spans * step, TILE_ROWS * pitch):
            factors = weights + point * groups * inputs * 16
            _multiply_channels(slots + (first + slot), pitch, inputs, factors, groups, False, slots + first, pitch)
    for span in range(spans):
        source, target = slots + span * step, row + span * TILE * step
        for cell in range(0, step, pitch):
            for at in range(cell, cell + 16 * groups, LANES):
                store(target + at, step, _to_outputs(load_points(source + at, slot)))


@kernel
def convolve(
    source: NDArray[np.float32],
    origin: int,
    rows: int,
    columns: int,
    dilation: int,
    weights: NDArray[np.float32],
    biases: NDArray[np.float32],
    residual: bool,
    floor: np.float32,
    scratch: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """``out = max(convolution + biases [+ out], floor)`` on a rectangle of cells from the flat index `origin`.

    `source` and `out` are (rows, columns, channels), and `weights` (points down, points across, outputs / 16, inputs,
    16). The rectangle is rounded up to whole spans of ``TILE * dilation`` cells, and `source` must reach `dilation`
    cells past that. Rows that this adds are written too.
    """
    (_, _, groups, inputs, _), (_, length, pitch) = weights.shape, source.shape
    stride, span, line = length * pitch, TILE * dilation, _ROW * pitch
    mixed, down = address(scratch), dilation * stride
    for start in range(0, rows, span):
        for top in range(start, min(start + dilation, rows)):
            for left in range(0, columns, TILE * _TILES):
                width, at = min(TILE * _TILES, columns - left), origin + top * stride + left * pitch
                spans, corner = -(-width // span), address(source) + (at - dilation * (stride + pitch))
                for i in range(0, (spans * span + 2 * dilation) * pitch, LANES):
                    store(mixed + i, line, _to_points(load_points(corner + i, down)))
                for point in range(POINTS):
                    factors, slots = address(weights) + point * (weights.size // POINTS), mixed + POINTS * line
                    _filter_row(mixed + point * line, pitch, spans, dilation, factors, inputs, groups, slots)
                target = address(out) + at
                for cell in range(0, width * pitch, pitch):
                    for i in range(cell, cell + 16 * groups, LANES):
                        values = _to_outputs(load_points(mixed + i, line)) + load_lanes(address(biases) + (i - cell), 0)
                        if residual:
                            values = values + load_outputs(target + i, down)
                        store(target + i, down, maximum(values, floor))


@kernel
def change_scale(
    fine: NDArray[np.float32],
    fine_origin: int,
    coarse: NDArray[np.float32],
    coarse_origin: int,
    rows: int,
    columns: int,
    weights: NDArray[np.float32],
    upward: bool,
) -> None:
    """Add a linear function of each 2x2 of `fine` cells to one `coarse` cell or, if `upward`, the other way round.

    Two fine cells side by side count as one; `weights` are (their row, outputs / 16, inputs, 16). The coarse
    `columns` are rounded up to a multiple of `TILE_ROWS`.
    """
    (_, groups, inputs, _), pair, pitch = weights.shape, 2 * fine.shape[2], coarse.shape[2]
    for y in range(rows):
        for x in range(0, columns, TILE_ROWS):
            cells = address(coarse) + (coarse_origin + (y * coarse.shape[1] + x) * pitch)
            for half in range(2):
                pairs = address(fine) + (fine_origin + ((2 * y + half) * fine.shape[1] + 2 * x) * fine.shape[2])
                factors = address(weights) + half * (weights.size // 2)
                if upward:
                    _multiply_channels(cells, pitch, inputs, factors, groups, True, pairs, pair)
                else:
                    _multiply_channels(pairs, pair, inputs, factors, groups, True, cells, pitch)
