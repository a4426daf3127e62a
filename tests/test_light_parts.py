"""The parts of the solver for light, against SciPy and dense linear algebra."""

import numpy as np
import pytest
from conftest import rms, stars
from scipy import ndimage, signal

from clearbayes.estimators.inverse.light import Measured, fit_within
from clearbayes.estimators.inverse.mosaic import Sites
from clearbayes.estimators.inverse.padded_blur import PaddedBlur
from clearbayes.estimators.inverse.point_sources import thin_plate
from clearbayes.estimators.inverse.roughness import Roughness
from clearbayes.estimators.inverse.saturation import with_stars_completed
from clearbayes.estimators.inverse.stopband_noise import excess_noise
from clearbayes.kernels import light as kernels
from clearbayes.observation import named_psf

SHAPES = [(3, 4, 19), (1, 5, 2), (2, 1, 1)]


@pytest.mark.parametrize("size", [(3, 5, 4), (1, 3, 3), (1, 1, 6)])
def test_the_padded_blur_is_a_convolution_with_its_adjoint(rng, size):
    psf, shape = rng.random(size), (4 if size[0] > 1 else 1, 9, 11)
    blur, scene = PaddedBlur(psf, shape), rng.random(shape)
    x = np.zeros(blur.in_shape, np.float32)
    x[blur.inside] = scene
    full = signal.convolve(scene, psf)
    np.testing.assert_allclose(
        blur(x), full[*(slice(k // 2, k // 2 + n) for k, n in zip(size, shape, strict=True))], 1e-4
    )
    x, y = rng.random(blur.in_shape, np.float32), rng.random(shape, np.float32)
    assert np.sum(blur(x) * y) == pytest.approx(np.sum(x * blur.adjoint(y)), rel=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_roughness_is_that_of_periodic_differences(rng, shape):
    volume = rng.random(shape, np.float32)
    steps = [(0.3 if axis == 0 else 1, np.roll(volume, way, axis) - volume) for axis in range(3) for way in (-1, 1)]
    kernels.roughness(volume, np.array([0.3, 2], np.float32), found := np.empty_like(volume))
    slopes, bends = (sum(weight * step**power for weight, step in steps) for power in (2, 1))
    np.testing.assert_allclose(found, slopes / 2 + 2 * bends**2, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_priors_slope_and_its_bound_match_the_dense_hessian(rng, shape):
    prior, precisions, light = Roughness(1, 1, 0.3), rng.random(shape, np.float32), rng.random(shape, np.float32)
    units = np.eye(light.size).reshape(-1, *shape)
    bends = [ndimage.correlate1d(units, [1, -2, 1], axis, mode="wrap") for axis in (1, 2, 3)]
    laplacian = (0.3 * bends[0] + bends[1] + bends[2]).reshape(light.size, -1)
    hessian = laplacian * precisions.ravel() @ laplacian
    np.testing.assert_allclose(prior.slope(light, precisions).ravel(), hessian @ light.ravel(), atol=1e-4)
    assert np.linalg.eigvalsh(np.diag(prior.stiffness(precisions).ravel()) - hessian).min() > -1e-4


def test_a_fit_within_a_support_finds_two_close_points():
    blur = PaddedBlur(named_psf("gaussian:1.5")[None], (1, 24, 24))
    truth, start = np.zeros((2, *blur.in_shape), np.float32)
    truth[0, 12, [10, 13]], start[0, 11:14, 9:15] = (300, 100), 1
    found = fit_within(blur, Measured(blur(truth), lambda light: 1 / (1 + light), None), start, 400)
    assert abs(found - truth).max() < 10


def test_a_thin_plate_continues_a_bowl():
    rows, columns = np.ogrid[-30:30, -25:35]
    bowl, known = (0.02 * (rows**2 + columns**2) + columns)[None], np.hypot(rows, columns)[None] > 7
    assert (
        abs(thin_plate(np.where(known, bowl, 1e3), 1.0 * known) - bowl)[~known].max() < 0.3
    )  # a flat patch is 1 too high


def test_a_saturated_core_follows_from_the_wings(rng):
    truth = 100 + np.arange(40) + stars(40, [(19.3, 20.6)], 4, 1e6)
    seen = np.minimum(rng.normal(truth, 5), 10_000)
    found = with_stars_completed(seen, np.full_like(seen, 5), seen == 10_000, stars(21, [(10, 10)], 4.3, 1))
    assert rms(found, truth) < 0.02 * rms(seen, truth)


@pytest.mark.parametrize("stated", [1.0, 0.4])
def test_the_stopband_shows_understated_noise(rng, stated):
    seen = rng.normal(ndimage.gaussian_filter(30 * rng.normal(size=(1, 96, 96)), (0, 1.5, 1.5)))
    found = excess_noise(seen, lambda clean: np.full_like(clean, stated), named_psf("gaussian:1.5")[None])
    assert found.typical == pytest.approx(stated**-2, rel=0.2)


def test_sites_go_to_their_colours_and_back(rng):
    sites, values = Sites((2, 2), "GRBG"), rng.random((4, 1, 3, 5))
    red, green, blue = sites.spread(values)[:, 0]
    assert (red[0, 1], green[0, 0], green[1, 1], blue[1, 0], red[0, 0]) == (*values[[1, 0, 3, 2], 0, 0, 0], 0)
    np.testing.assert_array_equal(sites.sampled(sites.filled(values)), values)
