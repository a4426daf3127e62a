"""Laying shifted views on one grid that holds them all, and taking them off again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.filters import extend
from clearbayes.core.types import Floats

_GAP = 12  # pixels in which a view fades from its end into its start, so that the FFT meets no jump


def _delayed(planes: Floats, fraction: Floats) -> Floats:
    """Planes read at each pixel's place plus `fraction`. A phase ramp keeps all detail, and white noise white."""
    if not fraction.any():
        return planes
    sides = planes.shape[1:]
    size = [fft.next_fast_len(side + _GAP, real=True) for side in sides]
    down, across = (
        np.where(abs(line) == 0.5, 1, np.exp(2j * np.pi * line * move)).astype(np.complex64)
        for line, move in zip((fft.fftfreq(size[0]), fft.rfftfreq(size[1])), fraction, strict=True)
    )
    spectra = fft.rfft2(extend(planes, (len(planes), *size)))
    return fft.irfft2(spectra * down[:, None] * across, size)[:, : sides[0], : sides[1]]


@dataclass(frozen=True, eq=False)
class SharedGrid:
    """For views of these `sides`, in which the scene lies at `shifts` (views, down and across)."""

    sides: tuple[int, ...]
    shifts: Floats

    @cached_property
    def _boxes(self) -> list[Any]:
        whole = self.shifts.round().astype(int)
        corners = (whole.max(axis=0) - whole).tolist()
        return [tuple(slice(at, at + side) for at, side in zip(corner, self.sides, strict=True)) for corner in corners]

    def place(self, cube: Floats, *, exactly: bool = True, fill: float = 0.0) -> Floats:
        """(colours, views, rows, columns) on the grid. If not `exactly`, only by whole pixels."""
        sides = np.ptp(self.shifts.round().astype(int), axis=0) + self.sides
        placed = np.full((*cube.shape[:2], *sides), fill, np.float32)
        for view, (box, shift) in enumerate(zip(self._boxes, self.shifts, strict=True)):
            placed[:, view][:, *box] = _delayed(cube[:, view], (shift - shift.round()) * exactly)
        return placed

    def lift(self, placed: Floats) -> Floats:
        """The inverse of `place`."""
        cube = np.empty((*placed.shape[:2], *self.sides), np.float32)
        for view, (box, shift) in enumerate(zip(self._boxes, self.shifts, strict=True)):
            cube[:, view] = _delayed(placed[:, view][:, *box], shift.round() - shift)
        return cube
