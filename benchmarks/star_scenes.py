"""A simulated galaxy with stars in front of it, and what is measured around them."""

import numpy as np
from scipy import ndimage

SIDE, SKY, READ_NOISE = 160, 200.0, 4.0
PLACES = np.array([(40.0, 50.3), (70.4, 112.5), (118.2, 60.0), (112.5, 120.5), (96.0, 28.7), (28.6, 100.2)])
FLUXES = np.array([2e6, 5e5, 1e5, 3e4, 1e4, 3e3])


def profile(squares, width, wings):
    """A Gaussian of this `width`, or Moffat's profile of the same FWHM, at squared distances; its integral is 1."""
    if not wings:
        return np.exp(-squares / (2 * width**2)) / (2 * np.pi * width**2)
    core = 2 * np.log(2) * width**2 / (2 ** (1 / 3.5) - 1)
    return 2.5 / (np.pi * core) * (1 + squares / core) ** -3.5


def psf_of(width, wings):
    line = np.arange(-15, 16) ** 2
    psf = profile(line[:, None] + line, width, wings)
    return psf / psf.sum()


def galaxy(rng):
    """An exponential disc with two arms and faint clumps, on the sky."""
    places = np.add.outer(1j * (np.arange(SIDE) - 78), np.arange(SIDE) - 82)
    arms = 1 + 0.3 * np.cos(2 * np.angle(places) - abs(places) / 7) * np.tanh(abs(places) / 15)
    clumps = ndimage.gaussian_filter(rng.normal(size=places.shape), 5)
    return SKY + 3000 * np.exp(-np.hypot(abs(places), 4) / 25) * arms * (1 + 0.03 * clumps / clumps.std())


def distances(place):
    return np.hypot(*np.ix_(*(np.arange(SIDE) - at for at in place)))


def exposure(rng, width, wings, ceiling=np.inf):
    """The galaxy alone and sharp; and the counts, with the stars."""
    truth = galaxy(rng)
    mean = ndimage.convolve(truth, psf_of(width, wings), mode="nearest")
    mean += sum(flux * profile(distances(at) ** 2, width, wings) for at, flux in zip(PLACES, FLUXES, strict=True))
    return truth, np.minimum(rng.normal(rng.poisson(mean), READ_NOISE), ceiling)


def moats_and_fluxes(image, truth):
    """For each star, the deepest pixel within 10 of it, in sigmas of the noise; and its flux over the truth."""
    scores, near = (truth - image) / np.sqrt(truth + READ_NOISE**2), [distances(at) < 10 for at in PLACES]
    return np.array([scores[disc].max() for disc in near]), np.array(
        [(image - truth)[disc].sum() for disc in near]
    ) / FLUXES
