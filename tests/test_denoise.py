"""What `denoise` promises whatever the noise: units, shapes, missing pixels, tiles and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import psnr, rms, shapes, stars
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.restoration import denoise_nl_means

import clearbayes as cb
from clearbayes.core import tiling
from clearbayes.estimators import TextbookBayes, group_lmmse


def test_presets_beat_another_library_and_rank_in_order(photo):
    noisy = cb.noise.Gaussian(25).sample(photo, rng=0)
    scores = [psnr(cb.denoise(noisy, 25, preset=preset), photo) for preset in ("fast", "balanced", "best")]
    peer = psnr(denoise_nl_means(noisy, 5, 6, 15, sigma=25), photo)
    assert peer + 0.5 < scores[0] < scores[1] < scores[2]
    assert peer - 0.5 < psnr(cb.denoise(noisy, 25, method="nlmeans"), photo) < scores[0]


def test_colours_together_beat_colours_apart(colour_photo):
    noisy = cb.noise.Gaussian(25).sample(colour_photo, rng=0)
    assert psnr(cb.denoise(noisy, 25), colour_photo) > psnr(cb.denoise(noisy, 25, axes="YXC"), colour_photo) + 1


def test_textbook_steps_and_covariance_each_help(photo):
    clean = photo[40:120, 60:140]
    noisy = cb.noise.Gaussian(25).sample(clean, rng=0)
    methods = TextbookBayes(use_covariance=False, steps=1), TextbookBayes(steps=1), TextbookBayes()
    means, first, second = (psnr(cb.denoise(noisy, 25, method=method), clean) for method in methods)
    assert means < first < second > psnr(noisy, clean) + 6


def test_textbook_clips_negative_eigenvalues():
    # Variances of 9 and 1/4 under unit noise leave 8 and nothing to the signal.
    patches = np.array([[[3, 0.5], [-3, 0.5], [3, -0.5], [-3, -0.5], [0, 0]]])
    np.testing.assert_allclose(group_lmmse(patches, None, np.eye(2)), patches * [8 / 9, 0], atol=1e-12)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (60, 30000), (1e-3, -5)])
def test_units_do_not_matter(noisy, scale, offset, known):
    plain = cb.denoise(noisy, 0.05 if known else None).image
    scaled = cb.denoise(scale * noisy + offset, 0.05 * scale if known else None).image
    assert rms((scaled - offset) / scale, plain) < 1e-4


@pytest.mark.parametrize(
    ("dtype", "result"), [("u1", "f4"), (">u2", "f4"), ("i4", "f8"), ("f2", "f4"), (">f4", "f4"), ("u8", "f8")]
)
def test_any_type_keeps_its_mean(noisy, clean, dtype, result):
    image = np.round(noisy * 200).astype(dtype)
    found = cb.denoise(image).image
    assert found.dtype == result
    assert found.mean() == pytest.approx(image.mean(dtype=float), rel=0.005)
    assert rms(found, clean * 200) < 3


@pytest.mark.parametrize("method", ["auto", "nlmeans", TextbookBayes()])
@pytest.mark.parametrize(
    "shape", [(1,), (1, 1), (1, 64), (64, 1), (3, 40), (5, 5), (8, 8), (45, 45), (61, 43), (1, 32, 32), (2, 2, 3)]
)
def test_every_shape_comes_back(rng, shape, method):
    for noise in (None, 1):
        found = cb.denoise(rng.normal(size=shape), noise, method=method).image
        assert found.shape == shape
        assert np.isfinite(found).all()


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    shape=st.lists(st.integers(1, 70), min_size=1, max_size=2),
    channels=st.sampled_from([(), (2,), (3,)]),
    dtype=st.sampled_from(["u1", "i2", ">f4", "f8"]),
    missing=st.sampled_from([0, 0.01, 0.5, 1]),
    noise=st.sampled_from(
        [None, 3.0, cb.noise.Poisson(), cb.noise.Gamma(2), cb.noise.Cauchy(2), cb.noise.Impulse(0.1)]
    ),
)
def test_any_input_is_untouched_and_only_missing_pixels_are_nan(shape, channels, dtype, missing, noise):
    rng = np.random.default_rng(0)
    image = rng.poisson(30, (*shape, *channels)).astype(dtype)[::-1]
    mask, before = rng.random(image.shape) < missing, image.copy()
    found = cb.denoise(image, noise, mask=mask).image
    np.testing.assert_array_equal(image, before)
    np.testing.assert_array_equal(np.isfinite(found), ~mask)


def test_zero_sigma_and_constants_come_back_exactly(noisy):
    np.testing.assert_array_equal(cb.denoise(noisy, 0).image, noisy)
    np.testing.assert_array_equal(cb.denoise(np.full((40, 40, 3), 7.5)).image, 7.5)
    np.testing.assert_allclose(cb.denoise(np.full((40, 40), 7.5), 2).image, 7.5)


@pytest.mark.parametrize("hide", ["nan", "inf", "masked", "mask", "nodata"])
def test_a_missing_pixel_stays_local(noisy, hide):
    mask = np.zeros(noisy.shape, bool)
    mask[30, 31] = True
    image = np.where(mask, {"nan": np.nan, "inf": np.inf}.get(hide, -9999), noisy)
    image = {"masked": np.ma.array(image, mask=mask), "nodata": cb.Image(image, metadata={"nodata": -9999})}.get(
        hide, image
    )
    found = cb.denoise(image, mask=mask if hide == "mask" else None)
    np.testing.assert_array_equal(np.isnan(found.image), mask)
    assert found.noise.sigma == pytest.approx(cb.estimate_noise(noisy).sigma, rel=0.002)
    far = ndimage.distance_transform_edt(~mask) >= 10
    assert abs(found.image - cb.denoise(noisy, found.noise).image)[far].max() < 0.1 * 0.05


@pytest.mark.parametrize("noise", [None, 0.05])
def test_awkward_colours(noisy, clean, rng, noise):
    grey = cb.denoise(np.dstack([noisy] * 3), noise).image
    assert np.ptp(grey, axis=2).max() < 1e-6
    assert rms(grey[..., 0], clean) < 1.1 * rms(cb.denoise(noisy, noise), clean)
    image = np.dstack([noisy, rng.normal(clean.T, 0.05), np.zeros_like(noisy)])
    found = cb.denoise(image, noise).image
    assert abs(found[..., 2]).max() < 1e-6
    np.testing.assert_allclose(cb.denoise(np.moveaxis(image, 2, 0), noise, axes="SYX").image, np.moveaxis(found, 2, 0))


def test_channels_have_their_own_noise_and_do_not_leak(clean, rng):
    image = rng.normal([clean, np.zeros_like(clean)], np.reshape([0.1, 0.01], (2, 1, 1)))
    found = cb.denoise(image, axes="CYX")
    np.testing.assert_allclose(found.noise.sigma, [0.1, 0.01], rtol=0.1)
    np.testing.assert_array_equal(found.image[1], cb.denoise(image[1]).image)


def test_smooth_ramp_has_no_bands(rng):
    ramp = np.tile(np.linspace(0, 3, 256), (256, 1))
    assert rms(cb.denoise(rng.normal(ramp)), ramp) < 0.1


def test_a_range_of_ten_million_sigmas(rng):
    clean = 100 + stars(128, [(30, 30)], 3, 1e8) + stars(128, [(90, 40), (60, 100)], 2.5, 300)
    found = cb.denoise(rng.normal(clean), 1).image
    assert abs(found - clean).max() < 5
    assert rms(found[80:, 60:], 100) < 0.1


def test_slabs_of_a_volume_change_nothing(monkeypatch, rng):
    noisy = rng.normal(shapes(40), 0.05, (26, 40, 40))
    shared = cb.denoise(noisy, 0.05, preset="fast", workers=3).image
    np.testing.assert_array_equal(cb.denoise(noisy, 0.05, preset="fast", workers=1).image, shared)
    monkeypatch.setattr("clearbayes.estimators.nonlocal_bayes.canvas._SLAB", 99)
    np.testing.assert_allclose(cb.denoise(noisy, 0.05, preset="fast").image, shared, atol=1e-4)


@pytest.mark.parametrize("axes", ["YX", "YXS"])
def test_tiles_leave_no_seams_and_workers_change_nothing(monkeypatch, rng, axes):
    clean = shapes(400) if axes == "YX" else np.dstack([shapes(400)] * 3)
    noisy = rng.normal(clean, 0.05).astype("f4")
    whole = cb.denoise(noisy, 0.05, workers=1).image
    np.testing.assert_array_equal(cb.denoise(noisy, 0.05, workers=3).image, whole)
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 150**2)
    shares = []
    with cb.on_progress(shares.append):
        tiled = cb.denoise(noisy, 0.05, workers=3).image
    assert len(shares) >= 4 and max(shares) == 1
    assert max(abs(tiled - whole).mean(axis=axis).max() for axis in (0, 1)) < 0.02 * 0.05
    np.testing.assert_array_equal(cb.denoise(noisy, 0.05, workers=1).image, tiled)


def test_calls_from_several_threads(noisy):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: cb.denoise(noisy).image, range(4))
    assert all(np.array_equal(first, other) for other in others)


def test_neighbouring_planes_help_and_unrelated_ones_do_not_hurt(photo, rng):
    moving = np.array([photo[60 + t : 124 + t, 70 + 2 * t : 134 + 2 * t] for t in range(8)])
    unrelated = photo[:128].reshape(2, 64, 4, 64).swapaxes(1, 2).reshape(8, 64, 64)
    for clean, gain in ((moving, 1.5), (unrelated, -0.02)):
        noisy = rng.normal(clean, 25)
        assert psnr(cb.denoise(noisy, 25, axes="TYX"), clean) > psnr(cb.denoise(noisy, 25, axes="CYX"), clean) + gain


def test_signals(rng):
    clean = np.sin(np.arange(2000) / 30) + (np.arange(2000) > 900)
    found = cb.denoise(rng.normal(clean, 0.2))
    assert found.noise.sigma == pytest.approx(0.2, rel=0.1)
    assert rms(found, clean) < 0.07


@pytest.mark.parametrize(
    ("shape", "axes"), [((20, 20, 3), "YXS"), ((20, 20, 4), "YXC"), ((4, 20, 20), "ZYX"), ((8, 20, 8), "ZYX")]
)
def test_guessed_axes_are_noted(shape, axes):
    assert f"axes taken as {axes}" in cb.denoise(np.zeros(shape)).notes


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros((0, 4)), {}, "shape"),
        ("photo.png", {}, "path"),
        ([[1, 2], [3]], {}, "rectangular"),
        (np.zeros((2, 2, 2, 2)), {}, "axes="),
        (np.zeros((4, 4)), {"axes": "ZYX"}, "one distinct letter"),
        (np.zeros((4, 4)), {"noise": -1}, "sigma"),
        (np.zeros((4, 4)), {"noise": "loud"}, "sigma"),
        (np.zeros((4, 4, 3)), {"noise": [1, 2]}, "2 channels"),
        (np.zeros((4, 4)), {"mask": np.zeros((3, 4))}, "mask"),
        (np.zeros((4, 4)), {"preset": "quick"}, "fast, balanced, best"),
        (np.zeros((4, 4)), {"method": "bm3d"}, "nlbayes"),
        (np.zeros((4, 4)), {"workers": 0}, "workers"),
        (-np.ones((4, 4)), {"noise": cb.noise.Poisson()}, "16 negative"),
        (-np.ones((4, 4)), {"noise": cb.noise.Gamma(1)}, "decibels"),
    ],
)
def test_bad_input_names_its_cause(image, options, cause):
    with pytest.raises(cb.InputError, match=cause):
        cb.denoise(image, **options)
