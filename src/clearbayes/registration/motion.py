"""Where each pixel of the reference lies in another frame, and resampling by it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.filters import double, fill_missing
from clearbayes.core.thinning import middle_value
from clearbayes.core.types import Floats
from clearbayes.registration.interpolation import Interpolator, grid, shifted

_BAND_PIXELS = 2**16


def centre_of(shape: tuple[int, ...]) -> complex:
    """The place of an image's middle."""
    return complex(shape[1] - 1, shape[0] - 1) / 2


@dataclass(frozen=True, eq=False)
class Motion:
    """The reference's place z lies at ``centre + turn * (z - centre) + shift + flow(z)`` in the frame.

    Places are complex, ``column + 1j * row``, so `turn` holds both rotation and scale. `flow` is
    given on a grid that was halved `flow_octaves` times.
    """

    centre: complex
    turn: complex = 1
    shift: complex = 0
    flow: Floats | None = None
    flow_octaves: int = 0

    @property
    def is_still(self) -> bool:
        """Whether the frame is used as it is."""
        return self.turn == 1 and self.shift == 0 and self.flow is None

    def __call__(self, places: Any) -> Any:
        """Move places, without the flow."""
        return places * complex(self.turn) + complex(self.centre * (1 - self.turn) + self.shift)

    def about(self, centre: complex) -> "Motion":
        """The same motion, described from another centre."""
        return replace(self, centre=centre, shift=self.shift + (self.turn - 1) * (centre - self.centre))

    def after(self, change: "Motion") -> "Motion":
        """The motion that first makes a small `change`, which has no flow."""
        return replace(self, turn=self.turn * change.turn, shift=complex(self(change(self.centre))) - self.centre)

    def on_level(self, octaves: int) -> "Motion":
        """The same motion for images that were halved so many times, or doubled if negative."""
        factor = 2.0**-octaves
        flow = None if self.flow is None else self.flow * factor
        centre = (self.centre + 0.5 + 0.5j) * factor - 0.5 - 0.5j
        return Motion(centre, self.turn, self.shift * factor, flow, self.flow_octaves - octaves)

    def flow_over(self, rows: range, columns: range, octaves: int = 0) -> Floats:
        """The flow in these rows and columns of the reference, or of a grid that was halved so many times."""
        if self.flow is None:
            return np.zeros((len(rows), len(columns)), np.complex64)
        steps = self.flow_octaves - octaves
        top, left = (max((lines.start >> steps) - 2, 0) for lines in (rows, columns))
        flow = self.flow[top : (rows.stop >> steps) + 3, left : (columns.stop >> steps) + 3]
        for step in reversed(range(steps)):  # only the lines that the window needs are doubled again
            flow, top, left = double(flow, (2 * len(flow), 2 * flow.shape[1])), 2 * top, 2 * left
            down = max((rows.start >> step) - 2 - top, 0)
            flow, top = flow[down : (rows.stop >> step) + 3 - top], top + down
        return flow[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]

    def resample(self, plane: Floats, slack: float = np.inf) -> Floats:
        """A plane with no missing pixels, on the reference's grid; NaN where that lies outside it."""
        if self.turn == 1 and self.flow is None:
            return shifted(plane, complex(self.shift), slack)
        ground = middle_value(plane)  # float32 keeps the digits of what is left
        sample, out = Interpolator(plane - ground, slack), np.empty_like(plane)
        columns, step = range(plane.shape[1]), max(_BAND_PIXELS // plane.shape[1], 1)
        for start in range(0, len(plane), step):
            rows = range(start, min(start + step, len(plane)))
            places = self(grid(rows, columns))
            found = sample(places if self.flow is None else places + self.flow_over(rows, columns))
            np.add(found, ground, out=out[start : rows.stop], dtype=out.dtype)
        return out

    def warp(self, plane: Floats) -> Floats:
        """A frame's plane on the reference's grid; NaN where the frame has no value."""
        if self.is_still:
            return plane
        valid = np.isfinite(plane)
        known = fill_missing(plane, valid)
        steps = abs(np.diff(known[:: max(len(known) // 64, 7)]))
        out = self.resample(known, 3 * np.mean(np.minimum(steps, 5 * middle_value(steps))))  # about 3 sigmas
        if not valid.all():
            coverage = self.resample(valid.astype(np.float32))
            out[(coverage < 0.8) | (coverage > 1.2)] = np.nan
        return out
