"""How far a coloured floor is from stationary Gaussian noise.

Divided by its spectrum, such noise gives every block independent standard normal coefficients. So a band's energy is
spread as chi-squared whatever lies around the block, and its pixels have no skew, heavy tails or direction. A texture
can have the same spectrum, but it is made of edges and grains of many strengths, and seldom passes all of these tests.
"""

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats
from clearbayes.noise_estimation.blocks import ACROSS, ATOMS, DOWN, RADIUS, Blocks, product
from clearbayes.noise_estimation.calm import RINGS, Calm, ring_means

_MIDDLE = (RADIUS > 1.5) & (RADIUS < 5.5)
_QUANTILES = np.array([0.05, 0.5])  # the upper half holds the scene's edges, with or without noise
_FLATNESS = (2 / np.pi) ** 0.5  # the mean magnitude of a standard normal value
_PER_SHAPE = 30  # brings differences of flatness to about 1, as the other statistics are
_TINY = 1e-20


def _ranks(values: Floats) -> Floats:
    return np.argsort(np.argsort(values)) / len(values)


def _excess_spread(powers: Floats) -> float:
    """The log ratio of the median energy of these coefficients to a low quantile, less that of chi-squared."""
    from scipy.special import gammaincinv

    low, median = np.quantile(powers.mean(axis=1) + 1e-9, _QUANTILES) / gammaincinv(powers.shape[1] / 2, _QUANTILES)
    return float(np.log(median / low))


def _unit_pixels(coefficients: Floats) -> Floats:
    """Each block's pixels, with a mean square of 1."""
    pixels = product(coefficients, ATOMS)
    return pixels / (np.sqrt(np.mean(pixels**2, axis=1, keepdims=True)) + _TINY)


def _peakedness(pixels: Floats, count: int) -> float:
    """How far the mean magnitude falls short of that of a Gaussian band of `count` coefficients, scaled likewise."""
    return float(_FLATNESS * (1 + 0.25 / count) - abs(pixels).mean())


def _directedness(powers: Floats) -> float:
    """The excess variance of the balance between the two axes' energies, which for noise follows a beta law."""
    halves = _MIDDLE & (ACROSS > DOWN), _MIDDLE & (ACROSS < DOWN)
    across, down = (powers[:, half].sum(axis=1) for half in halves)
    return float(np.mean(((across - down) / (across + down + _TINY)) ** 2) * (halves[0].sum() + 1) - 1)


def departures(blocks: Blocks, groups: NDArray[np.intp], calm: Calm) -> Floats:
    """Statistics that are near 0 for noise, most of them as logs that level off at their sampling error."""
    sigmas = np.sqrt(calm.floor.variances[groups, None] * calm.spectrum) / blocks.unit
    white = (blocks.coefficients / sigmas).astype(np.float32)
    powers, middle = white**2, _unit_pixels(white * _MIDDLE)
    # A white Gaussian vector's direction is independent of its length, so picking the weaker half biases nothing.
    ranks, weaker = _ranks(powers[:, _MIDDLE].sum(axis=1)), _ranks(powers.sum(axis=1)) < 0.5
    quiet = ranks < 0.5
    statistics, errors = np.transpose(
        [
            (_excess_spread(powers[:, RINGS == 0]), 1),
            (_excess_spread(powers[:, RINGS <= 1]), 1),
            (_directedness(powers[quiet]), 3),
            (_peakedness(_unit_pixels(white[weaker]), len(RADIUS)), 0.05),
            (abs(np.mean(middle[quiet] * abs(middle[quiet]))), 0.1),
            (np.corrcoef(ranks, _ranks(blocks.roughness))[0, 1], 1),
            (ring_means(calm.growth)[0], 0.5),
        ]
    )
    logs = np.log(np.maximum(statistics, 0) + errors * (blocks.overlap / len(blocks)) ** 0.5)
    tails = np.tanh(_PER_SHAPE * _peakedness(middle, _MIDDLE.sum()))
    two_valued = _PER_SHAPE * (np.median(blocks.flatness) - _FLATNESS)  # stripes and cells have lighter tails
    return np.append(logs, [tails, two_valued])
