"""Small filters: halving, doubling, smoothing and filling holes over the last two axes, and extending."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.layout import result_type
from clearbayes.core.types import Floats


def _lines(image: Floats, axis: int, *bounds: int | None) -> Floats:
    return image[..., slice(*bounds)] if axis == -1 else image[..., slice(*bounds), :]


def neighbours(image: Floats, axis: int) -> tuple[Floats, Floats]:
    """The image moved by one line each way along `axis` (-1 or -2), its edge repeated."""
    padded = np.concatenate([_lines(image, axis, None, 1), image, _lines(image, axis, -1, None)], axis)
    return _lines(padded, axis, None, -2), _lines(padded, axis, 2, None)


def _planes(image: Floats) -> Floats:
    """In the one form that the kernels are compiled for."""
    ready = image.flags.carray and image.dtype in (np.float32, np.float64)
    return (image if ready else np.array(image, result_type(image.dtype), order="C")).reshape(-1, *image.shape[-2:])


@cache
def _kernels() -> ModuleType:
    """Imported on first use, since reading a file need not wait for Numba."""
    return import_module("clearbayes.kernels.smoothing")


def _filtered(kernel: Callable[..., None], image: Floats, taps: tuple[float, ...], sides: Sequence[int]) -> Floats:
    if image.dtype.kind == "c":
        return _filtered(kernel, image.real, taps, sides) + 1j * _filtered(kernel, image.imag, taps, sides)
    planes = _planes(image)
    out = np.empty((*image.shape[:-2], *sides), planes.dtype)
    kernel(planes, np.array(taps, out.dtype), np.empty(image.shape[-1] + 2, out.dtype), out.reshape(-1))
    return out


def halve(image: Floats) -> Floats:
    """Average 2x2 blocks; an odd side repeats its last line."""
    return _filtered(_kernels().halve_planes, image, (0.25,), [(side + 1) // 2 for side in image.shape[-2:]])


def smooth(image: Floats, side: float = 0.25) -> Floats:
    """Filter rows and columns with the taps ``(side, 1 - 2 * side, side)``."""
    return _filtered(_kernels().smooth_planes, image, (side, 1 - 2 * side), image.shape[-2:])


def median(image: Floats) -> Floats:
    """The 3x3 median of finite values, with edges repeated; many times faster than SciPy's."""
    planes = _planes(image)
    out = np.empty_like(planes)
    _kernels().median_of_nine(planes, np.empty((3, planes.shape[2] + 2), planes.dtype), out)
    return out.reshape(image.shape)


def middle_neighbours(image: Floats) -> tuple[Floats, Floats]:
    """The second lowest and second highest of the four side neighbours: a pair of bad pixels does not reach them."""
    planes = _planes(image)
    low, high = np.empty_like(planes), np.empty_like(planes)
    _kernels().middle_of_neighbours(planes, np.empty(planes.shape[2] + 2, planes.dtype), low, high)
    return low.reshape(image.shape), high.reshape(image.shape)


def double(image: Floats, shape: tuple[int, ...]) -> Floats:
    """Interpolate bilinearly back to the `shape` that was halved."""
    doubled = _filtered(_kernels().double_planes, image, (0.25, 0.75), [2 * side for side in image.shape[-2:]])
    return doubled[..., : shape[-2], : shape[-1]]


def regional_mean(image: Floats, octaves: int) -> Floats:
    """A smooth local mean over about ``2**(octaves + 1)`` pixels each way."""
    return double(regional_mean(halve(image), octaves - 1), image.shape) if octaves else smooth(image)


def _filled_from_neighbours(image: Floats, valid: NDArray[np.bool_], holes: NDArray[np.intp]) -> Floats | None:
    """`fill_missing` at the cost of a few holes, at these flat places; None if one has no valid neighbour."""
    *planes, rows, columns = np.unravel_index(holes, image.shape)
    steps, taps = np.arange(-1, 2)[:, None], np.array([1, 2, 1], image.dtype)
    near = *planes, (rows + steps[:, None]).clip(0, image.shape[-2] - 1), (columns + steps).clip(0, image.shape[-1] - 1)
    weights = valid[near] * np.outer(taps, taps)[..., None]
    if not (totals := weights.sum(axis=(0, 1))).all():
        return None
    filled = image.copy()
    filled.flat[holes] = np.sum(np.where(weights, image[near], 0) * (weights / totals), axis=(0, 1))
    return filled


def fill_missing(image: Floats, valid: NDArray[np.bool_]) -> Floats:
    """Replace invalid pixels by the mean of the nearest valid ones (0 in a plane with none). May return `image`."""

    def fill(sums: Floats, weights: Floats) -> Floats:
        if weights.min() > 0 or max(sums.shape[-2:]) == 1:
            return sums / np.where(weights > 0, weights, 1)
        coarse = double(fill(halve(sums), halve(weights)), sums.shape)
        near = smooth(weights)
        return np.where(near > 0, smooth(sums) / np.where(near > 0, near, 1), coarse)

    if valid.all():
        return image
    few = np.count_nonzero(valid) > 0.99 * valid.size
    if few and (filled := _filled_from_neighbours(image, valid, np.flatnonzero(~valid))) is not None:
        return filled
    known, weights = np.where(valid, image, 0), valid.astype(image.dtype)
    return np.where(valid, image, fill(known, weights))


def extend(image: Floats, sides: tuple[int, ...]) -> Floats:
    """Lengthen each axis by fading the mirror image of its end into that of its start, to repeat with no jump."""
    for axis, side in enumerate(sides):
        if extra := side - (length := image.shape[axis]):
            after, before = (np.pad(np.arange(length), pad, "symmetric") for pad in ((0, extra), (extra, 0)))
            fade = np.sin(np.pi / 2 * np.clip(np.linspace(-0.5, 1.5, extra + 2)[1:-1], 0, 1)) ** 2
            fade = fade.astype(image.dtype).reshape(-1, *(1,) * (image.ndim - 1 - axis))
            ends = image.take(after[length:], axis), image.take(before[:extra], axis)
            image = np.concatenate([image, ends[0] + fade * (ends[1] - ends[0])], axis)
    return image
