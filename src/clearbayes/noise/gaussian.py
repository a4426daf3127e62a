"""White Gaussian noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.law import NoiseLaw, Stabilisable, describe, normal_log_density


@dataclass(frozen=True, eq=False)
class Gaussian(Stabilisable):
    """White Gaussian noise: ``y = x + sigma * n``, with ``n ~ N(0, I)``.

    Parameters
    ----------
    sigma : float or array_like
        Standard deviation, in the units of the image: one value, one per channel, or a map with
        one per pixel.
    """

    sigma: Any

    def __post_init__(self) -> None:
        self._require("sigma", lambda sigma: sigma >= 0, "finite values of 0 or more", tuple(range(8)))

    def __str__(self) -> str:
        if np.ndim(self.sigma) > 1 or np.size(self.sigma) > 16:
            return f"Gaussian noise, sigma map from {describe(self.sigma.min())} to {describe(self.sigma.max())}"
        return f"Gaussian noise, sigma {describe(self.sigma)}"

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return clean + rng.normal(0, self.sigma, clean.shape)

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        return normal_log_density(observed - clean, self.variance(clean))

    def variance(self, clean: Floats) -> Floats:
        """``sigma**2``."""
        return np.zeros_like(clean) + self.sigma**2

    @property
    def channels(self) -> int | None:
        """The length of `sigma`, if it is a list."""
        return len(self.sigma) if np.ndim(self.sigma) == 1 else None

    def channel(self, index: int) -> NoiseLaw:
        """The law of one channel."""
        return Gaussian(self.sigma[index]) if self.channels else self

    def stabilise(self, observed: Floats) -> Floats:
        """``y / sigma``."""
        return observed / self.sigma

    def unstabilise(self, expected: Floats) -> Floats:
        """``sigma * expected``."""
        return expected * self.sigma
