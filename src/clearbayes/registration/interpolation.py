"""Reading a plane between its pixels, by Lanczos interpolation. Places are complex, ``column + 1j * row``."""

import math

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.kernels.resampling import AFTER, BEFORE, PHASES, TAPS, sample_lanczos, shift_lanczos


class Interpolator:
    """A plane that can be read anywhere. No value falls more than `slack` under its four nearest pixels."""

    def __init__(self, plane: Floats, slack: float = np.inf) -> None:
        self._slack = np.float32(slack)
        self.padded = padded = np.empty(np.add(plane.shape, BEFORE + AFTER), np.float32)
        padded[BEFORE:-AFTER, BEFORE:-AFTER] = plane
        for side in (padded[BEFORE:-AFTER].T, padded):
            side[:BEFORE], side[-AFTER:] = side[BEFORE], side[-AFTER - 1]

    def __call__(self, places: Floats) -> Floats:
        """Values at these places; NaN outside."""
        return self.at(places.imag.astype(np.float32), places.real.astype(np.float32))

    def at(self, rows: Floats, columns: Floats) -> Floats:
        """The same for float32 rows and columns."""
        out = np.empty(rows.size, np.float32)
        sample_lanczos(self.padded, rows.ravel(), columns.ravel(), TAPS, self._slack, out)
        return out.reshape(rows.shape)


def shifted(plane: Floats, shift: complex, slack: float = np.inf) -> Floats:
    """What an `Interpolator` gives at each pixel's place plus `shift`, many times faster."""
    plane, out = np.require(plane, requirements=("C", "W")), np.empty(plane.shape, plane.dtype)
    moves = shift.imag, shift.real
    taps = TAPS[[round(move % 1 * PHASES) for move in moves]].astype(out.dtype)
    taps /= taps.sum(axis=1, keepdims=True)
    taps[:, -1] = slack
    reach = [
        (math.floor(move), math.ceil(-0.5 - move), math.floor(side - 0.5 - move) + 1)
        for move, side in zip(moves, plane.shape, strict=True)
    ]
    shift_lanczos(plane, *reach, taps, np.empty((2, plane.shape[1] + 2 * BEFORE), out.dtype), out)
    return out


def grid(rows: range, columns: range) -> Floats:
    """The place of each pixel in these rows and columns."""
    return np.add.outer(1j * np.arange(rows.start, rows.stop), np.arange(columns.start, columns.stop))


def enlarge(plane: Floats, factors: tuple[int, ...]) -> Floats:
    """Interpolate onto a grid that is finer by (rows, columns) and covers the same area."""
    rows, columns = (
        (np.arange(side * factor) + 0.5) / factor - 0.5 for side, factor in zip(plane.shape, factors, strict=True)
    )
    level = plane.mean()
    return Interpolator(plane - level)(np.add.outer(1j * rows, columns)).astype(plane.dtype) + level
