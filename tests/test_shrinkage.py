"""Shrinkage rules, alone and combined, against oracle values, other libraries and brute force."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest
import pywt
from conftest import psnr, rms, stars
from scipy import optimize, stats

import clearbayes as cb
from clearbayes import estimators as rules
from clearbayes import priors, transforms
from clearbayes.core import tiling
from clearbayes.estimators import Bayes, BlockJS, Combination, JointBayes, NeighBlock, Shrinkage, Thresholding, methods
from clearbayes.estimators.sparse.planes import NoisyImage
from clearbayes.estimators.sparse.rule import BandSample
from clearbayes.transforms import LocalCosines, Neighbourhood, UndecimatedWavelets, Wavelets

METHODS = ["wavelet", "gsm", "curvelet", "combined"]
TRANSFORMS = [
    transforms.Fourier(),
    Wavelets(),
    UndecimatedWavelets(levels=3),
    transforms.WaveletPackets(),
    transforms.CosinePackets(),
    LocalCosines(4, 2),
    transforms.Curvelets(3),
    transforms.Pyramid(3, 4),
    transforms.Union([Wavelets(levels=3), LocalCosines(4, 4)]),
]
RULES = [
    Thresholding("hard", "universal"),
    Thresholding("firm", "minimax"),
    Thresholding("scad", "sure"),
    Thresholding("hard", "discovery"),
    Thresholding("soft", "cross-validation"),
    BlockJS(),
    NeighBlock(),
    Bayes(priors.BesselK, "zero-one"),
    Bayes(priors.AlphaStable, "absolute", "characteristic"),
    Bayes(priors.Laplace(2.0)),
    JointBayes(priors.GeneralisedGaussian),
    rules.TreeBayes(3),
    JointBayes(priors.BesselK, "em", Neighbourhood(1)),
]


def name(value):
    return type(value).__name__


def test_thresholding_functions():
    z = np.linspace(-9, 9, 181)
    np.testing.assert_allclose(rules.soft(z, 1.55), pywt.threshold(z, 1.55), atol=1e-12)
    np.testing.assert_allclose(rules.hard(z, 1.55), pywt.threshold(z, 1.55, "hard"))
    np.testing.assert_allclose(rules.firm(z, 1.55), pywt.threshold_firm(z, 1.55, 3.1), atol=1e-12)
    np.testing.assert_allclose(rules.scad(np.array([0.5, 1.5, -3, 4]), 1), [0, 0.5, -(2.7 * 3 - 3.7) / 1.7, 4])


def test_thresholds_match_the_oracle(rng):
    assert rules.universal_threshold(65536) == pytest.approx(4.7096400901)
    assert rules.james_stein_gain(30, 4) == pytest.approx(0.39930113389)
    assert rules.sure_threshold([0.2, -0.5, 0.9, -1.4, 3, -4.5, 0.1, 6]) == pytest.approx((0.5, 3.55))
    for n in (256, 65536):  # Donoho and Johnstone (1994): the risks at 0 and at infinity balance
        t = rules.minimax_threshold(n)
        assert (n + 1) * 2 * ((1 + t * t) * stats.norm.sf(t) - t * stats.norm.pdf(t)) == pytest.approx(
            1 + t * t, rel=0.01
        )
    z = rng.normal(np.arange(2000) % 10 == 0) + 3 * (np.arange(2000) % 10 == 0)
    found = stats.false_discovery_control(2 * stats.norm.sf(abs(z))) <= 0.05
    np.testing.assert_array_equal(abs(z) > rules.discovery_threshold(z), found)


@pytest.mark.parametrize("shape", [rules.soft, rules.hard, rules.scad])
def test_chosen_thresholds_are_nearly_the_best(shape, rng):
    x = priors.BernoulliGaussian(0.1, 25).sample(20000, rng=rng)
    z = rng.normal(x)
    least = min(rms(shape(z, threshold), x) for threshold in np.linspace(0.5, 4, 36))
    assert rms(shape(z, rules.sure_threshold(z, shape)[0]), x) < 1.02 * least
    assert rms(shape(z, rules.cross_validated_threshold(z, shape)), x) < 1.05 * least


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        (Thresholding("soft", "universal"), 0.5),
        (Thresholding("hard", "universal"), 0.19),
        (Thresholding(), 0.19),
        (BlockJS(), 0.25),
        (NeighBlock(), 0.23),
    ],
)
def test_classical_rules_reach_their_known_error_on_blocks(rule, error, rng):
    x = pywt.data.demo_signal("Blocks", 4096)
    x *= 5 / x.std()
    method = Shrinkage(Wavelets("sym8", 7, margin=0), rule)
    assert np.mean([rms(method.denoise(rng.normal(x), 1), x) ** 2 for _ in range(4)]) == pytest.approx(error, rel=0.2)


def test_the_undecimated_frame_is_cycle_spinning(noisy):
    rule = Thresholding("hard", 2.5)
    basis = Shrinkage(Wavelets("db2", 2, margin=0), rule)
    spun = [
        np.roll(basis.denoise(np.roll(noisy, by, (0, 1)), 0.05), np.negative(by), (0, 1)) for by in np.ndindex(4, 4)
    ]
    found = Shrinkage(UndecimatedWavelets("db2", 2, margin=0), rule).denoise(noisy, 0.05)
    np.testing.assert_allclose(found, np.mean(spun, axis=0), atol=1e-12)


@pytest.mark.parametrize("transform", [UndecimatedWavelets("db2", 2), transforms.Curvelets(2)], ids=name)
def test_kernels_match_the_posterior_means(transform, photo, rng, monkeypatch):
    monkeypatch.setattr("clearbayes.estimators.sparse.bayes._LEAST_POWER", 1e-6)
    found = transform.analyse(rng.normal(photo[:99, :77] / 25))
    for rule in (Bayes(), JointBayes(step=0.3)):
        around = rule.neighbourhood
        band = around.gather(transform, found, 4, padded=True)
        noise = transform.noise_covariance(4, 2, None, around.members(transform, 4, 2))
        sample = BandSample(around.vectors(transform, found, 4), noise, band.parts, 99 * 77)
        if isinstance(rule, Bayes):
            known = (
                priors.BesselK.fit(sample.scores, 1).scaled(sample.sigma).posterior_mean(sample.vectors, sample.sigma)
            )
        else:
            known = priors.Multivariate.fit(sample.vectors, priors.BesselK, noise, "moments").posterior_mean(
                sample.vectors, noise
            )
        rows, columns = -(-np.array([99, 77]) // transform.bands(2)[4].steps)
        parts = np.stack(rule.fit(sample)(band, False)[0], axis=-1)[:rows, :columns]
        gaps = parts - known.reshape(rows, columns, -1)[..., : band.parts]
        assert max(rms(gaps), rms(gaps[:, 0]), rms(gaps[0])) < 0.01 * sample.sigma


@pytest.mark.parametrize("shape", [(40,), (12, 20), (4, 8, 12)])
def test_gathered_neighbours_wrap_around_their_own_axis(shape, rng):
    transform, around = UndecimatedWavelets("haar", 2, margin=0), Neighbourhood(3)
    found = transform.analyse(rng.normal(size=shape))
    band = around.gather(transform, found, 1)
    for offset, (_, move) in zip(band.offsets, around.members(transform, 1, len(shape)), strict=True):
        known = np.roll(found.values[1], np.negative(move), range(len(shape)))
        np.testing.assert_array_equal(band.on_grid(band.values[offset:]), known)


@pytest.mark.parametrize("transform", TRANSFORMS, ids=name)
@pytest.mark.parametrize("rule", [Bayes(), JointBayes(), Thresholding(), NeighBlock(), rules.TreeBayes()], ids=name)
def test_any_transform_takes_any_kind_of_rule(transform, rule, clean, noisy):
    method = Shrinkage(transform, rule)
    assert rms(cb.denoise(noisy, 0.05, method=method), clean) < 0.04
    for tiny in (np.array([3.0]), np.array([1.0, 2, 3]), np.full((5, 7), 9.0)):
        np.testing.assert_allclose(method.denoise(tiny, 0.1), tiny, atol=0.3 * np.ptp(tiny))


@pytest.mark.parametrize("rule", RULES, ids=name)
def test_every_rule_denoises_and_leaves_little_of_pure_noise(rule, clean, noisy, rng):
    method = Shrinkage(UndecimatedWavelets("haar", 3), rule)
    assert rms(method.denoise(noisy, 0.05), clean) < (0.04 if rule == Bayes(priors.Laplace(2.0)) else 0.027)
    assert rms(method.denoise(rng.normal(size=(64, 64)), 1)) < (0.8 if rule == Bayes(priors.Laplace(2.0)) else 0.3)


def test_volumes_gain_from_a_transform_over_all_axes(clean, rng):
    volume, method = np.tile(clean[::2, ::2], (16, 1, 1)), Shrinkage(UndecimatedWavelets("haar", 2, margin=8))
    noisy = rng.normal(volume, 0.1)
    assert rms(method.denoise(noisy, 0.1), volume) < 0.7 * rms(method.denoise(noisy[0], 0.1), volume[0])


@pytest.mark.parametrize("penalty", ["l1", "l0"])
def test_pursuit_in_a_basis_is_thresholding(noisy, penalty):
    basis = Wavelets(levels=3)
    known = Shrinkage(basis, Thresholding("soft" if penalty == "l1" else "hard", 2.0)).denoise(noisy, 0.05)
    found = rules.basis_pursuit(noisy, 0.05, basis, penalty=penalty, threshold=2)
    assert found.converged
    np.testing.assert_allclose(found, known, atol=1e-9)


def test_pursuit_in_a_union_matches_a_general_solver(rng):
    frame = transforms.Union([Wavelets("haar", 2), LocalCosines(8, 8)], margin=0)
    y = rng.normal(3 * np.sin(np.arange(16)) + 6 * (np.arange(16) == 5))
    atoms = np.array([np.concatenate(frame.analyse(row).values) for row in np.eye(16)]) * 2**0.5
    sparse = np.concatenate(
        [
            np.full(values.size, not band.coarse)
            for values, band in zip(frame.analyse(y).values, frame.bands(1), strict=True)
        ]
    )
    both, coarse = np.hstack([atoms[:, sparse], -atoms[:, sparse]]), atoms[:, ~sparse] @ atoms[:, ~sparse].T @ y / 2
    solved = optimize.minimize(
        lambda a: np.sum((y - coarse - both @ a) ** 2) / 2 + 1.5 * a.sum(),
        np.zeros(52),
        bounds=[(0, None)] * 52,
        tol=1e-13,
    )
    np.testing.assert_allclose(
        rules.basis_pursuit(y, 1, frame, threshold=1.5, most=2000), coarse + both @ solved.x, atol=5e-3
    )


def test_pursuit_takes_complex_frames(clean, noisy):
    assert rms(rules.basis_pursuit(noisy, 0.05, transforms.Curvelets(3), most=20), clean) < 0.025


def test_monte_carlo_sure_tracks_the_error(photo, rng):
    noisy = rng.normal(photo, 25)
    for method in ("wavelet", "nlbayes"):
        found = rules.monte_carlo_sure(lambda y, method=method: cb.denoise(y, 25, method=method), noisy, 25)
        assert found == pytest.approx(rms(cb.denoise(noisy, 25, method=method), photo) ** 2, abs=0.03 * 625)


@pytest.mark.parametrize("rule", [Bayes(), JointBayes(), Thresholding(), BlockJS()], ids=name)
@pytest.mark.parametrize("transform", [UndecimatedWavelets(), transforms.Pyramid()], ids=name)
def test_divergence_matches_a_finite_difference(transform, rule, photo, rng):
    y, signs = rng.normal(photo / 25 - 5), rng.choice([-1, 1], photo.shape)
    fitted = Shrinkage(transform, rule).fit([NoisyImage(y)], None, y.size)
    found = fitted.shrink(NoisyImage(y), with_divergence=True)
    slope = np.mean(signs * (fitted(NoisyImage(y + 0.01 * signs))[0] - found.image)) / 0.01
    assert found.divergence.mean() == pytest.approx(slope, abs=0.015)


def test_weights_follow_the_kind_of_signal(rng):
    t = np.arange(4096)
    x = np.where(t < 2048, 4.0 * (t // 150 % 2), 2 * np.sin(0.7 * t))
    y = rng.normal(x)
    parts = [
        Shrinkage(frame, Bayes(priors.BesselK(0.02, 300)))
        for frame in (UndecimatedWavelets("haar", 6), LocalCosines(64, 8))
    ]
    alone = [part.denoise(y, 1) for part in parts]
    blend, weights = Combination(parts).denoise_with_weights(y, 1)
    assert weights[0, :2048].mean() > 0.65 > 0.3 > weights[0, 2048:].mean()
    assert rms(blend, x) < 0.9 * min(rms(estimate, x) for estimate in alone)
    blend, weights = Combination(parts, "posterior", [3, 1]).denoise_with_weights(y, 1)
    np.testing.assert_allclose(blend, np.sum(weights * alone, axis=0), atol=1e-9)
    assert np.median(weights[0]) == pytest.approx(0.75, abs=0.05)
    assert (
        Combination(parts).learned([x[:2048]], 1).prior[0]
        > 0.8
        > 0.2
        > Combination(parts).learned([x[2048:]], 1).prior[0]
    )


@pytest.mark.parametrize(("method", "least"), [("wavelet", 29.5), ("gsm", 29.9), ("curvelet", 29.6), ("combined", 30)])
def test_named_methods_reach_their_quality_in_any_units(method, least, photo, rng):
    noisy = rng.normal(photo, 25)
    found = cb.denoise(noisy, 25, method=method, workers=2).image
    assert psnr(found, photo) > least
    np.testing.assert_array_equal(found, cb.denoise(noisy, 25, method=method, workers=1).image)
    assert rms(cb.denoise(noisy * 1e-9 + 1, 25e-9, method=method), found * 1e-9 + 1) < 0.05e-9


@pytest.mark.parametrize(
    "law",
    [
        cb.noise.PoissonGaussian(200),
        cb.noise.Gamma(1),
        cb.noise.Cauchy(10),
        cb.noise.Correlated.from_kernel(np.ones((2, 2)), 25, (64, 64)),
        cb.noise.Gaussian(np.tile(np.linspace(3, 60, 128), (128, 1))),
    ],
    ids=name,
)
@pytest.mark.parametrize("method", METHODS)
def test_named_methods_work_under_every_law(method, law, photo):
    noisy = law.sample(clean := photo[:128, :128], rng=0)
    assert (
        psnr(cb.denoise(noisy, law, method=method), clean) > psnr(cb.denoise(noisy, law, method="nlbayes"), clean) - 2.7
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_star_that_the_fit_never_saw_is_kept(method, rng):
    method = pickle.loads(pickle.dumps(methods.METHODS[method](methods.Setting(1, (1, 96, 96), False))))
    fitted, sky = method.fit([NoisyImage(rng.normal(size=(96, 96)))], None, 96**2), stars(96, [(40.3, 50)], 2.5, 3e4)
    found = fitted(NoisyImage(rng.normal(sky)))[0]
    assert abs(found - sky).max() < 6


def test_tiles_share_their_priors_and_give_weights(photo, rng, monkeypatch):
    noisy = np.ma.masked_array(rng.normal(photo, 25), np.eye(256))
    whole = cb.denoise(noisy, 25, method="combined")
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 100**2)
    tiled = cb.denoise(noisy, 25, method="combined")
    assert 0 < np.nanstd(tiled.image - whole.image) < 0.3
    np.testing.assert_allclose(np.sum(tiled.details.weights, axis=0), np.where(noisy.mask, np.nan, 1), atol=2e-3)


def test_bad_choices_are_named():
    for build in (
        lambda: Bayes(priors.White),
        lambda: Bayes(loss="cubic"),
        lambda: Thresholding(threshold=-1),
        lambda: Shrinkage(Wavelets),
        lambda: Combination([Shrinkage(Wavelets())]),
        lambda: Shrinkage(Wavelets()).denoise([1, np.nan], 1),
    ):
        with pytest.raises(cb.InputError):
            build()


@pytest.mark.parametrize("method", ["wiener", "wavelet"])
def test_colour_that_the_survey_missed(method, clean, rng, monkeypatch):
    monkeypatch.setattr("clearbayes.core.survey._WINDOW", 4)
    picture = rng.normal(clean, 0.05)[..., None].repeat(3, axis=2)
    picture[0, 0, 0] += 0.01
    assert rms(cb.denoise(picture, 0.05, method=method).image[..., 1], clean) < 0.05


@pytest.mark.parametrize("method", METHODS)
def test_no_band_waits_for_the_garbage_collector(method, photo):
    cb.denoise(photo, 25, method=method)
    gc.disable()
    tracemalloc.start()
    try:
        cb.denoise(photo, 25, method=method)
        assert tracemalloc.get_traced_memory()[0] < 2 * photo.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()
