"""Things that shine, seen through optics: simulated cells and skies, with a peak near 1."""

import numpy as np
import scenes
import simulation
from PIL import Image, ImageDraw
from scipy import fft, ndimage

import clearbayes.noise as laws


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _frequencies(side):
    return np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)


def _field(rng, side, width, slope=3.0):
    """A Gaussian field of unit variance, whose spectrum falls by a power law at scales under `width`."""
    gain = (1 + (2 * np.pi * width * np.hypot(*_frequencies(side))) ** 2) ** (-slope / 2)
    field = fft.irfft2(fft.rfft2(rng.standard_normal((side, side), np.float32)) * gain, (side, side))
    return (field - field.mean()) / field.std()


def _drawn(side, draw):
    canvas = Image.new("F", (side, side))
    draw(ImageDraw.Draw(canvas))
    return np.asarray(canvas, float)


def _points(rng, side, density, power):
    sky, count = np.zeros((side, side)), rng.poisson(density * side**2) + 1
    np.add.at(sky, tuple(rng.integers(side, size=(2, count))), np.minimum(rng.random(count) ** -power, 3000))
    return sky


def puncta(rng, side):
    return _points(rng, side, log_uniform(rng, 2e-4, 1e-2), rng.uniform(0.15, 0.6))


def _curves(rng, side, count, steps, bend, widths):
    heading, spread = rng.uniform(0, np.pi), log_uniform(rng, 0.1, 4)

    def draw(pen):
        for _ in range(count):
            angles = rng.normal(heading, spread) + np.cumsum(rng.normal(0, bend, rng.integers(2, steps)))
            points = 5 * np.cumsum(np.c_[np.cos(angles), np.sin(angles)], axis=0)
            points += rng.uniform(0, side, 2) - points.mean(axis=0)
            pen.line(points.ravel().tolist(), fill=rng.lognormal(0, 0.5), width=int(rng.integers(*widths)))

    return _drawn(side, draw)


def fibres(rng, side):
    return _curves(rng, side, int(log_uniform(rng, 8, 400)), 70, log_uniform(rng, 0.005, 0.15), (1, 4))


def mitochondria(rng, side):
    return _curves(rng, side, int(log_uniform(rng, 30, 600)), 9, 0.5, (2, int(rng.integers(4, 10))))


def nuclei(rng, side):
    """Mottled ellipses, some with a bright rim."""
    radius = log_uniform(rng, 6, 70)

    def draw(pen):
        turn, rim = np.exp(2j * np.pi * np.arange(24) / 24), max(rng.uniform(0, 2), 1)
        for _ in range(int((side / radius) ** 2 * log_uniform(rng, 0.02, 0.3)) + 1):
            shape = (turn.real + 1j * rng.uniform(0.5, 1) * turn.imag) * radius * rng.uniform(0.6, 1.3)
            shape = shape * np.exp(1j * rng.uniform(0, np.pi)) + rng.uniform(0, side, 2) @ [1, 1j]
            level = rng.lognormal(0, 0.4)
            pen.polygon([(point.real, point.imag) for point in shape], fill=level, outline=level * rim)

    return ndimage.gaussian_filter(_drawn(side, draw), log_uniform(rng, 0.3, 3))


def membranes(rng, side):
    """The borders of a warped Voronoi tiling."""
    seeds = rng.random((side, side)) > log_uniform(rng, 15, 90) ** -2
    seeds[0, 0] = False
    rows, columns = ndimage.distance_transform_edt(seeds, return_distances=False, return_indices=True)
    places = (np.indices(seeds.shape) + [3 * _field(rng, side, 10) for _ in range(2)]).astype(int).clip(0, side - 1)
    labels = (rows * side + columns)[*places]
    borders = (labels != np.roll(labels, 1, 0)) | (labels != np.roll(labels, 1, 1))
    return ndimage.gaussian_filter(borders * 1.0, log_uniform(rng, 0.3, 2)) + 0.05 * rng.random(997)[labels % 997]


def cloud(rng, side):
    """Cytoplasm, or a nebula."""
    return np.exp(rng.uniform(0.2, 1) * _field(rng, side, log_uniform(rng, 4, 60), rng.uniform(1.2, 3)))


def through_optics(rng, fine, width):
    """Blur a scene on a grid of half pixels by a Gaussian, an Airy pattern or seeing, and sum it into pixels."""
    down, across = _frequencies(len(fine))
    radius = 2 * width * np.hypot(down * np.exp(rng.normal(0, 0.08)), across)
    kind = rng.integers(3)
    transfer = np.exp(-2 * (np.pi * radius) ** 2)
    if kind == 1:
        ratio = np.minimum(radius / 0.42, 1)
        transfer = (np.arccos(ratio) - ratio * np.sqrt(1 - ratio**2)) * 2 / np.pi
    elif kind == 2:
        transfer = 0.75 * transfer + 0.25 * transfer**5
    image = fft.irfft2(fft.rfft2(fine) * transfer)
    return np.maximum(image.reshape(len(fine) // 2, 2, -1, 2).mean(axis=(1, 3)), 0)


def cells(rng, side):
    """One or two stained structures, unevenly labelled, over haze from other depths."""
    width, image = log_uniform(rng, 0.25, 2.2), 0
    for _ in range(rng.integers(1, 3)):
        fine = rng.choice([puncta, fibres, mitochondria, nuclei, membranes, cloud])(rng, 2 * side)
        fine = fine * np.exp(rng.uniform(0.1, 0.7) * _field(rng, 2 * side, log_uniform(rng, 1, 12), rng.uniform(1, 2)))
        layer = through_optics(rng, fine, width)
        if rng.random() < 0.6:
            layer *= 1 / (1 + np.exp(-log_uniform(rng, 1, 10) * (_field(rng, side, 25) + rng.uniform(-0.5, 1))))
        image = image + layer / np.quantile(layer, 0.998) * log_uniform(rng, 0.3, 1)
    image = image + log_uniform(rng, 0.02, 3) * ndimage.gaussian_filter(image, width * rng.uniform(2.5, 8))
    return image / np.quantile(image, 0.998)


def sky(rng, side):
    """Stars from far under the noise to far over it, in units of that noise; some lie on a nebula."""
    width = log_uniform(rng, 0.6, 2.6)
    fine = _points(rng, 2 * side, log_uniform(rng, 1e-5, 1.5e-3), rng.uniform(0.4, 1.5))
    stars = through_optics(rng, fine, width) * 8 * np.sqrt(np.pi) * width * log_uniform(rng, 1, 12)
    return stars + cloud(rng, side) * log_uniform(rng, 0.05, 3) * (rng.random() < 0.4)


def resampled(rng, truth, side):
    """A real scene at another magnification."""
    span = min(int(side * log_uniform(rng, 0.9, 3.6)), len(truth))
    crop = Image.fromarray(np.float32(scenes.crop(truth, rng, span)))
    image = np.asarray(crop.resize((side, side), Image.Resampling.LANCZOS), float)
    return (image - image.min()) / (np.quantile(image, 0.998) - image.min() + 10)


def detected(rng, scene):
    """The noisy image, its truth and a law that is nearly right, for a scene with a peak near 1."""
    photons, kind = log_uniform(rng, 5, 300), rng.random()
    truth = photons * (scene + log_uniform(rng, 0.008, 0.4))
    error = np.exp(rng.normal(-0.015, 0.035))  # as a blind estimate has
    if kind < 0.35:  # a photomultiplier, whose gain varies from photon to photon and which lags along rows
        shape, lag = log_uniform(rng, 2, 30), rng.uniform(0, 0.07)
        noise = ndimage.convolve1d(rng.gamma(rng.poisson(truth) * shape, 1 / shape) - truth, [0, 1, lag], axis=1)
        return rng.normal(truth + noise, 0.1), truth, laws.PoissonGaussian(error**2 * (1 + 1 / shape), 0.1)
    if kind < 0.72:  # a camera, some of whose pixels are noisier than others
        read, spread = log_uniform(rng, 0.1, 2), rng.uniform(0, 0.45)
        sigmas = read * rng.lognormal(-(spread**2), spread, truth.shape)
        return rng.normal(rng.poisson(truth), sigmas), truth, laws.PoissonGaussian(error**2, read)
    sigma = np.sqrt(photons) * log_uniform(rng, 0.4, 1.2)
    if kind < 0.9:
        return rng.normal(truth, sigma), truth, laws.Gaussian(sigma * error)
    law = simulation.random_spectrum(rng, sigma * 0.7, scene.shape[0])
    return law.sample(truth, rng=rng), truth, law


def exposure(rng, side, truths):
    """A noisy image, its truth, its axes and its law. `truths` are clean micrographs to draw some scenes from."""
    kind = rng.choice(["cells", "real", "sky", "colour"], p=[0.56, 0.25, 0.15, 0.04])
    if kind == "real" and truths:
        noisy, truth, law = detected(rng, resampled(rng, truths[rng.integers(len(truths))], side))
        return noisy, truth, "YX", law
    if kind == "sky":
        level = log_uniform(rng, 5, 3000)
        truth, law = level + np.sqrt(level) * sky(rng, side), rng.choice([laws.Poisson(), laws.Gaussian(level**0.5)])
        return law.sample(truth, rng=rng), truth, "YX", law
    if kind == "colour":
        stains = np.stack([cells(rng, side) for _ in range(2)], -1) * 20 if rng.random() < 0.7 else None
        stains = sky(rng, side)[..., None] if stains is None else stains
        truth = stains @ rng.random((stains.shape[-1], 3)) ** 2 * log_uniform(rng, 0.3, 2)
        return rng.normal(truth), truth, "YXS", laws.Gaussian(1)
    noisy, truth, law = detected(rng, cells(rng, side))
    return noisy, truth, "YX", law
