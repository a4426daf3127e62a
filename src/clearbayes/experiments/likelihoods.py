"""The negative log-likelihood of nine numbers under six laws, and its minimum."""

import numpy as np

import clearbayes as cb
from clearbayes import estimators
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet

VIEWS = np.array([4.0, 10, 3, 6, 2, 3, 2, 2, 4])
LAWS = {
    "Gaussian": cb.noise.Gaussian(1),
    "Laplace": cb.noise.Laplace(1),
    "Cauchy": cb.noise.Cauchy(0.1),
    "Poisson": cb.noise.Poisson(),
    "Gamma": cb.noise.Gamma(3),
    "Impulse": cb.noise.Impulse(0.3, 16),
}


def run(samples: Samples, sheet: Sheet) -> None:
    """The minima are the mean, the median, the mode, or, for Cauchy noise, the best of many."""
    sheet.row("Densities")
    for name, law in LAWS.items():
        y = np.arange(1, 13) if name in ("Poisson", "Impulse") else np.linspace(0.05, 12, 400)
        sheet.plot(f"{name}: p(y; x = 4)", y, {name: np.exp(law.log_likelihood(y, 4))}, xlabel="y")
    sheet.row("MLE of 4, 10, 3, 6, 2, 3, 2, 2, 4")
    for name, law in LAWS.items():
        x, best = np.arange(20, 481) / 40, estimators.maximum_likelihood(VIEWS, law)
        sheet.plot(f"least at {best:.3f}", x, {name: -law.log_likelihood(VIEWS[:, None], x).sum(axis=0)}, xlabel="x")
        sheet.note(name, best)
