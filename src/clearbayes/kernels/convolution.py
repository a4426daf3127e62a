"""The layers of the learned gains' network, and the filter that its outputs steer."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import TILE_ROWS, Pointer, Value, address, fill16, load16, loader, maximum, minimum, store
from clearbayes.kernels.matrices import fill_tile, load4x4, mix_rows, negative_exponential, spread_tile

CHANNELS = 32
"""Floats from one cell to the next."""
BAND = 4
SCRATCH_ROWS = BAND + 3
_RUN = 64  # cells whose rows stay in the cache together
load_cell = loader(1, CHANNELS)
SHRINK_LIMIT = 3.0
"""No term moves a coefficient of an estimate by more than this many sigmas, except towards the data."""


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
                    mix_rows(corner, dilation * stride, factors, mixtures, (width + 2 * reach) * CHANNELS, mixed)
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
                    mix_rows(filtered, stride, address(layer.after) + row * mixtures, mixtures, width * CHANNELS, mixed)
                    target = address(out) + (at + row * dilation * stride)
                    for cell in range(0, width * CHANNELS, CHANNELS):
                        value = load_cell(mixed + cell, 0) + load_cell(address(layer.biases), 0)
                        if residual:
                            value = value + load_cell(target + cell, 0)
                        store(target + cell, 0, maximum(value, floor))


@routine
def _sigmoid(values: Pointer) -> None:
    store(values, 0, fill16(1) / (negative_exponential(maximum(load16(values, 0), -20)) + 1))


@routine
def _limited(coefficients: Value) -> Value:
    return minimum(maximum(coefficients, -SHRINK_LIMIT), SHRINK_LIMIT)


@kernel
def apply_gains(
    logits: NDArray[np.float32],
    leanings: NDArray[np.float32],
    origin: int,
    planes: NDArray[np.float32],
    atoms: NDArray[np.float32],
    scratch: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """Add to `out` the change that each 4x4 patch, on a grid of step 2, makes to the estimate.

    `planes` are (removed, revised, detail). In the basis `atoms[0]` (its transpose is `atoms[1]`) the
    change is ``gain * removed + (1 - gain) * ((2 * lean - 1) * revised - loss * detail)``. A cell of
    `logits` holds 16 gains and 16 losses, and one of `leanings` 16 leans.
    """
    height, width = out.shape
    work, forward, backward = address(scratch), address(atoms) + 256, address(atoms)
    removed = address(planes)
    revised, detail = removed + out.size, removed + 2 * out.size
    for y in range(0, height - 2, 2):
        start = origin + y // 2 * logits.shape[1] * CHANNELS
        cell, lean = address(logits) + start, address(leanings) + start
        for x in range(0, width - 2, 2):
            corner, data, earlier, signal = y * width + x, fill16(0), fill16(0), fill16(0)
            for i in range(16):
                atom, at = load16(forward + 16 * i, 0), corner + (i >> 2) * width + (i & 3)
                data, earlier = data + atom * removed[at], earlier + atom * revised[at]
                signal = signal + atom * detail[at]
            _sigmoid(lean)
            _sigmoid(cell)
            _sigmoid(cell + 16)
            lowered = _limited(signal) * load16(cell + 16, 0) - _limited(earlier) * (load16(lean, 0) * 2 - 1)
            store(work, 0, (data + lowered) * load16(cell, 0) - lowered)
            even = odd = fill16(0)
            for i in range(0, 16, 2):
                even, odd = (
                    even + load16(backward + 16 * i, 0) * work[i],
                    odd + load16(backward + 16 * (i + 1), 0) * work[i + 1],
                )
            store(work + 16, 0, (even + odd) * 0.25)
            store(address(out) + corner, width, load4x4(address(out) + corner, width) + load4x4(work + 16, 4))
            cell, lean = cell + CHANNELS, lean + CHANNELS
