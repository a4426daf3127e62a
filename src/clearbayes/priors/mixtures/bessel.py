"""Mixtures with a Gamma multiplier, or the inverse of one."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from clearbayes.core.types import Floats
from clearbayes.noise.law import Seed
from clearbayes.priors.mixtures.continuous import ContinuousMixture
from clearbayes.priors.mixtures.fitting import scale_parameter, shape_parameter
from clearbayes.priors.mixtures.saddlepoint import saddlepoint_noise

_SHAPES = 0.01, 50.0
_FREEDOM = 0.3, 100.0


def _log_gamma_density(z: Floats, shape: float) -> Floats:
    """Of the log of a standard Gamma variable."""
    return shape * z - np.exp(np.minimum(z, 600)) - special.gammaln(shape)


def _log_cylinder(order: float, a: Floats) -> Floats:
    """``log(exp(a**2 / 4) * D(-order, a))``, in forms that do not overflow."""
    half, left = a * a / 2, np.minimum(a, 0)
    # SciPy's D underflows for large a, and its U is slow for moderate a.
    near, far = np.clip(a, 0, 10), np.maximum(a, 10)
    right = np.where(
        a < 10,
        np.log(special.pbdv(-order, near)[0]) + near * near / 4 + order / 2 * np.log(2),
        np.log(special.hyperu(order / 2, 0.5, far * far / 2)),
    )
    even = special.hyp1f1((1 - order) / 2, 0.5, -left * left / 2) * special.rgamma((1 + order) / 2)
    odd = special.hyp1f1(1 - order / 2, 1.5, -left * left / 2) * special.rgamma(order / 2)
    return np.where(a > 0, right, half + np.log(np.pi**0.5 * (even - 2**0.5 * left * odd))) - order / 2 * np.log(2)


class _GammaMixture(ContinuousMixture):
    @property
    def _gamma(self) -> tuple[float, float]:
        """The multiplier's shape and scale."""
        raise NotImplementedError

    @property
    def _width(self) -> float:
        return self._gamma[0] ** -0.5

    def _tails(self, dimension: int) -> tuple[float, float]:
        return self._gamma[0], np.inf

    def log_multiplier_density(self, t: Floats, dimension: int = 1) -> Floats:
        return _log_gamma_density(t - np.log(self._gamma[1]), self._gamma[0])

    def multiplier_moment(self, order: int, dimension: int = 1) -> float:
        return float(special.poch(self._gamma[0], order) * self._gamma[1] ** order)

    def sample_multiplier(self, size: Any, *, rng: Seed = None, dimension: int = 1) -> Floats:
        return np.random.default_rng(rng).gamma(*self._gamma, size)

    def characteristic_function(self, omega: Any) -> Floats:
        return (1 + self._gamma[1] * np.square(omega) / 2) ** -self._gamma[0]

    def radial_log_density(self, radius: Floats, dimension: int) -> Floats:
        shape, scale = self._gamma
        order, z = shape - dimension / 2, radius * (2 / scale) ** 0.5
        level = -special.gammaln(shape) - dimension / 2 * np.log(2 * np.pi * scale)
        centre = special.gammaln(order) if order > 0 else np.inf
        with np.errstate(divide="ignore", invalid="ignore"):
            bessel = np.where(z > 1e8, (np.pi / (2 * z)) ** 0.5, special.kve(order, z))
            height = np.log(2 * bessel) + order * np.log(z / 2) - z
        return level + np.where((z == 0) | np.isinf(bessel), centre, height)


@dataclass(frozen=True)
class BesselK(_GammaMixture):
    """The Bessel K form: U is Gamma with `shape` p and `scale` c, so the variance is ``p * c``.

    Parameters
    ----------
    shape : float
        The excess kurtosis is ``3 / shape``. 1 is the Laplace law; photographs give 0.05 to 0.5.
    scale : float
        In squared units of the coefficients.
    """

    shape: float = shape_parameter(*_SHAPES)
    scale: float = scale_parameter(2)

    @property
    def _gamma(self) -> tuple[float, float]:
        return self.shape, self.scale

    @classmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """``p = 1 / spread`` and ``c = mean / p``."""
        shape = float(np.clip(1 / spread, *_SHAPES))
        return cls(shape, mean / shape)

    def _rate(self, sigma: float) -> float:
        return sigma * (2 / self.scale) ** 0.5

    def closed_form_mean(self, y: Any, sigma: float) -> Floats:
        """The posterior mean in parabolic cylinder functions, if the density were ``|x|**(p - 1) exp(-r |x|)``.

        Exact at shape 1; elsewhere it errs by up to 0.35 sigma.
        """
        z, rate, shape = np.asarray(y, np.float64) / sigma, self._rate(sigma), self.shape
        total = np.logaddexp(_log_cylinder(shape, rate - z), _log_cylinder(shape, rate + z))
        up, down = (np.exp(_log_cylinder(shape + 1, side) - total) for side in (rate - z, rate + z))
        return sigma * shape * (up - down)

    def closed_form_threshold(self, sigma: float) -> float:
        """``sigma * (r + 2 sqrt(1 - p))`` with ``r = sigma * sqrt(2 / c)``: where `closed_form_mode` leaves 0.

        At shape 1 and ``sigma**2 / c = log n`` it is the universal threshold.
        """
        return sigma * (self._rate(sigma) + 2 * max(1 - self.shape, 0) ** 0.5)

    def closed_form_mode(self, y: Any, sigma: float) -> Floats:
        """The local mode under the same approximation; at shape 1, soft thresholding. Past 1, the true mode."""
        if self.shape > 1:
            return self.posterior_mode(y, sigma)
        gap = abs(y := np.asarray(y, np.float64)) / sigma - self._rate(sigma)
        mode = (gap + np.sqrt(np.maximum(gap**2 - 4 * (1 - self.shape), 0))) / 2
        return np.sign(y) * sigma * mode * (abs(y) > self.closed_form_threshold(sigma))

    def saddlepoint_mean(self, y: Any, sigma: float) -> Floats:
        """``y - t - K'''(t) / (2 K''(t)**2)`` at ``K'(t) = y``, with K the cumulant function of y / sigma.

        It errs by up to 0.28, 0.08 and 0.015 sigma at shapes 0.3, 1 and 3.
        """
        z = np.asarray(y, np.float64) / sigma
        return sigma * (z - saddlepoint_noise(z[..., None], np.array([sigma**-2]), *self._gamma)[..., 0])


@dataclass(frozen=True)
class Laplace(_GammaMixture):
    """``exp(-|x| / scale) / (2 scale)``. Its MAP is soft thresholding at ``sigma**2 / scale``."""

    scale: float = scale_parameter(1)

    @property
    def _gamma(self) -> tuple[float, float]:
        return 1.0, 2 * self.scale**2

    @classmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """``scale = sqrt(mean / 2)``."""
        return cls((mean / 2) ** 0.5)


@dataclass(frozen=True)
class Student(ContinuousMixture):
    """Proportional to ``(1 + x**2 / (freedom * scale**2))**(-(freedom + 1) / 2)``; U is inverse Gamma."""

    freedom: float = shape_parameter(*_FREEDOM)
    scale: float = scale_parameter(1)

    @property
    def _width(self) -> float:
        return (2 / self.freedom) ** 0.5

    @property
    def _rate(self) -> float:
        return self.freedom * self.scale**2 / 2

    def _tails(self, dimension: int) -> tuple[float, float]:
        return np.inf, self.freedom / 2

    def _centre(self, dimension: int) -> float:
        return 2 * np.log(self.scale)

    @classmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """``freedom = 4 + 2 / spread``."""
        freedom = min(4 + 2 / spread, _FREEDOM[1])
        return cls(freedom, (mean * (1 - 2 / freedom)) ** 0.5)

    def log_multiplier_density(self, t: Floats, dimension: int = 1) -> Floats:
        """The log of the density of ``t = log U``."""
        return _log_gamma_density(np.log(self._rate) - t, self.freedom / 2)

    def multiplier_moment(self, order: int, dimension: int = 1) -> float:
        """``E[U**order]``, which is finite if ``freedom > 2 * order``."""
        return float(self._rate**order * special.poch(self.freedom / 2, -order)) if self.freedom > 2 * order else np.inf

    def sample_multiplier(self, size: Any, *, rng: Seed = None, dimension: int = 1) -> Floats:
        """Draws of U."""
        return self._rate / np.random.default_rng(rng).gamma(self.freedom / 2, size=size)

    def radial_log_density(self, radius: Floats, dimension: int) -> Floats:
        """The log density of the multivariate Student law."""
        power = (self.freedom + dimension) / 2
        level = special.gammaln(power) - special.gammaln(self.freedom / 2)
        return level - dimension / 2 * np.log(2 * np.pi * self._rate) - power * np.log1p(radius**2 / (2 * self._rate))
