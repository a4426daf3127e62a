"""Simulated blurs, and pictures taken through them with a real camera's faults."""

import io

import numpy as np
import scenes
from emission_scenes import log_uniform
from PIL import Image
from scipy import ndimage, signal

from clearbayes.observation.psf import named_psf

_MOMENTS = 300


def _wander(rng, smoothness, count=1):
    noise = ndimage.gaussian_filter1d(rng.normal(size=(count, 4 * _MOMENTS)), smoothness * _MOMENTS, mode="wrap")
    return noise[:, :_MOMENTS] / noise.std()


def shake(rng, size):
    """The trail of a hand that wanders over `size` pixels, at a changing speed."""
    velocity = _wander(rng, log_uniform(rng, 0.025, 0.25), 2) + rng.normal(0, 0.4, (2, 1))
    path = np.cumsum(velocity * np.exp(rng.uniform(0, 0.6) * _wander(rng, 0.08)), axis=1)
    path = (path - path.mean(axis=1, keepdims=True)) * size / np.ptp(path, axis=1).max()
    reach, width = int(abs(path).max() + 2.5), rng.uniform(0.35, 0.6)
    down, across = np.exp(-0.5 * ((np.arange(-reach, reach + 1)[:, None] - path[:, None]) / width) ** 2)
    return down @ across.T / np.sum(down @ across.T)


def soft_lens(rng, size):
    """Moffat's profile, from near a Gaussian to one with wide wings, and a little astigmatic."""
    line = np.arange(-int(size / 2 + 2), int(size / 2 + 2) + 1)
    places, power = np.add.outer(1j * line, line) * np.exp(2j * np.pi * rng.random()), log_uniform(rng, 2.5, 40)
    squares = np.hypot(places.real, places.imag * np.exp(rng.normal(0, 0.12))) ** 2
    psf = (1 + squares / (2 * power * (0.5 + size / 10) ** 2)) ** -power
    return psf / psf.sum()


BLURS = {
    "shake": shake,
    "line": lambda rng, size: named_psf(f"motion:{size},{rng.uniform(0, 180)}"),
    "defocus": lambda rng, size: named_psf(f"disk:{1 + size / 4}"),
    "soft": soft_lens,
    "both": lambda rng, size: signal.convolve(shake(rng, 0.8 * size), soft_lens(rng, rng.uniform(0, 6))),
    "none": lambda rng, size: np.ones((1, 1)),
}
_SHARES = 0.56, 0.06, 0.09, 0.09, 0.07, 0.13


def any_blur(rng, largest):
    size = largest * rng.uniform(0.03, 1) ** 0.7
    return BLURS[rng.choice(list(BLURS), p=_SHARES)](rng, size)


def any_scene(rng, photographs, side):
    """In 0..255, and as soft as a photograph that counts as sharp."""
    if rng.random() < 0.12:
        scene = rng.choice([scenes.dead_leaves, scenes.spots, scenes.filaments], p=[0.5, 0.25, 0.25])(rng, side)
    else:
        photograph = photographs[rng.integers(len(photographs))]
        part = Image.fromarray(np.float32(scenes.crop(photograph, rng, int(side * max(rng.uniform(0.6, 2), 1)))))
        scene = np.asarray(part.resize((side, side), Image.Resampling.LANCZOS)).clip(0, 255)
    return ndimage.gaussian_filter(np.float32(scene), rng.uniform(0.2, 0.7))


def photographed(rng, scene, psf):
    """The blurred scene with noise, and by chance with gamma, burnt-out lights, a blur that varies, and JPEG."""
    gamma = rng.uniform(1.5, 2.4) if rng.random() < 0.3 else 1
    light = (scene.clip(0) / 255) ** gamma
    if rng.random() < 0.2:
        light = light * (1 + log_uniform(rng, 3, 60) * (light / light.max() - rng.uniform(0.7, 0.97)).clip(0))
    seen = signal.fftconvolve(light, np.float32(psf), "same")
    if rng.random() < 0.3 and psf.size > 1:
        turned = ndimage.rotate(np.float32(psf), rng.normal(0, 7), order=1, reshape=False)
        ramp = np.linspace(-0.7, 0.7, len(seen), dtype=np.float32)
        seen += ramp * (signal.fftconvolve(light, turned / turned.sum(), "same") - seen)
    noise = rng.standard_normal(seen.shape, np.float32)
    noise = ndimage.gaussian_filter(noise, rng.uniform(0.4, 0.8)) if rng.random() < 0.25 else noise
    seen = (255 * seen.clip(0) ** (1 / gamma) + noise * 0.3 * 30 ** rng.random() ** 1.3).clip(0, 255).round()
    if rng.random() < 0.2:
        Image.fromarray(np.uint8(seen)).save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(70, 98)))
        seen = np.asarray(Image.open(file))
    return np.float32(seen)
