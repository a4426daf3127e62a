"""Offsets that whole rows or columns share, as a sensor's line amplifiers add them."""

import numpy as np

from clearbayes.core.types import Floats

_SLOPE_ROWS = 6.0
_SCENE = 3.5  # standard deviations past which a step between two rows is an edge of the scene


def row_steps(planes: Floats) -> Floats:
    """The typical step from each row to the next, in the left half and in the right: (2, planes, rows - 1)."""
    return np.array([np.median(half, axis=-1) for half in np.array_split(np.diff(planes, axis=-2), 2, axis=-1)])


def robust_variance(values: Floats) -> float:
    """The variance of the central Gaussian part of values that are centred on 0; NaNs are ignored."""
    known = abs(values[np.isfinite(values)])
    return float(np.mean(known[known <= 3 * np.quantile(known, 0.68)] ** 2)) if known.size else 0.0


def row_offsets(planes: Floats, sigma: float) -> Floats:
    """The posterior mean of independent row offsets of standard deviation `sigma`, as (planes, rows, 1).

    The steps between rows measure the offsets' differences. What the two halves of the rows disagree on is the
    error of that, and their running mean is the scene's slope.
    """
    from scipy.fft import dct, idct
    from scipy.ndimage import gaussian_filter1d

    if not sigma or min(planes.shape[-2:]) < 2:
        return np.zeros((*planes.shape[:-1], 1), planes.dtype)
    left, right = row_steps(planes)
    steps, error = (left + right) / 2, robust_variance(left - right) / 4
    steps -= np.median(steps, axis=-1, keepdims=True)
    steps[abs(steps) > _SCENE * (2 * sigma**2 + error) ** 0.5] = 0
    steps -= gaussian_filter1d(steps, _SLOPE_ROWS)
    pulls = -np.diff(steps, axis=-1, prepend=0, append=0)
    stiffness = 2 - 2 * np.cos(np.pi * np.arange(pulls.shape[-1]) / pulls.shape[-1])
    return idct(dct(pulls) / (stiffness + max(error / sigma**2, 0.01))).astype(planes.dtype)[..., None]


def without_bands(planes: Floats, rows: float, columns: float) -> Floats:
    """`planes` less their estimated row and column offsets, whose standard deviations are given."""
    planes = planes - row_offsets(planes, rows)
    return planes - row_offsets(planes.swapaxes(-1, -2), columns).swapaxes(-1, -2)
