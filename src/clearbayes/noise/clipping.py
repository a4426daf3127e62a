"""Values that were cut off at the ends of a sensor's or a file's range."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import regional_mean
from clearbayes.core.types import Floats

_LEAST_SHARE = 1e-3


@cache
def _clipped_moments() -> tuple[Floats, Floats, Floats]:
    """For t on a grid, the mean and standard deviation of ``max(t + n, 0)``, with ``n ~ N(0, 1)``."""
    t = np.linspace(-3, 5, 161)
    below, density = np.array([math.erfc(-at / 2**0.5) / 2 for at in t]), np.exp(-(t**2) / 2) / (2 * np.pi) ** 0.5
    mean = t * below + density
    return t, mean, np.sqrt((t**2 + 1) * below + t * density - mean**2)


@dataclass(frozen=True)
class Limits:
    """The values at which a channel is clipped; infinite where it is not."""

    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, values: Floats) -> "Limits":
        """Find extremes that hold far more pixels than the values next to them."""
        ends = [-math.inf, math.inf]
        for side, signed in enumerate((values, -values) if values.size else ()):
            extreme = signed.min()
            piled = np.count_nonzero(signed == extreme)
            if max(_LEAST_SHARE * values.size, 8) < piled < values.size:
                others = signed[signed > extreme]
                if piled > 1.5 * np.count_nonzero(others == others.min()):
                    ends[side] = float(-extreme if side else extreme)
        return cls(*ends)

    def near(self, planes: Floats, sigma: float) -> NDArray[np.bool_] | None:
        """Where the local mean lies within two sigmas of a limit; None if there is no limit."""
        if self == Limits():
            return None
        means = regional_mean(planes, 2)
        return (means < self.low + 2 * sigma) | (means > self.high - 2 * sigma)

    def unclipped_sigma(self, means: Floats, sigmas: Floats) -> tuple[Floats, Floats]:
        """The sigma of Gaussian noise that has these moments once clipped, and where that is well defined."""
        _, mean, deviation = _clipped_moments()
        rooms = [(means - self.low) / sigmas, (self.high - means) / sigmas]
        shrinking = [np.interp(room, mean / deviation, deviation) for room in rooms]
        return sigmas / (shrinking[0] * shrinking[1]), np.minimum(*rooms) > 0.75

    def unclip(self, means: Floats, observed: Floats, variance: Callable[[Floats], Floats]) -> Floats:
        """The clean values whose clipped noisy copies have these means, kept within the limits."""
        t, mean, _ = _clipped_moments()
        result = means.copy()
        for limit, sign in ((self.low, 1), (self.high, -1)):
            if math.isfinite(limit) and (sigma := float(variance(np.array(limit))) ** 0.5) > 0:
                # Limits come from a sample; a value beyond one shows that it does not hold there.
                near = (sign * (means - limit) < 4 * sigma) & (sign * (observed - limit) >= 0)
                room = sign * (means[near] - limit) / sigma
                result[near] = limit + sign * sigma * np.maximum(room + np.interp(room, mean, t - mean), 0)
        return result
