"""Each published method against its formula, written out directly and slowly."""

import numpy as np
import pytest
import pywt
from conftest import psnr, rms
from scipy import fft, special, stats
from skimage.restoration import denoise_nl_means

import clearbayes as cb
from clearbayes import priors, transforms
from clearbayes.cli import main
from clearbayes.core import tiling
from clearbayes.estimators import TextbookBayes, TextbookMeans
from clearbayes.estimators.methods import METHODS
from clearbayes.noise.field import NoiseField

PUBLISHED = [name for name in METHODS if name.startswith("published-")]


def window_around(place, side, shape):
    """The patches of a search window, which slides inwards at the border."""
    sides = np.minimum(side, shape)
    return [tuple(np.clip(place - sides // 2, 0, shape - sides) + shift) for shift in np.ndindex(*sides)]


def plain_means(y, size, window, h, blockwise):
    """For (colours, rows, columns) in units of the noise."""
    rim = size // 2
    mirrored = np.pad(y, ((0, 0), (rim, rim), (rim, rim)), "symmetric")
    sums, counts = np.zeros_like(mirrored), np.zeros(mirrored.shape[1:])
    for a, b in np.ndindex(y.shape[1:]):
        patch = mirrored[:, a : a + size, b : b + size]
        places = window_around(np.array([a, b]), window, np.array(y.shape[1:]))
        others = np.array([mirrored[:, c : c + size, d : d + size] for c, d in places if (c, d) != (a, b)])
        weights = np.exp(-np.maximum(np.mean((others - patch) ** 2, axis=(1, 2, 3)) - 2, 0) / h**2)
        weights = np.append(weights, max(weights.max(), 1e-8))
        used = np.ones((size, size)) if blockwise else np.pad([[1.0]], rim)
        sums[:, a : a + size, b : b + size] += used * np.average([*others, patch], 0, weights)
        counts[a : a + size, b : b + size] += used
    return sums[:, rim:-rim, rim:-rim] / counts[rim:-rim, rim:-rim]


def plain_bayes_step(y, pilot, size=5, group=60, window=21, step=3):
    shape, guide = np.array(y.shape) - size + 1, y if pilot is None else pilot
    sums, counts = np.zeros_like(y), np.zeros_like(y)

    def patch(place):
        return np.s_[place[0] : place[0] + size, place[1] : place[1] + size]

    for a in {*range(0, shape[0], step), shape[0] - 1}:
        for b in {*range(0, shape[1], step), shape[1] - 1}:
            places = window_around(np.array([a, b]), window, shape)
            places = sorted(places, key=lambda place: np.sum((guide[patch(place)] - guide[patch((a, b))]) ** 2))[:group]
            examples = np.array([guide[patch(place)].ravel() for place in places])
            mean, signal = examples.mean(axis=0), np.cov(examples.T)
            if pilot is None:
                values, vectors = np.linalg.eigh(signal - np.eye(size**2))
                signal = vectors @ np.diag(values.clip(0)) @ vectors.T
            gain = signal @ np.linalg.inv(signal + np.eye(size**2))
            for place in places:
                sums[patch(place)] += (mean + gain @ (y[patch(place)].ravel() - mean)).reshape(size, size)
                counts[patch(place)] += 1
    return sums / counts


@pytest.mark.parametrize("blockwise", [False, True])
@pytest.mark.parametrize(("colours", "size", "window", "h"), [(1, 5, 21, 0.4), (3, 3, 8, 0.55)])
def test_non_local_means_kernels_match_the_formula(colour_photo, rng, blockwise, colours, size, window, h):
    y = rng.normal(colour_photo[60:78, 70:97, :colours].transpose(2, 0, 1) / 25)
    found = TextbookMeans(size, window, h, blockwise)(list(y[:, None].astype("f4")), [NoiseField()] * colours)
    np.testing.assert_allclose(np.array(found)[:, 0], plain_means(y, size, window, h, blockwise), atol=1e-4)


def test_non_local_bayes_kernels_match_the_formula(photo, rng, monkeypatch):
    monkeypatch.setattr("clearbayes.estimators.patches._BATCH", 7)
    monkeypatch.setattr("clearbayes.estimators.patches._TASK", 30)
    y = rng.normal(photo[70:97, 90:123], 25)
    first = plain_bayes_step(y / 25, None)
    np.testing.assert_allclose(cb.denoise(y, 25, method=TextbookBayes(steps=1)).image, 25 * first, atol=1e-3)
    second = plain_bayes_step(y / 25, first)
    np.testing.assert_allclose(cb.denoise(y, 25, method="published-nlbayes").image, 25 * second, atol=1e-3)


def test_block_means_are_as_good_as_another_librarys(photo, rng):
    noisy = rng.normal(clean := photo[:128, :128], 25)
    peer = psnr(denoise_nl_means(noisy, 5, 10, 15, sigma=25), clean)
    pixel, block = (psnr(cb.denoise(noisy, 25, method=f"published-{way}nlmeans"), clean) for way in ("", "block-"))
    assert pixel < block == pytest.approx(peer, abs=0.2)  # scikit-image weighs the reference and aggregates otherwise


@pytest.mark.parametrize("blockwise", [False, True])
def test_means_follow_a_map_of_the_noise(rng, blockwise):
    sigmas = np.where(np.arange(96) < 48, 1.0, 30.0) * np.ones((48, 1))
    found = cb.denoise(rng.normal(0, sigmas), sigmas, method=TextbookMeans(blockwise=blockwise)).image
    assert max(found[:, :36].std(), found[:, 60:].std() / 30) < 0.25


@pytest.mark.parametrize("method", ["published-nlbayes", "published-block-nlmeans"])
def test_patch_methods_do_not_depend_on_tiles(method, photo, rng, monkeypatch):
    noisy = rng.normal(np.tile(photo[100:116], 2), 25)
    whole = cb.denoise(noisy, 25, method=method, workers=1).image
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 16 * 150)
    np.testing.assert_allclose(cb.denoise(noisy, 25, method=method, workers=2).image, whole, atol=1e-3)


SIDE, PADDED = 96, 128


@pytest.fixture
def scores(photo, rng):
    """A noisy picture in units of its noise."""
    return rng.normal(photo[40 : 40 + SIDE, 60 : 60 + SIDE] / 20)


def in_wavelets(y, estimate):
    """PyWavelets's transform, with ``estimate(levels)`` for each orientation's details, from the coarsest."""
    coarse, *levels = pywt.wavedec2(transforms.Wavelets().extended(y), "sym4", "periodization", 4)
    details = zip(*(estimate(bands) for bands in zip(*levels, strict=True)), strict=True)
    return pywt.waverec2([coarse, *details], "sym4", "periodization")[:SIDE, :SIDE]


def in_blocks(y, estimate):
    """The DCT of 16x16 blocks, with ``estimate([band])`` for each frequency but the lowest."""
    extended = np.roll(transforms.LocalCosines(16, 16).extended(y), 8, (0, 1))
    blocks = fft.dctn(extended.reshape(8, 16, 8, 16), axes=(1, 3), norm="ortho")
    for down, across in list(np.ndindex(16, 16))[1:]:
        [blocks[:, down, :, across]] = estimate([blocks[:, down, :, across]])
    return np.roll(fft.idctn(blocks, axes=(1, 3), norm="ortho").reshape(PADDED, PADDED), -8, (0, 1))[:SIDE, :SIDE]


def inside(band):
    """The coefficients of the picture itself, without those of its extension."""
    return band[: len(band) * SIDE // PADDED, : len(band) * SIDE // PADDED]


def bessel_parameters(band):
    """The signal's variance, and the shape from the cumulants; infinite if the tails are not heavy."""
    second, fourth = np.mean(inside(band) ** 2), np.mean(inside(band) ** 4)
    variance = (second - 1) * (second - 1 > (2 / inside(band).size) ** 0.5)
    return variance, np.clip(3 * variance**2 / (fourth - 3 * second**2), 0.01, 50) if fourth > 3 * second**2 else np.inf


def bessel_mean(y):
    variance, shape = bessel_parameters(y)
    if not variance or np.isinf(shape):
        return y * variance / (variance + 1)
    if shape > 1:
        u = stats.gamma.ppf((np.arange(400) + 0.5) / 400, shape, scale=variance / shape)
        weights = stats.norm.pdf(y[..., None], scale=np.sqrt(u + 1))
        return y * (weights @ (u / (u + 1))) / weights.sum(axis=-1)
    # Cells of x, each with its share of the density |x|**(p - 1) exp(-r |x|).
    edges = np.linspace(0, (abs(y).max() + 8) ** 0.5, 400) ** 2
    x = (edges[1:] + edges[:-1]) / 2
    masses = np.diff(edges**shape) * np.exp(-x * (2 * shape / variance) ** 0.5)
    up, down = (np.exp(-((y[..., None] - side) ** 2) / 2) * masses for side in (x, -x))
    return (up - down) @ x / (up + down).sum(axis=-1)


def bessel_means(bands):
    return [bessel_mean(band) for band in bands]


def test_the_bessel_k_mean_matches_its_integral(scores):
    assert rms(cb.denoise(scores, 1, method="published-bessel-k"), in_wavelets(scores, bessel_means)) < 2e-3


def test_the_bessel_k_mode_matches_a_search(scores):
    def modes(y):
        variance, shape = bessel_parameters(y)
        if not variance or np.isinf(shape):
            return y * variance / (variance + 1)
        x, prior = np.linspace(1, 1e-4, 2000) * abs(y)[..., None], priors.BesselK(shape, variance / shape)
        heights = prior.log_density(x) if shape > 1 else (shape - 1) * np.log(x) - x * (2 / prior.scale) ** 0.5
        # Go from y towards 0 for as long as the posterior rises.
        falls = np.diff(heights - (x - x[..., :1]) ** 2 / 2, append=-np.inf) < 0
        return np.sign(y) * np.take_along_axis(x, falls.argmax(axis=-1)[..., None], -1)[..., 0]

    known = in_wavelets(scores, lambda bands: [modes(band) for band in bands])
    # The rule is tabulated, which spreads its jump at the threshold over 0.05 sigma.
    assert rms(cb.denoise(scores, 1, method="published-bessel-k-map"), known) < 0.025


def test_the_stable_mean_matches_its_fourier_integrals(scores):
    def mean(y):
        prior, omega = priors.AlphaStable.fit(inside(y), 1), np.linspace(0, 7**0.5, 6001)[1::2] ** 2
        if isinstance(prior, priors.Normal):
            return y * prior.variance / (prior.variance + 1)
        weights = omega**0.5 * np.exp(-((prior.scale * omega) ** prior.alpha) - omega**2 / 2)
        return y - np.sin(y[..., None] * omega) @ (omega * weights) / (np.cos(y[..., None] * omega) @ weights)

    known = in_wavelets(scores, lambda bands: [mean(band) for band in bands])
    assert rms(cb.denoise(scores, 1, method="published-alpha-stable"), known) < 2e-3


def test_the_combination_matches_its_formula(scores):
    estimates, likelihoods = [], []
    for basis in (in_wavelets, in_blocks):
        variances = []

        def removed(bands, variances=variances):
            variances += [max(np.mean(inside(band) ** 2) - 1, 0) * band.size / PADDED**2 for band in bands]
            return [0 * band for band in bands]

        likelihoods.append(stats.norm.pdf(scores, basis(scores, removed), np.sqrt(sum(variances) + 1)))
        estimates.append(basis(scores, bessel_means))
    found, weights = cb.denoise(scores, 1, method="published-combined"), likelihoods / np.sum(likelihoods, axis=0)
    np.testing.assert_allclose(found.details.weights, weights, atol=1e-3)
    assert rms(found, np.sum(weights * estimates, axis=0)) < 2e-3


def test_the_tree_rule_is_the_prior_on_each_orientation(scores, monkeypatch):
    monkeypatch.setattr("clearbayes.priors.mixtures.markov_tree._MOST_STEPS", 10)
    monkeypatch.setattr("clearbayes.priors.mixtures.markov_tree._TOLERANCE", -1)

    def means(bands):
        tree = priors.HiddenMarkovTree.fit([inside(band) for band in bands], 1)
        return [mean for mean, _ in tree.posterior_moments(bands, 1)]

    assert rms(cb.denoise(scores, 1, method="published-markov-tree"), in_wavelets(scores, means)) < 1e-4


@pytest.mark.parametrize(
    ("method", "transform"),
    [
        ("published-multivariate", transforms.UndecimatedWavelets()),
        ("published-multivariate-curvelet", transforms.Curvelets()),
    ],
)
def test_the_multivariate_estimator_is_a_mixture_of_dense_wiener_filters(method, transform, scores):
    y, around = scores[:40, :40], transforms.Neighbourhood()
    found, values = transform.analyse(y), []
    everywhere = transforms.Coefficients(found.values, transform.extended_shape(y.shape))
    for index, (band, noisy) in enumerate(zip(transform.bands(2), found.values, strict=True)):
        if band.coarse:
            values.append(noisy)
            continue
        noise = transform.noise_covariance(index, 2, None, around.members(transform, index, 2))
        prior = priors.Multivariate.fit(around.vectors(transform, found, index), priors.BesselK, noise, "moments")
        vectors, multipliers, logs = around.vectors(transform, everywhere, index), [1.0], [0.0]
        if isinstance(law := prior.multiplier, priors.BesselK):  # cells of log U, with their probabilities
            edges = np.append(0, np.exp(np.linspace(-4, 2, 40) * np.clip(3 / law.shape**0.5, 0.5, 3.5)))
            masses, means = (-np.diff(stats.gamma.sf(edges, law.shape + k, scale=law.scale)) for k in (0, 1))
            multipliers, logs = (means / (masses + 1e-300))[masses > 0], np.log(masses[masses > 0])
        totals = np.multiply.outer(multipliers, prior.covariance) + noise
        solved = vectors @ np.linalg.inv(totals)
        logs = (logs - np.linalg.slogdet(totals)[1] / 2)[:, None] - np.sum(solved * vectors, axis=2) / 2
        means = vectors[:, :2] - np.einsum("kn,kni->ni", special.softmax(logs, 0), solved @ noise[:, :2])
        values.append((means @ (1, 1j) if band.is_complex else means[:, 0]).reshape(noisy.shape))
    known = transform.synthesise(transforms.Coefficients(values, y.shape))
    assert rms(cb.denoise(y, 1, method=method), known) < 5e-3


@pytest.mark.parametrize("method", PUBLISHED)
def test_published_methods_take_signals_colours_photons_and_files(method, colour_photo, rng, tmp_path):
    signal = np.repeat(rng.normal(0, 60, 8), 64)
    assert rms(cb.denoise(rng.normal(signal, 20), method=method), signal) < 14
    clean, law = colour_photo[40:104, 60:124], cb.noise.PoissonGaussian(8)
    noisy = law.sample(clean, rng=0)
    assert psnr(cb.denoise(noisy, law, method=method), clean) > psnr(noisy, clean) + 5
    for shape in [(1,), (2, 40), (3, 3)]:
        np.testing.assert_allclose(cb.denoise(np.full(shape, 7.0), 1, method=method).image, 7, atol=1e-5)
    np.save(tmp_path / "in.npy", grey := noisy[:24, :24, 0])
    assert main(["denoise", str(tmp_path / "in.npy"), "--sigma", "30", "--method", method]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "in_denoised.npy"), cb.denoise(grey, 30, method=method).image)
