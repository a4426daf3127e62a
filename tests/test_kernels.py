"""The compiled passes against the same formulas in plain NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.fft import dctn, idctn

import clearbayes as cb
from clearbayes.estimators import group_lmmse
from clearbayes.estimators.nonlocal_bayes.canvas import Canvas
from clearbayes.estimators.nonlocal_bayes.passes import Channel, CosinePass, GroupPass, patch_shape
from clearbayes.estimators.nonlocal_bayes.search import Search, _window, find_groups, references_near
from clearbayes.kernels.group_filter import ACROSS_PATCHES, ACROSS_PIXELS, MEAN_ONLY
from clearbayes.noise.field import NoiseField, correlation_of

WIDTHS = (1, 2, 2, 2, 2, 1)
BLURRED = NoiseField(correlation_of(cb.noise.Correlated.from_kernel(np.outer([1, 2, 1], [1, 4, 1]), 1).psd))


@pytest.fixture
def scene(photo, rng):
    canvas = Canvas((1, 45, 61))
    pilot = photo[None, 60:105, 80:141] / 20
    return canvas, canvas.place(pilot + rng.normal(size=pilot.shape)), canvas.place(pilot)


def places(canvas, shape):
    rows, columns = np.nonzero(shape)
    return rows * canvas.stride + columns


def test_groups_are_the_nearest_finalists(scene):
    canvas, noisy, _ = scene
    groups = np.concatenate([*find_groups(canvas, noisy, Search(WIDTHS, 32, skip=1)).values()])
    patch, window, flat = places(canvas, np.ones((8, 8))), _window(WIDTHS), noisy.ravel().astype(float)
    assert len(groups) == 12 * 16
    for group in groups:
        corner = np.array(divmod(group[0] - canvas.index(0, -2, -2), canvas.stride))
        inside = np.all((corner + window >= 0) & (corner + window <= (44, 60)), axis=1)
        candidates = group[0] + window @ (canvas.stride, 1)
        distance = np.sum((flat[candidates[:, None] + patch] - flat[group[0] + patch]) ** 2, axis=1)
        expected = np.sort(np.sort(np.where(inside, distance, np.inf).reshape(-1, 64), axis=0)[:2].ravel())[:32]
        found = np.sum((flat[group[:, None] + patch] - flat[group[0] + patch]) ** 2, axis=1)
        assert len(set(group)) == 32
        np.testing.assert_allclose(found, expected, rtol=2e-3)


def test_only_the_references_nearest_to_wanted_pixels_get_groups(scene):
    (canvas, noisy, _), search, wanted = scene, Search(WIDTHS, 32, skip=1), np.zeros((1, 45, 61), bool)
    wanted[0, 20, 30] = wanted[0, -1, -1] = True
    every, some = (
        {group[0]: tuple(group) for groups in find_groups(canvas, noisy, search, within).values() for group in groups}
        for within in (None, references_near(wanted))
    )
    assert some.items() <= every.items() and len(some) < len(every) / 4
    assert {canvas.index(0, y, x) for y, x in ((14, 26), (18, 30), (42, 58))} <= some.keys()


def test_a_reference_leads_its_group_when_all_distances_tie():
    canvas = Canvas((1, 32, 32))
    groups = np.concatenate([*find_groups(canvas, canvas.blank(), Search(WIDTHS, 16, skip=1)).values()])
    assert set(groups[:, 0]) == {canvas.index(0, y, x) for y in range(-2, 27, 4) for x in range(-2, 27, 4)}


def plain_group(y, x, form, covariance):
    """The estimate of one group, and the weight of each of its patches."""
    size, pixels = y.shape
    if form == MEAN_ONLY:
        weights = np.exp(-np.maximum(np.mean((y - y[0]) ** 2, axis=1) - 2, 0))
        return np.broadcast_to(weights @ y / weights.sum(), y.shape), weights
    centred = x - x.mean(axis=0)
    if form == ACROSS_PATCHES:
        gram = centred @ centred.T
        combination = gram @ np.linalg.inv(gram + pixels * np.eye(size)) + 1 / size
        return combination @ y, 1 / np.sum(combination**2, axis=1)
    gain = np.eye(pixels) - np.linalg.solve(centred.T @ centred / size + covariance, covariance)
    # The kernel divides the scatter by the group's size, the textbook by one less.
    estimate = group_lmmse(y[None], x[None], covariance * size / (size - 1))[0]
    return estimate, np.full(size, 1 / (np.sum(gain**2) / pixels + 1 / size))


@pytest.mark.parametrize(
    ("form", "size", "pixels", "noise"),
    [
        (ACROSS_PIXELS, 32, 32, NoiseField()),
        (ACROSS_PIXELS, 64, 64, NoiseField()),
        (ACROSS_PIXELS, 48, 48, BLURRED),
        (ACROSS_PIXELS, 32, 16, BLURRED),
        (ACROSS_PATCHES, 16, 64, NoiseField()),
        (ACROSS_PATCHES, 32, 48, NoiseField()),
        (MEAN_ONLY, 32, 32, NoiseField()),
    ],
)
def test_group_pass_matches_numpy(scene, form, size, pixels, noise):
    canvas, noisy, pilot = scene
    channel = Channel(canvas, noisy, noise)
    options = {"form": form, "size": size, "pixels": pixels, "taper": 0.0, "pilot_mean": float(form == ACROSS_PIXELS)}
    result = GroupPass(search=Search(WIDTHS, size, skip=1), **options)(channel, pilot)
    patch, y, x = places(canvas, patch_shape(pixels)), noisy.ravel().astype(float), pilot.ravel().astype(float)
    covariance = noise.covariance(*np.nonzero(patch_shape(pixels))) + (noise is BLURRED) * 1e-3 * np.eye(pixels)
    sums, weights = 1e-12 * x, np.full(x.size, 1e-12)
    for group in np.concatenate([*channel.groups.values()]):
        where = group[:, None] + patch
        estimate, weight = plain_group(y[where], x[where], form, covariance)
        np.add.at(sums, where, estimate * weight[:, None])
        np.add.at(weights, where, weight[:, None])
    np.testing.assert_allclose(
        canvas.crop(result), canvas.crop((sums / weights).reshape(noisy.shape)), atol=0.02 if noise is BLURRED else 3e-3
    )


@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize("noise", [NoiseField(), BLURRED])
def test_cosine_pass_matches_scipy(scene, guided, noise):
    canvas, noisy, pilot = scene
    result = CosinePass(ridge=2.0, taper=0.0)(Channel(canvas, noisy, noise), pilot if guided else None)
    y, x = (canvas.region(sheet, 4, 4)[0].astype(float) for sheet in (noisy, pilot if guided else noisy))
    atoms = idctn(np.eye(64).reshape(64, 8, 8), axes=(1, 2), norm="ortho").reshape(64, 64)
    variances = np.maximum(np.diag(atoms @ noise.covariance(*np.divmod(np.arange(64), 8)) @ atoms.T), 1e-3).reshape(
        8, 8
    )
    sums, weights = np.zeros_like(y), np.zeros_like(y)
    for top, left in np.ndindex(23, 31):
        block = np.s_[2 * top : 2 * top + 8, 2 * left : 2 * left + 8]
        ratio = (dctn(x[block], norm="ortho") ** 2 / (2 * variances)) ** (1 if guided else 4)
        gain = ratio / (1 + ratio)
        gain[0, 0] = 1
        sums[block] += idctn(gain * dctn(y[block], norm="ortho"), norm="ortho") / np.sum(gain**2)
        weights[block] += 1 / np.sum(gain**2)
    np.testing.assert_allclose(canvas.crop(result)[0], sums[4:-4, 4:-4] / weights[4:-4, 4:-4], atol=1e-3)


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, env=os.environ | environment
    )


def test_a_second_process_compiles_nothing():
    code = "import clearbayes as cb, numpy as np; cb.denoise(np.random.default_rng(0).normal(size=(64, 64, 3)))"
    run_python(code)
    assert "Compiling" not in run_python(code).stderr


@pytest.mark.parametrize("registers", [(4, 4), (16, 8)], ids=["Arm", "AVX-512"])
def test_kernels_agree_with_other_register_shapes_and_use_no_x86_intrinsics(tmp_path, registers):
    noisy = np.random.default_rng(0).normal(np.add.outer(range(61), range(150)) % 23 // 7)
    np.savez(tmp_path / "case.npz", noisy=noisy, expected=cb.denoise(noisy, 1).image)
    code = f"""
import numpy as np, clearbayes as cb
from clearbayes.kernels import lanes
lanes.LANES, lanes.TILE_ROWS = {registers}
from clearbayes.kernels import aggregation, cosine_filter, group_filter, matching
case = np.load({str(tmp_path / "case.npz")!r})
assert np.std(cb.denoise(case["noisy"], 1).image - case["expected"]) < 0.01
for kernel in (aggregation.subtract_noise, cosine_filter.shrink_strip, group_filter.filter_strip, matching.match_strip):
    [text] = kernel.inspect_llvm().values()
    assert "x float>" in text and "llvm.x86" not in text
"""
    assert (
        run_python(code, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="").stderr.count(
            "Compiling"
        )
        == 1
    )
