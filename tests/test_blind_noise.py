"""Blind denoising does no harm, finds the right kind of law, and keeps what users measure."""

import json
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from conftest import psnr, rms, shapes
from PIL import ExifTags, Image, ImageDraw, ImageFont
from scipy import ndimage, stats
from skimage import data

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.noise import Composite, Correlated, Gamma, Gaussian, Poisson, PoissonGaussian, Rician


def text(size):
    page = Image.new("L", (160, 128), 255)
    for top in range(0, 128, size + 1):
        line = "Quick, wafting zephyrs vex bold Jim. " * 3
        ImageDraw.Draw(page).text((-top, top), line, 0, ImageFont.load_default(size))
    return np.asarray(page)


def drawings():
    rng = np.random.default_rng(0)
    seeds = ndimage.distance_transform_edt(rng.random((96, 96)) > 0.03, return_indices=True)[1]
    return {
        "small text": text(9),
        "large text": text(16),
        "light text": (200 - 0.7 * ndimage.grey_erosion(text(11), 2)).round(),
        "bar code": np.tile(np.repeat(np.arange(60) % 2 * 255, rng.integers(1, 5, 60)), (64, 1)),
        "matrix code": np.kron(rng.integers(2, size=(40, 40)), np.full((2, 2), 255)),
        "labels": rng.integers(200, size=(96, 96))[*seeds],
        "gradient": np.add.outer(0.37 * np.arange(96), 0.21 * np.arange(96)).round(),
    }


def bands_of(levels, width=48, height=128):
    """Flat bands side by side, and a function that gives the mean of each band's middle."""
    clean = np.repeat(levels, width) * np.ones((height, 1))
    return clean, lambda image: np.asarray(image).reshape(height, -1, width)[..., 6:-6].mean(axis=(0, 2))


def single_look(seed):
    """The complex speckle of an oversampled radar, and its response to a point."""
    axis = np.fft.fftfreq(256) / 0.9
    window = np.outer(*[(abs(axis) < 0.5) * (0.72 + 0.28 * np.cos(2 * np.pi * axis))] * 2)
    field = np.random.default_rng(seed).normal(size=(256, 256, 2)) @ [1, 1j]
    return np.fft.ifft2(np.fft.fft2(field) * window) / np.sqrt(2 * np.mean(window**2)), np.fft.ifft2(
        window / window.mean()
    )


@pytest.mark.parametrize("name", drawings())
def test_a_drawing_is_unchanged_and_with_noise_is_not_harmed(name, rng):
    clean = drawings()[name].astype("u1")
    np.testing.assert_array_equal(cb.denoise(clean).image.round(), clean)
    noisy = rng.normal(clean, 1)
    assert psnr(cb.denoise(noisy), clean) > psnr(noisy, clean) - 0.1


def test_enlarging_keeps_text():
    clean = text(12)[:64, :64]
    enlarged = cb.super_resolve(clean, 2, preset="fast").image
    assert psnr(enlarged.reshape(64, 2, 64, 2).mean(axis=(1, 3)), clean) > 25


@pytest.mark.parametrize("side", [128, 256])
@pytest.mark.parametrize("name", ["grass", "gravel"])
def test_a_rough_picture_is_not_harmed(name, side, rng):
    clean = getattr(data, name)()[:side, :side]
    noisy = rng.normal(clean, 3)
    assert psnr(cb.denoise(noisy), clean) > psnr(noisy, clean) - 0.1


def test_black_bars_do_not_hide_the_noise(noisy):
    noisy[:16] = noisy[48:] = 0
    assert cb.estimate_noise(noisy).sigma == pytest.approx(0.05, rel=0.12)


def test_a_level_that_rises_across_the_frame(photo, rng, tmp_path):
    sigmas = np.linspace(4, 24, 256) * np.ones((256, 1))
    noisy = rng.normal(photo, sigmas)
    found = cb.denoise(noisy)
    assert psnr(found, photo) > psnr(cb.denoise(noisy, sigmas), photo) - 0.4
    cb.noise.save(tmp_path / "law.json", found.noise)
    np.testing.assert_array_equal(cb.denoise(noisy, cb.noise.load(tmp_path / "law.json")), found)


def test_shading_is_found_from_a_sample_of_each_channel(rng):
    rising = np.linspace(1, 3, 1100, dtype="f4")
    noise = rng.standard_normal((2, 1100, 1100), "f4") * np.array(
        [rising * np.ones((1100, 1)), rising[:, None] * np.ones(1100)], "f4"
    )
    law = cb.estimate_noise(noise, axes="CYX")
    across, down = (channel.shading * channel.sigma for channel in law.laws)
    np.testing.assert_allclose([across[4, 1:-1], down[1:-1, 4]], [np.linspace(1, 3, 9)[1:-1]] * 2, rtol=0.1)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (16, 100)])
def test_photons_on_two_levels_are_photons(gain, offset, rng):
    law = cb.estimate_noise(gain * rng.poisson(bands_of([8, 30], 64)[0]) + offset)
    assert isinstance(law, Poisson | PoissonGaussian)
    assert law.variance(gain * np.array([8.0, 30]) + offset) == pytest.approx(gain**2 * np.array([8, 30]), rel=0.1)


def test_a_law_from_a_bright_frame_does_not_clamp_a_dim_one(photo):
    camera, photons = PoissonGaussian(2, 2, 100), 50 + 400 * photo / 255
    dim = camera.sample(100 + 2 * 0.03 * photons, rng=1)
    for law in (cb.estimate_noise(camera.sample(100 + 2 * photons, rng=0)), PoissonGaussian(2, 9, 161)):
        assert cb.denoise(dim, law).image.mean() - 100 == pytest.approx(0.06 * photons.mean(), rel=0.05)


@pytest.mark.parametrize("seed", [0, 1])
def test_featureless_correlated_speckle_has_no_ships(seed):
    found = cb.denoise(single_look(seed)[0])
    assert ndimage.label(found.image > 2)[1] <= 1
    assert found.image.mean() == pytest.approx(1, rel=0.02)


def test_point_targets_keep_their_strength():
    (field, response), places = single_look(2), ([40, 120, 200], [60, 130, 70])
    for decibels, *place in zip((16, 22, 35), *places, strict=True):
        field = field + 10 ** (decibels / 20) * np.roll(response, place, (0, 1))
    np.testing.assert_allclose(cb.denoise(field).image[places], abs(field[places]) ** 2, rtol=0.05)


def test_rough_multi_look_radar_keeps_its_mean(rng):
    clean = np.exp(4 * ndimage.gaussian_filter(rng.normal(size=(100, 100)), 1.5))
    noisy = Gamma(9).sample(clean, rng=rng)
    assert cb.denoise(noisy).image.mean() == pytest.approx(noisy.mean(), rel=0.01)


def test_radar_in_decibels():
    clean, means = bands_of([-20.0, -12, -5])
    found = cb.denoise(Gamma(1, decibels=True).sample(clean, rng=0))
    assert found.noise.decibels
    np.testing.assert_allclose(means(found), [-20, -12, -5], atol=0.25)


def test_radar_less_its_noise_floor():
    clean, means = bands_of([0.002, 0.02, 0.2])
    noisy = Gamma(4, noise_floor=0.003).sample(clean, rng=0)
    found = cb.denoise(noisy)
    np.testing.assert_allclose(means(found), means(noisy), rtol=0.05)
    assert rms(found, clean) < 1.5 * rms(cb.denoise(noisy + 0.003).image - 0.003, clean)


def test_the_rician_floor_is_taken_off():
    clean, means = bands_of([0.0, 1, 2, 8])
    found = cb.denoise(Rician(1).sample(clean, rng=0))
    assert found.noise.sigma == pytest.approx(1, rel=0.05)
    assert means(found)[0] < 0.5  # of 1.25; the likelihood is flat at 0, and no estimate is negative
    np.testing.assert_allclose(means(found)[1:], [1, 2, 8], rtol=0.05)


@pytest.mark.parametrize(
    ("law", "reference"),
    [
        (Rician(2), stats.rice(2, scale=2)),
        (Gamma(3, noise_floor=2), stats.gamma(3, loc=-2, scale=2)),
        (Gamma(3, decibels=True), stats.loggamma(3, loc=4 - 10 * np.log10(3), scale=10 / np.log(10))),
    ],
)
def test_new_laws_match_scipy(law, reference):
    values, clean = np.array([0.5, 3, 4, 7]), np.array(4.0)
    np.testing.assert_allclose(law.log_likelihood(values, 4), reference.logpdf(values))
    assert [law.expectation(clean), law.variance(clean)] == pytest.approx(reference.stats())
    draws = law.sample(np.full(100_000, 4), rng=0)
    assert stats.kstest(draws[:5000], reference.cdf).pvalue > 0.01
    assert law.mle(draws[:20_000]) == pytest.approx(4, rel=0.02)
    assert law.fisher_information(4) == pytest.approx(np.mean(law.score(draws, clean) ** 2), rel=0.03)
    assert law.stabilise(draws).std() == pytest.approx(1, abs=0.03)
    assert law.unstabilise(law.stabilise(draws).mean(keepdims=True)) == pytest.approx(4, rel=0.01)


def test_banding_is_found_and_removed(photo):
    noisy = Composite(Gaussian(8), banding=(5, 4)).sample(photo, rng=0)
    found = cb.denoise(noisy)
    assert found.noise.banding == pytest.approx([5, 4], rel=0.25)
    assert psnr(found, photo) > psnr(cb.denoise(noisy, 105**0.5), photo) + 1


@pytest.mark.parametrize("pattern", ["RGGB", "GRBG"])
def test_a_raw_sensor_loses_its_green_imbalance_and_hot_photosites_but_not_a_star(pattern, rng):
    rows, columns = np.mgrid[:256, :256]
    star = 3000 * np.exp(-((rows - 60) ** 2 + (columns - 60) ** 2) / 1.2)
    noisy = rng.normal(2000 + 0.3 * rows + 0.2 * columns + star, 6)
    first, second = (np.s_[site // 2 :: 2, site % 2 :: 2] for site in range(4) if pattern[site] == "G")
    noisy[first] += 4
    noisy[160, 100] += 900
    found = cb.denoise(cb.Image(noisy, "YX").described(mosaic=(2, 2), pattern=pattern))
    rest = found.image - (2000 + 0.3 * rows + 0.2 * columns + star)
    assert abs(rest[first].mean() - rest[second].mean()) < 0.3
    assert abs(rest[160, 100]) < 10
    assert abs(rest[60, 60]) < 30
    assert "replaced 1 hot photosite" in found.notes


def test_what_is_known_of_the_sensor_is_kept_and_the_rest_is_measured(photo):
    noisy = PoissonGaussian(2, 6, 100).sample(100 + photo, rng=0)
    assert cb.estimate_noise(noisy, gain=2.5, offset=90, read_noise=1) == PoissonGaussian(2.5, 1, 90)
    for known in ({"offset": 100}, {"gain": 2, "offset": 100}, {"offset": 100, "read_noise": 6}):
        law = cb.estimate_noise(noisy, **known)
        assert (law.gain, law.sigma, law.offset) == (pytest.approx(2, rel=0.1), pytest.approx(6, rel=0.25), 100)
    law = cb.estimate_noise(Gamma(20, amplitude=True).sample(photo + 5, rng=0), radar="amplitude")
    assert (law.amplitude, law.looks) == (True, pytest.approx(20, rel=0.2))


@pytest.mark.parametrize(
    "known", [{"gain": 0}, {"looks": np.nan}, {"radar": "dB"}, {"gain": 1, "looks": 1}, {"radar": "amplitude"}]
)
def test_a_wrong_word_on_the_sensor_is_refused(known, noisy):
    with pytest.raises(cb.InputError):
        cb.estimate_noise(noisy - 0.5, **known)


def test_sensor_flags(tmp_path, capsys):
    np.save(path := tmp_path / "a.npy", Gamma(4, decibels=True).sample(10 * shapes(), rng=0))
    assert main(["denoise", str(path), "--looks", "4", "--radar", "decibels"]) == 0
    assert "speckle in decibels, 4 looks" in "".join(capsys.readouterr())
    assert main(["denoise", str(path), "--gain", "4", "--sigma", "1", "--overwrite"]) == 2


def test_a_saved_camera_can_be_read_by_a_person(colour_photo, rng, tmp_path):
    blur = Correlated.from_kernel(ndimage.gaussian_filter(np.pad([[1.0]], 4), 0.9), 10)
    noise = np.moveaxis(blur.sample(np.zeros((3, 192, 192)), rng=rng), 0, -1)
    law = cb.estimate_noise(colour_photo + noise + noise[..., :1])
    cb.noise.save(path := tmp_path / "camera.json", law)
    assert law.spectra.shape == (3, 64, 64)
    assert cb.noise.load(path) == law
    assert path.stat().st_size < 8000
    assert json.loads(path.read_text())["summary"] == str(law)


def test_nlbayes_opens_no_trained_weights():
    program = (
        "import numpy as np, clearbayes as cb; np.load = None;"
        "cb.denoise(np.random.default_rng(0).normal(size=(64, 64)), method='nlbayes')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("sigma", [3, 5])
def test_grey_texture_does_not_tie_white_colour_noise(sigma, rng):
    tint = ndimage.gaussian_filter(rng.normal(0, 25, (192, 192, 3)), (2, 2, 0))
    noisy = rng.normal(data.grass()[:192, :192, None] * 0.5 + 60 + tint, sigma)
    law = cb.estimate_noise(noisy, axes="YXS")
    assert [law.channel(at).variance(np.array([120.0]))[0] ** 0.5 for at in range(3)] == pytest.approx(
        [sigma] * 3, rel=0.2
    )


def test_a_lasting_texture_is_not_photon_noise(rng):
    wall = rng.poisson(np.linspace(60, 200, 128) * np.ones((96, 1)))
    movie = rng.normal(wall, 3, (8, 96, 128)).round()
    assert cb.estimate_noise(movie, axes="TYX").sigma == pytest.approx(3, rel=0.1)


def test_a_map_of_sigmas_works_on_any_level(rng):
    sigmas = rng.uniform(1, 1.05, (64, 64))
    noise = rng.normal(0, sigmas)
    dark, bright = (cb.denoise(level + noise, sigmas, preset="fast").image - level for level in (0, 1000))
    np.testing.assert_allclose(bright, dark, atol=1e-3)


def test_a_photomultiplier_in_dim_light_is_no_radar(rng):
    photons = 0.3 * np.exp(ndimage.gaussian_filter(rng.normal(0, 20, (128, 128)), 8))
    law = cb.estimate_noise(rng.normal(3.4 + rng.gamma(rng.poisson(photons), 11), 0.5).round())
    assert isinstance(law, PoissonGaussian) and law.gain == pytest.approx(22, rel=0.2)


def test_scattered_holes_do_not_hide_photon_noise(rng):
    counts = 3.0 * rng.poisson(data.camera()[:256, :256] / 5)
    counts[rng.random(counts.shape) < 0.08] = np.nan
    assert cb.estimate_noise(counts).gain == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("name", ["astronaut", "coins"])
def test_grey_noise_with_a_power_law_is_told_from_texture(name):
    clean = np.atleast_3d(getattr(data, name)())[:256, :256, 0].astype(float)
    found = cb.estimate_noise(Correlated.power_law(25).sample(clean, rng=0))
    assert np.std(found.sample(clean, rng=1) - clean) == pytest.approx(25, rel=0.25)  # its white floor is about 15


@pytest.mark.parametrize("sigma", [5, 10])
def test_light_text_on_a_dark_ground_is_no_correlated_speckle(sigma, rng):
    clean = 200 - 0.7 * ndimage.grey_erosion(text(11), 2)
    noisy = rng.normal(clean, sigma)
    assert psnr(cb.denoise(noisy), clean) > psnr(noisy, clean) - 0.1


@pytest.mark.parametrize("sigma", [1, 2])
def test_light_print_on_a_dark_ground_is_no_photon_noise(sigma, rng):
    page = Image.new("L", (256, 256), 20)
    font = ImageFont.truetype(matplotlib.get_data_path() + "/fonts/ttf/DejaVuSans-Bold.ttf", 9)
    for top in range(0, 256, 10):
        ImageDraw.Draw(page).text((0, top), "".join(rng.choice(list("eettaaooinshrdlu.,    "), 90)), 200, font)
    noisy = rng.normal(clean := np.asarray(page), sigma)
    assert psnr(cb.denoise(noisy, preset="fast"), clean) > psnr(noisy, clean) - 0.1


def two_valued():
    rng = np.random.default_rng(0)
    return {
        "code": 255.0 * rng.integers(2, size=(96, 96)),
        "dither": 255.0 * np.asarray(Image.fromarray(data.camera()[::5, ::5]).convert("1")),
        "light bitmap": 255.0 * (text(11) < 128),
    }


@pytest.mark.parametrize("sigma", [2, 10, 25])
@pytest.mark.parametrize("name", two_valued())
def test_single_pixels_of_two_values_are_no_noise(name, sigma, rng):
    assert 0.7 < cb.estimate_noise(rng.normal(two_valued()[name], sigma)).sigma / sigma < 1.15


@pytest.mark.parametrize("sigma", [25, 50])
def test_lines_of_print_are_no_banding(sigma, rng):
    assert not any(cb.estimate_noise(rng.normal(text(9), sigma)).bands)


def test_heavy_clipping_is_neither_paper_nor_heavy_tails(rng):
    photo = data.camera()[:256, :256].astype(float)
    noisy = rng.normal(1.5 * photo - 50, 50).clip(0, 255).round()
    assert np.median(cb.estimate_noise(noisy).deviation(photo)) == pytest.approx(50, rel=0.15)


def saved_sky(path, rng, **cards):
    """An empty sky shows only one level, so the pixels alone cannot tell a gain."""
    fits.writeto(path, rng.normal(0.5 * rng.poisson(4000, (128, 128)), 5).astype("f4"), fits.Header(cards))
    return cb.read(path)


@pytest.mark.parametrize("cards", [{"GAIN": 2.0, "RDNOISE": 10.0}, {"GAIN": 120, "EGAIN": 2.0, "RDNOISE": 10.0}])
def test_a_header_gives_the_gain_that_the_pixels_cannot(cards, rng, tmp_path):
    law = cb.estimate_noise(saved_sky(tmp_path / "sky.fits", rng, **cards))
    assert (law.gain, law.sigma) == (0.5, 5)
    assert law.variance(np.array([2000.0, 20_000])) == pytest.approx([1025, 10_025], rel=0.06)


def test_a_stale_gain_yields_to_the_pixels(photo, rng, tmp_path):
    fits.writeto(path := tmp_path / "a.fits", rng.normal(10 * photo, 20), fits.Header({"GAIN": 1.0}))
    assert cb.estimate_noise(cb.read(path)).deviation(np.array([100.0, 2000])) == pytest.approx([20, 20], rel=0.25)


def test_a_polarisation_tells_speckle_that_the_pixels_cannot(rng, tmp_path):
    flat = Gamma(200).sample(np.ones((96, 96)), rng=rng).astype("f4")
    tag = '<GDALMetadata><Item name="POLARIZATION">VV</Item></GDALMetadata>'
    tifffile.imwrite(path := tmp_path / "a.tif", flat, extratags=[(42112, "s", 0, tag)])
    for image in cb.read(path), cb.Image(flat, "YX").described(channels=("Sigma0_VH",)):
        assert cb.estimate_noise(image).looks == pytest.approx(200, rel=0.1)


def test_a_photograph_with_an_iso_speed_is_no_radar(photo, tmp_path):
    (tags := Image.Exif()).get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ISOSpeedRatings] = 6400
    noisy = Gamma(150).sample(photo[:64, :64] / 3 + 100, rng=0).round().astype("u1")
    Image.fromarray(noisy).save(path := tmp_path / "a.png", exif=tags)
    assert not isinstance(cb.estimate_noise(cb.read(path)), Gamma)


@pytest.mark.parametrize(("phase", "most"), [(0, 1.1), (1, 1.5)])
def test_the_noise_of_fourier_samples(phase, most, photo, rng):
    sampled = rng.random((64, 64)) < 0.6
    clean = ndimage.gaussian_filter(photo[:64, :64], 0.7 * phase, mode="wrap") * np.exp(1j * phase)
    samples = cb.operators.FourierSampling(sampled)(clean) + rng.normal(0, 2, (64, 64, 2)) @ [1, 1j]
    found = cb.restore(samples, cb.ObservationModel(cb.operators.FourierSampling(sampled)), preset="fast", iterations=1)
    assert 0.85 < found.noise.sigma / 2 < most
