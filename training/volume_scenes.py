"""Simulated fluorescent volumes with known truth, and the microscopes that see them."""

import numpy as np
from scipy import ndimage, signal

import clearbayes as cb

MICROSCOPES = {  # with the voxel size in micrometres
    "widefield": (cb.psf.Widefield(na=1.2, wavelength=0.52, immersion=1.33), (0.25, 0.1, 0.1)),
    "confocal": (cb.psf.Confocal(na=1.3, wavelength=0.52, immersion=1.518), (0.15, 0.06, 0.06)),
}
_STRETCH = np.array([2.5, 1, 1])  # a voxel's sides


def spots(shape, rng):
    volume = np.zeros(shape)
    count = volume.size // 2500
    volume[*rng.integers(0, shape, (count, 3)).T] = rng.uniform(0.2, 1, count)
    return ndimage.gaussian_filter(volume, rng.uniform(0.4, 1.2) / _STRETCH)


def filaments(shape, rng):
    volume = np.zeros(shape)
    for _ in range(max(volume.size // 12_000, 3)):
        heading = rng.normal(size=3) * [0.3, 1, 1] + np.cumsum(rng.normal(0, 0.03, (400, 3)), axis=0)
        path = np.cumsum(0.3 * heading / np.linalg.norm(heading, axis=1, keepdims=True) / _STRETCH, axis=0)
        path = np.round(path - path[200] + rng.uniform(0, shape)).astype(int)
        np.add.at(volume, tuple(path[((path >= 0) & (path < shape)).all(axis=1)].T), rng.uniform(0.4, 1))
    return ndimage.gaussian_filter(volume, rng.uniform(0.6, 1.2) / _STRETCH)


def _bodies(shape, rng):
    """For each of some ellipsoids, about how many pixels every voxel lies outside its surface."""
    places = np.indices(shape).T
    for _ in range(max(np.prod(shape) // 35_000, 2)):
        radii = rng.uniform(8, 16, 3)
        offsets = (places - rng.uniform(0.1, 0.9, 3) * shape) * _STRETCH / radii
        yield (np.linalg.norm(offsets, axis=-1).T - 1) * radii.mean()


def nuclei(shape, rng):
    texture = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(1.2, 3) / _STRETCH)
    bodies = np.max([rng.uniform(0.5, 1) * np.clip(0.5 - gap / 2, 0, 1) for gap in _bodies(shape, rng)], axis=0)
    return bodies * np.exp(rng.uniform(0.1, 0.4) * texture / texture.std())


def shells(shape, rng):
    width = rng.uniform(0.8, 1.5)
    return sum(rng.uniform(0.5, 1) * np.exp(-0.5 * (gap / width) ** 2) for gap in _bodies(shape, rng))


SCENES = {scene.__name__: scene for scene in (spots, filaments, nuclei, shells)}


def observed(scene, psf, shape, photons, rng, *, cut=False, background=0.02):
    """The truth and the counts, with so many `photons` at the peak and that share of them as `background`.

    If the volume is `cut` from a larger sample, light also comes from outside it. Otherwise its rim is empty.
    """
    rims = np.array(shape) // 4 * cut
    truth, inside = scene(tuple(shape + 2 * rims), rng), tuple(map(slice, rims, rims + shape))
    for line in () if cut else np.ix_(*(np.linspace(-1, 1, side) for side in shape)):
        truth = truth * np.clip((0.85 - abs(line)) / 0.2, 0, 1)
    blurred = np.maximum(signal.fftconvolve(truth, psf, "same")[inside], 0)
    truth, mean = (photons * (part / blurred.max() + background) for part in (truth[inside], blurred))
    return truth.astype(np.float32), rng.poisson(mean).astype(np.float32)
