"""Where each pixel of the reference lies in another frame, and resampling by it."""

from dataclasses import dataclass, replace

import numpy as np

from clearbayes.core.filters import double, fill_missing
from clearbayes.core.types import Floats
from clearbayes.kernels.resampling import AFTER, BEFORE, PHASES, TAPS, sample_lanczos

_BAND_PIXELS = 2**16


class Sampler:
    """A plane that can be read between its pixels, by Lanczos interpolation."""

    def __init__(self, plane: Floats, slack: float = np.inf) -> None:
        self._slack = np.float32(slack)
        self._padded = np.pad(np.ascontiguousarray(plane, np.float32), (BEFORE, AFTER), "edge")

    def __call__(self, places: Floats) -> Floats:
        """Values at places given as ``column + 1j * row``; NaN outside."""
        out = np.empty(places.size, np.float32)
        sample_lanczos(
            self._padded,
            places.imag.astype(np.float32).ravel(),
            places.real.astype(np.float32).ravel(),
            TAPS,
            self._slack,
            out,
        )
        return out.reshape(places.shape)


def grid(shape: tuple[int, ...], rows: slice = slice(None)) -> Floats:
    """The place of each pixel, as ``column + 1j * row``."""
    return np.add.outer(1j * np.arange(shape[0])[rows], np.arange(shape[1]))


def enlarge(plane: Floats, factors: tuple[int, ...]) -> Floats:
    """Interpolate onto a grid that is finer by (rows, columns) and covers the same area."""
    rows, columns = (
        (np.arange(side * factor) + 0.5) / factor - 0.5 for side, factor in zip(plane.shape, factors, strict=True)
    )
    level = plane.mean()
    return Sampler(plane - level)(np.add.outer(1j * rows, columns)).astype(plane.dtype) + level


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

    def __call__(self, places: Floats) -> Floats:
        """Move places, without the flow."""
        return places * complex(self.turn) + complex(self.centre * (1 - self.turn) + self.shift)

    def backwards(self, places: Floats, shape: tuple[int, ...]) -> Floats:
        """Where a frame's places lie in the reference, of this shape."""
        rough, flow = self.centre + (places - self.centre - self.shift) / self.turn, self.dense_flow(shape)
        if flow is None:
            return rough
        rows, columns = (
            np.round(line).astype(int).clip(0, side - 1)
            for line, side in zip((rough.imag, rough.real), shape, strict=True)
        )
        return rough - flow[rows, columns] / self.turn

    def on_level(self, octaves: int) -> "Motion":
        """The same motion for images that were halved so many times, or doubled if negative."""
        factor = 2.0**-octaves
        flow = None if self.flow is None else self.flow * factor
        centre = (self.centre + 0.5 + 0.5j) * factor - 0.5 - 0.5j
        return replace(
            self, centre=centre, shift=self.shift * factor, flow=flow, flow_octaves=self.flow_octaves - octaves
        )

    def warp(self, plane: Floats, site: complex = 0) -> Floats:
        """A frame's plane on the reference's grid; NaN where the frame has no value.

        `site` is the plane's offset within a colour mosaic, which matters once frames turn.
        """
        if self.is_still:
            return plane
        valid = np.isfinite(plane)
        whole = valid.all()
        known = plane if whole else fill_missing(plane, valid)
        ground = np.median(known[::7, ::7])  # float32 keeps the digits of what is left
        slack = 3 * np.mean(np.minimum(steps := abs(np.diff(known[::7])), 5 * np.median(steps)))  # about 3 sigmas
        sample, coverage = Sampler(known - ground, slack), None if whole else Sampler(valid)
        flow, out = self.dense_flow(plane.shape), np.empty_like(plane)
        for start in range(0, len(plane), step := max(_BAND_PIXELS // plane.shape[1], 1)):
            rows = slice(start, start + step)
            places = self(grid(plane.shape, rows) + site) - site + (0 if flow is None else flow[rows])
            out[rows] = sample(places) + ground
            if coverage is not None:
                out[rows][abs(coverage(places) - 1) > 0.2] = np.nan
        return out

    def dense_flow(self, shape: tuple[int, ...], octaves: int = 0) -> Floats | None:
        """The flow at every pixel, or on a grid that was halved so many times."""
        flow = self.flow
        for octave in reversed(range(octaves, self.flow_octaves)):
            flow = None if flow is None else double(flow, tuple(-(-side >> octave) for side in shape))
        return flow

    def noise_kept(self, shape: tuple[int, ...]) -> float:
        """The share of white noise's variance that is left after `warp`, on average."""
        places = self(np.random.default_rng(0).integers(shape, size=(256, 2)) @ np.array([1j, 1]))
        places = places if self.flow is None else places + np.resize(self.flow, 256)
        energies = np.sum(TAPS**2, axis=1)
        return float(
            np.mean(
                energies[(places.real % 1 * PHASES).round().astype(int)]
                * energies[(places.imag % 1 * PHASES).round().astype(int)]
            )
        )
