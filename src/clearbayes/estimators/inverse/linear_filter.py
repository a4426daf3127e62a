"""Deblurring by one Wiener filter, under a power-law spectrum that is fitted to the image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.problem import Observed, Problem
from clearbayes.estimators.solving import Solution
from clearbayes.estimators.wiener import middle_window, wiener
from clearbayes.noise import Gaussian, NoiseLaw
from clearbayes.noise.per_channel import join_channels
from clearbayes.priors.power_law import PowerLaw


def _spectral_fits(survey: Survey, psf: Floats, powers: list[Any]) -> list[tuple[PowerLaw, Any]]:
    """Fit each colour on one window. A volume's windows are planes, so the blur across planes counts as signal."""
    windows = map(middle_window, survey.values, survey.valid)
    return [
        PowerLaw.fit_observation(window, power, psf.sum(axis=0)) for window, power in zip(windows, powers, strict=True)
    ]


def spectral_law(survey: Survey, psf: Floats) -> NoiseLaw:
    """The white noise that is fitted together with the spectrum."""
    return join_channels(
        [Gaussian(power**0.5) for _, power in _spectral_fits(survey, psf, [None] * len(survey.values))]
    )


@dataclass(frozen=True, eq=False)
class WienerFiltering(Problem):
    """One filter for each colour, from its entry of `spectra`."""

    spectra: list[PowerLaw]

    @classmethod
    def fit(cls, problem: Problem, survey: Survey) -> Problem:
        """In place of the general `problem`."""
        fits = _spectral_fits(survey, problem.stencil.psf, [noise.sigma**2 for noise in problem.channel.noises])
        return cls(*problem.parts, [spectrum for spectrum, _ in fits])

    def spectrum(self, colour: int, window: Floats, noise_power: float) -> PowerLaw:
        """It is already fitted."""
        return self.spectra[colour]

    def solve(self, observed: Observed) -> Solution:
        """The estimate of one tile."""
        psf, parts = self.stencil.psf, zip(observed.values, self.spectra, self.channel.noises, strict=True)
        if len(psf) > 1:
            return Solution(np.array([wiener(colour, prior, noise.sigma**2, psf) for colour, prior, noise in parts]))
        return Solution(
            np.array(
                [[wiener(plane, prior, noise.sigma**2, psf[0]) for plane in colour] for colour, prior, noise in parts]
            )
        )
