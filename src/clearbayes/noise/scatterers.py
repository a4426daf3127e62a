"""What speckle needs beyond a stabilising transform: its long tail, its point targets and its mean.

All arrays hold intensities.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import median, neighbours, regional_mean
from clearbayes.core.types import Floats

_FALSE_ALARMS = 1e-7  # how often a pixel of featureless speckle passes for a target; at one look, 12 dB over its ground
_RIM_ALARMS = 0.02
_NULLS = 0.1  # the darkest share of speckle; from 0.05 to 0.15 does equally well on simulated scenes
_ROOT = 1 / 3  # the cube root of a Gamma variable is nearly Gaussian (Wilson and Hilferty)


def without_nulls(observed: Floats, looks: float) -> Floats:
    """Speckle's darkest values raised towards their surroundings.

    At few looks their logarithms are far outliers, which a denoiser of Gaussian noise would keep as black specks.
    """
    from scipy.special import gammaincinv

    return np.maximum(observed, median(observed) * float(gammaincinv(looks, _NULLS) / gammaincinv(looks, 0.5)))


def tempered(observed: Floats, pilot: Floats, looks: float) -> Floats:
    """Values with the mean and the slope of `observed` around `pilot`, but the shorter tail of its root.

    In correlated speckle a bright pixel brightens its neighbours, and a denoiser would take them for a target.
    """
    mean = math.exp(math.lgamma(looks + _ROOT) - math.lgamma(looks)) / looks**_ROOT
    return pilot * (1 + (np.maximum(observed / pilot, 0) ** _ROOT / mean - 1) / _ROOT)


def point_targets(observed: Floats, ground: Floats | float, looks: float) -> NDArray[np.bool_]:
    """Pixels that speckle on this `ground` cannot explain, with their bright neighbours: a CFAR detector."""
    from scipy.special import gammainccinv

    peak, rim = (float(gammainccinv(looks, chance)) / looks for chance in (_FALSE_ALARMS, _RIM_ALARMS))
    near = observed > peak * ground
    for axis in (-1, -2):
        near = near | np.logical_or(*neighbours(near, axis))
    return near & (observed > rim * ground)


def passing_targets(observed: Floats, estimate: Floats, looks: Sequence[float]) -> tuple[NDArray[np.bool_], Floats]:
    """Pixels of a series that speckle cannot explain, given their other dates; and what those dates predict.

    Arrays are (polarisations, dates, rows, columns). A ship shows in all polarisations, so they are also tested as one.
    """
    usual = np.maximum(np.median(estimate, axis=1, keepdims=True), np.finfo(estimate.dtype).tiny)
    # If the scene moves, the other dates show something else, and the neighbours are the better guide.
    ground = np.maximum(usual * median(estimate / usual), np.minimum(estimate, median(estimate)))
    ratios = observed / np.maximum(ground, np.finfo(estimate.dtype).tiny)
    together = point_targets(np.average(ratios, 0, looks), 1.0, sum(looks))
    return np.array([together | point_targets(*pair) for pair in zip(observed, ground, looks, strict=True)]), ground


def with_means_of(observed: Floats, estimate: Floats) -> Floats:
    """`estimate`, scaled so that wide regions have the mean of `observed`. What was removed then has a mean of 0."""
    ratios = regional_mean(observed, 4) / np.maximum(regional_mean(estimate, 4), np.finfo(estimate.dtype).tiny)
    scaled = estimate * regional_mean(ratios, 4)  # smoothing twice keeps the sum too, except beside the borders
    wanted, found = (part.mean(axis=(-2, -1), keepdims=True) for part in (observed, scaled))
    return scaled * np.divide(wanted, found, out=np.ones_like(found), where=found > 0)
