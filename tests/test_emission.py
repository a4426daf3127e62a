"""Stars and fluorescence: the choice of prior, the flux that is kept, and the error map at sources."""

import numpy as np
import pytest
from conftest import psnr, rms, stars
from scipy import ndimage
from skimage import data

import clearbayes as cb
from clearbayes.estimators.emission import detection
from clearbayes.estimators.emission.refitting import Refitted
from clearbayes.estimators.emission.scene import emission_share
from clearbayes.estimators.prior import Prior
from clearbayes.noise.field import NoiseField, correlation_of

SIDE, SKY = 320, 200


class Flat(Prior):
    """Removes everything, so whatever comes out was refitted."""

    def __call__(self, components, noises, pilots=None):
        return [np.zeros_like(component) for component in components]


def field(rng, fwhm, snr, count=10):
    """Stars at this S/N for noise of sigma 1, and each pixel's distance to the nearest."""
    places = (np.argwhere(np.ones((count, count))) + 0.4 + rng.random((count**2, 2)) / 5) * SIDE / count
    empty = np.ones((SIDE, SIDE), bool)
    empty[*np.rint(places.T).astype(int)] = False
    return stars(SIDE, places, fwhm, snr * np.sqrt(4 * np.pi) * fwhm / 2.3548), ndimage.distance_transform_edt(empty)


def fluorescence(rng, side=256):
    """Puncta of all strengths on a cell's haze, in photons."""
    cell = ndimage.gaussian_filter(rng.normal(size=(side, side)), 25) > 0
    points = (rng.random(cell.shape) < 0.03) * rng.exponential(150, cell.shape) * cell
    return 4 + ndimage.gaussian_filter(points, 1.4) + 2 * ndimage.gaussian_filter(points, 7)


@pytest.mark.parametrize("fwhm", [2, 3, 5])
@pytest.mark.parametrize(("snr", "least"), [(5, 0.85), (7, 0.93), (20, 0.99), (2000, 0.99)])
def test_stars_keep_their_flux_and_the_map_holds_at_their_peaks(rng, fwhm, snr, least):
    kept, scores = [], []
    for _ in range(4 if snr == 5 else 1):  # which of the faintest stars are found varies from field to field
        light, distance = field(rng, fwhm, snr)
        clean, near = SKY + light * SKY**0.5, distance <= 2 * fwhm
        noisy = rng.poisson(clean)
        found = cb.denoise(noisy, cb.noise.Poisson(), uncertainty=True)
        # The noise in the apertures is the data's, and not the denoiser's doing.
        kept.append((found.image - SKY)[near].sum() / (noisy - SKY)[near].sum())
        scores.append(((found.image - clean) / found.std)[distance == 0])
        peaks = (found.image == ndimage.maximum_filter(found.image, 5)) & (found.image > SKY + SKY**0.5)
        assert np.count_nonzero(peaks & (distance > 4 * fwhm)) <= 3
    assert least < np.mean(kept) < 1.08
    assert 0.4 < rms(scores) < 1.5


@pytest.mark.parametrize("preset", ["fast", "best"])
def test_other_presets_refit_too(rng, preset):
    light, distance = field(rng, 3, 7)
    assert cb.denoise(rng.normal(light), 1, preset=preset).image[distance <= 6].sum() > 0.93 * light.sum()


def test_coloured_stars_keep_their_colour(rng):
    (light, distance), colour = field(rng, 3, 8), np.array([1, 0.6, 0.25])
    noisy = rng.normal(light[..., None] * colour)
    found = cb.denoise(noisy, 1)
    assert "stars or fluorescence" in str(found.notes)
    np.testing.assert_allclose(found.image[distance <= 5].sum(axis=0) / light.sum(), colour, atol=0.06)


def test_filters_know_their_noise(rng):
    kernel = ndimage.gaussian_filter(np.pad([[1.0]], 4), (0.5, 1))
    noise = ndimage.convolve(rng.normal(size=(700, 700)), kernel / np.linalg.norm(kernel))
    stated = detection.filter_sigmas(NoiseField(correlation_of(abs(np.fft.fft2(kernel, (64, 64))) ** 2)))
    np.testing.assert_allclose([response.std() for response in detection.filtered(noise)], stated, rtol=0.04)
    np.testing.assert_allclose(
        detection.filter_sigmas(NoiseField()), 0.5 / np.sqrt(np.pi) / detection.WIDTHS, rtol=0.02
    )


@pytest.mark.parametrize("gap", [5, 8, 40])
def test_refitting_gives_the_least_squares_flux_of_crowded_stars(gap):
    light = stars(96, [(40.3, 20.6 + gap * index) for index in range(2)], 3, 100).astype("f4")
    (found,) = Refitted(Flat())([light[None]], [NoiseField()])
    assert found.sum() == pytest.approx(light.sum(), rel=0.02)


def test_an_empty_sky_and_noisy_pixels_are_not_refitted(rng):
    noise = rng.normal(size=(1, 400, 400)).astype("f4")
    assert Refitted(Flat())([noise], [NoiseField()])[0].max() < 0.2
    noise[0, 10::20, 10::20] = 7
    assert np.count_nonzero(Refitted(Flat())([noise], [NoiseField()])[0][0, 10::20, 10::20] > 0.5) < 8


@pytest.mark.parametrize("sigma", [5, 25])
@pytest.mark.parametrize("name", ["camera", "astronaut", "coffee", "brick", "text"])
def test_photographs_keep_their_prior(rng, name, sigma):
    assert emission_share(rng.normal(np.atleast_3d(getattr(data, name)()).mean(axis=-1)[None] / sigma)) == 0


def test_fluorescence_gains_from_its_prior(rng, monkeypatch):
    noisy = rng.poisson(clean := fluorescence(rng))
    found = cb.denoise(noisy, cb.noise.Poisson(), uncertainty=True)
    best = cb.denoise(noisy, cb.noise.Poisson(), preset="best")
    monkeypatch.setattr("clearbayes.estimators.law_plan.emission_share", lambda _: 0.0)
    general = cb.denoise(noisy, cb.noise.Poisson()).image
    assert psnr(best, clean) > psnr(found, clean) > psnr(general, clean) + 0.3
    contrast = [ndimage.gaussian_laplace(image, 1.4) for image in (clean, general, found.image)]
    puncta = (contrast[0] == ndimage.minimum_filter(contrast[0], 5)) & (contrast[0] < -0.5)
    before, after = (np.mean(part[puncta] / contrast[0][puncta]) for part in contrast[1:])
    assert after > before + 0.03
    assert 0.86 < np.mean((abs(found.image - clean) < 1.645 * found.std)[clean > 8]) < 0.94
    assert found.image.sum() == pytest.approx(noisy.sum(), rel=0.005)
    assert "stars or fluorescence" in str(found.notes)
