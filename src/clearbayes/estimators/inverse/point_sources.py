"""Deblurring bright point sources on a dark background, such as stars or beads.

A quadratic data term causes ringing around a source that stands thousands of sigmas high, and a denoiser takes
the rings for signal. Here the light above the background stays positive, and each data step keeps its flux.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.survey import Survey
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse import schedules
from clearbayes.estimators.inverse.channel import Channel
from clearbayes.estimators.inverse.data_terms import NoisyData
from clearbayes.estimators.inverse.problem import Observed, Problem, inside_of
from clearbayes.estimators.solving import Solution

_STEPS = 12
_ASYMMETRY = 25  # the height above the median, over the depth below it
_BRIGHT = 400, 60  # that height in sigmas, for wide and for compact sources; fainter ones do better without this
_MODEL_ERROR_HEIGHT = 30.0  # sigmas at which a source's error, from its photons or its PSF, equals the background's
_WINDOW = 41


@dataclass(frozen=True, eq=False)
class _AboveBackground:
    """The data term for the light above `background`. `sigmas` are each colour's noise on that background."""

    data: NoisyData
    background: Floats
    sigmas: list[float]

    @classmethod
    def of(cls, data: NoisyData, reach: tuple[int, ...]) -> "_AboveBackground":
        """The background is a smooth lower envelope, over windows wider than a PSF of the shape `reach`."""
        from scipy.ndimage import minimum_filter

        window = 1, 2 * reach[0] - 1, *(max(2 * side + 1, _WINDOW) for side in reach[1:])
        background = regional_mean(minimum_filter(smooth(smooth(data.observed)), window), 3)
        sigmas = [
            float(np.mean(noise.deviation(colour))) for noise, colour in zip(data.noises, background, strict=True)
        ]
        for colour, sigma, noise in zip(background, sigmas, data.noises, strict=True):
            np.maximum(colour - 2 * sigma, noise.law.least_clean, out=colour)
        return cls(data, background, sigmas)

    def _variance(self, colour: int, light: Floats) -> Floats:
        light = np.maximum(light, 0)
        level = light + float(self.background[colour].mean())
        return self.data.noises[colour].deviation(level) ** 2 + self.sigmas[colour] / _MODEL_ERROR_HEIGHT * light

    def scale(self, x: Floats) -> Floats:
        ratios = [
            self._variance(at, smooth(smooth(x[at]))) / noise.sigma**2 for at, noise in enumerate(self.data.noises)
        ]
        return np.sqrt(np.mean(ratios, axis=0)).astype(x.dtype)

    def misfit(self, x: Floats) -> float:
        blurred = np.array([self.data.model.noiseless(colour) for colour in x])
        return self.data.misfit_of(blurred + self.background)

    def step(self, x: Floats, precision: Floats | float, guess: Floats) -> Floats:
        """Accelerated Richardson-Lucy steps, each held near x."""
        return np.array([self._step(index, colour, precision) for index, colour in enumerate(x)])

    def _step(self, colour: int, start: Floats, precision: Floats | float) -> Floats:
        data, unit = self.data, self.sigmas[colour]
        operator: Any = data.model.operator
        seen = np.maximum(data.observed[colour] - self.background[colour], 0) / unit
        weights, saturated = np.minimum(data.counts[colour], 1), data.observed[colour] >= data.noises[colour].ceiling
        covered, start = operator.adjoint(np.ones_like(seen)), start / unit
        x = before = np.maximum(start, 0.05)
        for step in range(_STEPS):
            ahead, before = x * np.clip(x / before, 0.5, 2) ** (step / (step + 3)), x
            gaps = seen / np.maximum(operator(ahead), 1e-3) - 1
            ratios = 1 + weights * np.where(saturated, np.maximum(gaps, 0), gaps)
            counted = ahead * np.maximum(operator.adjoint(ratios), 0)
            ridge = precision * self._variance(colour, ahead * unit) / np.maximum(ahead, 0.05)
            # The positive root of ridge * x**2 + slope * x = counted, in the form that keeps its digits.
            slope = covered - ridge * start
            reach = np.sqrt(slope**2 + 4 * ridge * counted) + abs(slope)
            root = np.where(slope > 0, 2 * counted / (reach + 1e-20), reach / (2 * ridge))
            x = np.maximum(root, 0.01).astype(seen.dtype)
        return x * unit


class PointSources(Problem):
    """Deblurs only the light above a smooth background."""

    note = "found point sources on a dark background, and kept the result above it"

    @staticmethod
    def suits(channel: Channel, survey: Survey) -> bool:
        """Whether the image reaches far above its usual level and hardly below it, and not because of outliers."""
        known, keeps_flux = survey.valid.all(axis=0), np.isclose(channel.gain, 1)
        if not (known.any() and keeps_flux and channel.priors.final.halo) or channel.has_outliers:
            return False
        grey = np.where(known, survey.values, 0).mean(axis=0)
        low, usual, high = np.quantile(thinned(grey[known], 50_000), [0.01, 0.5, 0.99])
        height = smooth(np.where(known, grey, usual)).max() - usual
        is_compact = high - usual < 0.2 * height
        return bool(height > max(_ASYMMETRY * (usual - low), _BRIGHT[int(is_compact)] * channel.sigma))

    def stopband_misfit(self, survey: Survey) -> float:
        """A few bright points have no power-law spectrum to test against."""
        return 0.0

    def solve(self, observed: Observed) -> Solution:
        """The estimate of one tile."""
        operator, margins = self.geometry(observed.values)
        data = _AboveBackground.of(
            self.channel.data(operator, observed.values, observed.weights), self.stencil.psf.shape
        )
        start = (observed.values if observed.start is None else observed.start) - data.background
        found = self.channel.iterate(data, np.pad(start, margins, "edge"), schedules.POINT_SOURCES)
        return replace(found, image=found.image[inside_of(start.shape, margins)] + data.background)
