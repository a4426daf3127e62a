"""Expectation-maximisation for the PSF k of ``y = k * x + noise``, at one scale.

The gradients of x are a scale mixture. A few are edges, of any height. The rest are texture, whose variance
changes slowly across the picture. The expectation finds the edges, by half-quadratic splitting. The maximisation
regresses the gradients of y on them, with the texture integrated out: it is noise that went through the same blur,
so the residual is whitened, and then weighed by its local variance. Most is thus learnt where a strong edge lies
beside a calm area, in which any error of the PSF shows as a ghost.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from clearbayes.blur_estimation.psf_prior import PsfPrior, power_of, transfer_on
from clearbayes.blur_estimation.pyramid import Picture
from clearbayes.core.filters import extend, regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.operators.fourier import frequencies

_SPLITS = 3
_TINY = np.float32(1e-12)


@dataclass(frozen=True)
class Stage:
    """The constants of some `steps`. Powers are those of gradients, in units of the observed ones' mean.

    Parameters
    ----------
    edge_share : float
        The share of pixels that are edges, at the first split.
    loosening, stiffening : float
        From one split to the next, the threshold for edges falls and the weight of their prior rises by these.
    locality : float
        The power of the local contrast by which the threshold follows it.
    ridge, noise_ridge : float
        The prior's weight at the first split is ``ridge + noise_ridge * noise**2``.
    edge_variance, edge_roughness, noise_roughness : float
        The posterior variance of the edges over their power: its white part, and that which grows with frequency,
        also in proportion to the noise's power over the signal's. Without it the mode would favour no blur
        (Levin, Weiss, Durand and Freeman, 2011).
    whitening, noise_whitening : float
        What is added to the PSF's power to whiten the residual, in the same form as the ridge.
    calmest : float
        What is added to the texture's local variance, over its mean.
    """

    steps: int
    edge_share: float
    loosening: float
    stiffening: float
    locality: float
    ridge: float
    noise_ridge: float
    edge_variance: float
    edge_roughness: float
    noise_roughness: float
    whitening: float
    noise_whitening: float
    calmest: float
    prior: PsfPrior


def gradients_of(x: Floats) -> Floats:
    """Periodic differences down and across, on a first axis."""
    found = np.empty((2, *x.shape), x.dtype)
    np.subtract(x[1:], x[:-1], out=found[0, :-1])
    np.subtract(x[:, 1:], x[:, :-1], out=found[1, :, :-1])
    found[0, -1], found[1, :, -1] = x[0] - x[-1], x[:, 0] - x[:, -1]
    return found


def _gathered(gradients: Floats) -> Floats:
    """The adjoint of `gradients_of`."""
    return np.roll(gradients[0], 1, 0) + np.roll(gradients[1], 1, 1) - gradients[0] - gradients[1]


def _energy(gradients: Floats) -> Floats:
    return np.einsum("dij,dij->ij", gradients, gradients)


class Alternation:
    """One picture on a periodic grid with room for a PSF of this `radius`. What lies around it is imputed."""

    def __init__(self, picture: Picture, radius: int) -> None:
        rows, columns = picture.grey.shape
        self.shape = tuple(fft.next_fast_len(side + 2 * radius, real=True) for side in (rows, columns))
        self.inside = np.s_[:rows, :columns]
        unit = float(np.sqrt(np.mean(_energy(gradients_of(picture.grey))[:-1, :-1]) / 2)) or 1.0
        self.grey, self.noise = (picture.grey - picture.grey.mean()) / unit, picture.noise / unit
        self.noisiness = 2 * self.noise**2 / max(1 - 2 * self.noise**2, 0.03)
        self.trusted = np.zeros(self.shape, np.float32)
        self.trusted[self.inside] = picture.trusted
        self.observed = fft.rfft2(extend(self.grey, self.shape))
        self.differences = [(np.exp(2j * np.pi * axis) - 1).astype(np.complex64) for axis in frequencies(self.shape)]
        self.roughness = power_of(self.differences[0]) + power_of(self.differences[1])

    def edges(self, transfer: Floats, stage: Stage) -> Floats:
        """The posterior mean of the edges' part of the gradients. The surroundings are imputed on the way."""
        power, matched = power_of(transfer), transfer.conj() * self.observed
        ridge, pulled = stage.ridge + stage.noise_ridge * self.noise**2, matched
        for split in range(_SPLITS):
            spectrum = pulled * (1 / (power + ridge * self.roughness + _TINY))
            gradients = gradients_of(fft.irfft2(spectrum, self.shape))
            energy = _energy(gradients)
            if not split:
                expected = fft.irfft2(transfer * spectrum, self.shape)
                expected[self.inside] = self.grey
                self.observed = fft.rfft2(expected)
                scales = (regional_mean(energy, 2) + 0.1 * energy.mean() + _TINY) ** -stage.locality
                sample = (energy * scales)[::3, ::3][self.trusted[::3, ::3] > 0]
                rank = int(sample.size * (1 - stage.edge_share))
                scales /= np.partition(sample, rank)[rank] + 1e-3 * sample.mean() + _TINY
            odds = (energy * scales * stage.loosening**split) ** 2
            gradients *= odds / (1 + odds)
            if split < _SPLITS - 1:
                ridge *= stage.stiffening
                pulled = matched + ridge * fft.rfft2(_gathered(gradients))
        return gradients

    def step(self, psf: Floats, stage: Stage) -> Floats:
        """The next PSF."""
        transfer = transfer_on(psf, self.shape)
        power, edges = power_of(transfer), self.edges(transfer, stage) * self.trusted
        regressors = fft.rfft2(edges)
        residual = np.array([difference * self.observed for difference in self.differences]) - transfer * regressors
        floor = stage.whitening + stage.noise_whitening * self.noise**2
        precision = 1 / (power + floor)
        whiten = transfer.conj() * np.sqrt(precision / (power + floor / 15))
        texture = fft.irfft2(residual * whiten, self.shape)
        variance, strength = smooth(_energy(texture)), _energy(edges)
        weights = self.trusted / (variance + stage.calmest * variance[self.inside].mean() + _TINY)
        precision *= np.einsum("ij,ij->", regional_mean(weights, 2), strength) / (strength.sum() + _TINY)
        pull = (fft.rfft2(texture * weights) * regressors.conj()).sum(axis=0) * whiten.conj()
        curvature = power_of(regressors).sum(axis=0) * precision
        unsure = curvature.mean() * (
            stage.edge_variance + (stage.edge_roughness + stage.noise_roughness * self.noisiness) * self.roughness
        )
        return stage.prior.updated(psf, unsure * transfer - pull, curvature + unsure, self.shape)
