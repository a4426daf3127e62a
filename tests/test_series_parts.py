"""The steps of the prior across views, against SciPy and dense linear algebra."""

import numpy as np
import pytest
from conftest import rms
from scipy import fft, ndimage, signal

from clearbayes.estimators.series import flow, shifts, sparse
from clearbayes.estimators.series.blocks import WINDOW, blended
from clearbayes.estimators.series.refit import refitted
from clearbayes.estimators.series.traces import denoise_traces
from clearbayes.kernels.traces import SCRATCH_ROWS, smooth_traces
from clearbayes.noise.field import NoiseField

WHITE = NoiseField()


@pytest.mark.parametrize("sides", [(21, 35), (1, 3), (8, 8)])
def test_series_kernels_warp_as_splines_do(rng, sides):
    plane = ndimage.gaussian_filter(rng.normal(size=sides), 1.5).astype("f4")
    moves = rng.uniform(-3, 3, (2, 1, *sides)).astype("f4")
    places = np.indices(sides) + moves[:, 0]
    clipped = np.clip(places, 0, np.reshape(sides, (2, 1, 1)) - 1)
    found, inside = flow.warp(plane[None, None], moves)
    expected = ndimage.map_coordinates(np.pad(plane, 20, "symmetric"), clipped + 20, order=5)
    np.testing.assert_allclose(found[0, 0], expected, atol=0.02 * abs(plane).max())
    np.testing.assert_array_equal(inside[0], np.all(abs(places - clipped) < 0.5, axis=0))


def test_series_kernels_give_the_wiener_filter_of_each_block(rng):
    noisy, pilot = rng.normal(size=(2, 2, 5, 19, 27)).astype("f4")

    def dense(grid):
        data, guide = (grid.split(cube).astype(float) for cube in (noisy, pilot))
        axes = np.linalg.svd(guide, full_matrices=False)[0]
        data, guide = (fft.dctn((axes.mT @ x).reshape(-1, 16, 16), axes=(1, 2), norm="ortho") for x in (data, guide))
        parts = fft.idctn(data * guide**2 / (guide**2 + 1), axes=(1, 2), norm="ortho").reshape(-1, 256) * WINDOW
        return axes @ parts.reshape(len(axes), 5, -1)

    np.testing.assert_allclose(refitted(noisy, pilot, [WHITE] * 2), blended(noisy.shape, dense), atol=2e-3)


@pytest.mark.parametrize("sides", [(45, 61), (5, 7)])
def test_series_kernels_keep_strong_changes_and_drop_noise(rng, sides):
    noise = rng.normal(size=(6, *sides)).astype("f4")
    assert rms(sparse.shrink_sparse(noise, WHITE, 4.5)) < 0.02
    assert rms(sparse.shrink_sparse(1000 * noise, WHITE, 4.5), 1000 * noise) < 1.5


def test_series_kernels_smooth_as_the_dense_gaussian_posterior(rng):
    length, decay, variance = 60, 0.7, 0.8
    trace = signal.lfilter([1], [1, -decay], rng.normal(0.3, variance**0.5, length)) + rng.normal(size=length)
    found, scratch = np.empty((1, length)), np.empty((SCRATCH_ROWS, length + 2))
    smooth_traces(trace[None], np.array([decay]), np.array([[variance]]), np.ones((1, 1)), scratch, found)
    # Innovations around their own unknown mean, and a first value that is free.
    steps = (np.eye(length) - decay * np.eye(length, k=-1))[1:]
    steps -= steps.mean(axis=0)
    np.testing.assert_allclose(found[0], np.linalg.solve(np.eye(length) + steps.T @ steps / variance, trace), atol=0.02)


def test_traces_keep_their_jumps(rng):
    jumps = rng.random((20, 200)) < 0.02
    clean = signal.lfilter([8], [1, -0.7], jumps)
    errors = denoise_traces(rng.normal(clean)) - clean
    assert rms(errors) < 0.45
    assert abs(errors[jumps].mean()) < 0.3


def test_shifts_are_found_in_heavy_noise_and_none_in_a_still_scene(photo, rng):
    moves = rng.uniform(-5, 5, (12, 2))
    frames = np.array([ndimage.shift(photo[40:160, 80:200], move)[12:-12, 12:-12] for move in moves])
    for clean, true in (frames, moves - moves[0]), (frames[[0] * 12], 0 * moves):
        noisy = rng.normal(clean / 40).astype("f4")
        places, cuts = shifts.track(noisy, WHITE)
        found = shifts.fine_shifts(noisy, places)
        assert not cuts
        assert rms(found - found[0], true) <= 0.15 * true.any()
