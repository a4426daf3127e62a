"""How near each estimator comes to the Cramér-Rao bound."""

from functools import partial

import numpy as np

import clearbayes as cb
from clearbayes import estimators
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet

LAWS = {
    "Gaussian": cb.noise.Gaussian(1),
    "Poisson": cb.noise.Poisson(),
    "Gamma": cb.noise.Gamma(3),
    "Laplace": cb.noise.Laplace(1),
    "Cauchy": cb.noise.Cauchy(1),
}
COUNTS = 5, 15, 45, 135


def run(samples: Samples, sheet: Sheet) -> None:
    """Efficiency is the bound over the mean squared error. The MLE's tends to 100% as the views grow in number."""
    clean = np.full(4000, 20.0)
    for name, law in LAWS.items():
        methods = {
            "mean": estimators.mean,
            "median": estimators.median,
            "central 24%": partial(estimators.trimmed_mean, kept=0.24),
            "MLE": partial(estimators.maximum_likelihood, law=law),
        }
        curves = {
            key: [100 * estimators.efficiency(method, clean, law, views=count, draws=3, rng=0) for count in COUNTS]  # type: ignore[arg-type]
            for key, method in methods.items()
        }
        if name in ("Gaussian", "Laplace"):
            sheet.row(f"Efficiency with {COUNTS[-1]} views, % ({'light' if name == 'Gaussian' else 'heavy'} tails)")
        sheet.plot(name, COUNTS, curves, xscale="log", xlabel="views", ylim=(0, 110))
        for key, values in curves.items():
            sheet.note(f"{name}, {key}", values[-1])
