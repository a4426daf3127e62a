"""The HTML report, read back as pictures and driven in a browser."""

import base64
import html
import io
import re
import shlex
import shutil

import dask.array
import numpy as np
import pytest
from conftest import stars
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import ndimage

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.core import tiling
from clearbayes.report import render

FITS = "looks like that noise."
HOSTILE = '<img src=x onerror="window.hacked=1">&{{7*7}}'


def pictures(page, name):
    found = re.findall(rf'alt="{name}" src="data:image/png;base64,([^"]+)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(own))).convert("RGB"), float) for own in found]


@pytest.mark.parametrize(
    "law", [cb.noise.Gaussian(25), cb.noise.PoissonGaussian(8), cb.noise.Gamma(2), cb.noise.Cauchy(8)], ids=str
)
def test_the_right_law_is_said_to_fit(photo, law):
    assert FITS in render(cb.denoise(law.sample(photo, rng=0), law, preset="fast"))


def test_an_overstated_law_and_lost_detail_are_pointed_out(photo, rng):
    noisy = rng.normal(photo, 10)
    assert "but weaker" in render(cb.denoise(rng.normal(np.full((128, 128), 99), 10), 25, preset="fast"))
    page = render(cb.denoise(noisy, 10, method=lambda components, *_: [ndimage.gaussian_filter(components[0], 2)]))
    assert all(words in page for words in ("does not quite", "went with it", "lost shading", "look there"))


def test_the_pictures_are_the_data(colour_photo, rng):
    noisy = rng.normal(colour_photo, 20).clip(0, 255).astype("u1")
    page = render(estimate := cb.denoise(noisy, 20, mask=np.eye(192), preset="fast"))
    known = ~np.eye(192, dtype=bool)
    np.testing.assert_array_equal(pictures(page, "Before")[0][known], noisy[known])
    np.testing.assert_allclose(pictures(page, "After")[0][known], estimate.image.clip(0, 255)[known], atol=0.51)
    assert np.all(pictures(page, "After")[0][~known] == (255, 0, 200))
    assert "clearbayes.denoise(image, noise=20, preset='fast', mask=mask)" in html.unescape(page)


def test_faint_stars_show_beside_a_bright_one(rng):
    sky = 1000 + stars(128, [(30, 30)], 3, 5e5) + stars(128, [(90, 90)], 3, 600)
    after = pictures(render(cb.denoise(rng.normal(sky, 5).astype("u2"), 5)), "After")[0]
    assert after[90, 90, 0] > after[64, 20, 0] + 25


TASKS = {
    "deconvolve": lambda y: cb.deconvolve(
        cb.noise.Gaussian(2).sample(cb.operators.Convolution(np.ones((3, 3)) / 9, y.shape)(y), rng=0),
        np.ones((3, 3)),
        2,
    ),
    "enlarge": lambda y: cb.super_resolve(cb.noise.Gaussian(20).sample(y, rng=0), 2, 20, preset="fast"),
    "stack": lambda y: cb.stack(cb.noise.Gaussian(20).sample([y] * 9, rng=0)),
    "signal": lambda y: cb.denoise(cb.noise.Gaussian(30).sample(y.ravel().repeat(4), rng=0), 30),
    "channels": lambda y: cb.denoise(cb.noise.Gaussian(20).sample([[y, y]] * 3, rng=0), 20, axes="ZCYX", preset="fast"),
    "map": lambda y: cb.denoise((law := cb.noise.Gaussian(10 + y / 10)).sample(y, rng=0), law, preset="fast"),
    "restore": lambda y: cb.restore(
        (model := cb.ObservationModel(cb.operators.Radon(range(0, 180, 2), y.shape), 100)).sample(y, rng=0),
        model,
        cb.priors.PowerLaw.fit([y]),
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_every_task_is_compared_as_its_instrument_saw_it(task, clean):
    page = render(TASKS[task](255 * clean))
    assert page.count("What was removed looks like that noise") == 1 + (task == "channels")
    assert page.count("<td>0.00</td>") >= 27 * (task == "stack")


def test_tiny_noiseless_and_empty_results_still_get_a_page(clean):
    for estimate in (
        cb.inpaint(clean, np.eye(64), preset="fast"),
        cb.denoise(np.ones((3, 2))),
        cb.denoise(np.full((20, 20), np.nan), 1),
    ):
        assert "No noise was assumed, or there are too few pixels" in html.unescape(estimate._repr_html_())


def test_a_large_page_stays_small(rng):
    noise = rng.integers(256, size=(1500, 1700, 3), dtype="u1")
    page = render(
        cb.Estimate(
            noise[::-1].astype("f4"),
            cb.noise.Gaussian(9),
            noise[:, ::-1].astype("f4"),
            axes="YXS",
            origin=cb.denoise(noise, 0).origin,
        )
    )
    assert len(page) < 10**7
    assert len(pictures(page, "After")) == 2


def test_lazy_results_show_the_same(tmp_path, photo, rng, monkeypatch):
    np.save(tmp_path / "a.npy", noisy := rng.normal(photo, 20))
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 100**2)
    monkeypatch.setattr("clearbayes.report.views._BYTES", 4 * 100**2)
    whole = cb.denoise(noisy, 20, preset="fast").image
    for lazy in (cb.read(tmp_path / "a.npy", in_memory=0), dask.array.from_array(noisy, 100)):
        (after,) = pictures(render(cb.denoise(lazy, 20, preset="fast")), "After")
        assert np.corrcoef(after[..., 0].ravel(), whole[72:172, 72:172].ravel())[0, 1] > 0.9999


def test_reports_never_replace_a_file_and_each_input_gets_its_own(tmp_path, noisy, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("a.tif", "b.tif"):
        cb.write(name, noisy)
    assert main(["denoise", "a.tif", "b.tif", "--report", "pages/r.html"]) == 0
    assert sorted(path.name for path in (tmp_path / "pages").iterdir()) == [
        "r_a_denoised.tif.html",
        "r_b_denoised.tif.html",
    ]
    assert not list(tmp_path.glob("*_std*"))
    (tmp_path / "mine.html").write_text("mine")
    assert main(["stack", "a.tif", "b.tif", "--report", "mine.html"]) == 2
    assert main(["denoise", "a.tif", "-o", "c.tif", "--report", "b.tif", "--overwrite"]) == 2
    assert (tmp_path / "mine.html").read_text() == "mine"
    assert "ends in .html" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH to test the report in")
def test_the_page_works_offline_in_a_browser(tmp_path, photo, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cb.write(name := f"{HOSTILE}.png", rng.normal(photo, 25).clip(0, 255).astype("u1"))
    assert main(arguments := ["denoise", name, "--report", "r.html"]) == 0
    with sync_playwright() as driver:
        page, problems = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True), []
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.goto((tmp_path / "r.html").as_uri())

        def roughness():
            shot = np.asarray(Image.open(io.BytesIO(page.locator(".compare").screenshot())).convert("L"), float)
            return abs(np.diff(shot, axis=0)).mean()

        page.locator("input").fill("100")
        before = roughness()
        page.locator("input").fill("0")
        assert roughness() < before / 3
        width = page.get_by_alt_text("Error map").bounding_box()["width"]
        page.get_by_text("Zoom in").click()
        assert page.get_by_alt_text("Error map").bounding_box()["width"] == pytest.approx(2 * width)
        left, frame = page.get_by_alt_text("After").bounding_box()["x"], page.locator(".compare").bounding_box()
        page.locator(".compare").hover()
        page.mouse.down()
        page.mouse.move(frame["x"] + frame["width"] / 2 + 40, frame["y"] + frame["height"] / 2)
        assert page.get_by_alt_text("After").bounding_box()["x"] == pytest.approx(left + 40, abs=2)
        assert page.locator("h1").inner_text() == name
        assert shlex.split(page.locator("dd code").inner_text()) == ["clearbayes", *arguments]
        assert (page.evaluate("window.hacked"), problems) == (None, [])

        page.set_content(cb.denoise(photo, 5)._repr_html_())
        assert page.frame_locator("iframe").get_by_alt_text("After").evaluate("image => image.naturalWidth") == 256
