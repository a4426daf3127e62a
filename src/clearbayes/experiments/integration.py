"""Quadrature, Monte Carlo, Laplace and saddlepoint for the mixture of Wiener estimates."""

from typing import Any

import numpy as np

import clearbayes as cb
from clearbayes import priors
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet

WAYS: dict[str, dict[str, Any]] = {
    "quadrature, step 2": {"step": 2},
    "quadrature, step 1": {"step": 1},
    "quadrature, step 0.5": {"step": 0.5},
    "Monte Carlo, 16 draws": {"method": "monte-carlo", "draws": 16},
    "Monte Carlo, 100 draws": {"method": "monte-carlo", "draws": 100},
    "Monte Carlo, 1000 draws": {"method": "monte-carlo", "draws": 1000},
    "Laplace": {"method": "laplace"},
    "saddlepoint": {"method": "saddlepoint"},
}


def run(samples: Samples, sheet: Sheet) -> None:
    """The multiplier is one number, so a coarse grid beats many random draws."""
    covariance = 4 * 0.6 ** abs(np.subtract.outer(range(10), range(10)))
    prior = priors.Multivariate(priors.BesselK(0.5, 2), covariance)
    y = cb.noise.Gaussian(1).sample(prior.sample(4000, rng=0), rng=1)
    exact = prior.posterior_mean(y, 1, step=0.1)
    errors = {name: np.std(prior.posterior_mean(y, 1, **options) - exact) for name, options in WAYS.items()}
    errors["one Wiener filter"] = np.std(priors.Multivariate(priors.Normal(1), covariance).posterior_mean(y, 1) - exact)
    sheet.row("Ten coefficients: RMS error, in sigmas")
    for name, error in errors.items():
        sheet.note(name, error)

    def bars(axes: Any) -> None:
        axes.barh(range(len(errors)), list(errors.values()), log=True, color="lightblue")
        for place, name in enumerate(errors):
            axes.text(0.02, place, name, fontsize=7, va="center", transform=axes.get_yaxis_transform())

    sheet.draw("RMS error, in sigmas", bars)
    sheet.row("One coefficient: the saddlepoint's worst error, in sigmas")
    z, laws = np.linspace(0, 10, 201), [priors.BesselK(shape, 3 / shape) for shape in (0.3, 1, 3)]
    gaps = {f"shape {law.shape}": law.saddlepoint_mean(z, 1) - law.posterior_mean(z, 1) for law in laws}
    sheet.plot("the saddlepoint's error", z, gaps, xlabel="y")
    for name, gap in gaps.items():
        sheet.note(name, abs(gap).max())
