"""Features together: each task under each law, in each layout, with holes, tiles, streaming, Dask and error maps."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import dask.array
import numpy as np
import pytest
from conftest import rms, shapes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import ndimage

import clearbayes as cb
from clearbayes.core import tiling

SEEDED = settings(
    max_examples=int(os.environ.get("EXAMPLES", 4)),  # raise it for a wider search
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
SIDE, PSF = 72, np.outer([1, 2, 1], [1, 2, 1]) / 16
LAWS = [
    cb.noise.Gaussian(8),
    cb.noise.Poisson(),
    cb.noise.PoissonGaussian(2, 3, 5),
    cb.noise.Gamma(6),
    cb.noise.Gamma(6, amplitude=True),
    cb.noise.Rician(10),
    cb.noise.VarianceCurve([40, 160], [5, 12]),
    cb.noise.Laplace(6),
    cb.noise.Composite(cb.noise.Gaussian(6), impulses=0.03),
    cb.noise.Correlated.from_kernel(np.ones((2, 2)), 8, (16, 16)),
]
TASKS = {
    "denoise": lambda y, law, **options: cb.denoise(y, law, **options),
    "deconvolve": lambda y, law, **options: cb.deconvolve(y, PSF, law, **options),
    "inpaint": lambda y, law, **options: cb.inpaint(y, noise=law, **options),
    "enlarge": lambda y, law, **options: cb.super_resolve(y, 2, law, **options),
}


@dataclass(frozen=True)
class Case:
    """`truth` is what a task should return, and `ideal` what it would be given without noise or holes."""

    axes: str
    law: cb.noise.NoiseLaw
    hole_share: float
    seed: int

    def scene(self, task):
        rng, leading = np.random.default_rng(self.seed), self.axes.replace("YX", "")
        truth = 250 * ndimage.gaussian_filter(shapes(SIDE * (2 if task == "enlarge" else 1)), 0.7) - 30
        truth = np.multiply.outer(rng.uniform(0.9, 1.1, [3 if axis == "S" else 2 for axis in leading]), truth)
        ideal = ndimage.convolve(truth, PSF, axes=(-2, -1)) if task == "deconvolve" else truth
        ideal = ideal.reshape(*ideal.shape[:-2], SIDE, -1, SIDE, truth.shape[-1] // SIDE).mean(axis=(-3, -1))
        observed = np.reshape([self.law.sample(plane, rng=rng) for plane in ideal.reshape(-1, SIDE, SIDE)], ideal.shape)
        observed = np.where(rng.random(ideal.shape) < self.hole_share, np.nan, observed)
        order = [(leading + "YX").index(axis) for axis in self.axes]
        return (np.ascontiguousarray(array.transpose(order)) for array in (truth, ideal, observed))


cases = st.builds(
    Case,
    st.sampled_from(["YX", "YXS", "CYX", "TYX", "ZYX", "NYX", "TYXS", "ZCYX"]),
    st.sampled_from(LAWS),
    st.sampled_from([0, 0.01, 0.1]),
    st.integers(0, 9),
)


@pytest.mark.parametrize("task", TASKS)
@SEEDED
@given(cases, st.booleans())
def test_the_error_falls_the_mean_stays_and_the_map_tells_the_error(task, case, told):
    truth, ideal, observed = case.scene(task)
    law = case.law if told or task != "denoise" else None
    found = TASKS[task](observed, law, axes=case.axes, uncertainty=True)
    errors = (found.image - truth)[known := np.isfinite(found.image)]
    assert known.mean() == pytest.approx(1 if task == "inpaint" else np.isfinite(observed).mean())
    assert rms(errors) < 0.7 * rms((observed - ideal)[np.isfinite(observed)])
    assert abs(errors.mean()) < 0.025 * truth.mean()
    assert np.mean(abs(errors) < 1.645 * found.std[known]) > 0.7
    assert np.median(found.std[known]) < 3 * rms(errors)


@pytest.mark.parametrize("task", TASKS)
@settings(SEEDED, max_examples=SEEDED.max_examples // 2)
@given(cases, st.booleans())
def test_memory_files_and_dask_give_the_same(task, case, uncertainty):
    *_, observed = case.scene(task)
    options = {"axes": case.axes, "uncertainty": uncertainty, "preset": "fast"}
    with patch.object(tiling, "TILE_SAMPLES", 50 * 50), tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "observed.npy"), observed)
        held, *lazy = (
            TASKS[task](given, case.law, **options)
            for given in (observed, cb.read(path, in_memory=0), dask.array.from_array(observed, 25))
        )
        for found in lazy:
            np.testing.assert_array_equal(np.asarray(found.image), held.image)
            np.testing.assert_array_equal(np.asarray(found.std), held.std)


@pytest.mark.parametrize("task", TASKS)
@settings(SEEDED, max_examples=SEEDED.max_examples // 2)
@given(cases)
def test_neither_the_order_of_axes_nor_the_mark_of_a_hole_matters(task, case):
    *_, observed = case.scene(task)
    plain = TASKS[task](observed, case.law, axes=case.axes, preset="fast").image
    moved, axes = np.moveaxis(observed, 0, -1), case.axes[1:] + case.axes[0]
    masked = np.ma.array(np.nan_to_num(moved, nan=1e7), mask=np.isnan(moved))
    found = np.ma.filled(TASKS[task](masked, case.law, axes=axes, preset="fast").image, np.nan)
    np.testing.assert_allclose(np.moveaxis(found, -1, 0), plain, atol=1e-3)
