"""Estimators over m views, and the bounds that judge them."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

import clearbayes as cb
from clearbayes import estimators as es
from clearbayes.noise import (
    Cauchy,
    Composite,
    Gamma,
    Gaussian,
    Impulse,
    Laplace,
    Poisson,
    PoissonGaussian,
    VarianceCurve,
)

VIEWS = np.array([4.0, 10, 3, 6, 2, 3, 2, 2, 4])


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (Gaussian(3), 4), (Laplace(3), 3), (Poisson(), 4), (Gamma(3), 4), (Impulse(0.3, 16), 2),
        (Cauchy(1), 2.9685628121), (Cauchy(0.5), 2.9376905559), (Cauchy(0.1), 2.0114187448),
        (PoissonGaussian(1, 1), 3.9906219702),
    ],
)  # fmt: skip
def test_maximum_likelihood_values(law, expected):
    assert es.maximum_likelihood(VIEWS, law) == pytest.approx(expected, abs=1e-6)
    assert cb.stack(VIEWS, law, method="mle").image == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "law",
    [
        Cauchy(0.3),
        Gamma(2, True),
        VarianceCurve([0, 12], [1, 3]),
        Composite(Gaussian(0.5), impulses=0.15, impulse_range=(0, 12)),
    ],
)
@pytest.mark.parametrize("count", [4, 9, 25])
def test_no_point_of_a_dense_grid_is_more_likely(law, count, rng):
    views, weights = law.sample(np.full((count, 40), 5.0), rng=rng), rng.uniform(0.5, 1, count)
    if isinstance(law, Cauchy):
        views[:, ::2] = 3 * views[:, ::2] - 10
    heights = lambda x: np.einsum("m,mp...->p...", weights, law.log_likelihood(views[..., None], x))  # noqa: E731
    found = es.maximum_likelihood(views, law, weights)
    assert np.all(heights(found[:, None])[:, 0] >= heights(np.linspace(0.01, 12, 1200)).max(axis=1) - 1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("count", [1, 2, 3, 8, 25, 37])
def test_averages_match_numpy_with_missing_samples(rng, count, dtype):
    views = rng.normal(size=(count, 7, 43)).astype(dtype)
    views[1:][rng.random(views[1:].shape) < 0.3] = np.nan
    np.testing.assert_array_equal(es.median(views), np.nanmedian(views, axis=0))
    np.testing.assert_allclose(es.mean(views), np.nanmean(views, axis=0), atol=1e-6)
    np.testing.assert_allclose(es.median(np.ma.masked_invalid(views), np.ones(count)), es.median(views), atol=1e-6)
    assert np.isnan(es.median(views * np.nan)).all()


@pytest.mark.parametrize("estimator", [es.mean, es.median, es.mode, partial(es.trimmed_mean, kept=0.4)])
def test_whole_weights_are_repeats(rng, estimator):
    views, weights = rng.integers(5, size=(6, 50)).astype(float), np.array([1, 3, 0, 2, 1, 3])
    if estimator is es.mode:
        views[5] = views[1]  # no ties
    np.testing.assert_allclose(estimator(views, weights), estimator(views.repeat(weights, axis=0)), atol=1e-6)


def test_trimmed_mean_and_mode_match_scipy(rng):
    views = rng.integers(6, size=(40, 30)).astype(float)
    np.testing.assert_allclose(es.trimmed_mean(views, kept=0.6), stats.trim_mean(views, 0.2))
    np.testing.assert_array_equal(np.sum(views == es.mode(views), axis=0), stats.mode(views).count)


def test_method_of_moments():
    assert es.method_of_moments(VIEWS, Impulse(0.3, 16)) == pytest.approx(2.5)
    assert es.method_of_moments(VIEWS, np.exp) == pytest.approx(np.log(4))
    assert es.method_of_moments(VIEWS, lambda x: x**2, bounds=(-9, 0)) == pytest.approx(-2)
    assert es.method_of_moments(VIEWS, Gamma(1, amplitude=True)) == pytest.approx(8 / np.pi**0.5)


@pytest.mark.parametrize(
    ("estimator", "law", "views", "expected"),
    [
        (es.median, Gaussian(2), 201, 2 / np.pi),
        (es.median, Cauchy(2), 201, 8 / np.pi**2),
        (partial(es.trimmed_mean, kept=0.24), Cauchy(2), 201, 0.878),
        (Cauchy(2).mle, Cauchy(2), 81, 0.97),
        (es.mean, Gaussian(2), 9, 1),
        (es.mean, Poisson(), 9, 1),
        (es.mean, Gamma(3), 9, 1),
        (es.mean, Laplace(2), 9, 0.5),
    ],
)
def test_efficiencies(estimator, law, views, expected):
    assert es.efficiency(estimator, np.full(1000, 5.0), law, views=views, draws=20, rng=0) == pytest.approx(
        expected, abs=0.03
    )


@pytest.mark.parametrize(
    "law",
    [PoissonGaussian(2, 1.5, 1), PoissonGaussian(2, 0.4), Gamma(2, True), VarianceCurve([0, 12], [1, 4]), Cauchy(2)],
)
def test_fisher_information_is_the_variance_of_the_score(law):
    views = law.sample(np.full(30_000, 5.0), rng=0)
    scores = (law.log_likelihood(views, 5.001) - law.log_likelihood(views, 4.999)) / 0.002
    assert law.fisher_information(5) == pytest.approx(np.mean(scores**2), rel=0.04)


def test_the_amplified_mean_trades_bias_for_variance():
    gain = es.best_gain(0.5, 4)
    risk = es.monte_carlo_risk(partial(es.amplified_mean, gain=gain), np.full(200, 1.0), Gaussian(2), views=4, rng=0)
    np.testing.assert_allclose(
        [gain, risk.bias.mean(), risk.variance.mean(), risk.mse.mean()], [0.5, -0.5, 0.25, 0.5], atol=0.01
    )


def test_linear_bound():
    np.testing.assert_allclose(
        es.linear_cramer_rao_bound([[1, 0], [1, 1]], [1, 4], views=2), [[0.5, -0.5], [-0.5, 2.5]]
    )
    with pytest.raises(cb.InputError, match="rank 1"):
        es.linear_cramer_rao_bound([[1, 1]], 1)
