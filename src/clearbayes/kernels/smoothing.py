"""Filters over each pixel and its nearest neighbours in a plane."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import address


@kernel
def smooth_planes(planes: NDArray[Any], taps: NDArray[Any], line: NDArray[Any], out: NDArray[Any]) -> None:
    """Filter by ``(taps[0], taps[1], taps[0])`` both ways, with edges repeated. `line` is two longer than a row."""
    count, height, width = planes.shape
    side, middle, mixed = taps[0], taps[1], address(line)
    for plane in range(count):
        for y in range(height):
            start = (plane * height + y) * width
            row, target = address(planes) + start, address(out) + start
            above, below = row + -width * (y > 0), row + width * (y < height - 1)
            for x in range(width):
                mixed[x + 1] = (above[x] + below[x]) * side + row[x] * middle
            mixed[0], mixed[width + 1] = mixed[1], mixed[width]
            for x in range(width):
                target[x] = (mixed[x] + mixed[x + 2]) * side + mixed[x + 1] * middle


@kernel
def halve_planes(planes: NDArray[Any], taps: NDArray[Any], line: NDArray[Any], out: NDArray[Any]) -> None:
    """Sum 2x2 blocks, times ``taps[0]``; an odd side repeats its last line."""
    count, height, width = planes.shape
    share, mixed, target, half = taps[0], address(line), address(out), (width + 1) // 2
    for plane in range(count):
        for y in range(0, height, 2):
            row = address(planes) + (plane * height + y) * width
            below = row + width * (y < height - 1)
            for x in range(width):
                mixed[x] = row[x] + below[x]
            mixed[width] = mixed[width - 1]
            for x in range(half):
                target[x] = (mixed[2 * x] + mixed[2 * x + 1]) * share
            target = target + half


@kernel
def double_planes(planes: NDArray[Any], taps: NDArray[Any], line: NDArray[Any], out: NDArray[Any]) -> None:
    """Interpolate to twice the rows and columns; `taps` weigh the further and the nearer neighbour."""
    count, height, width = planes.shape
    far, near, mixed = taps[0], taps[1], address(line)
    for plane in range(count):
        for y in range(2 * height):
            row = address(planes) + (plane * height + y // 2) * width
            target = address(out) + (2 * plane * height + y) * 2 * width
            other = row + (min(max(y // 2 + 2 * (y & 1) - 1, 0), height - 1) - y // 2) * width
            for x in range(width):
                mixed[x + 1] = other[x] * far + row[x] * near
            mixed[0], mixed[width + 1] = mixed[1], mixed[width]
            for x in range(width):
                target[2 * x] = mixed[x] * far + mixed[x + 1] * near
                target[2 * x + 1] = mixed[x + 2] * far + mixed[x + 1] * near


@routine
def _middle(a: Any, b: Any, c: Any) -> Any:
    return max(min(a, b), min(max(a, b), c))


@kernel
def median_of_nine(planes: NDArray[Any], lines: NDArray[Any], out: NDArray[Any]) -> None:
    """From sorted columns of three, which go into the three `lines`, each two longer than a row."""
    _, height, width = planes.shape
    low, mid, high = address(lines), address(lines) + (width + 2), address(lines) + 2 * (width + 2)
    for start in range(0, planes.size, width):
        row, y, target = address(planes) + start, start // width % height, address(out) + start
        above, below = row + -width * (y > 0), row + width * (y < height - 1)
        for x in range(width):
            low[x + 1] = min(above[x], row[x], below[x])
        for x in range(width):
            mid[x + 1] = _middle(above[x], row[x], below[x])
        for x in range(width):
            high[x + 1] = max(above[x], row[x], below[x])
        for line in (low, mid, high):
            line[0], line[width + 1] = line[1], line[width]
        for x in range(width):
            least, most = max(low[x], low[x + 1], low[x + 2]), min(high[x], high[x + 1], high[x + 2])
            target[x] = _middle(least, _middle(mid[x], mid[x + 1], mid[x + 2]), most)


@kernel
def middle_of_neighbours(planes: NDArray[Any], line: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> None:
    """The second lowest and second highest of each pixel's four side neighbours; NaN if one of them is."""
    _, height, width = planes.shape
    padded = address(line)
    for start in range(0, planes.size, width):
        row = address(planes) + start
        y = start // width % height
        lows = address(low) + start
        highs = address(high) + start
        above, below = row + -width * (y > 0), row + width * (y < height - 1)
        for x in range(width):
            padded[x + 1] = row[x]
        padded[0], padded[width + 1] = row[0], row[width - 1]
        for x in range(width):
            up, down, left, right = above[x], below[x], padded[x], padded[x + 2]
            a, b = max(min(up, down), min(left, right)), min(max(up, down), max(left, right))
            spoilt = (up + down + left + right) * low.dtype.type(0)
            lows[x], highs[x] = min(a, b) + spoilt, max(a, b) + spoilt


@kernel
def clip_to_neighbours(
    low: NDArray[np.float32],
    high: NDArray[np.float32],
    twice_ground: NDArray[np.float32],
    slack: np.float32,
    plane: NDArray[np.float32],
) -> None:
    """Keep each pixel within `slack` of `low` and `high`, each widened by twice its distance from the ground."""
    values, zero = address(plane), np.float32(0)
    for i in range(plane.size):
        below, above, ground = address(low)[i], address(high)[i], address(twice_ground)[i]
        below, above = below - max(ground - below - below, zero), above + max(above + above - ground, zero)
        values[i] = min(max(values[i], below - slack), above + slack)
