"""Whether a floor that falls with frequency is correlated noise, or the picture's texture.

The two can have the same spectrum. But noise is as strong in middling blocks as in calm ones, and has one spectrum at
every intensity. Divided by that, it gives each block independent standard normal coefficients: a band's energy is
spread as chi-squared, and its pixels have no heavy tails or direction. A texture is made of edges and grains of many
strengths, and seldom passes all of these tests. A logistic model weighs them.
"""

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.noise_estimation import calibration
from clearbayes.noise_estimation.blocks import ACROSS, DOWN, FLATNESS, RADIUS, Blocks, coarser
from clearbayes.noise_estimation.calm import RINGS, Calm, ring_means
from clearbayes.noise_estimation.fit_level import level_bins
from clearbayes.noise_estimation.floor import fit_floor

VOUCHED = 1.5
"""The log odds of correlation where something else shows that the floor is no texture."""
DOUBTFUL = -1.25, 0.5
"""Between these log odds, ever more of a floor's colour counts as noise. So a small change cannot flip the result."""

_BLOCKS = 1200
_LEVELS = 4
_STRIPED = 2.3  # the log ratio of the powers along the two axes, past which the floor is a pattern of stripes
_FLAT = 1.15  # a floor that falls by less than this, from middle to high frequencies, is white
_MIDDLE = (RADIUS > 1.5) & (RADIUS < 5.5)
_QUANTILES = np.array([0.05, 0.5])  # the upper half holds the scene's edges, with or without noise
_PER_SHAPE = 30  # brings differences of flatness to about 1, as the other statistics are
_TINY = 1e-20

Scale = tuple[Blocks, NDArray[np.intp], Calm]
"""Blocks, their groups by intensity, and their floor. A level that follows the intensity is thus no sign of texture."""


def _scale(planes: Floats, levels: Floats | None = None) -> Scale | None:
    if (blocks := Blocks.of(planes, _BLOCKS)) is None:
        return None
    groups = level_bins(blocks.means if levels is None else levels[blocks.places], _LEVELS)
    return blocks, groups, Calm.of(blocks, groups)


def _whitened(blocks: Blocks, groups: NDArray[np.intp], calm: Calm) -> Blocks:
    return blocks.divided(np.sqrt(calm.floor.variances[groups, None] * calm.spectrum) / blocks.unit)


def _above_error(statistic: Floats | float, blocks: Blocks, error: float = 1.0) -> float:
    """The log of a statistic that is near 0 for noise. It levels off at the sampling error."""
    return float(np.log(np.maximum(statistic, 0) + error * blocks.error))


def _weaker_half(powers: Floats) -> NDArray[np.bool_]:
    """A white Gaussian vector's direction is independent of its length, so picking these blocks biases nothing."""
    return (energies := powers.sum(axis=1)) <= np.median(energies)


def _excess_spread(powers: Floats) -> float:
    """The log ratio of the median energy of these coefficients to a low quantile, less that of chi-squared."""
    from scipy.special import gammaincinv

    low, median = np.quantile(powers.mean(axis=1) + 1e-9, _QUANTILES) / gammaincinv(powers.shape[1] / 2, _QUANTILES)
    return float(np.log(median / low))


def _directedness(powers: Floats) -> float:
    """The excess variance of the balance between the two axes' energies, which for noise follows a beta law."""
    halves = _MIDDLE & (ACROSS > DOWN), _MIDDLE & (ACROSS < DOWN)
    across, down = (powers[:, half].sum(axis=1) for half in halves)
    return float(np.mean(((across - down) / (across + down + _TINY)) ** 2) * (halves[0].sum() + 1) - 1)


def _signs_of_growth(blocks: Blocks, groups: NDArray[np.intp], calm: Calm) -> list[float] | None:
    """The floor's shape, and how it grows from calm blocks to middling ones; None if it is flat or striped."""
    powers = ring_means(calm.spectrum)
    slant = abs(np.log(calm.spectrum[ACROSS > DOWN].mean() / calm.spectrum[ACROSS < DOWN].mean()))
    # In a small sample, white noise can fall by two standard errors, and it passes every other test.
    if powers[1] < max(_FLAT, np.exp(2 * blocks.error)) * powers[-1] or slant > _STRIPED:
        return None
    excess = np.mean(np.log(calm.floor.variances / fit_floor(blocks, groups, steps=4).variances))
    coloured = np.maximum(1 - min(np.exp(-excess), powers[-1]) / powers[:-1], 0.01)
    # How much the coloured part of each ring grows: hardly at all if it is noise, and by half or more if texture.
    growths = np.maximum(np.expm1(ring_means(calm.growth)), 0) + 2 * blocks.error / np.bincount(RINGS) ** 0.5
    logs = np.log(np.minimum(growths[:-1] / coloured, 5))
    low, high = np.clip(np.log(powers[:2] / powers[[1, 3]]), 0.02, 4)
    contrast = np.tanh(np.log1p(blocks.means.var() / calm.floor.variances[groups].mean()))
    return [logs[0], logs.min(), np.log(blocks.error), low, np.log(high), np.log(slant + 0.05), contrast]


def _departures(fine: Scale, coarse: Scale) -> list[float]:
    """How far the blocks of two scales are from stationary Gaussian noise."""
    (blocks, groups, calm), white, coarse_white = fine, _whitened(*fine), _whitened(*coarse)
    floor, coarse_powers = fit_floor(white, steps=3), ring_means(coarse[2].spectrum)
    by_level = [ring_means(calm.floor.clearness[groups == at] @ white.powers[groups == at]) for at in set(groups)]
    logs = np.log(np.add(by_level, _TINY))
    squares = (gaps := (blocks.pixels - blocks.means[:, None]) / blocks.unit) ** 2
    second, third, fourth = (power.mean(axis=1) for power in (squares + _TINY, squares * gaps, squares**2))
    return [
        *(_above_error(np.std(logs[:, ring] - logs[:, -1]), blocks) for ring in (0, 1)),
        _above_error(_excess_spread(white.powers[:, RINGS <= 1]), blocks),
        _above_error(_directedness(white.powers[_weaker_half(white.powers[:, _MIDDLE])]), blocks, 3),
        _above_error(np.log(white.unit**2 / floor.variances[0]), blocks),
        floor.clearness.mean(),
        np.tanh(_PER_SHAPE * white.peakedness(_MIDDLE).mean()),
        # Stripes, cells and print have lighter tails than noise.
        _PER_SHAPE * (np.median(blocks.flatness) - FLATNESS),
        np.clip(np.median(fourth / second**2 - 3 - third**2 / second**3), -2, 1),
        _above_error(_excess_spread(coarse_white.powers[:, RINGS == 0]), coarse_white),
        _above_error(coarse_white.peakedness(RADIUS > 0)[_weaker_half(coarse_white.powers)].mean(), coarse_white, 0.05),
        np.clip(np.log(coarse_powers[1] / coarse_powers[2]), -0.3, 3),
    ]


def evidence_of(components: Floats) -> Floats | None:
    """What the odds are linear in; None if the floor is flat or striped, or cannot be measured.

    Of several components, the last has the least texture. The first then adds the odds that it would have alone.
    """
    ends = sorted({0, len(components) - 1})
    scales = thread_map(lambda at: _scale(components[at], components[0] if at else None), ends)
    signs: list[float] = []
    for scale in scales:
        if scale is None or (found := _signs_of_growth(*scale)) is None:
            return None
        signs += found
    assert scales[0] is not None
    alone = np.array(
        [1, *signs[: len(signs) // len(ends)], *_departures(scales[0], _scale(coarser(components[0])) or scales[0])]
    )
    return alone if len(ends) == 1 else np.array([1, *signs, alone @ calibration.CALIBRATION.grey])


def odds_from_pairs(planes: Floats) -> float:
    """What it adds to the log odds that the floor is measured on the differences of these pairs of planes.

    A still scene cancels there. A moving one does not, but its low frequencies are still far weaker than in the sums.
    """
    powers = []
    for sign in -1, 1:
        if (blocks := Blocks.of(planes[::2] + sign * planes[1::2], _BLOCKS // 4)) is None:
            return VOUCHED
        powers.append(np.median(blocks.powers[:, RINGS == 0]) * blocks.unit**2)
    return float(VOUCHED * (1 + 3 * min(powers[0] / (powers[1] or 1), 1)))


def correlated_share(components: Floats, prior: float = 0.0) -> float:
    """How much of what stands over the white floor is to count as noise, allowing for the harm of a wrong yes.

    `prior` is added to the log odds.
    """
    if (evidence := evidence_of(components)) is None:
        return 0.0
    fitted = calibration.CALIBRATION
    odds = evidence @ (fitted.grey if len(components) == 1 else fitted.colour) + prior
    return float(np.interp(odds, DOUBTFUL, (0, 1))) if np.isfinite(odds) else 0.0
