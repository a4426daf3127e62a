"""White Gaussian noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.clipping import Limits
from clearbayes.noise.law import NoiseLaw, Stabilisable, describe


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

    is_gaussian = True
    signal_dependent = False

    def __post_init__(self) -> None:
        self._require("sigma", lambda sigma: sigma >= 0, "finite values of 0 or more", tuple(range(8)))

    def __str__(self) -> str:
        if np.ndim(self.sigma) > 1 or np.size(self.sigma) > 16:
            return f"Gaussian noise, sigma map from {describe(self.sigma.min())} to {describe(self.sigma.max())}"
        return f"Gaussian noise, sigma {describe(self.sigma)}"

    def variance(self, clean: Floats) -> Floats:
        """``sigma**2``."""
        return np.zeros_like(clean) + self.sigma**2

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """``(y - x) / sigma**2``."""
        return (observed - clean) / self.sigma**2

    def split_map(self, ndim: int) -> tuple[NoiseLaw, Floats | None]:
        """A map becomes its median sigma, and multiples of that. A list is a map only along a signal."""
        if np.ndim(self.sigma) < min(ndim, 2):
            return self, None
        typical = float(np.median(self.sigma)) or float(self.sigma.max())
        return Gaussian(typical), self.sigma / (typical or 1)

    def limits(self, observed: Floats) -> Limits:
        """The extremes at which values pile up."""
        return Limits.of(observed)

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

    def corrected(self, observed: Floats, stabilised: Floats, change: Floats) -> Floats:
        """``y + sigma * change``, which keeps all of y's digits."""
        return observed + np.multiply(change, self.sigma, dtype=observed.dtype)


def as_law(noise: Any) -> NoiseLaw:
    """A law as it is; numbers as Gaussian sigmas."""
    return noise if isinstance(noise, NoiseLaw) else Gaussian(noise)
