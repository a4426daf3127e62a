"""A DataArray brings its axes and gets its coordinates back."""

import numpy as np
import pytest
import xarray
from conftest import shapes

import clearbayes as cb


@pytest.fixture
def series(rng):
    times = np.array(["2024-01-01", "2024-01-13", "2024-02-02"], "datetime64[ns]")
    coords = {"time": times, "band": ["VV", "VH"], "x": ("x", 30.0 * np.arange(32), {"units": "m"}), "orbit": 7}
    values = rng.normal(shapes(32), np.array([0.1, 0.01])[:, None, None], (3, 2, 32, 32))
    return xarray.DataArray(values, coords, ("time", "band", "y", "x"), "power", {"units": "1"}).transpose("band", ...)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_denoising(series, is_lazy):
    estimate = cb.denoise(series.chunk() if is_lazy else series, preset="fast", uncertainty=True)
    expected = cb.denoise(series.values, axes="CTYX", preset="fast", uncertainty=True)
    assert (estimate.image.chunks is not None) == is_lazy
    xarray.testing.assert_identical(estimate.image.compute(), series.copy(data=expected.image))
    xarray.testing.assert_identical(estimate.std.compute(), series.copy(data=expected.std))
    assert (estimate.description.channels, estimate.description.spacing) == (("VV", "VH"), {"X": cb.Spacing(30, "m")})


def test_coordinates_follow_the_grid(series, tmp_path):
    stacked = cb.stack(series, method="mean", align=False)
    xarray.testing.assert_allclose(stacked.image, series.mean("time"))
    enlarged = cb.super_resolve(stacked.image, 3, preset="fast")
    np.testing.assert_allclose(enlarged.image.x, 10.0 * np.arange(96) - 10, atol=1e-9)
    cb.write(tmp_path / "a.ome.tif", enlarged)
    assert cb.read(tmp_path / "a.ome.tif").description.spacing["X"] == cb.Spacing(10, "m")
    assert "VH" in enlarged._repr_html_()


def test_names_and_attributes_are_honoured(rng):
    attrs = {"scale_factor": 0.01, "add_offset": 273.0, "missing_value": -999}
    packed = xarray.DataArray(rng.normal(0, 9, (32, 32, 3)), dims=("rlat", "rlon", "time"), attrs=attrs)
    packed[5, 6] = -999
    mask = xarray.DataArray(np.zeros((32, 32), bool), dims=("rlon", "rlat"))
    mask[20, 2] = True
    estimate = cb.denoise(packed, 9, mask=mask, preset="fast", uncertainty=True)
    assert (estimate.axes, np.argwhere(np.isnan(estimate.image.values[..., 0])).tolist()) == ("YXT", [[2, 20], [5, 6]])
    assert float(xarray.decode_cf(estimate.std.to_dataset(name="std"))["std"].max()) < 0.1
    with pytest.raises(cb.InputError, match="Dataset"):
        cb.denoise(packed.to_dataset(name="a"))
