"""Finding ghosts: regions that moved during a burst. There, frames that differ from the first are left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.filters import double, halve, median, middle_neighbours, regional_mean, smooth
from clearbayes.core.thinning import quantile
from clearbayes.core.types import Floats

_WHITE = np.array([0.27, 0.02])  # the 90% quantiles of the two statistics under white noise of sigma 1
_LIMITS = np.array([3.6, 10.0])  # over those: white noise passes either in about one pixel in 100,000
_CROWDED = 0.25  # the share of outliers, within a few pixels, that makes them a subject
_SHARPER = 2.0


def _statistics(scores: Floats) -> tuple[Floats, Floats]:
    """The power over a few pixels, and the square of the mean over many, for each 2x2 pixels.

    A median keeps spikes out of both.
    """
    robust = median(scores)
    means = regional_mean(halve(robust), 1)
    return smooth(halve(np.square(robust, out=robust))), np.square(means, out=means)


def _over(halved: Floats, limit: float, shape: tuple[int, ...]) -> Any:
    """Where frames of this `shape` pass a limit. Most do nowhere, and need not be interpolated."""
    found, frames = np.zeros(shape, bool), np.flatnonzero(halved.max(axis=(1, 2)) > limit)
    if frames.size:
        found[frames] = double(halved[frames], shape) > limit
    return found


def lone_outliers(scores: Floats, limit: float) -> Any:
    """Values beyond the limit, where most others are not. They are no subject, even in the first frame."""
    outliers = abs(scores) > limit
    return outliers & ~_over(smooth(halve(outliers.astype(np.float32))), _CROWDED, scores.shape)


def is_spike(scores: Floats, limit: float) -> Any:
    """Where a plane is far beyond the limit, and far beyond its neighbours."""
    return abs(scores) > 2 * limit + _SHARPER * middle_neighbours(abs(scores))[1]


def _spread(found: Floats) -> Floats:
    """1 within about two pixels of what was found, falling to 0 by six."""
    spread, touched = np.zeros(found.shape, np.float32), found.any(axis=(1, 2))
    if touched.any():
        spread[touched] = np.minimum(6 * regional_mean(found[touched].astype(np.float32), 1), 1)
    return spread


@dataclass(frozen=True, eq=False)
class GhostFinder:
    """`usual` holds the statistics' 90% quantiles where nothing moved, measured since real noise is seldom white."""

    usual: Floats

    @classmethod
    def fit(cls, samples: Sequence[Floats]) -> "GhostFinder":
        """From windows of (frames, rows, columns) of differences from the median, in sigmas."""
        highs = [[quantile(part[:, ::2, ::2], 0.9) for part in _statistics(scores)] for scores in samples]
        return cls(np.maximum(np.median(highs, axis=0), (1 - 1 / len(samples[0])) * _WHITE))

    def __call__(self, planes: Sequence[Floats]) -> Floats:
        """From 0 to 1, where each frame shows something else. `planes` has each colour's differences, in sigmas."""
        found = np.zeros(planes[0].shape, bool)
        for scores in planes:
            for statistic, limit in zip(_statistics(scores), _LIMITS * self.usual, strict=True):
                found |= _over(statistic, float(limit), found.shape)
        return _spread(found)
