"""The layers of the learned gains' network, and the filter that its outputs steer."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import TILE_ROWS, Pointer, address, fill16, load16, maximum, minimum, store
from clearbayes.kernels.matrices import fill_tile, load4x4, load_tile, spread_tile

CHANNELS = 32
"""Floats from one cell to the next."""
SHRINK_LIMIT = 3.0
"""No coefficient of an estimate is lowered by more than this many sigmas."""


@kernel
def convolve(
    source: NDArray[np.float32],
    origin: int,
    rows: int,
    columns: int,
    taps: NDArray[np.int32],
    weights: NDArray[np.float32],
    biases: NDArray[np.float32],
    residual: bool,
    floor: np.float32,
    out: NDArray[np.float32],
) -> None:
    """``out = max(convolution + biases [+ out], floor)`` on a rectangle of cells from the flat index `origin`.

    `weights` has the shape (outputs / 16, taps, inputs, 16) and `taps` are flat offsets. Columns are
    rounded up to `TILE_ROWS`.
    """
    stride, inputs = source.shape[1] * CHANNELS, weights.shape[2]
    for row in range(rows):
        for group in range(len(weights)):
            for column in range(0, columns, TILE_ROWS):
                at = origin + row * stride + column * CHANNELS
                target, factors = address(out) + (at + 16 * group), address(weights) + group * len(taps) * inputs * 16
                tile = (load_tile(target, CHANNELS) if residual else fill_tile(0)) + load16(
                    address(biases) + 16 * group, 0
                )
                for tap in range(len(taps)):
                    cells = address(source) + (at + address(taps)[tap])
                    for _ in range(inputs >> 2):
                        for i in range(4):
                            tile = tile + spread_tile(cells + i, CHANNELS) * load16(factors + 16 * i, 0)
                        cells, factors = cells + 4, factors + 64
                store(target, CHANNELS, maximum(tile, floor))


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
