"""Putting a frame on another grid: the place of each pixel, simple look-ups, spikes and rings; and finding lines.

Planes are contiguous. Places are float32 rows and columns, and look-ups repeat a plane's edge.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import Pointer, address

Single = NDArray[np.float32]
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


@kernel
def spread_mesh(mesh: Single, octaves: int, top: int, left: int, out: Single) -> None:
    """Interpolate bilinearly between nodes ``2**octaves`` pixels apart, from the pixel (top, left) on."""
    (height, width), step = out.shape, 1 << octaves
    share = _ONE / np.float32(step)
    for y in range(height):
        node = min(max((top + y) >> octaves, 0), len(mesh) - 2)
        down, above = np.float32(top + y - (node << octaves)) * share, address(mesh) + node * mesh.shape[1]
        below, x = above + mesh.shape[1], 0
        while x < width:
            cell = (left + x) >> octaves
            at, count = min(max(cell, 0), mesh.shape[1] - 2), min(((cell + 1) << octaves) - left, width) - x
            first = above[at] + down * (below[at] - above[at])
            slope = (above[at + 1] + down * (below[at + 1] - above[at + 1]) - first) * share
            target, start = address(out) + (y * width + x), np.int32(left + x - (at << octaves))
            for i in range(count):
                target[i] = first + slope * np.float32(np.int32(start + i))
            x += count


@kernel
def sample_nearest(plane: Single, rows: Single, columns: Single, out: Single) -> None:
    """The nearest pixel to each place."""
    bottom, right, width = np.float32(len(plane) - 1), np.float32(plane.shape[1] - 1), plane.shape[1]
    source, ys, xs, target = address(plane), address(rows), address(columns), address(out)
    for i in range(out.size):
        y, x = np.int32(min(max(ys[i], _ZERO), bottom) + _HALF), np.int32(min(max(xs[i], _ZERO), right) + _HALF)
        target[i] = source[y * width + x]


@routine
def _cell(plane: Single, y: np.float32, x: np.float32) -> tuple[Any, ...]:
    """The four pixels around a place, and how far down and across it lies between them."""
    height, width = plane.shape
    y, x = min(max(y, _ZERO), np.float32(height - 1)), min(max(x, _ZERO), np.float32(width - 1))
    top, left = np.int32(y), np.int32(x)
    at, down, across = address(plane) + (top * width + left), width * (top < height - 1), 1 * (left < width - 1)
    return at[0], at[across], at[down], at[down + across], y - np.float32(top), x - np.float32(left)


@kernel
def sample_linear(plane: Single, rows: Single, columns: Single, out: Single) -> None:
    """Bilinear interpolation at each place."""
    for i in range(out.size):
        a, b, c, d, down, across = _cell(plane, address(rows)[i], address(columns)[i])
        above, below = a + across * (b - a), c + across * (d - c)
        address(out)[i] = above + down * (below - above)


@kernel
def noise_shares(half_way: np.float32, rows: Single, columns: Single, out: Single) -> None:
    """The share of white noise's variance that interpolation leaves at each place.

    Along one axis it is 1 on a pixel and `half_way` between two; a raised cosine, here as a cubic, joins them.
    """
    ys, xs, target, loss = address(rows), address(columns), address(out), _ONE - half_way
    for i in range(out.size):
        u, v = abs(ys[i] - np.floor(ys[i] + _HALF)), abs(xs[i] - np.floor(xs[i] + _HALF))
        down, across = u * u * (np.float32(12) - np.float32(16) * u), v * v * (np.float32(12) - np.float32(16) * v)
        target[i] = (_ONE - loss * down) * (_ONE - loss * across)


@routine
def _take_from_peaks(out: Single, y: int, x: int, floor: np.float32, debt: np.float32) -> bool:
    """Take `debt` from the pixels near (y, x), most from those that stand highest over `floor`, if they can give it."""
    height, width = out.shape
    total, highest = 0.0, 0.0
    for paying in range(2):
        for row in range(max(y - 3, 0), min(y + 4, height)):
            line = address(out) + row * width
            for column in range(max(x - 3, 0), min(x + 4, width)):
                above = float(line[column] - floor)
                if above > 0 and paying:
                    line[column] -= np.float32(debt * above * above / total)
                elif above > 0:
                    total, highest = total + above * above, max(highest, above)
        if highest < 4 * abs(debt):
            return False
    return True


@kernel
def level_rings(plane: Single, rows: Single, columns: Single, slack: np.float32, out: Single) -> None:
    """Level each value of `out` that is `slack` beyond its four nearest pixels, if a high peak beside it can pay.

    The sum of `out` does not change.
    """
    height, width = out.shape
    for y in range(height):
        for x in range(width):
            at = y * width + x
            a, b, c, d, _, _ = _cell(plane, address(rows)[at], address(columns)[at])
            least, most, value = min(min(a, b), min(c, d)), max(max(a, b), max(c, d)), address(out)[at]
            if value < least - slack or value > most + slack:
                level = least + slack if value < least else most - slack
                if _take_from_peaks(out, y, x, max(level, value), level - value):
                    address(out)[at] = level


@routine
def _middle(centre: Pointer, across: int, down: int) -> tuple[float, float]:
    """The second lowest and second highest of the four pixels at these offsets either way."""
    low = max(min(centre[-across], centre[across]), min(centre[-down], centre[down]))
    high = min(max(centre[-across], centre[across]), max(centre[-down], centre[down]))
    return min(low, high), max(low, high)


@kernel
def split_spikes(plane: Single, threshold: np.float32, sharpness: np.float32, spikes: Single) -> int:
    """Move what stands `threshold` over its neighbours, and is sharper than any star, to `spikes`; return how many.

    A star's peak stands at most `sharpness` times as high over its neighbours as they do over theirs.
    """
    (height, width), count = plane.shape, 0
    for y in range(2, height - 2):
        line, candidates = address(plane) + (y * width + 2), 0
        for x in range(width - 4):
            candidates += line[x] - _middle(line + x, 1, width)[1] > threshold
        for x in range(width - 4 if candidates else 0):
            low, high = _middle(line + x, 1, width)
            excess = line[x] - high
            if excess > threshold and excess > threshold + sharpness * (high - _middle(line + x, 2, 2 * width)[0]):
                (address(spikes) + (y * width + 2))[x] = line[x] - (low + high) * _HALF
                line[x], count = (low + high) * _HALF, count + 1
    return count


@kernel
def vote_lines(rows: Single, columns: Single, normals: Single, votes: NDArray[np.int32]) -> None:
    """Hough's transform: each point votes, for each normal (down, across), for its distance from the origin.

    The middle column of `votes` is the distance 0, and the others are a pixel apart.
    """
    middle = np.float32(votes.shape[1] // 2) + _HALF
    for angle in range(len(normals)):
        down, across, line = normals[angle, 0], normals[angle, 1], address(votes) + angle * votes.shape[1]
        for i in range(len(rows)):
            line[np.int32(address(rows)[i] * down + address(columns)[i] * across + middle)] += 1
