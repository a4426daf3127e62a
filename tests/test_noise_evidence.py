"""Pictures whose content could pass for noise, or hide it. The right law is the one that the test applied."""

import numpy as np
import pytest
from conftest import rms
from PIL import Image
from scipy import ndimage
from skimage import data
from test_blind_noise import single_look, text

import clearbayes as cb
from clearbayes.noise import Gamma, Gaussian, PoissonGaussian

ROWS, COLUMNS = np.indices((192, 192), float)
SMOOTH = {
    "ramp": 40 * COLUMNS + 25 * ROWS,
    "bowl": (COLUMNS - 100) ** 2 + (ROWS - 80) ** 2,
    "waves": 3000 * np.sin(COLUMNS / 20) * np.cos(ROWS / 30),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_steep_smooth_field_neither_hides_noise_nor_passes_for_it(name, rng):
    law = cb.estimate_noise(rng.normal(SMOOTH[name], 3))
    assert isinstance(law, Gaussian)
    assert law.sigma == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(
    ("name", "top", "left", "side"),
    [("chelsea", 60, 150, 128), ("immunohistochemistry", 100, 100, 64), ("immunohistochemistry", 0, 0, 256)],
)
def test_fur_and_tissue_in_colour_are_no_camera_noise(name, top, left, side, rng):
    clean = getattr(data, name)()[top : top + side, left : left + side]
    noisy = rng.normal(clean, 2)
    assert rms(cb.denoise(noisy), clean) < rms(noisy, clean)


def test_a_noisy_dither_has_no_impulses(rng):
    clean = 255.0 * np.asarray(Image.fromarray(data.camera()[::2, ::2]).convert("1"))
    noisy = rng.normal(clean, 25)
    assert rms(cb.denoise(noisy, preset="fast"), clean) < 1.01 * rms(noisy, clean)


def test_the_texture_of_a_bright_cell_is_not_its_correlated_noise(rng):
    cell = ndimage.gaussian_filter(1.0 * (np.hypot(ROWS - 96, COLUMNS - 96) < 50), 3)
    vesicles = ndimage.gaussian_filter(rng.normal(size=cell.shape), 1.5)
    photons = 40 + 400 * cell * np.exp(0.3 * vesicles / vesicles.std())
    noise = ndimage.gaussian_filter(rng.poisson(photons) - photons, 0.55)
    sigmas = np.sqrt(cb.estimate_noise(photons + noise).variance(photons[cell > 0.9]))
    assert 0.5 < sigmas.mean() / noise[cell > 0.9].std() < 1.25  # where texture hides the floor, too little is safe


@pytest.mark.parametrize("seed", range(4))
def test_spots_on_a_pedestal_are_no_speckle(seed):
    rng = np.random.default_rng(seed)
    spots = ndimage.gaussian_filter(1000.0 * (rng.random(ROWS.shape) < 0.001), 1.3)
    assert not isinstance(cb.estimate_noise(PoissonGaussian(2, 2, 100).sample(120 + spots, rng=rng)), Gamma)


def test_the_rims_of_beads_on_a_black_ground_are_no_single_photons(rng):
    seeds = ndimage.gaussian_filter(rng.normal(size=(12, 31, 38)), (1.5, 4, 4))
    clean = np.clip(2500 * seeds / seeds.std() - 1500, 0, 2700)
    noisy = np.clip(rng.normal(clean, 1.5 * clean**0.5), 0, None).round().astype("u2")
    assert rms(cb.denoise(noisy, axes="ZYX", preset="fast"), clean) < 1.1 * rms(noisy, clean)


def test_the_scale_of_correlated_single_look_speckle(photo):
    amplitudes = abs(single_look(0)[0]) * (photo + 20)
    speckle = cb.estimate_noise(amplitudes).inliers
    assert (speckle.amplitude, speckle.looks) == (True, pytest.approx(1, rel=0.15))


def test_calibrated_decibels_keep_their_mean_intensity(rng):
    fields = ndimage.gaussian_filter(rng.normal(size=(100, 100)), 2)
    intensity = 0.1 * np.exp(0.4 * fields / fields.std())
    result = cb.denoise(10 * np.log10(Gamma(5).sample(intensity, rng=rng)), preset="fast")
    assert np.mean(10 ** (result.image / 10)) == pytest.approx(intensity.mean(), rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_border_of_zeros_does_not_change_the_scale_of_speckle(seed):
    rows, columns = np.indices((6, 96, 96))[1:]
    speckled = np.random.default_rng(seed).gamma(4, np.where(columns < 64, 1, 5) / 4)
    speckle = cb.denoise(np.where(columns < 20 + rows // 5, 0, speckled), axes="TYX", preset="fast").noise.inliers
    assert (speckle.amplitude, speckle.looks) == (False, pytest.approx(4, rel=0.15))


def test_a_level_that_rises_across_the_frame_under_correlated_noise(photo, rng):
    grain = ndimage.gaussian_filter(rng.normal(size=photo.shape), 0.6)
    noise = np.linspace(6, 24, photo.shape[1]) * grain / grain.std()
    removed = photo + noise - cb.denoise(photo + noise, preset="fast").image
    for side in np.s_[:, :48], np.s_[:, -48:]:
        assert rms(removed[side]) == pytest.approx(rms(noise[side]), rel=0.2)


def test_an_overexposed_picture_has_no_impulses(rng):
    clean = np.minimum(1.6 * data.camera()[:320:2, :320:2], 255)
    noisy = rng.normal(clean, 5).clip(0, 255).round().astype("u1")
    assert rms(cb.denoise(noisy, preset="fast"), clean) < rms(noisy, clean)


@pytest.mark.parametrize("sigma", [10, 20])
def test_print_whose_noise_is_clipped_at_white(sigma, rng):
    clean = text(10) * 1.0
    noisy = rng.normal(clean, sigma).clip(0, 255).round().astype("u1")
    assert rms(cb.denoise(noisy, preset="fast"), clean) < 1.05 * rms(noisy, clean)


def test_a_mask_of_dots_is_no_photons():
    dots = (255 * (ROWS % 16 + COLUMNS % 16 == 0)).astype("u1")
    np.testing.assert_array_equal(cb.denoise(dots).image, dots)


def test_values_that_a_photon_law_cannot_make_are_kept_and_take_no_flux(rng):
    law, clean = PoissonGaussian(0.05, 0, 40), 130 + 20 * np.sin(ROWS / 9)
    noisy, flaw = law.sample(clean, rng=rng), np.s_[90:93, 90:93]
    noisy[flaw] = clean[flaw] = 5
    result = cb.denoise(noisy, law).image
    np.testing.assert_array_equal(result[flaw], 5)
    assert result[70:110, 70:110].mean() == pytest.approx(clean[70:110, 70:110].mean(), rel=0.002)


def test_white_noise_on_negative_values_is_no_radar(rng):
    temperatures = -20 + 3 * np.sin(COLUMNS / 32) * np.cos(ROWS / 38)
    assert isinstance(cb.estimate_noise(rng.normal(temperatures, 1.5)), Gaussian)


@pytest.mark.parametrize("slope", [3, 4])
def test_terrain_is_no_correlated_noise(slope, rng):
    frequencies = np.maximum(np.hypot(*np.meshgrid(*[np.fft.fftfreq(384)] * 2)), 1 / 384)
    clean = np.fft.ifft2(np.fft.fft2(rng.normal(size=(384, 384))) / frequencies ** (slope / 2)).real[:192, :192]
    noisy = rng.normal(clean := clean * 200 / clean.std(), 1)
    assert isinstance(law := cb.estimate_noise(noisy), Gaussian)
    assert rms(cb.denoise(noisy, law, preset="fast"), clean) < 1.15 * rms(noisy, clean)


@pytest.mark.parametrize(("width", "sky"), [(0.7, 20), (0.7, 200), (1, 20)])
def test_crowded_stars_are_no_speckle_and_no_single_photons(width, sky, rng):
    fluxes = (rng.random(ROWS.shape) < 0.08) * 200 * (1 + rng.pareto(1, ROWS.shape).clip(0, 500))
    noisy = rng.poisson(clean := ndimage.gaussian_filter(fluxes, width) + sky)
    assert rms(cb.denoise(noisy, preset="fast"), clean) < 1.02 * rms(noisy, clean)


@pytest.mark.parametrize("start", [0, 1])
def test_a_code_is_no_correlated_noise_wherever_its_cells_start(start, rng):
    clean = np.kron(rng.integers(2, size=(65, 65)), np.full((2, 2), 255.0))[start:, start:]
    noisy = rng.normal(clean, 25)
    assert rms(cb.denoise(noisy, preset="fast"), clean) < 1.01 * rms(noisy, clean)


def test_stains_under_correlated_noise_get_the_prior_for_fluorescence(rng):
    fields = ndimage.gaussian_filter(rng.normal(size=(128, 128, 3)), (2, 2, 0))
    clean = 50 + np.exp(0.7 * fields / fields.std()) * [60, 30, 15]
    law = cb.noise.Correlated.from_kernel(np.outer([1, 2, 1], [1, 2, 1]), 20)
    noisy = np.dstack([law.sample(stain, rng=rng) for stain in np.moveaxis(clean, -1, 0)])
    result = cb.denoise(noisy, law)
    assert "used the prior for stars or fluorescence" in result.notes
    assert rms(result, clean) < 1.03 * rms(cb.denoise(noisy, law, method="nlbayes"), clean)


@pytest.mark.parametrize("seed", range(4))
def test_featureless_speckle_from_an_oversampled_radar_is_no_photon_noise(seed):
    axis = np.fft.fftfreq(256) / 0.95
    window = np.outer(*[(abs(axis) < 0.5) * (0.6 + 0.4 * np.cos(2 * np.pi * axis)) + 0.05] * 2)
    field = np.fft.ifft2(np.fft.fft2(np.random.default_rng(seed).normal(size=(256, 256, 2)) @ [1, 1j]) * window)
    assert cb.estimate_noise(abs(field) ** 2).inliers.looks == pytest.approx(1, rel=0.15)


def test_missing_pixels_do_not_count_as_impulses(photo):
    noisy = cb.noise.Composite(Gaussian(5), impulses=0.3, salt_and_pepper=True).sample(photo, rng=0)
    part = cb.estimate_noise(noisy[:, :100])
    noisy[:, 100:] = np.nan
    assert cb.estimate_noise(noisy).base.sigma == pytest.approx(part.base.sigma, rel=0.05)
