"""The layers of the learned gains' network, and the filter that its outputs steer."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import TILE_ROWS, Pointer, address, fill16, load16, loader, maximum, minimum, store
from clearbayes.kernels.matrices import fill_tile, load4x4, load_tile, spread_tile

CHANNELS = 32
"""Floats from one cell to the next."""
BAND = 4
SCRATCH_ROWS = BAND + 3
_RUN = 64  # cells whose rows stay in the cache together
load_cell = loader(1, CHANNELS)
SHRINK_LIMIT = 3.0
"""No coefficient of an estimate is lowered by more than this many sigmas."""


class Layer(NamedTuple):
    """A convolution in Winograd's form down the columns: `BAND` output rows from few products, not `BAND` per tap.

    Input rows are mixed by `before`, each mixture is filtered along the row by its own `weights`
    (mixtures, outputs / 16, taps, inputs, 16), and the results are mixed by `after`.
    """

    before: NDArray[np.float32]
    weights: NDArray[np.float32]
    after: NDArray[np.float32]
    biases: NDArray[np.float32]


@routine
def _mix_rows(rows: Pointer, step: int, factors: Pointer, count: int, length: int, out: Pointer) -> None:
    for at in range(0, length, 16 * TILE_ROWS):
        tile = fill_tile(0)
        for row in range(count):
            tile = tile + load_tile(rows + (row * step + at), 16) * factors[row]
        store(out + at, 16, tile)


@routine
def _filter_row(row: Pointer, columns: int, taps: int, step: int, inputs: int, weights: Pointer, out: Pointer) -> None:
    """Sixteen outputs for each cell."""
    for column in range(0, columns, TILE_ROWS):
        tile, factors = fill_tile(0), weights
        for tap in range(taps):
            cells = row + (column * CHANNELS + tap * step)
            for _ in range(inputs >> 2):
                for i in range(4):
                    tile = tile + spread_tile(cells + i, CHANNELS) * load16(factors + 16 * i, 0)
                cells, factors = cells + 4, factors + 64
        store(out + column * CHANNELS, CHANNELS, tile)


@kernel
def convolve(
    source: NDArray[np.float32],
    origin: int,
    rows: int,
    columns: int,
    dilation: int,
    layer: Layer,
    residual: bool,
    floor: np.float32,
    scratch: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """``out = max(convolution + biases [+ out], floor)`` on a rectangle of cells from the flat index `origin`.

    `source` needs ``BAND * dilation`` rows of zeros after it; `scratch` holds `SCRATCH_ROWS` rows of zeros.
    """
    mixtures, groups, taps, inputs, _ = layer.weights.shape
    stride, reach = source.shape[1] * CHANNELS, taps // 2 * dilation
    mixed = address(scratch)
    filtered = mixed + stride
    for start in range(0, rows, BAND * dilation):
        for top in range(start, min(start + dilation, rows)):
            for left in range(0, columns, _RUN):
                width, at = min(_RUN, columns - left), origin + top * stride + left * CHANNELS
                corner = address(source) + (at - reach * (stride + CHANNELS))
                for index in range(mixtures):
                    factors = address(layer.before) + index * mixtures
                    _mix_rows(corner, dilation * stride, factors, mixtures, (width + 2 * reach) * CHANNELS, mixed)
                    for group in range(groups):
                        weights = address(layer.weights) + (index * groups + group) * taps * inputs * 16
                        _filter_row(
                            mixed,
                            width,
                            taps,
                            dilation * CHANNELS,
                            inputs,
                            weights,
                            filtered + (index * stride + 16 * group),
                        )
                for row in range(min(BAND, (rows - top - 1) // dilation + 1)):
                    _mix_rows(
                        filtered, stride, address(layer.after) + row * mixtures, mixtures, width * CHANNELS, mixed
                    )
                    target = address(out) + (at + row * dilation * stride)
                    for cell in range(0, width * CHANNELS, CHANNELS):
                        value = load_cell(mixed + cell, 0) + load_cell(address(layer.biases), 0)
                        if residual:
                            value = value + load_cell(target + cell, 0)
                        store(target + cell, 0, maximum(value, floor))


@routine
def _sigmoid(values: Pointer) -> None:
    power = minimum(maximum(load16(values, 0), -20), 20) * (-1 / 1024) + 1
    for _ in range(10):  # (1 - t / n)**n stands in for exp(-t)
        power = power * power
    store(values, 0, fill16(1) / (power + 1))


@kernel
def apply_gains(
    logits: NDArray[np.float32],
    origin: int,
    removed: NDArray[np.float32],
    detail: NDArray[np.float32],
    atoms: NDArray[np.float32],
    scratch: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """Add to `out` the change that each 4x4 patch, on a grid of step 2, makes to the estimate.

    In the basis `atoms[0]` (its transpose is `atoms[1]`) the change is
    ``gain * removed - (1 - gain) * loss * detail``; a cell of `logits` holds 16 of each weight.
    """
    height, width = out.shape
    work, forward, backward = address(scratch), address(atoms) + 256, address(atoms)
    for y in range(0, height - 2, 2):
        cell = address(logits) + (origin + y // 2 * logits.shape[1] * CHANNELS)
        for x in range(0, width - 2, 2):
            corner, data, signal = y * width + x, fill16(0), fill16(0)
            for i in range(16):
                atom, at = load16(forward + 16 * i, 0), corner + (i >> 2) * width + (i & 3)
                data, signal = data + atom * address(removed)[at], signal + atom * address(detail)[at]
            _sigmoid(cell)
            _sigmoid(cell + 16)
            lowered = minimum(maximum(signal, -SHRINK_LIMIT), SHRINK_LIMIT) * load16(cell + 16, 0)
            store(work, 0, (data + lowered) * load16(cell, 0) - lowered)
            even = odd = fill16(0)
            for i in range(0, 16, 2):
                even, odd = (
                    even + load16(backward + 16 * i, 0) * work[i],
                    odd + load16(backward + 16 * (i + 1), 0) * work[i + 1],
                )
            store(work + 16, 0, (even + odd) * 0.25)
            store(address(out) + corner, width, load4x4(address(out) + corner, width) + load4x4(work + 16, 4))
            cell = cell + CHANNELS
