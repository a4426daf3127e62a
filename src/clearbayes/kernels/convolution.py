"""3x3 convolutions in Winograd's form: a tile of 4x4 outputs takes 36 products for each pair of channels, not 144."""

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
from clearbayes.kernels.matrices import fill_tile, spread_tile

CHANNELS = 32
"""Floats from one cell to the next."""
TILE, POINTS = 4, 6
MOST_DILATION = 3
_TILES = 24  # along a row, in one run: whole for every dilation, and few enough to stay in the cache
_ROW = (TILE * _TILES + 2 * MOST_DILATION) * CHANNELS
_SLOT = (_TILES + 1) * CHANNELS  # the spare cell keeps slots out of each other's cache sets
SCRATCH_SIZE = POINTS * _ROW + (POINTS + 1) * _SLOT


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
def _multiply_channels(cells: Pointer, count: int, inputs: int, weights: Pointer, out: Pointer) -> None:
    """Sixteen outputs for each cell."""
    for first in range(0, count * CHANNELS, TILE_ROWS * CHANNELS):
        tile, source, factors = fill_tile(0), cells + first, weights
        for _ in range(inputs >> 2):
            for i in range(4):
                tile = tile + spread_tile(source + i, CHANNELS) * load16(factors + 16 * i, 0)
            source, factors = source + 4, factors + 64
        store(out + first, CHANNELS, tile)


@routine
def _filter_row(
    row: Pointer, spans: int, dilation: int, weights: Pointer, inputs: int, groups: int, slots: Pointer
) -> None:
    """Filter in place, along a row of so many spans; in each, `dilation` tiles interlock."""
    step = dilation * CHANNELS
    for span in range(spans):
        source, target = row + span * TILE * step, slots + (_SLOT + span * step)
        for at in range(0, step, LANES):
            store(target + at, _SLOT, _to_points(load_points(source + at, step)))
    for point in range(POINTS):  # each product goes into the slot before its input's
        for group in range(groups):
            factors, target = weights + (point * groups + group) * inputs * 16, slots + (point * _SLOT + 16 * group)
            _multiply_channels(slots + (point + 1) * _SLOT, spans * dilation, inputs, factors, target)
    for span in range(spans):
        source, target = slots + span * step, row + span * TILE * step
        for at in range(0, step, LANES):
            store(target + at, step, _to_outputs(load_points(source + at, _SLOT)))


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

    `weights` are (points down, points across, outputs / 16, inputs, 16). The rectangle is rounded up to whole
    spans of ``TILE * dilation`` cells, and `source` must reach `dilation` cells past that. Rows that this adds are
    written too.
    """
    _, _, groups, inputs, _ = weights.shape
    stride, span = source.shape[1] * CHANNELS, TILE * dilation
    mixed, down = address(scratch), dilation * stride
    for start in range(0, rows, span):
        for top in range(start, min(start + dilation, rows)):
            for left in range(0, columns, TILE * _TILES):
                width, at = min(TILE * _TILES, columns - left), origin + top * stride + left * CHANNELS
                spans, corner = -(-width // span), address(source) + (at - dilation * (stride + CHANNELS))
                for i in range(0, (spans * span + 2 * dilation) * CHANNELS, LANES):
                    store(mixed + i, _ROW, _to_points(load_points(corner + i, down)))
                for point in range(POINTS):
                    factors = address(weights) + point * (weights.size // POINTS)
                    _filter_row(mixed + point * _ROW, spans, dilation, factors, inputs, groups, mixed + POINTS * _ROW)
                target = address(out) + at
                for cell in range(0, width * CHANNELS, CHANNELS):
                    for i in range(cell, cell + 16 * groups, LANES):
                        values = _to_outputs(load_points(mixed + i, _ROW)) + load_lanes(address(biases) + (i - cell), 0)
                        if residual:
                            values = values + load_outputs(target + i, down)
                        store(target + i, down, maximum(values, floor))
