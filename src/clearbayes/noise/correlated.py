"""Stationary Gaussian noise with any power spectrum."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.field import correlation_of
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import NoiseLaw, Stabilisable, describe, normal_log_density


def resample_spectrum(psd: Floats, shape: tuple[int, ...]) -> Floats:
    """Interpolate a spectrum to the FFT grid of another shape, keeping its mean."""
    result = psd
    for axis, (old, new) in enumerate(zip(psd.shape, shape, strict=True)):
        if old != new:
            below, part = np.divmod(np.arange(new) * old / new, 1)
            part = part.reshape(-1, *(1,) * (psd.ndim - 1 - axis))
            lower, upper = (result.take(below.astype(int) + step, axis, mode="wrap") for step in (0, 1))
            result = lower + part * (upper - lower)
    return result * (psd.mean() / result.mean()) if result.any() else result


def filter_by_spectrum(values: Floats, psd: Floats, power: float) -> Floats:
    """Multiply the transform of the last two axes by ``psd**power``; empty frequencies stay empty."""
    planes = np.atleast_2d(values)
    spectrum = resample_spectrum(psd, planes.shape[-2:])
    gain = np.power(spectrum, power, out=np.zeros(spectrum.shape), where=spectrum > 0)
    return np.fft.ifft2(np.fft.fft2(planes) * gain).real.reshape(values.shape)


def spectral_log_density(residual: Floats, psd: Floats) -> Floats:
    """Per-pixel terms of the log-density of periodic noise, over the frequencies that it has."""
    spectrum = resample_spectrum(psd, np.atleast_2d(residual).shape[-2:])
    present = spectrum[spectrum > 0]
    return -0.5 * (filter_by_spectrum(residual, psd, -0.5) ** 2 + np.log(2 * np.pi * present).sum() / spectrum.size)


def describe_correlation(psd: Floats) -> str:
    """The correlation of neighbouring pixels, in words."""
    lags = correlation_of(psd)
    centre = len(lags) // 2
    across, down = lags[centre, centre + 1], lags[centre + 1, centre]
    return f"neighbours correlated {across:z.2f} along rows and {down:z.2f} along columns"


@dataclass(frozen=True, eq=False)
class Correlated(Stabilisable):
    """Correlated Gaussian noise: ``y = x + ifft2(sqrt(psd) * fft2(n))``, with ``n ~ N(0, I)``.

    Parameters
    ----------
    psd : array_like
        The power spectral density over (rows, columns), or along a signal, in FFT order (zero
        frequency first) and squared units of the image. Its mean is the variance, so white noise
        has ``sigma**2`` everywhere. It is interpolated to images of other sizes. Planes and
        channels are independent: `sample` and `log_likelihood` work on the last two axes.
    """

    psd: Any

    is_gaussian = True
    signal_dependent = False

    def __post_init__(self) -> None:
        self._require("psd", lambda psd: psd >= 0, "a 1-D or 2-D array of finite powers of 0 or more", (1, 2))
        object.__setattr__(self, "psd", np.atleast_2d(self.psd))

    @classmethod
    def from_kernel(cls, kernel: Floats, sigma: float, shape: tuple[int, int] = (64, 64)) -> "Correlated":
        """White noise blurred by `kernel`, then scaled to the standard deviation `sigma`."""
        return cls._scaled(abs(np.fft.fft2(kernel, np.maximum(shape, np.shape(kernel)).tolist())) ** 2, sigma)

    @classmethod
    def power_law(cls, sigma: float, shape: tuple[int, int] = (256, 256), exponent: float = 1.0) -> "Correlated":
        """Noise of standard deviation `sigma` whose power falls as ``1 / f**exponent``, with no mean."""
        frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij"))
        frequency[0, 0] = np.inf
        return cls._scaled(frequency**-exponent, sigma)

    @classmethod
    def _scaled(cls, psd: Floats, sigma: float) -> "Correlated":
        if not psd.any():
            raise InputError("the spectrum is zero everywhere; pass a kernel with a non-zero value, or a larger shape.")
        return cls(psd * (sigma**2 / psd.mean()))

    def __str__(self) -> str:
        detail = f", {describe_correlation(self.psd)}" if self.psd.any() else ""
        return f"correlated noise, sigma {describe(self.sigma)}{detail}"

    @property
    def sigma(self) -> float:
        """The standard deviation of one pixel."""
        return float(self.psd.mean()) ** 0.5

    @property
    def spectrum(self) -> Floats | None:
        """`psd` over its mean."""
        return self.psd / self.psd.mean() if self.psd.any() else None

    @property
    def inliers(self) -> NoiseLaw:
        """White noise of the same sigma."""
        return Gaussian(self.sigma)

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return clean + filter_by_spectrum(rng.standard_normal(clean.shape), self.psd, 0.5)

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        if not self.psd.any():
            return normal_log_density(observed - clean, np.zeros(1))
        return spectral_log_density(observed - clean, self.psd)

    def variance(self, clean: Floats) -> Floats:
        """The mean of `psd`."""
        return np.full_like(clean, self.sigma**2)

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """The residual, divided by `psd` in Fourier space."""
        return filter_by_spectrum(observed - clean, self.psd, -1)

    def stabilise(self, observed: Floats) -> Floats:
        """``y / sigma``."""
        return observed / self.sigma

    def unstabilise(self, expected: Floats) -> Floats:
        """``sigma * expected``."""
        return expected * self.sigma
