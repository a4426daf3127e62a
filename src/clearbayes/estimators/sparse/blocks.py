"""The classical block rules of Cai and Silverman."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from clearbayes.core.types import Floats
from clearbayes.estimators.sparse.rule import BandFilter, BandSample, Filtered, Rule
from clearbayes.transforms.neighbourhood import Gathered

BLOCK_THRESHOLD = float(-special.lambertw(-np.exp(-3), -1).real)
"""The root of ``t - log t = 3``."""


def james_stein_gain(energy: Any, count: int) -> Floats:
    """``max(0, 1 - t * count / energy)``, for a block of `count` values in units of their noise."""
    return 1 - BLOCK_THRESHOLD * count / np.maximum(energy, BLOCK_THRESHOLD * count)


@dataclass(frozen=True, eq=False)
class _Blocks:
    """Cores of about `area` coefficients, each judged with a rim of half its side if `overlapping`."""

    sigma: float
    area: float
    overlapping: bool

    def __call__(self, band: Gathered, with_slopes: bool) -> Filtered:
        planes: Any = np.array(band.centres)
        side = max(int(self.area ** (1 / (planes.ndim - 1))), 1)
        rim, squares = max(side // 2, 1) * self.overlapping, np.square(planes / self.sigma)
        energy = squares.sum(axis=0)
        for axis, length in enumerate(energy.shape):
            starts = np.arange(0, length, side)
            energy = sum(energy.take(starts + move, axis, mode="wrap") for move in range(-rim, side + rim))
        energy = energy[np.ix_(*(np.arange(length) // side for length in planes.shape[1:]))]
        gains = james_stein_gain(energy, len(planes) * (side + 2 * rim) ** energy.ndim)
        slopes = (gains + 2 * (1 - gains) * squares / np.maximum(energy, 1)) * (gains > 0) if with_slopes else []
        return planes * gains, slopes


@dataclass(frozen=True)
class BlockJS(Rule):
    """Scale disjoint blocks of about ``log n`` coefficients by their `james_stein_gain`."""

    def fit(self, sample: BandSample) -> BandFilter:
        """Size the blocks."""
        return _Blocks(sample.sigma, np.log(sample.pixels), overlapping=False)


@dataclass(frozen=True)
class NeighBlock(Rule):
    """Scale blocks of about ``log(n) / 2`` coefficients by the `james_stein_gain` of a block twice as wide."""

    def fit(self, sample: BandSample) -> BandFilter:
        """Size the blocks."""
        return _Blocks(sample.sigma, np.log(sample.pixels) / 2, overlapping=True)
