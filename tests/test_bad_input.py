"""Damaged files and failing systems give one line with the true cause, and a batch goes on."""

import gzip
import io
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from astropy.io import fits
from conftest import rms, shapes

import clearbayes as cb
from clearbayes.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, noisy):
    monkeypatch.chdir(tmp_path)
    PIL.Image.fromarray((noisy * 255).astype("u1")).save("good.png")


@pytest.mark.parametrize("zero_filled", [False, True])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("into", [3, 80, 400, 2000])
def test_fits_cut_inside_a_later_header(noisy, into, packed, zero_filled):
    header = fits.Header({f"KEY{index}": index for index in range(25)})
    fits.HDUList([fits.PrimaryHDU(noisy), fits.ImageHDU(noisy, header, "SCI")]).writeto("a.fits")
    with fits.open("a.fits") as units:
        end = units[1].fileinfo()["hdrLoc"] + into
    content = Path("a.fits").read_bytes()
    content = content[:end].ljust(len(content) * zero_filled, b"\0")
    Path("a.fits").write_bytes(gzip.compress(content) if packed else content)
    with pytest.raises(cb.InputError, match="truncated"):
        cb.read("a.fits")


def test_several_pictures_in_one_pgm(rng):
    frames = rng.integers(0, 256, (3, 20, 24), "u1")
    Path("a.pgm").write_bytes(content := b"".join(b"P5\n# frame\n24 20\n255\n" + frame.tobytes() for frame in frames))
    np.testing.assert_array_equal(cb.read("a.pgm").data, frames)
    assert main(["denoise", "a.pgm", "--sigma", "0"]) == 0
    assert Path("a_denoised.pgm").read_bytes() == content.replace(b"# frame\n", b"")
    for cut in (1, 200, 485):
        Path("a.pgm").write_bytes(content[:-cut])
        with pytest.raises(cb.InputError, match="truncated"):
            cb.read("a.pgm")


@pytest.mark.parametrize("share", [0.5, 0.9, 0.98])
@pytest.mark.parametrize(
    "options",
    [
        {"format": "JPEG", "quality": 98, "optimize": True},
        {"format": "JPEG", "progressive": True},
        {"format": "WEBP"},
        {"format": "WEBP", "lossless": True},
        {"format": "WEBP", "xmp": b"<x/>"},
        {"format": "PNG"},
    ],
    ids=str,
)
def test_a_zero_filled_tail_is_refused(colour_photo, options, share):
    PIL.Image.fromarray(colour_photo.astype("u1")).save(file := io.BytesIO(), **options)
    content = file.getvalue()
    Path("a").write_bytes(content[: int(share * len(content))].ljust(len(content), b"\0"))
    with pytest.raises(cb.InputError, match="truncated"):
        cb.read("a")


def test_zeros_that_belong_to_a_file_are_accepted(colour_photo):
    PIL.Image.fromarray(colour_photo.astype("u1")).save("a.jpg")
    expected = cb.read("a.jpg").data
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes() + bytes(500))
    np.testing.assert_array_equal(cb.read("a.jpg").data, expected)
    PIL.Image.fromarray(np.pad(expected[:16, :16], ((0, 1500), (0, 1500), (0, 0)))).save("a.webp")
    assert Path("a.webp").read_bytes().endswith(bytes(16))
    assert cb.read("a.webp").data.shape == (1516, 1516, 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"RIFF\0\0\0\0AVI LIST", "video"),
        (b"XISF0100" + bytes(99), "XISF"),
        (gzip.compress(b"a NIfTI volume", mtime=0), "gzipped"),
    ],
)
def test_formats_that_are_not_read_are_named(content, cause):
    Path("a.tif").write_bytes(content)
    with pytest.raises(cb.InputError, match=cause):
        cb.read("a.tif")


def test_a_batch_goes_on_past_what_the_system_refuses(capsys, monkeypatch):
    Path("loop.png").symlink_to("loop.png")
    Path(long := "x" * 248 + ".png").write_bytes(Path("good.png").read_bytes())
    Path("locked").mkdir()
    Path("empty").mkdir()
    os.mkfifo("pipe.png")
    listing = Path.iterdir

    def guarded(path):  # permissions do not bind root
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return listing(path)

    monkeypatch.setattr(Path, "iterdir", guarded)
    assert main(["denoise", "locked", "empty", "loop.png", long, "pipe.png", "good.png", "--preset", "fast"]) == 2
    out, err = (text.splitlines() for text in capsys.readouterr())
    causes = "Permission denied", "no image files", "symbolic links", "name too long", "pipe"
    assert [cause in line for cause, line in zip(causes, err, strict=True)] == [True] * 5
    assert out[-1].startswith("1 done, 0 skipped, 5 failed") and not list(Path().glob(".clearbayes*"))


def test_the_longest_name_can_be_written_and_replaced(noisy):
    for suffix in (".zarr", ".fits.gz", ".tif"):
        for _ in range(2):
            cb.write(name := "x" * (255 - len(suffix)) + suffix, noisy)
        np.testing.assert_array_equal(cb.read(name).data, noisy)


@pytest.mark.parametrize("where", ["clearbayes.files.png.read", "clearbayes.core.source.Source.read"])
@pytest.mark.parametrize("command", ["denoise", "noise", "stack"])
def test_running_out_of_memory_is_not_blamed_on_the_image(capsys, monkeypatch, where, command):
    monkeypatch.setattr(where, lambda *_: np.empty(2**60, "u1"))
    assert main([command, "good.png"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "not enough memory" in line and "damaged" not in line


@pytest.mark.parametrize("damaged", ["*.nbi", "*.nbc"])
def test_a_damaged_kernel_cache_is_rebuilt(monkeypatch, damaged):
    from clearbayes.kernels.compiling import kernel

    def compiled():
        def double(value):
            return 2 * value

        return kernel(double)

    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(Path("cache").absolute()))
    assert compiled()(2) == 4
    [file] = Path("cache").rglob(damaged)
    file.write_bytes(b"")
    rebuilt, cached = compiled(), compiled()
    assert (rebuilt(3), cached(4)) == (6, 8)
    assert (len(rebuilt.stats.cache_hits), len(cached.stats.cache_hits)) == (0, 1)


def test_a_damaged_prior_is_named(rng):
    cb.priors.save("prior.npz", cb.priors.White(0.0, 1.0))
    np.save("array.npy", np.ones(3))
    content = Path("prior.npz").read_bytes()
    with pytest.raises(cb.InputError, match="cannot read a prior"):
        cb.priors.load("array.npy")
    refused = 0
    for at in range(0, len(content), 7):
        Path("prior.npz").write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            prior = cb.priors.load("prior.npz")
            assert (prior.mean, prior.sigma) == (0, 1)
        except cb.InputError:
            refused += 1
    assert refused > len(content) // 14


def test_a_closed_pipe_does_not_stop_a_batch():
    reader, writer = os.pipe()
    os.close(reader)
    Path("other.png").write_bytes(Path("good.png").read_bytes())
    command = [sys.executable, "-m", "clearbayes", "denoise", "good.png", "other.png", "--sigma", "0"]
    run = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (run.returncode, run.stderr, Path("other_denoised.png").exists()) == (0, b"", True)


@pytest.mark.parametrize(
    ("mark", "dtype"),
    [(-3.4e38, "f4"), (1e20, "f4"), (-(2.0**31), "f4"), (-99999, "f4"), (-3.4e38, "f8"), (-1.7e308, "f8")],
)
@pytest.mark.parametrize(
    "task",
    [
        lambda image: cb.denoise(image, preset="fast"),
        lambda image: cb.deconvolve(image, "gaussian:1", 0.05, preset="fast"),
        lambda image: cb.super_resolve(image, 2, 0.05, preset="fast"),
    ],
    ids=["denoise", "deconvolve", "super_resolve"],
)
def test_an_undeclared_fill_value_is_missing(noisy, task, mark, dtype):
    marked, missing = noisy[:32, :32].astype(dtype), noisy[:32, :32].astype(dtype)
    marked[9, 7], missing[9, 7] = mark, np.nan
    np.testing.assert_array_equal(task(marked).image, task(missing).image)


def test_fill_values_are_told_from_huge_units(noisy):
    np.testing.assert_allclose(cb.denoise(1e37 * noisy, 5e35).image / 1e37, cb.denoise(noisy, 0.05).image, atol=1e-3)
    mostly_filled = np.where(np.arange(64) < 10, noisy, -3.4e38)
    np.testing.assert_array_equal(np.isnan(cb.denoise(mostly_filled, 0.05).image), mostly_filled < -1)


def test_a_customary_fill_value_among_its_like_is_data(noisy):
    depths = np.round(-9999 + 20 * (noisy - 0.5))
    assert (depths == -9999).any() and np.isfinite(cb.denoise(depths, 1, preset="fast").image).all()
    coast = np.where(np.arange(64) < 10, 1000 * noisy - 600, -9999)
    np.testing.assert_array_equal(np.isnan(cb.denoise(coast, 50, preset="fast").image), coast == -9999)


@pytest.mark.parametrize("style", ["black on clear", "white on clear", "erased", "white on black"])
def test_masks_as_image_editors_save_them(style):
    clean, scratch = (255 * np.dstack([shapes(40)] * 3)).astype("u1"), np.eye(40, dtype=bool)
    seen, ink = np.where(scratch[..., None], 0, clean).astype("u1"), 255 * scratch.astype("u1")
    layers = {"black on clear": [0 * clean, ink], "white on clear": [0 * clean + 255, ink], "erased": [seen, ~ink]}
    PIL.Image.fromarray(np.dstack(layers.get(style, [ink, ink, ink, ink | 255]))).save("mask.png")
    PIL.Image.fromarray(seen).save("a.png")
    assert main(["inpaint", "a.png", "--mask", "mask.png", "--preset", "fast"]) == 0
    result = np.array(PIL.Image.open("a_inpainted.png"))
    assert rms(result[scratch], clean[scratch]) < 20 and np.array_equal(result[~scratch], clean[~scratch])


@pytest.mark.parametrize("mask", [None, "L", "RGBA"])
def test_nothing_to_fill_is_an_error(capsys, mask):
    PIL.Image.new(mask or "L", (64, 64)).save("mask.png")
    assert main(["inpaint", "good.png", *(["--mask", "mask.png"] if mask else [])]) == 2
    assert "nothing to fill" in capsys.readouterr().err


def test_a_folder_s_other_files_are_not_stacked(capsys, rng, photo):
    Path("night").mkdir()
    frames = rng.normal(1000 + photo[:64, :64], 10, (3, 64, 64))
    for index, frame in enumerate(frames):
        fits.writeto(f"night/m{index}.fits", frame)
    fits.writeto("night/dark.fits", rng.normal(100, 3, (64, 64)))
    fits.writeto("night/f1.fits", rng.normal(9000, 90, (64, 64)), fits.Header({"IMAGETYP": "Flat Field"}))
    fits.writeto("night/MasterFlatHa.fits", rng.normal(9000, 90, (64, 64)))
    assert main(["denoise", "night/m0.fits", "-o", "night/best.tif", "--uncertainty", "--sigma", "10"]) == 0
    cb.write("night/m1_denoised.png", frames[1])
    for _ in range(2):
        assert main(["stack", "night", "-o", "night/all.fits", "--method", "mean", "--overwrite"]) == 0
        np.testing.assert_allclose(fits.getdata("night/all.fits"), frames.mean(axis=0))
    out = capsys.readouterr().out
    assert "3 of 3" in out and "dark.fits, which is a dark frame" in out and "f1.fits, which is a flat frame" in out
    assert main(["stack", "night", "-o", "night/dark.fits", "--overwrite"]) == 2


def test_the_dark_end_of_a_bracket_is_a_frame(capsys, rng, photo):
    for name, gain in {"normal": 0.7, "dark": 0.4, "bright": 1}.items():
        cb.write(f"{name}.png", rng.normal(gain * photo[:64, :64], 2).clip(0, 255).astype("u1"))
    assert main(["stack", "normal.png", "dark.png", "bright.png"]) == 0
    assert "3 of 3" in capsys.readouterr().out


def test_darks_alone_make_a_master_dark(rng):
    Path("darks").mkdir()
    for index, frame in enumerate(frames := rng.normal(100, 3, (3, 32, 32))):
        fits.writeto(f"darks/dark_{index}.fits", frame, fits.Header({"IMAGETYP": "DARK"}))
    assert main(["stack", "darks", "--method", "mean"]) == 0
    np.testing.assert_allclose(fits.getdata("darks_stacked.fits"), frames.mean(axis=0))


def test_a_first_frame_without_the_scene_is_refused(rng, photo):
    with pytest.raises(cb.InputError, match="put a good frame first"):
        cb.stack([rng.normal(100, 3, (96, 96)), *rng.normal(photo[:96, :96], 5, (4, 96, 96))])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("count", [3, 4])
def test_frames_that_tifffile_saved_as_colours(rng, count):
    tifffile.imwrite("a.tif", frames := rng.normal(1000 * shapes(), 50, (count, 64, 64)).astype("u2"))
    assert main(["denoise", "a.tif"]) == main(["stack", "a.tif", "--method", "mean"]) == 0
    assert max(rms(frame, 1000 * shapes()) for frame in tifffile.imread("a_denoised.tif")) < 20
    np.testing.assert_allclose(tifffile.imread("a_stacked.tif"), frames.mean(axis=0), atol=0.5)


def test_memory_follows_a_long_series_of_tiny_frames(rng):
    peaks = []
    for count in (800, 3200):
        series = rng.normal(0, 1, (count, 8, 8)).astype("f4")
        tracemalloc.start()
        cb.denoise(series, 1, axes="TYX", preset="fast", workers=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("options", [{"ome": True}, {"metadata": None}, {}], ids=str)
def test_a_zero_filled_tiff_series_is_refused(rng, options):
    tifffile.imwrite("a.tif", rng.integers(1, 256, (6, 32, 32), "u1"), **options)
    content = Path("a.tif").read_bytes()
    Path("a.tif").write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(cb.InputError, match="truncated"):
        cb.read("a.tif")


@pytest.mark.parametrize(("count", "checksum"), [(2, False), (1, True)])
def test_a_zero_filled_fits_file_is_refused(noisy, count, checksum):
    dark_edge = np.where(np.arange(64)[:, None] < 50, noisy, 0)
    fits.HDUList([fits.PrimaryHDU(dark_edge), fits.ImageHDU(dark_edge)][:count]).writeto("a.fits", checksum=checksum)
    np.testing.assert_array_equal(cb.read("a.fits").data, dark_edge)
    content = Path("a.fits").read_bytes()
    Path("a.fits").write_bytes(content[:9000].ljust(len(content), b"\0"))
    with pytest.raises(cb.InputError, match="truncated"):
        cb.read("a.fits")


ODD = {
    "bare ampersand": lambda data: tifffile.imwrite("a", data, extratags=[(42112, "s", 0, "<GDALMetadata>&</a>")]),
    "exposure as text": lambda data: tifffile.imwrite("a", data, extratags=[(33434, "s", 0, "long")]),
    "scale of 0": lambda data: tifffile.imwrite("a", data, imagej=True, metadata={"cf": 0, "c0": 1, "c1": 0}),
    "empty sidecar": lambda data: (tifffile.imwrite("a", data), Path("a.aux.xml").touch()),
    "cut sidecar": lambda data: (tifffile.imwrite("a", data), Path("a.aux.xml").write_text("<PAMDataset><")),
    "comment at the end": lambda data: Path("a").write_bytes(b"P5 9 9 255\n" + data.tobytes() + b"\0\0\n# end\n"),
    "units by axis": lambda data: zarr.create_array("a", data=data, attributes={"units": ["nm", "nm"]}),
    "mark in words": lambda data: zarr.create_array("a", data=data, attributes={"missing_value": "none"}),
    "extreme cards": lambda data: fits.writeto(
        "a", data, fits.Header({"CDELT1": 1e-12, "CDELT2": 1e-12, "CUNIT1": "m", "CUNIT2": "m", "EXPTIME": 1e12})
    ),
    "one axis": lambda data: fits.writeto("a", data.ravel(), fits.Header({"CDELT1": 2.0, "CUNIT1": "mm"})),
}


@pytest.mark.parametrize("kind", ODD)
@pytest.mark.parametrize("suffix", [".tif", ".fits", ".zarr"])
def test_odd_metadata_do_not_stop_the_pixels(rng, kind, suffix):
    ODD[kind](data := rng.integers(1, 256, (9, 9), "u1"))
    assert main(["denoise", "a", "-o", f"b{suffix}", "--sigma", "0"]) == 0
    np.testing.assert_array_equal(cb.read(f"b{suffix}").data.ravel(), data.ravel())


def test_frames_in_other_units_are_not_averaged(noisy):
    frames = [cb.Image(noisy).described(calibration=(cb.Calibration(scale),)) for scale in (1.0, 2.0)]
    with pytest.raises(cb.InputError, match="another scale or offset"):
        cb.stack(frames, method="mean")
