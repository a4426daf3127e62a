"""The kernels of registration and of the finer grid, against SciPy, dense algebra and each other."""

import numpy as np
import pytest
from scipy import interpolate, ndimage

from clearbayes.core.filters import double, fill_missing, halve, median
from clearbayes.core.thinning import quantile
from clearbayes.kernels.resampling import PHASES, TAPS
from clearbayes.registration.interpolation import Interpolator, grid, shifted
from clearbayes.registration.motion import Motion
from clearbayes.stacking.placement import Placement, sample_at
from clearbayes.stacking.splines import SplineData
from clearbayes.stacking.warping import warp


@pytest.mark.parametrize("shape", [(1, 1), (5, 8), (2, 3, 7, 9)])
def test_halving_averages_blocks_and_repeats_an_odd_edge(rng, shape):
    image = rng.random(shape)
    even = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(0, side % 2) for side in shape[-2:]], "edge")
    np.testing.assert_allclose(halve(image), even.reshape(*shape[:-2], -1, 2, even.shape[-1] // 2, 2).mean((-1, -3)))


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 9), (2, 7, 40)])
def test_median_kernels_match_scipy(rng, shape):
    image = rng.integers(9, size=shape).astype("f4")
    np.testing.assert_array_equal(median(image), ndimage.median_filter(image, (1, 3, 3), mode="nearest"))


@pytest.mark.parametrize("share", [0.005, 0.05])
def test_a_hole_gets_the_weighted_mean_of_its_neighbours(rng, share):
    valid = rng.random((2, 40, 50)) > share
    valid[1, 0, 0] = valid[0, -1, 7:9] = False
    image, taps = np.where(valid, rng.random(valid.shape), np.nan), np.outer([1, 2, 1], [1, 2, 1])[None]
    sums, weights = (ndimage.convolve(part, taps, mode="nearest") for part in (np.nan_to_num(image), valid * 1.0))
    np.testing.assert_allclose(fill_missing(image, valid), np.where(valid, image, sums / weights))


def test_lanczos_is_near_a_quintic_spline(rng):
    image, places = ndimage.gaussian_filter(rng.normal(size=(40, 50)), 2), rng.uniform(8, 30, (2, 99))
    expected = ndimage.map_coordinates(image, places, order=5)
    np.testing.assert_allclose(Interpolator(image)(places[1] + 1j * places[0]), expected, atol=0.05 * image.std())


@pytest.mark.parametrize("shift", [0.25 + 0.75j, -0.5 - 3.125j, 7.5 + 0.5j, -24.25 + 16j, 40, -30j, -26])
@pytest.mark.parametrize("slack", [np.inf, 0.1])
def test_separable_kernels_match_general_sampling(rng, shift, slack):
    image = rng.normal(size=(17, 25)).astype("f4")
    expected = Interpolator(image, slack)(grid(range(17), range(25)) + shift)
    np.testing.assert_allclose(shifted(image, complex(shift), slack), expected, atol=1e-5)


@pytest.mark.parametrize("window", [(range(96), range(112)), (range(37, 38), range(50, 70)), (range(80, 96), range(9))])
def test_a_window_of_the_flow_is_that_of_the_whole(rng, window):
    whole = flow = (rng.normal(size=(6, 7)) + 1j * rng.normal(size=(6, 7))).astype("c8")
    for _ in range(4):
        whole = double(whole, np.multiply(whole.shape, 2))
    np.testing.assert_allclose(Motion(0, 1, 0, flow, 4).flow_over(*window), whole[np.ix_(*window)], atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 3), (7, 9)])
def test_spline_kernels_match_dense_normal_equations(rng, shape):
    places = rng.uniform(-0.5, np.subtract(shape, 0.5), (200, 2)).T
    values, weights, x = rng.normal(size=200), rng.random(200), rng.normal(size=shape)
    spline = interpolate.BSpline.basis_element([-1.5, -0.5, 0.5, 1.5], extrapolate=False)
    down, across = (
        np.nan_to_num(spline(np.subtract.outer(line, np.arange(-1, side + 1))))
        @ np.pad(np.eye(side), [(1, 1), (0, 0)], "edge")
        for line, side in zip(places, shape, strict=True)
    )
    matrix = (down[:, :, None] * across[:, None]).reshape(200, -1)
    data = SplineData.empty((1, *shape), 0, 1, 1)
    data.add(0, places[1] + 1j * places[0], values, weights, values[None, ::-1])
    np.testing.assert_allclose(data.draws.ravel(), matrix.T @ (weights * values[::-1]), atol=1e-4)
    np.testing.assert_allclose(data.targets.ravel(), matrix.T @ (weights * values), atol=1e-4)
    np.testing.assert_allclose(data._multiply(0, x).ravel(), matrix.T @ (weights * (matrix @ x.ravel())), atol=1e-4)


def test_look_ups_and_the_mesh_match_scipy(rng):
    plane, places = rng.normal(size=(9, 7)).astype("f4"), rng.uniform(-2, 11, (2, 5, 30)).astype("f4")
    for order in 0, 1:
        expected = ndimage.map_coordinates(plane, places, order=order, mode="nearest")
        np.testing.assert_allclose(sample_at(plane, places, linear=bool(order)), expected, atol=1e-5)
    placement, box = Placement(Motion(20 + 30j, 0.9 + 0.2j, 3 - 1j), (70, 50)), (range(-40, 120), range(-37, 99))
    rows, columns = placement.places(box)
    np.testing.assert_allclose(columns + 1j * rows, placement.motion(grid(*box)), atol=1e-3)


def test_the_noise_that_resampling_leaves_is_that_of_its_taps(rng):
    placement, box = Placement(Motion(0, 1.013 + 0.02j, 0.3), (60, 60)), (range(10, 40), range(10, 40))
    places = placement.places(box)
    energies = [np.sum(TAPS[np.rint(lines % 1 * PHASES).astype(int)] ** 2, axis=-1) for lines in places]
    np.testing.assert_allclose(placement.noise_kept(places), energies[0] * energies[1], atol=0.015)


@pytest.mark.parametrize("shift", [0.5 + 0.5j, -0.3 + 0.1j])
def test_levelling_rings_and_moving_spikes_keep_the_sum(shift):
    plane = np.zeros((30, 30), "f4")
    plane[9:12, 9:12], plane[20, 20] = np.outer([3, 10, 3], [3, 10, 3]), 50
    quiet, spikes = warp(
        plane, Placement(Motion(0, 1, shift), plane.shape), (range(2, 28), range(2, 28)), 0.1, stars=True
    )
    assert quiet.sum() == pytest.approx(256, rel=1e-5) and quiet.min() > -0.1
    assert spikes[spikes != 0].tolist() == [50]


@pytest.mark.parametrize("shape", [(1,), (2,), (7, 9)])
def test_the_quick_quantile_is_numpy_s(rng, shape):
    values, shares = rng.normal(size=shape), [0, 0.3, 0.5, 0.95, 1]
    np.testing.assert_allclose([quantile(values, share) for share in shares], np.quantile(values, shares), rtol=1e-12)
