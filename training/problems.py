"""Simulated problems for `tune_constants.py`. Each function takes a photograph and returns ``(solve, truth)``."""

import numpy as np
import scenes
import simulation
import tune_presets
import volume_scenes
from scipy import ndimage, signal

import clearbayes as cb
from clearbayes import operators as op
from clearbayes.observation import named_psf


def grey(picture, rng, side):
    square = scenes.crop(picture, rng, side)
    return (square @ simulation.LUMA if square.ndim == 3 else square) + 1


def varied(picture, rng, side):
    """A photograph, a drawing, or spots and filaments."""
    kind = rng.random()
    if kind < 0.7:
        return grey(picture, rng, side)
    return (scenes.drawing if kind < 0.8 else rng.choice([scenes.spots, scenes.filaments]))(rng, side) + 1


def shake(rng):
    """The path of a shaking camera, 9 to 25 pixels across."""
    side, velocity = 2 * rng.integers(4, 13) + 1, ndimage.gaussian_filter1d(rng.normal(size=(2, 400)), 25, axis=1)
    path = np.cumsum(velocity, axis=1)
    path -= (path.max(axis=1, keepdims=True) + path.min(axis=1, keepdims=True)) / 2
    kernel = np.histogram2d(*(path / abs(path).max() * (side / 2 - 2)), side, [(-side / 2, side / 2)] * 2)[0]
    kernel = ndimage.gaussian_filter(kernel, 0.55)
    return kernel / kernel.sum()


def deblurring(picture, rng):
    scene = scenes.dead_leaves(rng, 160) + 1 if rng.random() < 0.15 else scenes.crop(picture, rng, 160) + 1
    kind = rng.random()
    named = f"gaussian:{rng.uniform(0.7, 2.5)}", f"disk:{rng.uniform(1.5, 6)}"
    named += (f"motion:{rng.uniform(6, 33)},{rng.choice([0, rng.uniform(0, 180)])}",)
    psf = shake(rng) if kind < 0.4 else named_psf(rng.choice(named))
    sigma = rng.choice([0.1, 0.7, 2.5, 2.5, 2.5, 7.5, 7.5, 20, 30])
    law = cb.noise.PoissonGaussian(sigma**2 / 100) if rng.random() < 0.2 else cb.noise.Gaussian(sigma)
    kernel = np.atleast_3d(psf) if scene.ndim == 3 else psf
    if rng.random() < 0.5:
        model = cb.ObservationModel(op.Convolution(kernel, scene.shape), law)
        observed = model.sample(scene, rng=rng)
        return lambda: cb.restore(observed, model), scene
    observed = law.sample(signal.convolve(scene, kernel, "valid"), rng=rng)
    inside = (slice((size - 1) // 2, side - size // 2) for size, side in zip(psf.shape, scene.shape, strict=False))
    return lambda: cb.deconvolve(observed, psf, law, exact_psf=True), scene[*inside]


def projections(picture, rng):
    scene, kind = grey(picture, rng, 72), rng.integers(5)
    radius = np.hypot(*np.ix_(*map(np.fft.fftfreq, scene.shape)))
    sampled = rng.random(scene.shape) < rng.uniform(0.1, 0.3) + np.exp(-((radius / 0.12) ** 2))
    radon = op.Radon(np.linspace(0, 180, rng.choice([18, 30, 60]), endpoint=False), scene.shape)
    blur = op.Convolution(shake(rng), scene.shape)
    operator = [radon, radon, op.FourierSampling(sampled, real=True), op.FourierSampling(sampled), None][kind]
    operator = operator or op.Linear(blur, blur.adjoint, scene.shape, scene.shape)
    model = cb.ObservationModel(operator, rng.choice([2.0, 6.0]) * (8 if operator is radon else 1))
    observed = model.sample(scene, rng=rng)
    return lambda: abs(cb.restore(observed, model).image), scene


def light(picture, rng):
    """A volume, or one plane of it, with its peak scaled to 255."""
    optics, spacing = volume_scenes.MICROSCOPES[rng.choice(list(volume_scenes.MICROSCOPES))]
    shape, scene = (20, 56, 56), volume_scenes.SCENES[rng.choice(list(volume_scenes.SCENES))]
    psf = optics.kernel(spacing, shape) if rng.random() < 0.7 else named_psf(f"gaussian:{rng.uniform(0.8, 2.5)}")[None]
    truth, counts = volume_scenes.observed(scene, psf, shape, 10 ** rng.uniform(1.2, 3.5), rng, cut=rng.random() < 0.5)
    if len(psf) == 1:
        truth, counts = (part[truth.sum(axis=(1, 2)).argmax()] for part in (truth, counts))
    scale, law = 255 / truth.max(), cb.noise.Poisson()
    return lambda: scale * cb.deconvolve(counts, psf.squeeze(), law, exact_psf=True).image, scale * truth


def inpainting(picture, rng, prior=None):
    scene = varied(picture, rng, 112)
    holes = rng.random(scene.shape) < rng.choice([0.2, 0.5, 0.8])
    if rng.random() < 0.2:
        holes = ndimage.binary_dilation(rng.random(scene.shape) < 0.003, iterations=4)
    return lambda: cb.inpaint(scene, holes, prior=prior), scene


def filling(picture, rng):
    return inpainting(picture, rng, str(rng.choice(["auto", "auto", "wavelet"])))


def enlarging(picture, rng):
    scene, factor = varied(picture, rng, 144), rng.choice([2, 3, 4])
    small = op.Downsampling(factor, scene.shape)(scene)
    return lambda: cb.super_resolve(small, factor, 0.0), scene


def frames(picture, rng):
    scene, shifts = grey(picture, rng, 144), (0, *rng.uniform(-4, 4, (rng.choice([7, 15]), 2)))
    views = [op.Shift(shift, scene.shape)(scene)[8:-8, 8:-8] for shift in shifts]
    observed = rng.normal([op.Downsampling(2, view.shape)(view) for view in views], rng.choice([2, 5, 10]))
    return lambda: cb.stack(observed, factor=2), views[0]


def other_laws(picture, rng):
    noise = cb.noise
    laws = [noise.PoissonGaussian(255), noise.PoissonGaussian(100), noise.Gamma(1), noise.Gamma(4), noise.Cauchy(5)]
    laws += [noise.Laplace(12), noise.Composite(noise.Gaussian(10), impulses=0.2)]
    scene, law = grey(picture, rng, 160), laws[rng.integers(len(laws))]
    observed = law.sample(scene, rng=rng)
    return lambda: cb.denoise(observed, law), scene


def white_denoiser(picture, rng):
    """Correlated noise, for a prior that knows only white noise."""
    noisy, truth, law = tune_presets.correlated(picture, rng)
    return lambda: cb.denoise(noisy, law, prior=lambda image, sigma: cb.denoise(image, sigma).image), truth


def denoising(kinds, preset):
    """Problems of `tune_presets.py`, for the default method."""

    def simulate(picture, rng):
        noisy, truth, law = rng.choice(kinds)(picture, rng)
        return lambda: cb.denoise(noisy, law, preset=preset), truth

    return simulate
