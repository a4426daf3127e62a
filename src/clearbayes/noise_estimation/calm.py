"""The floor of correlated noise, from the calmest blocks.

Its spectrum can be that of a texture, so no model of texture tells them apart. But noise is as strong in middling
blocks as in calm ones, and texture is not. A block that is picked for its low power has less than its share of noise.
So the coefficients are split like a chequerboard: one half ranks the blocks, the other is held out and measured, and
then they swap.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats
from clearbayes.noise_estimation.blocks import ACROSS, DOWN, RADIUS, Blocks, product
from clearbayes.noise_estimation.floor import Floor

RINGS = np.digitize(RADIUS, (2.5, 4.5, 7))
"""The ring of frequencies of each coefficient."""

_HALF = (DOWN + ACROSS) % 2
_SCORES = ((_HALF[:, None] != [0, 1]) / RADIUS[:, None]).astype(np.float32)
_CALM, _MIDDLING = 0.22, 0.5


def ring_means(values: Floats) -> Floats:
    """The mean of the coefficients' values in each ring."""
    return np.bincount(RINGS, values) / np.bincount(RINGS)


@dataclass(frozen=True, eq=False)
class Calm:
    """The calm blocks' `floor`, their `spectrum` with a mean of 1, and its `growth`.

    The growth is the log ratio of the middling blocks' power to theirs, at each coefficient's ring. `count` is the
    number of independent calm blocks.
    """

    floor: Floor
    spectrum: Floats
    growth: Floats
    count: float

    @property
    def powers(self) -> Floats:
        """The power at each coefficient, in the first group."""
        return self.floor.variances[0] * self.spectrum

    @classmethod
    def of(cls, blocks: Blocks, groups: NDArray[np.intp] | None = None) -> "Calm":
        """Blocks are ranked within their group."""
        groups = np.zeros(len(blocks), np.intp) if groups is None else groups
        sizes, ranks = np.bincount(groups), np.empty((len(blocks), 2))
        scores = product(blocks.powers, _SCORES)
        scores = scores / (np.median(scores) + 1e-30) + blocks.roughness[:, None] / (
            np.median(blocks.roughness) + 1e-30
        )
        for half in (0, 1):
            order = np.lexsort((scores[:, half], groups))
            ranks[order, half] = (np.arange(len(order)) - (np.cumsum(sizes) - sizes)[groups[order]]) / sizes[
                groups[order]
            ]
        calm, middling = (ranks < _CALM)[:, _HALF], ((ranks >= _CALM) & (ranks < _MIDDLING))[:, _HALF]
        weights, powers = calm.mean(axis=1), blocks.powers + 1e-10
        relative = powers / _group_means(powers, calm, groups).astype(np.float32)[groups, None]
        spectrum, next_spectrum = (np.sum(relative * part, axis=0) / part.sum(axis=0) for part in (calm, middling))
        growth = np.log(np.bincount(RINGS, next_spectrum) / np.bincount(RINGS, spectrum))
        # Texture lies mostly at low frequencies, so a group's level is that of its whitened blocks.
        evened = powers * (spectrum.mean() / spectrum).astype(np.float32)
        floor = Floor(_group_means(evened, calm, groups) * blocks.unit**2, weights)
        return cls(floor, spectrum / spectrum.mean(), growth[RINGS], _CALM * len(blocks) / blocks.overlap)


def _group_means(powers: Floats, chosen: NDArray[np.bool_], groups: NDArray[np.intp]) -> Floats:
    return np.bincount(groups, np.sum(powers * chosen, axis=1)) / np.bincount(groups, chosen.sum(axis=1))
