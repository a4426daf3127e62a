"""What speckle needs beyond a stabilising transform: its long tail, its point targets and its mean.

All arrays hold intensities.
"""

import math

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import neighbours, regional_mean
from clearbayes.core.types import Floats

_FALSE_ALARMS = 1e-7  # how often a pixel of featureless speckle passes for a target; at one look, 12 dB over its ground
_RIM_ALARMS = 0.02
_ROOT = 1 / 3  # the cube root of a Gamma variable is nearly Gaussian (Wilson and Hilferty)


def tempered(observed: Floats, pilot: Floats, looks: float) -> Floats:
    """Values with the mean and the slope of `observed` around `pilot`, but the shorter tail of its root.

    In correlated speckle a bright pixel brightens its neighbours, and a denoiser would take them for a target.
    """
    mean = math.exp(math.lgamma(looks + _ROOT) - math.lgamma(looks)) / looks**_ROOT
    return pilot * (1 + (np.maximum(observed / pilot, 0) ** _ROOT / mean - 1) / _ROOT)


def point_targets(observed: Floats, ground: Floats, looks: float) -> NDArray[np.bool_]:
    """Pixels that speckle on this `ground` cannot explain, with their bright neighbours: a CFAR detector."""
    from scipy.special import gammainccinv

    peak, rim = (float(gammainccinv(looks, chance)) / looks for chance in (_FALSE_ALARMS, _RIM_ALARMS))
    near = observed > peak * ground
    for axis in (-1, -2):
        near = near | np.logical_or(*neighbours(near, axis))
    return near & (observed > rim * ground)


def with_means_of(observed: Floats, estimate: Floats) -> Floats:
    """`estimate`, scaled so that wide regions have the mean of `observed`. What was removed then has a mean of 0."""
    ratios = regional_mean(observed, 4) / np.maximum(regional_mean(estimate, 4), np.finfo(estimate.dtype).tiny)
    scaled = estimate * regional_mean(ratios, 4)  # smoothing twice keeps the sum too, except beside the borders
    wanted, found = (part.mean(axis=(-2, -1), keepdims=True) for part in (observed, scaled))
    return scaled * np.divide(wanted, found, out=np.ones_like(found), where=found > 0)
