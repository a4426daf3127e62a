"""The cosine transform of blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.transforms.base import CELL, Band, Shape, Transform, check_counts
from clearbayes.transforms.separable import Bank, outer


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

    @cached_property
    def _bank(self) -> Bank:
        taps = fft.dct(np.eye(self.size), axis=0, norm="ortho") * (self.step / self.size) ** 0.5
        return Bank(taps, np.tile(np.arange(self.size) - self.size // 2, (self.size, 1)), self.step)

    @property
    def period(self) -> int:
        """Sides are extended to a multiple of this."""
        return self.step

    @property
    def reach(self) -> int:
        """A side on which an atom does not meet its neighbours twice."""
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
        return self._bank.split(extended)

    def backward(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The sum of the atoms, weighted by their coefficients."""
        return self._bank.merge(values)

    def response(self, index: int, shape: Shape) -> Any:
        """A band's frequency response."""
        return outer(self._bank.responses(index, shape))
