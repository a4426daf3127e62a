"""The one quadrature that turns a multiplier's density into atoms."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.law import Seed
from clearbayes.priors.mixtures.atoms import Atoms, Grid, normalised
from clearbayes.priors.mixtures.family import ScaleMixture


@dataclass(frozen=True)
class ContinuousMixture(ScaleMixture):
    """A mixture whose multiplier has a density, which is integrated on a grid of log U."""

    @abstractmethod
    def log_multiplier_density(self, t: Floats, dimension: int = 1) -> Floats:
        """The log of the density of ``t = log U``."""

    @property
    @abstractmethod
    def _width(self) -> float:
        """Of the narrowest feature in that density."""

    def _tails(self, dimension: int) -> tuple[float, float]:
        """The rates at which that density falls on the left and on the right; infinite if faster than any."""
        return np.inf, np.inf

    def _centre(self, dimension: int) -> float:
        """A typical log U."""
        return float(np.log(self.multiplier_moment(1, dimension)))

    def _point(self) -> float | None:
        """The multiplier, where the parameters make it constant."""
        return None

    def grid(self, low: float, high: float, step: float = 0.25, dimension: int = 1) -> Grid:
        """Nodes that resolve this law from the multiplier `low` to at least `high`."""
        top = max(np.log(high), self._centre(dimension) + 12 * min(max(self._width, 0.3), 1))
        return Grid(np.log(low), top, step * min(max(self._width, 0.02), 1))

    def atoms(self, grid: Grid, dimension: int = 1) -> Atoms:
        """The trapezoid rule in log U. What lies below the grid is shared between 0 and the first node."""
        if (point := self._point()) is not None:
            return Atoms(np.array([point]), np.zeros(1))
        depth = 30 * min(max(self._width, 0.3), 1) + max(grid.low - self._centre(dimension), 0)
        below = int(depth / grid.step) + 1
        t = grid.low + grid.step * np.arange(-below, int((grid.high - grid.low) / grid.step) + 2)
        logs = np.maximum(self.log_multiplier_density(t, dimension) + np.log(grid.step), -1e300)
        left, right = self._tails(dimension)
        small = np.exp(logs[:below])
        lifted = small @ np.exp(t[:below] - grid.low)  # keeps the mean of U
        vanished = small.sum() - lifted + small[0] / np.expm1(min(left * grid.step, 700))
        logs[below - 1] = np.log(vanished) if vanished > 0 else -1e300
        logs[below] = np.logaddexp(logs[below], np.log(lifted) if lifted else -1e300)
        # The last node stands for all above it, whose likelihoods form a geometric series; weights need not sum to 1.
        logs[-1] -= np.log1p(-np.exp(-grid.step * (right + dimension / 2)))
        return Atoms(np.append(0, np.exp(t[below:])), logs[below - 1 :])

    def sample_multiplier(self, size: Any, *, rng: Seed = None, dimension: int = 1) -> Floats:
        """Draws of U, by inverting its distribution function."""
        if (point := self._point()) is not None:
            return np.full(size, point)
        t = self._centre(dimension) + np.linspace(-60, 15, 6000) * min(max(self._width, 0.3), 1)
        shares = normalised(self.log_multiplier_density(t, dimension))[1]
        return np.exp(np.interp(np.random.default_rng(rng).random(size), np.cumsum(shares) - shares / 2, t))
