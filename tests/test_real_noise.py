"""Finding and removing each kind of noise, blind."""

import numpy as np
import pytest
from conftest import psnr, rms, shapes, stars
from scipy import ndimage
from skimage import data

import clearbayes as cb
from clearbayes.noise import Cauchy, Composite, Correlated, Gamma, Gaussian, Impulse, Laplace, Poisson, PoissonGaussian

BLUR = ndimage.gaussian_filter(np.pad([[1.0]], 4), 0.8)


@pytest.mark.parametrize(
    ("law", "peak", "loss"),
    [
        (Gaussian(25), 255, 0.1),
        (Poisson(), 2, 0.1),
        (PoissonGaussian(2, 4), 255, 0.2),
        (Gamma(1), 255, 0.3),
        (Gamma(2, amplitude=True), 255, 0.2),
        (Correlated.from_kernel(BLUR, 20), 255, 0.3),
        (Correlated.power_law(20), 255, 0.5),
        (Composite(Gaussian(10), impulses=0.2), 255, 0.4),
        (Composite(Gaussian(5), impulses=0.3, salt_and_pepper=True), 255, 0.4),
        (Cauchy(8), 255, 0.3),
    ],
)
def test_blind_finds_the_law_and_loses_little(photo, law, peak, loss):
    clean = photo * peak / 255
    noisy = law.sample(clean, rng=0)
    blind, told = cb.denoise(noisy), cb.denoise(noisy, law)
    assert type(blind.noise) is type(law)
    assert f"found {blind.noise}" in blind.notes
    assert psnr(blind, clean, peak) > psnr(told, clean, peak) - loss > psnr(noisy, clean, peak) + 3
    assert blind.image.mean() == pytest.approx(clean.mean(), rel=0.015)


def test_parameters_are_measured(photo):
    def found(law):
        return cb.estimate_noise(law.sample(photo, rng=1))

    assert found(PoissonGaussian(2, 4)).variance(np.array([30.0, 200])) == pytest.approx([76, 416], rel=0.15)
    assert found(Composite(Gaussian(10), impulses=0.1)).impulses == pytest.approx(0.1, rel=0.15)
    assert found(Cauchy(8)).scale == pytest.approx(8, rel=0.2)
    for amplitude in (False, True):
        speckle = found(Gamma(2, amplitude))
        assert (speckle.looks, speckle.amplitude) == (pytest.approx(2, rel=0.1), amplitude)


def test_texture_is_not_taken_for_noise_that_colours_share(rng):
    clean = data.grass()[:200, :200, None] / 4 * [0.8, 1, 0.5]
    assert cb.estimate_noise(rng.normal(clean, 5)).sigma == pytest.approx(5, rel=0.1)


def test_noise_shared_between_colours(colour_photo, rng):
    noisy = colour_photo + rng.normal(0, 15, (192, 192, 1)) + rng.normal(0, 3, colour_photo.shape)
    found = cb.denoise(noisy)
    draw = found.noise.sample(colour_photo, rng=0) - colour_photo
    assert np.corrcoef(draw[..., 0].ravel(), draw[..., 2].ravel())[0, 1] == pytest.approx(225 / 234, abs=0.04)
    assert psnr(found, colour_photo) > psnr(cb.denoise(noisy, 15.3), colour_photo) + 2


@pytest.mark.parametrize("spoil", ["saturated", "clipped", "constant", "missing"])
def test_dead_regions_do_not_mislead(noisy, spoil):
    if spoil == "clipped":
        noisy = np.minimum(noisy, 0.55)
    else:
        noisy[:, 32:] = {"saturated": 1, "constant": 0.5, "missing": np.nan}[spoil]
    assert cb.estimate_noise(noisy).sigma == pytest.approx(0.05, rel=0.1)


def test_blurred_noise_on_a_small_image(clean):
    found = cb.denoise(Correlated.from_kernel(BLUR, 0.05).sample(clean, rng=0))
    assert found.noise.sigma == pytest.approx(0.05, rel=0.1)
    assert rms(found, clean) < 0.025


def test_a_sigma_map_serves_each_half(clean, rng):
    sigmas = np.repeat([0.02, 0.1], 32) * np.ones((64, 1))
    draw = rng.normal(size=clean.shape)
    found = cb.denoise(clean + sigmas * draw, Gaussian(sigmas)).image
    for half, sigma in ((np.s_[:, :32], 0.02), (np.s_[:, 32:], 0.1)):
        told = cb.denoise(clean + sigma * draw, sigma).image
        assert psnr(found[half], clean[half]) > psnr(told[half], clean[half]) - 1


@pytest.mark.parametrize("noise", [None, Gamma(1)])
def test_speckle_is_not_darkened(noise):
    clean = np.repeat([1.0, 10.0], 128) * np.ones((256, 1))
    found = cb.denoise(Gamma(1).sample(clean, rng=0), noise).image
    assert [found[:, :120].mean(), found[:, 136:].mean()] == pytest.approx([1, 10], rel=0.03)


@pytest.mark.parametrize("noise", [None, 20])
def test_means_next_to_clipping(noise, rng):
    clean = np.repeat([8.0, 128, 245], 64) * np.ones((128, 1))
    found = cb.denoise(rng.normal(clean, 20).round().clip(0, 255).astype("u1"), noise).image
    assert [found[:, :56].mean(), found[:, -56:].mean()] == pytest.approx([8, 245], abs=1)


@pytest.mark.parametrize("hot_pixels", [False, True])
def test_hot_pixels_go_on_request_and_stars_stay(rng, hot_pixels):
    places = {(20, 20): 1.2, (20.5, 60.3): 1.2, (60, 20): 2, (60.4, 60.5): 2}
    clean = 100 + sum(stars(96, [place], fwhm, 3000) for place, fwhm in places.items())
    noisy, spikes = rng.normal(clean, 3), ([24, 40, 80, 0], [26, 80, 41, 50])
    noisy[spikes] += [60, 200, 3000, 100]
    found = cb.denoise(noisy, hot_pixels=hot_pixels)
    for y, x in np.array(list(places), int):
        star = np.s_[y - 3 : y + 4, x - 3 : x + 4]
        assert (found.image[star] - 100).sum() == pytest.approx((clean[star] - 100).sum(), rel=0.02)
    np.testing.assert_allclose(found.image[spikes], 100 if hot_pixels else noisy[spikes], atol=3)
    assert f"{'replaced' if hot_pixels else 'kept'} 4 lone bright pixels" in found.notes


def test_a_crowded_star_field_is_not_taken_for_noise(rng):
    places, fluxes = rng.uniform(4, 252, (250, 2)), 30 / rng.random(250) ** 1.5
    clean = 370 + sum(stars(256, [place], 2.2, flux) for place, flux in zip(places, fluxes, strict=True))
    found = cb.denoise(PoissonGaussian(0.02, 1, 365).sample(clean, rng=0))
    bright = clean > 380
    assert (found.image[bright] - 370).sum() == pytest.approx((clean[bright] - 370).sum(), rel=0.005)
    assert rms(found.image[bright], clean[bright]) < 3


def test_points_of_light_on_a_dark_ground_stay_sharp(rng):
    clean = 1 + stars(136, (np.argwhere(np.ones((6, 6))) + rng.random((36, 2)) / 3) * 20 + 12, 2, 300)
    counts = rng.poisson(clean)
    assert rms(cb.denoise(counts, Poisson()), clean) < 0.6 * rms(counts, clean)


def test_scarce_photons_are_counts_and_a_drawing_is_not(rng):
    assert cb.estimate_noise(rng.poisson(shapes(128) / 20)) == Poisson()
    drawing = np.zeros((128, 128), "u1")
    drawing[::16] = drawing[40:50, 40:70] = 1
    np.testing.assert_allclose(cb.denoise(drawing), drawing, atol=0.05)


@pytest.mark.parametrize("shape", [(300, 300), (1500, 1500), (600, 600, 3)])
def test_the_tails_of_gaussian_noise_are_no_impulses(rng, shape):
    assert type(cb.estimate_noise(rng.standard_normal(shape, np.float32))) is Gaussian


def test_pure_impulses_leave_the_other_pixels_exact(photo):
    noisy = Impulse(0.2).sample(photo, rng=0)
    found = cb.denoise(noisy, Impulse(0.2)).image
    assert np.mean((found == photo)[noisy == photo]) > 0.97
    assert psnr(found, photo) > psnr(ndimage.median_filter(noisy, 3), photo) + 2


def test_laplace_noise_is_better_removed_as_such(photo):
    noisy = Laplace(20).sample(photo, rng=0)
    assert psnr(cb.denoise(noisy, Laplace(20)), photo) > psnr(cb.denoise(noisy, 20 * 2**0.5), photo)


@pytest.mark.parametrize("name", ["camera", "astronaut", "coffee", "chelsea", "coins"])
def test_a_clean_photograph_is_left_nearly_alone(name):
    image = getattr(data, name)()
    assert rms(cb.denoise(image, preset="fast"), image) <= 255 * 10 ** (-38 / 20)  # 38 dB; it may be unchanged


def test_a_large_image_is_sampled_and_an_estimate_never_refuses_a_pixel():
    counts = Poisson().sample(np.tile(shapes(256), (5, 5)) * 8, rng=0).astype("f4")
    assert cb.estimate_noise(counts) == Poisson()
    counts[-1, -1] = -1
    assert np.isfinite(cb.denoise(counts, preset="fast").image).all()
