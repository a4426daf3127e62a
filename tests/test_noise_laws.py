"""The laws against SciPy, closed forms and high-precision values."""

import json
import pickle

import numpy as np
import pytest
from scipy import stats

import clearbayes as cb
from clearbayes.noise import (
    Cauchy,
    Composite,
    Correlated,
    Gamma,
    Gaussian,
    Impulse,
    Laplace,
    PerChannel,
    Poisson,
    PoissonGaussian,
    VarianceCurve,
)
from clearbayes.noise.speckle import log_moments

VIEWS = np.array([4.0, 10, 3, 6, 2, 3, 2, 2, 4])
CURVE = VarianceCurve([0, 8], [1, 3])
REFERENCES = [
    (Gaussian(2), stats.norm(4, 2)),
    (Laplace(2), stats.laplace(4, 2)),
    (Cauchy(2), stats.cauchy(4, 2)),
    (Gamma(3), stats.gamma(3, scale=4 / 3)),
    (Gamma(3, amplitude=True), stats.nakagami(3, scale=4)),
    (CURVE, stats.norm(4, 5**0.5)),
]
BLURRED = Correlated.from_kernel(np.outer([1, 4, 1], [1, 3, 1]), 2, (6, 8))
COLOURED = Composite(PerChannel([Gaussian(2), CURVE]), [BLURRED.psd / 4, np.ones((6, 8))], [[0.8, 0.6], [0.6, -0.8]])
LAWS = [law for law, _ in REFERENCES] + [Poisson(), PoissonGaussian(2, 1, 3), Impulse(0.3, 16), BLURRED, COLOURED]
LAWS += [Gaussian([1, 2]), Gaussian(np.ones((3, 4))), Composite(Gaussian(1), impulses=0.1, salt_and_pepper=True)]


@pytest.mark.parametrize(("law", "reference"), REFERENCES)
def test_density_and_samples_match_scipy(law, reference):
    np.testing.assert_allclose(law.log_likelihood(VIEWS, 4), reference.logpdf(VIEWS))
    assert stats.kstest(law.sample(np.full(5000, 4), rng=0), reference.cdf).pvalue > 0.01
    assert isinstance(law, Cauchy) or law.variance(np.array(4.0)) == pytest.approx(reference.var())


@pytest.mark.parametrize(
    ("law", "clean", "expected"),
    [
        (Poisson(), 4, 19.796134926),
        (Gamma(3), 4, 18.718541774),
        (Cauchy(1), 2.9685628121, 19.981024305),
        (PoissonGaussian(1, 1), 3.9906219702, 20.057604548),
        (Impulse(0.3, 16), 2, -3 * np.log(0.7 + 0.3 / 16) - 6 * np.log(0.3 / 16)),
    ],
)
def test_negative_log_likelihoods(law, clean, expected):
    assert -law.log_likelihood(VIEWS, clean).sum() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("photons", "read"), [(0.5, 0.3), (40, 12), (3000, 2)])
def test_sensor_density_has_the_right_moments(photons, read):
    law, clean = PoissonGaussian(2, 2 * read, 100), 100 + 2 * photons
    spread = 2 * (photons + read**2) ** 0.5
    y, step = np.linspace(clean - 14 * spread, clean + 14 * spread, 3001, retstep=True)
    mass = np.exp(law.log_likelihood(y, clean)) * step
    np.testing.assert_allclose([mass.sum(), mass @ y, mass @ (y - clean) ** 2], [1, clean, spread**2], rtol=1e-5)


@pytest.mark.parametrize(("law", "shape"), [(BLURRED, (6, 8)), (COLOURED, (6, 8, 2))])
def test_correlated_density_matches_a_dense_gaussian(law, shape, rng):
    def circulant(psd):
        return np.fft.ifft2(np.fft.fft2(np.eye(48).reshape(48, 6, 8)) * psd).real.reshape(48, 48)

    if law is BLURRED:
        covariance = circulant(law.psd)
    else:
        colours = law.basis * [[2], [5**0.5]]
        covariance = sum(
            np.kron(circulant(psd), np.outer(colour, colour))
            for psd, colour in zip(law.spectra, colours.T, strict=True)
        )
    clean = np.full(shape, 4.0)
    samples = np.array([law.sample(clean, rng=rng).ravel() for _ in range(3000)])
    expected = stats.multivariate_normal(clean.ravel(), covariance).logpdf(samples[0])
    assert law.log_likelihood(samples[0].reshape(shape), clean).sum() == pytest.approx(expected)
    np.testing.assert_allclose(np.cov(samples.T), covariance, atol=0.5)


def test_unbiased_inverses():
    assert Poisson().unstabilise(np.array(2.9284301339)) == pytest.approx(2, abs=1e-3)
    assert PoissonGaussian(1, 1).unstabilise(np.array(3.5263794378)) == pytest.approx(2, abs=1e-3)
    np.testing.assert_allclose(
        [log_moments(1), log_moments(4)], [[-0.5772156649, 1.6449340668], [-0.13017669269, 0.28382295574]]
    )


@pytest.mark.parametrize(
    "law", [Poisson(), PoissonGaussian(0.5, 1, 1), Gamma(1), Gamma(4, True), VarianceCurve([0, 60], [3, 6])]
)
def test_stabilising_gives_unit_variance_and_no_bias(law):
    stabilised = law.stabilise(law.sample(np.full(400_000, 20), rng=0))
    assert stabilised.std() == pytest.approx(1, abs=0.03)
    assert law.unstabilise(stabilised.mean(keepdims=True)) == pytest.approx(20, rel=0.005)


@pytest.mark.parametrize("law", LAWS)
def test_laws_survive_json_and_pickle(law, tmp_path):
    cb.noise.save(tmp_path / "law.json", law)
    assert cb.noise.load(tmp_path / "law.json") == law == pickle.loads(pickle.dumps(law))


VERSION_1 = """{"format": "clearbayes noise law", "version": 1, "law": {"type": "Composite",
"base": {"type": "PerChannel", "laws": [{"type": "PoissonGaussian", "gain": 2, "sigma": 1, "offset": 3},
{"type": "VarianceCurve", "levels": [0, 8], "sigmas": [1, 3]}]}, "spectra": [[[1]], [[2]]], "basis": [[1, 0], [0, 1]],
"impulses": 0.1, "impulse_range": [0, 9], "salt_and_pepper": false}}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "law.json").write_text(VERSION_1, encoding, newline="\r\n")
    expected = Composite(PerChannel([PoissonGaussian(2, 1, 3), CURVE]), [[[1]], [[2]]], None, 0.1, (0, 9))
    assert cb.noise.load(tmp_path / "law.json") == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 3}, "upgrade"),
        ({"format": "other"}, "not written by"),
        ({"law": {"type": "Purple"}}, "Purple"),
        ({"law": {"type": "Gaussian", "sigma": "1,5"}}, "1,5"),
        ({"law": {"type": "Gaussian", "sigam": 1}}, "sigam"),
        ({"law": 3}, "type"),
    ],
)
def test_bad_files_name_their_cause(tmp_path, change, cause):
    (tmp_path / "law.json").write_text(json.dumps(json.loads(VERSION_1) | change))
    with pytest.raises(cb.InputError, match=cause):
        cb.noise.load(tmp_path / "law.json")


@pytest.mark.parametrize(
    "build",
    [
        lambda: Laplace(0),
        lambda: Gamma(np.nan),
        lambda: Impulse(1),
        lambda: PoissonGaussian(0),
        lambda: Correlated([[-1.0]]),
        lambda: VarianceCurve([1, 0], [1, 1]),
    ],
)
def test_bad_parameters_are_refused(build):
    with pytest.raises(cb.InputError, match="pass"):
        build()
