"""Telling outliers from the pixels that a Gaussian denoiser can use."""

import numpy as np

from clearbayes.core.filters import fill_missing, median, regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.noise.composite import Composite
from clearbayes.noise.law import HeavyTailed, NoiseLaw

_TINY = 1e-30


def inlier_weights(law: NoiseLaw, observed: Floats, pilot: Floats, sigma: Floats | float) -> Floats:
    """How much of each residual ``observed - pilot`` is to be believed, from 0 to 1.

    `sigma` is the inliers' noise. Near edges and texture the pilot errs too; the neighbours'
    residuals say by how much, and the test is widened to match.
    """
    residual = observed - pilot
    spread = np.maximum(regional_mean(median(abs(residual)), 1), sigma) + _TINY
    if isinstance(law, HeavyTailed):
        return law.inlier_weight(residual, spread)
    assert isinstance(law, Composite)
    if law.salt_and_pepper:
        return np.where(law.impulse_density(observed) > 0, 0, 1).astype(observed.dtype)
    # A Student density, since the spread itself is uncertain.
    tail = np.square(1 + np.minimum(abs(residual) / spread, 1e4) ** 2 / 7)
    honest = (1 - law.impulses) * 0.38 / spread / np.square(tail)
    return honest / (honest + law.impulse_density(observed) + _TINY / spread)


def first_guess(law: NoiseLaw, observed: Floats) -> Floats:
    """An estimate of the clean image that outliers do not reach."""
    if isinstance(law, Composite) and law.salt_and_pepper:
        suspect = law.impulse_density(observed) > 0
        # A saturated region is at the limit too, but there nearly every pixel is.
        saturated = abs(median(observed) - observed) == 0
        return fill_missing(observed, ~suspect | (saturated & (smooth(smooth(suspect * 1.0)) > (1 + law.impulses) / 2)))
    return median(median(observed))
