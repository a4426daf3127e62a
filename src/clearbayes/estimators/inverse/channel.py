"""What all tiles of one channel share, and the iterations that each of them runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np

from clearbayes.blur_estimation.hypotheses import Blur
from clearbayes.core.errors import InputError
from clearbayes.core.filters import fill_missing
from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators.any_prior import Builder
from clearbayes.estimators.inverse.data_terms import ColourNoise, NoisyData
from clearbayes.estimators.inverse.difficulty import Difficulty
from clearbayes.estimators.inverse.rounds import RoundPriors, contrast_of
from clearbayes.estimators.inverse.schedules import Schedule
from clearbayes.estimators.inverse.splitting import DataTerm, Denoise, alternating_directions, plug_and_play
from clearbayes.estimators.law_plan import per_colour
from clearbayes.estimators.solving import Solution
from clearbayes.noise import Gaussian, NoiseLaw
from clearbayes.noise.clipping import Limits
from clearbayes.noise.outliers import replace_outliers
from clearbayes.noise_estimation.fit_law import with_inlier_noise
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.base import Operator

LARGEST_MISFIT = 2**0.5
"""At this size over the noise's, a residual holds as much unexplained signal as noise."""
_LEAST_NOISE = 1e-3  # of the contrast: no model of an instrument is more exact than this
_LEAST_DEVIATION = 0.15  # of the typical one: where an estimate is dark, its noise is too uncertain to lean on
_NOISE_TOLERANCE = 1.3  # in variance; a spectrum measures the noise no better
_ERROR_RIDGE = 2.0
_ROUNDS = 0.8, 1.0, 1.5  # by preset
_MOST_ADMM_ROUNDS = 300
_EASY = Difficulty()


@dataclass(frozen=True, eq=False)
class Settings:
    """The user's choices for one solve.

    Parameters
    ----------
    prior : callable, optional
        Builds the prior; by default each problem has its own.
    effort : int
        The preset's rank.
    fill : bool
        Missing pixels come back filled, not as NaN.
    start : ndarray, optional
        The first estimate, in the result's layout.
    iterations : int, optional
        Rounds, in place of the schedule's.
    blurs : sequence of Blur
        For each channel, what the image shows of its noise and of its PSF's error.
    """

    prior: Builder | None = None
    effort: int = 1
    uncertainty: bool = False
    workers: int | None = None
    fill: bool = False
    start: Any = None
    iterations: int | None = None
    blurs: Sequence[Blur] = ()

    def __post_init__(self) -> None:
        if self.iterations is not None and not (isinstance(self.iterations, Integral) and self.iterations > 0):
            raise InputError(f"iterations is {self.iterations!r}; pass a whole number of 1 or more.")


def colour_noise(law: NoiseLaw, known: Floats, contrast: float) -> ColourNoise:
    """One colour's noise, from the values that are `known` in a survey."""
    known = known if known.size else np.zeros(1)
    sigma = float(np.sqrt(np.mean(law.deviation(known[::7].astype(np.float64)) ** 2)))
    return noise_of(law, sigma, contrast, Limits.of(known).high)


def noise_of(law: NoiseLaw, sigma: float, contrast: float, ceiling: float = np.inf) -> ColourNoise:
    """The noise of values of this `contrast`, under a law whose typical standard deviation there is `sigma`."""
    if not np.isfinite(sigma):
        raise InputError(f"{law} has no finite variance; derive such a law from clearbayes.noise.HeavyTailed.")
    least = max(_LEAST_DEVIATION * sigma, _LEAST_NOISE * contrast) or _LEAST_NOISE
    return ColourNoise(law, max(sigma, least), least, ceiling)


def with_blur_error(noise: ColourNoise, known: Floats, blur: Blur, colours: int) -> ColourNoise:
    """The noise with the PSF's error added, and with any noise that the spectrum shows and the law lacks."""
    plain = not (noise.law.has_outliers or noise.law.signal_dependent or noise.law.spectrum is not None)
    # The blur was judged on the mean of the colours, and each is solved as if its noise were independent.
    extra = colours * blur.error + plain * max(colours * blur.noise - _NOISE_TOLERANCE * noise.sigma**2, 0)
    if not (extra and known.size):
        return noise
    calmest = float(noise.deviation(np.quantile(known[::7], [0.02]).astype(np.float64))[0])
    least = (min(calmest, noise.sigma) ** 2 + extra) ** 0.5
    sigma = (noise.sigma**2 + extra) ** 0.5
    # Error maps draw their noise from the law, so where it can, that holds the whole.
    law = Gaussian(sigma) if plain else noise.law
    # Where the transfer function is no larger than its own error, inverting it makes ripples that no denoiser removes.
    return replace(noise, law=law, sigma=sigma, least=least, least_ridge=_ERROR_RIDGE * blur.transfer_error)


def judged(found: Solution, data: DataTerm) -> Solution:
    """A solution has converged only if it also explains the data as well as their noise allows."""
    misfit = data.misfit(found.image)
    return replace(found, converged=bool(found.converged and misfit <= LARGEST_MISFIT), misfit=misfit)


def verdict_notes(converged: bool | None, misfit: float | None) -> list[str]:
    """What the user must be told of a solver's verdict."""
    if misfit is not None and misfit > LARGEST_MISFIT:
        return [f"did not converge: the residual is {misfit:.1f} times the noise; check the model, noise and prior"]
    return ["did not converge: the estimate was still moving"] if converged is not None and not converged else []


@dataclass(frozen=True, eq=False)
class Channel:
    """One channel's noise by colour, its `contrast` in the units of x, and its priors.

    `gain` is the observed units per unit of x.
    """

    noises: Sequence[ColourNoise]
    contrast: float
    priors: RoundPriors
    settings: Settings
    gain: float = 1.0

    @classmethod
    def fit(cls, survey: Survey, law: NoiseLaw, extent: tuple[int, ...], settings: Settings, gain: float) -> "Channel":
        """Measure a survey of the observation, for a result of (planes, rows, columns) `extent`."""
        laws = [law.channel(index) for index in range(len(survey.values))]
        for colour_law, values, valid in zip(laws, survey.values, survey.valid, strict=True):
            colour_law.check(values[valid])
        laws = list(map(with_inlier_noise, laws, survey.values, survey.valid))
        if any(colour_law.has_outliers for colour_law in laws):
            survey = replace(
                survey, values=per_colour(replace_outliers, laws, fill_missing(survey.values, survey.valid))
            )
        contrast = contrast_of(survey)
        knowns = [values[valid] for values, valid in zip(survey.values, survey.valid, strict=True)]
        noises = [colour_noise(colour_law, known, contrast) for colour_law, known in zip(laws, knowns, strict=True)]
        if settings.blurs:
            noises = [
                with_blur_error(*pair, settings.blurs[survey.channel], len(laws))
                for pair in zip(noises, knowns, strict=True)
            ]
        priors = RoundPriors.fit(survey, extent, settings.effort, settings.prior)
        return cls(noises, contrast / gain, priors, settings, gain)

    @property
    def noiseless(self) -> bool:
        """Whether the data are taken as exact."""
        return all(noise.law == Gaussian(0) for noise in self.noises)

    @property
    def has_outliers(self) -> bool:
        """Whether any colour's law has."""
        return any(noise.law.has_outliers for noise in self.noises)

    @property
    def sigma(self) -> float:
        """The typical noise, in the units of x."""
        return float(np.mean([noise.sigma for noise in self.noises])) / self.gain

    def data(self, operator: Operator, observed: Floats, weights: Floats) -> NoisyData:
        """The likelihood of one tile."""
        return NoisyData(ObservationModel(operator), self.noises, observed, weights, self.gain)

    def iterate(
        self,
        data: DataTerm,
        start: Floats,
        schedule: Schedule,
        difficulty: Difficulty = _EASY,
        *,
        exact: bool = False,
        adapt: Callable[[RoundPriors], Denoise] = lambda priors: priors,
    ) -> Solution:
        """Solve from `start`, and test the residual. `adapt` fits the priors to the form of x.

        For `exact` data, the schedule ends at its own lowest level, whatever the noise.
        """
        priors, iterations = self.priors.for_one_solve(), self.settings.iterations
        if priors.final.proximal:
            found = alternating_directions(data, adapt(priors), start, iterations or _MOST_ADMM_ROUNDS, self.contrast)
            return judged(found, data)
        schedule, learned = priors.planned(schedule, self.contrast)
        first, last = schedule.span(self.contrast, 0.0 if exact else self.sigma, difficulty)
        if not last:
            return judged(Solution(start), data)
        rounds = iterations or ceil(schedule.rounds_over(first, last, difficulty) * _ROUNDS[self.settings.effort])
        denoise = adapt(priors.ending_with(round(rounds * schedule.final_share)))
        levels = np.geomspace(last, first, rounds)[::-1].tolist()
        return judged(plug_and_play(data, denoise, start, schedule, levels, self.contrast, learned), data)
