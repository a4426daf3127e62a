"""Pixels that are replaced by random values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.averages import mode
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import NoiseLaw, describe


@dataclass(frozen=True, eq=False)
class Impulse(NoiseLaw):
    """Impulse noise: ``p(y; x) = probability / levels + (1 - probability) * [y == x]``.

    Parameters
    ----------
    probability : float
        The chance that a pixel is replaced.
    levels : int
        A replaced pixel takes one of the values 0, 1, ..., ``levels - 1``, all equally likely.
    """

    probability: float
    levels: int = 256

    heavy_tailed = True

    def __post_init__(self) -> None:
        self._require("probability", lambda share: 0 <= share < 1, "a share from 0 up to, but not including, 1")
        self._require("levels", lambda levels: levels >= 2 and levels % 1 == 0, "a whole number of 2 or more")
        object.__setattr__(self, "levels", int(self.levels))

    def __str__(self) -> str:
        return f"impulse noise, {describe(100 * self.probability)}% of pixels replaced by 0..{self.levels - 1}"

    @property
    def has_outliers(self) -> bool:
        """Whether any pixel is replaced."""
        return self.probability > 0

    @property
    def inliers(self) -> NoiseLaw:
        """No noise: a pixel that is not replaced is exact."""
        return Gaussian(0)

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return np.where(rng.random(clean.shape) < self.probability, rng.integers(self.levels, size=clean.shape), clean)

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.probability / self.levels + (1 - self.probability) * (observed == clean))

    def variance(self, clean: Floats) -> Floats:
        """``P * (Q**2 - 1) / 12 + P * (1 - P) * (x - (Q - 1) / 2)**2``."""
        share, levels = self.probability, self.levels
        return share * (levels**2 - 1) / 12 + share * (1 - share) * (clean - (levels - 1) / 2) ** 2

    def expectation(self, clean: Floats) -> Floats:
        """``(1 - P) * x + P * (Q - 1) / 2``."""
        return (1 - self.probability) * clean + self.probability * (self.levels - 1) / 2

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """There is none."""
        raise InputError(
            "the likelihood of pure impulses has no slope; use Composite(Gaussian(sigma), impulses=share)."
        )

    def _fisher_information(self, clean: Floats) -> Floats:
        return self.score(clean, clean)

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The mode."""
        return mode(views, weights)
