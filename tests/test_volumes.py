"""Faint signal in volumes and movies: spots that no single plane shows, scarce photons, and missing pixels."""

import numpy as np
import pytest
from conftest import rms
from scipy import ndimage

import clearbayes as cb
from clearbayes.estimators.emission.leftover import return_leftover
from clearbayes.estimators.emission.spots import Spots
from clearbayes.estimators.emission.volume_filter import VolumeNoise
from clearbayes.noise.field import NoiseField

UNIT = VolumeNoise(cb.noise.Gaussian(1.0), NoiseField())


def spots(rng, depth=1.5, width=1.3):
    """A volume with 25 Gaussian spots of height 1."""
    places = np.column_stack([rng.uniform(5, 11, 25), np.argwhere(np.ones((5, 5))) * 18 + rng.uniform(9, 15, (25, 2))])
    z, y, x = (
        np.exp(-0.5 * ((np.arange(side) - at[:, None]) / sigma) ** 2)
        for side, at, sigma in zip((16, 96, 96), places.T, (depth, width, width), strict=True)
    )
    return np.einsum("nz,ny,nx->zyx", z, y, x)


@pytest.mark.parametrize(("height", "ground"), [(8, 10), (1.5, 0.1)])
def test_spots_that_no_plane_shows_keep_their_flux(rng, height, ground):
    light = height * spots(rng)
    counts, near = rng.poisson(ground + light), light > height / 10
    found = cb.denoise(counts, cb.noise.Poisson(), axes="ZYX", uncertainty=True)
    assert (found.image - ground)[near].sum() == pytest.approx((counts - ground)[near].sum(), rel=0.1)
    assert np.mean((abs(found.image - ground - light) < 1.645 * found.std)[light > height / 2]) > 0.7
    assert "flux of spots" in str(found.notes)


@pytest.mark.parametrize(("depth", "width"), [(1.0, 1.0), (2.5, 1.2), (1.2, 2.0)])
def test_the_shape_of_spots_is_measured(rng, depth, width):
    found = Spots().fit([rng.normal(4 * spots(rng, depth, width))], [UNIT])
    assert (found.depth, found.width) == pytest.approx((depth, width), rel=0.15)


@pytest.mark.parametrize("kind", ["noise", "understated noise", "texture", "hot pixels"])
def test_other_things_are_no_spots(rng, kind):
    volume = rng.normal(size=(16, 96, 96)) * (2 if kind == "understated noise" else 1)
    if kind == "texture":
        volume += 30 * ndimage.gaussian_filter(rng.normal(size=volume.shape), 1.5)
    if kind == "hot pixels":
        volume[:, 8::16, 8::16] += 20
    assert Spots().fit([volume], [UNIT]) is None


def test_only_signal_is_given_back(rng):
    noise, (left, found) = rng.normal(size=(32, 96, 96)), np.zeros((2, 32, 96, 96))
    return_leftover(noise, left, UNIT)
    assert rms(left) < 0.015
    waves = 0.2 * np.broadcast_to(np.sin(np.arange(96) / 5), noise.shape)
    return_leftover(noise + waves, found, UNIT)
    assert rms(found - waves) < 0.4 * rms(waves)


def test_a_tenth_of_a_photon_is_restored_nearly_as_well_as_by_the_best_blur(rng):
    clean = 0.25 * (ndimage.gaussian_filter(rng.normal(size=(24, 64, 64)), 5) > 0) + 0.02
    counts = rng.poisson(clean := ndimage.gaussian_filter(clean, 1.5))
    found = cb.denoise(counts, cb.noise.Poisson(), axes="ZYX").image
    best = min(rms(ndimage.gaussian_filter(counts * 1.0, sigma) - clean) for sigma in (1.5, 2, 3))
    assert rms(found - clean) < 1.25 * best
    assert found.mean() == pytest.approx(counts.mean(), rel=0.005)


def test_other_frames_stand_in_for_missing_pixels(photo, rng):
    clean = np.broadcast_to(photo[40:104, 80:144], (40, 64, 64))
    noisy, missing = rng.normal(clean, 20), rng.random(clean.shape) < 0.3
    whole, holed = (cb.denoise(noisy, 20, axes="TYX", mask=mask).image for mask in (None, missing))
    assert rms((holed - clean)[~missing]) < 1.35 * rms(whole - clean)


@pytest.mark.parametrize("task", ["denoise", "deconvolve"])
def test_an_offset_that_float32_rounds_down_has_an_error_map(rng, task):
    law = cb.noise.PoissonGaussian(2, 0, 46.6)
    noisy = law.sample(46.6 + 60 * spots(rng)[6:10, :48, :48], rng=rng).astype("f4")
    arguments = ("gaussian:1,1,1", law) if task == "deconvolve" else (law,)
    options = {"preset": "fast", "axes": "ZYX", "uncertainty": True}
    assert np.isfinite(getattr(cb, task)(noisy, *arguments, **options).std).all()


def test_deconvolving_keeps_the_flux_under_a_psf_that_is_too_wide(rng):
    counts = rng.poisson(0.2 + 80 * ndimage.gaussian_filter(spots(rng) ** 9, 0.3))
    found = cb.deconvolve(counts, "gaussian:1,0.9,0.9", cb.noise.Poisson(), axes="ZYX", exact_psf=True)
    assert found.image.sum() == pytest.approx(counts.sum(), rel=0.02)


def test_the_map_of_a_deconvolved_volume_holds_where_the_light_is(rng):
    shell = abs(np.linalg.norm(np.indices((20, 48, 48)).T - (10, 24, 24), axis=-1).T - 8)
    clean = 2 + 100 * np.exp(-(shell**2) / 2)
    counts = rng.poisson(ndimage.gaussian_filter(clean, (2, 1.5, 1.5)))
    found = cb.deconvolve(counts, "gaussian:2,1.5,1.5", axes="ZYX", uncertainty=True)
    assert np.mean((abs(found.image - clean) < 1.645 * found.std)[clean > 30]) > 0.8


@pytest.mark.parametrize("axes", ["TX", "TYX"])
def test_the_lines_of_a_line_scan_help_each_other(rng, axes):
    clean = 10 + 5 * np.sin(np.arange(96) / 4 + np.arange(128)[:, None] / 40)
    noisy = rng.normal(clean, 3)
    found = cb.denoise(noisy if axes == "TX" else noisy[:, None], 3, axes=axes).image
    assert rms(found.reshape(clean.shape), clean) < 0.6


def cell(shape, rng):
    """A ground of 5 to 25 photons that varies over some ten pixels."""
    return 15 + 10 * np.tanh(20 * ndimage.gaussian_filter(rng.normal(size=shape), 6))


@pytest.mark.parametrize("axes", ["ZYX", "TYX", "TZYX"])
def test_spots_in_a_cell_keep_their_flux(rng, axes):
    light = {
        "ZYX": lambda: 12 * spots(rng),
        "TYX": lambda: 18 * np.concatenate([spots(rng, 0.5), spots(rng, 0.5)]),  # flashes of about one frame
        "TZYX": lambda: 12 * np.array([spots(rng)[2:14, :56, :56] for _ in range(5)]),
    }[axes]()
    ground, near = cell(light.shape[-2:], rng), light > 1
    found = cb.denoise(rng.poisson(ground + light), cb.noise.Poisson(), axes=axes).image
    assert 0.8 < (found - ground)[near].sum() / light[near].sum() < 1.1


def test_the_dim_bands_of_a_cube_keep_their_mean(rng):
    beads = spots(rng, 9, 3)[8, :64, :64]
    counts = rng.poisson(np.geomspace(100, 1, 16)[:, None, None] * beads).astype("u1")
    found = cb.denoise(counts, axes="CYX")
    assert "along C" in str(found.notes)
    np.testing.assert_allclose(found.image.mean(axis=(1, 2)), counts.mean(axis=(1, 2)), rtol=0.05)


def test_what_is_given_back_to_a_movie_does_not_start_early(rng):
    flash, found = np.zeros((2, 64, 64, 64))
    flash[32:40, 24:40, 24:40] = 1
    return_leftover(rng.normal(flash), found, UNIT, causal=True)
    means = found[:, 26:38, 26:38].mean(axis=(1, 2))
    assert abs(means[26:32]).max() < 0.1 < 0.5 < means[34:40].mean()


def test_a_bright_bead_digs_no_moat_into_a_cell(rng):
    z, y, x = np.indices((16, 56, 56))
    clean = 2 + 100 * np.clip(8 - 8 * np.hypot((z - 8) / 12, np.hypot(y - 28, x - 28) / 26), 0, 1)
    bead = np.pad([[[3e5]]], ((8, 7), (28, 27), (28, 27)))
    counts = rng.poisson(ndimage.gaussian_filter(clean + bead, (1.5, 1.3, 1.3)))
    found = cb.deconvolve(counts, "gaussian:1.5,1.3,1.3", cb.noise.Poisson(), axes="ZYX").image
    assert found[8, 20:37, 20:37].min() > 60
    assert (found - clean)[5:12, 24:33, 24:33].sum() == pytest.approx(3e5, rel=0.03)


@pytest.mark.parametrize(("scale", "offset"), [(1e-25, 0), (1e22, 0), (1, 1e9)])
def test_spots_are_refitted_alike_in_any_units(rng, scale, offset):
    noisy = rng.normal(3 * spots(rng)[:, :60, :60])
    plain, moved = (cb.denoise(a * noisy + b, a, axes="ZYX", preset="fast") for a, b in ((1, 0), (scale, offset)))
    assert "flux of spots" in str(moved.notes)
    np.testing.assert_allclose((moved.image - offset) / scale, plain.image, atol=0.01)
