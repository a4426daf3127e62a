"""Finding the point sources of a sharpened plane."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.types import Floats

_CORE = 0.34  # of the root of the PSF's equivalent area; 1.2 sigmas of a Gaussian
_BRIGHT = 12.0  # a height over the noise and detail nearby; the moats of fainter sources are lost in those
_RIM = 0.01  # of a source's height: the ring that sharpening leaves around it is lower
_COMPACT = 0.75  # the share of its height that a point loses just outside the core
_GATHERED = 0.85  # the share of a star's light that a fit puts next to its peak
_SOLID = 0.65  # and the least share there for a barely resolved source
_CENTRAL = 0.05  # of that light, on the peak itself; a resolved source leaves it empty
_NARROW, _LONG = 0.08, 0.25  # of its height: a blend's rim is under one in some direction, over the other in another
_BLINDING, _TOWERING = 150.0, 3.0  # heights over that detail, or the diffuse light, at which any source digs a moat
_DEFECT = 8.0  # sigmas over the lowest neighbours, which noise alone does not reach
_STEEPER = 2.0  # than the PSF's walls, which allows for noise and for a PSF that is too wide
_WIDEST = 0.7  # a wider PSF is treated as this one, since the 5x5 pixels around a peak do not hold all of it


def _disc(radius: float) -> NDArray[np.bool_]:
    line = np.arange(-int(radius), int(radius) + 1)
    return np.hypot(line[:, None], line) <= radius


def _window(reach: float) -> int:
    return 2 * int(reach) + 1


def _too_steep(seen: Floats, deviations: Floats, beside: float) -> NDArray[np.bool_]:
    """Peaks and ridges whose neighbours are raised by far less than this share of their height."""
    ground = ndimage.grey_opening(seen, 3)
    heights = seen - ground
    if not (high := heights > _DEFECT * deviations).any():
        return high
    return np.asarray(high & (heights * beside > _STEEPER * (1 - beside) * ndimage.morphological_gradient(ground, 5)))


def defects(seen: Floats, deviations: Floats, psf: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The bright and the dark pixels of a plane that are sharper than anything seen through this PSF."""
    beside = min(*(ndimage.grey_opening(line, 3).max() / line.max() for line in map(psf.sum, (0, 1))), _WIDEST)
    if _too_steep(point := np.pad(psf, 3), np.full_like(point, 1e-3 * psf.max()), beside**4).any():
        return (np.zeros(seen.shape, bool),) * 2  # a shake leaves trails as thin as a cosmic ray's
    # That share is for a line. Around a star that falls between four pixels, a Gaussian gives its fourth power.
    return _too_steep(seen, deviations, beside**4), _too_steep(-seen, deviations, beside)


@dataclass(frozen=True, eq=False)
class Peaks:
    """The `places` of a plane's sources, whose light lies within `radius`, and the plane's `heights` over its ground.

    Where the plane is `towering`, a peak is kept even if it is wider than a star.
    """

    places: NDArray[np.bool_]
    towering: NDArray[np.bool_]
    heights: Floats
    radius: float

    @classmethod
    def of(cls, sharp: Floats, seen: Floats, deviation: Callable[[Floats], Floats], psf: Floats) -> "Peaks":
        """The bright and compact peaks of the plane that was `seen`, and has this `deviation` at clean values."""
        radius, seen = max(1.5, 0.5 + _CORE * float(np.sum(psf**2)) ** -0.5), smooth(seen)
        under = ndimage.grey_opening(seen, _window(3 * radius + 1))  # the sharpened plane has moats there
        ground = np.maximum(ndimage.grey_opening(sharp, _window(radius + 2)), under)
        heights, noise = np.maximum(sharp - ground, 0), deviation(under)
        clutter = np.exp(regional_mean(np.log(heights + noise), 2))
        least = _BRIGHT * clutter + _RIM * ndimage.maximum_filter(heights, _window(5 * radius))
        rows, columns = np.nonzero((sharp == ndimage.maximum_filter(sharp, 3)) & (heights > least))
        turns = np.exp(2j * np.pi * np.arange(16) / 16)[:, None] * (radius + 1)
        ring = ndimage.map_coordinates(heights, [rows + turns.imag, columns + turns.real], order=1, mode="constant")
        places = np.zeros(sharp.shape, bool)
        # A neighbour lifts the ring on one side, and a filament on two that are opposite.
        places[rows, columns] = np.minimum(ring[:8], ring[8:]).max(axis=0) < (1 - _COMPACT) * heights[rows, columns]
        towering = heights > np.minimum(_BLINDING * clutter, _TOWERING * (ground - np.quantile(ground, 0.05)))
        return cls(places, towering, heights + 0.1 * noise, radius)

    def _around(self, places: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.asarray(ndimage.binary_dilation(places, _disc(self.radius)))

    def _stars(self, fitted: Floats) -> NDArray[np.bool_]:
        """A fit with no prior gathers a star's light at its peak, and pushes a knot's to the rim."""
        core, whole = (ndimage.convolve(fitted, _disc(reach)) for reach in (max(self.radius / 2, 1.5), self.radius + 1))
        return np.asarray(self.places & (core > _GATHERED * whole) & (fitted > _CENTRAL * core))

    def light(self) -> Floats:
        """A first estimate of the sources. It is above 0 wherever they may have light, and 0 elsewhere."""
        return self._around(self.places) * self.heights

    def without_knots(self, fitted: Floats) -> "Peaks":
        """Leave sources that are wider than a star to the diffuse light, unless they tower and are not resolved.

        The fit of a resolved source is a hollow ring, since its light must stay within the radius. So may that of a
        blend be, but a blend is elongated.
        """
        core, whole = (ndimage.convolve(fitted, _disc(reach)) for reach in (max(self.radius / 2, 1.5), self.radius))
        rim = (disc := _disc(self.radius + 0.5)) & ~np.pad(_disc(1.5), len(disc) // 2 - 1)
        lowest, highest = (
            find(self.heights, footprint=rim) for find in (ndimage.minimum_filter, ndimage.maximum_filter)
        )
        is_blend = (lowest < _NARROW * self.heights) & (highest > _LONG * self.heights)
        unresolved = is_blend | ((core > _SOLID * whole) & (fitted > _CENTRAL * core))
        return replace(self, places=self._stars(fitted) | (self.places & self.towering & unresolved))

    def drawn(self, fitted: Floats) -> Floats:
        """The fitted light, with the sources that are no single stars smoothed: the fit breaks them into dots."""
        stars = fitted * self._around(self._stars(fitted))
        return stars + smooth(fitted - stars)
