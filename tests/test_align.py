"""Motion correction, against frames that were moved by known amounts."""

import dask.array
import numpy as np
import pytest
import tifffile
from conftest import rms
from scipy import ndimage

import clearbayes as cb
from clearbayes.cli import main


def moved(photo, shifts, side=80):
    return np.array([ndimage.shift(photo[30:150, 70:190], shift)[20:, 20:][:side, :side] for shift in shifts])


@pytest.fixture
def shifts(rng):
    return np.vstack([(0, 0), rng.uniform(-5, 5, (7, 2))])


def test_frames_come_back_onto_the_first(photo, shifts):
    frames = moved(ndimage.gaussian_filter(photo, 1), shifts)
    found = cb.align(frames)
    np.testing.assert_allclose(found.details.shifts, shifts, atol=0.05)
    np.testing.assert_array_equal(found.image[0], frames[0])
    assert rms(found.image[:, 8:-8, 8:-8], frames[0, 8:-8, 8:-8]) < 0.5
    for frame, (down, right) in zip(found.image, shifts, strict=True):
        assert np.isfinite(frame).sum() == pytest.approx((80 - abs(down)) * (80 - abs(right)), abs=85)


def test_a_long_faint_movie(photo, rng):
    shifts = np.linspace(0, (3, -4), 300) + rng.normal(0, 1, (300, 2))
    counts = rng.poisson(moved(photo, shifts, 64).clip(0) / 60)
    errors = cb.align(counts).details.shifts - shifts
    assert rms(errors - errors.mean(axis=0)) < 0.25


def test_a_still_series_is_untouched(photo, rng):
    frames = rng.normal(photo[40:104, 80:144], 20, (10, 64, 64))
    found = cb.align(frames)
    np.testing.assert_array_equal(found.image, frames)
    assert "found no motion" in found.notes


def test_rotation_is_corrected_unless_only_shifts_are_asked_for(photo, rng):
    angles = np.array([0, 2, -3, 5])
    frames = [rng.normal(ndimage.rotate(photo[:160, 50:210], -at, reshape=False)[32:-32, 32:-32], 3) for at in angles]
    np.testing.assert_allclose(cb.align(frames).details.rotations, angles, atol=0.1)
    assert not cb.align(frames, motion="shift").details.rotations.any()


def test_channels_and_slices_move_together_also_in_dask(photo, shifts, rng):
    series = rng.normal(moved(photo, shifts)[:, None, None] * [[[[1]], [[0]]]], 5, (8, 3, 2, 80, 80))
    found = cb.align(series, axes="TZCYX")
    np.testing.assert_allclose(found.details.shifts, shifts, atol=0.1)
    np.testing.assert_array_equal(np.isnan(found.image[:, 2, 1]), np.isnan(found.image[:, 0, 0]))
    np.testing.assert_array_equal(cb.align(dask.array.from_array(series), axes="TZCYX").image.compute(), found.image)


def test_the_command_writes_the_series_and_its_shifts(photo, shifts, rng, tmp_path):
    frames = rng.normal(moved(photo, shifts) + 100, 5).astype("u2")
    tifffile.imwrite(tmp_path / "movie.tif", frames, imagej=True, metadata={"axes": "TYX"})
    assert main(["align", str(tmp_path / "movie.tif")]) == 0
    written = cb.read(tmp_path / "movie_aligned.tif")
    assert written.axes == "TYX"
    np.testing.assert_array_equal(written.data, cb.align(frames).image)
    table = np.loadtxt(tmp_path / "movie_aligned_shifts.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table[:, 1:3], shifts, atol=0.1)
    assert main(["align", str(tmp_path / "movie.tif")]) == 2


@pytest.mark.parametrize(
    ("frames", "options", "cause"),
    [
        (np.zeros((9, 9)), {}, "no series"),
        (np.zeros((3, 9, 9)), {"axes": "NYX"}, "no series"),
        ([np.zeros((9, 9)), np.zeros((9, 8))], {}, "must agree"),
        (np.zeros((3, 9, 9)), {"motion": "affine"}, "shift, rigid, flexible"),
    ],
)
def test_bad_input_names_its_cause(frames, options, cause):
    with pytest.raises(cb.InputError, match=cause):
        cb.align(frames, **options)


@pytest.mark.parametrize("side", [600, 1000])
def test_large_frames_of_small_spots(rng, side):
    spots, shifts = np.zeros((side, side)), np.vstack([(0, 0), rng.uniform(-6, 6, (4, 2))])
    spots.flat[rng.integers(spots.size, size=200)] = rng.uniform(500, 3000, 200)
    spectrum = ndimage.fourier_gaussian(np.fft.rfft2(spots), 1, side)
    frames = [np.fft.irfft2(ndimage.fourier_shift(spectrum, shift, side)) for shift in shifts]
    found = cb.align(rng.normal(frames, 5).astype("f4"), axes="TYX")
    np.testing.assert_allclose(found.details.shifts, shifts, atol=0.06)
