"""The power law of natural spectra, whitening, and Wiener denoising."""

import numpy as np

import clearbayes as cb
from clearbayes import estimators, operators, priors
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def run(samples: Samples, sheet: Sheet) -> None:
    """Fit ``exp(beta) * f**alpha`` on some images, and use it as the prior of another."""
    clean, *others = samples.pictures(40, 160)
    prior = priors.PowerLaw.fit(others)
    sheet.row("The fitted spectrum")
    sheet.note("alpha", prior.alpha)
    sheet.note("beta", prior.beta)
    frequency = np.fft.rfftfreq(len(clean))[1:]
    taper = np.outer(*[np.hanning(len(clean))] * 2)
    power = np.mean([abs(np.fft.rfft2((image - image.mean()) * taper)) ** 2 for image in others], axis=0) / np.sum(
        taper**2
    )
    curves = {
        "mean of the images": power.diagonal()[1:],
        "fit": np.exp(prior.beta) * (2**0.5 * frequency) ** prior.alpha,
    }
    sheet.plot("power along the diagonal", 2**0.5 * frequency, curves, xscale="log", yscale="log", xlabel="frequency")
    sheet.show("whitened", prior.whiten(clean), limits=(-3, 3))
    sheet.show("a sample of the prior", prior.sample(clean.shape, rng=0))

    same, white = operators.Identity(clean.shape), priors.White(np.mean(others), np.std(others))
    for sigma in (10, 30, 60):
        sheet.row(f"Denoising at sigma {sigma}")
        noisy = cb.noise.Gaussian(sigma).sample(clean, rng=0)
        sheet.show(f"sigma {sigma}", noisy, clean)
        sheet.show("white prior", estimators.lmmse(noisy, same, sigma, white).mean, clean)
        sheet.show("Wiener", estimators.lmmse(noisy, same, sigma, prior).mean, clean)
