"""The commands: names, messages, exit codes, and never losing a file."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from astropy.io import fits
from conftest import rms

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.files.samples import Converter


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, noisy):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name in ("a.png", "in/a.png", "in/b.TIF"):
        PIL.Image.fromarray((noisy * 255).astype("u1")).save(name)


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_one_file_gets_a_name_and_a_short_summary(capsys, clean):
    assert main(["denoise", "a.png"]) == 0
    names, noise = capsys.readouterr().out.splitlines()
    assert names.startswith("a.png -> a_denoised.png (")
    assert re.fullmatch(r"  found heavy noise, [89]\S*% of the range \(Gaussian noise, sigma 1\d.*\)", noise)
    assert rms(PIL.Image.open("a_denoised.png"), clean * 255) < 4
    cb.write("library.png", cb.denoise(cb.read("a.png")))
    assert files()["library.png"] == files()["a_denoised.png"]


def test_a_saved_law_gives_the_blind_result():
    assert main(["noise", "in/b.TIF", "-o", "law.json"]) == 0
    assert main(["denoise", "in/b.TIF", "-o", "told.tif", "--noise", "law.json"]) == 0
    np.testing.assert_array_equal(tifffile.imread("told.tif"), cb.denoise(cb.read("in/b.TIF")).image)


def test_a_painted_mask():
    mask = np.zeros((64, 64, 3), "u1")
    mask[5:9, 7, 0] = 255
    PIL.Image.fromarray(mask).save("mask.png")
    assert main(["denoise", "in/b.TIF", "-o", "b.tif", "--mask", "mask.png"]) == 0
    np.testing.assert_array_equal(np.isnan(tifffile.imread("b.tif")), mask[..., 0] > 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.png", "No such file"),
        ("empty.png", "empty"),
        ("text.png", "not an image"),
        ("bits.png", "1-bit"),
        ("table.fits", "no image"),
        ("a.png -o a.png --overwrite", "input"),
        ("a.png -o link.png --overwrite", "input"),
        ("a.png --mask in/a.png -o in/a.png --overwrite", "input"),
        ("a.png in/a.png -o in --overwrite", "input"),
        ("a.png in/a.png -o out", "both"),
        ("a.png in/b.TIF -o c.png", "folder"),
        ("a.png -o text.png", "--overwrite"),
        ("a.png --sigma -1", "sigma"),
        ("a.png --dtype float32", "uint8, uint16"),
        ("a.png --preset quick", "balanced"),
    ],
)
def test_refusals_are_one_line_and_change_nothing(capsys, arguments, cause):
    Path("empty.png").touch()
    Path("text.png").write_text("hello")
    Path("link.png").symlink_to("a.png")
    PIL.Image.new("1", (9, 9)).save("bits.png")
    fits.BinTableHDU.from_columns([fits.Column("x", "E", array=[1])]).writeto("table.fits")
    before = files()
    assert main(["denoise", *arguments.split()]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert files() == before


def test_a_batch_goes_on_past_a_bad_file_and_resumes(capsys):
    Path("in/ab.png").write_text("hello")
    assert main(["denoise", "in"]) == 2
    assert capsys.readouterr().out.splitlines()[-1] == "2 done, 0 skipped, 1 failed: in/ab.png"
    Path("in/ab.png").write_bytes(Path("a.png").read_bytes())
    assert main(["denoise", "in", "--skip-existing"]) == 0
    assert capsys.readouterr().out.splitlines()[-1] == "1 done, 2 skipped, 0 failed"
    assert len(list(Path("in").iterdir())) == 6


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left on device"), 2)])
def test_a_failed_write_keeps_the_old_output(monkeypatch, error, code):
    def fail(*_):
        raise error

    Path("out.tif").write_text("earlier")
    before = files()
    monkeypatch.setattr(Converter, "convert", fail)
    assert main(["denoise", "a.png", "-o", "out.tif", "--overwrite"]) == code
    assert files() == before


def test_demo(capsys):
    assert main(["demo"]) == 0
    before, after = np.hsplit(np.array(PIL.Image.open("clearbayes-demo.png"), float), 2)
    assert np.diff(after, axis=0).std() < np.diff(before, axis=0).std() / 2
    assert "PSNR" in capsys.readouterr().out


def test_help_imports_neither_numba_nor_scipy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "clearbayes", "denoise", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--sigma" in run.stdout
    assert "cyclopts" in run.stderr and "numba" not in run.stderr and "scipy" not in run.stderr


@pytest.mark.parametrize("command", ["denoise", "stack", "deconvolve --psf gaussian:1", "super-resolve"])
def test_a_function_in_a_file_is_the_prior(capsys, command):
    Path("mine.py").write_text(
        "def flat(image, sigma):\n    print('flat was called')\n    return 0 * image + image.mean()\n"
    )
    words = [*command.split(), "in/b.TIF", "--sigma", "900", "--preset", "fast", "-o", "b.npy", "--prior"]
    assert main([*words, "mine.py:other"]) == 2 and "defines no other" in capsys.readouterr().err
    assert main([*words, "mine.py:flat"]) == 0
    assert "flat was called" in capsys.readouterr().out


def test_denoising_one_picture_does_not_import_the_prior_for_series():
    code = "import sys, clearbayes as cb; cb.denoise([[1.0] * 16] * 16, 1); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "clearbayes.tasks.denoise" in loaded
    assert not {"clearbayes.estimators.series.prior", "scipy.fft", "urllib.request"} & set(loaded)
