"""The mean, median, mode and MLE of 9 and 81 views, under each noise law."""

import numpy as np

import clearbayes as cb
from clearbayes import estimators
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet

LAWS = {
    "Gaussian": cb.noise.Gaussian(60),
    "Laplace": cb.noise.Laplace(40),
    "Cauchy": cb.noise.Cauchy(30),
    "Poisson": cb.noise.Poisson(),
    "Speckle": cb.noise.Gamma(3),
    "Impulse": cb.noise.Impulse(0.7, 256),
}


def run(samples: Samples, sheet: Sheet) -> None:
    """Each law has its own best estimator; the mean fails under Cauchy noise and impulses."""
    clean = np.round(samples.picture(64))
    for name, law in LAWS.items():
        for count in (9, 81):
            sheet.row(f"{name} noise, {count} views")
            views = law.sample(np.tile(clean, (count, 1, 1)), rng=0)
            sheet.show(f"{name}: one of {count}", views[0])
            sheet.show("mean", estimators.mean(views), clean)
            sheet.show("median", estimators.median(views), clean)
            sheet.show("mode", estimators.mode(views.round()), clean)
            sheet.show("central 24%", estimators.trimmed_mean(views, kept=0.24), clean)
            sheet.show("MLE", estimators.maximum_likelihood(views, law), clean)
