"""Photon counts, alone or through a sensor."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.filters import halve
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.noise.averages import mean
from clearbayes.noise.clipping import Limits
from clearbayes.noise.law import Stabilisable, describe, normal_log_density, refuse_negative

DEEPEST_READ = 6.25
"""In photons: no read noise takes five of its sigmas further than this under the level where the variance vanishes."""

_DARK = 0.1  # photons: an estimate of zero must not promise zero variance


class _Counting(Stabilisable):
    """``y = gain * Poisson((x - offset) / gain) + offset + sigma * n``."""

    gain: float
    sigma: float
    offset: float

    @property
    def _read_variance(self) -> float:
        return (self.sigma / self.gain) ** 2

    def _photons(self, values: Floats) -> Floats:
        return (values - self.offset) / self.gain

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        rounding = np.finfo(np.float32).eps * abs(self.offset)  # an image may have been clipped in float32
        refuse_negative(clean - self.offset + rounding, "light", "Clip the clean image at the offset first.")
        counts = rng.poisson(np.maximum(self._photons(clean), 0))
        return self.gain * counts + rng.normal(self.offset, self.sigma, clean.shape)

    def _log_terms(self, observed: Floats, clean: Floats) -> tuple[Floats, Floats]:
        """Counts k on a last axis, and ``log(Poisson(k; x) N(y - k))`` in photons, for all k that matter."""
        from scipy.special import gammaln, xlogy

        y, x, read = self._photons(observed)[..., None], self._photons(clean)[..., None], self._read_variance
        counts, stride = y, np.ones(1)
        if read > 0:
            mode = np.maximum(y, 0)
            for _ in range(8):  # Newton's method for the most likely count
                slope = np.log(np.maximum(x, 1e-300) / (mode + 0.5)) + (y - mode) / read
                mode = np.maximum(mode + slope / (1 / (mode + 0.5) + 1 / read), mode / 8)
            stride = np.maximum(np.floor(0.7 / np.sqrt(1 / (mode + 0.5) + 1 / read)), 1)
            counts = np.round(mode) + stride * np.arange(-24, 25)
        with np.errstate(invalid="ignore"):
            terms = np.where((counts >= 0) & (x >= 0), xlogy(counts, x) - x - gammaln(counts + 1), -np.inf)
        if read > 0:
            terms += normal_log_density(y - counts, np.array(read)) + np.log(stride / self.gain)
        return counts, terms

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        return np.logaddexp.reduce(self._log_terms(observed, clean)[1], axis=-1)

    def variance(self, clean: Floats) -> Floats:
        """``gain * (x - offset) + sigma**2``."""
        return self.gain * np.maximum(clean - self.offset, 0) + self.sigma**2

    @property
    def least_clean(self) -> float:
        """The offset: no light."""
        return self.offset

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """``(E[k | y] / x - 1) / gain``, with x and the count k in photons."""
        counts, terms = self._log_terms(observed, clean)
        expected = np.sum(counts * np.exp(terms - np.logaddexp.reduce(terms, axis=-1, keepdims=True)), axis=-1)
        return (expected / self._photons(clean) - 1) / self.gain

    def _fisher_information(self, clean: Floats) -> Floats:
        if not self.sigma:
            return 1 / self.variance(clean)
        spread = np.sqrt(self.variance(clean))[..., None]
        observed = clean[..., None] + (spread + self.gain) * np.linspace(
            -8, 12, 161 if self.sigma > self.gain / 2 else 2001
        )
        clean = np.broadcast_to(np.maximum(clean, self.offset + 1e-9 * self.gain)[..., None], observed.shape)
        density = np.exp(self._log_likelihood(observed, clean))
        return np.sum(density * self.score(observed, clean) ** 2, axis=-1) / density.sum(axis=-1)

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The mean for pure counts; with read noise, the peak of the exact likelihood near it."""
        average = np.maximum(mean(views, weights), self.offset)
        return self._climb(views, weights, average, self.deviation(average)) if self.sigma else average

    def limits(self, observed: Floats) -> Limits:
        """Counts pile up at zero by themselves, so an extreme is a limit only where the noise is nearly Gaussian."""
        found = Limits.of(observed)
        return Limits(
            found.low if self.sigma > 2 * self.gain else -np.inf,
            found.high if found.high - self.offset > 20 * self.gain else np.inf,
        )

    def covering(self, observed: Floats) -> Stabilisable:
        """A law from a bright frame puts its dark too high. Where regions lie under it, the dark moves down to them."""
        means = thinned(halve(halve(observed)), 20_000)
        if not (means := means[np.isfinite(means)]).size:
            return self
        # A mean of 16 dark pixels has a quarter of the read noise, so this is four of its standard deviations.
        if (darkest := float(np.quantile(means, 0.02))) >= self.offset - self.sigma - 0.01 * self.gain:
            return self
        lowest = float(np.nanquantile(thinned(observed, 20_000), 0.001))
        read_variance = max(self.sigma**2 - self.gain * (self.offset - darkest), self.gain * (darkest - lowest), 0)
        return PoissonGaussian(self.gain, read_variance**0.5, darkest)

    def binned(self) -> Stabilisable:
        """A quarter of the gain, and half the read noise."""
        return PoissonGaussian(self.gain / 4, self.sigma / 2, self.offset)

    def stabilise(self, observed: Floats) -> Floats:
        """The generalised Anscombe transform, ``2 * sqrt(photons + 3/8 + (sigma / gain)**2)``."""
        return 2 * np.sqrt(np.maximum(self._photons(observed) + (0.375 + self._read_variance), 0))

    @cached_property
    def _inverse_table(self) -> tuple[Floats, Floats]:
        """``D = E[f(y)]`` on a grid of mean counts, and what ``D**2 / 4`` lacks of each."""
        read, means, counts = self._read_variance, np.linspace(0, 8, 129)[1:] ** 2, np.arange(140.0)
        nodes = np.linspace(-6, 6, 241)
        weights = np.exp(-(nodes**2) / 2)
        given_count = 2 * np.sqrt(np.maximum(counts[:, None] + read**0.5 * nodes + 0.375 + read, 0))
        given_count = np.sum(given_count * weights, axis=1) / weights.sum()
        log_factorials = np.array([math.lgamma(count + 1) for count in counts])
        chances = np.exp(np.outer(np.log(means), counts) - means[:, None] - log_factorials)
        expected = np.append(given_count[0], np.sum(chances * given_count, axis=1))
        return expected, np.append(0, means) - expected**2 / 4

    def unstabilise(self, expected: Floats) -> Floats:
        """The exact unbiased inverse (Mäkitalo and Foi, 2013).

        With read noise, values under the offset are let through: cutting them would brighten dark regions.
        """
        photons = np.maximum(expected, 0) ** 2 / 4 + np.interp(expected, *self._inverse_table).astype(expected.dtype)
        return self.gain * np.maximum(photons, -self._read_variance) + self.offset

    def corrected(self, observed: Floats, stabilised: Floats, change: Floats) -> Floats:
        """Values far too dark for this law are a fault of the sensor or of the law, so they are kept."""
        lowest = self.offset - self.gain * (self._read_variance + DEEPEST_READ)
        return np.where(observed < lowest, observed, super().corrected(observed, stabilised, change))

    def _photon_variance(self, clean: Floats) -> Floats:
        return np.maximum(self._photons(clean) + self._read_variance, 0) + _DARK

    def deviation(self, clean: Floats) -> Floats:
        """The standard deviation of y, kept above zero."""
        return self.gain * np.sqrt(self._photon_variance(clean))

    def skewness(self, clean: Floats) -> Floats:
        """``photons / (photons + (sigma / gain)**2)**1.5``."""
        return (np.maximum(self._photons(clean), 0) + _DARK) / self._photon_variance(clean) ** 1.5

    def linearise(self, clean: Floats) -> tuple[Floats, Floats]:
        """``g(x)`` is twice the standard deviation in photons."""
        deviation = self.deviation(clean)
        return deviation * (2 / self.gain), deviation

    def floor(self, pilot: Floats) -> Floats:
        """The value at which the variance vanishes."""
        return np.full_like(pilot, self.offset - self.sigma**2 / self.gain)


@dataclass(frozen=True, eq=False)
class Poisson(_Counting):
    """Photon counts: ``p(y; x) = exp(-x) * x**y / y!``. The image's unit is one photon."""

    gain, sigma, offset = 1.0, 0.0, 0.0

    def __str__(self) -> str:
        return "Poisson noise (photon counts)"

    def check(self, observed: Floats) -> None:
        """Refuse negative counts."""
        remedy = "If a dark frame was subtracted, use PoissonGaussian(gain, sigma) instead."
        refuse_negative(observed, "Poisson counts", remedy)


@dataclass(frozen=True, eq=False)
class PoissonGaussian(_Counting):
    """A sensor: ``y = gain * Poisson((x - offset) / gain) + offset + sigma * n``, with ``n ~ N(0, I)``.

    Parameters
    ----------
    gain : float
        Units of the image per photon.
    sigma : float
        Read noise, in the units of the image.
    offset : float
        The value of a pixel in the dark.
    """

    gain: float = 1.0
    sigma: float = 0.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        self._require_positive("gain")
        self._require("sigma", lambda sigma: sigma >= 0, "a finite number of 0 or more")
        self._require("offset", np.isfinite, "a finite number")

    def __str__(self) -> str:
        gain, sigma, offset = map(describe, (self.gain, self.sigma, self.offset))
        return f"photon noise, gain {gain}, read noise {sigma}, offset {offset}"
