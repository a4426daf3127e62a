"""The inner loops of filter banks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import Pointer, address

_RUN = 2048  # values that stay in the first cache while every tap is added


@routine
def _add_scaled(source: Pointer, weight: Any, count: int, out: Pointer) -> None:
    for i in range(count):
        out[i] += weight * source[i]


@kernel
def add_rolled(source: NDArray[Any], shifts: NDArray[np.intp], weights: NDArray[Any], out: NDArray[Any]) -> None:
    """``out[row, i] += sum(weights[t] * source[row, (i + shifts[t]) % length])``, for shifts from 0 to the length."""
    rows, length = source.shape
    for row in range(rows):
        line, target = address(source) + row * length, address(out) + row * length
        for start in range(0, length, _RUN):
            count = min(_RUN, length - start)
            for t in range(len(shifts)):
                at = start + shifts[t]
                at -= length * (at >= length)
                head = min(count, length - at)
                _add_scaled(line + at, weights[t], head, target + start)
                if head < count:
                    _add_scaled(line, weights[t], count - head, target + (start + head))


@kernel
def add_windowed(
    source: NDArray[Any], origins: NDArray[np.int32], window: NDArray[Any], places: NDArray[np.int32], out: NDArray[Any]
) -> None:
    """``out[places] += window * source[origins]``, on complex values that are viewed as pairs of reals."""
    values, target = address(source), address(out)
    for i in range(len(window)):
        origin, place = 2 * np.intp(origins[i]), 2 * np.intp(places[i])
        target[place] += window[i] * values[origin]
        target[place + 1] += window[i] * values[origin + 1]
