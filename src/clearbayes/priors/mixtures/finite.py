"""Mixtures of a few Gaussians."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.law import Seed
from clearbayes.priors.mixtures.atoms import Atoms, Grid
from clearbayes.priors.mixtures.family import ScaleMixture
from clearbayes.priors.mixtures.fitting import scale_parameter, shape_parameter

_SHARES = 1e-5, 0.999


class _FiniteMixture(ScaleMixture):
    may_vanish: ClassVar[bool] = True

    @abstractmethod
    def _components(self) -> tuple[Any, Any]:
        """The variances, and their probabilities."""

    def atoms(self, grid: Grid, dimension: int = 1) -> Atoms:
        variances, weights = self._components()
        return Atoms(np.array(variances, np.float64), np.log(np.maximum(weights, 1e-305)))

    def multiplier_moment(self, order: int, dimension: int = 1) -> float:
        variances, weights = self._components()
        return float(np.power(variances, order) @ weights)

    def sample_multiplier(self, size: Any, *, rng: Seed = None, dimension: int = 1) -> Floats:
        variances, weights = self._components()
        return np.random.default_rng(rng).choice(np.array(variances, np.float64), size, p=weights)


@dataclass(frozen=True)
class TwoGaussians(_FiniteMixture):
    """``(1 - probability) N(0, small) + probability N(0, large)``; `small` and `large` are variances."""

    probability: float = shape_parameter(*_SHARES, limit=1)
    small: float = scale_parameter(2)
    large: float = scale_parameter(2)

    def _components(self) -> tuple[Any, Any]:
        return [self.small, self.large], [1 - self.probability, self.probability]

    @classmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """Two moments do not settle three parameters, so `small` is taken as a quarter of `mean`."""
        spike = BernoulliGaussian.from_moments(0.75 * mean, spread / 0.75**2)
        return cls(spike.probability, mean / 4, mean / 4 + spike.large)

    @classmethod
    def first_guess(cls, y: Floats, variance: float, spread: float) -> Self:
        """`small` comes from the median, since a few large values dominate the moments."""
        return replace(cls.from_moments(variance, spread), small=min(np.median(y * y) / 0.455, variance / 4) + 1e-2)


@dataclass(frozen=True)
class BernoulliGaussian(_FiniteMixture):
    """Exactly 0 or, with `probability`, Gaussian with the variance `large`."""

    probability: float = shape_parameter(*_SHARES, limit=1)
    large: float = scale_parameter(2)

    def _components(self) -> tuple[Any, Any]:
        return [0, self.large], [1 - self.probability, self.probability]

    @classmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """``probability = 1 / (1 + spread)``."""
        probability = float(np.clip(1 / (1 + spread), *_SHARES))
        return cls(probability, mean / probability)


@dataclass(frozen=True)
class Jeffreys(_FiniteMixture):
    """The prior of BLS-GSM: ``log(U / scale**2)`` is equally likely to be `lowest`, `lowest` + 2, ... or `highest`.

    With no lower limit the posterior would be improper; a lower one shrinks more. A fit only sets
    `scale`, to the signal's standard deviation.
    """

    scale: float = field(default=1.0, metadata={"power": 1, "limit": np.inf})
    lowest: float = -20.5
    highest: float = 3.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not -300 < self.lowest <= self.highest < 300:
            raise InputError(f"the limits are {self.lowest} and {self.highest}; pass them in order, within 300 of 0.")

    def _components(self) -> tuple[Any, Any]:
        logs = np.arange(self.highest, self.lowest - 1e-9, -2)[::-1]
        return self.scale**2 * np.exp(logs), np.full(len(logs), 1 / len(logs))

    @classmethod
    def from_moments(cls, mean: float, spread: float, dimension: int = 1) -> Self:
        """The customary limits, around `mean`."""
        return cls(mean**0.5)
