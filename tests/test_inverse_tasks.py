"""Deblurring, inpainting and enlarging, with no settings."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from conftest import psnr, rms, shapes, stars
from scipy import ndimage, signal
from skimage import restoration

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.core import tiling
from clearbayes.observation import measure_psf, named_psf

SHAKE = np.pad(np.eye(5) + np.eye(5, k=1) * 0.5, 1) + np.pad([[2.0]], ((0, 6), (5, 1)))


def blurred(scene, psf):
    """The part of a scene that a camera sees whole, and the truth under it."""
    seen = signal.convolve(scene, psf / psf.sum(), "valid")
    return seen, scene[
        *(slice((size - 1) // 2, (size - 1) // 2 + side) for size, side in zip(psf.shape, seen.shape, strict=True))
    ]


def test_deblurring_beats_a_tuned_wiener_filter_up_to_the_border(photo, rng):
    seen, truth = blurred(photo[20:150, 40:170], SHAKE)
    noisy = rng.normal(seen, 2.5)
    found, linear = (cb.deconvolve(noisy, 100 * SHAKE, method=method) for method in ("auto", "wiener"))
    peer = max(
        psnr(restoration.wiener(noisy, SHAKE / SHAKE.sum(), weight, clip=False), truth)
        for weight in np.geomspace(1e-3, 1, 8)
    )
    assert psnr(found, truth) - 3 > psnr(linear, truth) > peer
    assert found.details.converged and found.noise.sigma == pytest.approx(2.5, rel=0.15)
    assert rms(found.image[:3], truth[:3]) < rms(noisy[:3], truth[:3])
    assert rms(cb.deconvolve(1e-9 * noisy + 1e-6, SHAKE).image * 1e9 - 1e3, found.image) < 0.3


@pytest.mark.parametrize("size", [6, 7])
@pytest.mark.parametrize("method", ["auto", "wiener"])
def test_flux_and_position_are_kept(rng, size, method):
    line = np.exp(-((np.arange(size) - size // 2) ** 2) / 3)
    seen, truth = blurred(10 + stars(64, [(30, 33)], 3, 5000), np.outer(line, line))
    found = cb.deconvolve(rng.normal(seen, 0.3), np.outer(line, line), method=method).image
    near = np.s_[18:38, 21:41]
    assert (found[near] - 10).sum() == pytest.approx(5000, rel=0.02)
    assert ndimage.center_of_mass(found[near] - 10) == pytest.approx(ndimage.center_of_mass(truth[near] - 10), abs=0.05)


@pytest.mark.parametrize("kind", ["counts", "colour", "signal", "volume", "saturated", "missing"])
def test_every_kind_of_data_gets_sharper(rng, kind):
    scene, psf, law = shapes(76), named_psf("gaussian:1.5"), cb.noise.Gaussian(0.01)
    if kind == "signal":
        scene, psf = np.tile(scene[26], 4), psf.sum(axis=0)
    if kind == "volume":  # the PSF has more slices than the data
        scene, psf = scene[::2, ::2] * (abs(np.arange(24) - 11) < 3)[:, None, None], named_psf("gaussian:2,1,1")
    if kind == "counts":
        scene, law = (scene - 0.28) * 600, cb.noise.Poisson()
    seen, truth = blurred(scene, psf)
    if kind == "colour":
        seen, truth = (np.dstack([grey, 1 - grey, grey.T]) for grey in (seen, truth))
    noisy = np.minimum(law.sample(seen, rng=rng), 0.66 if kind == "saturated" else np.inf)
    mask = rng.random(noisy.shape) < 0.03 * (kind == "missing")
    found = cb.deconvolve(noisy, psf, mask=mask).image
    np.testing.assert_array_equal(np.isnan(found), mask)
    assert rms(found[~mask], truth[~mask]) < 0.8 * rms(noisy, truth)


@pytest.mark.parametrize("kind", ["right PSF", "PSF too wide", "photons", "masked", "tiny units"])
def test_bright_stars_get_no_rings(rng, kind):
    sky = 100 + np.linspace(0, 5, 96) + stars(96, [(30.2, 33)], 1.5, 2e5) + stars(96, [(60, 70), (70, 20.4)], 1.5, 500)
    seen, unit = ndimage.gaussian_filter(sky, 1.3), 1e-12 if kind == "tiny units" else 1
    law = cb.noise.PoissonGaussian(0.5, 1, 98) if kind == "photons" else cb.noise.Gaussian(unit)
    mask = rng.random(sky.shape) < 0.05 * (kind == "masked")
    found = cb.deconvolve(
        law.sample(seen * unit, rng=rng), f"gaussian:{1.45 if 'wide' in kind else 1.3}", law, mask=mask
    )
    image = np.where(mask, sky, found.image / unit)
    assert found.details.converged
    assert image.min() > 95
    assert abs(image - sky)[np.hypot(*np.ogrid[-30:66, -33:63]) > 6].clip(0, 5).mean() < 0.6
    assert np.sum(image[20:41, 23:44] - sky[20:41, 23:44]) == pytest.approx(0, abs=4e3)
    assert image.max() > 3 * seen.max()


def test_a_galaxy_under_the_stars_stays_out_of_their_psf(rng):
    galaxy = 900 * np.exp(-np.hypot(*np.ogrid[-100:100, -60:140]) / 40)
    psf = measure_psf(rng.normal(100 + galaxy + stars(200, [(70, 95), (100, 110), (135, 90), (40, 150)], 3, 2e4), 2))
    assert abs(psf - stars(len(psf), [(len(psf) // 2,) * 2], 3, 1)).sum() < 0.1


def test_the_psf_is_measured_from_stars(rng):
    sky = rng.normal(100 + stars(200, rng.uniform(15, 185, (14, 2)), 4, 2e4), 2)
    psf = measure_psf(sky)
    assert rms(psf, stars(len(psf), [(len(psf) // 2,) * 2], 4, 1)) < 0.01 * psf.max()
    assert cb.deconvolve(sky, "stars", preset="fast").image.max() > 1.5 * sky.max()


@pytest.mark.parametrize(
    ("psf", "cause"),
    [
        (np.zeros((3, 3)), "empty"),
        ([], "shape"),
        ([[1, np.nan]], "not finite"),
        (np.ones((3, 3, 3)), "more axes"),
        ("gauss:2", "gaussian:1.5"),
        ("disk:1e9", "disk:3"),
        ("stars", "no bright"),
    ],
)
def test_a_bad_psf_names_its_cause(rng, psf, cause):
    with pytest.raises(cb.InputError, match=cause):
        cb.deconvolve(rng.normal(size=(40, 40)), psf)


def test_scattered_pixels_beat_biharmonic_filling(photo, rng):
    truth = photo[40:140, 60:160]
    mask = rng.random(truth.shape) < 0.5
    found = cb.inpaint(np.where(mask, 1e9, truth), mask).image
    np.testing.assert_array_equal(found[~mask], truth[~mask])
    assert psnr(found, truth) > psnr(restoration.inpaint_biharmonic(truth, mask), truth) + 1
    noisy = rng.normal(truth, 15)
    assert rms(cb.inpaint(noisy, mask, 15), truth) < 0.8 * rms(cb.inpaint(noisy, mask), truth)


def test_a_large_hole_continues_a_ramp_and_an_edge():
    truth = np.add.outer(np.linspace(0, 0.3, 160), np.arange(160) > 80)
    holed = truth.copy()
    holed[60:100, 50:110] = np.nan
    assert rms(cb.inpaint(holed).image[60:100, 50:110], truth[60:100, 50:110]) < 0.1
    with pytest.raises(cb.InputError, match="every pixel"):
        cb.inpaint(truth, np.ones(truth.shape))


@pytest.mark.parametrize("factor", [2, 3])
def test_enlarging_beats_cubic_splines(photo, factor):
    truth = photo[20:140, 50:170]
    small = truth.reshape(-1, factor, 120 // factor, factor).mean(axis=(1, 3))
    assert (
        psnr(cb.super_resolve(small, factor), truth)
        > psnr(ndimage.zoom(small, factor, mode="reflect", grid_mode=True), truth) + 1
    )


def test_many_frames_give_a_finer_grid(photo, rng):
    scene, shifts = ndimage.gaussian_filter(photo, 0.5), np.vstack([[0, 0], rng.uniform(-3, 3, (11, 2))])
    views = [cb.operators.Shift(shift, scene.shape)(scene)[20:180, 40:200] for shift in shifts]
    frames = rng.normal([view.reshape(80, 2, 80, 2).mean(axis=(1, 3)) for view in views], 5)
    frames[4, 30:34, 30:34] += 500
    baseline = ndimage.zoom(cb.stack(frames).image, 2, mode="reflect", grid_mode=True)
    assert psnr(cb.stack(frames, factor=2), views[0]) > psnr(baseline, views[0]) + 3


@pytest.mark.parametrize(
    "task",
    [
        lambda image: cb.deconvolve(image, "disk:2", 0.02, preset="fast"),
        lambda image: cb.super_resolve(image, 2, 0.02, preset="fast"),
    ],
)
def test_tiles_leave_no_seams(monkeypatch, rng, task):
    image = rng.normal(ndimage.gaussian_filter(shapes(220), 1), 0.02)
    whole = task(image).image
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 80**2)
    assert 0 < max(abs(task(image).image - whole).mean(axis=axis).max() for axis in (0, 1)) < 0.003


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (5, 5), (13, 9, 3)])
def test_small_and_constant_images(shape, rng):
    for image in (rng.random(shape), np.full(shape, 2.0)):
        mask = np.arange(image.size).reshape(shape) % 4 == 1
        results = (
            cb.deconvolve(image, "gaussian:1"),
            cb.deconvolve(image, "gaussian:1", method="wiener"),
            cb.inpaint(image, mask),
            cb.super_resolve(image, 2),
        )
        assert all(
            np.isfinite(found.image).all() and (np.ptp(image) or np.allclose(found, image.flat[0])) for found in results
        )


def test_wiener_denoising(photo):
    noisy = cb.noise.Gaussian(25).sample(photo, rng=0)
    assert (
        psnr(cb.denoise(noisy, method="wiener"), photo)
        > max(psnr(ndimage.gaussian_filter(noisy, width), photo) for width in (0.6, 0.8, 1, 1.3)) - 0.1
    )


def test_coordinates_follow_the_finer_grid(tmp_path, noisy):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype = ["RA---TAN-SIP", "DEC--TAN-SIP"]
    wcs.wcs.crval = [10, 20]
    wcs.wcs.crpix = [7, 9]
    wcs.wcs.cd = [[1e-3, 2e-4], [0, 1e-3]]
    header = wcs.to_header(relax=True)
    header.update(A_ORDER=2, B_ORDER=2, A_2_0=1e-3, B_1_1=2e-3)
    fits.writeto(tmp_path / "a.fits", noisy, header)
    tags = [
        (33550, "d", 3, (30, 30, 0)),
        (33922, "d", 6, (2, 4, 0, 500, 900, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 1)),
    ]
    tifffile.imwrite(tmp_path / "b.tif", noisy, extratags=tags, resolution=(10, 10))
    tifffile.imwrite(tmp_path / "c.ome.tif", noisy, metadata={"axes": "YX", "PhysicalSizeX": 0.3})
    assert main(["super-resolve", str(tmp_path), "--factor", "3", "--preset", "fast"]) == 0
    np.testing.assert_allclose(
        WCS(fits.getheader(tmp_path / "a_enlarged.fits")).all_pix2world([[121, 61]], 0),
        WCS(header).all_pix2world([[40, 20]], 0),
        rtol=1e-10,
    )
    with (
        tifffile.TiffFile(tmp_path / "b_enlarged.tif") as file,
        tifffile.TiffFile(tmp_path / "c_enlarged.ome.tif") as other,
    ):
        geography = file.geotiff_metadata
        assert (geography["ModelPixelScale"], geography["ModelTiepoint"], file.pages[0].resolution) == (
            [10, 10, 0],
            [6, 12, 0, 500, 900, 0],
            (30, 30),
        )
        assert tifffile.xml2dict(other.ome_metadata)["OME"]["Image"]["Pixels"]["PhysicalSizeX"] == pytest.approx(0.1)
        assert other.asarray().shape == (192, 192)


def test_the_commands(tmp_path, noisy, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mask = np.eye(64, dtype=bool)
    for name, array in (("a.npy", noisy), ("psf.npy", SHAKE), ("mask.png", mask)):
        cb.write(name, array)
    assert (
        main(["deconvolve", "a.npy", "--psf", "psf.npy", "--preset", "fast"])
        == main(["inpaint", "a.npy", "--mask", "mask.png"])
        == 0
    )
    np.testing.assert_array_equal(np.load("a_deconvolved.npy"), cb.deconvolve(noisy, SHAKE, preset="fast"))
    np.testing.assert_array_equal(np.load("a_inpainted.npy"), cb.inpaint(noisy, mask))


def test_a_step_far_above_the_noise_does_not_ripple_the_ground_beside_it(photo, rng):
    clean, psf = photo[::2, ::2] + 1e5 * (np.arange(128) > 100), np.eye(9) / 9
    noisy = rng.normal(ndimage.convolve(clean, psf), 2)
    found = cb.deconvolve(noisy, psf, 2, exact_psf=True).image
    assert rms(found[:, :80], clean[:, :80]) < rms(noisy[:, :80], clean[:, :80])


def star_field(rng, side=96):
    places, fluxes = rng.uniform(8, side - 8, (12, 2)), np.geomspace(1e3, 1e6, 12)
    return 100 + sum(stars(side, [place], 3.5, flux) for place, flux in zip(places, fluxes, strict=True))


@pytest.mark.parametrize(("factor", "sign"), [(2, 1), (4, 1), (4, -1)])
def test_enlarged_stars_are_sharp_and_dig_no_moats(rng, factor, sign):
    truth = star_field(rng)
    means = cb.operators.Downsampling(factor, truth.shape)
    small = rng.normal(means(truth), 1)
    found = sign * cb.super_resolve(sign * small, factor, 0.0).image
    assert rms(found, truth) < 0.5 * rms(ndimage.zoom(small, factor, mode="reflect", grid_mode=True), truth)
    assert found.min() > 90
    np.testing.assert_allclose(means(found), small, rtol=1e-6)


def test_stars_are_filled_in_across_bad_pixels(rng):
    truth = rng.normal(star_field(rng), 1)
    mask = rng.random(truth.shape) < 0.3
    found = cb.inpaint(truth, mask).image
    np.testing.assert_array_equal(found[~mask], truth[~mask])
    assert rms(found, truth) < 0.5 * rms(restoration.inpaint_biharmonic(truth, mask), truth)
    assert found.min() > 90


def test_a_long_straight_blur_gets_the_rounds_that_it_needs(photo, rng):
    psf = named_psf("motion:25,0")
    model = cb.ObservationModel(cb.operators.ValidConvolution(psf, (96, 120)), 0.5)
    truth = photo[40:, 40:][*map(slice, model.linear.in_shape)]
    seen = model.sample(truth, rng=rng)
    soft = cb.ObservationModel(cb.operators.Convolution(named_psf("gaussian:2"), truth.shape), 0.5)
    rounds, inside = cb.restore(soft.sample(truth, rng=rng), soft).details.iterations, model.linear.inside
    usual, short = (cb.restore(seen, model, iterations=count) for count in (None, rounds))
    assert usual.details.iterations > 1.5 * rounds
    assert psnr(usual.image[inside], truth[inside]) > psnr(short.image[inside], truth[inside]) + 1


@pytest.mark.parametrize(("name", "side"), [("gaussian:1.5", 1), ("disk:3", 3), ("motion:11,30", 1)])
def test_one_blinding_spot_does_not_spoil_a_photograph(photo, name, side):
    scene, spot, psf = photo[20:140, 50:170], np.zeros((120, 120)), named_psf(name)
    spot[25 : 25 + side, 30 : 30 + side] = 1e6
    (plain, truth), (lit, whole) = blurred(scene, psf), blurred(scene + spot, psf)
    noise = np.random.default_rng(0).normal(0, 2, truth.shape)
    without, found = (cb.deconvolve(seen + noise, psf, 2) for seen in (plain, lit))
    assert rms(found.image[45:], truth[45:]) < 1.08 * rms(without.image[45:], truth[45:])
    core = ndimage.binary_dilation(whole > 1e5, np.ones((3, 3)))
    assert found.details.converged and found.image[core].sum() == pytest.approx(spot.sum(), rel=0.02)


def dithered(scene, count, rng):
    """The middle of a scene, and frames of it that are shifted and halved."""
    views = [
        cb.operators.Shift(shift, scene.shape)(scene)[8:-8, 8:-8] for shift in (0, *rng.uniform(-3, 3, (count, 2)))
    ]
    return views[0], np.array([cb.operators.Downsampling(2, view.shape)(view) for view in views])


@pytest.mark.parametrize(("count", "sigma"), [(3, 2), (11, 8)])
def test_the_finer_grid_s_intervals_cover_what_they_state(photo, rng, count, sigma):
    truth, frames = dithered(photo[20:148, 50:178], count, rng)
    found = cb.stack(rng.normal(frames, sigma), factor=2, uncertainty=True)
    assert np.mean(abs(found.image - truth) < 1.645 * found.std) == pytest.approx(0.9, abs=0.05)


def test_deblurring_in_strong_noise_leaves_flat_ground_flat(rng):
    truth = np.where(np.arange(96) < 24, 40.0, 160.0) * np.ones((96, 1))
    noisy = rng.normal(ndimage.gaussian_filter(truth, 1.5), 50)
    ground = cb.deconvolve(noisy, "gaussian:1.5", 50, exact_psf=True).image[8:-8, 40:-8]
    assert rms(np.diff(ground)) < 0.04 * 50


def test_enlarging_removes_faint_noise_unasked(photo, rng):
    truth = photo[20:140, 50:170]
    small = rng.normal(cb.operators.Downsampling(2, truth.shape)(truth), 7)
    assert psnr(cb.super_resolve(small, 2), truth) > psnr(cb.super_resolve(small, 2, 0.0), truth) + 0.5


def test_bright_stars_do_not_make_the_sky_s_noise_pass_for_texture(rng):
    truth = 100 + stars(128, rng.uniform(8, 56, (6, 2)), 5, 1e5)
    small = rng.poisson(cb.operators.Downsampling(2, truth.shape)(truth))
    assert cb.super_resolve(small, 2).image[80:, 80:].std() < 0.3 * 100**0.5
