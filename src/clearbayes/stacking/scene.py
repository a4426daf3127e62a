"""What kind of scene the frames show, which decides how they are compared."""

from typing import Literal

import numpy as np
from scipy import ndimage

from clearbayes.core.filters import double, fill_missing, halve, median, regional_mean, smooth
from clearbayes.core.thinning import middle_value, thinned
from clearbayes.core.types import Floats
from clearbayes.registration.aligner import LEAST_SIDE
from clearbayes.registration.defects import rough_sigma, take_spikes

Scene = Literal["stars", "blank", "picture"]
_MOST_PIXELS = 2_200_000
_BAND_ROWS = 256
_RIM = 5  # the band-pass filter feels a border this far
_DETAIL_NOISE, _SOFT_NOISE = 0.2, 0.27  # what the two filters below leave of white noise of sigma 1
_SKEWED = 0.25  # of the detail: points give 0.9, lines 0.5, and edges 0
_SPECKLED = 1.7  # so much longer is the upper tail of most pixels where the bright points are speckle, and no stars
_KURTOSIS = 8.0  # of the detail: noise has 3, a noisy picture about 6, and stars from 20 up
_SHADOWS = 0.03  # the share of a picture that is clearly darker than its surroundings; the sky has no shadows


def grey(planes: Floats) -> Floats:
    """The mean of the planes."""
    return planes[0] if len(planes) == 1 else planes.mean(axis=0)


def octaves_for(shape: tuple[int, ...]) -> int:
    """How often a plane is halved before the whole of it is examined."""
    return next(at for at in range(16) if shape[-2] * shape[-1] <= _MOST_PIXELS * 4**at or min(shape[-2:]) < 128 << at)


def reduced(plane: Floats, octaves: int) -> Floats:
    """A plane without its spikes and holes, halved so many times, as float32 around 0."""
    sigma, parts = rough_sigma(plane), []
    known = (sample := thinned(plane[:: len(plane) // 64 | 1], 4000))[np.isfinite(sample)]
    level = middle_value(known) if known.size else 0.0
    for top in range(0, len(plane), step := max(_BAND_ROWS, 1 << octaves) if octaves else len(plane)):
        band = (plane[top : top + step] - level).astype(np.float32, copy=False)
        take_spikes(band := fill_missing(band, np.isfinite(band)), sigma)
        for octave in range(octaves):
            band = halve(smooth(band) if octave == octaves - 1 else band)
        parts.append(band)
    return np.concatenate(parts)


def _background(soft: Floats) -> Floats:
    """A local median over about 40 pixels."""
    thin = [soft]
    for _ in range(3):
        thin.append(thin[-1][::2, ::2])
    background = ndimage.median_filter(thin.pop(), 5, mode="nearest")
    for finer in reversed(thin):
        background = double(background, finer.shape)
    return background


def _is_speckled(plane: Floats) -> bool:
    """Whether the noise is skewed even in the darker half. Stars, however many, leave that half alone."""
    levels = median(plane)
    scatter, levels = thinned(plane - levels, 50_000), thinned(smooth(levels), 50_000)
    low, middle, high = np.quantile(scatter[levels <= middle_value(levels)], [0.05, 0.5, 0.95])
    return bool(high - middle > _SPECKLED * (middle - low) > 0)


def scene_of(plane: Floats, *, from_telescope: bool) -> Scene:
    """Stars are bright points on a background with no shadows; a picture has any other detail; a blank has none.

    A nebula casts shadows too, so they do not count in a frame that is known to come `from_telescope`.
    """
    if min(plane.shape) < LEAST_SIDE:
        return "blank"
    plane = reduced(plane, octaves_for(plane.shape))
    if not (size := abs(plane).max()):
        return "blank"
    sigma, soft = rough_sigma(plane := plane / size) + 1e-6, smooth(smooth(plane))
    detail = (soft - regional_mean(plane, 2))[_RIM:-_RIM, _RIM:-_RIM]
    squares, noise = detail * detail, _DETAIL_NOISE * sigma
    is_featured = squares.mean() > (2 * noise) ** 2 or squares.max() > (8 * noise) ** 2
    if not is_featured:
        return "blank"
    if np.sum(squares * detail) < _SKEWED * np.sum(squares * abs(detail)):
        return "picture"
    background = _background(soft)
    is_sparse = np.mean(np.square(squares / squares.mean())) > _KURTOSIS or background.std() < _SOFT_NOISE * sigma
    if not from_telescope and (not is_sparse or _is_speckled(plane)):
        return "picture"
    depth = min(6 * _SOFT_NOISE * sigma, 3 * rough_sigma(soft[:, ::3])) + 1e-3  # the second allows for correlated noise
    has_shadows = not from_telescope and np.mean(soft < background - depth) > _SHADOWS
    return "picture" if has_shadows else "stars"
