"""Operators, priors and the estimators on them, against dense linear algebra."""

import numpy as np
import pytest
from conftest import rms
from scipy import ndimage, signal, sparse, stats
from skimage.restoration import denoise_tv_chambolle
from skimage.transform import radon

import clearbayes as cb
from clearbayes import estimators as es
from clearbayes import operators as op
from clearbayes import priors
from clearbayes.observation import GammaCurve, NonLinear, Saturation

RANDOM = np.random.default_rng(1)
SHAPE, KERNEL = (6, 8), RANDOM.random((3, 4))
BLUR = op.Convolution(KERNEL / KERNEL.sum(), SHAPE)
HOLES = RANDOM.random(SHAPE) < 0.3
OPERATORS = [
    op.Identity((5,)), BLUR, op.Convolution(RANDOM.random((9, 2, 3)), (4, 5, 6)), op.ValidConvolution(KERNEL, SHAPE),
    op.ValidConvolution(KERNEL, (2, 5, 7)), op.Mask(HOLES), op.Downsampling((1, 2, 3), (2, 4, 6)),
    op.Shift((0.3, -1.6), SHAPE), op.LowPass(0.2, (9,)), op.Radon([0, 30, 100], (2, 6, 8)),
    op.Matrix(RANDOM.random((3, 5))), op.Matrix(sparse.eye_array(6, 8), (2, 4), (3, 2)), op.Matrix(BLUR.to_scipy()),
    op.Stacked([op.Downsampling(2, SHAPE) @ op.Shift(shift, SHAPE) @ BLUR for shift in (0, 0.5)]),
]  # fmt: skip


def dense(operator):
    return operator.to_scipy() @ np.eye(np.prod(operator.in_shape))


def covariance(apply, shape=SHAPE):
    return np.array([apply(unit.reshape(shape)).ravel() for unit in np.eye(np.prod(shape))])


@pytest.mark.parametrize("operator", OPERATORS)
def test_adjoints(operator):
    assert op.dot_test(operator) < 1e-12


def test_the_dot_test_catches_a_wrong_adjoint():
    class Wrong(op.Convolution):
        _backward = op.Convolution._forward

    assert op.dot_test(Wrong(KERNEL, SHAPE)) > 1e-3


def test_operators_match_other_libraries(rng):
    x = rng.random(SHAPE)
    np.testing.assert_allclose(op.Convolution(KERNEL, SHAPE)(x), ndimage.convolve(x, KERNEL, mode="wrap"))
    np.testing.assert_allclose(op.Shift((1, -2), SHAPE)(x), np.roll(x, (1, -2), (0, 1)))
    np.testing.assert_allclose(op.Downsampling(2, SHAPE)(x), x.reshape(3, 2, 4, 2).mean(axis=(1, 3)))
    valid = op.ValidConvolution(KERNEL, SHAPE)
    x = rng.random(valid.in_shape)
    np.testing.assert_allclose(valid(x), signal.convolve(x, KERNEL, "valid")[:6, :8])
    assert (BLUR @ op.LowPass(0.3, SHAPE)).transfer is not None and (op.Mask(HOLES) @ BLUR).transfer is None
    blob = ndimage.gaussian_filter(np.pad([[1.0]], ((14, 26), (24, 16))), 2.5)
    assert rms(op.Radon([0, 30, 100], blob.shape)(blob)[:, 10:-10].T, radon(blob.round(5), [0, 30, 100])) < 0.002


@pytest.mark.parametrize(
    "operator", [BLUR, op.Mask(HOLES), op.Downsampling(2, SHAPE), op.LowPass(0.3, SHAPE), op.Radon([0, 90], SHAPE)]
)
def test_least_squares_is_the_pseudo_inverse(operator, rng):
    views = rng.normal(size=(3, *operator.out_shape))
    expected = (np.linalg.pinv(dense(operator), 1e-10) @ views.mean(axis=0).ravel()).reshape(SHAPE)
    np.testing.assert_allclose(es.least_squares(views, operator), expected, atol=1e-5)
    np.testing.assert_allclose(es.pseudo_inverse(views, operator), expected, atol=1e-8)


def test_blue_weighs_by_any_covariance_and_admits_failure(rng):
    matrix, root, y = rng.normal(size=(9, 4)), rng.normal(size=(9, 9)), rng.normal(size=9)
    expected = np.linalg.lstsq(np.linalg.solve(root, matrix), np.linalg.solve(root, y))[0]
    np.testing.assert_allclose(es.least_squares(y, op.Matrix(matrix), root @ root.T), expected, atol=1e-7)
    assert not es.least_squares(y, op.Matrix(matrix), most=2).converged


@pytest.mark.parametrize("form", ["image", "data"])
def test_lmmse_value(form):
    found = es.lmmse(
        [3, 1], op.Matrix([[1, 1, 0], [0, 1, 2]]), 0.5, priors.White([1, 0, -1], np.sqrt([4, 1, 2])), form=form
    )
    np.testing.assert_allclose(found.mean, [2.3035479632, 0.61498028909, 0.15637319317], atol=1e-9)


@pytest.mark.parametrize(
    "prior", [priors.White(1.0, 2.0), priors.PowerLaw(-2, -3, 1.0), priors.LowRank.fit(RANDOM.normal(size=(7, *SHAPE)))]
)
@pytest.mark.parametrize("noise", [cb.noise.Gaussian(0.3), cb.noise.Correlated.from_kernel([[1, 0.4]], 0.3, SHAPE)])
@pytest.mark.parametrize("operator", [BLUR, op.Mask(HOLES) @ BLUR])
def test_the_gaussian_posterior_matches_dense_algebra(operator, noise, prior, rng):
    views = rng.normal(size=(2, *SHAPE))
    matrix = dense(operator)
    signal_part = covariance(lambda x: prior.covariance_power(x, 1))
    noise_part = np.linalg.inv(covariance(lambda x: noise.score(x, 0 * x))) / 2
    gain = signal_part @ matrix.T @ np.linalg.inv(matrix @ signal_part @ matrix.T + noise_part)
    centre, variances = np.broadcast_to(prior.mean, SHAPE).ravel(), np.diag(signal_part - gain @ matrix @ signal_part)
    found = es.lmmse(views, operator, noise, prior)
    np.testing.assert_allclose(
        found.mean.ravel(), centre + gain @ (views.mean(axis=0).ravel() - matrix @ centre), atol=1e-5
    )
    np.testing.assert_allclose(found.variance.ravel(), variances, rtol=2e-3)
    assert np.var([found.sample(rng=rng) for _ in range(40)], axis=0).mean() == pytest.approx(
        variances.mean(), rel=0.25
    )


def test_power_laws_are_recovered_and_whiten():
    truth = priors.PowerLaw(-2.4, -1.0, 5.0)
    images = [truth.sample((128, 128), rng=seed) for seed in range(4)]
    fitted = priors.PowerLaw.fit(images)
    assert (fitted.alpha, fitted.beta, fitted.whiten(images[0]).std()) == pytest.approx((-2.4, -1, 1), abs=0.1)
    noisy = cb.noise.Gaussian(2).sample(op.Convolution(np.ones((3, 3)) / 9, (128, 128))(images[0]), rng=9)
    blind, power = priors.PowerLaw.fit_observation(noisy, psf=np.ones((3, 3)) / 9)
    assert (blind.alpha, power) == pytest.approx((-2.4, 4), rel=0.12)


def test_pca_is_the_sample_covariance(rng, photo):
    examples = rng.normal(size=(5, *SHAPE))
    prior = priors.LowRank.fit(examples)
    np.testing.assert_allclose(
        covariance(lambda x: prior.covariance_power(x, 1)), np.cov(examples.reshape(5, -1).T), atol=1e-12
    )
    assert len(prior.deviations) == 4
    assert priors.LowRank.fit([photo, photo[:50]], 10, patch=8).components.shape == (10, 8, 8)


def test_priors_are_saved_and_version_1_opens(tmp_path, rng):
    for prior in (
        priors.White(1.0, 2.0),
        priors.PowerLaw(-2, 1, 3.0),
        priors.LowRank.fit(rng.normal(size=(5, *SHAPE))),
    ):
        priors.save(tmp_path / "prior.npz", prior)
        np.testing.assert_array_equal(
            priors.load(tmp_path / "prior.npz").sample(SHAPE, rng=0), prior.sample(SHAPE, rng=0)
        )
    np.savez(tmp_path / "old.npz", type="PowerLaw", version=1, alpha=-2.0, beta=1.0, mean=3.0)
    assert priors.load(tmp_path / "old.npz").beta == 1
    np.savez(tmp_path / "new.npz", type="PowerLaw", version=2)
    with pytest.raises(cb.InputError, match="upgrade"):
        priors.load(tmp_path / "new.npz")


@pytest.mark.parametrize("response", [None, GammaCurve(2.2, 30), Saturation(19.0)])
@pytest.mark.parametrize(
    "law",
    [
        cb.noise.Gaussian(2),
        cb.noise.Laplace(2),
        cb.noise.Cauchy(2),
        cb.noise.Poisson(),
        cb.noise.PoissonGaussian(2, 1),
        cb.noise.Gamma(3, True),
        cb.noise.VarianceCurve([0, 50], [1, 4]),
        cb.noise.Correlated.from_kernel([[1, 0.4]], 2),
        cb.noise.Composite(cb.noise.Gaussian(2), impulses=0.2),
    ],
)
def test_the_likelihood_s_gradient(law, response, rng):
    model = cb.ObservationModel(BLUR, law, response, HOLES)
    x = rng.uniform(10, 30, SHAPE)
    direction = rng.normal(size=SHAPE)
    observed = model.sample(x, rng=rng)
    np.testing.assert_array_equal(np.isnan(observed), HOLES)
    slope = (
        model.log_likelihood(observed, x + 1e-6 * direction) - model.log_likelihood(observed, x - 1e-6 * direction)
    ) / 2e-6
    assert np.sum(model.log_likelihood_and_gradient(model.views(observed), x)[1] * direction) == pytest.approx(
        slope, rel=1e-4
    )


def test_every_route_agrees_on_a_gaussian_model(rng):
    matrix = np.array([[1, 1, 0], [0, 1, 2.0]])
    prior = priors.White(np.array([1, 0, -1.0]), np.sqrt([4, 1, 2]))
    y = [3, 1]
    model = cb.ObservationModel(op.Matrix(matrix), 0.5)
    exact = cb.restore(y, model, prior, uncertainty=True)
    np.testing.assert_allclose(es.maximum_a_posteriori(y, model, prior), exact.image, atol=1e-5)
    examples = es.posterior_over_examples(y, model, [prior.sample(rng=rng) for _ in range(8000)])
    np.testing.assert_allclose([examples.mean, examples.variance**0.5], [exact.image, exact.std], atol=0.15)
    assert 50 < examples.effective_size < 1000

    def density(x):
        residual, log_prior = (y - matrix @ x) / 0.5, prior.log_density_and_gradient(x)
        return log_prior[0] - residual @ residual / 2, log_prior[1] + matrix.T @ residual / 0.5

    for langevin in (False, True):
        chain = es.metropolis_hastings(
            density if langevin else lambda x: density(x)[0], np.zeros(3), 30_000, langevin=langevin, rng=0
        )
        assert chain.converged and chain.effective_size.min() > 100
        assert chain.acceptance == pytest.approx(0.574 if langevin else 0.3, abs=0.1)
        np.testing.assert_allclose(
            [chain.mean, chain.median, chain.variance**0.5], [exact.image, exact.image, exact.std], atol=0.12
        )
        np.testing.assert_allclose(
            [chain.marginal_mode, *chain.interval()],
            stats.norm.ppf([[0.5], [0.025], [0.975]], exact.image, exact.std),
            atol=0.35,
        )
    assert not es.metropolis_hastings(lambda x: -np.sum(x**2), np.linspace(50, 60, 200), 200, rng=0).converged


def test_losses_under_a_laplace_prior():
    model, y = cb.ObservationModel(op.Identity((30,)), 1), np.full(30, 3.0)
    found = [
        cb.restore(y, model, priors.L1(1), loss).image.mean()
        for loss in ("squared", "absolute", "zero-one", "pixel-errors")
    ]
    np.testing.assert_allclose(found, [2.0258116019, 2.0124996788, 2, 2], atol=0.05)


def test_penalised_maps(noisy, rng):
    identity = cb.ObservationModel(op.Identity(noisy.shape), 0.05)
    found = es.maximum_a_posteriori(noisy, identity, priors.TotalVariation(20))
    assert found.converged
    assert rms(found, denoise_tv_chambolle(noisy, 20 * 0.05**2, eps=1e-8, max_num_iter=3000)) < 1e-3
    y = rng.normal(size=SHAPE)
    matrix = dense(BLUR)
    smoothness = covariance(lambda x: -priors.Quadratic(2).log_density_and_gradient(x)[1])
    expected = np.linalg.solve(matrix.T @ matrix + smoothness, matrix.T @ y.ravel())
    np.testing.assert_allclose(
        es.maximum_a_posteriori(y, cb.ObservationModel(BLUR, 1), priors.Quadratic(2)).image.ravel(), expected, atol=1e-5
    )
    counts = np.array([0, 3, 10.0])  # the Poisson MAP under an l1 penalty is y / (1 + weight)
    np.testing.assert_allclose(
        cb.restore(counts, cb.ObservationModel(op.Identity((3,)), cb.noise.Poisson()), priors.L1(1), "zero-one"),
        counts / 2,
        atol=1e-3,
    )


@pytest.mark.parametrize("kind", ["radon", "gamma", "function", "counts"])
def test_the_denoiser_inverts_any_model(clean, kind):
    shape, blur = clean.shape, op.Convolution(np.ones((3, 3)) / 9, clean.shape)
    model = {
        "radon": cb.ObservationModel(op.Radon(np.arange(0, 180, 12), shape), 0.2),
        "gamma": cb.ObservationModel(blur, 0.02, GammaCurve()),
        "function": cb.ObservationModel(NonLinear(np.square, lambda x, v: 2 * x * v, shape, shape), 0.05),
        "counts": cb.ObservationModel(op.Convolution(np.full((3, 3), 20), shape), cb.noise.Poisson()),
    }[kind]
    found = cb.restore(model.sample(clean, rng=0), model)
    assert not found.notes
    assert rms(found, clean) < (0.021 if kind == "counts" else 0.02)
