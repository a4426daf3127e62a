"""Comparing two priors on a noisy sample, without the truth."""

import math

import numpy as np

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.colour import Components
from clearbayes.estimators.prior import Prior
from clearbayes.noise.field import NoiseField

_ADDED = 0.5  # of the noise's sigma: what a trial adds to the data that it restores
_VISIBLE = 0.04  # the power of the finest detail, over that of its noise
_TEXTURED = 0.14  # the same, over that of detail a few pixels wide


def _fresh_noise(noise: NoiseField, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    values = rng.standard_normal(shape, np.float32)
    if noise.correlation is not None:
        values = np.fft.irfft2(np.fft.rfft2(values) * np.sqrt(noise.power(shape[1:])), shape[1:]).astype(np.float32)
    return values if noise.variance is None else values * np.sqrt(noise.variance)


def _band_powers(planes: Floats) -> Floats:
    soft = smooth(planes)
    return np.array(
        [np.mean(np.square(band), dtype=np.float64) for band in (planes - soft, soft - regional_mean(planes, 2))]
    )


def is_textured(sample: Components) -> bool:
    """Whether the scene has detail of a pixel's size, as video has and the images of a microscope seldom do."""
    noise = _band_powers(_fresh_noise(sample.noises[0], sample.values.shape[1:], np.random.default_rng(0)))
    fine, coarse = _band_powers(sample.values[0]) - noise
    return bool(fine > max(_VISIBLE * noise[0], _TEXTURED * coarse))


def compared(first: Prior, second: Prior, sample: Components) -> tuple[float, float]:
    """By how many standard errors the first prior's squared error is lower, and its share in the best mean of both.

    With fresh noise n, ``y + a n`` and ``y - n / a`` have independent noise. So the error in predicting the
    second from the first is the true error plus a constant.
    """
    rng, scale = np.random.default_rng(0), math.hypot(1, _ADDED)
    fresh = np.array([_fresh_noise(noise, sample.values.shape[1:], rng) for noise in sample.noises])
    seen, held_out = (sample.values + _ADDED * fresh) / scale, (sample.values - fresh / _ADDED) / scale
    misses = thread_map(lambda prior: np.array(prior(list(seen.copy()), sample.noises)) - held_out, (first, second))
    differences = (misses[1] ** 2 - misses[0] ** 2).astype(np.float64)
    advantage = differences.mean() / (differences.std() / differences.size**0.5 + 1e-30)
    share = 0.5 + differences.mean() / (2 * np.mean(np.square(misses[0] - misses[1]), dtype=np.float64) + 1e-30)
    return float(advantage), float(share)
