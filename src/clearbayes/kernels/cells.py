"""The two ends of the U-Net: from pixels to its cells of 2x2 pixels, and back."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import Pointer, Value, address, fill16, load16, loader, maximum, minimum, store, total

FEATURES, OUTPUTS, COLOURS = 32, 16, 3
"""Floats in a cell that goes in, in one that comes out, and the components that a cell holds."""
MOST_NOISE = 6.0
"""In sigmas. No Gaussian noise is stronger, so neither what was removed nor what the network adds may be."""
MOST_SIGNAL = 32.0
"""In sigmas. Features level off smoothly up to here, so that a bright star stays in the trained range."""
OUTPUT_SCALE = 0.1
"""Multiplies the outputs; small, so that training starts gently."""
_QUIET = np.float32(0.02)  # of the noise's variance, summed over a cell
_UNFAMILIAR = 4 * MOST_SIGNAL**2  # the same sum, where the features have levelled off
_load2x2 = loader(2, 2)


@routine
def _limited(values: Value, most: float) -> Value:
    return minimum(maximum(values, -most), most)


@routine
def _power(source: Pointer, width: int) -> np.float32:
    values = _load2x2(source, width)
    return total(values * values)


@routine
def _copy_cell(source: Pointer, width: int, level: np.float32, out: Pointer) -> None:
    out[0], out[1] = source[0] - level, source[1] - level
    out[2], out[3] = source[width] - level, source[width + 1] - level


@kernel
def write_cells(
    removed: NDArray[np.float32],
    hint: NDArray[np.float32],
    detail: NDArray[np.float32],
    means: NDArray[np.float32],
    top: int,
    rows: int,
    origin: int,
    cells: NDArray[np.float32],
) -> None:
    """Describe so many `rows` of cells from row `top`, from the flat index `origin` of `cells`.

    The planes are (components, rows, columns); `means` has one local mean of `detail` for each cell. A cell gets four
    pixels of each component's `removed`, four of the `hint`, four of each `detail` less its mean,
    the means, and a 1. Components that are not there count as 0.
    """
    (count, height, width), zero = removed.shape, np.float32(0)
    for y in range(rows):
        row = address(cells) + (origin + y * cells.shape[1] * FEATURES)
        for x in range(width // 2):
            cell, at = row + x * FEATURES, 2 * ((top + y) * width + x)
            store(cell, 0, fill16(0))
            store(cell + 16, 0, fill16(0))
            _copy_cell(address(hint) + at, width, zero, cell + 12)
            for colour in range(count):
                mean, here = means[colour, top + y, x], at + colour * height * width
                _copy_cell(address(removed) + here, width, zero, cell + 4 * colour)
                _copy_cell(address(detail) + here, width, mean, cell + (16 + 4 * colour))
                cell[28 + colour] = mean
            cell[31] = 1
        for x in range(width // 2):
            cell = row + x * FEATURES
            store(cell, 0, _limited(load16(cell, 0), MOST_NOISE))
            signal = _limited(load16(cell + 16, 0), MOST_SIGNAL)
            store(cell + 16, 0, signal / (signal * signal * MOST_SIGNAL**-2 + 1))


@kernel
def read_cells(
    cells: NDArray[np.float32],
    origin: int,
    top: int,
    rows: int,
    removed: NDArray[np.float32],
    detail: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """Turn `rows` of output cells into the change to the estimate, from the row of cells `top` of `out`.

    A cell holds four pixels to add to each component, then each component's gain, which is at most 1 either way. The
    change is ``added + gain * removed``. It fades where the data are constant, so that the network's bias is hidden,
    and near an edge so strong that the features no longer show what is there.
    """
    (count, height, width), one = out.shape, np.float32(1)
    for y in range(rows):
        for x in range(width // 2):
            cell = address(cells) + (origin + (y * cells.shape[1] + x) * cells.shape[2])
            store(cell, 0, _limited(load16(cell, 0) * OUTPUT_SCALE, MOST_NOISE))
            first, strongest = 2 * ((top + y) * width + x), np.float32(0)
            for colour in range(count):
                strongest = max(strongest, _power(address(detail) + (first + colour * height * width), width))
            familiar = min(max(np.float32(2) - strongest * np.float32(1 / _UNFAMILIAR), np.float32(0)), one)
            for colour in range(count):
                corner = first + colour * height * width
                fading = min(_power(address(detail) + corner, width) * np.float32(1 / _QUIET), familiar)
                taken = _limited(_load2x2(address(removed) + corner, width), MOST_NOISE)
                change = _load2x2(cell + 4 * colour, 2) + taken * min(max(cell[12 + colour], -one), one)
                store(address(out) + corner, width, change * fading)
