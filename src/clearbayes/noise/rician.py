"""The magnitude of complex Gaussian noise, as in MRI."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.averages import mean
from clearbayes.noise.law import Stabilisable, describe, refuse_negative

_NEARLY_GAUSSIAN = 100.0  # sigmas; past this, the exact variance is a difference of nearly equal numbers


def _log_density(observed: Floats, clean: Floats) -> Floats:
    """For a sigma of 1."""
    from scipy.special import i0e

    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(np.maximum(observed, 0) * i0e(observed * clean)) - (observed - clean) ** 2 / 2


def _mean(clean: Floats) -> Floats:
    """For a sigma of 1."""
    from scipy.special import i0e, i1e

    quarter = clean**2 / 4
    return math.sqrt(math.pi / 2) * ((1 + 2 * quarter) * i0e(quarter) + 2 * quarter * i1e(quarter))


def _transform(observed: Floats) -> Floats:
    """A stabiliser for a sigma of 1: the identity far out, and steeper near 0, where the noise is narrower."""
    return observed - 5.4 * np.exp(-np.maximum(observed, 0) / 0.19)


@cache
def moment_table() -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """For a sigma of 1: a grid of x; the mean, variance and skewness of y; and the mean of its stabiliser."""
    clean, observed = np.linspace(0, 4, 81) ** 2, np.linspace(0, 24, 481)
    chances = np.exp(_log_density(observed, clean[:, None]))
    chances /= chances.sum(axis=1, keepdims=True)
    means = _mean(clean)
    variances, third = (np.sum(chances * (observed - means[:, None]) ** order, axis=1) for order in (2, 3))
    return clean, means, variances, third / variances**1.5, np.sum(chances * _transform(observed), axis=1)


@dataclass(frozen=True, eq=False)
class Rician(Stabilisable):
    """A magnitude: ``y = abs(x + sigma * (n + 1j * m))``, with n and m independent and ``N(0, I)``.

    Where there is no signal, the mean of y is ``1.25 * sigma``. The clean x has no such floor.

    Parameters
    ----------
    sigma : float
        The standard deviation of the real and of the imaginary part, in the units of the image.
    """

    sigma: float

    def __post_init__(self) -> None:
        self._require_positive("sigma")

    def __str__(self) -> str:
        return f"Rician noise, sigma {describe(self.sigma)}"

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return np.hypot(rng.normal(clean, self.sigma), rng.normal(0, self.sigma, clean.shape))

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        return _log_density(observed / self.sigma, abs(clean) / self.sigma) - math.log(self.sigma)

    def expectation(self, clean: Floats) -> Floats:
        """``sigma * sqrt(pi / 2) * L(-x**2 / (2 * sigma**2))``, where L is the Laguerre function of order 1/2."""
        return self.sigma * _mean(clean / self.sigma)

    def variance(self, clean: Floats) -> Floats:
        """``x**2 + 2 * sigma**2 - E[y]**2``."""
        ratio = np.minimum(abs(clean) / self.sigma, _NEARLY_GAUSSIAN, dtype=np.float64)
        return (self.sigma**2 * (ratio**2 + 2 - _mean(ratio) ** 2)).astype(np.result_type(clean, np.float32))

    @property
    def least_clean(self) -> float:
        """Zero."""
        return 0.0

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """``(y * I1(z) / I0(z) - x) / sigma**2``, with ``z = x * y / sigma**2``."""
        from scipy.special import i0e, i1e

        product = observed * clean / self.sigma**2
        return (observed * i1e(product) / i0e(product) - clean) / self.sigma**2

    def _fisher_information(self, clean: Floats) -> Floats:
        observed = np.maximum(clean[..., None] + self.sigma * np.linspace(-8, 8, 161), 0)
        density = np.exp(self.log_likelihood(observed, clean[..., None]))
        return np.sum(density * self.score(observed, clean[..., None]) ** 2, axis=-1) / density.sum(axis=-1)

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The peak of the likelihood, which lies under the mean."""
        average = mean(views, weights)
        return self._climb(views, weights, average - self.sigma, np.full_like(average, self.sigma))

    def check(self, observed: Floats) -> None:
        """Refuse negative values."""
        refuse_negative(observed, "magnitudes", "For a real or an imaginary part, use Gaussian(sigma).")

    def stabilise(self, observed: Floats) -> Floats:
        """``t - 5.4 * exp(-t / 0.19)`` with ``t = y / sigma``, whose deviation is within 2% of 1 for any x."""
        return _transform(observed / self.sigma)

    def unstabilise(self, expected: Floats) -> Floats:
        """The inverse of ``E[f(y)]``, which is tabulated by quadrature. It is never negative."""
        clean, *_, means = moment_table()
        beyond = np.maximum(expected, means[-1]) ** 2 - means[-1] ** 2
        return (self.sigma * np.sqrt(np.interp(expected, means, clean**2) + beyond)).astype(expected.dtype)
