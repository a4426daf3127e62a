"""Small filters over the last two axes of an array: halving, doubling, smoothing, filling holes."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats


def halve(image: Floats) -> Floats:
    """Average 2x2 blocks; an odd side repeats its last line."""
    if image.shape[-2] % 2 or image.shape[-1] % 2:
        image = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(0, side % 2) for side in image.shape[-2:]], "edge")
    rows = image[..., ::2, :] + image[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * 0.25


def _lines(image: Floats, axis: int, *bounds: int | None) -> Floats:
    return image[..., slice(*bounds)] if axis == -1 else image[..., slice(*bounds), :]


def neighbours(image: Floats, axis: int) -> tuple[Floats, Floats]:
    """The image moved by one line each way along `axis` (-1 or -2), its edge repeated."""
    padded = np.concatenate([_lines(image, axis, None, 1), image, _lines(image, axis, -1, None)], axis)
    return _lines(padded, axis, None, -2), _lines(padded, axis, 2, None)


def smooth(image: Floats, side: float = 0.25) -> Floats:
    """Filter rows and columns with the taps ``(side, 1 - 2 * side, side)``."""
    for axis in (-1, -2):
        before, after = neighbours(image, axis)
        image = (before + after) * side + image * (1 - 2 * side)
    return image


def _sorted(a: Floats, b: Floats, c: Floats) -> tuple[Floats, Floats, Floats]:
    low, high = np.minimum(a, b), np.maximum(a, b)
    return np.minimum(low, c), np.maximum(low, np.minimum(high, c)), np.maximum(high, c)


def median(image: Floats) -> Floats:
    """The 3x3 median, from sorted columns; many times faster than SciPy's."""
    columns = _sorted(image, *neighbours(image, -2))
    return _sorted(*(_sorted(rank, *neighbours(rank, -1))[2 - place] for place, rank in enumerate(columns)))[1]


def middle_neighbours(image: Floats) -> tuple[Floats, Floats]:
    """The second lowest and second highest of the four side neighbours: a pair of bad pixels does not reach them."""
    sides = neighbours(image, -1), neighbours(image, -2)
    a, b = np.maximum(*(np.minimum(*pair) for pair in sides)), np.minimum(*(np.maximum(*pair) for pair in sides))
    return np.minimum(a, b), np.maximum(a, b)


def double(image: Floats, shape: tuple[int, ...]) -> Floats:
    """Interpolate bilinearly back to the `shape` that was halved."""
    for axis in (-1, -2):
        sides = list(image.shape)
        sides[axis] *= 2
        doubled, own = np.empty(sides, image.dtype), image * 0.75
        for phase, neighbour in enumerate(neighbours(image * 0.25, axis)):
            np.add(own, neighbour, out=_lines(doubled, axis, phase, None, 2))
        image = doubled
    return image[..., : shape[-2], : shape[-1]]


def regional_mean(image: Floats, octaves: int) -> Floats:
    """A smooth local mean over about ``2**(octaves + 1)`` pixels each way."""
    return double(regional_mean(halve(image), octaves - 1), image.shape) if octaves else smooth(image)


def fill_missing(image: Floats, valid: NDArray[np.bool_]) -> Floats:
    """Replace invalid pixels by the average of the nearest valid ones (0 in a plane with none)."""

    def fill(sums: Floats, weights: Floats) -> Floats:
        if weights.min() > 0 or max(sums.shape[-2:]) == 1:
            return sums / np.where(weights > 0, weights, 1)
        coarse = double(fill(halve(sums), halve(weights)), sums.shape)
        near = smooth(weights)
        return np.where(near > 0, smooth(sums) / np.where(near > 0, near, 1), coarse)

    known, weights = np.where(valid, image, 0), valid.astype(image.dtype)
    return np.where(valid, image, fill(known, weights))
