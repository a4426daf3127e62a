"""The posterior in closed form, from a Markov chain, and over examples; an estimate for each loss."""

import numpy as np

import clearbayes as cb
from clearbayes import estimators, operators, priors
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def run(samples: Samples, sheet: Sheet) -> None:
    """Under a Gaussian prior all ways agree. Under an l1 prior, each loss has its own estimate."""
    model, y = cb.ObservationModel(operators.Identity((1,)), 1.0), np.array([1.5])
    exact = estimators.lmmse(y, model.linear, 1.0, priors.White(0, 2))  # type: ignore[arg-type]
    chain = estimators.metropolis_hastings(lambda x: model.log_likelihood(y, x) - x @ x / 8, y, 10_000, rng=0)
    weighted = estimators.posterior_over_examples(y, model, priors.White(0, 2).sample((3000, 1), rng=0))
    sheet.row("y = 1.5, noise of sigma 1, and a Gaussian prior of sigma 2")
    for name, found in (("closed form", exact), ("Metropolis-Hastings", chain), ("examples", weighted)):
        sheet.note(f"{name}: mean", found.mean[0])
        sheet.note(f"{name}: variance", found.variance[0])
    low, high = chain.interval(0.95)[:, 0]
    sheet.draw(f"the chain; 95% in {low:.2f} to {high:.2f}", lambda axes: axes.hist(chain.samples[:, 0], 50))

    sheet.row("The same under an l1 prior")
    for loss in ("squared", "absolute", "zero-one"):
        sheet.note(loss, cb.restore(y, model, priors.L1(1.0), loss).image[0])
    x, prior = np.linspace(-5, 5, 201), priors.Laplace(1.0)
    curves = {
        "mean": prior.posterior_mean(x, 1),
        "median": prior.posterior_median(x, 1),
        "MAP": prior.posterior_mode(x, 1),
    }
    sheet.plot("estimates under a Laplace prior", x, curves, xlabel="y")
