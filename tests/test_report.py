"""The HTML report, read back as pictures and driven in a browser."""

import base64
import html
import io
import json
import re
import shlex
import shutil
import zlib

import dask.array
import numpy as np
import pytest
from conftest import stars
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import ndimage
from skimage import data

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.core import tiling
from clearbayes.report import render

FITS = "looks like the noise."
HOSTILE = '<img src=x onerror="window.hacked=1">&{{7*7}}'


def channels(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["channels"]


def values(layer):
    """(planes, colours, rows, columns), by the page's format."""
    planes = np.frombuffer(zlib.decompress(base64.b64decode(layer["data"])), "u1").reshape(4, -1)
    folded = planes.T.copy().view("<u4").ravel()
    counts = np.cumsum((folded >> 1) ^ -(folded & 1), dtype="u4").view("i4").reshape(layer["shape"])
    return np.where(counts == -(2**31), np.nan, layer["zero"] + layer["step"] * counts)


@pytest.mark.parametrize(
    "law", [cb.noise.Gaussian(25), cb.noise.PoissonGaussian(8), cb.noise.Gamma(2), cb.noise.Cauchy(8)], ids=str
)
def test_the_right_law_is_said_to_fit(photo, law):
    assert FITS in render(cb.denoise(law.sample(photo, rng=0), law, preset="fast"))


def test_an_overstated_law_and_lost_detail_are_pointed_out(photo, rng):
    noisy = rng.normal(photo, 10)
    assert "Detail may have been lost" in render(cb.denoise(rng.normal(data.grass()[:200, :200], 5), 25, preset="fast"))
    assert "but weaker" in render(cb.denoise(rng.normal(np.full((128, 128), 99), 10), 25, preset="fast"))
    page = render(cb.denoise(noisy, 10, method=lambda components, *_: [ndimage.gaussian_filter(components[0], 2)]))
    assert all(words in page for words in ("does not quite", "went with it", "lost shading", "look there"))


def test_lost_detail_is_found_away_from_the_middle(rng):
    wide, frames = rng.normal(99, 25, (200, 1500)), rng.normal(99, 25, (7, 100, 100))
    wide[:, :400], frames[1] = data.grass()[:200, :400], data.grass()[:100, :100]
    for estimate in (cb.denoise(wide, 25, preset="fast"), cb.denoise(frames, 25, axes="NYX", preset="fast")):
        assert "Detail may have been lost" in render(estimate)


def test_the_pictures_are_the_data(colour_photo, rng):
    noisy = rng.normal(colour_photo, 20).clip(0, 255).astype("u1")
    page = render(estimate := cb.denoise(noisy, 20, mask=np.eye(192), preset="fast"))
    layers = channels(page)[0]["views"][0]["layers"]
    before, after = (values(layers[name])[0].transpose(1, 2, 0) for name in ("before", "after"))
    np.testing.assert_array_equal(before, np.where(np.eye(192)[..., None], np.nan, noisy))
    np.testing.assert_allclose(after, estimate.image, atol=0.51)
    assert "clearbayes.denoise(image, noise=20, preset='fast', mask=mask)" in html.unescape(page)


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
    assert page.count("What was removed looks like the noise") == 1 + (task == "channels")
    assert page.count("<td>0.00</td>") >= 27 * (task == "stack")


def test_tiny_noiseless_and_empty_results_still_get_a_page(clean):
    for estimate in (
        cb.inpaint(clean, np.eye(64), preset="fast"),
        cb.denoise(np.ones((3, 2))),
        cb.denoise(np.full((20, 20), np.nan), 1),
    ):
        assert "No noise was assumed, or there are too few pixels" in html.unescape(estimate._repr_html_())


def test_the_top_of_the_page_says_that_a_file_holds_more_images(noisy):
    image = cb.Image(noisy, companions=(cb.Image(noisy),))
    page = html.unescape(render(cb.denoise(image, 12, preset="fast")))
    assert page.index("only the first of the file's 2 images") < page.index('id="pictures"')


def test_a_large_page_stays_small(rng):
    noise = rng.integers(256, size=(1500, 1700, 3), dtype="u1")
    noise[96:144, 1536:1584], noise[1392:1440, 288:336] = 255, 0
    page = render(
        cb.Estimate(
            noise[::-1].astype("f4"),
            cb.noise.Gaussian(9),
            noise[:, ::-1].astype("f4"),
            axes="YXS",
            origin=cb.denoise(noise, 0).origin,
        ),
        region=(1200, 5, 100, 200),
    )
    assert len(page) < 10**7
    views = channels(page)[0]["views"]
    assert [view["label"] for view in views[1:]] == ["Your region", "Most removed", "Brightest", "Darkest"]
    np.testing.assert_array_equal(values(views[1]["layers"]["before"])[0, 0], noise[1200:1300, 5:205, 0])
    for view, (row, column) in zip(views[3:], [(120, 1560), (1400, 300)], strict=True):
        top, bottom, left, right = view["box"]
        assert top < row < bottom and left < column < right and view["stride"] == 1


def test_a_long_series_gets_a_window_through_all_of_it(rng, monkeypatch):
    monkeypatch.setattr("clearbayes.report.page._BYTES", 600_000)
    series = rng.normal(0, 1, (3, 2, 4, 128, 128))
    page = render(cb.denoise(series, 1, axes="TCZYX", preset="fast"))
    whole, through = channels(page)[1]["views"]
    assert (whole["indices"], through["indices"]) == ([[1], [2]], [[0, 1, 2], [0, 1, 2, 3]])
    top, bottom, left, right = map(int, through["box"])
    expected = series[:, 1, :, top:bottom, left:right].reshape(through["layers"]["before"]["shape"])
    np.testing.assert_allclose(values(through["layers"]["before"]), expected, atol=1 / 32)


def test_lazy_results_show_the_same(tmp_path, photo, rng, monkeypatch):
    np.save(tmp_path / "a.npy", noisy := rng.normal(photo, 20))
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 100**2)
    monkeypatch.setattr("clearbayes.report.page._BYTES", 60_000)
    whole = cb.denoise(noisy, 20, preset="fast").image
    for lazy in (cb.read(tmp_path / "a.npy", in_memory=0), dask.array.from_array(noisy, 100)):
        for view in channels(render(cb.denoise(lazy, 20, preset="fast")))[0]["views"]:
            top, bottom, left, right = map(int, view["box"])
            np.testing.assert_allclose(values(view["layers"]["after"])[0, 0], whole[top:bottom, left:right], atol=0.6)


def test_reports_never_replace_a_file_and_each_input_gets_its_own(tmp_path, noisy, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("a.tif", "b.tif"):
        cb.write(name, noisy)
    assert main(["denoise", "a.tif", "b.tif", "--report", "pages/r.html"]) == 0
    assert sorted(path.name for path in (tmp_path / "pages").iterdir()) == [
        "r.html",
        "r_a_denoised.tif.html",
        "r_b_denoised.tif.html",
    ]
    assert not list(tmp_path.glob("*_std*"))
    (tmp_path / "mine.html").write_text("mine")
    assert main(["stack", "a.tif", "b.tif", "--report", "mine.html"]) == 2
    assert main(["denoise", "a.tif", "-o", "c.tif", "--report", "b.tif", "--overwrite"]) == 2
    assert (tmp_path / "mine.html").read_text() == "mine"
    assert "ends in .html" in capsys.readouterr().err


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("there is no chromium on PATH to test the report in")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def opened(browser, tmp_path, monkeypatch):
    """Opens a page offline, and fails on any error or request."""
    monkeypatch.chdir(tmp_path)
    problems = []

    def open_page(name, **options):
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url),
        )
        page.goto((tmp_path / name).as_uri())
        return settled(page)

    yield open_page
    assert problems == []


def settled(page):
    page.wait_for_selector("body:not([aria-busy])")
    return page


def shown(page, name="Before and after"):
    address = page.get_by_role("img", name=name, exact=True).evaluate("canvas => canvas.toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))), float)


def place(page):
    return [int(number) for number in re.findall(r"\d+", page.locator("#readout").inner_text())[:2]]


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_picture_pixel_for_pixel(opened, photo, rng, orientation):
    noisy = rng.normal(photo[:200], 25).clip(0, 255).astype("u1")
    cb.write(name := f"{HOSTILE}.png", cb.Image(noisy).described(orientation=orientation))
    assert main(["denoise", name, "--report", "r.html", "-o", "b.png"]) == 0
    page = opened("r.html", device_scale_factor=2)
    page.get_by_role("button", name="1:1").click()
    assert page.get_by_label("Zoom", exact=True).inner_text() == "100%"
    for key, expected in (("End", noisy), ("Home", np.array(Image.open("b.png")))):
        page.get_by_role("slider").press(key)
        canvas, expected = shown(page), np.rot90(expected, -(orientation == 6))
        np.testing.assert_allclose(canvas[canvas[..., 3] > 0][:, 0].reshape(expected.shape), expected, atol=1)
    frame = page.locator("#compare").bounding_box()
    page.mouse.move(frame["x"] + 5, frame["y"] + 99)
    page.mouse.down()
    page.mouse.move(frame["x"] + frame["width"] / 4, frame["y"] + 99)
    assert page.get_by_role("slider").get_attribute("aria-valuenow") == "25"
    assert (page.locator("h1").inner_text(), page.evaluate("window.hacked")) == (name, None)
    assert main(shlex.split(page.locator("dd code").inner_text())[1:]) == 0


def test_keyboard_and_touch_on_a_phone(opened, photo, rng):
    cb.write_report("r.html", cb.stack(rng.normal([photo] * 3, 9)), title="x" * 200)
    page = opened("r.html", viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert (
        min(page.locator("svg text").evaluate_all("all => all.map(text => text.getBoundingClientRect().height)")) > 12
    )
    canvas = page.get_by_role("img", name="Before and after")
    for key in ("+", "+", "ArrowRight", "ArrowUp"):
        canvas.press(key)
    assert (page.locator("#zoom").inner_text(), place(page)) == ("400%", [112, 144])
    frame, device = canvas.bounding_box(), page.context.new_cdp_session(page)

    def touch(*gestures):
        for kind, xs in zip(("touchStart", "touchMove", "touchEnd"), (*gestures, ()), strict=True):
            points = [{"x": frame["x"] + x, "y": frame["y"] + 50, "id": at} for at, x in enumerate(xs)]
            device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.evaluate("new Promise(requestAnimationFrame)")

    before = shown(page, "Error map")
    touch([100], [60])
    np.testing.assert_array_equal(shown(page, "Error map")[:, :200], before[:, 40:240])
    touch([60, 120], [30, 150])
    assert page.locator("#zoom").inner_text() == "800%"


def test_channels_planes_values_and_traces(opened, rng):
    levels = 100.0 * np.arange(1, 7)[:, None, None] + 10 * np.arange(7)[:, None, None, None] + np.zeros((16, 16))
    names, line = (HOSTILE, *"BCDE", "DAPI"), cb.Calibration(0.5, 0, "photons")
    image = cb.Image(levels.astype("u2"), "ZCYX").described(
        channels=names, calibration=(line,), spacing={"Z": cb.Spacing(0.3, "um")}
    )
    cb.write_report("r.html", estimate := cb.denoise(image, 2, preset="fast", uncertainty=True))
    page = opened("r.html")
    page.get_by_label("Channel").select_option("DAPI")
    settled(page).get_by_label("Plane").press("End")
    assert page.locator("#axes output").inner_text() == "7 of 7, at 1.8 µm"
    assert re.search(r"before 330, .* photons", page.locator("#readout").inner_text())
    most = float(page.locator("#std-most").inner_text().removesuffix("photons"))
    assert (
        most == pytest.approx(estimate.std[:, 5].max() / 2, rel=0.01)
        and "photons" in page.locator("#std-bar").inner_text()
    )
    heights = re.findall(r" ([\d.]+)", page.locator("#traces path[stroke-width='1']").get_attribute("d"))
    np.testing.assert_allclose(np.diff(np.array(heights, float), 2), np.zeros(5), atol=0.3)
    assert page.evaluate("window.hacked") is None


@pytest.mark.parametrize("slope", [0, 30])
def test_faint_stars_show_beside_a_bright_one_and_on_a_gradient(opened, rng, slope):
    sky = 1000 + slope * np.arange(128) + stars(128, [(30, 30)], 3, 5e5) + stars(128, [(90, 90)], 3, 600)
    cb.write_report("r.html", cb.denoise(rng.normal(sky, 5).astype("u2"), 5))
    page = opened("r.html")
    page.get_by_role("button", name="1:1").click()
    after = (canvas := shown(page))[canvas[..., 3] > 0][:, 0].reshape(128, 128)
    assert after[90, 90] > after[64, 90] + 25
    page.get_by_label("White").fill("1e9")
    page.get_by_label("White").press("Enter")
    assert shown(page)[..., 0].max() < 9


def test_the_page_has_the_notes_on_writing(opened, photo):
    cb.write("a.tif", 2 * photo)
    assert main(["denoise", "a.tif", "--sigma", "0", "--dtype", "uint8", "--report", "r.html"]) == 0
    assert f"{np.sum(photo > 127):,} values clipped" in opened("r.html").locator("dl").inner_text()


def test_a_batch_has_an_index(opened, tmp_path, noisy):
    for name in ("one/a #1.tif", "two/a #1.tif"):
        (tmp_path / name).parent.mkdir()
        cb.write(name, noisy[0] if "two" in name else noisy)
    for resume in ([], ["--skip-existing"]):
        assert main(["denoise", "one", "two", "bad.tif", "--report", "r.html", "--preset", "fast", *resume]) == 2
    page = opened("r.html")
    assert "No such file" in page.locator("body").inner_text()
    page.get_by_role("link", name="two/a #1.tif").click()
    assert settled(page).get_by_role("img", name="The signal").is_visible()


def test_a_notebook_shows_the_page(browser, photo):
    page = browser.new_page(offline=True)
    page.set_content(
        cb.deconvolve(ndimage.gaussian_filter(photo[:64, :64], 1), "gaussian:1", 1, preset="fast")._repr_html_()
    )
    frame = page.frame_locator("iframe")
    assert (
        "before" in frame.locator("#readout:not(:empty)").inner_text() and frame.get_by_alt_text("The PSF").is_visible()
    )


def test_missing_pixels_and_no_others_are_magenta(opened, rng):
    noisy, missing = rng.normal(100, 5, (128, 128)), rng.random((128, 128)) < 0.01
    cb.write_report("r.html", cb.denoise(np.where(missing, np.nan, noisy), 5, preset="fast"))
    page = opened("r.html")
    page.get_by_role("button", name="1:1").click()
    after = (canvas := shown(page))[canvas[..., 3] > 0][:, :3].reshape(128, 128, 3)
    np.testing.assert_array_equal(np.all(after == (255, 0, 200), axis=-1), missing)
