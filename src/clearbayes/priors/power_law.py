"""The stationary prior of natural images, whose power falls as a power of the frequency."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import fft, special

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.operators.base import Shape
from clearbayes.operators.fourier import frequencies, multiply_spectrum, radial_frequency, transfer_of
from clearbayes.priors.gaussian import GaussianPrior

_MOST_FREQUENCIES = 3000
_RINGS = 8  # in an octave
_EXPONENTS = -5.0, 0.0


def _periodogram(image: Floats) -> tuple[Floats, Floats]:
    """Which frequencies were sampled, and their power. A taper keeps the border's jump out of the high ones."""
    taper = np.ones(())
    for side in image.shape:
        from_end = side / 2 - abs(np.arange(side) + 0.5 - side / 2)
        taper = np.multiply.outer(taper, np.sin(np.pi * np.minimum(4 * from_end / side, 0.5)) ** 2)
    power = abs(fft.rfftn((image - image.mean()) * taper).ravel()) ** 2 / np.sum(taper**2)
    chosen = np.arange(1, len(power), len(power) // _MOST_FREQUENCIES | 1)
    return chosen, power[chosen]


@dataclass(frozen=True, eq=False)
class PowerLaw(GaussianPrior):
    """``L(f) = exp(beta) * f**alpha``, for f in cycles per pixel; it suits any shape.

    Zero frequency has a million times the power of the lowest other, so the data set the mean.
    """

    alpha: float
    beta: float
    mean: Any = 0.0

    def log_relative_spectrum(self, shape: Shape) -> Floats:
        """``log L - beta`` at each frequency of ``rfftn``; in float32, whose logarithms are far faster."""
        squares = reduce(np.add, (np.square(axis, dtype=np.float32) for axis in frequencies(shape)))
        squares.flat[0] = max(shape) ** -2.0
        logs = np.log(squares, out=squares)
        logs *= self.alpha / 2
        logs.flat[0] += np.log(1e6)
        return logs

    def spectrum(self, shape: Shape) -> Floats:
        """L at each frequency of ``rfftn``."""
        return np.exp(self.log_relative_spectrum(shape)).astype(np.float64) * np.exp(self.beta)

    def covariance_power(self, values: Floats, power: float) -> Floats:
        """A periodic filter."""
        return multiply_spectrum(values, self.spectrum(values.shape) ** power)

    def sample(self, shape: Shape | None = None, *, rng: Any = None) -> Floats:
        """A cloud-like image around `mean`."""
        image = super().sample(shape, rng=rng)
        return image - image.mean() + self.mean

    @classmethod
    def fit(cls, images: Iterable[Any]) -> "PowerLaw":
        """Regress the log of clean images' mean power, in narrow rings, on the log frequency."""
        images = [np.asarray(image, np.float64) for image in images]
        if not images or min(image.size for image in images) < 8:
            raise InputError("there are no images of 8 pixels or more to fit; pass a sequence of clean images.")
        found = [
            (radial_frequency(image.shape).ravel()[chosen], power)
            for image in images
            for chosen, power in [_periodogram(image)]
        ]
        frequency, power = np.hstack(found)
        _, rings, counts = np.unique(np.round(_RINGS * np.log2(frequency)), return_inverse=True, return_counts=True)
        logs, means = (np.bincount(rings, values) / counts for values in (np.log(frequency), power))
        # The log of a mean of few periodogram values is low: by Euler's constant, for one.
        heights = np.log(means + 1e-300) + np.log(counts) - special.digamma(counts)
        alpha, beta = np.polyfit(logs, heights, 1, w=counts**0.5)
        return cls(float(alpha), float(beta), float(np.mean([image.mean() for image in images])))

    @classmethod
    def fit_observation(cls, observed: Any, noise_power: Any = None, psf: Any = None) -> tuple["PowerLaw", Any]:
        """Maximise Whittle's likelihood of ``abs(H)**2 * L + N`` for the observation itself; return the prior and N.

        `noise_power` is the variance of white noise, or N on the frequencies of ``rfftn``. With None,
        white noise is fitted too.
        """
        observed = np.asarray(observed, np.float64)
        chosen, power = _periodogram(observed)
        frequency = radial_frequency(observed.shape)
        gain = (
            1.0
            if psf is None
            else np.broadcast_to(abs(transfer_of(psf, observed.shape)) ** 2, frequency.shape).ravel()[chosen]
        )
        if not power.any():
            return cls(-2.0, -600.0, float(observed.mean())), noise_power or 0.0
        logs, unit = np.log(frequency.ravel()[chosen]), power.mean()
        known = (
            None
            if noise_power is None
            else np.broadcast_to(noise_power, frequency.shape).ravel()[chosen] / unit + 1e-14
        )
        guess = np.array(
            [-2.5, np.log(1 / np.mean(gain * np.exp(-2.5 * logs))), np.log(np.quantile(power, 0.3) / unit + 1e-14)]
        )
        for _ in range(20):  # Fisher scoring, in steps of bounded length
            signal = gain * np.exp(guess[0] * logs + guess[1])
            noise = np.full_like(logs, np.exp(guess[2])) if known is None else known
            slopes = np.array([signal * logs, signal, noise * (known is None)]) / (signal + noise)
            pulls = np.minimum(power / unit / (signal + noise), 20) - 1
            step = np.linalg.solve(
                np.einsum("in,jn->ij", slopes, slopes) + 0.1 * np.eye(3), np.einsum("in,n->i", slopes, pulls)
            )
            guess += step / max(abs(step).max(), 1)
            guess[0] = np.clip(guess[0], *_EXPONENTS)
            if abs(step).max() < 0.01:
                break
        prior = cls(float(guess[0]), float(guess[1] + np.log(unit)), float(observed.mean()))
        return prior, float(np.exp(guess[2]) * unit) if noise_power is None else noise_power

    def stopband_ratio(self, observed: Floats, noise_power: float, psf: Floats) -> float:
        """A blurred image's amplitude over ``sqrt(abs(H)**2 * L + N)``, at the tenth of frequencies of least H."""
        (chosen, power), signal = _periodogram(observed.astype(np.float64)), self.spectrum(observed.shape)
        gain = np.broadcast_to(abs(transfer_of(psf, observed.shape)) ** 2, signal.shape).ravel()[chosen]
        ratios = (power / (gain * signal.ravel()[chosen] + noise_power))[np.argsort(gain)[: len(gain) // 10]]
        # A periodogram is exponentially distributed, so the mean of its log is low by Euler's constant.
        return float(np.exp((np.mean(np.log(ratios + 1e-300)) + np.euler_gamma) / 2))
