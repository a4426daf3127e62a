"""Whether a floor that falls with frequency is correlated noise, or the picture's texture.

The two can have the same spectrum. But noise is as strong in middling blocks as in calm ones. Divided by its spectrum,
it gives each block independent standard normal coefficients: a band's energy is spread as chi-squared and tells nothing
of the next band's, and its pixels have no heavy tails or direction. A texture is made of edges and grains of many
strengths, and seldom passes all of these tests. They are made on two scales, and a logistic regression weighs them.
"""

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.noise_estimation import calibration
from clearbayes.noise_estimation.blocks import ACROSS, DOWN, RADIUS, Blocks, coarser, product
from clearbayes.noise_estimation.calm import RING_MEANS, RINGS, Calm, growths
from clearbayes.noise_estimation.points import level_bins

VOUCHED = 4.0
"""The log odds of correlation where something else shows that the floor is no texture."""
DOUBTFUL = -1.0, 1.0
"""Between these log odds, ever more of a floor's colour counts as noise. So a small change cannot flip the result."""

_GREY_CAUTION = 0.5  # in grey, false alarms are four times as common as in colour at the same odds
_BLOCKS = 1200
_LEVELS = 4
_FLAT = 1.15  # a floor that falls by less than this, from middle to high frequencies, is white
_MIDDLE = (RADIUS > 1.5) & (RADIUS < 5.5)
_ACROSS, _DOWN = _MIDDLE & (ACROSS > DOWN), _MIDDLE & (ACROSS < DOWN)
_RANKS = 0, 0.05, 0.22, 0.5, 0.8, 1  # from the calmest blocks to the busiest
_LIGHT_TAILS, _FLATTER = 2.15, 0.83  # blocks of correlated noise stay on the other side of these
_TINY = 1e-10

Scale = tuple[Blocks, NDArray[np.intp], Calm]
"""Blocks, their groups by intensity, and their floor. A level that follows the intensity is thus no sign of texture."""


def _scale(planes: Floats, levels: Floats) -> Scale | None:
    if (blocks := Blocks.of(planes, _BLOCKS)) is None:
        return None
    groups = level_bins(blocks.means_of(levels), _LEVELS)
    return blocks, groups, Calm.of(blocks, groups)


def _is_flat(blocks: Blocks, calm: Calm) -> bool:
    """In a small sample, white noise can fall by two standard errors, and it passes every other test."""
    powers = calm.spectrum @ RING_MEANS
    return bool(powers[1] < max(_FLAT, np.exp(2 * blocks.error)) * powers[-1])


def _signs(blocks: Blocks, groups: NDArray[np.intp], calm: Calm) -> Floats:
    """The floor's shape, and how far the blocks are from stationary Gaussian noise of that spectrum."""
    white = blocks.divided(np.sqrt(calm.variances[groups, None] * calm.spectrum) / blocks.unit)
    powers = white.powers + np.float32(_TINY)
    energies = np.log(product(powers, RING_MEANS))
    ranks = np.argsort(np.argsort(energies, axis=0), axis=0)
    # A white Gaussian vector's direction is independent of its length, so picking these blocks biases nothing.
    weaker = (totals := powers[:, _MIDDLE].sum(axis=1)) <= np.median(totals)
    across, down = (powers[weaker][:, half].sum(axis=1) for half in (_ACROSS, _DOWN))
    squares = (gaps := (blocks.pixels - blocks.means[:, None]) / blocks.unit) ** 2
    second, third, fourth = (power.mean(axis=1) for power in (squares + _TINY, squares * gaps, squares**2))
    tails, flatness = np.median(fourth / second**2 - third**2 / second**3), np.median(blocks.flatness)
    shape, growth = np.log(calm.spectrum @ RING_MEANS), growths(powers, _RANKS)
    near_zero = [  # for noise; their logs level off at the sampling error
        abs(np.log(calm.spectrum[_ACROSS].mean() / calm.spectrum[_DOWN].mean())),
        np.log(calm.variances).std(),
        np.mean(((across - down) / (across + down)) ** 2) * (_ACROSS.sum() + 1) - 1,
        abs(white.skews.mean()),
        *(growth[2] - growth[1]),
        *-np.diff(shape),
    ]
    return np.concatenate(
        [
            np.log(np.maximum(near_zero, 0) + 2 * blocks.error),
            np.log(np.diff(np.quantile(energies, [0.03, 0.2, 0.5], axis=0), axis=0).ravel() + 0.02),
            growth.ravel(),
            shape,
            np.diagonal(np.corrcoef(ranks.T), 1),
            [np.log(calm.variances[groups].mean()), np.log(blocks.skews.std() + _TINY), np.log(blocks.error)],
            [white.peakedness(_MIDDLE)[weaker].mean(), flatness],
            # Edges give heavier tails than noise has, and print or cells lighter ones, so each side has its weight.
            [tails, min(tails, _LIGHT_TAILS), max(flatness, _FLATTER)],
        ]
    )


def evidence_of(components: Floats) -> Floats | None:
    """The signs of the first and last component, on two scales; None if a floor is flat or cannot be measured.

    Of several components the last has the least texture, and the first tells each block's intensity.
    """
    ends = components[sorted({0, len(components) - 1})]

    def signs_of(planes: Floats) -> Floats | None:
        fine = _scale(planes, ends[0])
        if fine is None or _is_flat(fine[0], fine[2]):
            return None
        return np.append(_signs(*fine), _signs(*_scale(coarser(planes), coarser(ends[0])) or fine))

    signs = [part for part in thread_map(signs_of, ends) if part is not None]
    return np.concatenate(signs) if len(signs) == len(ends) else None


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
    regression, caution = (fitted.grey, _GREY_CAUTION) if len(components) == 1 else (fitted.colour, 0)
    odds = calibration.log_odds(evidence, regression) + prior - caution
    return float(np.interp(odds, DOUBTFUL, (0, 1))) if np.isfinite(odds) else 0.0
