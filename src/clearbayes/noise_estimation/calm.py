"""The floor of correlated noise, from the calmest blocks.

Its spectrum can be that of a texture, so no model of texture tells them apart. But noise is as strong in middling
blocks as in calm ones, and texture is not. A block that is picked for its low power has less than its share of noise.
So the coefficients are split like a chequerboard: one half ranks the blocks, the other is held out and measured, and
then they swap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.thinning import quantile
from clearbayes.core.types import Floats
from clearbayes.noise_estimation.blocks import ACROSS, DOWN, RADIUS, Blocks, product

RINGS = np.digitize(RADIUS, (2.5, 4.5, 7))
"""The ring of frequencies of each coefficient."""
RING_MEANS = (np.eye(4)[RINGS] / np.bincount(RINGS)).astype(np.float32)
"""The matrix that takes the coefficients' values to their mean in each ring."""

_HALF = (DOWN + ACROSS) % 2
_SCORES = ((_HALF[:, None] != [0, 1]) / RADIUS[:, None]).astype(np.float32)
_CALM, _MIDDLING = 0.22, 0.5
_TINY = np.float32(1e-10)


def _ranks(scores: Floats, groups: NDArray[np.intp]) -> Floats:
    """For both columns of `scores`, each block's place in its group, from 0 to 1."""
    sizes, ranks = np.bincount(groups), np.empty(scores.T.shape)
    for half, order in zip(ranks, np.argsort(scores.T), strict=True):
        half[order[np.argsort(groups[order].astype(np.uint8), kind="stable")]] = np.arange(len(order))
    return ((ranks - (np.cumsum(sizes) - sizes)[groups]) / sizes[groups]).T


def _held_out_means(powers: Floats, chosen: NDArray[np.bool_]) -> Floats:
    """Each coefficient's mean over the blocks that the other half has `chosen`."""
    return np.einsum("bh,bk->hk", (chosen / chosen.sum(axis=0)).astype(np.float32), powers)[_HALF, np.arange(63)]


def growths(powers: Floats, cuts: Sequence[float]) -> Floats:
    """The log mean power in each ring, of the blocks whose ranks from 0 to 1 lie between successive `cuts`."""
    ranks = _ranks(product(powers, _SCORES), np.zeros(len(powers), np.intp))
    parts = [(start <= ranks) & (ranks < stop) for start, stop in pairwise(cuts)]
    return np.log(np.array([_held_out_means(powers, part) for part in parts]) @ RING_MEANS)


@dataclass(frozen=True, eq=False)
class Calm:
    """The calm blocks' `variances` in each group, their `spectrum` with a mean of 1, and its `growth`.

    The growth is the log ratio of the middling blocks' power to theirs, in each ring. `count` is the number of
    independent calm blocks.
    """

    variances: Floats
    spectrum: Floats
    growth: Floats
    count: float

    @property
    def powers(self) -> Floats:
        """The power at each coefficient, in the first group."""
        return self.variances[0] * self.spectrum

    @classmethod
    def of(cls, blocks: Blocks, groups: NDArray[np.intp] | None = None) -> "Calm":
        """Blocks are ranked within their group."""
        groups, powers = np.zeros(len(blocks), np.intp) if groups is None else groups, blocks.powers + _TINY
        inside, around = product(powers, _SCORES), blocks.roughness[:, None] + 1e-30
        ranks = _ranks(inside / quantile(inside, 0.5) + around / quantile(around, 0.5), groups)
        calm, middling = ranks < _CALM, (ranks >= _CALM) & (ranks < _MIDDLING)

        def levels(weights: Floats) -> Floats:
            sums = product(powers, ((_HALF[:, None] == [0, 1]) * weights[:, None]).astype(np.float32))
            return np.bincount(groups, np.sum(sums * calm, axis=1)) / np.bincount(groups, calm @ np.bincount(_HALF))

        relative = powers / levels(np.ones(63)).astype(np.float32)[groups, None]
        spectrum, next_spectrum = (_held_out_means(relative, part).astype(float) for part in (calm, middling))
        growth = np.log((next_spectrum @ RING_MEANS) / (spectrum @ RING_MEANS))
        # Texture lies mostly at low frequencies, so a group's level is that of its whitened blocks.
        variances = levels(spectrum.mean() / spectrum) * blocks.unit**2
        return cls(variances, spectrum / spectrum.mean(), growth, _CALM * len(blocks) / blocks.overlap)
