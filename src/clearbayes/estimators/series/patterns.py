"""Patterns across the views: orthonormal rows with one weight for each view."""

from functools import cache

import numpy as np

from clearbayes.core.filters import halve, regional_mean
from clearbayes.core.types import Floats
from clearbayes.noise.field import NoiseField

SEARCHED_COLOURS = 4
"""Patterns are sought in this many of the strongest colours, and serve them all."""
_LAW_ERROR = 0.03  # of the noise's variance
_WIDESPREAD = 0.5  # of the noise's variance: the least power that a wide pattern has over half of the field


def mix_views(matrix: Floats, cube: Floats) -> Floats:
    """``matrix @ views``, for (colours, views, rows, columns)."""
    flat = cube.reshape(*cube.shape[:2], -1)
    return (np.ascontiguousarray(matrix, np.float32) @ flat).reshape(len(cube), len(matrix), *cube.shape[2:])


@cache
def haar(count: int) -> Floats:
    """An orthonormal Haar basis of any length, the constant first."""
    if count == 1:
        return np.ones((1, 1))
    half, basis = count // 2, np.zeros((count, count))
    basis[0], basis[1, :half], basis[1, half:] = count**-0.5, 1 / half, -1 / (count - half)
    basis[1] /= np.linalg.norm(basis[1])
    basis[2 : half + 1, :half], basis[half + 1 :, half:] = haar(half)[1:], haar(count - half)[1:]
    return basis


def principal_views(cube: Floats, noise: NoiseField) -> tuple[Floats, Floats]:
    """The eigenvectors of the views' covariance, the strongest first, and the power of those above the noise.

    It is taken from 2x2 averages, which keep most of a picture and a quarter of white noise.
    """
    coarse, level = noise.halved()
    halves = halve(cube[:SEARCHED_COLOURS]).swapaxes(0, 1).reshape(cube.shape[1], -1).astype(np.float64)
    powers, axes = np.linalg.eigh(halves @ halves.T / (halves.shape[1] * level**2))
    samples = halves.shape[1] / (1 if coarse.correlation is None else np.sum(coarse.correlation**2))
    edge = (1 + _LAW_ERROR) * (1 + (len(halves) / samples) ** 0.5) ** 2  # Marchenko and Pastur's
    return axes.T[::-1], powers[powers > edge][::-1] - 1


def wide_patterns(cube: Floats, noise: NoiseField, *, all_of_them: bool) -> Floats:
    """The principal views above the noise: `all_of_them`, or those that hold all over the field, such as bleaching.

    Many local sources also give principal views, but these are alike in power, and each is a mixture of sources
    that are better estimated where they are. So a pattern must outweigh all weaker ones together.
    """
    axes, powers = principal_views(cube, noise)
    if all_of_them:
        return axes[: len(powers)]
    weaker = np.cumsum(powers[::-1])[::-1] - powers
    if not len(axes := axes[: np.argmin(np.append(powers > weaker, False))]):
        return axes
    local = regional_mean(np.square(halve(mix_views(axes, cube[:1])[0]) / noise.halved()[1]), 1)
    return axes[np.median(local.reshape(len(axes), -1), axis=1) > 1 + _WIDESPREAD]
