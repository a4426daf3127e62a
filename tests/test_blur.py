"""The PSF as an unknown: finding it, and testing a given one against the image."""

import io
from contextlib import nullcontext

import numpy as np
import pytest
from conftest import psnr, rms, stars
from PIL import Image
from scipy import ndimage, optimize, signal
from skimage import data

import clearbayes as cb
from clearbayes.blur_estimation.phase import mismatch, scattering
from clearbayes.blur_estimation.psf_prior import non_negative_step
from clearbayes.blur_estimation.pyramid import Picture
from clearbayes.cli import main
from clearbayes.core.source import Source
from clearbayes.observation.psf import named_psf
from clearbayes.tasks.blur import blurs_of

POINT, SOFT = np.ones((1, 1)), named_psf("gaussian:1.5")


def hook():
    """A shake that dwells at one end, with its centroid in the middle."""
    times = np.linspace(0, 1, 200) ** 1.5
    path = np.array([9 * times**2, 7 * np.sin(3.5 * times)])
    down, across = np.exp(-2 * (np.arange(-9, 10)[:, None] - (path - path.mean(axis=1, keepdims=True))[:, None]) ** 2)
    return down @ across.T / np.sum(down @ across.T)


HOOK = hook()


@pytest.fixture(scope="module")
def scene():
    return data.camera()[60:260, 150:350].astype(float)


def through(psf, scene, sigma=1.5):
    return np.random.default_rng(0).normal(ndimage.convolve(scene, psf), sigma)


def blur_of(image, psf=None, **options):
    return blurs_of(Source.of(image, **options), psf, None)[0][0]


def left_of(psf, truth):
    """The share of the blur's harm that is left in the difference between two PSFs."""
    return mismatch(psf.reshape(psf.shape[-2:]), truth) / mismatch(POINT, truth)


def test_a_shaken_picture_is_restored_without_a_psf(scene):
    seen = through(HOOK, scene)
    found = cb.deconvolve(seen, preset="fast")
    assert psnr(found, scene) > psnr(seen, scene) + 5 and "estimated a blur" in found.notes[-1]
    again = cb.deconvolve(seen, found.details.psf, preset="fast")
    assert rms(again, found.image) < 0.5


@pytest.mark.parametrize("kind", ["defocus", "soft lens", "gamma and JPEG", "burnt-out lights", "other units", "holes"])
def test_the_blur_is_found(scene, kind):
    psf = {"defocus": named_psf("disk:4"), "soft lens": named_psf("gaussian:2")}.get(kind, HOOK)
    seen = through(psf, scene)
    if kind == "gamma and JPEG":
        encoded = (through(psf, scene**2 / 255, 0.3).clip(0) * 255) ** 0.5
        Image.fromarray(np.uint8(encoded.round().clip(0, 255))).save(file := io.BytesIO(), "JPEG", quality=85)
        seen = np.asarray(Image.open(file))
    if kind == "burnt-out lights":
        seen = np.minimum(through(psf, scene + stars(200, [(30, 40), (150, 60), (90, 170)], 3, 1e5)), 255)
    if kind == "holes":
        seen[40:70, 100:160] = np.nan
    assert left_of(blur_of(1e-9 * seen + 1e-5 if kind == "other units" else seen).psf, psf) < 0.03


@pytest.mark.parametrize(("name", "sigma"), [("motion:13,20", 0.3), ("motion:21,115", 3), ("motion:8,0", 1.5)])
def test_a_straight_trail_is_found_exactly(scene, name, sigma):
    blur = blur_of(through(psf := named_psf(name), scene, sigma))
    assert "straight motion" in blur.note and left_of(blur.psf, psf) < 0.003


def test_a_sharp_picture_with_straight_edges_cannot_be_sharpened_again():
    picture = Picture.of(grey := np.float32(data.camera()[::2, ::2] / 255), np.ones_like(grey))
    assert scattering(picture, np.array([[0.3, 0.4, 0.3]])) == np.inf


@pytest.mark.parametrize("psf", [None, "gaussian:2"])
def test_a_sharp_picture_comes_back_almost_unchanged(scene, psf):
    found = cb.deconvolve(scene, psf, preset="fast")
    assert psnr(found, scene) > 42 and "no blur" in found.notes[-1] and found.details.psf.size == 1


@pytest.mark.parametrize("name", ["brick", "checkerboard"])
def test_straight_lines_are_no_shake(name):
    assert blur_of(getattr(data, name)()[:256, :256]).psf.size == 1


@pytest.mark.parametrize("psf", [POINT, SOFT], ids=["sharp", "soft"])
def test_oriented_texture_in_noise_is_no_shake(psf):
    found = blur_of(through(psf, data.brick()[:256, :256].astype(float), 2)).psf
    assert np.sum(found**2) >= np.sum(psf**2) / 1.5


@pytest.mark.parametrize("width", [2, 3, 5])
def test_smooth_terrain_is_no_defocus(rng, width):
    assert blur_of(2000 + 3000 * ndimage.gaussian_filter(rng.normal(size=(128, 128)), width)).psf.size == 1


@pytest.mark.parametrize("sigma", [2, 20])
def test_a_soft_oriented_texture_in_noise_is_no_blur(rng, sigma):
    texture = ndimage.gaussian_filter(rng.normal(size=(200, 200)), (1, 4))
    assert blur_of(rng.normal(40 * texture / texture.std(), sigma)).psf.size == 1


def test_beads_that_a_thin_stack_cuts_off_give_the_psf(rng):
    beads, sigmas = np.zeros((12, 48, 48)), (2, 1.3, 1.3)
    beads[[3, 4, 7, 8], [12, 12, 36, 36], [12, 36, 12, 36]] = 3e4
    psf = blur_of(rng.poisson(20 + ndimage.gaussian_filter(beads, sigmas, mode="constant")), axes="ZYX").psf
    assert psf.max() == pytest.approx((2 * np.pi) ** -1.5 / np.prod(sigmas), rel=0.06)


def test_beads_show_the_haze_of_a_widefield_psf(rng):
    true = cb.psf.Widefield(na=1.4, wavelength=0.52, immersion=1.518).kernel((0.15, 0.065, 0.065), (14, 96, 96))
    beads = np.zeros((14, 96, 96))
    beads[[4, 5, 7, 8, 9], [20, 24, 50, 76, 74], [18, 72, 46, 22, 78]] = 500 / true.max()
    psf = blur_of(rng.poisson(5 + signal.fftconvolve(beads, true, "same")), axes="ZYX").psf
    planes = psf.sum(axis=(1, 2))[len(psf) // 2 - 4 : len(psf) // 2 + 5]
    assert planes.min() > 0.75 * planes.max()  # every plane holds the same light


def test_beads_out_of_focus_are_not_called_sharp(rng):
    beads = np.zeros((24, 48, 48))
    beads[[0, 0, 23, 23], [12, 12, 36, 36], [12, 36, 12, 36]] = 3e4
    blur = blur_of(rng.poisson(20 + ndimage.gaussian_filter(beads, (2, 1.3, 1.3))), axes="ZYX")
    assert "too few whole, isolated beads" in blur.note


def test_a_true_psf_is_not_refused_under_correlated_noise(scene):
    law, psf = cb.noise.Correlated.from_kernel(np.ones((2, 2)), 8, (16, 16)), np.outer([1, 2, 1], [1, 2, 1]) / 16
    seen = law.sample(ndimage.convolve(scene[:72, :72], psf), rng=0)
    np.testing.assert_allclose(cb.deconvolve(seen, psf, law, method="wiener").details.psf, psf)


def test_a_psf_of_nearly_the_right_shape_is_refined_in_place(scene):
    given = np.pad(ndimage.rotate(HOOK, 14, order=1), ((0, 6), (4, 0)))
    blur = blur_of(through(HOOK, scene), given)
    assert "refined" in blur.note and left_of(blur.psf, HOOK) < left_of(given / given.sum(), HOOK) / 3
    offsets = (np.subtract(ndimage.center_of_mass(psf), np.array(psf.shape) // 2) for psf in (blur.psf, given))
    np.testing.assert_allclose(*offsets, atol=0.51)


@pytest.mark.parametrize(("given", "is_refused"), [("gaussian:1.5,1,1", False), ("gaussian:3,2,2", True)])
def test_a_volume_s_psf_is_tested(rng, given, is_refused):
    beads = rng.poisson(ndimage.gaussian_filter((rng.random((32, 48, 48)) > 0.997) * 5000.0, (1.5, 1, 1)) + 5)
    with pytest.raises(cb.InputError, match="too wide") if is_refused else nullcontext():
        assert not blur_of(beads, given, axes="ZYX").note


def test_stars_give_the_psf_unasked(rng):
    blur = blur_of(rng.normal(100 + stars(200, rng.uniform(15, 185, (14, 2)), 4, 2e4), 2))
    assert "stars" in blur.note and left_of(blur.psf, stars(21, [(10, 10)], 4, 1)) < 0.01


@pytest.mark.parametrize("image", [np.ones((30, 200)), np.arange(500.0)])
def test_too_little_to_find_a_blur_in(image):
    with pytest.raises(cb.InputError, match="no PSF is given"):
        cb.deconvolve(image)


@pytest.mark.parametrize("psf", [HOOK, SOFT, named_psf("disk:3"), named_psf("motion:9,90")])
def test_a_true_psf_is_kept_and_adds_no_noise(scene, psf):
    blur = blur_of(through(psf, scene), psf)
    assert left_of(blur.psf, psf) < 1e-5 and not blur.note
    assert blur.error < 0.1 * 1.5**2 and blur.noise == pytest.approx(1.5**2, rel=0.35)


@pytest.mark.parametrize("kind", ["overexposed", "overexposed print", "a step", "a huge step", "chequers"])
def test_a_true_psf_is_kept_where_the_scene_is_unlike_a_photograph(kind):
    small, (down, across) = data.camera()[60:316:2, 160:416:2], np.indices((128, 128))
    psf, top, scene = {
        "overexposed": (SOFT, 255, 1.6 * small),
        "overexposed print": (SOFT, 255, 1.6 * data.page()[:, :256]),
        "a step": (SOFT, np.inf, small + 1e4 * (across > 100)),
        "a huge step": (SOFT, np.inf, small + 1e5 * (across > 100)),
        "chequers": (np.eye(9) / 9, np.inf, 200.0 * ((down // 4 + across // 4) % 2)),
    }[kind]
    blur = blur_of(np.minimum(through(psf, scene, 2), top), psf)
    assert left_of(blur.psf, psf) < 1e-5 and not blur.note


@pytest.mark.parametrize(
    ("true", "given", "noise", "cause"),
    [
        (SOFT, "gaussian:3", None, r"(1\.[89]|2\.[0-3]) times too wide"),
        (HOOK, "disk:6", None, "another kind"),
        (HOOK, HOOK[::-1, ::-1], None, "flipped"),
        (HOOK, HOOK[::-1], None, "mirrored"),
        (SOFT, SOFT, 0.4, "noise is given as sigma 0.4"),
    ],
)
def test_what_the_image_contradicts_is_refused_with_the_cause(scene, true, given, noise, cause):
    with pytest.raises(cb.InputError, match=cause):
        cb.deconvolve(through(true, scene, 5 if noise else 1.5), given, noise)


def test_restore_does_not_converge_under_a_flipped_psf(scene):
    model = cb.ObservationModel(cb.operators.ValidConvolution(HOOK[::-1, ::-1], scene.shape), 1.5)
    found = cb.restore(through(HOOK, scene), model, preset="fast")
    assert not found.details.converged and "flipped" in found.notes[-1]


@pytest.mark.parametrize("kind", ["photograph", "stars"])
def test_a_psf_that_is_a_little_wide_is_narrowed(scene, rng, kind):
    sky = 100 + stars(200, rng.uniform(15, 185, (30, 2)), 0.8, 1e5)
    blur = blur_of(
        *((through(SOFT, sky), "gaussian:1.65") if kind == "stars" else (through(SOFT, scene), "gaussian:2"))
    )
    width = np.sqrt(blur.psf.sum(axis=0) @ (np.arange(len(blur.psf)) - len(blur.psf) // 2) ** 2)
    assert "narrowed" in blur.note and width == pytest.approx(1.5, rel=0.05 if kind == "stars" else 0.15)


def test_the_psf_s_error_counts_as_noise(scene, rng):
    seen, measured = through(HOOK, scene, 0.4), HOOK * rng.lognormal(0, 0.35, HOOK.shape)
    tested, exact = (cb.deconvolve(seen, measured, 0.4, exact_psf=way, preset="fast") for way in (False, True))
    assert psnr(tested, scene) > psnr(exact, scene) + 0.7


def test_a_psf_is_saved_and_used_again(scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cb.write("a.tif", cb.Image(np.float32([through(psf, scene)[:128, :128] for psf in (HOOK, HOOK.T)]), "CYX"))
    command = ["deconvolve", "a.tif", "--method", "wiener"]
    assert main([*command, "--save-psf", "psf.tif"]) == main([*command, "--psf", "psf.tif", "-o", "b.tif"]) == 0
    first = cb.read("a_deconvolved.tif").data
    assert rms(cb.read("b.tif").data, first) < 1
    assert rms(cb.deconvolve(cb.read("a.tif"), cb.read("psf.tif").data, method="wiener"), first) < 1
    assert (
        main([*command, "--save-psf", "a.tif", "--overwrite"])
        == main([*command, "--save-psf", "psf.tif", "-o", "c.tif"])
        == 2
    )


def test_the_step_is_non_negative_least_squares(rng):
    x, start = rng.normal(size=(40, 40)), np.full((5, 5), 0.04, np.float32)
    columns = np.array([signal.convolve(x, tap.reshape(5, 5)).ravel() for tap in np.eye(25)]).T
    target = columns @ rng.normal(size=25)
    slope = (columns.T @ (columns @ start.ravel() - target)).reshape(5, 5)
    found = non_negative_step(start, slope, signal.correlate(x, x)[35:44, 35:44])
    np.testing.assert_allclose(found.ravel(), optimize.nnls(columns, target)[0], atol=1e-3)


def test_the_window_is_where_edges_run_both_ways(scene):
    grey = np.zeros((300, 900), np.float32)
    grey[:, :300], grey[50:250, 600:800] = 255 * (np.arange(300) // 8 % 2), scene
    window = Picture(grey, np.ones_like(grey), 1.0).window(256)
    assert window.grey.sum() > 0.9 * scene.sum() and window.grey[:, 0].max() == 0


def test_a_result_at_the_law_s_floor_gets_a_verdict():
    assert cb.deconvolve(data.brick()[:256, :256], preset="fast").details.psf.size == 1
