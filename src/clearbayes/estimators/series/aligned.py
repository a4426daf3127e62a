"""The estimate of views that lie on one grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.series.low_rank import LocalLowRank
from clearbayes.estimators.series.patterns import haar, mix_views, principal_views, wide_patterns
from clearbayes.estimators.series.refit import refitted
from clearbayes.estimators.series.sparse import shrink_sparse
from clearbayes.estimators.series.tuning import TUNING
from clearbayes.noise.field import NoiseField

LEAST_VARIANCE = 1e-4
"""Pixels with less noise than this, in units of the typical one's, are treated as having this much."""


@dataclass(frozen=True, eq=False)
class AlignedViews:
    """Takes views apart from the widest pattern to the narrowest. Each step estimates what the last one left.

    1. Patterns across the views that fill the field, the mean first. Each is a picture, for the `spatial` prior.
    2. Patterns that hold within a block: `LocalLowRank`.
    3. Changes that last a few views, which are sparse in Haar functions along the views times cosines.

    A ``run`` along a flow has only its mean in step 1, and is too short for step 2. Its changes are sparse along its
    principal views, and are `refitted` in each block unless `fast`. ``bands`` have no mean and no step 3.
    """

    spatial: Prior
    noises: Sequence[NoiseField]
    kind: Literal["still", "run", "bands"]
    fast: bool = False

    def __call__(self, cube: Floats, variance: Floats | None = None, seen: Floats | None = None) -> Floats:
        """For float32 (colours, views, rows, columns), which is overwritten.

        `variance` (views, rows, columns) scales the noise. `seen` is 0 where a view has no value, and else 1.
        """
        if variance is None:
            return self._with_equal_noise(cube, np.ones(cube.shape[1]), None, seen)
        variance = np.maximum(variance, LEAST_VARIANCE)
        sigmas = np.exp(np.log(variance).mean(axis=(1, 2), keepdims=True) / 2)
        cube /= sigmas
        return self._with_equal_noise(cube, 1 / sigmas.ravel(), variance / sigmas**2, seen) * sigmas

    def _with_equal_noise(self, cube: Floats, gains: Floats, variance: Floats | None, seen: Floats | None) -> Floats:
        """For views that were multiplied by these `gains`, so that all have the same typical noise."""
        basis, pictures, coverage = np.zeros((0, len(gains))), cube[:, :0], np.float32(1)
        if self.kind != "bands":
            basis = gains[None] / np.linalg.norm(gains)
            if seen is not None:
                coverage = np.maximum(mix_views(basis**2, seen[None])[0], np.float32(np.min(basis**2)))
                cube *= seen
            pictures = mix_views(basis, cube) / coverage
            cube -= pictures * basis.reshape(-1, 1, 1).astype(np.float32)
            if seen is not None:
                cube *= seen
        spread = None if variance is None else np.sqrt(variance)
        if self.kind != "run":
            even = cube if spread is None else cube / spread
            if len(wide := wide_patterns(even, self.noises[0], all_of_them=self.kind == "bands")):
                cube -= mix_views(wide.T, more := mix_views(wide, cube))
                basis, pictures = np.concatenate([basis, wide]), np.concatenate([pictures, more], axis=1)
        estimate = self._changes(cube) if spread is None else self._changes(cube / spread) * spread
        if len(basis):
            maps = None
            if variance is not None or seen is not None:
                maps = np.ones_like(pictures[0]) if variance is None else mix_views(basis**2, variance[None])[0]
                maps[:1] /= coverage
            found = np.array(self.spatial(list(pictures), [replace(noise, variance=maps) for noise in self.noises]))
            estimate += mix_views(basis.T, found - mix_views(basis, estimate))
        return estimate

    def _sparse(self, parts: Floats, basis: Floats) -> Floats:
        """From the views' `parts` along a basis, which are overwritten, to the estimate of the views."""
        still = self.kind == "still"
        gate = TUNING.gate_among(len(basis)) if still else TUNING.moving_gate
        for planes, noise in zip(parts, self.noises, strict=True):
            planes[...] = shrink_sparse(planes, noise, gate, full_height=still)
        return mix_views(basis.T, parts)

    def _changes(self, cube: Floats) -> Floats:
        if self.kind == "run":
            basis = principal_views(cube, self.noises[0])[0]
            changes = self._sparse(mix_views(basis, cube), basis)
            return changes if self.fast else refitted(cube, changes, self.noises)
        changes = LocalLowRank(self.spatial, self.noises, ordered=self.kind == "still")(cube)
        if self.kind == "still":
            basis = haar(cube.shape[1])
            changes += self._sparse(mix_views(basis, cube - changes), basis)
        return changes
