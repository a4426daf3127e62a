"""What holds for every task, on any shape, type, scale, mask and law."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import rms, shapes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import clearbayes as cb
from clearbayes.core import tiling

QUICK = settings(
    max_examples=8, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
METHODS = ["auto", "nlbayes", "nlmeans", "wiener", "wavelet", "gsm", "curvelet", "combined"]


def restored(y, noise, mask=None, axes=None, **options):
    model = cb.ObservationModel(cb.operators.Identity(y.shape), noise or float(np.ptp(y)) / 20 or 1, missing=mask)
    return cb.restore(y, model, axes=axes, preset="fast", **options)


TASKS = {
    **{
        method: lambda y, noise, method=method, **options: cb.denoise(y, noise, method=method, **options)
        for method in METHODS
    },
    "best": lambda y, noise, **options: cb.denoise(y, noise, preset="best", **options),
    "deconvolve": lambda y, noise, **options: cb.deconvolve(y, [1, 4, 1], noise, preset="fast", **options),
    "wiener deconvolve": lambda y, noise, **options: cb.deconvolve(y, [1, 4, 1], noise, method="wiener", **options),
    "inpaint": lambda y, noise, **options: cb.inpaint(y, noise=noise, preset="fast", **options),
    "enlarge": lambda y, noise, **options: cb.super_resolve(y, 2, noise, preset="fast", **options),
    "stack": lambda y, noise, **options: cb.stack(np.array([y, np.flip(y, 0), y]), noise, align=False, **options),
    "restore": restored,
}
LAWS = [
    None,
    cb.noise.Gaussian(6),
    cb.noise.Poisson(),
    cb.noise.PoissonGaussian(2, 3, 5),
    cb.noise.Gamma(3),
    cb.noise.Laplace(4),
]
LAWS += [cb.noise.Cauchy(2), cb.noise.Correlated.from_kernel(np.ones((2, 2)), 6, (16, 16))]


@st.composite
def images(draw):
    """Values from 20 to 120 with noise, their axes, and a mask or None."""
    axes = draw(st.sampled_from(["YX", "YX", "X", "YXS", "CYX", "ZYX", "TYXC"]))
    shape = [3 if axis == "S" else draw(st.integers(1, 45 if axis in "YX" else 3)) for axis in axes]
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    ramp = np.indices(shape)[axes.index("X")] % 16 > 7
    mask = rng.random(shape) < draw(st.sampled_from([0, 0.02, 0.4]))
    mask.reshape(-1)[0] = False
    mask &= "C" not in axes or mask.size > 60
    return rng.normal(50 + 40 * ramp, 6).clip(20, 120), axes, mask if mask.any() else None


@pytest.mark.parametrize("task", TASKS)
@QUICK
@given(images(), st.sampled_from(["u1", "i2", ">u2", "i8", "f2", "f4", "f8"]), st.sampled_from(LAWS), st.booleans())
def test_results_are_finite_and_leave_the_input_alone(task, image, dtype, law, uncertainty):
    values, axes, mask = image
    y = np.asfortranarray(values.astype(dtype))
    y.flags.writeable = False
    found = TASKS[task](y, law, axes=axes, mask=mask, uncertainty=uncertainty, workers=2)
    holes = np.zeros(y.shape, bool) if mask is None or task in ("inpaint", "restore") else mask
    for axis in (axes.find(letter) for letter in "YX" if letter in axes and task == "enlarge"):
        holes = holes.repeat(2, axis)
    np.testing.assert_array_equal(~np.isfinite(found.image), holes)
    assert found.image.dtype == ("f8" if dtype in ("i8", "f8") else "f4")
    assert np.nanmin(found.image) > -80 and np.nanmax(found.image) < 260
    assert not uncertainty or np.all(found.std[~holes] >= 0)
    np.testing.assert_array_equal(found.image, TASKS[task](y, law, axes=axes, mask=mask, workers=1).image)


@pytest.mark.parametrize("task", TASKS)
@settings(QUICK, max_examples=5)
@given(images(), st.sampled_from([1e-12, 3e-4, 7.0, 1e12]), st.sampled_from([0, -300, 1e5]))
def test_units_are_respected(task, image, scale, offset):
    y, axes, mask = image
    plain = TASKS[task](y, 6, axes=axes, mask=mask).image
    moved = TASKS[task]((y + offset) * scale, 6 * scale, axes=axes, mask=mask).image
    assert (
        rms(np.nan_to_num(moved / scale - offset - plain)) < 0.3
    )  # a twentieth of the noise: ties may break otherwise


@pytest.mark.parametrize("task", [task for task in TASKS if task not in ("stack", "restore")])
def test_tiles_agree_with_the_whole(task, photo, rng, monkeypatch):
    y, mask = rng.normal(np.tile(photo[:40], 2), 10), rng.random((40, 512)) < 0.02
    whole = TASKS[task](y, 10, mask=mask).image
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 40 * 200)
    gaps = np.nan_to_num(TASKS[task](y, 10, mask=mask).image - whole)
    assert 0 < np.sqrt(np.mean(gaps**2, axis=0)).max() < 2.5  # no seam: in every column, a quarter of the noise
    assert rms(gaps) < 1


def run(task):
    return TASKS[task](np.random.default_rng(0).normal(shapes(), 0.05), None).image


def test_calls_from_several_threads():
    tasks = ["auto", "combined", "deconvolve", "stack", "best", "gsm"] * 2
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(run, tasks)), list(map(run, tasks)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_calls_after_a_fork():
    known = [run(task) for task in ("auto", "gsm")]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.map_async(run, ["auto", "gsm"]).get(timeout=120), known)


def test_an_install_with_nowhere_to_write(tmp_path):
    package = shutil.copytree(
        Path(cb.__file__).parent, tmp_path / "clearbayes", ignore=shutil.ignore_patterns("__pycache__")
    )
    # Files in the place of the caches stop even the superuser.
    for blocker in (package / "kernels" / "__pycache__", tmp_path / "home"):
        blocker.touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home" / "cache"))
    code = "import clearbayes as cb; print(cb.__file__, cb.denoise([4.0] * 99, 1, method='wavelet').image.mean())"
    printed = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | nowhere, capture_output=True, text=True
    )
    assert printed.stdout.split() == [str(package / "__init__.py"), "4.0"], printed.stderr
    assert not list(tmp_path.rglob("*.nbi"))
