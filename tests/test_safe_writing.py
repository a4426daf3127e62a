"""A result appears whole or not at all, with its side files, and nothing else is lost."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from astropy.io import fits
from conftest import shapes

import clearbayes as cb
from clearbayes.cli import main

SUFFIXES = [
    ".png",
    ".jpg",
    ".bmp",
    ".webp",
    ".pgm",
    ".tif",
    ".ome.tif",
    ".fits",
    ".fits.gz",
    ".fits.fz",
    ".npy",
    ".mrc",
    ".zarr",
    ".ome.zarr",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, noisy):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", (noisy * 255).astype("u1"))


def files():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def denoise(words):
    return main(["denoise", "--sigma", "12", "--preset", "fast", *words.split()])


@contextmanager
def size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_keeps_the_old_file(rng, suffix):
    old, new = rng.integers(0, 256, (2, 150, 150), "u1")
    cb.write(f"new{suffix}", new)
    size = max(len(content or b"") for name, content in files().items() if name.startswith("new"))
    cb.write(f"out{suffix}", old)
    before = files()
    for limit in (0, 100, size // 2, size - 3000, size - 1):
        with size_limit(limit), pytest.raises(cb.InputError, match=f"cannot write out{suffix}: File too large"):
            cb.write(f"out{suffix}", new)
        assert files() == before


def test_no_write_to_a_zarr_store_outlasts_a_failed_one(rng, monkeypatch):
    before, put, running = files(), zarr.storage._local._put, []

    def slow_or_failing(path, *arguments, **options):
        if path.parts[-3:] == ("c", "0", "0"):
            raise OSError(errno.ENOSPC, "No space left on device")
        running.append(path)
        time.sleep(0.05)
        put(path, *arguments, **options)
        running.remove(path)

    monkeypatch.setattr(zarr.storage._local, "_put", slow_or_failing)
    with pytest.raises(cb.InputError, match="No space left"):
        cb.write("out.zarr", rng.integers(0, 256, (512, 512), "u1"))
    assert (running, files()) == ([], before)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: cb.noise.save(path, cb.noise.Gaussian(2)),
        lambda path: cb.priors.save(path, cb.priors.White(0.0, 1.0)),
        lambda path: cb.write_report(path, cb.denoise(shapes(24), 0.1, preset="fast")),
    ],
)
def test_a_full_disk_keeps_old_laws_priors_and_pages(save):
    save("out")
    before = files()
    with size_limit(len(before["out"]) - 1), pytest.raises(cb.InputError, match="File too large"):
        save("out")
    assert files() == before


@pytest.mark.parametrize("limit", [10_000, 30_000], ids=["error map", "page"])
def test_a_side_file_that_fails_takes_the_result_with_it(limit):
    words = "a.tif -o out.png --overwrite --uncertainty --report out.html"
    assert main(["denoise", *words.split(), "--sigma", "3"]) == 0
    before = files()
    assert len(before["out.png"]) < 10_000 < len(before["out_std.tif"]) < 30_000 < len(before["out.html"])
    with size_limit(limit):
        code = denoise(words)
    assert (code, files()) == (2, before)


@pytest.mark.parametrize("step", range(4))
def test_an_interruption_between_renames_is_undone(monkeypatch, step):
    assert denoise("a.tif -o out.zarr --uncertainty --method wiener") == 0
    before, rename, calls = files(), Path.replace, []

    def failing(source, destination):
        if "out" in Path(source).name + Path(destination).name and ".zarr" in (source.suffix, destination.suffix):
            calls.append(source)
            if len(calls) == step + 1:
                raise KeyboardInterrupt
        return rename(source, destination)

    monkeypatch.setattr(Path, "replace", failing)
    assert denoise("a.tif -o out.zarr --uncertainty --overwrite") == 130
    assert files() == before


def test_only_an_image_is_ever_replaced(capsys):
    zarr.create_group("project.zarr").create_array("counts", data=np.ones((4, 4)))
    cb.write("labelled.ome.zarr", np.ones((4, 4)))
    zarr.open_group("labelled.ome.zarr").create_group("labels")
    cb.write("annotated.zarr", np.ones((4, 4)))
    for name in ("annotated.zarr", "papers.zarr", "papers.tif", "out_std.tif"):
        Path(name).mkdir(exist_ok=True)
        Path(name, "notes.txt").write_text("mine")
    before = files()
    for words, cause in (
        ("-o project.zarr", "also holds counts"),
        ("-o project.zarr/", "also holds counts"),
        ("-o labelled.ome.zarr", "also holds labels"),
        ("-o annotated.zarr", "also holds notes.txt"),
        ("-o papers.zarr", "also holds notes.txt"),
        ("-o out.tif --uncertainty", "not a plain file"),
    ):
        assert denoise(f"a.tif --overwrite {words}") == 2
        assert cause in capsys.readouterr().err
    for name in ("project.zarr", "papers.tif"):
        with pytest.raises(cb.InputError):
            cb.write(name, np.ones((4, 4)))
    assert files() == before


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".fits", ".fits.fz", ".mrc", ".zarr", ".ome.zarr"])
def test_a_streamed_result_does_not_outlive_its_input(noisy, suffix):
    cb.write(name := f"b{suffix}", noisy)
    estimate = cb.denoise(cb.read(name, in_memory=0), 0.05, preset="fast")
    cb.write(name, estimate)
    np.testing.assert_allclose(cb.read(name).data, cb.denoise(noisy, 0.05, preset="fast").image, atol=2e-3)
    with pytest.raises(cb.InputError, match="changed since it was opened"):
        cb.write("again.npy", estimate)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy", ".mrc", ".zarr"])
def test_an_old_error_map_goes_with_its_result(suffix):
    assert denoise(f"a.tif -o out{suffix} --uncertainty") == 0
    assert len(list(Path().glob("out*"))) == 2
    assert denoise(f"a.tif -o out{suffix} --overwrite") == 0
    assert list(Path().glob("out*")) == [Path(f"out{suffix}")]


def test_other_files_named_like_an_error_map_stay(capsys):
    cb.write("mine_std.tif", np.ones((64, 64), "f4"))
    assert denoise("a.tif -o mine.tif") == denoise("a.tif -o mine.tif --overwrite") == 0
    assert "mine_std.tif is not this image's error map" in capsys.readouterr().out
    assert denoise("a.tif -o out.png --uncertainty") == denoise("a.tif -o out.tif") == 0
    assert denoise("a.tif -o out.tif --overwrite") == denoise("a.tif -o in.tif --uncertainty") == 0
    assert denoise("in_std.tif -o in.tif --overwrite") == 2
    assert {"mine_std.tif", "out_std.tif", "in_std.tif"} <= set(files())


def test_rights_and_links_survive_an_overwrite():
    Path("private.tif").touch(0o600)
    Path("out.tif").symlink_to("private.tif")
    assert denoise("a.tif -o out.tif --overwrite --uncertainty --report out.html") == 0
    assert Path("out.tif").is_symlink() and tifffile.imread("private.tif").shape == (64, 64)
    assert {Path(name).stat().st_mode & 0o777 for name in ("private.tif", "out_std.tif", "out.html")} == {0o600}


@pytest.mark.parametrize("suffix", [".png", ".ome.tif", ".ome.zarr"])
def test_resuming_adds_what_is_missing(capsys, suffix):
    assert denoise(f"a.tif -o out{suffix}") == 0
    before = files()
    assert (
        main(["denoise", "a.tif", "-o", f"out{suffix}", "--skip-existing", "--report", "b.html", "--sigma", "3"]) == 2
    )
    assert "differs from this run's" in capsys.readouterr().err and files() == before
    assert denoise(f"a.tif -o out{suffix} --skip-existing --report b.html --uncertainty") == 0
    assert before.items() < files().items() and Path("b.html").exists() and list(Path().glob("out_std.*"))


def test_resuming_sees_that_a_fits_file_lacks_its_error_map():
    assert denoise("a.tif -o out.fits") == 0
    assert main(["denoise", "a.tif", "-o", "out.fits", "--skip-existing", "--uncertainty", "--sigma", "3"]) == 2
    assert denoise("a.tif -o out.fits --skip-existing --uncertainty") == 0
    assert fits.getdata("out.fits", "STD").shape == (64, 64)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_what_gdal_cached_of_the_old_pixels_goes():
    cb.write("out.tif", np.full((64, 64), 7, "u1"))
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open("out.tif", "r+") as old:
        old.build_overviews([2])
    with rasterio.open("out.tif") as old:
        assert old.stats()[0].max == 7
    assert {"out.tif.ovr", "out.tif.aux.xml"} <= set(files())
    assert denoise("a.tif -o out.tif --overwrite") == 0
    with rasterio.open("out.tif") as new:
        assert new.stats()[0].max > 150 and new.read(1, out_shape=(32, 32)).max() > 150


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(number):
    before = files()
    script = (
        "import signal, time, clearbayes.files.npy, clearbayes.cli; signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        "clearbayes.files.npy.write = lambda *_: time.sleep(60); clearbayes.cli.run()"
    )
    command = [sys.executable, "-c", script, "denoise", "a.tif", "-o", "b.npy", "--sigma", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        while run.poll() is None and not list(Path().glob(".clearbayes-*/new")):
            time.sleep(0.02)
        os.kill(run.pid, number)
        assert (run.wait(), len(run.stderr.readlines())) == (130, 1)
    assert files() == before


def test_what_belongs_to_another_image_is_not_replaced(capsys):
    Path("a.tfw").write_text("10\n0\n0\n-10\n5\n5\n")
    Path("a.prj").write_text("one projection")
    Path("roads.prj").write_text("another")
    Path("roads.shp").touch()
    level = {"multiscales": [{"axes": ["y", "x"], "datasets": [{"path": "s0/image"}]}]}
    group = zarr.create_group("s.zarr", attributes={"ome": level})
    for name in ("s0/image", "s0/mask"):
        group.create_array(name, data=np.ones((4, 4)))
    assert denoise("a.tif -o a.png") == denoise("a.tif -o r.tif --uncertainty") == 0
    before = files()
    for words, cause in (
        ("a.tiff", "a.tfw also belongs to a.tif"),
        ("roads.tif", "roads.prj also belongs to roads.shp"),
        ("r.png --uncertainty", "r_std.tif is the error map of r.tif"),
        ("s.zarr", "also holds s0/mask"),
    ):
        assert (
            main(["super-resolve", "a.tif", "--sigma", "0", "--preset", "fast", "--overwrite", "-o", *words.split()])
            == 2
        )
        assert cause in capsys.readouterr().err
    assert files() == before


def test_every_file_of_an_image_is_an_input(capsys):
    places = "".join(
        f'<TiffData FirstC="{at}" IFD="0" PlaneCount="1"><UUID FileName="c{at}.ome.tif">urn:uuid:{at}</UUID></TiffData>'
        for at in (0, 1)
    )
    for at in (0, 1):
        document = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{at}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" SizeX="9" SizeY="9" '
            f'SizeC="2" SizeZ="1" SizeT="1">{places}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"c{at}.ome.tif", np.full((9, 9), at, "u1"), description=document, metadata=None)
    assert denoise("c0.ome.tif -o c1.ome.tif --overwrite") == 2
    assert "would change an input" in capsys.readouterr().err


def test_the_sidecar_of_an_earlier_result_goes_with_it():
    cb.write("p.png", np.ones((9, 9), "u1"))
    Path("p.png.aux.xml").write_text("<PAMDataset><GeoTransform>0, 10, 0, 0, 0, -10</GeoTransform></PAMDataset>")
    assert denoise("p.png -o out.tif") == 0 and Path("out.tif.aux.xml").exists()
    assert denoise("a.tif -o out.tif --overwrite") == 0 and not Path("out.tif.aux.xml").exists()
