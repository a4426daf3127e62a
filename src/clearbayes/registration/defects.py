"""Spikes and hot pixels: what is bright on the sensor and is not in the scene."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import middle_neighbours, regional_mean
from clearbayes.core.layout import centred
from clearbayes.core.thinning import middle_value, quantile, thinned
from clearbayes.core.types import Floats
from clearbayes.kernels.placing import split_spikes
from clearbayes.kernels.smoothing import clip_to_neighbours

Pixels = tuple[NDArray[np.intp], NDArray[np.intp]]
_SPIKE = 4.5  # sigmas over the neighbours
SHARPEST = 6.0
"""A star of FWHM 1.15 stands so many times higher over its neighbours than they do over theirs."""
_RING = 2  # a hot pixel is compared with pixels so far away, since debayering spreads it over 3 x 3
_BAND_ROWS = 128


def rough_sigma(plane: NDArray[Any]) -> float:
    """A plane's noise, from differences that skip a pixel in some of its rows. Fine texture counts too."""
    lines = plane[:: len(plane) // 48 | 1].astype(np.float64)
    with np.errstate(invalid="ignore"):
        steps = thinned(abs(lines[:, 2:] - lines[:, :-2]), 20_000)
    if not (steps := steps[np.isfinite(steps)]).size:
        return 0.0
    usual = 4 * quantile(steps, 0.6) or quantile(steps, 0.95)  # under few photons, most neighbours are equal
    size = float(np.mean(np.minimum(steps, usual)))  # a median of integers is too coarse
    for _ in range(2):
        size = float(np.mean(steps[steps <= 4 * size])) or size
    # Where values come in whole photons or levels, a few of those are no spike however small the variance.
    is_coarse = 0.2 < np.mean(steps == 0) < 1
    return float(np.hypot(0.89 * size, 1.2 * steps[steps > 0].min() if is_coarse else 0))


def take_spikes(plane: Floats, sigma: float, sharpness: float = SHARPEST) -> Floats | None:
    """Take from a float32 plane, and return, what is far brighter than its neighbours and sharper than any star."""
    spikes = np.zeros(plane.shape, np.float32)
    return spikes if split_spikes(plane, np.float32(_SPIKE * sigma), np.float32(sharpness), spikes) else None


def _second_highest(a: Floats, b: Floats, c: Floats, d: Floats) -> Floats:
    return np.fmax(np.fmax(np.fmin(a, b), np.fmin(c, d)), np.fmin(np.fmax(a, b), np.fmax(c, d)))


def excess_at(plane: Floats, pixels: Pixels) -> Floats:
    """How far these pixels stand over their surroundings."""
    rows, columns = (lines.clip(0, side - 1) for lines, side in zip(pixels, plane.shape, strict=True))
    down, across = (
        [np.where((lines + step >= 0) & (lines + step < side), lines + step, lines - step) for step in (-_RING, _RING)]
        for lines, side in zip((rows, columns), plane.shape, strict=True)
    )
    return plane[rows, columns] - _second_highest(*(plane[row, column] for row in down for column in across))


def bright_pixels(plane: Floats, least: float) -> Pixels:
    """Those whose `excess_at` is over `least`."""
    found, wide = [], 2 * _RING
    for top in range(0, len(plane), _BAND_ROWS):
        rows = np.pad(np.arange(len(plane)), _RING, "reflect")[top : top + _BAND_ROWS + wide]
        band = np.pad(plane[rows], [(0, 0), (_RING, _RING)], "reflect")
        ground = _second_highest(band[:-wide, :-wide], band[:-wide, wide:], band[wide:, :-wide], band[wide:, wide:])
        found.append(np.flatnonzero(plane[top : top + _BAND_ROWS] - ground > least) + top * plane.shape[1])
    return np.divmod(np.concatenate(found), plane.shape[1])


def star_sharpness(plane: NDArray[Any], sigma: float) -> float:
    """A bound like `SHARPEST` for the stars of this frame, from those in its middle."""
    plane = plane[*(centred(side, 768) for side in plane.shape)].astype(np.float32)
    rows, columns = (
        lines + _RING
        for lines in np.divmod(
            np.flatnonzero(plane[_RING:-_RING, _RING:-_RING] > middle_value(plane) + 30 * sigma),
            max(plane.shape[1] - 2 * _RING, 1),
        )
    )
    near, far = (
        np.sort(
            [plane[rows + step * down, columns + step * across] for down, across in ((0, 1), (0, -1), (1, 0), (-1, 0))],
            axis=0,
        )
        for step in (1, _RING)
    )
    excess, contrast = plane[rows, columns] - near[2], near[2] - far[1]
    stars = (plane[rows, columns] > near[3]) & (contrast > 5 * sigma) & (excess < 2 * SHARPEST * contrast)
    if np.count_nonzero(stars) < 5:
        return SHARPEST
    # Stars that are centred on a pixel are the sharpest, and so are those where the focus is best.
    return min(2.5 * float(np.quantile(excess[stars] / contrast[stars], 0.7)) + 0.4, 4 * SHARPEST)


def _nearest(places: Floats) -> Pixels:
    return np.rint(places.imag).astype(np.intp), np.rint(places.real).astype(np.intp)


def hot_pixels(first: Floats, others: Sequence[tuple[Callable[[], Floats], Any]]) -> NDArray[np.bool_]:
    """Pixels that are bright in every frame, where the scene is not.

    `others` has, for frames that lie apart, a function that reads their planes and the map of the first frame's
    places into theirs, with its inverse as ``back``.
    """
    sigmas = np.array(list(map(rough_sigma, first)))
    least = (9 / (len(others) + 1) * sigmas).tolist()
    pixels = list(map(bright_pixels, first, least))
    margins = [np.zeros((2, len(rows))) for rows, _ in pixels]
    for read, moved in others:
        for at, plane in enumerate(read() if any(len(rows) for rows, _ in pixels) else ()):
            excess, before = excess_at(plane, pixels[at]), excess_at(first[at], pixels[at])
            still = (excess > least[at]) & (abs(excess - before) < (excess + before) / 4 + 5 * sigmas[at])
            pixels[at] = rows, columns = pixels[at][0][still], pixels[at][1][still]
            places = columns + 1j * rows
            # A wide star also covers its old place, but then it is as bright where the scene went, or came from.
            went, came = excess_at(plane, _nearest(moved(places))), excess_at(first[at], _nearest(moved.back(places)))
            gains = excess[still] - 2 * went, before[still] - 2 * came
            margins[at] = margins[at][:, still] + np.sign(np.nan_to_num(gains))
    spots = np.zeros(first.shape, bool)
    for plane, (rows, columns), margin in zip(spots, pixels, margins, strict=True):
        plane[rows, columns] = (margin >= 0).all(axis=0)
    return spots


def remove_spikes(plane: Floats) -> None:
    """Pull in, in place, pixels that are sharper than any star or edge; they would pin frames to the sensor."""
    low, high = middle_neighbours(plane)
    sums = low + high
    slack = middle_value(abs(2 * thinned(plane, 4000) - thinned(sums, 4000)))
    clip_to_neighbours(low, high, np.ascontiguousarray(regional_mean(sums, 1)), np.float32(slack), plane)
