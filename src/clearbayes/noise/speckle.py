"""Multiplicative speckle, as in radar, ultrasound and laser images."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views, mean
from clearbayes.noise.law import Stabilisable, describe, refuse_negative

DECIBELS = 10 / math.log(10)
"""Decibels per unit of the natural logarithm of an intensity."""


def log_moments(looks: float) -> tuple[float, float]:
    """The mean ``psi(L) - log(L)`` and variance ``psi'(L)`` of the log of unit-mean speckle."""
    from scipy.special import digamma, polygamma

    return float(digamma(looks)) - math.log(looks), float(polygamma(1, looks))


def looks_of(log_variance: float) -> float:
    """The number of looks at which the log of an intensity has this variance."""
    from scipy.special import polygamma

    grid = np.geomspace(1e8, 0.05, 200)
    return float(np.exp(np.interp(np.log(log_variance), np.log(polygamma(1, grid)), np.log(grid))))


@dataclass(frozen=True, eq=False)
class Gamma(Stabilisable):
    """Speckle: ``y = x * g``, where g is Gamma distributed with mean 1 and variance ``1 / looks``.

    Parameters
    ----------
    looks : float
        The equivalent number of looks.
    amplitude : bool
        The image holds the square root of such an intensity: ``y = x * sqrt(g)``. The clean x is
        then the root of the mean intensity, which is a little above the mean of y.
    decibels : bool
        The image holds ten times its logarithm: ``y = x + 10 * log10(g)``. The clean x is then the
        mean intensity in decibels, which for one look is 2.5 dB above the mean of y.
    noise_floor : float
        An intensity that was speckled too and then subtracted, as a radar's thermal noise is:
        ``y = (x + noise_floor) * g - noise_floor``.
    """

    looks: float
    amplitude: bool = False
    decibels: bool = False
    noise_floor: float = 0.0

    def __post_init__(self) -> None:
        self._require_positive("looks")
        self._require("noise_floor", lambda floor: floor >= 0, "a finite intensity of 0 or more")
        for name in ("amplitude", "decibels"):
            if not isinstance(flag := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} is {flag!r}; pass True or False.")
            object.__setattr__(self, name, bool(flag))
        if self.amplitude + self.decibels + (self.noise_floor > 0) > 1:
            raise InputError("speckle is on amplitudes, in decibels, or on intensities less a noise_floor; pass one.")

    def __str__(self) -> str:
        scale = "in decibels" if self.decibels else "on amplitude" if self.amplitude else "on intensity"
        floor = f", less a noise floor of {describe(self.noise_floor)}" if self.noise_floor else ""
        return f"speckle {scale}, {describe(self.looks)} looks{floor}"

    def to_linear(self, values: Floats) -> Floats:
        """The intensity that speckle multiplies."""
        return (
            np.exp(values / DECIBELS) if self.decibels else values**2 if self.amplitude else values + self.noise_floor
        )

    def from_linear(self, linear: Floats) -> Floats:
        """An intensity, in the units of the image."""
        return (
            DECIBELS * np.log(linear) if self.decibels else linear**0.5 if self.amplitude else linear - self.noise_floor
        )

    def _log_slope(self, values: Floats) -> Floats:
        """The derivative of the log of the intensity."""
        return (
            np.full_like(values, 1 / DECIBELS) if self.decibels else (1 + self.amplitude) / (values + self.noise_floor)
        )

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return self.from_linear(self.to_linear(clean) * rng.gamma(self.looks, 1 / self.looks, clean.shape))

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        from scipy.special import xlogy

        looks, ratio = self.looks, self.to_linear(observed) / self.to_linear(clean)
        constant = looks * math.log(looks) - math.lgamma(looks)
        # The slope at y is written as the slope at x times a power of the ratio, which stays finite at y = 0.
        exponent = looks - (0 if self.decibels else 0.5 if self.amplitude else 1)
        return xlogy(exponent, ratio) - looks * ratio + np.log(self._log_slope(clean)) + constant

    def _mean_root(self) -> float:
        """The mean of ``sqrt(g)``."""
        return math.exp(math.lgamma(self.looks + 0.5) - math.lgamma(self.looks)) / self.looks**0.5

    def variance(self, clean: Floats) -> Floats:
        """``x**2 / looks`` for an intensity."""
        if self.decibels:
            return np.full_like(clean, DECIBELS**2 * log_moments(self.looks)[1])
        return (clean + self.noise_floor) ** 2 * (1 - self._mean_root() ** 2 if self.amplitude else 1 / self.looks)

    def expectation(self, clean: Floats) -> Floats:
        """x for an intensity, and a little less for an amplitude or in decibels."""
        if self.decibels:
            return clean + DECIBELS * log_moments(self.looks)[0]
        return clean * self._mean_root() if self.amplitude else clean

    @property
    def least_clean(self) -> float:
        """The value of no intensity."""
        return -np.inf if self.decibels else 0.0 - self.noise_floor

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """``looks * (y / x - 1) / x`` for an intensity."""
        return self.looks * (self.to_linear(observed) / self.to_linear(clean) - 1) * self._log_slope(clean)

    def _fisher_information(self, clean: Floats) -> Floats:
        return self.looks * self._log_slope(clean) ** 2

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The mean intensity, in the units of the image."""
        return self.from_linear(mean(self.to_linear(as_views(views)), weights))

    def check(self, observed: Floats) -> None:
        """Refuse negative intensities."""
        if not self.decibels:
            remedy = "Pass decibels=True if that is their unit, or the noise_floor that was subtracted."
            refuse_negative(observed + self.noise_floor, "speckled values", remedy)

    def stabilise(self, observed: Floats) -> Floats:
        """The log of the intensity, scaled to unit variance. Zeros count as far below the rest, not infinitely far."""
        deviation = log_moments(self.looks)[1] ** 0.5
        if self.decibels:
            return observed / (DECIBELS * deviation)
        if np.any((observed := observed + self.noise_floor) <= 0):
            positive = observed[observed > 0]
            observed = np.maximum(
                observed, np.quantile(positive, 0.001) / 2 if positive.size else np.finfo(np.float32).tiny
            )
        return np.log(observed) * ((1 + self.amplitude) / deviation)

    def unstabilise(self, expected: Floats) -> Floats:
        """The inverse, with the log's bias ``psi(L) - log(L)`` taken out."""
        bias, variance = log_moments(self.looks)
        logs = expected * variance**0.5 - bias
        return DECIBELS * logs if self.decibels else np.exp(logs / (1 + self.amplitude)) - self.noise_floor

    def skewness(self, clean: Floats) -> Floats:
        """``2 / sqrt(looks)``, that of the intensity."""
        return np.full_like(clean, 2 / self.looks**0.5)

    def linearise(self, clean: Floats) -> tuple[Floats, Floats]:
        """``g(x) = sqrt(looks) * log(x)``, for an intensity."""
        clean = np.maximum(clean, np.finfo(clean.dtype).tiny)
        return np.log(clean) * self.looks**0.5, clean / self.looks**0.5

    def floor(self, pilot: Floats) -> Floats:
        """A quarter of the pilot: the step is linear, but an intensity is positive."""
        return pilot / 4
