"""The power of an image's 8x8 blocks, from the flattest to the rough ones.

A block that is picked for its low energy has less than its share of noise. So the cosine
coefficients are split like a chequerboard: one half (with the neighbouring blocks) ranks, the
other half is measured, and then they swap.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats
from clearbayes.kernels.cosine_filter import block_powers
from clearbayes.kernels.matrices import PITCH

ACROSS, DOWN = np.divmod(np.arange(64), 8)
"""The frequencies of each coefficient; 8 would be the highest that pixels can hold."""
RADIUS = np.hypot(ACROSS, DOWN)
RINGS = np.digitize(RADIUS, (1.5, 2.5, 3.7, 5.2, 7))
RING_SIZES = np.bincount(RINGS[1:])

_HALVES = np.array([(half == (ACROSS + DOWN) % 2) & (RADIUS > 0) for half in (0, 1)])
_RANK_EDGES = np.array([0, 0.06, 0.18, 0.4, 0.7])
_MOST_BLOCKS = 20_000
_RING_COLUMNS, _SCORE_COLUMNS = slice(0, 12), slice(12, 14)
_BANDS = np.zeros((64, PITCH), np.float32)
_BANDS[:, _RING_COLUMNS] = (_HALVES[:, None] * (np.arange(6)[:, None] == RINGS) / RING_SIZES[:, None]).reshape(12, 64).T
_BANDS[:, _SCORE_COLUMNS] = (_HALVES / np.maximum(RADIUS, 1)).T


def _around(values: Floats, distance: int) -> Floats:
    """The mean of the four entries at `distance` in a grid of blocks; the edge is mirrored."""
    total = np.zeros_like(values)
    for axis in (1, 2):
        places, count = np.arange(values.shape[axis]), values.shape[axis]
        for step in (-distance, distance):
            beyond = (places + step < 0) | (places + step >= count)
            total += values.take(np.where(beyond, places - step, places + step), axis, mode="clip")
    return total / 4


@dataclass(frozen=True)
class Profile:
    """Mean power by (bin, rank, ring); that of the two flattest ranks together; their level; independent blocks."""

    powers: Floats
    flat: Floats
    levels: Floats
    counts: Floats


class Blocks:
    """The blocks of planes that are at least 8x8, centred near 0 and scaled to moderate values.

    Blocks with a NaN are left out, and so are those in or beside a constant region.
    """

    def __init__(self, planes: Floats) -> None:
        self.step = 8 if planes.size > 16 * _MOST_BLOCKS else 4
        grid = (len(planes), *((side - 8) // self.step + 1 for side in planes.shape[1:]))
        rows = np.empty((-(-math.prod(grid) // 8) * 8, PITCH), np.float32)
        rows[math.prod(grid) :] = 0
        block_powers(np.require(planes, np.float32, ("C", "W")), self.step, _BANDS, rows)
        self.powers, self.bands = rows[: math.prod(grid), :64], np.ascontiguousarray(rows[: math.prod(grid), 64:])
        self._energy = (self.bands[:, 12] + self.bands[:, 13]).reshape(grid)

    @cached_property
    def usable(self) -> NDArray[np.intp]:
        """The indices of the blocks that can be measured."""
        region = (self._energy == 0).astype(np.float32)
        if region.any():  # scattered constant blocks are rounded values or sparse counts, not a filled region
            region *= _around(region, 1) >= 0.75
            for _ in range(16 // self.step):
                region += _around(region, 1)
        return np.flatnonzero(np.isfinite(self._energy) & (region == 0))

    @cached_property
    def means(self) -> Floats:
        """The mean of each usable block."""
        return self.powers[self.usable, 0]

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        """For each half, the usable blocks from flat to rough, by a score that is free of that half's noise."""
        energy = self._energy
        if len(self.usable) < energy.size:
            energy = np.where(np.isfinite(energy), energy, np.median(energy.ravel()[self.usable]))
        scores = self.bands[:, _SCORE_COLUMNS].T[::-1] + 0.5 * _around(energy, 8 // self.step).ravel()
        return np.argsort(scores[:, self.usable], axis=1)

    def ranks(self, bins: Floats | None = None) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each half, the blocks by bin and then by roughness; and where each (bin, rank) starts."""
        order, sizes = self._order, np.array([len(self.usable)])
        if bins is not None:
            order = np.take_along_axis(order, np.argsort(bins[order], axis=1, kind="stable"), 1)
            sizes = np.bincount(bins)
        starts = np.ceil(np.outer(sizes, _RANK_EDGES)).astype(int) + (np.cumsum(sizes) - sizes)[:, None]
        return self.usable[order], starts

    def profile(self, bins: Floats | None = None) -> Profile:
        """Measure each bin, or all usable blocks as one. A bin needs 16 blocks."""
        order, starts = self.ranks(bins)
        rings = self.bands[order[0], :6] + self.bands[order[1], 6:12]
        table = np.column_stack([rings, (self.powers[order[0], 0] + self.powers[order[1], 0]) / 2])
        sums = np.add.reduceat(table, starts.ravel(), dtype=np.float64).reshape(*starts.shape, -1)[:, :-1]
        counts = np.diff(starts)[..., None]
        powers, flat = sums / counts, sums[:, :2].sum(axis=1) / counts[:, :2].sum(axis=1)
        least = max(1e-5 * flat[:, :6].max(), 1e-30)
        independent = counts.sum(axis=(1, 2)) * (self.step / 8)
        return Profile(np.maximum(powers[..., :6], least), np.maximum(flat[:, :6], least), flat[:, 6], independent)

    def flat_coefficients(self) -> Floats:
        """Each coefficient's mean power in the two flattest ranks."""
        order, starts = self.ranks()
        means = [self.powers[indices[: starts[0, 2]]].mean(axis=0, dtype=np.float64) for indices in order]
        powers = np.where(_HALVES[0], means[0], means[1]) * (RADIUS > 0)
        return np.maximum(powers, max(1e-6 * powers.max(), 1e-30))
