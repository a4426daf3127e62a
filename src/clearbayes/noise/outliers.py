"""Telling outliers from the pixels that a Gaussian denoiser can use."""

import numpy as np

from clearbayes.core.filters import fill_missing, median, regional_mean
from clearbayes.core.types import Floats
from clearbayes.noise.law import NoiseLaw

TINY = 1e-30


def local_spread(residual: Floats, sigma: Floats | float) -> Floats:
    """The typical size of the residuals around each pixel, and at least `sigma`.

    Near edges and texture an estimate errs too, so a test for outliers must be wider there.
    """
    return np.maximum(regional_mean(median(abs(np.atleast_2d(residual))), 1).reshape(residual.shape), sigma) + TINY


def replace_outliers(law: NoiseLaw, values: Floats) -> Floats:
    """`values` with their outliers replaced by what the neighbours suggest; NaNs stay."""
    if not law.has_outliers:
        return values
    valid = np.isfinite(values)
    filled = fill_missing(values, valid)
    guess = law.robust_guess(filled)
    return np.where(law.inlier_weights(filled, guess, 0.0) > 0.25, values, np.where(valid, guess, np.nan))
