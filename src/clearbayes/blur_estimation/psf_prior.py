"""The prior on PSFs, and Newton's step under it: a blur is a few connected patches of light that sum to 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.filters import smooth
from clearbayes.core.types import Floats

_DESCENTS = 14


def power_of(spectrum: Floats) -> Floats:
    """The squared modulus."""
    return spectrum.real**2 + spectrum.imag**2


def _taps(radius: int) -> Any:
    """Where a square around the origin lies on a periodic grid."""
    return np.ix_(*[np.arange(-radius, radius + 1)] * 2)


def non_negative_step(psf: Floats, slope: Floats, lags: Floats) -> Floats:
    """Minimise ``slope . d + d . (lags * d) / 2`` with ``psf + d >= 0``, by accelerated projected gradients.

    `lags` is an autocorrelation, out to twice the PSF's radius.
    """
    side, size = len(psf), fft.next_fast_len(len(lags), real=True)
    placed = np.zeros((2, size, size), np.float32)
    taper = np.bartlett(len(lags) + 2)[1:-1]
    placed[:, *_taps(side - 1)] = lags, lags * np.outer(taper, taper)
    curvature, tapered = fft.rfft2(placed).real
    # The tapered spectrum is the curvature of plane waves on the support; the worst direction has a little more.
    pace, found, ahead = 1 / (1.3 * tapered.max() + 1e-12), psf, psf
    for done in range(_DESCENTS):
        pull = fft.irfft2(fft.rfft2(ahead - psf, (size, size)) * curvature, (size, size))[:side, :side] if done else 0
        found, before = np.maximum(ahead - pace * (slope + pull), 0), found
        ahead = found + done / (done + 3) * (found - before)
    return found


def _brightness(psf: Floats) -> Floats:
    """The light around each tap, over that around a typical photon."""
    near = smooth(psf)
    return near * (psf.sum() / np.sum(near * psf))


def transfer_on(psf: Floats, shape: tuple[int, ...]) -> Floats:
    """The transfer function of a square PSF that fits into this shape."""
    placed = np.zeros(shape, np.float32)
    placed[_taps(len(psf) // 2)] = psf
    return fft.rfft2(placed)


@dataclass(frozen=True)
class PsfPrior:
    """Brightness is the light around a tap, over that around a typical photon.

    Parameters
    ----------
    faintest, least_part : float
        Taps under this brightness are 0, and so are islands with under this share of the light.
    sparsity, support : float
        A tap appears only if it is so many standard errors high. That is halved at this brightness.
    """

    faintest: float
    least_part: float
    sparsity: float
    support: float

    def updated(self, psf: Floats, slope: Floats, curvature: Floats, shape: tuple[int, ...]) -> Floats:
        """The next PSF, from the spectra of a cost's `slope` and `curvature` on a grid of this `shape`."""
        from scipy import ndimage

        slopes, lags = fft.irfft2(np.array([slope, curvature]), shape)
        # Far from the PSF, which is most of the grid, the slope is only noise.
        penalty = self.sparsity * slopes.std() / (1 + _brightness(psf) / self.support)
        found = non_negative_step(psf, slopes[_taps(len(psf) // 2)] + penalty, lags[_taps(len(psf) - 1)])
        if not found.sum() > 0:
            return psf
        lit = _brightness(found) > self.faintest
        labels = ndimage.label(lit, np.ones((3, 3)))[0]
        masses = np.bincount(labels.ravel(), (found * lit).ravel())
        found *= (masses >= min(self.least_part * masses.sum(), masses.max()))[labels]
        return found / found.sum()
