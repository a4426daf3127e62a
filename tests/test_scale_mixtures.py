"""Scale mixtures against values from multiple-precision integration, SciPy's laws and simulation."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy import optimize, special, stats

import clearbayes as cb
from clearbayes.priors import (
    AlphaStable,
    BernoulliGaussian,
    BesselK,
    GeneralisedGaussian,
    Jeffreys,
    Laplace,
    Multivariate,
    Normal,
    Student,
    TwoGaussians,
    besov_decay,
    in_besov,
)

# At y = 3 and sigma = 1: the marginal density, and the posterior mean, variance and median.
ORACLE = {
    BesselK(0.3, 10): (0.03428904862, 2.1598230648, 1.2180392416, 2.1892626629),
    Laplace(1): (0.040633180781, 2.0258116019, 0.94188727554, 2.0124996788),
    GeneralisedGaussian(0.7, 1): (0.054145264542, 2.4505678894, 1.0624734994, 2.4533319369),
    Student(3, 1): (0.040774352967, 1.9952220754, 0.93728060111, 1.9505485529),
    AlphaStable(1, 1): (0.043385822324, 2.2851394291, 1.1148636863, 2.2683746761),
    AlphaStable(1.5, 1): (0.048947423632, 2.140569635, 0.91612031248),
    BernoulliGaussian(0.1, 25): (0.010569135475, 1.7959965162, 2.5538212005, 2.0485412503),
}
FAMILIES = [BesselK, Laplace, GeneralisedGaussian, Student, AlphaStable, BernoulliGaussian, TwoGaussians, Jeffreys]
SIGMA, NOISE = np.array([[4.0, 1], [1, 2]]), np.array([[1, 0.25], [0.25, 1]])


@pytest.mark.parametrize("prior", ORACLE, ids=str)
@pytest.mark.parametrize("unit", [1, -1e-9])
def test_posteriors_match_the_oracle(prior, unit):
    scaled, at = prior.scaled(abs(unit)), (3 * unit, abs(unit))
    found = [scaled.marginal_density(*at) * abs(unit), scaled.posterior_mean(*at) / unit]
    found += [scaled.posterior_variance(*at) / unit**2, scaled.posterior_median(*at) / unit]
    np.testing.assert_allclose(found[: len(ORACLE[prior])], ORACLE[prior], rtol=2e-6)


def test_closed_forms_match_the_oracle():
    prior = BesselK(0.3, 10)
    found = [prior.density(1), prior.closed_form_mean(3, 1), prior.closed_form_threshold(1)]
    found += [prior.closed_form_mode(3, 1), prior.posterior_mode(3, 1, local=True), Jeffreys().posterior_mean(3, 1)]
    found += [AlphaStable(1, 1).closed_form_mean(3, 1), AlphaStable(2, 1).closed_form_mean(3, 1)]
    known = [0.11896898555, 2.0060515725, 2.1205336486, 2.2403328304, 2.270173753, 1.9064192247, 2.2851394291, 2]
    np.testing.assert_allclose(found, known, rtol=1e-6)
    assert prior.posterior_mode(3, 1) == 0
    assert BesselK(1, 4 / np.log(65536)).closed_form_threshold(2) == pytest.approx(2 * 4.7096400901)


@pytest.mark.parametrize("count", [41, 20001])
def test_the_laplace_prior_matches_its_exact_forms_far_out(count):
    y, rate = np.linspace(-60, 60, count), 2.0
    exact = y - rate * (2 * special.expit(special.log_ndtr(y - rate) - special.log_ndtr(-y - rate) - 2 * rate * y) - 1)
    prior = BesselK(1, 2 / rate**2)
    np.testing.assert_allclose(prior.posterior_mean(y, 1), exact, atol=1e-4)
    np.testing.assert_allclose(prior.closed_form_mean(y[:: count // 40], 1), exact[:: count // 40], atol=1e-5)
    np.testing.assert_allclose(prior.saddlepoint_mean(y, 1), exact, atol=0.09)
    np.testing.assert_allclose(prior.posterior_mode(y, 1), y - y.clip(-rate, rate), atol=1e-4)


@pytest.mark.parametrize(
    "prior",
    [Student(1, 0.1), GeneralisedGaussian(0.5, 0.3), TwoGaussians(0.1, 0.05, 30), AlphaStable(1.4, 0.2)],
    ids=str,
)
def test_the_mode_matches_a_dense_search(prior):
    x, y = np.linspace(0, 8, 16001), np.linspace(0.1, 7, 24)
    searched = x[np.argmax(prior.log_density(x) - (y[:, None] - x) ** 2 / 2, axis=1)]
    np.testing.assert_allclose(prior.posterior_mode(y, 1), searched, atol=0.01)


@pytest.mark.parametrize(
    ("prior", "twin"),
    [
        (Laplace(2), stats.laplace(scale=2)),
        (Student(5, 2), stats.t(5, scale=2)),
        (GeneralisedGaussian(0.6, 2), stats.gennorm(0.6, scale=2)),
        (GeneralisedGaussian(1.8, 2), stats.gennorm(1.8, scale=2)),
        (AlphaStable(1, 2), stats.cauchy(scale=2)),
        (AlphaStable(2, 2), stats.norm(scale=8**0.5)),
        (Normal(2), stats.norm(scale=2)),
    ],
    ids=lambda law: str(law) if isinstance(law, cb.priors.ScaleMixture) else "",
)
def test_laws_match_scipy(prior, twin):
    x, draws = np.array([0, 0.01, -1, 7]), prior.sample(20000, rng=0)
    np.testing.assert_allclose(prior.density(x), twin.pdf(x), rtol=1e-5)
    assert stats.kstest(draws, twin.cdf).pvalue > 0.01
    np.testing.assert_allclose(prior.characteristic_function(x / 4), np.cos(np.outer(x / 4, draws)).mean(1), atol=0.02)
    assert prior.kurtosis == pytest.approx(np.nan_to_num(twin.stats("k"), nan=np.inf, posinf=np.inf))


@pytest.mark.parametrize("method", ["likelihood", "em", "cumulants", "characteristic", "quantiles"])
@pytest.mark.parametrize(
    "truth",
    [BesselK(0.4, 20), GeneralisedGaussian(0.8, 1.5), Student(9, 3), AlphaStable(1.3, 2), BernoulliGaussian(0.3, 30)],
    ids=str,
)
def test_fits_recover_parameters_under_noise(truth, method, rng):
    y = 50 * (truth.sample(60000, rng=rng) + rng.normal(size=60000))
    if method == "cumulants" and isinstance(truth, AlphaStable):
        with pytest.raises(cb.InputError, match="no variance"):
            AlphaStable.fit(y, 50, method)
    else:
        found = type(truth).fit(y, 50, method).scaled(1 / 50)
        np.testing.assert_allclose(astuple(found), astuple(truth), rtol=0.06 if method in ("likelihood", "em") else 0.2)


@pytest.mark.parametrize("truth", [BesselK(0.7, 3), TwoGaussians(0.2, 1, 30), Laplace(2), Student(2, 1)], ids=str)
def test_fits_without_noise(truth):
    np.testing.assert_allclose(astuple(type(truth).fit(truth.sample(50000, rng=0))), astuple(truth), rtol=0.06)


@pytest.mark.parametrize("family", FAMILIES)
def test_degenerate_bands_give_sensible_priors(family, rng):
    assert family.fit(np.zeros(9), 1) == family.fit([], 1) == family.fit(0.9 * rng.normal(size=999), 1) == Normal(0)
    assert family.fit([3, -3], 1) == Normal(8**0.5)
    for y in (*rng.normal(size=(6, 500)), np.r_[rng.normal(size=50), 1e7]):
        shrunk = family.fit(y, 1).posterior_mean(y, 1)
        assert np.all((abs(shrunk) <= abs(y)) & (shrunk * y >= 0))
        assert np.median(abs(shrunk)) < 0.3 or (
            y.max() > 1e6 and family in (Laplace, Jeffreys)
        )  # one scale cannot do both


def test_bad_parameters_are_named():
    for build in (lambda: BesselK(0, 1), lambda: AlphaStable(2.5, 1), lambda: BernoulliGaussian(2, 1)):
        with pytest.raises(cb.InputError, match="pass a finite positive value"):
            build()


def test_the_multivariate_form_matches_the_oracle():
    prior = Multivariate(BesselK(0.5, 2), SIGMA)
    assert prior.density([3, -1], NOISE) == pytest.approx(0.0056455755795, rel=1e-4)
    np.testing.assert_allclose(prior.posterior_mean([3, -1], NOISE), [2.3092467166, -0.54274923947], atol=1e-4)


@pytest.mark.parametrize(("method", "error"), [("monte-carlo", 0.05), ("laplace", 0.25)])
def test_other_integrations_come_close(method, error, rng):
    prior = Multivariate(BesselK(0.5, 2), np.kron(np.eye(5), SIGMA))
    y = prior.sample(2000, rng=rng) + rng.normal(size=(2000, 10))
    assert 0 < np.std(prior.posterior_mean(y, 1, method=method) - prior.posterior_mean(y, 1)) < error


@pytest.mark.parametrize("y", [[3, -1], [0.2, 0.4], [-9, 14]])
def test_the_saddlepoint_matches_a_dense_one(y):
    shape, scale, moves = 0.7, 1.5, 0.01 * np.eye(2)

    def cumulants(t):
        room = 1 - scale * t @ SIGMA @ t / 2
        return t @ NOISE @ t / 2 - shape * np.log(room) if room > 0 else np.inf

    def log_density(y):
        options = {"xatol": 1e-11, "fatol": 1e-15}
        t = optimize.minimize(lambda t: cumulants(t) - t @ y, [0, 0], method="Nelder-Mead", options=options).x
        u = shape * scale / (1 - scale * t @ SIGMA @ t / 2)
        curvature = NOISE + u * SIGMA + np.outer(u * SIGMA @ t, u * SIGMA @ t) / shape
        return cumulants(t) - t @ y - np.linalg.slogdet(curvature)[1] / 2

    gradient = [(log_density(y + move) - log_density(y - move)) / 0.02 for move in moves]
    found = Multivariate(BesselK(shape, scale), SIGMA).posterior_mean(y, NOISE, method="saddlepoint")
    np.testing.assert_allclose(found, y + NOISE @ gradient, atol=2e-4)


def test_the_saddlepoint_nears_the_posterior_mean_as_the_shape_grows(rng):
    for shape, error in ((1, 0.15), (3, 0.06), (10, 0.015)):
        prior = Multivariate(BesselK(shape, 1 / shape), np.kron(np.eye(5), SIGMA))
        y = rng.normal(prior.sample(500, rng=rng))
        assert np.std(prior.posterior_mean(y, 1, method="saddlepoint") - prior.posterior_mean(y, 1)) < error
    with pytest.raises(cb.InputError, match="Gamma multiplier"):
        Multivariate(Student(3, 1), SIGMA).posterior_mean([1, 2], 1, method="saddlepoint")


@pytest.mark.parametrize(
    "law", [BesselK(2, 1), GeneralisedGaussian(0.8, 1), AlphaStable(1.5, 1), Jeffreys(1, -3, 1)], ids=str
)
def test_joint_densities_match_their_samples(law):
    prior, axis = Multivariate(law, SIGMA), np.linspace(-2.98, 2.98, 150)
    x, places = prior.sample(100000, rng=0), np.stack(np.meshgrid(axis, axis), -1)
    assert prior.density(places).sum() * 0.04**2 == pytest.approx(np.mean(abs(x).max(axis=1) < 3), abs=0.005)
    assert prior.density([2, 1], 0.01) == pytest.approx(prior.density([2, 1]), rel=1e-3)
    if np.isfinite(prior.mardia_kurtosis):
        radii = np.sum(x @ np.linalg.inv(np.cov(x.T)) * x, axis=1)
        assert np.mean(radii**2) - 8 == pytest.approx(prior.mardia_kurtosis, rel=0.1)


@pytest.mark.parametrize("method", ["moments", "em", "likelihood"])
@pytest.mark.parametrize("law", [BesselK(0.5, 2), GeneralisedGaussian(0.6, 0.2), AlphaStable(1.4, 1)], ids=str)
def test_joint_fits_recover_the_law_under_noise(law, method, rng):
    truth = Multivariate(law, 3 * SIGMA)
    y = truth.sample(3000, rng=rng) + rng.multivariate_normal([0, 0], NOISE, 3000)
    found = Multivariate.fit(y, type(law), NOISE, method)
    assert astuple(found.multiplier)[0] == pytest.approx(astuple(law)[0], rel=0.3)
    gain = np.mean(found.log_density(y, NOISE) - truth.log_density(y, NOISE))
    assert gain > (0 if method == "likelihood" else -0.01)


def test_the_besov_relation():
    assert besov_decay([-1, 8, 64, 512]) == pytest.approx(1.5)
    assert [in_besov(1.5, s, 2, q) for s in (0.9, 1, 1.1) for q in (2, np.inf)] == [1, 1, 0, 1, 0, 0]
    assert not in_besov(1.5, 0.9, 2, 2, dimension=2)
    assert not in_besov(1.5, 0.9, 2, 2, tail=1.5)
