"""The two steps of non-local Bayes, against non-local means."""

import clearbayes as cb
from clearbayes import estimators
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def run(samples: Samples, sheet: Sheet) -> None:
    """A group's covariance keeps what its mean alone blurs, and a second step learns it from cleaner patches."""
    clean = samples.picture(160)
    noisy = cb.noise.Gaussian(30).sample(clean, rng=0)
    sheet.row("As published, sigma 30")
    sheet.show("noisy", noisy, clean)
    methods = {
        "block non-local means": estimators.TextbookBayes(group_size=16, steps=1, use_covariance=False),
        "step 1": estimators.TextbookBayes(steps=1),
        "step 2": estimators.TextbookBayes(steps=2),
    }
    for name, method in methods.items():
        sheet.show(name, cb.denoise(noisy, 30, method=method), clean)
    sheet.row("The library's methods, with flat groups and a second scale")
    sheet.show("clean", clean)
    for name in ("nlmeans", "nlbayes", "auto"):
        sheet.show(name, cb.denoise(noisy, 30, method=name), clean)
