"""Gaussian filters over (planes, rows, columns), and the noise that they leave."""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.emission.detection import blurred
from clearbayes.noise.field import NoiseField
from clearbayes.noise.law import Stabilisable


@dataclass(frozen=True, eq=False)
class VolumeNoise:
    """One colour's `law`, the correlation within a plane as a `field`, and a map of `sigmas` that multiplies both."""

    law: Stabilisable
    field: NoiseField
    sigmas: Floats | None = None


def plane_weights(count: int, depth: float) -> Floats:
    """The matrix of a Gaussian mean across `count` planes, of sigma `depth`. Each row sums to 1."""
    weights = np.exp(-0.5 * (np.subtract.outer(*[np.arange(count)] * 2) / depth) ** 2)
    weights[weights < 1e-6] = 0  # denormal numbers are slow
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def filtered_volume(volume: Floats, weights: Floats, width: float) -> Floats:
    """Mix the planes by these `weights`, and blur each by a sigma of `width` pixels."""
    return blurred((weights @ volume.reshape(len(volume), -1)).reshape(volume.shape), width**2)
