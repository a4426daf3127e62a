"""Streaming from disk and computing on a cluster give the result of a run in memory."""

import os
import signal
import threading
import time
import tracemalloc

import dask.array
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from conftest import shapes
from distributed import Client, LocalCluster

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.core import tiling
from clearbayes.estimators.under_law import LawDenoiser


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 200**2)


@pytest.fixture
def large(rng):
    return rng.normal(1000 * shapes(500), 50).astype("u2")


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".fits", ".fits.fz", ".mrc", ".zarr"])
def test_streaming_equals_memory(tmp_path, large, suffix):
    cb.write(source := tmp_path / f"in{suffix}", large)
    estimate = cb.denoise(cb.read(source, in_memory=0), preset="fast")
    assert not isinstance(estimate.image, np.ndarray)
    cb.write(target := tmp_path / f"out{suffix}", estimate)
    np.testing.assert_array_equal(cb.read(target).data, cb.denoise(large, preset="fast").image)


@pytest.mark.parametrize("suffix", [".tif", ".fits", ".png"])
def test_a_streamed_error_map_costs_no_second_pass(tmp_path, large, monkeypatch, suffix):
    expected, restore, shapes_seen = cb.denoise(large, 50, uncertainty=True), LawDenoiser.__call__, []
    monkeypatch.setattr(LawDenoiser, "__call__", lambda *given: shapes_seen.append(given[1].shape) or restore(*given))
    np.save(tmp_path / "in.npy", large)
    estimate = cb.denoise(cb.read(tmp_path / "in.npy", in_memory=0), 50, uncertainty=True)
    cb.write(target := tmp_path / f"out{suffix}", estimate)
    assert len(shapes_seen) == len(estimate.image.tiles)
    std = fits.getdata(target, "STD") if suffix == ".fits" else tifffile.imread(tmp_path / "out_std.tif")
    np.testing.assert_array_equal(std, expected.std)
    np.testing.assert_allclose(cb.read(target).data, expected.image, atol=0.5 * (suffix == ".png"))


def test_streaming_interleaved_channels(tmp_path, large):
    data = np.dstack([large, large.T // 2])
    tifffile.imwrite(
        tmp_path / "in.tif", data, tile=(64, 64), compression="zlib", photometric="minisblack", planarconfig="contig"
    )
    cb.write(tmp_path / "out.tif", cb.denoise(cb.read(tmp_path / "in.tif", in_memory=0), preset="fast"))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), cb.denoise(data, preset="fast").image)


@pytest.mark.parametrize("workers", [1, 2])
def test_memory_does_not_grow_with_the_image(tmp_path, large, workers):
    peaks = []
    # Tiles start on multiples of 96 pixels. These sides give them one size; the first run only loads the kernels.
    for side in (448, 1600, 3904):
        np.save(tmp_path / "in.npy", np.tile(large, (8, 8))[:side, :side])
        estimate = cb.denoise(cb.read(tmp_path / "in.npy", in_memory=0), 50, preset="fast", workers=workers)
        tracemalloc.start()
        cb.write(tmp_path / "out.npy", estimate)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_dask_in_gives_dask_out(large):
    mask = large > 800
    lazy = cb.denoise(dask.array.from_array(large, 130), mask=mask, preset="fast").image
    assert isinstance(lazy, dask.array.Array)
    np.testing.assert_array_equal(lazy.compute(), cb.denoise(large, mask=mask, preset="fast").image)


@pytest.mark.parametrize("command", [["deconvolve", "--psf", "gaussian:1"], ["inpaint"], ["super-resolve"]])
def test_inverse_tasks_on_a_cluster(tmp_path, large, command):
    np.save(tmp_path / "in.npy", np.where(large[:40] % 9, large[:40], np.nan))
    common = [*command, str(tmp_path / "in.npy"), "--preset", "fast", "-o"]
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", dashboard_address=None, host="127.0.0.1"
    ) as cluster:
        assert main([*common, str(tmp_path / "there.npy"), "--scheduler", cluster.scheduler_address]) == 0
    assert main([*common, str(tmp_path / "here.npy")]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "there.npy"), np.load(tmp_path / "here.npy"))


def test_a_cluster_that_loses_a_worker(tmp_path, large):
    np.save(tmp_path / "in.npy", data := np.tile(large, (3, 3)))
    expected, killed = cb.denoise(data, preset="fast").image, []
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))

        def kill_mid_job():
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline and not killed:
                states = [task.state for task in list(cluster.scheduler.tasks.values())]
                if len(states) > 60 and {"memory", "processing"} <= set(states):  # not the survey's few tasks
                    os.kill(victim, signal.SIGKILL)
                    killed.append(victim)
                time.sleep(0.005)

        (killer := threading.Thread(target=kill_mid_job, daemon=True)).start()
        assert (
            main(["denoise", str(tmp_path / "in.npy"), "--preset", "fast", "--scheduler", cluster.scheduler_address])
            == 0
        )
        killer.join(1)
    assert killed
    np.testing.assert_array_equal(np.load(tmp_path / "in_denoised.npy"), expected)
