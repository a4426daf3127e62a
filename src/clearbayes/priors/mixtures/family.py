"""What all scale mixtures share, and the single Gaussian that their fits fall back on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.types import Floats
from clearbayes.noise.law import Seed
from clearbayes.priors.mixtures.atoms import Atoms, Grid, normalised
from clearbayes.priors.mixtures.fitting import FITS, scale_parameter

_TABLE = 2048


def _tabulated(function: Callable[[Floats], Floats], y: Floats) -> Floats:
    """A smooth function of each value; on many values, through a table. NaN stays NaN."""
    known = np.isfinite(y)
    values, result = y[known], np.full(y.shape, np.nan)
    if values.size <= _TABLE:
        result[known] = function(values)
    else:
        nodes = np.sinh(np.linspace(np.arcsinh(values.min()), np.arcsinh(values.max()), _TABLE))
        result[known] = np.interp(values, nodes, function(nodes))
    return result


def _reach(y: Floats) -> float:
    return float(np.max(abs(y), where=np.isfinite(y), initial=1))


@dataclass(frozen=True)
class ScaleMixture(ABC):
    """The law of ``X = sqrt(U) * Z``, with Z standard normal and the multiplier U >= 0 independent of it.

    Methods with a `sigma` observe ``y = X + sigma * noise``; y, sigma and their results are in the units of X.
    """

    may_vanish: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for parameter in fields(self):
            value, limit = getattr(self, parameter.name), parameter.metadata.get("limit")
            if limit and not (np.isfinite(value) and 0 <= value <= limit and (value or self.may_vanish)):
                bound = f" of at most {limit:g}" if np.isfinite(limit) else ""
                raise InputError(f"{parameter.name} is {value}; pass a finite positive value{bound}.")

    @classmethod
    def fit(cls, y: Any, sigma: float = 0.0, method: str = "likelihood") -> "ScaleMixture":
        """Fit the parameters to coefficients that are centred on 0 and hold Gaussian noise of `sigma`.

        Parameters
        ----------
        method : {"likelihood", "cumulants", "em", "characteristic", "quantiles"}
            Maximum likelihood is the most precise, and cumulants are the fastest.

        Returns
        -------
        ScaleMixture
            Of this family, unless the data cannot be told from noise, which gives ``Normal(0)``, or
            have no heavy tails, which gives ``Normal(variance)``.
        """
        refine = choose(FITS, method, "method")
        if not 0 <= sigma < np.inf:
            raise InputError(f"sigma is {sigma}; pass a finite value of 0 or more.")
        y = np.asarray(y, np.float64).ravel()
        y = y[np.isfinite(y)]
        if not y.any():
            return Normal(0.0)
        # Assuming a little noise keeps the likelihood bounded where clean coefficients are exactly 0.
        unit = sigma or 1e-3 * float(np.median(abs(y[y != 0])))
        y = y / unit
        squares = y * y
        power = float(squares.mean())
        variance, fourth = power - bool(sigma), float(np.mean(squares * squares)) - 3 * power**2
        if variance <= (2 / len(y)) ** 0.5:
            return Normal(0.0)
        if fourth <= 0:
            return Normal(variance**0.5 * unit)
        spread = fourth / (3 * variance**2)
        found = refine(cls.first_guess(y, variance, spread), y) if refine else cls.from_moments(variance, spread)
        return found.scaled(unit)

    @classmethod
    @abstractmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """The member whose multiplier has this `mean`, and the variance ``spread * mean**2`` or the nearest to it."""

    @classmethod
    def first_guess(cls, y: Floats, variance: float, spread: float) -> Self:
        """Where iterative fits start, given data in units of their noise and the multiplier's moments."""
        return cls.from_moments(variance, spread)

    @abstractmethod
    def multiplier_moment(self, order: int, dimension: int = 1) -> float:
        """``E[U**order]``, which may be infinite."""

    @abstractmethod
    def atoms(self, grid: Grid, dimension: int = 1) -> Atoms:
        """The multiplier's law on a grid."""

    @abstractmethod
    def sample_multiplier(self, size: Any, *, rng: Seed = None, dimension: int = 1) -> Floats:
        """Draws of U."""

    def grid(self, low: float, high: float, step: float = 0.25, dimension: int = 1) -> Grid:
        """Nodes that resolve this law from the multiplier `low` to at least `high`."""
        return Grid(np.log(low), np.log(high), step)

    def atoms_for(self, reach: float, step: float = 0.25) -> Atoms:
        """Atoms for observations with noise of sigma 1, up to `reach`."""
        return self.atoms(self.grid(step**4 / 40, 100 * reach**2, step))

    def scaled(self, factor: float) -> Self:
        """The law of ``factor * X``."""
        powers = {parameter.name: parameter.metadata.get("power", 0) for parameter in fields(self)}
        return replace(self, **{name: getattr(self, name) * factor**power for name, power in powers.items()})

    @property
    def variance(self) -> float:
        """``E[U]``, in squared units."""
        return self.multiplier_moment(1)

    @property
    def kurtosis(self) -> float:
        """The excess kurtosis ``3 Var U / E[U]**2``; infinite without a fourth moment."""
        return 3 * self.multiplier_spread()

    def multiplier_spread(self, dimension: int = 1) -> float:
        """``Var U / E[U]**2``."""
        first, second = (self.multiplier_moment(order, dimension) for order in (1, 2))
        return np.inf if np.isinf(second) else second / first**2 - 1 if first else 0.0

    def sample(self, size: Any, *, rng: Seed = None) -> Floats:
        """Draws of X."""
        rng = np.random.default_rng(rng)
        return np.sqrt(self.sample_multiplier(size, rng=rng)) * rng.standard_normal(size)

    def radial_log_density(self, radius: Floats, dimension: int) -> Floats:
        """The log density of ``sqrt(U) * N(0, I)`` in so many dimensions, at this distance from the centre."""
        top = float(np.max(radius, where=np.isfinite(radius), initial=0)) or 1.0
        least = float(np.min(radius, where=radius > 0, initial=top))
        unit = least / 1e3
        atoms = self.scaled(1 / unit).atoms(self._wide_grid(unit, top, dimension), dimension)
        variances = np.maximum(atoms.variances, 1e-300)
        heights = atoms.log_weights - dimension / 2 * np.log(2 * np.pi * variances) - dimension * np.log(unit)

        def evaluate(logs: Floats) -> Floats:
            with np.errstate(over="ignore"):
                return normalised(heights - np.multiply.outer(np.exp(2 * logs), 0.5 / variances).clip(0, 1e200))[0]

        result = _tabulated(lambda z: evaluate(z + np.log(1e3)), np.log(np.maximum(radius, least) / least))
        has_spike = np.any(atoms.log_weights[atoms.variances == 0] > -700)
        return np.where(radius == 0, np.inf if has_spike else normalised(heights)[0], result)

    def _wide_grid(self, unit: float, top: float, dimension: int) -> Grid:
        return self.scaled(1 / unit).grid(1, 1e4 * (top / unit) ** 2, 0.1, dimension)

    def log_density(self, x: Any) -> Floats:
        """``log p(x)``; infinite at 0 for the most peaked laws."""
        return self.radial_log_density(abs(np.asarray(x, np.float64)), 1)

    def density(self, x: Any) -> Floats:
        """``p(x)``, in inverse units."""
        return np.exp(self.log_density(x))

    def characteristic_function(self, omega: Any) -> Floats:
        """``E[cos(omega X)] = E[exp(-U omega**2 / 2)]``, with omega in inverse units."""
        omega = abs(np.asarray(omega, np.float64))
        unit = 1e-3 / (omega.max() or 1)
        atoms = self.scaled(1 / unit).atoms(
            self._wide_grid(unit, 1 / np.min(omega, where=omega > 0, initial=1 / unit), 1)
        )
        values = _tabulated(
            lambda z: np.exp(atoms.log_weights - np.outer((z * unit) ** 2 / 2, atoms.variances)).sum(axis=1), omega
        )
        return np.where(omega == 0, 1, values)

    def _observed(self, y: Any, sigma: float, function: Callable[[Atoms, Floats], Floats]) -> Floats:
        """A function of the atoms and of y, both in units of the noise."""
        if not 0 < sigma < np.inf:
            raise InputError(f"sigma is {sigma}; pass a finite value of 0 or more.")
        y = np.asarray(y, np.float64) / sigma
        reach = _reach(y)
        # For large y, a light-tailed prior gives U a narrow posterior, which needs a finer grid.
        atoms = self.scaled(1 / sigma).atoms_for(reach, 0.25 * float(np.clip((8 / reach) ** 0.5, 0.15, 1)))
        return _tabulated(lambda values: function(atoms, values), y)

    def marginal_density(self, y: Any, sigma: float) -> Floats:
        """``f(y) = E[N(y; U + sigma**2)]``, the density of a noisy coefficient."""
        return np.exp(self._observed(y, sigma, Atoms.log_marginal)) / sigma if sigma else self.density(y)

    def posterior_mean(self, y: Any, sigma: float) -> Floats:
        """``E[X | y] = y * E[U / (U + sigma**2) | y]``, a mixture of Wiener estimates. It minimises squared error."""
        if not sigma:
            return np.array(y, np.float64)
        return sigma * self._observed(y, sigma, lambda atoms, z: atoms.moments(z)[0])

    def posterior_variance(self, y: Any, sigma: float) -> Floats:
        """``Var[X | y]``, in squared units. Over ``sigma**2`` it is the derivative of the mean."""
        if not sigma:
            return np.zeros(np.shape(y))
        return sigma**2 * self._observed(y, sigma, lambda atoms, z: atoms.moments(z)[1])

    def posterior_quantile(self, y: Any, sigma: float, level: float) -> Floats:
        """The x with ``P(X <= x | y) = level``; two of them bound a credible interval."""
        if not 0 < level < 1:
            raise InputError(f"level is {level}; pass a probability between 0 and 1.")
        if not sigma:
            return np.array(y, np.float64)
        return sigma * self._observed(y, sigma, lambda atoms, z: atoms.quantile(z, level))

    def posterior_median(self, y: Any, sigma: float) -> Floats:
        """The estimate that minimises absolute error. It is exactly 0 for small y if the prior has a spike."""
        return self.posterior_quantile(y, sigma, 0.5)

    def posterior_mode(self, y: Any, sigma: float, *, local: bool = False) -> Floats:
        """The MAP estimate, which maximises ``log p(x) - (y - x)**2 / (2 sigma**2)``.

        It is 0 for every y if the density is infinite there. `local` gives the mode nearest to y instead.
        """
        y = np.asarray(y, np.float64)
        if not sigma:
            return y.copy()
        size, prior = abs(y) / sigma, self.scaled(1 / sigma)
        x = np.sinh(np.linspace(1e-3, np.arcsinh(1e3 * _reach(size)) + 0.01, 8 * _TABLE)) / 1e3
        heights = prior.log_density(x)
        pulled = x - np.gradient(heights, x, edge_order=2)  # the y for which each x is stationary
        far = np.interp(size, np.minimum.accumulate(pulled[::-1])[::-1], x, left=0)
        if not local:
            near, origin = np.interp(size, np.maximum.accumulate(pulled), x, left=0), prior.log_density(0.0)
            scores = [
                np.where(mode > 0, np.interp(mode, x, heights), origin) - (size - mode) ** 2 / 2 for mode in (far, near)
            ]
            far = np.where(scores[0] >= scores[1], far, near if np.isfinite(origin) else 0)
        return np.sign(y) * sigma * far


@dataclass(frozen=True)
class Normal(ScaleMixture):
    """One Gaussian, whose posterior mean is Wiener's. `scale` is its standard deviation, and 0 means no signal."""

    scale: float = scale_parameter(1)
    may_vanish: ClassVar[bool] = True

    @classmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """The variance is `mean`."""
        return cls(mean**0.5)

    def multiplier_moment(self, order: int, dimension: int = 1) -> float:
        """``scale**(2 * order)``."""
        return float(self.scale ** (2 * order))

    def atoms(self, grid: Grid, dimension: int = 1) -> Atoms:
        """One atom, whatever the grid."""
        return Atoms(np.array([self.scale**2], np.float64), np.zeros(1))

    def sample_multiplier(self, size: Any, *, rng: Seed = None, dimension: int = 1) -> Floats:
        """The variance, repeated."""
        return np.full(size, self.scale**2, np.float64)
