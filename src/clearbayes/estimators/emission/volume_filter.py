"""Gaussian filters over (planes, rows, columns), and the noise that they leave."""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.emission.detection import blurred
from clearbayes.noise.field import NoiseField
from clearbayes.noise.law import Stabilisable

_BAND = 16  # planes that are computed at once


@dataclass(frozen=True, eq=False)
class VolumeNoise:
    """One colour's `law`, the correlation within a plane as a `field`, and a map of `sigmas` that multiplies both."""

    law: Stabilisable
    field: NoiseField
    sigmas: Floats | None = None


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
