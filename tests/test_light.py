"""Deconvolving what emits light: volumes, stars on a galaxy, and raw mosaics."""

import numpy as np
import pytest
from astropy.io import fits
from conftest import dng, rms, stars
from scipy import ndimage, signal
from skimage import restoration

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.core import tiling
from clearbayes.observation import named_psf

SHAPE = 18, 48, 48
WIDEFIELD = cb.psf.Widefield(1.2, 0.52, 1.33).kernel((0.25, 0.1, 0.1), (17, 31, 31))


def cell(shape=SHAPE):
    """A nucleus in a membrane, and some spots."""
    radii = np.linalg.norm((np.indices(shape).T - np.array(shape) / 2) * (2.5, 1, 1), axis=-1).T
    scene = np.clip(8 - radii, 0, 1) + np.exp(-((radii - 14) ** 2) / 2)
    scene[[4, 9, 11], [8, 40, 9], [9, 38, 40]] = 12
    return ndimage.gaussian_filter(scene, 0.5)


def counts_of(truth, psf, rng):
    """With 2 photons of background."""
    return truth + 2, rng.poisson(signal.fftconvolve(truth, psf, "same") + 2).astype(np.float32)


@pytest.mark.parametrize(("psf", "photons"), [(WIDEFIELD, 300), (named_psf("gaussian:1.5,1.3,1.3"), 40)])
def test_a_volume_beats_richardson_lucy_at_its_best(rng, psf, photons):
    truth, counts = counts_of(photons * cell(), psf, rng)
    found = cb.deconvolve(counts, psf, uncertainty=True)
    peers = (restoration.richardson_lucy(counts, psf.astype(np.float32), count, clip=False) for count in (5, 12, 30))
    assert rms(found, truth) < min(rms(peer, truth) for peer in peers)
    assert found.image.min() >= 0 and found.details.converged
    assert found.image.sum() == pytest.approx(truth.sum(), rel=0.05)
    assert np.mean(abs(found.image - truth) < 1.645 * found.std) > 0.8 and rms(found.std) < 3 * rms(found, truth)


def test_a_psf_that_is_too_wide_invents_no_second_membrane(rng):
    truth, counts = counts_of(500 * cell(), named_psf("gaussian:1,1,1"), rng)
    found = cb.deconvolve(counts, "gaussian:2,0.8,0.8", exact_psf=True)
    assert rms(found, truth) < rms(counts, truth)
    assert "sharpened less" in str(found.notes)


def test_a_volume_keeps_its_units_and_gaps_in_any_tiling(monkeypatch, rng):
    psf = named_psf("gaussian:1,1.2,1.2")
    seen = rng.normal(signal.fftconvolve(np.tile(100 * cell((12, 48, 48)), 4), psf, "same"), 3)
    gaps = rng.random(seen.shape) < 0.03
    whole = cb.deconvolve(np.where(gaps, 1e9, seen), psf, 3, mask=gaps).image
    np.testing.assert_array_equal(np.isnan(whole), gaps)
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 25_000)
    tiled = cb.deconvolve(1e-9 * seen - 1e-6, psf, 3e-9, mask=gaps).image * 1e9 + 1e3
    assert 0 < rms(tiled[~gaps], whole[~gaps]) < 1


def test_a_volume_with_no_background_keeps_its_dark_detail(rng):
    truth = -500 + 2000 * ndimage.gaussian_filter(rng.normal(size=(16, 40, 40)), 1.2)
    seen = rng.normal(ndimage.gaussian_filter(truth, 1), 3)
    assert rms(cb.deconvolve(seen, "gaussian:1,1,1", 3), truth) < 0.5 * rms(seen, truth)


@pytest.mark.parametrize("fwhm", [3.5, 4.7])
def test_a_resolved_source_is_not_hollowed(rng, fwhm):
    truth = 100 + stars(64, [(32, 32)], fwhm, 5e4) + stars(64, [(10, 12), (50, 54)], 1, 3e4)
    found = cb.deconvolve(rng.poisson(ndimage.gaussian_filter(truth, 1.5)), "gaussian:1.5").image
    assert found[32, 32] == pytest.approx(truth[32, 32], rel=0.15)


def test_stars_in_colours_with_shared_noise_have_no_moat(rng):
    grey = rng.normal(100 + stars(64, [(30.3, 33.5)], 3.53, 1e6), 3)
    found = cb.deconvolve(rng.normal(np.dstack([grey] * 3), 1), "gaussian:1.5")
    assert found.image.min() > 94


@pytest.mark.parametrize("kind", ["exact", "saturated", "too wide", "saturated and too wide", "a prior"])
def test_a_star_on_a_galaxy_has_no_moat(rng, kind):
    rows, columns = np.ogrid[:96, :96]
    galaxy, places = (
        200 + 1500 * np.exp(-np.hypot(np.hypot(rows - 50, columns - 40), 8) / 25),
        [(30.3, 60.4), (70, 55.5)],
    )
    mean = ndimage.gaussian_filter(galaxy, 1.5) + stars(96, places[:1], 3.53, 1e6) + stars(96, places[1:], 3.53, 1e5)
    counts = np.minimum(rng.poisson(mean), 25_000 if "saturated" in kind else np.inf)
    psf, prior = f"gaussian:{1.5 * 1.07 if 'too wide' in kind else 1.5}", "wiener" if kind == "a prior" else None
    found = cb.deconvolve(counts, psf, prior=prior).image
    for (row, column), flux in zip(places, (1e6, 1e5), strict=True):
        near = np.hypot(rows - row, columns - column) < 10
        assert ((found - galaxy) / galaxy**0.5)[near].min() > (-4 if prior else -2)
        assert (found - galaxy)[near].sum() == pytest.approx(flux, rel=0.02)
        assert found[near].max() > flux / 5


@pytest.mark.parametrize("form", ["fits", "dng"])
def test_a_raw_mosaic_is_deblurred(tmp_path, colour_photo, rng, form):
    scene, sites = 500 + 20.0 * colour_photo[:80, :80], np.tile([[0, 1], [1, 2]], (40, 40))[..., None]
    sharp, blurred = (
        np.take_along_axis(image, sites, 2)[..., 0] for image in (scene, ndimage.gaussian_filter(scene, (1.5, 1.5, 0)))
    )
    raw, name = rng.normal(blurred, 15).round().astype(np.uint16), tmp_path / f"raw.{form}"
    dng(name, raw) if form == "dng" else fits.writeto(name, raw, fits.Header({"BAYERPAT": "RGGB"}))
    assert rms(cb.deconvolve(cb.read(name), "gaussian:1.5", method="richardson-lucy"), sharp) < rms(raw, sharp)
    assert rms(cb.deconvolve(cb.read(name), "gaussian:1.5", preset="fast"), sharp) < 0.8 * rms(raw, sharp)
    assert (
        main(["deconvolve", str(name), "--psf", "gaussian:1.5", "--method", "wiener", "-o", f"{tmp_path}/o.fits"]) == 0
    )
    assert fits.getval(tmp_path / "o.fits", "BAYERPAT") == "RGGB"


def test_stars_in_a_mosaic_give_the_psf(tmp_path, rng):
    sky = 100 + stars(160, rng.uniform(15, 145, (12, 2)), 4, 1e5) * np.tile([[0.6, 1], [1, 0.4]], (80, 80))
    fits.writeto(tmp_path / "raw.fits", rng.poisson(sky).astype(np.int32), fits.Header({"BAYERPAT": "RGGB"}))
    found = cb.deconvolve(cb.read(tmp_path / "raw.fits"), "stars")
    assert found.details.psf.max() == pytest.approx(stars(21, [(10, 10)], 4, 1).max(), rel=0.1)
    assert found.image.max() > 2 * sky.max() and found.image.min() > 80


def galaxy_with_stars():
    """Sharp, and as seen through a Gaussian of sigma 1.3."""
    sharp = 200 + 600 * np.exp(-np.hypot(*np.ogrid[-64:64, -64:64]) / 25)
    sharp[[20, 100, 30], [25, 40, 105]] += 1e5
    return sharp, ndimage.gaussian_filter(sharp, 1.3)


def test_defects_are_not_sharpened_into_rings(rng):
    sharp, blurred = galaxy_with_stars()
    seen = rng.normal(blurred, 3)
    seen[70, 80:90], seen[50, 50] = 10, seen[50, 50] + 500
    found = cb.deconvolve(seen, "gaussian:1.3", noise=3, exact_psf=True)
    error = found.image - sharp
    assert found.details.converged and error[50, 50] == pytest.approx(500, abs=20)
    error[50, 50] = 0
    assert abs(error[66:75, 76:94]).max() < 10 and abs(error[46:55, 46:55]).max() < 10


def test_resampled_noise_is_not_sharpened_into_grain(rng):
    sharp, blurred = galaxy_with_stars()
    noise = ndimage.gaussian_filter(rng.normal(size=sharp.shape), 0.6)
    found = cb.deconvolve(blurred + 6 * noise / noise.std(), "gaussian:1.3", exact_psf=True)
    assert found.details.converged and rms((found.image - sharp)[40:90, 70:120]) < 6
