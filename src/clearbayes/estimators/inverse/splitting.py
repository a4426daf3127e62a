"""Two ways of taking turns between the data and the prior."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.schedules import Schedule
from clearbayes.estimators.learned.solving import LearnedRound
from clearbayes.estimators.solving import Solution

Denoise = Callable[[Floats, Floats | float, int], Floats]
"""``denoise(x, sigma, rounds_left)`` removes white noise of that sigma, a number or a map."""
_SETTLED = 0.1  # of the contrast
_WANDERING = 0.25  # of the last level, which alone moves a noisy estimate by about half as much
_TOLERANCE = 1e-3  # of the contrast


class DataTerm(Protocol):
    """The likelihood's side of a round."""

    def scale(self, x: Floats) -> Floats | float:
        """How the noise varies over the image, as multiples of its typical level."""

    def step(self, x: Floats, precision: Floats | float, guess: Floats) -> Floats:
        """The u that maximises ``log p(y | u) - sum(precision * (u - x)**2) / 2``, found from `guess`."""

    def misfit(self, x: Floats) -> float:
        """The size of the residual that x leaves, over that of the noise."""


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def plug_and_play(
    data: DataTerm,
    denoise: Denoise,
    start: Floats,
    schedule: Schedule,
    levels: list[float],
    contrast: float,
    learned: LearnedRound | None = None,
) -> Solution:
    """Half-quadratic splitting, with a denoiser at each of these falling `levels`, in the units of x.

    A `learned` round follows at the last level.
    """
    x = before = start
    for done, level in enumerate(levels):
        sigmas, ahead = level * data.scale(x), x + schedule.momentum * (x - before)
        fitted = data.step(ahead, schedule.prior_weight / sigmas**2, ahead)
        x, before = denoise(fitted, sigmas, len(levels) - done), x
    if learned is not None:
        x, before = learned(data.step(x, schedule.prior_weight / sigmas**2, x), x, sigmas), x
    settled = _rms(x - before) <= _SETTLED * max(contrast, float(x.std())) + _WANDERING * levels[-1]
    precision = schedule.final_weight / sigmas**2 + (schedule.most_restored * contrast if contrast else np.inf) ** -2
    return Solution(data.step(x, precision, x), settled, len(levels) + bool(learned))


def alternating_directions(data: DataTerm, denoise: Denoise, start: Floats, most: int, contrast: float) -> Solution:
    """The posterior's mode by ADMM, if `denoise` is the prior's proximal map.

    Any level leads to the same mode. It is moved until the two estimates differ about as much as they
    change, which is where they get there fastest.
    """
    x, dual, level = start, np.zeros_like(start), (contrast or 1) / 4
    for done in range(1, most + 1):
        fitted = data.step(x - dual, level**-2, x)
        x, before = denoise(fitted + dual, level, 1), x
        dual += fitted - x
        gap, change = _rms(fitted - x), _rms(x - before)
        # A slow change means little while it is as large as the prior's whole force.
        if max(gap, change) <= _TOLERANCE * min(contrast or np.inf, 10 * _rms(dual) or np.inf):
            return Solution(fitted, True, done)
        factor = 0.5 if gap > 3 * change else 2.0 if change > 3 * gap else 1.0
        level, dual = level * factor**0.5, dual * factor
    return Solution(fitted, False, most)
