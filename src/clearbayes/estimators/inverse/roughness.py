"""A prior for light: its Laplacian is Gaussian, with a variance that follows the roughness nearby."""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.kernels import light as kernels

_REGION = 4  # octaves
_ELONGATION = 3.0  # a microscope's PSF is about this much longer than wide, which tells the voxel's shape


@dataclass(frozen=True)
class Smoothness:
    """The Laplacian's precision is ``S * J * (J * E + flattest)**-adaptation``.

    E is the local roughness, and J the Fisher information of one resolved cell. As in MacKay's rule, S grows with the
    share of the values that the data determine: ``S = strength * band**by_band * width**by_width * lit**by_filling``.
    `band` is the share of frequencies that the PSF passes, `width` its size in pixels, and `lit` the share of
    the voxels nearby that hold light. The constants were chosen on simulated volumes and pictures;
    ``training/tune_constants.py`` searches on from them.

    Parameters
    ----------
    bending : float
        The weight of the squared Laplacian in E, beside the squared gradient.
    """

    strength: float
    by_band: float
    by_width: float
    by_filling: float
    flattest: float
    adaptation: float
    bending: float


SMOOTHNESS = Smoothness(
    strength=1.1, by_band=0.8, by_width=1.3, by_filling=0.7, flattest=0.02, adaptation=0.85, bending=0.6
)


def _filtered(volume: Floats, middle: float, axial: float, lateral: float) -> Floats:
    kernels.filter_neighbours(volume, np.array([middle, axial, lateral], np.float32), out := np.empty_like(volume))
    return out


def _band(psf: Floats) -> float:
    """The share of all frequencies that the PSF passes: one over the number of voxels in a resolved cell."""
    return float(psf.max() ** 2 / np.sum(psf**2))


@dataclass(frozen=True)
class Roughness:
    """The prior under one PSF, for light in units of its noise. Steps across planes count `axial` times."""

    strength: float
    information: float
    axial: float

    @classmethod
    def under(cls, psf: Floats) -> "Roughness":
        """For a PSF on (planes, rows, columns)."""
        band, lateral = _band(psf), _band(psf[psf.max(axis=(1, 2)).argmax()])
        width, depth = lateral**-0.5, lateral / band
        strength = SMOOTHNESS.strength * band**SMOOTHNESS.by_band * width**SMOOTHNESS.by_width
        axial = min(depth / width / _ELONGATION, 1.0) ** 2 if len(psf) > 1 else 0.0
        return cls(strength, float(np.sum(psf**2)) / band, axial)

    def _nearby(self, volume: Floats) -> Floats:
        volume = smooth(smooth(volume, 1 / 3), 1 / 3)
        return _filtered(volume, 1 / 3, 1 / 3, 0) if self.axial else volume

    def precisions(self, light: Floats, share: float = 1.0) -> Floats:
        """This `share` of the precision of each voxel's Laplacian."""
        kernels.roughness(light, np.array([self.axial, SMOOTHNESS.bending], np.float32), found := np.empty_like(light))
        found = self._nearby(found)
        found += SMOOTHNESS.flattest / self.information
        np.log(found, out=found)
        found *= -SMOOTHNESS.adaptation
        lit = regional_mean(light.mean(axis=0), _REGION) / self._nearby(light)
        found += SMOOTHNESS.by_filling * np.log(np.minimum(lit, 1))
        found += float(np.log(share * self.strength * self.information ** (1 - SMOOTHNESS.adaptation)))
        return np.exp(found, out=found)

    def slope(self, light: Floats, precisions: Floats) -> Floats:
        """The gradient of the penalty ``sum(precisions * laplacian(light)**2) / 2``."""
        taps = -4 - 2 * self.axial, self.axial, 1.0
        bends = _filtered(light, *taps)
        bends *= precisions
        return _filtered(bends, *taps)

    def stiffness(self, precisions: Floats) -> Floats:
        """A diagonal that bounds the penalty's Hessian: the sums of its rows' absolute values."""
        total = 8 + 4 * self.axial
        return _filtered(precisions, total**2 / 2, total * self.axial, total)
