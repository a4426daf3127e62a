"""The Fourier basis, and what it shares with other bases whose bands are rings of frequencies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.types import Floats
from clearbayes.transforms.base import Band, Shape, Transform, check_counts
from clearbayes.transforms.cells import CELL


@dataclass(frozen=True)
class RingBasis(Transform):
    """An orthonormal basis whose bands list the coefficients in each of `rings` half-octaves of frequency."""

    rings: int = 12

    def __post_init__(self) -> None:
        check_counts(self, rings=(1, 40), margin=(0, 4096))

    def bands(self, ndim: int) -> Sequence[Band]:
        """The finest ring first, and the coarse band last."""
        return [Band(ring // 2 + 1, None, coarse=ring == self.rings) for ring in range(self.rings + 1)]

    def _rings_at(self, frequencies: Sequence[Floats]) -> Any:
        squares = sum(line**2 for line in np.ix_(*frequencies)) + 1e-300
        return np.clip(-np.log2(4 * squares), 0, self.rings).astype(np.uint8)

    def _rings(self, shape: Shape) -> Any:
        return self._rings_at([fft.fftfreq(side) for side in shape])

    def _gathered(self, array: Floats) -> list[Any]:
        rings = self._rings(array.shape)
        return [array[rings == ring] for ring in range(self.rings + 1)]

    def _scattered(self, values: Sequence[Any], shape: Shape) -> Floats:
        rings, array = self._rings(shape), np.empty(shape, np.result_type(*values, np.float32))
        for ring, band in enumerate(values):
            array[rings == ring] = band
        return array

    def response(self, index: int, shape: Shape) -> Any:
        """The ring, with a mean square of 1. One that falls between the grid's frequencies takes the next."""
        gaps = abs(RingBasis._rings(self, shape).astype(int) - index)
        return (inside := gaps == gaps.min()) / inside.mean() ** 0.5


def _hartley(array: Floats) -> Floats:
    spectrum = fft.fftn(array, norm="ortho")
    return spectrum.real - spectrum.imag


@dataclass(frozen=True)
class Fourier(RingBasis):
    """The Fourier basis in Hartley's real form, ``cos + sin``, for any number of axes.

    Parameters
    ----------
    rings : int
        Bands, each half an octave of frequency.
    """

    @property
    def period(self) -> int:
        """Any side will do."""
        return 1

    def forward(self, extended: Floats) -> list[Any]:
        """Each band's coefficients."""
        return self._gathered(_hartley(extended))

    def backward(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The sum of the atoms, weighted by their coefficients."""
        return _hartley(self._scattered(values, shape))

    def spread(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The values' mean, since every atom covers the whole image."""
        mean = self._scattered(values, self.extended_shape(shape)).mean()
        return np.full([-(-side // CELL) for side in shape], mean, np.float32)
