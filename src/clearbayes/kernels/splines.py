"""Normal equations for samples of an image of quadratic B-splines.

A sample touches 3x3 pixels, so a pixel is tied to the 5x5 around it. The matrix is symmetric, and is kept
as `BANDS` planes: plane ``5 * down + across`` ties each pixel to the one so many rows down and columns across.
"""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import Pointer, address

BANDS = 13
_RUN = 2048  # pixels that stay in the first cache while every band is added
_ZERO, _HALF = np.float32(0), np.float32(0.5)


@routine
def _spline(place: np.float32, side: int) -> tuple[int, tuple[np.float32, np.float32, np.float32]]:
    """The first of three pixels, and their weights. What lies past an end goes to the last pixel."""
    nearest = min(int(place + _HALF), side - 1)
    part = place - np.float32(nearest)
    before, after = _HALF * (_HALF - part) * (_HALF - part), _HALF * (_HALF + part) * (_HALF + part)
    middle = np.float32(0.75) - part * part
    if nearest == 0:
        return 0, (before + middle, after, _ZERO)
    if nearest == side - 1:
        return side - 3, (_ZERO, before, middle + after)
    return nearest - 1, (before, middle, after)


@kernel
def add_samples(
    rows: NDArray[np.float32],
    columns: NDArray[np.float32],
    values: NDArray[np.float32],
    weights: NDArray[np.float32],
    bands: NDArray[np.float32],
    target: NDArray[np.float32],
) -> None:
    """Add ``H.T W H`` to `bands` and ``H.T W values`` to `target`, for places within half a pixel of it."""
    height, width = target.shape
    for i in range(len(values)):
        (top, down), (left, across) = _spline(rows[i], height), _spline(columns[i], width)
        for a in range(3):
            for b in range(3):
                at, weight = (top + a) * width + left + b, weights[i] * down[a] * across[b]
                address(target)[at] += weight * values[i]
                for c in range(a, 3):
                    for d in range(b if c == a else 0, 3):
                        address(bands)[(5 * (c - a) + d - b) * target.size + at] += weight * down[c] * across[d]


@routine
def _add_products(left: Pointer, right: Pointer, count: int, out: Pointer) -> None:
    for i in range(count):
        out[i] += left[i] * right[i]


@kernel
def multiply_bands(
    bands: NDArray[np.float32], image: NDArray[np.float32], first: int, last: int, out: NDArray[np.float32]
) -> None:
    """Add ``H.T W H image`` to `out`, for the pixels from `first` up to `last` in flat order."""
    size, width, x = image.size, image.shape[1], address(image)
    for start in range(first, last, _RUN):
        stop = min(start + _RUN, last)
        for band in range(BANDS):
            down = (band + 2) // 5
            step, ties = down * width + band - 5 * down, address(bands) + band * size
            _add_products(ties + start, x + (start + step), min(stop, size - step) - start, address(out) + start)
            if band:
                at = max(start, step)
                _add_products(ties + (at - step), x + (at - step), stop - at, address(out) + at)
