"""PSFs from optics against closed forms, PSFs as people store them, and Richardson-Lucy."""

import numpy as np
import pytest
from conftest import rms, shapes, stars
from scipy import ndimage, signal, special
from skimage import restoration

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.estimators.inverse.richardson_lucy import iterates

RADII, HEIGHTS = np.linspace(0, 6, 61), np.linspace(-150, 150, 61)


def airy(wavelength, na=0.1):
    argument = 2 * np.pi * na / wavelength * np.maximum(RADII, 1e-9)
    return (2 * special.j1(argument) / argument) ** 2


def along_the_axis(wavelength, na=0.1):
    return np.sinc(HEIGHTS * na**2 / (2 * wavelength)) ** 2


@pytest.mark.parametrize(
    ("optics", "across", "along"),
    [
        (cb.psf.Widefield(0.1, 0.5), airy(0.5), along_the_axis(0.5)),
        (cb.psf.TwoPhoton(0.1, 0.9), airy(0.9) ** 2, along_the_axis(0.9) ** 2),
        (
            cb.psf.Confocal(0.1, 0.5, excitation=0.4, pinhole=0.02),
            airy(0.5) * airy(0.4),
            along_the_axis(0.5) * along_the_axis(0.4),
        ),
        (cb.psf.LightSheet(0.1, 0.5, thickness=40), airy(0.5), along_the_axis(0.5) * 0.5 ** (HEIGHTS / 20) ** 2),
    ],
)
def test_a_small_aperture_gives_the_paraxial_forms(optics, across, along):
    found = optics.intensity(RADII, HEIGHTS)
    np.testing.assert_allclose(found[30] / found[30, 0], across, atol=0.02)
    np.testing.assert_allclose(found[:, 0] / found[30, 0], along, atol=0.02)


def test_every_plane_of_a_widefield_psf_holds_the_same_light():
    psf = cb.psf.Widefield(1.2, 0.5, 1.33).kernel((0.3, 0.1, 0.1), (9, 101, 101))
    np.testing.assert_allclose(psf.sum(axis=(1, 2)), 1 / 9, rtol=0.02)


def test_depth_in_another_index_spreads_the_focus_to_one_side():
    shallow, deep = (
        cb.psf.Widefield(1.3, 0.5, 1.518, 1.33, depth).kernel((0.1, 0.1, 0.1), (41, 21, 21)) for depth in (0, 10)
    )
    line = deep[:, 10, 10]
    assert line.argmax() == 20 and deep.max() < 0.7 * shallow.max() and rms(line, line[::-1]) > 0.05 * line.max()


def test_a_file_s_optics_give_each_channel_its_psf(rng, tmp_path):
    optics = [cb.Optics("confocal", 1.4, 1.518, emission) for emission in (0.45, 0.7)]
    psfs = [cb.psf.Confocal(1.4, each.emission, 1.518).kernel((0.05, 0.05), (64, 64)) for each in optics]
    seen = rng.normal([ndimage.convolve(shapes(), psf) for psf in psfs], 0.003)
    image = cb.Image(seen, "CYX").described(optics=tuple(optics), spacing=dict.fromkeys("YX", cb.Spacing(50, "nm")))
    cb.write(tmp_path / "a.ome.tif", image)
    assert main(["deconvolve", str(tmp_path / "a.ome.tif"), "--sigma", "0.003", "--preset", "fast"]) == 0
    for found, before, psf in zip(cb.read(tmp_path / "a_deconvolved.ome.tif").data, seen, psfs, strict=True):
        assert rms(found, shapes()) < 1.05 * rms(cb.deconvolve(before, psf, 0.003, preset="fast"), shapes())


@pytest.mark.parametrize(
    ("psf", "cause"),
    [
        ("widefield:na=0.5,wavelength=0.5", "voxel size"),
        ("confocal:na=1.4,wavelength=0.5", "oil"),
        ("widefield:na=0.5,wavelength=520", "micrometres"),
        ("widefield:aperture=1", "any of na"),
    ],
)
def test_missing_optics_are_named(noisy, psf, cause):
    with pytest.raises(cb.InputError, match=cause):
        cb.deconvolve(noisy, psf)


@pytest.mark.parametrize("kind", ["in FFT order", "on a background, off centre", "in finer pixels"])
def test_psfs_as_people_store_them(rng, noisy, kind):
    def sized(data, size):
        return cb.Image(data).described(spacing=dict.fromkeys("YX", cb.Spacing(size, "um")))

    psf = {
        "in FFT order": np.fft.ifftshift(stars(16, [(8, 8)], 3.5, 1)),
        "on a background, off centre": rng.poisson(stars(31, [(12, 17)], 3.5, 4e4)) + rng.normal(100, 2, (31, 31)),
        "in finer pixels": sized(stars(61, [(30, 30)], 13.75, 1), 0.065),
    }[kind]
    found = cb.deconvolve(sized(noisy, 0.26), psf, 0.05, method="wiener", exact_psf=True).details.psf
    truth = stars(max(found.shape), [np.array(found.shape) // 2], 3.5, 1)[: len(found), : found.shape[1]]
    assert abs(found - truth).max() < 0.04 * truth.max()


@pytest.mark.parametrize("psf", [np.ones((11, 11)), stars(11, [(5, 5)], 9, 1), 0.5 ** np.add.outer(range(9), range(9))])
def test_a_psf_that_is_right_stays(noisy, psf):
    np.testing.assert_allclose(
        cb.deconvolve(noisy, psf, 0.05, method="wiener", exact_psf=True).details.psf, psf / psf.sum()
    )


def test_richardson_lucy_is_the_classic_iteration(rng):
    psf = rng.random((5, 5))
    psf /= psf.sum()
    seen = signal.convolve(np.pad(rng.random((12, 12)), 14), psf, "same").clip(0)
    steps = iterates(cb.operators.Convolution(psf, seen.shape), seen, np.ones_like(seen))
    found = [next(steps)[0] for _ in range(8)][-1]
    np.testing.assert_allclose(found, restoration.richardson_lucy(seen, psf, 8, clip=False), atol=1e-5)


@pytest.mark.parametrize("photons", [30, 3000])
def test_richardson_lucy_stops_near_its_best(rng, photo, photons):
    scene, psf = photons * photo[:140, :140] / 255, cb.observation.named_psf("gaussian:1.5")
    seen, truth = rng.poisson(signal.convolve(scene, psf, "valid")).astype(float), scene[6:-6, 6:-6]
    blur = cb.operators.ValidConvolution(psf, seen.shape)
    steps = iterates(blur, seen, np.ones_like(seen))
    best = min(rms(next(steps)[0][blur.inside], truth) for _ in range(150))
    found = cb.deconvolve(seen, psf, cb.noise.Poisson(), method="richardson-lucy")
    assert rms(found, truth) < 1.1 * best and found.image.min() >= 0
    assert found.image.mean() == pytest.approx(seen.mean(), rel=0.01)


def bead_field(rng):
    beads = np.zeros((14, 64, 64))
    beads[[4, 6, 7, 9], [14, 16, 46, 48], [15, 47, 17, 45]] = 3e4
    return rng.poisson(20 + ndimage.gaussian_filter(beads, (1.5, 1.3, 1.3), mode="constant"))


@pytest.mark.parametrize("given", [False, True])
def test_a_plain_stack_of_many_beads_gives_the_psf(rng, given):
    found = cb.deconvolve(bead_field(rng), bead_field(rng) if given else None, axes="QYX", preset="fast")
    assert found.details.psf.max() == pytest.approx((2 * np.pi) ** -1.5 / (1.5 * 1.3**2), rel=0.08)


def test_a_voxel_size_with_a_depth_makes_a_plain_stack_a_volume(rng):
    optics = cb.psf.Confocal(na=1.4, wavelength=0.52, immersion=1.518)
    found = cb.deconvolve(bead_field(rng), optics, spacing=(0.2, 0.07, 0.07), axes="QYX", preset="fast")
    assert found.details.psf.ndim == 3
