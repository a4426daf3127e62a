"""Where one frame's pixels lie in another, by their celestial coordinates."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.image import Image
from clearbayes.core.types import Floats
from clearbayes.registration.motion import centre_of

PRECISION = 0.005
"""How closely, in pixels, a polynomial follows the coordinates."""
_NODES, _DEGREES = 15, (1, 2, 3, 5, 7)
_TABLES = re.compile(r"(CPDIS|CPERR|D2IM).*|DP\d.*|AXISCORR")  # they refer to other units of the file
_PER_SOLID_ANGLE = re.compile(r"\b(sr|arcsec|arcmin|deg|beam|K)(\b|\d|_)")


def sky_of(image: Image) -> Any:
    """An image's celestial coordinates as Astropy's WCS, or None if it has none."""
    if image.metadata.get("coordinates") != "sky" or "fits" not in image.metadata:
        return None
    from astropy.wcs import WCS

    header = image.metadata["fits"].copy()
    if not any(key in header for key in ("CD1_1", "CD1_2", "CDELT1", "PC1_1", "AMDX1")):
        return None  # it says where the telescope pointed, and nothing of the pixels
    for key in {key for key in header if _TABLES.fullmatch(key)}:
        header.remove(key, ignore_missing=True, remove_all=True)
    with warnings.catch_warnings(action="ignore"):
        try:
            found = WCS(header, naxis=2)
        except (ValueError, KeyError, MemoryError):  # wcslib reports some faulty cards as the last
            return None
    return found if found.has_celestial else None


def holds_flux(image: Image) -> bool:
    """Whether its values are amounts per pixel, which grow with the pixels' area, and not surface brightness."""
    return not any(_PER_SOLID_ANGLE.search(line.unit) for line in image.description.calibration)


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A map of places, ``column + 1j * row``, as a polynomial in their distance from `centre` over `radius`."""

    centre: complex
    radius: float
    degree: int
    coefficients: Any = None

    def _terms(self, places: Floats) -> Floats:
        arms = (np.asarray(places) - self.centre) / self.radius
        across, down = (np.vander(part.ravel(), self.degree + 1, increasing=True) for part in (arms.real, arms.imag))
        return np.hstack([across[:, : self.degree + 1 - power] * down[:, [power]] for power in range(self.degree + 1)])

    def __call__(self, places: Any) -> Floats:
        """Where these places go."""
        return (self._terms(places) @ self.coefficients).view(complex).reshape(np.shape(places))

    @classmethod
    def through(cls, sources: Floats, targets: Floats) -> "Polynomial":
        """The one of lowest degree that takes `sources` to `targets`."""
        centre = complex(sources.mean())
        for degree in _DEGREES:
            shape = centre, float(abs(sources - centre).max()), degree
            found = cls(*shape, np.linalg.lstsq(cls(*shape)._terms(sources), np.c_[targets.real, targets.imag])[0])
            if abs(found(sources) - targets).max() < PRECISION:
                break
        return found


@dataclass(frozen=True, eq=False)
class Projection:
    """From the first frame's pixels to another's, and `back`. Unlike a WCS, it is fast and threads can share it."""

    forward: Polynomial
    back: Polynomial

    @classmethod
    def between(cls, first: Any, other: Any, shape: tuple[int, ...], cell: tuple[int, int]) -> "Projection | None":
        """For two WCS and planes of this `shape`, whose pixels are `cell` of the file's; None if they lie far apart."""
        from astropy.wcs.utils import pixel_to_pixel

        rows, columns = np.meshgrid(*(np.linspace(-0.5, side - 0.5, _NODES) for side in shape), indexing="ij")
        with warnings.catch_warnings(action="ignore"):
            x, y = pixel_to_pixel(other, first, (columns + 0.5) * cell[1] - 0.5, (rows + 0.5) * cell[0] - 0.5)
        there, here = (x + 0.5) / cell[1] - 0.5 + 1j * ((y + 0.5) / cell[0] - 0.5), columns + 1j * rows
        if not np.isfinite(there).all() or not np.ptp(abs(there - centre_of(shape))):
            return None
        return cls(Polynomial.through(there.ravel(), here.ravel()), Polynomial.through(here.ravel(), there.ravel()))
