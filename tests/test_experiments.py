"""Each experiment runs, and shows what it is there to show."""

import json

import numpy as np
import pytest
from PIL import Image

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.experiments import EXPERIMENTS

# Pairs of numbers, as (table, name) or as a constant, of which the first must be the smaller.
CLAIMS = {
    "multiview": [((5, "mean, dB"), 0), ((5, "median, dB"), (5, "MLE, dB")), ((1, "median, dB"), (1, "mean, dB"))],
    "moments": [((2, "mean, dB"), (2, "method of moments, dB")), ((2, "method of moments, dB"), (2, "mode, dB"))],
    "bias-variance": [(0, (0, "best width")), (0.44, (1, "best gain, measured")), ((1, "best gain, measured"), 0.56)],
    "efficiency": [(61, (0, "Gaussian, median")), ((0, "Gaussian, median"), 67), (84, (1, "Cauchy, central 24%"))],
    "likelihoods": [(2.0113, (0, "Cauchy")), ((0, "Cauchy"), 2.0115)],
    "least-squares": [((0, "4 views, dB"), (0, "20 views, dB")), ((0, "20 views, dB"), (1, "rows averaged, dB"))],
    "deconvolution": [
        ((0, "pseudo-inverse, cut at 0.01, dB"), (0, "mean of 1, dB")),
        ((0, "mean of 1, dB"), (0, "Wiener, dB")),
    ],
    "posterior": [
        (1.15, (0, "Metropolis-Hastings: mean")),
        ((0, "examples: mean"), 1.25),
        ((1, "zero-one"), (1, "squared")),
    ],
    "power-law": [
        ((0, "alpha"), -2),
        ((1, "sigma 10, dB"), (1, "Wiener, dB")),
        ((2, "white prior, dB"), (2, "Wiener, dB")),
    ],
    "faces": [((2, "noisy, dB"), (2, "LMMSE, dB")), ((2, "LMMSE, dB"), (1, "LMMSE, dB"))],
    "non-local": [
        ((0, "non-local means, dB"), (0, "block non-local means, dB")),
        ((0, "block non-local means, dB"), (0, "step 2, dB")),
        ((0, "step 1, dB"), (0, "step 2, dB")),
    ],
    "observation-models": [
        ((0, f"{name}, dB"), (1, f"{name}, dB")) for name in ("speckle", "1/f noise", "blur and photons")
    ],
    "shrinkage": [
        ((0, "SureShrink, dB"), (0, "Bessel K, mean, dB")),
        ((0, "Bessel K, mean, dB"), (1, "Bessel K, mean, dB")),
        ((0, "Bessel K, mean, dB"), (0, "hidden Markov tree, dB")),
    ],
    "marginal-fits": [
        ((0, "Laplace: times best"), (0, "BesselK: times best")),
        ((2, "em: RMS error"), (2, "cumulants: RMS error")),
    ],
    "joint-fits": [((table, "Normal"), (table, "BesselK")) for table in (0, 1)],
    "integration": [
        ((0, "quadrature, step 1"), (0, "Monte Carlo, 100 draws")),
        ((0, "Laplace"), (0, "saddlepoint")),
        ((0, "saddlepoint"), (0, "one Wiener filter")),
    ],
    "combining": [((0, "average, dB"), (0, "pooled SURE, dB")), ((5, "cosines, dB"), (5, "P(transform | y), dB"))],
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_claims_hold(name, tmp_path):
    assert main(["experiment", name, "-o", str(tmp_path)]) == 0
    tables = list(json.loads((tmp_path / f"{name}.json").read_text()).values())
    for pair in CLAIMS[name]:
        low, high = (tables[claim[0]][claim[1]] if isinstance(claim, tuple) else claim for claim in pair)
        assert low < high, pair
    assert np.asarray(Image.open(tmp_path / f"{name}.png")).std() > 10


def test_the_list_and_a_folder_of_ones_own(tmp_path, photo, capsys):
    assert main(["experiment", "list"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(CLAIMS)
    (data := tmp_path / "data" / "inner").mkdir(parents=True)
    arguments = ["experiment", "faces", "--data", str(data.parent), "-o", str(tmp_path / "out")]
    assert main(arguments) == 2
    for index in range(6):
        cb.write(data / f"{index}.tif", (photo[index * 20 :][:70, : 80 + index] * 200).astype("u2"))
    assert main(arguments) == 0
    assert json.loads((tmp_path / "out" / "faces.json").read_text())["The prior"] == {"examples": 3}
    assert main(arguments) == main(["experiment", "nothing"]) == 2
