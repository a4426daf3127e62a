"""Radar: featureless ground stays featureless, targets keep their strength, and a folder of dates is one series."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from conftest import rms
from scipy import ndimage

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.noise import Gamma


def decibels(intensity):
    return 10 * np.log10(intensity)


@pytest.fixture
def ground(rng):
    """Two polarisations of a scene whose texture one date cannot tell from speckle."""
    texture = rng.gamma(5, 1 / 5, (64, 64)) * np.repeat([1, 3], 32)
    return np.multiply.outer([0.1, 0.02], texture)


def geotiff(path, bands, names, nodata=None, **tags):
    grid = {"crs": "EPSG:32610", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6), "width": 64, "height": 64}
    with rasterio.open(path, "w", driver="GTiff", count=len(bands), dtype="float32", nodata=nodata, **grid) as file:
        file.write(bands.astype("f4"))
        file.descriptions = names
        file.update_tags(**tags)


def test_the_nulls_of_oversampled_speckle_leave_no_specks(rng):
    field = ndimage.gaussian_filter(rng.normal(size=(2, 256, 256)), (0, 0.55, 0.55), mode="wrap")
    intensity = np.sum(field**2, axis=0)
    error = decibels(cb.denoise(intensity / intensity.mean()).image)
    assert abs(error).max() < 3


def test_a_ship_on_one_date_keeps_its_strength(ground, rng):
    noisy, dates, places = rng.gamma(8, ground / 8, (12, *ground.shape)), np.arange(1, 9), np.arange(8, 56, 6)
    around = np.maximum(ground, ndimage.median_filter(ground, (1, 3, 3)))
    noisy[dates, :, places, places] = 10**0.6 * around[:, places, places].T
    found = cb.denoise(noisy, Gamma(8), axes="TCYX").image
    np.testing.assert_allclose(found[dates, :, places, places], noisy[dates, :, places, places], rtol=1e-6)
    assert abs(decibels(found[dates + 1, :, places, places] / ground[:, places, places].T).mean()) < 0.5
    assert np.mean(found == noisy) < 1e-3


@pytest.mark.parametrize("scale", ["intensity", "amplitude", "decibels"])
def test_looks_are_measured_between_dates_on_a_named_scale(ground, rng, scale):
    noisy = Gamma(6, scale == "amplitude", scale == "decibels").from_linear(rng.gamma(6, ground[0] / 6, (8, 64, 64)))
    assert cb.estimate_noise(noisy, radar=scale, axes="TYX").inliers.looks == pytest.approx(6, rel=0.07)


def test_a_folder_of_dates_is_restored_together_and_written_date_by_date(ground, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dates").mkdir()
    noisy = rng.gamma(6, ground / 6, (10, *ground.shape))
    noisy[3, :, :5, :5] = -9
    for at, date in enumerate(noisy):
        geotiff(f"dates/{at}.tif", date, ("VV", "VH"), -9 if at == 3 else None, DAY=at)
    assert main(["denoise", "dates", "--series", "--uncertainty", "-o", "clean"]) == 0
    whole = cb.denoise([cb.read(f"dates/{at}.tif") for at in range(10)])
    for at in 0, 3, 9:
        with rasterio.open(f"clean/{at}.tif") as file:
            found = file.read(masked=True)
            assert (file.tags()["DAY"], file.descriptions, file.res) == (str(at), ("VV", "VH"), (30, 30))
        assert found.mask.sum() == 50 * (at == 3)
        np.testing.assert_allclose(found.filled(np.nan), np.moveaxis(whole.image[at], -1, 0), rtol=1e-6)
        assert rms(decibels(found.filled(np.nan) / ground)[:, 5:]) < 0.75  # one date alone gives 1.5
    assert Path("clean/9_std.tif").exists()


def test_the_bands_of_one_file_may_be_its_dates(ground, rng, tmp_path, capsys):
    names = tuple(f"day {at}" for at in range(10))
    geotiff(tmp_path / "a.tif", rng.gamma(6, ground[0] / 6, (10, 64, 64)), names)
    assert main(["denoise", str(tmp_path / "a.tif"), "--series"]) == 0
    with rasterio.open(tmp_path / "a_denoised.tif") as file:
        assert file.descriptions == names and rms(decibels(file.read() / ground[0])) < 0.75
    geotiff(tmp_path / "b.tif", ground[:1], ("VV",))
    assert main(["denoise", str(tmp_path / "b.tif"), "--series"]) == 2
    assert "several files" in capsys.readouterr().err


def test_two_bands_may_be_real_and_imaginary(rng, tmp_path, capsys):
    parts = rng.normal(0, 30, (2, 64, 64)).round()
    parts[:, :4] = 0
    geotiff(tmp_path / "a.tif", parts, ("i_VV", "q_VV"), 0)
    assert main(["denoise", str(tmp_path / "a.tif"), "--iq"]) == 0
    with rasterio.open(tmp_path / "a_denoised.tif") as file:
        (found,) = file.read(masked=True)
    assert np.array_equal(found.mask, ~parts.any(axis=0))
    assert found.mean() == pytest.approx(1800, rel=0.05) and found.std() < 200
    assert main(["denoise", str(tmp_path / "a_denoised.tif"), "--iq"]) == 2
    assert "two bands" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(96, 96), (6, 96, 96)])
def test_zeros_around_the_swath_stay_and_do_not_darken_its_edge(rng, shape):
    rows, columns = np.indices(shape)[-2:]
    inside, clean = columns - 20 - rows // 5, np.where(columns < 64, 1, 5)
    noisy = np.where(inside < 0, 0, rng.gamma(4, clean / 4))
    found = cb.denoise(noisy, Gamma(4), axes="TYX"[-len(shape) :], uncertainty=True)
    assert not found.image[inside < 0].any() and not found.std[inside < 0].any()
    assert found.image[inside == 0].mean() == pytest.approx(1, abs=0.05)


def test_smooth_ground_gains_from_all_dates(rng):
    clean = np.exp(12 * ndimage.gaussian_filter(rng.normal(size=(128, 128)), 4))
    noisy = rng.gamma(4, clean / 4, (8, 128, 128))
    best = rms(decibels(cb.denoise(noisy.mean(axis=0), Gamma(32)).image / clean))
    assert rms(decibels(cb.denoise(noisy, axes="TYX").image / clean)) < 1.25 * best
