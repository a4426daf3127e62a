"""What the network reads. All of it is in units of the noise and free of the image's offset."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.filters import halve, regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.noise.field import NoiseField

Plane = Floats
FEATURES = 24
_SOFT_LIMIT = 12.0


@dataclass(frozen=True)
class Evidence:
    """One component's plane, with even sides.

    Parameters
    ----------
    removed : ndarray
        The data less the estimate.
    revised : ndarray
        An earlier estimate less this one.
    detail : ndarray
        The estimate less its regional mean.
    guide : ndarray
        The `detail` of another colour, or zeros.
    context : ndarray
        From `context_of`.
    """

    removed: Plane
    revised: Plane
    detail: Plane
    guide: Plane
    context: Plane

    def part(self, index: Any) -> "Evidence":
        """A strip."""
        return Evidence(self.removed[index], self.revised[index], self.detail[index], self.guide[index], self.context)

    def fill(self, cells: Plane) -> None:
        """Write the features of each 2x2 cell to `cells`, of shape (rows / 2, columns / 2, features)."""
        slow, slow_guide = smooth(smooth(self.detail)), smooth(smooth(self.guide))
        fine = self.removed, 3 * self.revised, 3 * (self.detail - slow), 2 * (self.guide - slow_guide)
        planes = [plane[row::2, column::2] for plane in fine for row in (0, 1) for column in (0, 1)]
        stacked = np.array([*planes, halve(slow), halve(slow_guide) / 2])
        stacked /= 1 + abs(stacked) * (1 / _SOFT_LIMIT)  # a star of a million sigmas reads like a strong edge
        cells[..., : len(stacked)] = stacked.transpose(1, 2, 0)
        cells[..., len(stacked) : FEATURES] = self.context


def detail_of(estimate: Plane) -> Plane:
    """What an estimate has beyond its mean over about eight pixels."""
    return estimate - regional_mean(estimate, 2)


def context_of(noise: NoiseField, *, leading: bool, coloured: bool, refining: bool) -> Plane:
    """Six numbers: the noise's correlation at three distances, and the component's role."""
    lags = [0.0] * 3
    if noise.correlation is not None:
        centre = len(noise.correlation) // 2
        lags = [noise.correlation[centre, centre + lag] + noise.correlation[centre + lag, centre] for lag in (1, 2, 4)]
    return np.array([*lags, not leading, leading and coloured, refining], np.float32)
