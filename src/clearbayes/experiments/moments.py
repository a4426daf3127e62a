"""The method of moments against the mode, under impulse noise."""

import numpy as np

import clearbayes as cb
from clearbayes import estimators
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def run(samples: Samples, sheet: Sheet) -> None:
    """The mean of a view is affine in the clean value, so inverting that link removes the mean's bias."""
    clean, law = np.round(samples.picture(96)), cb.noise.Impulse(0.9, 256)
    for count in (9, 81, 243):
        sheet.row(f"90% impulses, {count} views")
        views = law.sample(np.tile(clean, (count, 1, 1)), rng=0)
        sheet.show(f"one of {count}", views[0])
        sheet.show("mean", estimators.mean(views), clean)
        sheet.show("method of moments", estimators.method_of_moments(views, law), clean)
        sheet.show("mode", estimators.mode(views), clean)
