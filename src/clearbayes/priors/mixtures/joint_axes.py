"""Diagonalising the covariances of a signal and of its noise together."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.priors.mixtures.atoms import Atoms, Grid
from clearbayes.priors.mixtures.family import ScaleMixture


def noise_matrix(noise: Any, dimension: int) -> Floats:
    """A covariance matrix, from itself or from the sigma of white noise."""
    noise = np.asarray(noise, np.float64)
    if noise.shape not in ((), (dimension, dimension)) or not np.isfinite(noise).all():
        raise InputError(
            f"the noise has the shape {noise.shape}; pass a sigma or a {dimension}x{dimension} covariance."
        )
    return noise if noise.ndim else noise**2 * np.eye(dimension)


@lru_cache(maxsize=512)
def _eigen(matrix: bytes, size: int) -> Any:
    """A band's noise is the same in every fit and for every image."""
    return np.linalg.eigh(np.frombuffer(matrix).reshape(size, size))


@dataclass(frozen=True, eq=False)
class JointAxes:
    """Axes in which the noise is white and the signal's covariance is diagonal, with the values `powers`.

    ``v = y @ whiten``, and ``y = v @ colour.T`` but for directions without noise, which are left out.
    """

    whiten: Floats
    colour: Floats
    powers: Floats
    log_volume: float

    @classmethod
    def of(cls, signal: Floats, noise: Floats, least: float = 1e-8) -> "JointAxes":
        """From two covariances. Directions with under `least` of the strongest noise count as having none."""
        levels, axes = _eigen(noise.tobytes(), len(noise))
        if not levels[-1] > 0:
            raise InputError("the noise's covariance is zero, so there is nothing to remove; use the data as they are.")
        kept = levels > least * levels[-1]
        levels, white = levels[kept], axes[:, kept] / np.sqrt(levels[kept])
        powers, turn = np.linalg.eigh(white.T @ signal @ white)
        return cls(white @ turn, white * levels @ turn, np.maximum(powers, 0), np.log(2 * np.pi * levels).sum() / 2)

    def floored(self, share: float) -> "JointAxes":
        """With some power along every axis: this `share` of the strongest's, or of the noise's if less."""
        return replace(self, powers=np.maximum(self.powers, share * np.clip(self.powers[-1], 1e-3, 1)))

    def noise_shares(self, atoms: Atoms) -> Floats:
        """``1 / (1 + u_k * power_i)``: what the Wiener filter of atom k removes along axis i."""
        return 1 / (1 + np.outer(atoms.variances, self.powers))

    def log_likelihoods(self, v: Floats, atoms: Atoms) -> Floats:
        """``log N(y; u_k Sigma + C)``, as (samples, atoms)."""
        shares = self.noise_shares(atoms)
        return np.log(shares).sum(axis=1) / 2 - self.log_volume - (v * v) @ (shares.T / 2)

    def grid(self, multiplier: ScaleMixture, v: Floats, step: float = 0.5) -> Grid:
        """Nodes that serve these samples."""
        strongest, total = max(self.powers[-1], 1e-30), max(self.powers.sum(), 1e-30)
        top = 40 * max(np.max(np.sum(v * v, axis=1), initial=0) / total, 1 / strongest)
        return multiplier.grid(
            0.04 * step**2 / strongest, top, step * min(1, (10 / v.shape[1]) ** 0.5), len(self.whiten)
        )
