"""Every task with every kind of prior."""

import numpy as np
import pytest
from conftest import rms, shapes
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle

import clearbayes as cb
from clearbayes import estimators as es
from clearbayes import operators as op
from clearbayes import priors
from clearbayes.core import tiling
from clearbayes.observation import named_psf
from clearbayes.transforms import UndecimatedWavelets

PSF = named_psf("gaussian:1")


def smoother(image, sigma):
    return denoise_tv_chambolle(image, sigma)


@pytest.mark.parametrize(
    "prior",
    [smoother, "nlbayes", priors.Jeffreys, priors.BesselK, es.Thresholding(),
     es.Shrinkage(UndecimatedWavelets("haar")), priors.TotalVariation(15), priors.PowerLaw.fit([shapes(48)])],
    ids=["function", "name", "Jeffreys", "Bessel K", "rule", "shrinkage", "penalty", "Gaussian"],
)  # fmt: skip
def test_every_task_takes_every_prior(prior, rng):
    clean, options = shapes(48), {"prior": prior, "preset": "fast"}
    model, holes = cb.ObservationModel(op.Convolution(PSF, clean.shape), 0.05), rng.random(clean.shape) < 0.3
    noisy, blurred = rng.normal(clean, 0.05), model.sample(clean, rng=rng)
    small = rng.normal(op.Downsampling(2, clean.shape)(clean), 0.05)
    loss = "zero-one" if isinstance(prior, priors.Penalty) else "squared"
    frames = rng.normal([clean] * 4, 0.1)
    for found, plain in (
        (cb.denoise(noisy, **options), noisy),
        (cb.deconvolve(blurred, PSF, 0.05, **options), blurred),
        (cb.inpaint(clean * ~holes, holes, **options), np.where(holes, clean.mean(), clean)),
        (cb.super_resolve(small, 2, 0.05, **options), np.kron(small, np.ones((2, 2)))),
        (cb.stack(frames, align=False, **options), frames.mean(axis=0)),
        (cb.restore(blurred, model, loss=loss, **options), blurred),
    ):
        assert rms(found, clean) < 0.8 * rms(plain, clean), found.origin.call


def test_a_finer_stack_uses_the_prior(rng):
    clean, seen = 1000 + shapes(80), []
    frames = rng.normal([op.Downsampling(2, clean.shape)(clean)] * 4, 0.05)
    found = cb.stack(frames, factor=2, prior=lambda x, sigma: seen.append(x.mean()) or smoother(x, sigma))
    np.testing.assert_allclose(seen, [clean.mean()] * 12, atol=0.02)
    assert rms(found, clean) < 0.025


@pytest.mark.parametrize(
    ("axes", "shape", "given"),
    [
        ("X", (50,), (50,)),
        ("YX", (21, 30), (21, 30)),
        ("YXS", (21, 30, 3), (21, 30, 3)),
        ("SYX", (3, 21, 30), (3, 21, 30)),
        ("ZYX", (4, 21, 30), (4, 21, 30)),
        ("YXC", (21, 30, 2), (21, 30)),
    ],
)
def test_a_function_sees_the_image_as_the_user_does(rng, axes, shape, given):
    image, calls = rng.normal(500, 7, shape), []

    def shrink(x, sigma):
        calls.append((x.shape, sigma))
        return 0.25 * x + np.arange(x.size).reshape(x.shape)

    found = cb.denoise(image, 7, prior=shrink, axes=axes, workers=1).image
    assert calls == [(given, pytest.approx(7))] * (2 if "C" in axes else 1)
    np.testing.assert_allclose(
        *((found[..., 1], shrink(image[..., 1], 7)) if "C" in axes else (found, shrink(image, 7))), atol=1e-3
    )


def test_a_function_states_its_halo(rng, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 100**2)
    image, sides = rng.normal(size=(2, 300, 400)), set()

    def wide(x, sigma):
        sides.add(x.shape)
        return ndimage.uniform_filter(x, 91)

    expected, inner = ndimage.uniform_filter(image, (1, 91, 91)), np.s_[:, :-45, :-45]
    assert abs(cb.denoise(image[0], 1, prior=wide).image - expected[0])[inner[1:]].max() > 1e-3
    sides.clear()
    np.testing.assert_allclose(
        cb.denoise(image, 1, prior=es.FunctionPrior(wide, (0, 48))).image[inner], expected[inner], atol=1e-5
    )
    assert len(sides) > 1 and all(len(shape) == 2 and shape[0] % 16 == shape[1] % 16 == 0 for shape in sides)
    np.testing.assert_allclose(
        cb.denoise(image[0], 1, prior=es.FunctionPrior(wide, None)).image, expected[0], atol=1e-5
    )


@pytest.mark.parametrize("kind", ["photons", "correlated", "map"])
def test_the_task_brings_the_noise_law_to_a_function(photo, kind):
    law = {
        "photons": cb.noise.PoissonGaussian(8),
        "correlated": cb.noise.Correlated.from_kernel(named_psf("gaussian:0.8"), 20),
        "map": cb.noise.Gaussian(np.broadcast_to(np.geomspace(3, 60, 128), (128, 128))),
    }[kind]
    truth = photo[:128, 30:158]
    noisy = law.sample(truth, rng=0)

    def white(image, sigma):
        return cb.denoise(image, sigma, preset="fast").image

    assert rms(cb.denoise(noisy, law, prior=white), truth) < 0.9 * rms(white(noisy, rms(noisy, truth)), truth)


def test_explicit_priors_give_the_exact_mode(noisy, rng):
    expected = denoise_tv_chambolle(noisy, 20 * 0.05**2, eps=1e-8, max_num_iter=3000)
    assert rms(cb.denoise(noisy, 0.05, prior=priors.TotalVariation(20)), expected) < 1e-3
    prior = priors.LowRank.fit(rng.normal(size=(6, 8, 8)))
    truth, holes, basis = prior.sample(rng=rng), rng.random((8, 8)) < 0.5, prior.components.reshape(5, -1).T
    observed, seen = rng.normal(truth, 0.3), (basis * prior.deviations)[~holes.ravel()]
    weights = np.linalg.solve(seen.T @ seen + 0.3**2 * np.eye(5), seen.T @ (observed - prior.mean)[~holes])
    expected = prior.mean + (basis @ (weights * prior.deviations)).reshape(8, 8)
    np.testing.assert_allclose(cb.inpaint(observed, holes, 0.3, prior=prior).image, expected, atol=0.02)


def test_the_mode_under_few_photons_is_the_same_by_both_routes(clean, rng):
    counts, prior = rng.poisson((clean - 0.28) * 30), priors.TotalVariation(0.5)
    exact = cb.restore(counts, cb.ObservationModel(op.Identity(clean.shape), cb.noise.Poisson()), prior, "zero-one")
    assert rms(cb.denoise(counts, cb.noise.Poisson(), prior=prior), exact.image) < 0.1 * rms(counts, exact.image)


def test_priors_for_one_shape_see_no_margins(rng):
    examples = ndimage.gaussian_filter(rng.normal(size=(5, 24, 24)), (0, 1.5, 1.5))
    blurred = rng.normal(ndimage.convolve(examples[3], PSF), 0.02)
    for prior in (priors.Examples(examples), priors.LowRank.fit(examples)):
        assert rms(cb.deconvolve(blurred, PSF, 0.02, prior=prior), examples[3]) < 0.1 * examples[3].std()
        with pytest.raises(cb.InputError, match="for the shape"):
            cb.denoise(blurred[1:], 0.02, prior=prior)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prior": 3}, "pass a function"),
        ({"prior": priors.TotalVariation}, "pass a function"),
        ({"prior": "tv"}, "choose from"),
        ({"prior": lambda x, sigma: None}, "must return the denoised image"),
        ({"prior": lambda x, sigma: x * np.nan}, "NaN"),
        ({"prior": smoother, "method": "gsm"}, "either"),
    ],
)
def test_a_bad_prior_names_its_cause(noisy, options, cause):
    with pytest.raises(cb.InputError, match=cause):
        cb.denoise(noisy, 0.05, **options)
    with pytest.raises(cb.InputError, match="loss='squared'"):
        cb.restore(noisy, cb.ObservationModel(op.Identity(noisy.shape), 0.05), smoother, "absolute")
