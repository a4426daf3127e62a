"""The learned gains and the error maps."""

from importlib.resources import files

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from conftest import psnr, stars
from scipy import ndimage, special, stats

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.estimators.learned import gains as network
from clearbayes.estimators.learned.gain_features import GainFeatures


@pytest.mark.parametrize("width", [26, 194])
def test_kernels_match_scipy(width, rng, monkeypatch):
    net = network.EMISSION
    weights = {
        name: value.astype(float) for name, value in np.load(files(network.__package__) / f"{net.name}.npz").items()
    }

    def layer(name, planes, dilation=1):
        taps = weights[f"{name}.weight"]
        spaced = np.zeros((*taps.shape[:2], *[(taps.shape[2] - 1) * dilation + 1] * 2))
        spaced[..., ::dilation, ::dilation] = taps
        sums = [
            sum(ndimage.correlate(*pair, mode="constant") for pair in zip(planes, filters, strict=True))
            for filters in spaced
        ]
        return np.array(sums) + weights[f"{name}.bias"][:, None, None]

    evidence = GainFeatures(
        *(rng.normal(0, scale, (100, width)).astype("f4") for scale in (1, 0.2, 1, 0.5)), rng.random(6, "f4")
    )
    slow, slow_guide = (
        ndimage.convolve(plane, np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256) for plane in (evidence.detail, evidence.guide)
    )
    fine = evidence.removed, 3 * evidence.revised, 3 * (evidence.detail - slow), 2 * (evidence.guide - slow_guide)
    cells = [plane[row::2, column::2] for plane in fine for row in (0, 1) for column in (0, 1)]
    cells = np.array([*cells, *(plane.reshape(50, 2, -1, 2).mean(axis=(1, 3)) for plane in (slow, slow_guide / 2))])
    context = np.multiply.outer(evidence.context, np.ones(cells.shape[1:]))
    state = np.maximum(layer("head", np.concatenate([cells / (1 + abs(cells) / 12), context])), 0)
    for index in range(0, len(net.dilations), 2):
        inner = np.maximum(layer(f"body.{index}", state, net.dilations[index]), 0)
        state = np.maximum(state + layer(f"body.{index + 1}", inner, net.dilations[index + 1]), 0)
    shares = special.expit(
        np.concatenate([layer(name, np.pad(state, ((0, 0), (0, 1), (0, 1)))) for name in ("tail", "lean")])
    )
    planes = [np.pad(plane, 2, "edge") for plane in (evidence.removed, evidence.revised, evidence.detail)]
    change = np.zeros((104, width + 4))
    for y, x in np.ndindex(51, width // 2 + 1):
        patch, (gain, loss, lean) = np.s_[2 * y : 2 * y + 4, 2 * x : 2 * x + 4], np.split(shares[:, y, x], 3)
        data, earlier, signal = (network.ATOMS @ plane[patch].ravel() for plane in planes)
        mean = (2 * lean - 1) * earlier.clip(-3, 3) - loss * signal.clip(-3, 3)
        change[patch] += (network.ATOMS.T @ (mean + gain * (data - mean))).reshape(4, 4) / 4
    for index, added in enumerate(layer("add", state)[:4]):
        change[2 + index // 2 : -2 : 2, 2 + index % 2 : -2 : 2] += np.tanh(added / 10)
    monkeypatch.setattr(network, "_STRIP", 30)
    found, variance = net.correct(evidence, with_variance=True)
    np.testing.assert_allclose(found, change[2:-2, 2:-2], atol=3e-3)
    np.testing.assert_allclose(np.log(variance[::2, 1::2]), np.minimum(layer("spread", state)[1], 0.3), atol=1e-3)


@pytest.mark.parametrize("name", ["photo", "colour_photo"])
def test_gains_improve_on_non_local_bayes(request, name):
    clean = request.getfixturevalue(name)
    noisy = cb.noise.Gaussian(25).sample(clean, rng=0)
    assert psnr(cb.denoise(noisy, 25), clean) > psnr(cb.denoise(noisy, 25, method="nlbayes"), clean) + 0.1


def test_best_improves_on_balanced(photo):
    noisy = cb.noise.Gaussian(25).sample(photo, rng=0)
    assert psnr(cb.denoise(noisy, 25, preset="best"), photo) > psnr(cb.denoise(noisy, 25), photo) + 0.04


@pytest.mark.parametrize("preset", ["balanced", "best"])
def test_pure_noise_yields_nothing(rng, preset):
    assert abs(cb.denoise(rng.normal(size=(256, 256)), preset=preset).image).max() < 1


@pytest.mark.parametrize("preset", ["balanced", "best"])
def test_faint_stars_keep_as_much_flux_as_without_the_gains(rng, preset):
    clean = stars(256, (np.argwhere(np.ones((12, 12))) + rng.random((144, 2)) / 3) * 20 + 12, 2.5, 35)
    noisy, near = rng.normal(clean), clean > 0.2
    auto, plain = (cb.denoise(noisy, 1, method=method, preset=preset).image for method in ("auto", "nlbayes"))
    assert psnr(auto, clean) > psnr(plain, clean)
    assert abs(auto[near].sum() / clean[near].sum() - 1) <= abs(plain[near].sum() / clean[near].sum() - 1)


def coverage(clean, law, **options):
    """Of 90% intervals, from the calmest fifth of the pixels to the busiest."""
    found = cb.denoise(law.sample(clean, rng=0), law, uncertainty=True, **options)
    covered = (abs(found.image - clean) < 1.645 * found.std).ravel()[np.argsort(found.std, axis=None)]
    return [part.mean() for part in np.array_split(covered, 5)]


@pytest.mark.parametrize(
    ("law", "options", "margin"),
    [
        (cb.noise.Gaussian(25), {}, 0.05),
        (cb.noise.PoissonGaussian(6), {}, 0.05),
        (cb.noise.PoissonGaussian(64), {}, 0.07),
        (cb.noise.Gaussian(25), {"method": "nlbayes"}, 0.05),
    ],
)
def test_intervals_cover_calm_and_busy_pixels_alike(photo, law, options, margin, monkeypatch):
    assert min(coverage(photo, law, **options)) > 0.85
    # The map assumes that true images have a fine grain. This one has none, so the map is told that.
    monkeypatch.setattr("clearbayes.estimators.law_plan._GRAIN", 0)
    np.testing.assert_allclose(coverage(photo, law, **options), 0.9, atol=margin)


@pytest.mark.parametrize(
    ("law", "method"),
    [(cb.noise.Gaussian(25), "auto"), (cb.noise.PoissonGaussian(6), "auto"), (cb.noise.Gaussian(25), "nlbayes")],
)
def test_intervals_cover_an_image_that_has_the_assumed_grain(photo, law, method):
    grainy = np.random.default_rng(1).normal(photo, 0.02 * stats.median_abs_deviation(photo, None, scale="normal"))
    np.testing.assert_allclose(coverage(grainy.clip(0), law, method=method), 0.9, atol=0.05)


@pytest.mark.parametrize("task", ["deconvolve", "inpaint", "enlarge", "restore"])
def test_intervals_cover_what_other_tasks_cannot_see(photo, rng, task):
    clean, psf = photo[40:136, 60:156], cb.observation.named_psf("gaussian:1.2")
    model, holes = cb.ObservationModel(cb.operators.Convolution(psf, clean.shape), 3), rng.random(clean.shape) < 0.5
    found = {
        "deconvolve": lambda: cb.deconvolve(rng.normal(ndimage.convolve(clean, psf), 3), psf, 3, uncertainty=True),
        "inpaint": lambda: cb.inpaint(clean, holes, uncertainty=True),
        "enlarge": lambda: cb.super_resolve(cb.operators.Downsampling(2, clean.shape)(clean), 2, 0, uncertainty=True),
        "restore": lambda: cb.restore(model.sample(clean, rng=0), model, uncertainty=True),
    }[task]()
    judged = holes if task == "inpaint" else np.ones_like(holes)
    np.testing.assert_array_equal(found.std > 0, judged)
    assert 0.85 < np.mean((abs(found.image - clean) < 1.645 * found.std)[judged]) < 0.96


def test_the_map_follows_units_and_ignores_what_is_masked(noisy):
    mask = np.eye(64, dtype=bool)
    plain = cb.denoise(noisy, 0.05, mask=mask, uncertainty=True)
    scaled = cb.denoise(np.where(mask, 1e9, 1024 * noisy), 0.05 * 1024, mask=mask, uncertainty=True)
    np.testing.assert_array_equal(np.isnan(plain.std), mask)
    np.testing.assert_allclose(scaled.std, 1024 * plain.std, rtol=1e-4)
    assert cb.denoise(noisy).std is None


@pytest.mark.parametrize("suffix", [".png", ".fits"])
def test_the_map_is_saved(tmp_path, noisy, suffix):
    cb.write(tmp_path / f"a{suffix}", data := (noisy * 255).astype("u1"))
    assert main(["denoise", str(tmp_path / f"a{suffix}"), "--uncertainty"]) == 0
    found = (
        fits.getdata(tmp_path / "a_denoised.fits", "STD")
        if suffix == ".fits"
        else tifffile.imread(tmp_path / "a_denoised_std.tif")
    )
    np.testing.assert_array_equal(found, cb.denoise(data, uncertainty=True).std)
