"""Masters, flags and errors, and the record that a stack keeps."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from conftest import rms

import clearbayes as cb
from clearbayes.cli import main

SHAPE = 64, 64


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(words):
    return main(words.split())


def saved(name, data, *extensions, **cards):
    Path(name).parent.mkdir(exist_ok=True)
    fits.HDUList([fits.PrimaryHDU(np.asarray(data, "f4"), fits.Header(cards)), *extensions]).writeto(name)
    return cb.read(name)


def test_one_command_goes_from_a_night_s_folders_to_an_image(rng):
    bias, rate = rng.normal(1000, 20, SHAPE), rng.gamma(4, 0.05, SHAPE)
    response = np.linspace(0.6, 1.4, 64) * rng.normal(1, 0.02, SHAPE)
    response /= np.median(response)
    for at in range(5):
        ray = 4000 * (rng.random(SHAPE) < 0.002)
        saved(f"bias/{at}.fits", rng.normal(bias, 3), EXPTIME=0)
        saved(f"darks/{at}.fits", rng.normal(bias + 300 * rate, 3) + ray, EXPTIME=300)
        saved(f"flats/{at}.fits", rng.normal(bias + 2 * rate + 4000 * (1 + at) * response, 3), EXPTIME=2)
        saved(f"lights/{at}.fits", rng.normal(bias + 60 * rate + 200 * response, 3), EXPTIME=60)
    assert run("stack lights --bias bias --dark darks --flat flats --uncertainty -o all.fits") == 0
    with fits.open("all.fits") as result:
        assert result[0].data.mean() == pytest.approx(200, abs=0.2)
        assert rms((result[0].data - 200) / result["STD"].data) == pytest.approx(1, abs=0.1)
        assert (result[0].header["NCOMBINE"], result[0].header["TOTEXP"], result["COUNT"].data.max()) == (5, 300, 5)
        assert "dark of 5 frames, scaled from 300 s" in "".join(result[0].header["HISTORY"])


def test_a_dark_of_another_exposure_is_scaled_or_refused(rng):
    rate = rng.gamma(4, 0.05, SHAPE)
    lights = [saved(f"{at}.fits", rng.normal(200 + 60 * rate, 5), EXPTIME=60) for at in range(4)]
    dark = saved("dark.fits", 300 * rate, EXPTIME=300)
    with pytest.raises(cb.InputError, match=r"exposed for 300 s .* 60 s"):
        cb.stack(lights, dark=dark)
    assert rms(cb.stack(lights, dark=dark, bias=0), 200) < 2.7
    assert run("stack 0.fits 1.fits 2.fits 3.fits --dark dark.fits --bias 0 -o all.fits") == 0
    assert rms(fits.getdata("all.fits"), 200) < 2.7


def test_masters_in_the_other_row_order_are_turned_over(rng):
    dark, flat = rng.uniform(50, 150, SHAPE), np.linspace(0.5, 1.5, 64)[:, None] * np.ones(64)
    lights = [saved(f"{at}.fits", dark + 200 * flat, ROWORDER="TOP-DOWN") for at in range(2)]
    masters = {
        name: saved(f"{name}.fits", data[::-1], ROWORDER="BOTTOM-UP") for name, data in (("dark", dark), ("flat", flat))
    }
    np.testing.assert_allclose(cb.stack(lights, **masters), 200, rtol=1e-4)


def test_a_flat_of_another_filter_is_refused():
    lights = [saved(f"{at}.fits", np.ones(SHAPE), FILTER="R") for at in range(2)]
    with pytest.raises(cb.InputError, match="filter B"):
        cb.stack(lights, flat=saved("flat.fits", np.ones(SHAPE), FILTER="B"))


def test_filters_are_mixed_only_on_request(rng, capsys):
    for at, (name, level) in enumerate([("R", 100), ("Ha", 30), ("R", 100), ("HA", 30)]):
        saved(f"lights/{at}.fits", rng.normal(level + 10, 1, SHAPE), FILTER=name)
        saved(f"darks/{at}.fits", rng.normal(10, 1, SHAPE), FILTER=name)  # whichever was in the wheel
    assert run("stack lights") == run("stack lights --method mean") == run("stack lights --filter V") == 2
    assert capsys.readouterr().err.count("different filters, such as R and Ha") == 2
    for name, level, count in ("R", 100, 2), ("Ha", 30, 2), ("all", 65, 4):
        assert run(f"stack lights --dark darks --method mean --filter {name}") == 0
        image, header = fits.getdata(f"lights_{name}_stacked.fits", header=True)
        assert (image.mean(), header["NCOMBINE"]) == (pytest.approx(level, abs=0.1), count)


def test_a_filter_may_be_named_by_its_first_word():
    for at, name in enumerate(["r SDSS c0002", "z SDSS c0004"] * 2):
        saved(f"lights/{at}.fits", np.full(SHAPE, 1.0 + at % 2), FILTER=name)
    assert run("stack lights --filter z") == 0
    assert np.all(fits.getdata("lights_z_stacked.fits") == 2)


def test_flats_of_two_filters_make_no_master():
    flats = [saved(f"{name}.fits", np.ones(SHAPE), FILTER=name) for name in "RB"]
    with pytest.raises(cb.InputError, match="different filters"):
        cb.stack(np.ones((2, *SHAPE)), flat=flats)


@pytest.mark.parametrize("command", ["stack", "align"])
def test_further_images_of_a_file_are_mentioned_and_can_be_chosen(rng, capsys, command):
    for at in range(2):
        saved(f"{at}.fits", rng.normal(100, 1, SHAPE), fits.ImageHDU(rng.normal(500, 1, SHAPE).astype("f4")))
    assert run(f"{command} 0.fits 1.fits -o first.fits") == 0
    assert "only the first of the file's 2 images" in capsys.readouterr().out
    assert run(f"{command} 0.fits 1.fits --scene 1 -o second.fits") == 0
    assert "only the first" not in capsys.readouterr().out
    assert [round(fits.getdata(f"{name}.fits").mean()) for name in ("first", "second")] == [100, 500]
    assert run(f"{command} 0.fits 1.fits --scene 2 -o third.fits") == 2


def test_the_errors_of_a_cube_are_its_noise(rng):
    sigma = np.array([1.0, 3, 9])[:, None, None, None].repeat(2, 1).reshape(6, 1, 1) * np.ones((32, 32))
    found = cb.denoise(saved("a.fits", rng.normal(50, sigma), fits.ImageHDU(sigma, name="ERR")), preset="fast")
    np.testing.assert_allclose(found.noise.sigma, sigma)
    assert "took the noise from ERR" in found.notes


@pytest.mark.parametrize(("name", "power"), [("ERR", 1), ("VARIANCE", 2), ("WHT", -2)])
def test_flags_and_errors_are_used_by_the_stack_and_not_carried(rng, name, power):
    sigmas = [np.where((np.arange(64) < 32) == left, 2.0, 10.0) * np.ones(SHAPE) for left in (True, False)]
    flags = np.zeros((2, *SHAPE), "i2")
    flags[0, 10:20, 10:20] = 4
    for at, (sigma, flagged) in enumerate(zip(sigmas, flags, strict=True)):
        units = fits.ImageHDU(sigma**power, name=name), fits.ImageHDU(flagged, name="DQ")
        saved(f"{at}.fits", rng.normal(100, sigma) + 5 * flagged, *units)
    assert run("stack 0.fits 1.fits --uncertainty -o all.fits") == 0
    with fits.open("all.fits") as result:
        assert [unit.name for unit in result] == ["PRIMARY", "STD", "COUNT"]
        assert rms(result[0].data[24:], 100) == pytest.approx((1 / 4 + 1 / 100) ** -0.5, rel=0.06)
        assert rms((result[0].data - 100) / result["STD"].data) == pytest.approx(1, abs=0.06)
        assert (result["COUNT"].data[10:20, 10:20] == 1).all() and abs(result[0].data[10:20, 10:20].mean() - 100) < 3


@pytest.mark.parametrize("in_memory", [0, 10**6])
def test_every_task_uses_flags_and_errors(clean, rng, in_memory):
    sigma, flags = np.linspace(0.01, 0.1, 64) * np.ones(SHAPE), np.zeros(SHAPE, "u1")
    flags[30:33, 40:43] = 1
    saved(
        "a.fits",
        rng.normal(clean, sigma) + 9 * flags,
        fits.ImageHDU(sigma, name="ERR"),
        fits.ImageHDU(flags, name="MASK"),
    )
    image = cb.read("a.fits", in_memory=in_memory)
    denoised, filled = cb.denoise(image, preset="fast"), cb.inpaint(image, preset="fast")
    np.testing.assert_array_equal(np.isnan(denoised.image), flags)
    np.testing.assert_allclose(denoised.noise.sigma, sigma, rtol=1e-5)
    assert abs(np.asarray(filled.image) - clean)[flags > 0].max() < 0.15


@pytest.mark.parametrize(
    ("name", "values", "cards", "missing"),
    [
        ("MASK", (32, 1), {"MP_BAD": 0, "HIERARCH MP_DETECTED": 5}, [1]),
        ("MASK", (1, 0), {}, [1]),
        ("SEGMAP", (3, 4), {}, []),
        ("OBJMASK", (0, 1), {}, []),
    ],
)
def test_only_faults_are_masked(name, values, cards, missing):
    flags = np.full(SHAPE, values[0], "i4")
    flags[0, 1] = values[1]
    image = saved("a.fits", np.ones(SHAPE), fits.ImageHDU(flags, fits.Header(cards), name))
    assert list(np.flatnonzero(np.ma.getmaskarray(image.data))) == missing


def test_rejection_and_normalisation_can_be_turned_off(clean, rng):
    frames = rng.normal(np.multiply.outer([1, 1, 1, 2, 1], 100 * clean), 1)
    frames[1, 9, 9] += 500
    plain = cb.stack(frames, 1, reject=0, normalise="none", align=False)
    np.testing.assert_allclose(plain.image, frames.mean(axis=0), rtol=1e-4)
    assert [frame.gain for frame in cb.stack(frames, normalise="background").details.frames] == [1] * 5
    assert abs(cb.stack(frames).image - 100 * clean).max() < 3
    for options in {"reject": 0.5}, {"normalise": "sky"}, {"grid": "all"}, {"moving": "no"}, {"dark": []}:
        with pytest.raises(cb.InputError, match=next(iter(options))):
            cb.stack(frames, **options)


def test_an_offset_that_float32_rounds_down_does_not_stop_the_command(rng):
    cb.noise.save("law.json", cb.noise.PoissonGaussian(1, 5, offset=400.3))
    for at in range(2):
        saved(f"{at}.fits", rng.normal(400, 5, SHAPE))
    assert run("stack 0.fits 1.fits --noise law.json -o all.fits") == 0
