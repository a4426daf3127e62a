"""The one solver: `restore` beside the tasks, models of the user's own, and the verdict."""

from dataclasses import dataclass

import numpy as np
import pytest
from conftest import psnr, rms, stars
from scipy import ndimage, signal, stats

import clearbayes as cb
from clearbayes import operators as op
from clearbayes import priors
from clearbayes.core import tiling
from clearbayes.estimators.inverse import dual_step
from clearbayes.estimators.inverse.problem import Problem
from clearbayes.noise import Cauchy, Composite, Gamma, Gaussian, Poisson
from clearbayes.observation import NonLinear, named_psf

PSF, SHAKE = named_psf("gaussian:1.5"), named_psf("motion:7,30")


@pytest.fixture
def scene(photo):
    return photo[40:136, 60:156] + 1


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("kind", ["white", "speckle", "blur", "holes", "mask", "blocks"])
def test_restore_agrees_with_the_tasks(scene, rng, kind, blind):
    holes, inside = rng.random(scene.shape) < 0.4, ...
    operator, law, task = {
        "white": (op.Identity(scene.shape), Gaussian(20), cb.denoise),
        "speckle": (op.Identity(scene.shape), Gamma(1), cb.denoise),
        "blur": (op.ValidConvolution(SHAKE, (80, 80)), Gaussian(3), lambda y, law: cb.deconvolve(y, SHAKE, law)),
        "holes": (op.Identity(scene.shape), Gaussian(0), lambda y, law: cb.inpaint(y, holes, law)),
        "mask": (op.Mask(holes), Gaussian(9), lambda y, law: cb.inpaint(y, holes, law)),
        "blocks": (op.Downsampling(2, scene.shape), Gaussian(5), lambda y, law: cb.super_resolve(y, 2, law)),
    }[kind]
    scene, inside = scene[*map(slice, operator.in_shape)], getattr(operator, "inside", inside)
    missing = holes if kind == "holes" else None
    observed = cb.ObservationModel(operator, law, missing=missing).sample(scene, rng=rng)
    found = cb.restore(observed, cb.ObservationModel(operator, None if blind else law, missing=missing))
    expected = task(observed, found.noise if kind in ("holes", "mask") else None if blind else law)
    assert found.image.shape == scene.shape and found.details.converged
    assert psnr(found.image[inside], scene[inside]) == pytest.approx(psnr(expected, scene[inside]), abs=0.2)
    assert any(note.startswith("found") for note in found.notes) == blind


@pytest.mark.parametrize(("axes", "noise"), [("TYX", 20.0), ("TYX", None), ("CYX", None)])
def test_restore_uses_the_views_of_a_series(scene, rng, axes, noise):
    observed = rng.normal([scene[:48, :48]] * 10, 20)
    found = cb.restore(observed, cb.ObservationModel(op.Identity(observed.shape), noise), axes=axes)
    np.testing.assert_array_equal(found.image, cb.denoise(observed, noise, axes=axes).image)
    assert found.details.converged and found.details.misfit == pytest.approx(0.9, abs=0.15)


def test_restore_works_in_tiles(photo, monkeypatch):
    model = cb.ObservationModel(op.Convolution(3 * SHAKE, photo.shape), 9.0)
    observed, shapes, solve = model.sample(photo, rng=0), [], Problem.solve
    whole = cb.restore(observed, model, preset="fast")
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 100**2)
    monkeypatch.setattr(Problem, "solve", lambda self, tile: shapes.append(tile.values.size) or solve(self, tile))
    tiled = cb.restore(observed, model, preset="fast", start=observed / 3)
    assert len(shapes) == 4 and max(shapes) < 0.5 * photo.size
    inner = np.s_[8:-8, 8:-8]
    assert psnr(tiled.image[inner], photo[inner]) > psnr(whole.image[inner], photo[inner]) - 0.1
    assert psnr(whole, photo) > psnr(observed / 3, photo) + 5


def test_beer_lambert_matches_its_linearised_form(scene, rng):
    density = scene[::2, ::2] * (np.hypot(*np.ogrid[-23.5:24, -23.5:24]) < 22) / 3000
    radon = op.Radon(np.arange(0, 180, 5), density.shape)

    def transmitted(x):
        return 1e4 * np.exp(-radon(x))

    counts = rng.poisson(transmitted(density))
    exact = NonLinear(transmitted, lambda x, v: -radon.adjoint(transmitted(x) * v), radon.in_shape, radon.out_shape)
    found = cb.restore(counts, cb.ObservationModel(exact, Poisson()))
    by_hand = cb.restore(-np.log(counts / 1e4), cb.ObservationModel(radon, Gaussian(counts**-0.5)))
    assert found.details.converged
    assert psnr(found, density) == pytest.approx(psnr(by_hand, density), abs=0.2)
    assert rms(found, density) < 0.25 * density.std()


@pytest.mark.parametrize(
    ("real", "prior", "loss"),
    [(True, None, "squared"), (False, None, "squared"), (False, priors.TotalVariation(0.1), "zero-one")],
)
def test_fourier_sampling_beats_zero_filling(scene, rng, real, prior, loss):
    truth = scene if real else scene * np.exp(1j * np.linspace(0, 2, len(scene)))
    radius = np.hypot(*np.ix_(*map(np.fft.fftfreq, scene.shape)))
    operator = op.FourierSampling(rng.random(scene.shape) < 0.15 + np.exp(-((radius / 0.12) ** 2)), real=real)
    assert op.dot_test(operator) < 1e-12
    model = cb.ObservationModel(operator, 2.0)
    observed = model.sample(truth, rng=rng)
    found = cb.restore(observed, model, prior, loss)
    assert np.iscomplexobj(found.image) != real and found.details.converged
    assert rms(abs(found.image - truth)) < 0.75 * rms(abs(operator.adjoint(observed) - truth))


def test_a_complex_matrix_matches_dense_algebra(rng):
    matrix, observed = rng.normal(size=(7, 5, 2)) @ [1, 1j], rng.normal(size=(7, 2)) @ [1, 1j]
    model = cb.ObservationModel(op.Matrix(matrix), 0.5)
    expected = np.linalg.solve(matrix.conj().T @ matrix + (0.5 / 0.3) ** 2 * np.eye(5), matrix.conj().T @ observed)
    np.testing.assert_allclose(cb.restore(observed, model, priors.White(0, 0.3)).image, expected, atol=3e-3)
    with pytest.raises(cb.InputError, match="Gaussian noise"):
        cb.restore(observed, cb.ObservationModel(op.Matrix(matrix), Poisson()))


def test_the_noise_of_any_model_can_be_estimated(clean):
    operator = op.Radon(np.arange(0, 180, 6), clean.shape)
    found = cb.restore(cb.ObservationModel(operator, 0.4).sample(clean, rng=0), cb.ObservationModel(operator))
    assert np.sqrt(found.noise.variance(np.array([20.0]))) == pytest.approx(0.4, rel=0.25)
    assert rms(found, clean) < 0.03


def test_start_iterations_chain_length_and_seed(clean):
    model, levels = cb.ObservationModel(op.LowPass(0.1, clean.shape), 0.01), []
    found = cb.restore(
        model.expected(clean), model, lambda x, sigma: levels.append(sigma) or x, start=clean, iterations=4
    )
    assert len(levels) == found.details.iterations == 4
    np.testing.assert_allclose(found.image, clean, atol=1e-6)  # only the start knew the high frequencies
    model = cb.ObservationModel(op.Identity((5,)), 1)
    first, same, other = (cb.restore(np.ones(5), model, priors.L1(1), chain_length=80, rng=seed) for seed in (1, 1, 2))
    assert len(first.details.samples) == 80
    assert np.array_equal(first.image, same.image) and not np.array_equal(first.image, other.image)
    for options, cause in [({"start": np.ones(4)}, "start has"), ({"iterations": 0}, "iterations is")]:
        with pytest.raises(cb.InputError, match=cause):
            cb.restore(np.ones(5), model, **options)


@dataclass(frozen=True, eq=False)
class Rice(cb.noise.NoiseLaw):
    """A law of the user's own, whose mean is not the clean value."""

    sigma: float
    least_clean = 0.0

    def _law(self, clean):
        return stats.rice(np.minimum(np.maximum(clean, 0) / self.sigma, 30), scale=self.sigma)

    def sample(self, clean, *, rng=None):
        return self._law(clean).rvs(random_state=rng)

    def log_likelihood(self, observed, clean):
        return self._law(clean).logpdf(observed)

    def expectation(self, clean):
        grid = np.linspace(0, 20, 200) * self.sigma
        return np.interp(clean, grid, self._law(grid).mean())

    def variance(self, clean):
        return 2 * self.sigma**2 + np.maximum(clean, 0) ** 2 - self.expectation(clean) ** 2


@dataclass(frozen=True, eq=False)
class Proportional(cb.noise.NoiseLaw):
    """A law that states nothing but its variance."""

    share: float

    def variance(self, clean):
        return (self.share * clean) ** 2 + 1e-5


def test_a_law_of_the_user_s_own_loses_its_bias(clean):
    truth, law = clean - 0.2, Rice(0.1)
    noisy = law.sample(truth, rng=0)
    found, dark = cb.denoise(noisy, law).image, truth < 0.2
    assert np.mean((noisy - truth)[dark]) > 0.03 and abs(np.mean((found - truth)[dark])) < 0.008
    assert rms(found, truth) < 0.3 * rms(noisy, truth)
    slope = (law.log_likelihood(0.3, 0.201) - law.log_likelihood(0.3, 0.199)) / 0.002
    assert law.score(np.array(0.3), np.array(0.2)) == pytest.approx(slope, rel=1e-3)


def test_a_variance_is_enough_for_every_task(clean, rng, tmp_path):
    law, blur = Proportional(0.05), op.Convolution(SHAKE, clean.shape)
    noisy, blurred = law.sample(clean, rng=rng), law.sample(blur(clean), rng=rng)
    frames, small = law.sample([clean] * 4, rng=rng), law.sample(op.Downsampling(2, clean.shape)(clean), rng=rng)
    by_functions = op.Linear(blur, blur.adjoint, clean.shape, clean.shape)
    tabulated = cb.noise.VarianceCurve(levels := np.linspace(0, 1, 50), law.variance(levels) ** 0.5)
    for task in (
        lambda law: cb.denoise(noisy, law, uncertainty=True),
        lambda law: cb.deconvolve(blurred, SHAKE, law),
        lambda law: cb.inpaint(noisy, np.eye(64, dtype=bool), law),
        lambda law: cb.super_resolve(small, 2, law),
        lambda law: cb.stack(frames, law, align=False),
        lambda law: cb.restore(blurred, cb.ObservationModel(by_functions, law)),
    ):
        assert rms(task(law), clean) == pytest.approx(rms(task(tabulated), clean), rel=0.05)
    cb.noise.save(tmp_path / "law.json", law)
    assert cb.noise.load(tmp_path / "law.json") == law
    with pytest.raises(cb.InputError, match="HeavyTailed"):
        cb.denoise(noisy, Proportional(np.inf))


@pytest.mark.parametrize("law", [Gaussian(0), Cauchy(2), Composite(Gaussian(3), impulses=0.1)], ids=str)
def test_deblurring_survives_outliers_and_exact_data(scene, law):
    seen, truth = signal.convolve(scene, PSF, "valid"), scene[6:-6, 6:-6]
    assert psnr(cb.deconvolve(law.sample(seen, rng=0), PSF, law), truth) > psnr(seen, truth) + 1.5


@pytest.mark.parametrize(
    ("true_psf", "sigma", "psf", "noise"),
    [(PSF, 25, PSF, 2.0), (SHAKE, 25, SHAKE, 2.0), (PSF, 2, "gaussian:3", None)],
    ids=["noise understated", "noise fitted", "PSF too wide"],
)
def test_a_model_that_the_data_contradict_does_not_converge(scene, rng, true_psf, sigma, psf, noise):
    observed = rng.normal(signal.convolve(scene, true_psf, "valid"), sigma)
    right, wrong = cb.deconvolve(observed, true_psf, sigma), cb.deconvolve(observed, psf, noise, exact_psf=True)
    assert right.details.converged and right.details.misfit == pytest.approx(1, abs=0.2) and not right.notes
    assert wrong.details.converged is False and wrong.details.misfit > 1.4
    assert "times the noise" in wrong.notes[-1]


@pytest.mark.parametrize("prior", [None, priors.PowerLaw(-2.5, -8)])
def test_restore_tests_its_residual_under_any_prior(clean, prior):
    operator = op.LowPass(0.15, clean.shape)
    observed = cb.ObservationModel(operator, 0.1).sample(clean, rng=0)
    assert cb.restore(observed, cb.ObservationModel(operator, 0.1), prior).details.converged
    found = cb.restore(observed, cb.ObservationModel(operator, 0.04), prior)
    assert not found.details.converged and found.details.misfit == pytest.approx(2.3, abs=0.3)


def test_a_switch_of_algorithm_is_noted(rng):
    sky = rng.normal(ndimage.gaussian_filter(100 + stars(64, [(30, 33)], 1.5, 2e5), 1.5), 1)
    assert "point sources" in str(cb.deconvolve(sky, PSF, 1).notes)


@pytest.mark.parametrize("varying", [False, True])
def test_the_dual_step_solves_the_normal_equations(rng, varying, monkeypatch):
    monkeypatch.setattr(dual_step, "_TOLERANCE", 1e-5)
    monkeypatch.setattr(dual_step, "_STEPS", 200)
    blur = op.ValidConvolution(rng.dirichlet(np.ones(12)).reshape(3, 4), (7, 9))
    residual, weights = rng.normal(size=(7, 9)), rng.choice([0, 0.5, 2], (7, 9))
    ridge = rng.uniform(0.05, 0.2, blur.in_shape) if varying else 0.1
    matrix = np.array([blur(unit.reshape(blur.in_shape)).ravel() for unit in np.eye(np.prod(blur.in_shape))]).T
    normal = matrix.T * weights.ravel() @ matrix + np.diag(np.broadcast_to(ridge, blur.in_shape).ravel())
    expected = np.linalg.solve(normal, matrix.T @ (weights * residual).ravel())
    np.testing.assert_allclose(dual_step.dual_step(blur, residual, weights, ridge).ravel(), expected, atol=1e-3)


@pytest.mark.parametrize("adjoint", [lambda y: y + 0.4 * np.roll(y, 5, 1), lambda y: 2 * y + 0.8 * np.roll(y, -5, 1)])
def test_a_wrong_adjoint_is_refused(adjoint):
    ghost = cb.operators.Linear(lambda x: x + 0.4 * np.roll(x, 5, 1), adjoint, (32, 32), (32, 32))
    with pytest.raises(cb.InputError, match="adjoint does not match"):
        cb.restore(np.ones((32, 32)), cb.ObservationModel(ghost, 1.0))


def test_the_map_allows_for_what_a_user_s_operator_cannot_see(photo):
    def blur(x):
        return ndimage.gaussian_filter(x, 1.5, mode="wrap")

    clean = photo[40:104, 80:144]
    model = cb.ObservationModel(cb.operators.Linear(blur, blur, clean.shape, clean.shape), 2.0)
    found = cb.restore(model.sample(clean, rng=0), model, uncertainty=True)
    assert 0.83 < np.mean(abs(found.image - clean) < 1.645 * found.std) < 0.98
