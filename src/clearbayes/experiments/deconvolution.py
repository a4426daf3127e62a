"""The pseudo-inverse against Wiener deconvolution."""

import numpy as np

import clearbayes as cb
from clearbayes import estimators, operators, priors
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def run(samples: Samples, sheet: Sheet) -> None:
    """A Gaussian blur of width 2 and noise of sigma 2. Unbiased inversion amplifies the noise; a prior stops that."""
    clean = samples.picture()
    blur = operators.Convolution(cb.observation.named_psf("gaussian:2"), clean.shape)
    prior = priors.PowerLaw.fit(samples.pictures(10, 160)[1:])
    for count in (1, 10, 20):
        sheet.row(f"{count} blurred views")
        views = cb.noise.Gaussian(2).sample(np.tile(blur(clean), (count, 1, 1)), rng=0)
        sheet.show(f"mean of {count}", views.mean(axis=0), clean)
        sheet.show("pseudo-inverse, cut at 0.01", estimators.pseudo_inverse(views, blur, 1e-2), clean)
        sheet.show("Wiener", estimators.lmmse(views, blur, 2, prior).mean, clean)
