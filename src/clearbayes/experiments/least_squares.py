"""Super-resolution by least squares, and what four operators lose for good."""

import numpy as np

import clearbayes as cb
from clearbayes import estimators, operators
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def run(samples: Samples, sheet: Sheet) -> None:
    """More views remove the noise, but never bring back the operator's null space."""
    clean = samples.picture(128)
    rows = operators.Downsampling((2, 1), clean.shape)
    sheet.row("Pairs of rows averaged, sigma 60")
    sheet.show("clean", clean)
    for count in (1, 4, 20):
        views = cb.noise.Gaussian(60).sample(np.tile(rows(clean), (count, 1, 1)), rng=0)
        sheet.show(f"{count} views", estimators.least_squares(views, rows, 60), clean)

    lossy = {
        "rows averaged": rows,
        "half the pixels": operators.Mask(np.random.default_rng(0).random(clean.shape) < 0.5),
        "low-pass": operators.LowPass(0.1, clean.shape),
        "12 projections": operators.Radon(np.arange(0, 180, 15), clean.shape),
    }
    found = {
        name: estimators.least_squares(operator(clean), operator, most=100).image for name, operator in lossy.items()
    }
    sheet.row("The solution of least norm, without noise")
    for name, image in found.items():
        sheet.show(name, image, clean)
    sheet.row("Null spaces")
    for image in found.values():
        sheet.show("its null space", clean - image, limits=(-128, 128))
