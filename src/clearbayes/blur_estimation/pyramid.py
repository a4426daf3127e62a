"""A picture at several scales, its most informative window at each, and moving a PSF between them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.filters import fill_missing, halve
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats

RATIO = 2**0.5
"""From one scale to the next."""
_COARSEST = 40  # pixels along the shorter side
_MOST_SCALES = 11
_TRUSTED, _LEAST_CLEAR = 0.99, 0.55
_OCTAVES = 4  # windows are placed on a lattice of 16 pixels


@dataclass(frozen=True, eq=False)
class Picture:
    """A `grey` plane with its missing pixels filled in, and the sigma of its `noise`.

    `trusted` is 1 where a pixel is known and not saturated, 0 where it is not, and a share once reduced.
    One `unit` of these values is so many of the image's. Planes may be stacked on a first axis, but not reduced.
    """

    grey: Floats
    trusted: Floats
    noise: float
    unit: float = 1.0

    @classmethod
    def of(cls, grey: Floats, trusted: Floats, unit: float = 1.0) -> "Picture":
        """The noise is taken to be white, and measured by the median of the finest detail."""
        detail, gain = grey, 0.6745
        for axis in np.flatnonzero(np.array(grey.shape) > 2)[-2:]:
            detail, gain = np.diff(detail, 2, axis), gain * 6**0.5
        return cls(grey, trusted, float(np.median(abs(thinned(detail.ravel(), 20_000)))) / gain, unit)

    def reduced(self, scale: float) -> "Picture":
        """At a smaller scale, as sharp as a good photograph."""
        from PIL import Image

        if scale == 1:
            return self
        rows, columns = (int(side * scale) for side in self.grey.shape)
        box = 0, 0, min(columns / scale, self.grey.shape[1]), min(rows / scale, len(self.grey))
        grey, trusted = (
            np.asarray(Image.fromarray(plane).resize((columns, rows), Image.Resampling.BICUBIC, box))
            if np.ptp(plane)
            else plane[:rows, :columns]
            for plane in (self.grey, self.trusted)
        )
        return Picture(grey, trusted.clip(0, 1), self.noise * scale, self.unit)

    def without_lights(self, reach: int) -> "Picture":
        """With all within this reach of an untrusted pixel filled in smoothly; the reach shrinks if little is left.

        The rim of a burnt-out light is as sharp as any edge, whatever the blur, and far stronger.
        """
        from scipy import ndimage

        while reach and self.trusted.min() < _TRUSTED:
            clear = ndimage.minimum_filter(self.trusted, 2 * reach + 1) > _TRUSTED
            if clear.mean() > _LEAST_CLEAR and np.ptp(self.grey[clear]):
                return replace(self, grey=fill_missing(self.grey, clear), trusted=clear.astype(np.float32))
            reach //= 2
        return replace(self, trusted=np.ones_like(self.trusted))

    def window(self, side: int) -> "Picture":
        """The part of at most this side with the most edges in the direction that has the fewest."""
        sides = self.grey.shape[-2:]
        if max(sides) <= side or min(sides) < 4:
            return self
        grey, trusted = (halve(planes.reshape(-1, *sides).mean(axis=0)) for planes in (self.grey, self.trusted))
        down, across = np.diff(grey, axis=0)[:, 1:], np.diff(grey)[1:]
        # Each edge counts by its height and not its square, so that a few lamps do not choose the window.
        weights = trusted[1:, 1:] / (np.hypot(down, across) + 3 * self.noise + 1e-20)
        tensor = np.array([down * down, down * across, across * across]) * weights
        for _ in range(_OCTAVES - 1):
            tensor = halve(tensor)
        for axis in (1, 2):
            cells = min(side >> _OCTAVES, tensor.shape[axis])
            tensor = np.lib.stride_tricks.sliding_window_view(tensor, cells, axis).sum(axis=-1)
        least = tensor[0] + tensor[2] - np.hypot(tensor[0] - tensor[2], 2 * tensor[1])
        corner = np.array(np.unravel_index(least.argmax(), least.shape)) << _OCTAVES
        corner = np.minimum(corner, np.subtract(sides, side).clip(0))
        part: Any = ..., *map(slice, corner, corner + side)
        return replace(self, grey=self.grey[part], trusted=self.trusted[part])


def scales_for(shape: tuple[int, ...]) -> list[float]:
    """From the coarsest up to 1."""
    count = int(np.clip(np.log(min(shape) / _COARSEST) / np.log(RATIO), 0, _MOST_SCALES - 1))
    return [RATIO**-index for index in range(count, -1, -1)]


def offsets_of(psf: Floats) -> list[Floats]:
    """How far its rows, and its columns, lie from its centroid."""
    profiles = psf.sum(axis=1), psf.sum(axis=0)
    return [np.arange(len(profile)) - profile @ np.arange(len(profile)) / psf.sum() for profile in profiles]


def covariance_of(psf: Floats) -> Floats:
    """That of its light's (row, column)."""
    return np.cov(np.indices(psf.shape).reshape(2, -1), aweights=psf.ravel(), ddof=0)


def reach_of(psf: Floats) -> float:
    """How far its light lies from its centroid, along either axis."""
    down, across = offsets_of(psf)
    return float(max(abs(down[psf.any(axis=1)]).max(), abs(across[psf.any(axis=0)]).max()))


def rescaled(psf: Floats, ratio: float, radius: int) -> Floats:
    """A PSF so many times larger, with its centroid in the middle of a square of this `radius`."""
    places = np.arange(-radius, radius + 1)[:, None]
    down, across = (np.maximum(1 - abs(places - offsets * ratio) / max(ratio, 1), 0) for offsets in offsets_of(psf))
    moved = down @ psf @ across.T
    return (moved / moved.sum()).astype(np.float32)
