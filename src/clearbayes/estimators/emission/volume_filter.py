"""Gaussian filters over (planes, rows, columns), and the noise that they leave."""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.emission.detection import blurred
from clearbayes.noise.field import NoiseField
from clearbayes.noise.law import Stabilisable

_FARTHEST = 1e9  # in units of the noise; sums of its squares still fit float32
_BAND = 16  # planes that are computed at once


@dataclass(frozen=True, eq=False)
class VolumeNoise:
    """One colour's `law`, the correlation within a plane as a `field`, and a map of `sigmas` that multiplies both.

    Its methods are for values that are `scaled`: less an `origin` and over a `unit`, so that float32 suits any image.
    """

    law: Stabilisable
    field: NoiseField
    sigmas: Floats | None = None
    origin: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, volume: Floats, law: Stabilisable, field: NoiseField, sigmas: Floats | None) -> "VolumeNoise":
        """In units of the noise at this volume's typical level."""
        origin = np.median(thinned(volume, 1000), keepdims=True).astype(np.float64)
        return cls(law, field, sigmas, origin.item(), law.deviation(origin).item() or 1.0)

    def scaled(self, volume: Floats) -> Floats:
        """From the image's units, as a new array."""
        return np.clip((volume - self.origin) / self.unit, -_FARTHEST, _FARTHEST).astype(np.float32, copy=False)

    def _unscaled(self, clean: Floats) -> Floats:
        return clean.astype(np.float64) * self.unit + self.origin

    @property
    def least_clean(self) -> float:
        """The lowest value that the law allows."""
        return (self.law.least_clean - self.origin) / self.unit

    def variance(self, clean: Floats) -> Floats:
        """The law's, without the map."""
        return (self.law.variance(self._unscaled(clean)) / self.unit**2).astype(np.float32)

    def deviation(self, clean: Floats) -> Floats:
        """The law's, which is kept above zero, without the map."""
        return self.law.deviation(self._unscaled(clean)) / self.unit

    def skewness(self, clean: Floats) -> Floats:
        """The law's."""
        return self.law.skewness(self._unscaled(clean))


def plane_weights(count: int, depth: float) -> Floats:
    """The matrix of a Gaussian mean across `count` planes, of sigma `depth`. Each row sums to 1."""
    weights = np.exp(-0.5 * (np.subtract.outer(*[np.arange(count)] * 2) / depth) ** 2)
    weights[weights < 1e-3] = 0
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def filtered_volume(volume: Floats, weights: Floats, width: float) -> Floats:
    """Mix the planes by these `weights`, and blur each by a sigma of `width` pixels."""
    flat = volume.reshape(len(volume), -1)
    mixed = np.empty(flat.shape, np.result_type(weights, flat))
    for rows in (slice(start, start + _BAND) for start in range(0, len(flat), _BAND)):
        first, last = np.flatnonzero(weights[rows].any(axis=0))[[0, -1]]  # most weights are zeros
        np.matmul(weights[rows, first : last + 1], flat[first : last + 1], out=mixed[rows])
    return blurred(mixed.reshape(volume.shape), width**2)
