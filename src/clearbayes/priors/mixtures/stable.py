"""The two mixtures whose multipliers come from the positive stable law."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.law import Seed
from clearbayes.priors.mixtures.atoms import normalised
from clearbayes.priors.mixtures.continuous import ContinuousMixture
from clearbayes.priors.mixtures.fitting import empirical_characteristic, scale_parameter, shape_parameter

_EXPONENTS = 0.3, 1.95


def _log_kanter(a: float, theta: Floats) -> Floats:
    """The log of Kanter's function A; ``(A / E)**((1 - a) / a)`` is positive stable for E exponential."""
    return (a * np.log(np.sin(a * theta)) - np.log(np.sin(theta))) / (1 - a) + np.log(np.sin((1 - a) * theta))


def log_stable_density(a: float, z: Floats) -> Floats:
    """The log density of log S, where ``E[exp(-r S)] = exp(-r**a)``: an integral on the left, a series on the right."""
    least = np.log(1 - a) + (np.log(a) - z) * a / (1 - a)  # of the integrand's exponent, at theta = 0
    # Far to the left the integrand is one narrow peak, which Laplace's method takes.
    result = (least + np.log(a / (2 * np.pi))) / 2 - np.log(1 - a) - np.exp(np.minimum(least, 600))
    far, count = a * z > 1, int(np.clip(100 / (1 - a), 300, 20000))
    near = ~far & (least < 6)
    logs = _log_kanter(a, (np.arange(count) + 0.5) * np.pi / count) - (a / (1 - a) * z[near])[:, None]
    result[near] = normalised(logs - np.exp(np.minimum(logs, 600)))[0] + np.log(a / (1 - a) / count)
    k = np.arange(1, 61)
    terms = (-1.0) ** (k + 1) * np.exp(special.gammaln(a * k + 1) - special.gammaln(k + 1)) * np.sin(np.pi * a * k)
    result[far] = np.log(np.polynomial.polynomial.polyval(np.exp(-a * z[far]), terms) / np.pi) - a * z[far]
    return result


@dataclass(frozen=True)
class AlphaStable(ContinuousMixture):
    """The symmetric stable law, with the characteristic function ``exp(-|scale * omega|**alpha)``.

    Parameters
    ----------
    alpha : float
        Up to 2, which is Gaussian; 1 is Cauchy's law. Below 2 the variance is infinite.
    scale : float
        In the units of the coefficients.
    """

    alpha: float = shape_parameter(*_EXPONENTS, limit=2)
    scale: float = scale_parameter(1)

    @property
    def _width(self) -> float:
        return (2 - self.alpha) / self.alpha

    def _tails(self, dimension: int) -> tuple[float, float]:
        return np.inf, self.alpha / 2

    def _centre(self, dimension: int) -> float:
        return np.log(2 * self.scale**2)

    def _point(self) -> float | None:
        return 2 * self.scale**2 if self.alpha > 1.995 else None

    @classmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """Always refused, since a stable law has no finite variance to match."""
        raise InputError("a stable law has no variance to match; fit it by 'characteristic' or 'likelihood'.")

    @classmethod
    def first_guess(cls, y: Floats, variance: float, spread: float) -> Self:
        """A line through ``log(-log(phi))`` against ``log(omega)`` has the slope alpha."""
        omega, phi = empirical_characteristic(y)
        if np.sum(usable := (phi > 0.05) & (phi < 0.98)) < 3:
            return cls(1.5, min(variance, 1) ** 0.5 / 4)
        x, logs = np.log(omega[usable]), np.log(-np.log(phi[usable]))
        alpha = float(np.clip(np.polyfit(x, logs, 1)[0], *_EXPONENTS))
        return cls(alpha, float(np.exp(np.mean(logs / alpha - x))))

    def log_multiplier_density(self, t: Floats, dimension: int = 1) -> Floats:
        """The log of the density of ``t = log U``."""
        return log_stable_density(self.alpha / 2, t - self._centre(dimension))

    def multiplier_moment(self, order: int, dimension: int = 1) -> float:
        """``E[U**order]``, which is infinite unless alpha is 2."""
        return (2 * self.scale**2) ** order if self.alpha == 2 else np.inf

    def sample_multiplier(self, size: Any, *, rng: Seed = None, dimension: int = 1) -> Floats:
        """Draws of U, by Kanter's method."""
        if (point := self._point()) is not None:
            return np.full(size, point)
        rng, a = np.random.default_rng(rng), self.alpha / 2
        logs = _log_kanter(a, rng.uniform(0, np.pi, size)) - np.log(rng.exponential(size=size))
        return 2 * self.scale**2 * np.exp(logs * (1 - a) / a)

    def characteristic_function(self, omega: Any) -> Floats:
        """``exp(-|scale * omega|**alpha)``."""
        return np.exp(-(abs(self.scale * np.asarray(omega, np.float64)) ** self.alpha))

    def closed_form_mean(self, y: Any, sigma: float) -> Floats:
        """The posterior mean at alpha 1, by Faddeeva's function, and at alpha 2, where it is Wiener's."""
        y = np.asarray(y, np.float64)
        if self.alpha == 2:
            return y / (1 + sigma**2 / self.variance)
        if self.alpha != 1:
            raise InputError(f"alpha is {self.alpha}, and only 1 and 2 have a closed form; use posterior_mean.")
        z = (y + 1j * self.scale) / (2**0.5 * sigma)
        return y - 2**0.5 * sigma * (z * special.wofz(z)).real / special.wofz(z).real


def _log_moment(exponent: Any, order: int, dimension: int) -> Any:
    """Of the generalised Gaussian's multiplier, at scale 1."""
    radial = special.gammaln((dimension + 2 * order) / exponent) - special.gammaln(dimension / exponent)
    return radial - np.log(2**order * special.poch(dimension / 2, order))


@dataclass(frozen=True)
class GeneralisedGaussian(ContinuousMixture):
    """Proportional to ``exp(-|x / scale|**exponent)``, which is a scale mixture for an `exponent` up to 2."""

    exponent: float = shape_parameter(0.15, _EXPONENTS[1], limit=2)
    scale: float = scale_parameter(1)

    @property
    def _width(self) -> float:
        return (2 - self.exponent) / self.exponent

    def _tails(self, dimension: int) -> tuple[float, float]:
        return (dimension + self.exponent) / 2, np.inf

    def _point(self) -> float | None:
        return self.scale**2 / 2 if self.exponent > 1.995 else None

    def grid(self, low: float, high: float, step: float = 0.25, dimension: int = 1) -> Any:
        """Nodes that resolve this law, which narrows as the dimension grows."""
        return super().grid(low, high, step * min(1, 3 / (dimension * self.exponent) ** 0.5), dimension)

    @classmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """Solves for the exponent that has this kurtosis."""
        exponents = np.geomspace(_EXPONENTS[1], 0.15, 1000)
        ratios = _log_moment(exponents, 2, dimension) - 2 * _log_moment(exponents, 1, dimension)
        exponent = float(np.interp(np.log1p(spread), ratios, exponents))
        return cls(exponent, float(mean**0.5 * np.exp(-_log_moment(exponent, 1, dimension) / 2)))

    def log_multiplier_density(self, t: Floats, dimension: int = 1) -> Floats:
        """The log of the density of ``t = log U``, a tilted stable law."""
        z = np.log(self.scale**2 / 2) - t
        level = special.gammaln(1 + dimension / 2) - special.gammaln(1 + dimension / self.exponent)
        return log_stable_density(self.exponent / 2, z) - dimension / 2 * z + level

    def multiplier_moment(self, order: int, dimension: int = 1) -> float:
        """``E[U**order]``."""
        return float(np.exp(2 * order * np.log(self.scale) + _log_moment(self.exponent, order, dimension)))

    def radial_log_density(self, radius: Floats, dimension: int) -> Floats:
        """``-(radius / scale)**exponent``, normalised."""
        level = special.gammaln(1 + dimension / 2) - special.gammaln(1 + dimension / self.exponent)
        return level - dimension * np.log(np.pi**0.5 * self.scale) - (radius / self.scale) ** self.exponent
