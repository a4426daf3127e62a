"""Classical and Bayesian shrinkage rules, sparse pursuit, and the closed forms."""

import numpy as np

import clearbayes as cb
from clearbayes import estimators, priors, transforms
from clearbayes.estimators import (
    Bayes,
    BlockJS,
    ClosedFormBesselK,
    JointBayes,
    NeighBlock,
    Shrinkage,
    Thresholding,
    TreeBayes,
)
from clearbayes.estimators.risk import psnr
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet

RULES = {
    "universal, soft": Thresholding("soft", "universal"),
    "universal, hard": Thresholding("hard", "universal"),
    "minimax, firm": Thresholding("firm", "minimax"),
    "SureShrink": Thresholding("soft", "sure"),
    "false discovery, hard": Thresholding("hard", "discovery"),
    "cross-validation, SCAD": Thresholding("scad", "cross-validation"),
    "BlockJS": BlockJS(),
    "NeighBlock": NeighBlock(),
    "Bessel K, MAP": ClosedFormBesselK("zero-one"),
    "Bessel K, median": Bayes(priors.BesselK, "absolute", exact=True),
    "Bessel K, mean": ClosedFormBesselK(),
    "Bessel K, exact mean": Bayes(priors.BesselK, exact=True),
    "alpha-stable, mean": Bayes(priors.AlphaStable, exact=True),
    "multivariate Bessel K": JointBayes(priors.BesselK, step=0.5, exact=True),
    "hidden Markov tree": TreeBayes(exact=True),
}


def run(samples: Samples, sheet: Sheet) -> None:
    """The undecimated transform makes each rule translation-invariant."""
    clean = samples.picture(160)
    noisy = cb.noise.Gaussian(25).sample(clean, rng=0)
    for transform in (transforms.Wavelets(levels=3), transforms.UndecimatedWavelets(levels=3)):
        sheet.row(f"{type(transform).__name__}, sigma 25")
        for name, rule in RULES.items():
            found = Shrinkage(transform, rule).denoise(noisy, 25)
            sheet.note(f"{name}, dB", psnr(found, clean))
            if name in ("universal, hard", "SureShrink", "Bessel K, mean", "multivariate Bessel K"):
                sheet.show(name, found, clean)

    sheet.row("Pursuit in a union of wavelets and cosines")
    union = transforms.Union([transforms.UndecimatedWavelets(levels=3), transforms.LocalCosines(8, 4)])
    for penalty in ("l1", "l0"):
        sheet.show(penalty, estimators.basis_pursuit(noisy, 25, union, penalty=penalty, most=40), clean)
    y, bessel = np.linspace(0, 7, 141), priors.BesselK(0.3, 10)
    shapes = estimators.hard, estimators.soft, estimators.firm, estimators.scad
    sheet.plot("thresholding at 1.5", y, {shape.__name__: shape(y, 1.5) for shape in shapes})
    curves = {
        "Bessel K mean": bessel.posterior_mean(y, 1),
        "its closed form": bessel.closed_form_mean(y, 1),
        "its closed-form MAP": bessel.closed_form_mode(y, 1),
        "Cauchy mean": priors.AlphaStable(1, 0.3).closed_form_mean(y, 1),
    }
    sheet.plot("Bayesian rules", y, curves)
