"""What the network reads. All of it is in units of the noise and free of the image's offset."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.kernels.gains import write_features
from clearbayes.noise.field import NoiseField

Plane = Floats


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

    def fill(self, cells: Plane, margin: int = 0) -> None:
        """Write the features of each 2x2 cell to `cells`, float32 of (rows, columns, features), inside a margin."""
        planes = [
            np.ascontiguousarray(plane, np.float32) for plane in (self.removed, self.revised, self.detail, self.guide)
        ]
        write_features((*planes, *(smooth(smooth(plane)) for plane in planes[2:])), self.context, margin, cells)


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
