"""The floor of white noise under a picture's texture, by maximum likelihood.

A block's cosine coefficients are taken as ``c_k ~ N(0, g * (1 + T_mk))``, where g is the noise's
variance in the block's group. The texture T is one of a fixed set of falling spectra, in several directions and at
strengths from none upwards. The share of each is fitted to the picture. So every block counts: a flat one with all
its coefficients, and an edge with those that the edge leaves empty.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats
from clearbayes.noise_estimation.blocks import ACROSS, DOWN, RADIUS, Blocks, product

_SLOPES = 1.2, 2.5, 4.0
_STRETCHES = (1, 1), (1, 0.15), (0.15, 1), (1, 0.01), (0.01, 1)
_STRENGTHS = 0.4, 1.0, 2.7, 8.0, 27.0, 100.0, 500.0, 4000.0
_SHAPES = np.array(
    [(a * (DOWN + 0.5) ** 2 + b * (ACROSS + 0.5) ** 2) ** (-slope / 2) for slope in _SLOPES for a, b in _STRETCHES]
)
_SHAPES /= _SHAPES.mean(axis=1, keepdims=True)
_TEXTURES = np.vstack([np.zeros(63), *(strength * _SHAPES for strength in _STRENGTHS)])
# A smooth field has a slope, less curvature, and still less of each higher degree.
_TEXTURES = np.vstack([_TEXTURES, np.outer(np.geomspace(1e3, 1e11, 5), 200.0 ** (1 - DOWN - ACROSS))])
# Bars fill one axis and nothing else.
_TEXTURES = np.vstack([_TEXTURES, *(np.outer([1e2, 1e4, 1e6], axis == 0) for axis in (DOWN, ACROSS))])
# Stars and other glints are far brighter still, and can have any spectrum.
_TEXTURES = np.vstack([_TEXTURES, np.outer(np.geomspace(1e3, 1e12, 7), np.ones(63))]).astype(np.float32)
_GAINS = 1 / (1 + _TEXTURES)  # the noise's share of each coefficient's power
_LOG_SLOPES, _LOG_VOLUMES = np.ascontiguousarray(-_GAINS.T / 2), np.log(_GAINS).sum(axis=1) / 2
_SUMS = np.column_stack([_GAINS**2, _GAINS.mean(axis=1), np.mean(_GAINS**2, axis=1)])
_LEAST = 1e-10
_ABSORBED = 1.03  # the weakest textures take this much of pure noise for their own
_RARE, _ALWAYS = 0.002, np.flatnonzero(np.ptp(_TEXTURES, axis=1) == 0)
_FINE, _MIDDLE, _FINEST = RADIUS >= 5.2, (RADIUS >= 3.7) & (RADIUS < 5.2), RADIUS >= 7
_OBLIQUE = (DOWN > 0) & (ACROSS > 0)
_CALM_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Floor:
    """A noise floor.

    Parameters
    ----------
    variances : ndarray
        The noise's mean power in each group, in squared units of the planes.
    clearness : ndarray
        For each block, what it tells of the level, as a share of what pure noise would tell.
    tilt : float
        The log ratio of the power that is left unexplained at middle frequencies to that at the highest.
        Above 0, the floor falls with frequency, as a picture's own grain does.
    """

    variances: Floats
    clearness: Floats
    tilt: float = 0.0


def _calm_level(powers: Floats, groups: NDArray[np.intp]) -> Floats:
    """A low quantile of `powers` in each group."""
    counts = np.bincount(groups)
    return powers[np.lexsort((powers, groups))[np.cumsum(counts) - counts + (_CALM_SHARE * counts).astype(int)]]


def fit_floor(blocks: Blocks, groups: NDArray[np.intp] | None = None, *, steps: int = 6) -> Floor:
    """Fit the level of white noise in each group. Groups are numbered from 0, and none is empty.

    Expectation-maximisation starts above the floor and descends to it, with Fisher scoring for the levels.
    """
    powers, groups = blocks.powers, np.zeros(len(blocks), np.intp) if groups is None else groups
    levels = np.maximum(1.15 * _calm_level(powers[:, _FINE].mean(axis=1), groups), _LEAST)
    shares, used = np.ones(len(_GAINS), np.float32), np.arange(len(_GAINS))
    for step in range(steps):
        if step > 1:  # a picture has few of the textures, and the rest only cost time
            kept = (shares > _RARE) | np.isin(used, _ALWAYS)
            shares, used = shares[kept], used[kept]
        scaled = powers / levels.astype(np.float32)[groups, None]
        chances = product(scaled, _LOG_SLOPES.take(used, axis=1))
        chances += np.log(shares + np.float32(1e-5)) + _LOG_VOLUMES[used]
        chances -= chances.max(axis=1, keepdims=True)
        np.exp(np.maximum(chances, -30, out=chances), out=chances)
        chances /= chances.sum(axis=1, keepdims=True)
        shares = chances.mean(axis=0)
        sums = product(chances, _SUMS[used])
        seen, expected, clearness = sums[:, :63] * scaled, sums[:, 63], sums[:, 64]
        change = np.bincount(groups, seen.mean(axis=1) - expected) / (np.bincount(groups, clearness) + 1e-20)
        levels = np.maximum(levels * np.clip(1 + change, 0.3, 3), _LEAST)
    ratios = seen.mean(axis=0) / (shares @ _GAINS[used]) + 1e-6
    # The coefficients on the axes are left out, since bars and lines fill them and no others.
    tilt = np.log(ratios[_MIDDLE & _OBLIQUE].mean() / ratios[_FINEST & _OBLIQUE].mean())
    return Floor(_ABSORBED * levels * blocks.unit**2, clearness, float(tilt))
