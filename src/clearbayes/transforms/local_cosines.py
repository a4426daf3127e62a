"""The cosine transform of blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.transforms.base import Band, Shape, Transform, check_counts
from clearbayes.transforms.cells import CELL
from clearbayes.transforms.separable import Bank, outer


@cache
def _bank(size: int, step: int) -> Bank:
    taps = fft.dct(np.eye(size), axis=0, norm="ortho") * (step / size) ** 0.5
    return Bank(taps, np.tile(np.arange(size) - size // 2, (size, 1)), step)


@dataclass(frozen=True)
class LocalCosines(Transform):
    """The DCT of blocks, for any number of axes. Each frequency is a band.

    Parameters
    ----------
    size : int
        The blocks' side.
    step : int
        From one block to the next; it divides `size`. 1 is the sliding DCT, and `size` the orthonormal block DCT.
    """

    size: int = 8
    step: int = 2

    def __post_init__(self) -> None:
        check_counts(self, size=(2, 1024), step=(1, 1024), margin=(0, 4096))
        if self.size % self.step:
            raise InputError(f"step is {self.step} and size {self.size}; pass a step that divides the size.")

    @property
    def period(self) -> int:
        """Sides are extended to a multiple of this."""
        return self.step

    @property
    def reach(self) -> int:
        """The side of a periodic grid on which atoms do not overlap across the border."""
        return 4 * self.size

    def extended_shape(self, shape: Shape) -> Shape:
        """What an image's shape is extended to. No FFT is taken, so any multiple of the step will do."""
        period, margin = math.lcm(self.step, CELL), self.margin and max(self.margin, 2 * self.size)
        return tuple(-(-(side + margin) // period) * period for side in shape)

    @cache  # noqa: B019 - a transform is a few numbers
    def bands(self, ndim: int) -> Sequence[Band]:
        """Frequencies in row-major order, from the blocks' means."""
        return [
            Band(
                (self.size // (max(frequency) + 1)).bit_length(),
                (self.step,) * ndim,
                width=self.size / 12**0.5,
                coarse=not any(frequency),
                spacing=max(self.size // (4 * self.step), 1),
            )
            for frequency in np.ndindex((self.size,) * ndim)
        ]

    def forward(self, extended: Floats) -> list[Any]:
        """Each band's coefficients."""
        return _bank(self.size, self.step).split(extended)

    def backward(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The sum of the atoms, weighted by their coefficients."""
        return _bank(self.size, self.step).merge(values)

    def response(self, index: int, shape: Shape) -> Any:
        """A band's frequency response."""
        return outer(_bank(self.size, self.step).responses(index, shape))
