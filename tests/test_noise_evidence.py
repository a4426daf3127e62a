"""Pictures whose content could pass for noise, or hide it. The right law is the one that the test applied."""

import numpy as np
import pytest
from conftest import rms
from PIL import Image
from scipy import ndimage
from skimage import data
from test_blind_noise import single_look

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
