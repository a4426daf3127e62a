"""Stacking: efficiency, registration, calibration, error maps and memory."""

import tracemalloc

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from conftest import rms, stars
from scipy import ndimage
from skimage import data

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.stacking import storage

INNER = np.s_[16:-16, 16:-16]


@pytest.fixture(scope="module")
def scene():
    return ndimage.gaussian_filter(data.camera()[:400, 50:450].astype(float), 0.8)


def view(scene, shift=(0, 0), degrees=0, scale=1, flow=0, side=160):
    """What a frame holds if the scene moved so."""
    places = np.add.outer(1j * np.arange(side), np.arange(side)) - (side - 1) / 2 * (1 + 1j)
    source = (places - complex(*shift[::-1]) - flow) / (scale * np.exp(1j * np.radians(degrees))) + 199.5 * (1 + 1j)
    return ndimage.map_coordinates(scene, [source.imag, source.real], order=5)


def coverage(found, clean, part=...):
    return np.mean((abs(found.image - clean) < 1.96 * found.std)[part])


def test_auto_keeps_the_mean_s_efficiency_and_shrugs_off_outliers(scene, rng):
    clean = view(scene)
    frames = rng.normal(clean, 10, (16, 160, 160))
    found, least = cb.stack(frames), rms(frames.mean(axis=0), clean)
    assert (least / rms(found, clean)) ** 2 > 0.97
    assert found.noise.sigma == pytest.approx(10, rel=0.03)
    assert not found.details.shifts.any()
    frames += (rng.random(frames.shape) < 0.05) * rng.uniform(60, 3000, frames.shape)
    found = cb.stack(frames)
    assert rms(found, clean) < 1.1 * least
    assert found.details.count.mean() == pytest.approx(16 * 0.95, abs=0.1)
    assert 0.93 < coverage(found, clean) < 0.97


@pytest.mark.parametrize("noise", [None, 10])
def test_shifts_to_a_twentieth_of_a_pixel_and_honest_errors(scene, rng, noise):
    shifts = np.vstack([[0, 0], rng.uniform(-12, 12, (8, 2))])
    found = cb.stack([rng.normal(view(scene, shift), 10) for shift in shifts], noise)
    assert rms(found.details.shifts, shifts) < 0.03
    assert 0.93 < coverage(found, view(scene)) < 0.97


@pytest.mark.parametrize("step", [0.1, 0.5])
def test_tiny_frames_are_aligned_too(scene, rng, step):
    shifts = np.outer(np.arange(6), [0.3 * step, step])
    found = cb.stack([rng.normal(view(scene, shift, side=36), 1) for shift in shifts])
    assert abs(found.details.shifts - shifts).max() < 0.15


@pytest.mark.parametrize(("degrees", "scale"), [(0.5, 1), (4, 1.02), (37, 1), (180, 1), (-20, 1.15)])
def test_rotation_and_scale(scene, rng, degrees, scale):
    found = cb.stack([rng.normal(view(scene, *motion), 8) for motion in ((), ((3.3, -5.6), degrees, scale))])
    report = found.details.frames[1]
    assert report.shift == pytest.approx((3.3, -5.6), abs=0.06)
    assert report.scale * np.exp(1j * np.radians(report.rotation)) == pytest.approx(
        scale * np.exp(1j * np.radians(degrees)), abs=1e-3
    )


def test_local_motion(scene, rng):
    y, x = np.mgrid[:256, :256] / 256
    flows = [turn * (2 * np.sin(4 * y) + 2j * np.cos(5 * x)) for turn in (0, 1, -1, 1j, -1j)]
    found = cb.stack([rng.normal(view(scene, flow=flow, side=256), 5) for flow in flows])
    assert rms(found.image[INNER], view(scene, side=256)[INNER]) < 2.8


def test_stars_are_followed_and_hot_pixels_are_not(rng):
    places, hot = rng.uniform(10, 150, (14, 2)), (rng.random((160, 160)) < 0.01) * rng.uniform(30, 3000, (160, 160))
    shifts = np.outer(range(8), [0.9, 1.3])
    clean = [100 + stars(160, places + shift, 2.5, 900) for shift in shifts]
    found = cb.stack([rng.normal(frame, 5) + hot for frame in clean])
    assert abs(found.details.shifts - shifts).max() < 0.1
    assert rms(found.image[INNER], clean[0][INNER]) < 1.9
    assert abs(found.image - clean[0])[INNER].max() < 12
    assert np.isfinite(found.image).all()


def test_bright_stars_get_no_dark_rings(rng):
    places, shifts = rng.uniform(20, 140, (10, 2)), np.vstack([[0, 0], rng.uniform(-2, 2, (6, 2))])
    frames = [rng.normal(100 + np.minimum(stars(160, places + shift, 2, 2e5), 4000), 2) for shift in shifts]
    assert cb.stack(frames).image.min() > 88


def test_featureless_frames_stay_and_strangers_go(scene, rng):
    noise = rng.normal(50, 5, (6, 100, 100))
    np.testing.assert_array_equal(cb.stack(noise, method="median").image, np.median(noise, axis=0))
    frames = rng.normal(view(scene), 5, (5, 160, 160))
    frames[3] = data.astronaut()[100:260, 100:260, 0]
    found = cb.stack(frames)
    assert [frame.used for frame in found.details.frames] == [True, True, True, False, True]
    assert "left out frame 3" in " ".join(found.notes)
    assert not cb.stack([data.camera()[:200, :200], data.astronaut()[:200, :200, 0]]).details.frames[1].used


def test_exposure_background_and_noise_set_the_weights(scene, rng):
    clean = view(scene)
    gains = np.array([1, 2, 0.5, 1, 1, 1])
    offsets = [0, -20, 5, 30, 0, 0]
    sigmas = np.array([4, 4, 4, 4, 16, 4])
    found = cb.stack(
        [
            rng.normal(*parts)
            for parts in zip(gains[:, None, None] * clean + np.reshape(offsets, (6, 1, 1)), sigmas, strict=True)
        ]
    )
    precisions = (gains / sigmas) ** 2
    np.testing.assert_allclose([frame.gain for frame in found.details.frames], gains, rtol=0.01)
    np.testing.assert_allclose(
        [frame.weight for frame in found.details.frames], precisions / precisions.sum(), atol=0.05
    )
    assert rms(found, clean) < 1.1 * precisions.sum() ** -0.5
    assert 0.92 < coverage(found, clean) < 0.97


@pytest.mark.parametrize("law", [cb.noise.PoissonGaussian(40), cb.noise.Gamma(1)])
@pytest.mark.parametrize("known", [True, False])
def test_skewed_noise_is_not_cut(scene, law, known):
    clean = view(scene)
    found = cb.stack(law.sample(np.broadcast_to(clean, (16, 160, 160)), rng=0), law if known else None)
    assert found.image.mean() == pytest.approx(clean.mean(), rel=0.01)


def test_dark_and_flat(scene, rng):
    clean, dark, flat = view(scene), rng.uniform(80, 120, (160, 160)), np.tile(np.linspace(0.5, 1.5, 160), (160, 1))
    found = cb.stack(rng.normal(clean * flat + dark, 6, (9, 160, 160)), dark=dark, flat=7 * flat)
    assert all(0.93 < coverage(found, clean, half) < 0.97 for half in (np.s_[:, :50], np.s_[:, -50:]))


def test_a_mosaic_s_planes_stay_apart(scene, rng):
    colours = np.tile([[1, 0.5], [0.5, 0.1]], (80, 80))
    frames = [
        cb.Image(rng.normal(view(scene, shift) * colours, 2), "YX", {"mosaic": (2, 2)})
        for shift in ((0, 0), (1, 3), (-2.4, 1))
    ]
    found = cb.stack(frames)
    np.testing.assert_allclose(found.details.shifts, [(0, 0), (1, 3), (-2.4, 1)], atol=0.15)
    assert rms(found.image[INNER], (view(scene) * colours)[INNER]) < 3


@pytest.mark.parametrize("method", ["auto", "mean", "median", "trimmed", "moments", "mle"])
def test_errors_halve_with_four_times_the_frames_and_masks_hide_all(clean, rng, method):
    frames = rng.normal(clean, 0.05, (16, 64, 64))
    few, many = (cb.stack(frames[:count], method=method, align=False) for count in (4, 16))
    assert many.std.mean() / few.std.mean() == pytest.approx(0.5, abs=0.07)
    assert 0.93 < coverage(many, clean) < 0.97
    mask = rng.random(frames.shape) < 0.1
    hidden = [cb.stack(np.ma.array(np.where(mask, value, frames), mask=mask), method=method) for value in (0, 1e9)]
    np.testing.assert_array_equal(hidden[0].image, hidden[1].image)
    np.testing.assert_array_equal(
        cb.stack(np.ones((2, 64, 64)), mask=mask[:2] & [[[True]], [[False]]], method=method).image, 1
    )


@pytest.mark.parametrize("law", [cb.noise.Cauchy(5), cb.noise.Laplace(5), cb.noise.Impulse(0.4)])
def test_the_mle_finds_its_own_law(clean, law):
    frames = law.sample(np.broadcast_to((255 * clean).round(), (15, 64, 64)), rng=0)
    found = cb.stack(frames, method="mle", align=False)
    assert type(found.noise) is type(law)
    assert rms(found, law.mle(frames)) < 0.2


@pytest.mark.parametrize("colour", [False, True])
def test_denoising_follows(scene, rng, colour):
    tint = [1, 0.8, 0.6] if colour else 1
    clean = [
        view(scene, shift)[(..., None) if colour else ...] * tint
        for shift in ((0, 0), (1.5, 2.5), (3.4, 0.5), (-1.6, 1))
    ]
    frames = rng.normal(clean, 20)
    assert rms(cb.stack(frames, denoise=True), clean[0]) < 0.5 * rms(cb.stack(frames), clean[0])


def test_memory_is_flat_and_spilling_changes_nothing(monkeypatch):
    class Lazy(list):
        def __getitem__(self, index):
            return np.random.default_rng(index).normal(size=(400, 400)).astype("f4")

    expected, peaks = cb.stack(Lazy(range(20)), align=False).image, []
    monkeypatch.setattr(storage, "BUDGET", 0)
    for count in (200, 20):
        tracemalloc.start()
        found = cb.stack(Lazy(range(count)), align=False, workers=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] - peaks[1] < 180 * 400 * 400 * 4 / 5
    np.testing.assert_array_equal(found.image, expected)


@pytest.mark.parametrize(("shape", "axes"), [((40, 50), "YX"), ((40, 50, 3), "YXS"), ((2, 40, 50), "CYX")])
def test_frames_read_in_place_give_the_same_as_copied_ones(rng, shape, axes):
    frames = rng.integers(60000, size=(5, *shape), dtype="u2")
    for given in (frames, list(frames), np.ma.array(frames)):
        found = cb.stack(given, method="median", align=False, axes=axes)
        np.testing.assert_array_equal(found.image, np.median(frames, axis=0))


def test_small_shifts_count_once_the_scene_moves(scene, rng):
    shifts = np.array([[0, 0], [0.1, -0.1], [-0.1, 0.1], [0.1, 0.1], [-0.1, -0.1], [3, 2]])
    found = cb.stack([rng.normal(view(scene, shift), 15) for shift in shifts])
    assert rms(found.details.shifts, shifts) < 0.05


def test_a_video_s_slow_errors_are_neither_outliers_nor_good_luck(scene, rng):
    errors = ndimage.uniform_filter1d(rng.normal(size=(40, 160, 160)), 8, axis=0, mode="wrap") * 8**0.5
    errors[7] = errors[6]
    found = cb.stack(view(scene) + 10 * errors)
    assert found.noise.sigma == pytest.approx(10, rel=0.05)
    assert max(frame.weight for frame in found.details.frames) < 1.3 / 40
    assert np.mean([frame.rejected for frame in found.details.frames]) < 0.002


def coarse_frames(scene, rng, degrees=0):
    views = [view(scene, shift, degrees * shift[0]) for shift in ((0, 0), *rng.uniform(-3, 3, (9, 2)))]
    return views[0], rng.normal(np.reshape(views, (10, 80, 2, 80, 2)).mean(axis=(2, 4)), 1)


def test_a_finer_grid_in_tiles_agrees_with_the_whole(scene, rng, monkeypatch):
    clean, frames = coarse_frames(scene, rng, degrees=2)
    whole = cb.stack(frames, factor=2, preset="fast")
    monkeypatch.setattr("clearbayes.core.tiling.TILE_SAMPLES", 64**2)
    assert 0 < rms(cb.stack(frames, factor=2, preset="fast"), whole.image) < 0.4 * rms(whole, clean)


def test_missing_values_do_not_spread_on_a_finer_grid(scene, rng):
    clean, frames = coarse_frames(scene, rng)
    frames[2, 40, 40:43], frames[0, 9, 9] = [np.inf, -np.inf, np.nan], np.nan
    assert abs(cb.stack(frames, factor=2, preset="fast").image - clean)[8:-8, 8:-8].max() < 25


def test_changing_light_draws_no_stripes_on_a_finer_grid(scene, rng):
    clean, frames = coarse_frames(scene, rng)
    light = np.append(0, rng.normal(0, 8, 9))[:, None, None] * stars(80, [(66, 12)], 14, 222)
    errors = [(cb.stack(given, factor=2).image - clean)[116:148, 8:40] for given in (frames, frames + light)]
    steady, changing = (rms(error, ndimage.uniform_filter(error, 3)) for error in errors)
    assert changing < 1.5 * steady


def test_awkward_input(noisy):
    np.testing.assert_array_equal(cb.stack([noisy]).image, noisy)
    assert cb.stack([noisy]).std.mean() == pytest.approx(0.05, rel=0.1)
    for frames, noise, cause in (
        ([noisy, noisy[1:]], None, "frame 1 has the shape"),
        ([], None, "no frames"),
        ([noisy, -noisy], cb.noise.Poisson(), "negative"),
    ):
        with pytest.raises(cb.InputError, match=cause):
            cb.stack(frames, noise)


def test_the_command(tmp_path, scene, rng):
    frames = rng.normal(view(scene), 4, (4, 160, 160)).round().clip(0, 255)
    (tmp_path / "burst").mkdir()
    for index, frame in enumerate(frames):
        cb.write(tmp_path / "burst" / f"{index}.png", frame.astype("u1"))
        cb.write(tmp_path / f"{index}.fits", frame.astype("u2"))
    tifffile.imwrite(
        tmp_path / "pages.ome.tif", frames.astype("u2"), photometric="minisblack", metadata={"axes": "TYX"}
    )
    for inputs in (["burst"], ["pages.ome.tif"], ["0.fits", "1.fits", "2.fits", "3.fits"]):
        assert main(["stack", *(str(tmp_path / name) for name in inputs), "--method", "mean", "--uncertainty"]) == 0
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "burst_stacked.tif"), (257 * frames.mean(axis=0)).round().astype("u2"), strict=True
    )
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "pages_stacked.ome.tif"), frames.mean(axis=0))
    np.testing.assert_array_equal(fits.getdata(tmp_path / "0_stacked.fits"), frames.mean(axis=0))
    assert fits.getdata(tmp_path / "0_stacked.fits", "STD").mean() == pytest.approx(2, rel=0.05)
