"""Maps of bias and variance, their trade-off under smoothing, and the amplified mean."""

from functools import partial

import numpy as np
from scipy import ndimage

import clearbayes as cb
from clearbayes import estimators
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def run(samples: Samples, sheet: Sheet) -> None:
    """The mean squared error is the squared bias plus the variance."""
    clean, law, widths = samples.picture(128), cb.noise.Gaussian(30), np.arange(0, 3.01, 0.25)
    risks = [
        estimators.monte_carlo_risk(partial(ndimage.gaussian_filter, sigma=width), clean, law, draws=40, rng=0)
        for width in widths
    ]
    curves = {
        "squared bias": [np.mean(risk.bias**2) for risk in risks],
        "variance": [risk.variance.mean() for risk in risks],
        "MSE": [risk.mse.mean() for risk in risks],
    }
    best = int(np.argmin(curves["MSE"]))
    sheet.row("Gaussian smoothing, sigma 30")
    sheet.plot("trade-off", widths, curves, xlabel="width")
    sheet.note("best width", widths[best])
    for name, values in (
        ("squared bias", risks[best].bias ** 2),
        ("variance", risks[best].variance),
        ("MSE", risks[best].mse),
    ):
        sheet.show(f"{name} at width {widths[best]}", values, limits=(0, 600))
        sheet.note(name, values.mean())

    sheet.row("The mean of 4 views at SNR 0.5, times a gain")
    gains, level = np.linspace(0, 1.2, 25), np.full(2000, 0.5)
    views = cb.noise.Gaussian(1).sample(np.tile(level, (4, 1)), rng=0)
    errors = [np.mean((estimators.amplified_mean(views, gain) - level) ** 2) for gain in gains]
    sheet.plot("MSE of the amplified mean", gains, {"MSE": errors}, xlabel="gain")
    sheet.note("best gain, measured", gains[np.argmin(errors)])
    sheet.note("best gain, in theory", estimators.best_gain(0.5, 4))
