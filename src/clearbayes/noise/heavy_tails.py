"""Additive white noise with heavy tails."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views, cauchy_location, median
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import NoiseLaw, describe
from clearbayes.noise.outliers import local_spread


class HeavyTailed(NoiseLaw):
    """Additive noise with a Gaussian `core`, and outliers that `inlier_weight` weighs down."""

    has_outliers = heavy_tailed = True
    signal_dependent = False

    @property
    @abstractmethod
    def core(self) -> float:
        """The standard deviation of the noise that is not an outlier, in the image's units."""

    @abstractmethod
    def inlier_weight(self, residual: Floats, spread: Floats) -> Floats:
        """The share of each residual to keep, where good ones have the standard deviation `spread`."""

    @property
    def inliers(self) -> NoiseLaw:
        """Gaussian noise of sigma `core`."""
        return Gaussian(self.core)

    def deviation(self, clean: Floats) -> Floats:
        """`core`."""
        return np.full_like(clean, self.core)

    def inlier_weights(self, observed: Floats, pilot: Floats, sigma: Floats | float) -> Floats:
        """`inlier_weight`, for the spread of the residuals nearby."""
        return self.inlier_weight(observed - pilot, local_spread(observed - pilot, sigma))


@dataclass(frozen=True, eq=False)
class Laplace(HeavyTailed):
    """Laplace noise: ``p(y; x) = exp(-abs(y - x) / scale) / (2 * scale)``.

    Parameters
    ----------
    scale : float
        The mean absolute error, in the units of the image.
    """

    scale: float

    def __post_init__(self) -> None:
        self._require_positive("scale")

    def __str__(self) -> str:
        return f"Laplace noise, scale {describe(self.scale)}"

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return rng.laplace(clean, self.scale)

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        return -abs(observed - clean) / self.scale - np.log(2 * self.scale)

    def variance(self, clean: Floats) -> Floats:
        """``2 * scale**2``."""
        return np.full_like(clean, 2 * self.scale**2)

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """``sign(y - x) / scale``."""
        return np.sign(observed - clean) / self.scale

    def _fisher_information(self, clean: Floats) -> Floats:
        return np.full_like(clean, 1 / self.scale**2)

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The median."""
        return median(views, weights)

    @property
    def core(self) -> float:
        """The standard deviation that is left after `inlier_weight`."""
        return 1.15 * self.scale

    def inlier_weight(self, residual: Floats, spread: Floats) -> Floats:
        """Huber's weight: residuals are cut off at twice `spread`."""
        return 1 / np.maximum(abs(residual) / (2 * spread), 1)


@dataclass(frozen=True, eq=False)
class Cauchy(HeavyTailed):
    """Cauchy noise: ``p(y; x) = 1 / (pi * scale * (1 + ((y - x) / scale)**2))``.

    Parameters
    ----------
    scale : float
        The median absolute error, in the units of the image.
    """

    scale: float

    def __post_init__(self) -> None:
        self._require_positive("scale")

    def __str__(self) -> str:
        return f"Cauchy noise, scale {describe(self.scale)}"

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return clean + self.scale * rng.standard_cauchy(clean.shape)

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        return -np.log1p(((observed - clean) / self.scale) ** 2) - np.log(np.pi * self.scale)

    def variance(self, clean: Floats) -> Floats:
        """Infinite."""
        return np.full_like(clean, np.inf)

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """``2 * (y - x) / (scale**2 + (y - x)**2)``."""
        return 2 * (observed - clean) / (self.scale**2 + (observed - clean) ** 2)

    def expectation(self, clean: Floats) -> Floats:
        """There is none."""
        raise InputError("Cauchy noise has no mean, so it has no moments to match; use the MLE or the median.")

    def _fisher_information(self, clean: Floats) -> Floats:
        return np.full_like(clean, 1 / (2 * self.scale**2))

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The highest of the likelihood's many peaks."""
        return cauchy_location(as_views(views), weights, self.scale)

    @property
    def core(self) -> float:
        """The standard deviation that is left after `inlier_weight`."""
        return 1.6 * self.scale

    def inlier_weight(self, residual: Floats, spread: Floats) -> Floats:
        """A weight that falls to zero, so that wild values count for nothing."""
        return 1 / (1 + np.minimum(abs(residual) / (3 * spread), 1e6) ** 4)
