"""A sample of an image's 8x8 blocks, in the cosine basis."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from clearbayes.core.filters import halve
from clearbayes.core.thinning import scattered
from clearbayes.core.types import Floats
from clearbayes.kernels.cosine_filter import BASIS as COSINES

DOWN, ACROSS = np.divmod(np.arange(1, 64), 8)
"""The frequencies of each coefficient but the mean; 8 would be the highest that pixels can hold."""
RADIUS = np.hypot(DOWN, ACROSS)
LEAST_BLOCKS = 16
"""With fewer, nothing is measured."""
BASIS = np.linalg.qr(np.vstack([np.linspace(-1, 1, 8) ** np.arange(4)[:, None], COSINES[4:]]).T)[0].T
"""Cosines, with the first four bent into polynomials. Then a smooth field, however steep, leaves the others empty."""
ATOMS = np.kron(BASIS, BASIS)[1:].astype(np.float32)
"""The 64 pixels of each coefficient."""
FLATNESS = (2 / np.pi) ** 0.5
"""The mean magnitude of a standard normal value."""

_CELL = 4
_FARTHEST = 1e9  # in typical steps; the powers of such values still fit float32
_ROWS_PER_PRODUCT = 16
_SIGNED_SQUARE = 0.266  # E[z |z|] per unit of skewness, to first order in an Edgeworth series


def product(left: Floats, right: Floats) -> Floats:
    """``left @ right``, in parts so small that BLAS starts no threads of its own."""
    whole = len(left) // _ROWS_PER_PRODUCT * _ROWS_PER_PRODUCT
    out = np.empty((len(left), right.shape[1]), left.dtype)
    np.matmul(*(left[:whole].reshape(-1, _ROWS_PER_PRODUCT, left.shape[1]), right), out=_in_parts(out[:whole]))
    out[whole:] = left[whole:] @ right
    return out


def _in_parts(rows: Floats) -> Floats:
    return rows.reshape(-1, _ROWS_PER_PRODUCT, rows.shape[1])


def coarser(planes: Floats) -> Floats:
    """At half the size, with the same power of white noise."""
    return 2 * halve(planes[:, : planes.shape[1] // 2 * 2, : planes.shape[2] // 2 * 2])


def _all_in_squares(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether all of each 2x2 square of entries are set."""
    return flags[:, 1:, 1:] & flags[:, :-1, 1:] & flags[:, 1:, :-1] & flags[:, :-1, :-1]


def _live_blocks(planes: Floats) -> NDArray[np.bool_]:
    """For blocks 4 pixels apart, whether they keep clear of the constant regions: bars, padding, saturation, paper."""
    count, rows, columns = planes.shape
    planes = planes[:, : rows // _CELL * _CELL, : columns // _CELL * _CELL]
    corners = planes[:, ::_CELL, ::_CELL]
    constant = corners == planes[:, _CELL - 1 :: _CELL, _CELL - 1 :: _CELL]
    if _all_in_squares(constant).any():
        for row, column in np.ndindex(_CELL, _CELL):
            constant &= corners == planes[:, row::_CELL, column::_CELL]
    live = ~_all_in_squares(constant)
    for _ in range(0 if live.all() else 2):  # a block two steps away can still hold the region's rim
        live = _all_in_squares(_all_in_squares(np.pad(live, ((0, 0), (1, 1), (1, 1)), constant_values=True)))
    return live.reshape(count, rows // _CELL - 1, columns // _CELL - 1)


@dataclass(frozen=True, eq=False)
class Blocks:
    """Blocks from all over some planes, without NaNs. Build them with `of`.

    `pixels` is (blocks, 64), `places` holds their (plane, row, column) centres, and `coefficients` is (blocks, 63)
    in multiples of `unit`. `overlap` is how many of the blocks cover a typical pixel.
    """

    planes: Floats
    pixels: Floats
    places: tuple[NDArray[np.intp], ...]
    coefficients: Floats
    unit: float
    overlap: float

    @classmethod
    def of(cls, planes: Floats, most: int) -> "Blocks | None":
        """Up to `most` blocks of (planes, rows, columns); None if there are too few to measure."""
        if min(planes.shape[1:]) < 8:
            return None
        live = _live_blocks(planes)
        chosen = np.flatnonzero(live)
        overlap = max(4 * min(most / max(len(chosen), 1), 1), 1)
        chosen = chosen if len(chosen) <= most else chosen[scattered(len(chosen), most)]
        plane, row, column = np.unravel_index(chosen, live.shape)
        pixels = sliding_window_view(planes, (8, 8), (1, 2))[plane, row * _CELL, column * _CELL].reshape(-1, 64)
        known = np.isfinite(pixels).all(axis=1)
        if np.count_nonzero(known) < LEAST_BLOCKS:
            return None
        pixels = pixels[known]
        steps = pixels - pixels[:, :1]
        unit = float(np.median(abs(steps).mean(axis=1, dtype=np.float64)))
        coefficients = product(np.clip(steps / unit, -_FARTHEST, _FARTHEST).astype(np.float32), ATOMS.T)
        places = plane[known], (row[known] + 1) * _CELL, (column[known] + 1) * _CELL
        return cls(planes, pixels, places, coefficients, unit, overlap)

    def __len__(self) -> int:
        return len(self.pixels)

    def divided(self, sigmas: Floats) -> "Blocks":
        """With each block's detail divided by `sigmas`, which are broadcast to (blocks, coefficients)."""
        return replace(self, coefficients=self.coefficients / sigmas.astype(np.float32))

    @property
    def error(self) -> float:
        """The standard error of a mean over the blocks, of something whose standard deviation is 1."""
        return float(self.overlap / len(self)) ** 0.5

    @cached_property
    def powers(self) -> Floats:
        """The squared coefficients."""
        return self.coefficients**2

    @cached_property
    def means(self) -> Floats:
        """Each block's mean, in the units of the planes."""
        return self.pixels.mean(axis=1, dtype=np.float64)

    def means_of(self, planes: Floats) -> Floats:
        """The means of the same blocks in other planes, with 0 for those that hold a NaN."""
        plane, rows, columns = self.places
        pixels = sliding_window_view(planes, (8, 8), (1, 2))[plane, rows - _CELL, columns - _CELL]
        return np.nan_to_num(pixels.mean(axis=(1, 2), dtype=np.float64))

    @cached_property
    def roughness(self) -> Floats:
        """The power of the steps in four patches around each block, which lie clear of it except at the border."""
        plane, *centres = self.places
        total = np.zeros(len(self))
        for shift in (-12, -4), (4, -4), (-4, -12), (-4, 4):
            corners = (
                abs(side - 8 - abs(side - 8 - at - step)).clip(0, side - 8)
                for at, step, side in zip(centres, shift, self.planes.shape[1:], strict=True)
            )
            patches = sliding_window_view(self.planes, (7, 7), (1, 2))[..., ::2, ::2][plane, *corners].astype(float)
            total += sum(np.sum(np.diff(patches, axis=axis) ** 2, axis=(1, 2)) for axis in (1, 2))
        return np.nan_to_num(total, nan=np.median(total[np.isfinite(total)]) if np.isfinite(total).any() else 1)

    @cached_property
    def flatness(self) -> Floats:
        """Each block's mean absolute over standard deviation: 0.8 for Gaussian noise, and 1 for two values."""
        gaps = self.pixels - self.means[:, None]
        return abs(gaps).mean(axis=1) / (np.sqrt(np.mean(gaps**2, axis=1)) + 1e-300)

    def peakedness(self, band: NDArray[np.bool_]) -> Floats:
        """How far the mean magnitude of each block's pixels, in this band of coefficients, is under a Gaussian's."""
        pixels = product(self.coefficients * band, ATOMS)
        magnitudes = abs(pixels).mean(axis=1) / (np.sqrt(np.mean(pixels**2, axis=1)) + 1e-20)
        return FLATNESS * (1 + 0.25 / band.sum()) - magnitudes

    @cached_property
    def skews(self) -> Floats:
        """Each block's skewness about its slope, from a bounded statistic that no single pixel can decide."""
        rest = product(self.coefficients * (RADIUS > 1), ATOMS)
        return np.sum(rest * abs(rest), axis=1) / (np.sum(rest * rest, axis=1) + 1e-30) / _SIGNED_SQUARE
