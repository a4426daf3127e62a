"""Each published method against its formula, written out directly and slowly."""

import numpy as np
import pytest
from conftest import psnr
from skimage.restoration import denoise_nl_means

import clearbayes as cb
from clearbayes.estimators import TextbookBayes, TextbookMeans
from clearbayes.noise.field import NoiseField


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
    np.testing.assert_allclose(cb.denoise(y, 25, method=TextbookBayes()).image, 25 * second, atol=1e-3)


def test_block_means_are_as_good_as_another_librarys(photo, rng):
    noisy = rng.normal(clean := photo[:128, :128], 25)
    peer = psnr(denoise_nl_means(noisy, 5, 10, 15, sigma=25), clean)
    pixel, block = (psnr(cb.denoise(noisy, 25, method=TextbookMeans(blockwise=way)), clean) for way in (False, True))
    assert pixel < block == pytest.approx(peer, abs=0.2)  # scikit-image weighs the reference and aggregates otherwise


@pytest.mark.parametrize("blockwise", [False, True])
def test_means_follow_a_map_of_the_noise(rng, blockwise):
    sigmas = np.where(np.arange(96) < 48, 1.0, 30.0) * np.ones((48, 1))
    found = cb.denoise(rng.normal(0, sigmas), sigmas, method=TextbookMeans(blockwise=blockwise)).image
    assert max(found[:, :36].std(), found[:, 60:].std() / 30) < 0.25
