"""Gaussian priors: ``x ~ N(mu, L)``."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.law import Seed
from clearbayes.operators.base import Shape


class GaussianPrior(ABC):
    """A mean and a covariance L, which is only ever applied, never formed. Priors are frozen dataclasses."""

    mean: Any

    @abstractmethod
    def covariance_power(self, values: Floats, power: float) -> Floats:
        """``L**power @ values``; directions without variance go to zero."""

    def spectrum(self, shape: Shape) -> Floats | None:
        """If the prior is stationary, L at each frequency of ``rfftn``."""
        return None

    @property
    def shape(self) -> Shape:
        """The shape of the images that it describes; empty if it suits any."""
        return np.shape(self.mean)

    @property
    def is_singular(self) -> bool:
        """Whether L has no inverse."""
        return False

    def whiten(self, image: Any) -> Floats:
        """``L**-0.5 (x - mu)``, which is white noise of unit variance if x follows the prior."""
        return self.covariance_power(np.asarray(image, np.float64) - self.mean, -0.5)

    def sample(self, shape: Shape | None = None, *, rng: Seed = None) -> Floats:
        """``mu + L**0.5 n``, an image from the prior; by default of the mean's shape."""
        return self.mean + self.covariance_power(
            np.random.default_rng(rng).standard_normal(shape or np.shape(self.mean)), 0.5
        )

    def log_density_and_gradient(self, image: Floats) -> tuple[float, Floats]:
        """Up to a constant."""
        gradient = -self.covariance_power(image - self.mean, -1)
        return 0.5 * float(np.sum(gradient * (image - self.mean))), gradient


@dataclass(frozen=True, eq=False)
class White(GaussianPrior):
    """Independent pixels: ``L = sigma**2``. `mean` and `sigma` are numbers or maps, in the image's units."""

    mean: Any
    sigma: Any

    def __post_init__(self) -> None:
        if not np.all(np.isfinite(self.sigma) & np.greater(self.sigma, 0)):
            raise InputError("the prior's sigma must be finite and above 0.")

    @property
    def shape(self) -> Shape:
        """That of its maps, if it has any."""
        return np.broadcast_shapes(np.shape(self.mean), np.shape(self.sigma))

    def covariance_power(self, values: Floats, power: float) -> Floats:
        """``sigma**(2 * power) * values``."""
        return values * np.asarray(self.sigma, np.float64) ** (2 * power)

    def spectrum(self, shape: Shape) -> Floats | None:
        """``sigma**2``, if that is one number."""
        return None if np.ndim(self.sigma) else np.full((1,) * len(shape), float(self.sigma) ** 2)
