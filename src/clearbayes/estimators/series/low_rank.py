"""A Gaussian prior across the views, fitted anew in each block: a few footprints times their traces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.series.blocks import LINES, SIDE, WINDOW, Grid, blended, noise_along
from clearbayes.estimators.series.patterns import SEARCHED_COLOURS
from clearbayes.estimators.series.sparse import shrink_sparse
from clearbayes.estimators.series.traces import denoise_traces
from clearbayes.estimators.series.tuning import TUNING
from clearbayes.noise.field import NoiseField

_MOST_RANK = 12
_VIEWS_PER_RANK = 4
_AFFORDABLE = 0.1  # footprints per block and view; past that, the spatial prior would take most of the time


def _along_time(features: Floats) -> Floats:
    smoothed = features * 0.5
    smoothed[:, 1:] += features[:, :-1] * 0.25
    smoothed[:, :-1] += features[:, 1:] * 0.25
    return smoothed


def _strongest(features: Floats, *, ordered: bool) -> tuple[Floats, Floats]:
    """Each block's squared singular values, falling, and its left singular vectors times their singular values."""
    features = (_along_time(features) if ordered else features).astype(np.float64)
    if features.shape[1] <= features.shape[2]:
        powers, vectors = np.linalg.eigh(features @ features.mT)
        return powers[:, ::-1], (vectors * np.sqrt(np.maximum(powers, 0))[:, None])[..., ::-1]
    powers, vectors = np.linalg.eigh(features.mT @ features)
    return powers[:, ::-1], features @ vectors[..., ::-1].copy()


@cache
def _noise_edge(views: int, features: int, *, ordered: bool) -> tuple[float, float]:
    """The mean and standard deviation of the largest squared singular value of noise, by simulation."""
    tops = _strongest(np.random.default_rng(0).normal(size=(32, views, features)), ordered=ordered)[0][:, 0]
    return float(tops.mean()), float(tops.std())


def _orthonormal(vectors: Floats) -> Floats:
    """The orthonormal columns nearest to these. Columns of zeros stay zero."""
    vectors = vectors.astype(np.float64)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    powers, axes = np.linalg.eigh(vectors.mT @ vectors)
    return (vectors @ (axes * np.where(powers > 1e-4, powers, np.inf)[:, None] ** -0.5) @ axes.mT).astype(np.float32)


@dataclass(frozen=True, eq=False)
class LocalLowRank:
    """Estimates activity that repeats in place, such as cells that flash.

    In each block, the views' covariance is taken from the slow cosines, which hold most activity and little noise.
    Its eigenvectors above the noise's largest eigenvalue are first traces. The block's projections on them are
    footprints, which have a spatial prior. Its projections on those are better traces, which have a prior along
    time if the views are `ordered`. Both steps run twice.
    """

    spatial: Prior
    noises: Sequence[NoiseField]
    ordered: bool

    def __call__(self, cube: Floats) -> Floats:
        """For (colours, views, rows, columns) under noise of unit variance."""
        if cube.shape[1] < _VIEWS_PER_RANK:
            return np.zeros_like(cube)
        return blended(cube.shape, lambda grid: self._blocks(grid.split(cube)))

    @cached_property
    def _slow_cosines(self) -> list[Floats]:
        """For each colour that is searched, one cosine per column, scaled to pick up noise of unit variance."""
        atoms = np.kron(LINES, LINES)[:, np.hypot(*np.ogrid[:SIDE, :SIDE]).ravel() < TUNING.band]
        return [atoms / np.sqrt(noise_along(atoms.T, noise)) for noise in self.noises[:SEARCHED_COLOURS]]

    def _first_traces(self, blocks: Floats) -> Floats:
        """As (blocks, views, rank), with zeros past each block's rank."""
        count, views, _ = blocks.shape
        colours = blocks.reshape(count, views, -1, SIDE**2)
        features = np.concatenate([colours[:, :, at] @ atoms for at, atoms in enumerate(self._slow_cosines)], axis=2)
        powers, traces = _strongest(features, ordered=self.ordered)
        edge, spread = _noise_edge(views, features.shape[2], ordered=self.ordered)
        ranks = np.sum(powers > edge + TUNING.edge * spread, axis=1)
        rank = min(int(ranks.max()), _MOST_RANK, views // _VIEWS_PER_RANK)
        return traces[..., :rank] * (np.arange(rank) < ranks[:, None, None])

    def _footprints(self, noisy: Floats, *, thorough: bool) -> Floats:
        """Denoise footprints (count, colours * pixels). They lie side by side on a sheet, as one picture."""
        across = math.isqrt(len(noisy)) + 1
        down = -(-len(noisy) // across)
        sheet = Grid((down * SIDE, across * SIDE), (0, 0))
        planes = sheet.join(np.pad(noisy, ((0, down * across - len(noisy)), (0, 0)))[:, None])
        if thorough:
            found = self.spatial(list(planes), self.noises)
        else:
            found = [shrink_sparse(*colour, TUNING.moving_gate) for colour in zip(planes, self.noises, strict=True)]
        return sheet.split(np.array(found))[: len(noisy), 0]

    def _traces(self, blocks: Floats, footprints: Floats) -> Floats:
        """The denoised least-squares traces of footprints (blocks, rank, colours * pixels)."""
        gram = footprints.astype(np.float64) @ footprints.mT
        sizes = gram.diagonal(axis1=1, axis2=2)
        duals = np.linalg.inv(gram + np.eye(gram.shape[1]) * (1e-4 * sizes + 1e-6)[:, None]) @ footprints
        duals, used = duals.astype(np.float32), sizes > 1e-2
        traces = (duals @ blocks.mT) * used[..., None]
        if self.ordered:
            colours = duals[used].reshape(-1, len(self.noises), SIDE**2).swapaxes(0, 1)
            sigmas = np.sqrt(sum(map(noise_along, colours, self.noises)))[:, None] + np.float32(1e-20)
            traces[used] = denoise_traces(traces[used] / sigmas) * sigmas
        return traces.mT

    def _blocks(self, blocks: Floats) -> Floats | None:
        traces = self._first_traces(blocks)
        for last in (False, True):
            if not (used := traces.any(axis=1)).any():
                return None
            footprints = _orthonormal(traces).mT @ blocks
            affordable = used.sum() < _AFFORDABLE * blocks.shape[0] * blocks.shape[1]
            footprints[used] = self._footprints(footprints[used], thorough=last and bool(affordable))
            footprints[~used] = 0
            traces = self._traces(blocks, footprints)
        return traces @ (footprints * np.tile(WINDOW, len(self.noises)))
