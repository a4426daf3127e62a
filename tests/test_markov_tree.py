"""The hidden Markov tree against a sum over every assignment of its states, and against simulation."""

from itertools import product

import numpy as np
import pytest
from conftest import rms, stars
from scipy import special, stats

import clearbayes as cb
from clearbayes.estimators import Bayes, Shrinkage, TreeBayes
from clearbayes.estimators.sparse.planes import NoisyImage
from clearbayes.priors import HiddenMarkovTree

# Shapes and parents of the bands, and then each node's parent among all nodes in turn.
FORESTS = {
    "binary": ([(1,), (2,), (4,)], None, [None, 0, 0, 1, 1, 2, 2]),
    "quadtrees": ([(1, 2), (2, 4)], None, [None, None, 0, 0, 1, 1, 0, 0, 1, 1]),
    "two children, listed first": ([(4,), (2,), (2,), (1,)], [2, 2, None, None], [6, 6, 7, 7, 6, 7, None, None, None]),
}


def enumerated(tree, bands, above, sigma):
    """Every assignment of states, its log probability together with the data, and each node's band."""
    band_of, y = np.repeat(range(len(bands)), [band.size for band in bands]), np.concatenate(bands, axis=None)
    states = np.array(list(product(range(tree.variances.shape[1]), repeat=len(y))))
    parents = np.transpose([0 * states[:, 0] if node is None else states[:, node] for node in above])
    logs = np.log(tree.transitions[band_of, parents, states])
    for part in (y.real, y.imag)[: 1 + np.iscomplexobj(y)]:
        logs += stats.norm.logpdf(part, scale=np.sqrt(tree.variances[band_of, states] + sigma**2))
    return states, parents, logs.sum(axis=1), band_of


@pytest.mark.parametrize("forest", FORESTS)
@pytest.mark.parametrize(("count", "unit"), [(2, 1), (3, 1), (2, 1j)])
def test_the_passes_match_enumeration(forest, count, unit, rng):
    (shapes, parents, above), sigma = FORESTS[forest], 0.7
    tree = HiddenMarkovTree(
        rng.exponential(size=(len(shapes), count)) * 9 ** np.arange(count),
        rng.dirichlet(np.ones(count), (len(shapes), count)),
        parents,
    )
    bands = [rng.normal(0, 2, shape) + unit * rng.normal(0, 2, shape) for shape in shapes]
    states, _, logs, band_of = enumerated(tree, bands, above, sigma)
    chances, y = special.softmax(logs), np.concatenate(bands, axis=None)
    assert tree.log_likelihood(bands, sigma) == pytest.approx(special.logsumexp(logs), abs=1e-10)
    found = np.hstack([band.reshape(count, -1) for band in tree.state_probabilities(bands, sigma)])
    np.testing.assert_allclose(found, [chances @ (states == state) for state in range(count)], atol=1e-12)
    gains = 1 / (1 + sigma**2 / tree.variances[band_of, states])
    spread = chances @ (abs(gains * y - (mean := chances @ gains * y)) ** 2 / (1 + np.iscomplexobj(y)))
    means, variances = zip(*tree.posterior_moments(bands, sigma), strict=True)
    np.testing.assert_allclose(np.concatenate(means, axis=None), mean, atol=1e-12)
    np.testing.assert_allclose(np.concatenate(variances, axis=None), spread + chances @ gains * sigma**2, atol=1e-12)


def test_a_step_of_em_matches_enumeration(rng, monkeypatch):
    shapes, _, above = FORESTS["binary"]
    bands, trees = [rng.normal(0, 4, shape) for shape in shapes], []
    for steps in (0, 1):
        monkeypatch.setattr("clearbayes.priors.mixtures.markov_tree._MOST_STEPS", steps)
        trees.append(HiddenMarkovTree.fit(bands, 0.1))
    states, parents, logs, band_of = enumerated(trees[0], bands, above, 0.1)
    pairs, squares, chances = np.zeros((3, 2, 2)), np.zeros((3, 2)), special.softmax(logs)[:, None]
    np.add.at(pairs, (band_of, parents, states), chances)
    np.add.at(squares, (band_of, states), chances * np.concatenate(bands) ** 2)
    np.testing.assert_allclose(trees[1].variances, squares / pairs.sum(axis=1) - 0.01, rtol=1e-6)
    np.testing.assert_allclose(trees[1].transitions[1:], pairs[1:] / pairs[1:].sum(axis=2, keepdims=True), rtol=1e-6)
    np.testing.assert_allclose(trees[1].transitions[0, 0], pairs[0, 0], rtol=1e-6)


def test_em_recovers_a_tree_under_noise(rng):
    rows = [[[0.6, 0.4]] * 2, [[0.9, 0.1], [0.3, 0.7]], [[0.95, 0.05], [0.5, 0.5]]]
    truth = HiddenMarkovTree(np.array([[8, 400], [2, 100], [1, 40]]) * 1e6, rows)
    bands = [rng.normal(band, 1e3) for band in truth.sample([(64, 64), (128, 128), (256, 256)], rng=1)]
    found = HiddenMarkovTree.fit(bands, 1e3)
    np.testing.assert_allclose(found.variances, truth.variances, rtol=0.1)
    np.testing.assert_allclose(found.transitions[1:], rows[1:], atol=0.02)
    np.testing.assert_allclose(found.transitions[0, 0], rows[0][0], atol=0.03)
    assert found.log_likelihood(bands, 1e3) > truth.log_likelihood(bands, 1e3)


def test_the_tree_beats_the_same_mixture_without_it(photo, rng):
    noisy, wavelets = rng.normal(photo, 25), cb.transforms.Wavelets()
    tree, alone = (
        Shrinkage(wavelets, rule).denoise(noisy, 25) for rule in (TreeBayes(), Bayes(cb.priors.TwoGaussians))
    )
    assert rms(tree, photo) < 0.96 * rms(alone, photo)


def test_the_divergence_in_a_basis_matches_a_finite_difference(photo, rng):
    y, signs = rng.normal(photo / 25 - 5), rng.choice([-1, 1], photo.shape)
    fitted = Shrinkage(cb.transforms.Wavelets(margin=0), TreeBayes()).fit([NoisyImage(y)], None, y.size)
    found = fitted.shrink(NoisyImage(y), with_divergence=True)
    slope = np.mean(signs * (fitted(NoisyImage(y + 0.01 * signs))[0] - found.image)) / 0.01
    assert found.divergence.mean() == pytest.approx(slope, abs=0.005)


def test_a_star_that_the_tree_never_saw_is_kept(rng):
    fitted = Shrinkage(cb.transforms.Wavelets(), TreeBayes()).fit([NoisyImage(rng.normal(size=(96, 96)))], None, 96**2)
    sky = stars(96, [(40.3, 50)], 2.5, 3e4)
    assert abs(fitted(NoisyImage(rng.normal(sky).astype("f4")))[0] - sky).max() < 6


def test_bad_trees_are_named():
    even = np.full((2, 2, 2), 0.5)
    for build in (
        lambda: HiddenMarkovTree([[1, -2], [1, 2]], even),
        lambda: HiddenMarkovTree(np.ones((2, 2)), 2 * even),
        lambda: HiddenMarkovTree(np.ones((2, 2)), even, [1, 0]),
        lambda: HiddenMarkovTree(np.ones((2, 2)), even).log_likelihood([np.ones(2)], 1),
        lambda: HiddenMarkovTree.fit([np.ones(2)], 0),
        lambda: HiddenMarkovTree.fit([np.full(2, np.nan)], 1),
        lambda: TreeBayes(0),
    ):
        with pytest.raises(cb.InputError):
            build()
