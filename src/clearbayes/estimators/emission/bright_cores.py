"""Setting the cores of bright, sharp stars aside while the rest is denoised.

A patch or a cosine block that holds such a core keeps all of its noise, which rings the star with false peaks.
The core itself has nothing to gain from a prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import smooth
from clearbayes.core.types import Floats
from clearbayes.noise.field import NoiseField

_SHARP = 10.0  # sigmas by which a core's peak stands over its 3x3 binomial mean
_CORE = 4.5  # sigmas over the sky
_REACH = 8
_OFFSETS = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1]
_SKY = np.hypot(*_OFFSETS) > 5.5


@dataclass(frozen=True, eq=False)
class BrightCores:
    """Squares around the cores: their `pixels` (plane, row, column), and the `shares` of each that are set aside."""

    pixels: tuple[NDArray[np.intp], ...]
    shares: Floats

    @classmethod
    def of(cls, planes: Floats, noise: NoiseField) -> "BrightCores":
        """Those of a component (planes, rows, columns) that stand alone on an even sky."""
        sigma = np.broadcast_to(1 if noise.variance is None else np.sqrt(noise.variance), planes.shape)
        sharp = np.flatnonzero(planes - smooth(planes) > _SHARP * sigma)
        plane, rows, columns = (index[:, None, None] for index in np.unravel_index(sharp, planes.shape))
        # Squares at a border are left out. First come the peaks, since they are few.
        chosen = (np.minimum(rows, planes.shape[1] - 1 - rows) >= _REACH) & (
            np.minimum(columns, planes.shape[2] - 1 - columns) >= _REACH
        )
        plane, rows, columns = (index[chosen[:, 0, 0]] for index in (plane, rows, columns))
        near = _OFFSETS[:, _REACH - 1 : _REACH + 2, _REACH - 1 : _REACH + 2]
        chosen = planes[plane, rows + near[0], columns + near[1]].reshape(-1, 9).argmax(axis=1) == 4
        plane, rows, columns = (index[chosen] for index in (plane, rows, columns))
        pixels = np.broadcast_arrays(plane, rows + _OFFSETS[0], columns + _OFFSETS[1])
        light = _over_sky(planes[*pixels]) / np.maximum(sigma[plane, rows, columns], 1e-4)
        alone = abs(light[:, _SKY]).max(axis=1) < _CORE
        cores = (light[alone] > _CORE).astype(np.float32)
        shares = np.minimum(3 * smooth(smooth(cores)), 1) if alone.any() else cores
        return cls(tuple(index[alone] for index in pixels), shares)

    def light(self, planes: Floats) -> Floats:
        """What is set aside of a component, at `pixels`."""
        return self.shares * _over_sky(planes[self.pixels])

    def without(self, components: Sequence[Floats]) -> Sequence[Floats]:
        """The components with sky in place of the cores."""
        if not self.shares.size:
            return components
        remainders = [component.copy() for component in components]
        for remainder in remainders:
            np.subtract.at(remainder, self.pixels, self.light(remainder))
        return remainders


def _over_sky(squares: Floats) -> Floats:
    return squares - squares[:, _SKY].mean(axis=1)[:, None, None]
