"""Wiener filtering under a power-law prior, with real borders."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.filters import extend, fill_missing
from clearbayes.core.layout import centred
from clearbayes.core.types import Floats
from clearbayes.estimators.prior import Prior
from clearbayes.noise.field import NoiseField
from clearbayes.operators.fourier import multiply_spectrum, transfer_of
from clearbayes.priors.power_law import PowerLaw

_MARGIN = 12
_FIT_SIDE = 192


def wiener(image: Floats, prior: PowerLaw, noise_power: Any, psf: Floats | None = None) -> Floats:
    """``conj(H) L / (abs(H)**2 L + N)`` applied to an image; `noise_power` is N, or a function of the padded shape."""
    reach = (1,) * image.ndim if psf is None else psf.shape
    sides = tuple(
        fft.next_fast_len(side + size + _MARGIN, real=True) if side > 1 else 1
        for side, size in zip(image.shape, reach, strict=True)
    )
    noise = np.log(np.maximum(noise_power(sides) if callable(noise_power) else noise_power, 1e-300)) - prior.beta
    ratio = np.exp(np.clip(np.float32(noise) - prior.log_relative_spectrum(sides), -28, 69))  # N / L
    transfer = np.ones(1, image.dtype) if psf is None else transfer_of(psf.astype(image.dtype), sides)
    gain = transfer.conj() * (1 / (transfer.real**2 + transfer.imag**2 + ratio))
    level = image.mean()
    return multiply_spectrum(extend(image - level, sides), gain)[*map(slice, image.shape)] + level


def middle_window(planes: Floats, valid: Any) -> Floats:
    """A part of the middle plane that is large enough to fit a spectrum on, with missing pixels filled in."""
    box: Any = len(planes) // 2, *(centred(side, _FIT_SIDE) for side in planes.shape[1:])
    return fill_missing(planes[box], valid[box])


def power_of(field: NoiseField, shape: tuple[int, ...]) -> Any:
    """The noise's mean power at each frequency of ``rfftn``; one number if it is white."""
    level = 1.0 if field.variance is None else float(field.variance.mean())
    return level if field.correlation is None else level * np.maximum(transfer_of(field.correlation, shape).real, 1e-4)


@dataclass(frozen=True)
class WienerDenoiser(Prior):
    """The Wiener filter of each component, under priors that were fitted to the noisy image."""

    priors: tuple[PowerLaw, ...] = ()

    @property
    def adaptive(self) -> bool:
        """Whether the priors are still to be fitted."""
        return not self.priors

    def prepare(self, components: Sequence[Floats], noises: Sequence[NoiseField], extent: Any) -> "WienerDenoiser":
        """Fit to a survey's components, in units of their noise."""
        planes = [component[len(component) // 2] for component in components]
        return WienerDenoiser(
            tuple(
                PowerLaw.fit_observation(plane, power_of(noise, plane.shape))[0]
                for plane, noise in zip(planes, noises, strict=True)
            )
        )

    def __call__(self, components: Sequence[Floats], noises: Sequence[NoiseField], pilots: Any = None) -> list[Floats]:
        """Denoise components of shape (planes, rows, columns)."""
        return [
            np.array([wiener(plane, prior, lambda shape, noise=noise: power_of(noise, shape)) for plane in component])
            for component, noise, prior in zip(components, noises, cycle(self.priors))
        ]
