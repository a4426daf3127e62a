"""What the dark lines in a blurred picture's spectrum say of its PSF.

Whittle's likelihood of ``abs(K)**2 * S + N``, for a scene whose S is any smooth function times a profile over the
direction, which takes up the streaks of straight edges. It knows nothing of the PSF's phase or softness, but it
places the zeros of K far more exactly than edges do, and misplaced zeros are what makes a result ring.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from clearbayes.blur_estimation.psf_prior import PsfPrior, power_of, transfer_on
from clearbayes.blur_estimation.pyramid import Picture
from clearbayes.blur_estimation.spectrum import taper_of
from clearbayes.core.types import Floats
from clearbayes.operators.fourier import frequencies

_DIRECTIONS = 48
_LARGEST_RATIO = 6.0


@dataclass(frozen=True)
class Polish:
    """The constants of some `steps`.

    Parameters
    ----------
    lags : float
        The pixels over which S may hold correlations.
    floor : float
        How far the zeros are filled, over the PSF's mean power.
    damping : float
        What is added to the curvature, over its mean.
    """

    steps: int
    lags: float
    floor: float
    damping: float
    prior: PsfPrior


class Zeros:
    """The periodogram of a picture, and the S that is fitted to it on the way."""

    def __init__(self, picture: Picture, polish: Polish) -> None:
        from scipy import ndimage

        shape = tuple(fft.next_fast_len(side, real=True) for side in picture.grey.shape)
        detail = ndimage.laplace(picture.grey, mode="nearest")
        unit, self.polish = float(detail.std()) or 1.0, polish
        down, across = (axis.astype(np.float32) for axis in frequencies(shape))
        taper = np.outer(*map(taper_of, detail.shape)).astype(np.float32) * picture.trusted
        self.power = power_of(fft.rfft2(detail * taper / unit, shape)) / (np.sum(taper**2) + 1)
        roughness = 4 * np.sin(np.pi * down) ** 2 + 4 * np.sin(np.pi * across) ** 2
        self.noise, self.shape = (picture.noise / unit * roughness) ** 2 + 1e-8, shape
        self.scene = (roughness * np.exp(-10 * (down**2 + across**2)) + 1e-6) * 20
        self._directions = np.round(np.arctan2(down, across) / np.pi * _DIRECTIONS).astype(np.intp) % _DIRECTIONS
        lags = (np.exp(-0.5 * (np.fft.fftfreq(side) * side / polish.lags) ** 2) for side in shape)
        self._lag_window = np.outer(*lags).astype(np.float32)

    def _ratios(self, blur: Floats) -> tuple[Floats, Floats]:
        """The scene's share of the model's power, and the data's power over the model's."""
        total = blur * self.scene + self.noise
        return blur * self.scene / total, np.minimum(self.power / total, _LARGEST_RATIO)

    def _fit_scene(self, blur: Floats) -> None:
        shares, ratios = self._ratios(blur)
        lags = fft.irfft2(np.array([shares * ratios, shares]), self.shape) * self._lag_window
        found, expected = np.maximum(fft.rfft2(lags).real, 0) + 0.01
        self.scene *= found / expected
        shares, ratios = self._ratios(blur)
        found, expected = (
            np.bincount(self._directions.ravel(), part.ravel()) + 1 for part in (shares * ratios, shares)
        )
        self.scene *= (found / expected).astype(np.float32)[self._directions]

    def polished(self, psf: Floats) -> Floats:
        """The PSF after some steps of Fisher scoring."""
        for step in range(self.polish.steps):
            transfer = transfer_on(psf, self.shape)
            power = power_of(transfer)
            blur = power + self.polish.floor * power.mean()
            for _ in range(1 if step else 4):
                self._fit_scene(blur)
            shares, ratios = self._ratios(blur)
            curvature = 2 * power * (shares / blur) ** 2
            curvature += self.polish.damping * curvature.mean()
            psf = self.polish.prior.updated(psf, transfer * (shares / blur * (1 - ratios)), curvature, self.shape)
        return psf
