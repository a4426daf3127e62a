"""Multiplicative speckle, as in radar, ultrasound and laser images."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views, mean
from clearbayes.noise.law import Stabilisable, describe, refuse_negative


def log_moments(looks: float) -> tuple[float, float]:
    """The mean ``psi(L) - log(L)`` and variance ``psi'(L)`` of the log of unit-mean speckle."""
    from scipy.special import digamma, polygamma

    return float(digamma(looks)) - math.log(looks), float(polygamma(1, looks))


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
    """

    looks: float
    amplitude: bool = False

    def __post_init__(self) -> None:
        self._require_positive("looks")
        if not isinstance(self.amplitude, bool | np.bool_):
            raise InputError(f"amplitude is {self.amplitude!r}; pass True or False.")
        object.__setattr__(self, "amplitude", bool(self.amplitude))

    def __str__(self) -> str:
        return f"speckle on {'amplitude' if self.amplitude else 'intensity'}, {describe(self.looks)} looks"

    @property
    def power(self) -> int:
        """The power of y that is an intensity."""
        return 2 if self.amplitude else 1

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return clean * rng.gamma(self.looks, 1 / self.looks, clean.shape) ** (1 / self.power)

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        from scipy.special import xlogy

        looks, power, ratio = self.looks, self.power, observed / clean
        constant = looks * math.log(looks) - math.lgamma(looks) + math.log(power)
        return xlogy(power * looks - 1, ratio) - looks * ratio**power - np.log(clean) + constant

    def variance(self, clean: Floats) -> Floats:
        """``x**2 / looks`` for an intensity."""
        if not self.amplitude:
            return clean**2 / self.looks
        return clean**2 * (1 - math.exp(2 * (math.lgamma(self.looks + 0.5) - math.lgamma(self.looks))) / self.looks)

    def expectation(self, clean: Floats) -> Floats:
        """x for an intensity, and a little less for an amplitude."""
        return clean * (1 - self.variance(np.ones(())) if self.amplitude else 1) ** 0.5

    @property
    def least_clean(self) -> float:
        """Zero."""
        return 0.0

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """``looks * (y / x - 1) / x`` for an intensity."""
        return self.looks * self.power * ((observed / clean) ** self.power - 1) / clean

    def _fisher_information(self, clean: Floats) -> Floats:
        return self.looks * self.power**2 / clean**2

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The mean intensity, or its root."""
        return mean(as_views(views) ** self.power, weights) ** (1 / self.power)

    def check(self, observed: Floats) -> None:
        """Refuse negative values."""
        refuse_negative(observed, "speckled values", "For an image in decibels, pass 10**(image / 10).")

    def stabilise(self, observed: Floats) -> Floats:
        """``log(y)``, scaled to unit variance. Zeros count as far below their neighbours, not infinitely far."""
        if np.any(observed <= 0):
            positive = observed[observed > 0]
            observed = np.maximum(
                observed, np.quantile(positive, 0.001) / 2 if positive.size else np.finfo(np.float32).tiny
            )
        return np.log(observed) * (self.power / log_moments(self.looks)[1] ** 0.5)

    def unstabilise(self, expected: Floats) -> Floats:
        """The exponential, with the log's bias ``psi(L) - log(L)`` taken out."""
        bias, variance = log_moments(self.looks)
        return np.exp((expected * variance**0.5 - bias) / self.power)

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
