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
    sheet.show("non-local means", cb.denoise(noisy, 30, method="published-nlmeans"), clean)
    sheet.show("block non-local means", cb.denoise(noisy, 30, method="published-block-nlmeans"), clean)
    sheet.show("step 1", cb.denoise(noisy, 30, method=estimators.TextbookBayes(steps=1)), clean)
    sheet.show("step 2", cb.denoise(noisy, 30, method="published-nlbayes"), clean)
    sheet.row("Our variants")
    sheet.show("clean", clean)
    for name in ("nlmeans", "nlbayes", "auto"):
        sheet.show(name, cb.denoise(noisy, 30, method=name), clean)
