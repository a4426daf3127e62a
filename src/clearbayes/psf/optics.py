"""The PSFs of fluorescence microscopes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from clearbayes.core.description import Optics
from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.psf.diffraction import focal_intensity

_AIRY_UNIT = 1.22  # the Airy disc's diameter, in wavelengths over the aperture
_SAMPLES = 12  # to an Airy unit
_RINGS = 6  # Airy units within which lies 97% of the light in focus
_MOST_RADIUS = 127  # pixels
_STOKES_RATIO = 0.93  # of excitation to emission in the common dyes, such as 488 to 525 nm


@dataclass(frozen=True)
class Microscope(ABC):
    """What all PSFs from optics share. Pass one as `deconvolve`'s ``psf``.

    Parameters
    ----------
    na : float
        The objective's numerical aperture.
    wavelength : float
        Of the emitted light, in micrometres.
    immersion : float
        The refractive index of the immersion medium.
    sample : float, optional
        That of the sample; by default the same.
    depth : float
        How far below the coverslip the scene lies, in micrometres. Unequal indices then give spherical aberration.
    """

    na: float
    wavelength: float
    immersion: float = 1.0
    sample: float | None = None
    depth: float = 0.0

    def __post_init__(self) -> None:
        for entry in fields(self):
            value = getattr(self, entry.name)
            if value is not None and not (0 < value < math.inf or (value == 0 and entry.name == "depth")):
                raise InputError(f"{entry.name} is {value}; pass a finite number above 0.")
            if value is not None and entry.name in ("wavelength", "excitation") and not 0.1 < value < 20:
                raise InputError(f"{entry.name} is {value}; give it in micrometres, as in 0.52.")
        if self.na >= self.immersion:
            raise InputError(
                f"na is {self.na}, which an immersion of index {self.immersion} cannot give; "
                "pass immersion=1.33 for water or 1.518 for oil."
            )

    def _focus(self, radii: Floats, heights: Floats, wavelength: float) -> Floats:
        indices = self.immersion, self.sample or self.immersion
        return focal_intensity(radii, heights, wavelength, self.na, indices, self.depth)

    @abstractmethod
    def intensity(self, radii: Floats, heights: Floats) -> Floats:
        """The PSF at each of the `heights` (rows) and evenly spaced `radii` from 0 (columns), in micrometres."""

    def _reach(self, height: float) -> float:
        """The radius that holds the light within this height of the focus."""
        return _RINGS * _AIRY_UNIT * self.wavelength / self.na / 2

    def _thickness(self) -> float:
        """The height past which no light counts: that of the fourth dark plane, plus the aberration's spread."""
        cosine = math.sqrt(1 - (min(self.na, self.sample or self.na) / self.immersion) ** 2)
        return 4 * self.wavelength / (self.immersion * (1 - cosine)) + self.depth * abs(
            1 - self.immersion / (self.sample or self.immersion)
        )

    def kernel(self, spacing: Sequence[float], shape: Sequence[int] | None = None) -> Floats:
        """The PSF on a grid: the mean over each pixel's area, centred on its brightest plane, summing to 1.

        Parameters
        ----------
        spacing : sequence of float
            Micrometres between (rows, columns), or between (planes, rows, columns).
        shape : sequence of int, optional
            The largest sides that are wanted. By default the PSF reaches as far as its light does.
        """
        if len(spacing) not in (2, 3) or not all(0 < step < math.inf for step in spacing):
            raise InputError(f"spacing is {tuple(spacing)}; give (y, x) or (z, y, x) in micrometres.")
        limits = [(side - 1) // 2 for side in shape] if shape else [_MOST_RADIUS] * len(spacing)
        thickness, fine = self._thickness(), _AIRY_UNIT * self.wavelength / self.na / _SAMPLES
        planes = min(int(thickness / spacing[0]), limits[0]) if len(spacing) == 3 else 0
        # An aberration moves the brightest plane away from the paraxial focus.
        search = np.linspace(-thickness, thickness, 401)
        heights = search[self.intensity(np.arange(2) * fine, search)[:, 0].argmax()] + spacing[0] * np.arange(
            -planes, planes + 1
        )
        lines = []
        for step, limit in zip(spacing[-2:], limits[-2:], strict=True):
            radius, parts = (
                min(math.ceil(self._reach(planes * spacing[0]) / step), limit, _MOST_RADIUS),
                min(math.ceil(step / fine), 16),
            )
            lines.append((np.arange(-radius, radius + 1)[:, None] + (np.arange(parts) + 0.5) / parts - 0.5) * step)
        distances = np.hypot(lines[0][:, :, None, None], lines[1])
        radii = np.arange(0, distances.max() + fine, fine / 2)
        psf = np.array(
            [np.interp(distances, radii, profile).mean(axis=(1, 3)) for profile in self.intensity(radii, heights)]
        )
        return (psf if len(spacing) == 3 else psf[0]) / psf.sum()


@dataclass(frozen=True)
class Widefield(Microscope):
    """Even illumination, so the PSF is the focal intensity ``I(wavelength)`` of Richards and Wolf (1959).

    Every plane holds the same light. The parameters are those of `Microscope`.
    """

    def intensity(self, radii: Floats, heights: Floats) -> Floats:
        """See `Microscope`."""
        return self._focus(radii, heights, self.wavelength)

    def _reach(self, height: float) -> float:
        return super()._reach(height) + height * math.tan(
            math.asin(min(self.na, self.sample or self.na) / self.immersion)
        )

    def _thickness(self) -> float:
        return 3 * super()._thickness()  # haze from far planes is what deconvolution is to remove


@dataclass(frozen=True)
class Confocal(Microscope):
    """A scanned focus seen through a pinhole: ``I(excitation) * (I(wavelength) convolved with the pinhole)``.

    Parameters
    ----------
    excitation : float, optional
        The laser's wavelength in micrometres; by default 0.93 of the emission's.
    pinhole : float
        Its diameter in Airy units.
    """

    excitation: float | None = None
    pinhole: float = 1.0

    def intensity(self, radii: Floats, heights: Floats) -> Floats:
        """See `Microscope`."""
        opening = self.pinhole * _AIRY_UNIT * self.wavelength / self.na / 2
        width = min(opening, self.wavelength / self.na) / (2 * _SAMPLES)
        rings = np.arange(width / 2, radii.max() + opening, width)
        # The angle of each ring around the point that lies within the pinhole, by the law of cosines.
        cosines = (rings[:, None] ** 2 + radii**2 - opening**2) / (2 * rings[:, None] * np.maximum(radii, 1e-9))
        detected = self._focus(rings, heights, self.wavelength) @ (rings[:, None] * np.arccos(cosines.clip(-1, 1)))
        return detected * self._focus(radii, heights, self.excitation or _STOKES_RATIO * self.wavelength)


@dataclass(frozen=True)
class TwoPhoton(Microscope):
    """Two photons are absorbed at once, and all the emission is collected: ``I(wavelength)**2``.

    Here `wavelength` is the laser's, such as 0.92. The other parameters are those of `Microscope`.
    """

    def intensity(self, radii: Floats, heights: Floats) -> Floats:
        """See `Microscope`."""
        return self._focus(radii, heights, self.wavelength) ** 2


@dataclass(frozen=True)
class LightSheet(Microscope):
    """A Gaussian sheet in the focal plane: ``I(wavelength) * 2**-(2 * z / thickness)**2``.

    Parameters
    ----------
    thickness : float
        The sheet's full width at half maximum, in micrometres.
    """

    thickness: float = 2.0

    def intensity(self, radii: Floats, heights: Floats) -> Floats:
        """See `Microscope`."""
        return self._focus(radii, heights, self.wavelength) * np.exp2(-((2 * heights[:, None] / self.thickness) ** 2))

    def _thickness(self) -> float:
        return 1.5 * self.thickness

    _reach = Widefield._reach


def microscope_for(optics: Optics) -> Microscope | None:
    """The PSF that a file's optics state; None if they leave out something that matters."""
    wavelength = optics.excitation if optics.mode == "two-photon" else optics.emission
    if not (optics.na and wavelength and (optics.immersion or optics.na < 1)):
        return None
    shared = optics.na, wavelength, optics.immersion or 1.0
    if optics.mode == "confocal":
        return Confocal(*shared, excitation=optics.excitation, pinhole=optics.pinhole or 1.0)
    return (
        Widefield(*shared)
        if optics.mode == "widefield"
        else TwoPhoton(*shared)
        if optics.mode == "two-photon"
        else None
    )
