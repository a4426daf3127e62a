"""The noise of each of several views, from how they differ. Unlike one image, they cannot confuse it with texture."""

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.averages import mean, median, mode
from clearbayes.noise.clipping import Limits
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.heavy_tails import Cauchy, Laplace
from clearbayes.noise.impulse import Impulse
from clearbayes.noise.law import NoiseLaw, Stabilisable
from clearbayes.noise.speckle import Gamma
from clearbayes.noise_estimation.fit_level import MODEL_ERROR, Points, choose_law, level_bins

_MANY = 10
_TAIL_RATIOS = {Gaussian: 2.44, Laplace: 2.95, Cauchy: 4.24}  # of the 80% and 40% quantiles of differences


def _power(gaps: Floats) -> float:
    """The mean square of the values that are no outliers. A median would be too coarse for rounded data."""
    gaps = abs(gaps[np.isfinite(gaps)])
    if not gaps.any():
        return 0.0
    limit = 5 * max(1.48 * np.median(gaps), np.quantile(gaps, 0.8) / 1.28) or 4 * np.quantile(gaps[gaps > 0], 0.1)
    return float(np.mean(gaps[gaps <= limit] ** 2))


def relative_variances(views: Floats) -> Floats:
    """Each view's noise variance over the typical one's; all 1 unless they clearly differ."""
    count, ones = len(views), np.ones(len(views))
    if count < 3:
        return ones
    if count >= _MANY:  # neighbours in a video share their errors, so each is judged against all
        variances = np.array([_power(gap) for gap in views - median(views)])
    else:  # three views give three differences, whose variances are the sums of theirs
        near, far = (np.array([_power(gap) for gap in views - np.roll(views, -step, axis=0)]) for step in (1, 2))
        variances = np.maximum(
            (near + np.roll(near, 1) - np.roll(far, 1)) / 2, 0.02 * np.minimum(near, np.roll(near, 1))
        )
    if (typical := np.median(variances)) <= 0:
        return ones
    variances = np.maximum(variances / typical, 1e-2 / count)
    return np.where(abs(np.log(variances)) > 0.05 + 10 / views.shape[1] ** 0.5, variances, 1)


def fit_views(views: Floats, variances: Floats) -> Stabilisable:
    """The law of a view of relative variance 1, from views of shape (m, pixels)."""
    views = views[:, np.isfinite(views).sum(axis=0) >= 2]
    lag = max(len(views) // 4, 1)  # a video's neighbours differ less than their errors
    gaps = (views[lag:] - views[:-lag]) / np.sqrt(variances[lag:] + variances[:-lag])[:, None]
    if not (overall := _power(gaps)):
        return Gaussian(0)
    centres = median(views)
    levels = mean(np.where(abs(views - centres) <= 8 * overall**0.5 + abs(centres), views, np.nan), 1 / variances)
    levels = np.where(np.isfinite(levels), levels, centres)
    bins = level_bins(levels)
    members = [bins == index for index in range(bins.max() + 1)]
    powers = np.maximum([_power(gaps[:, member]) for member in members], 1e-4 * overall)
    errors = np.hypot(np.sqrt([3 / gaps[:, member].size for member in members]), MODEL_ERROR)
    return choose_law(
        Points(np.array([levels[member].mean() for member in members]), powers, errors),
        Limits(),
        float(np.nanmin(views)),
    )


def fit_tails(views: Floats, ordinary: Stabilisable) -> NoiseLaw:
    """Impulse, Laplace or Cauchy noise if the views' differences look so, or else `ordinary`."""
    gaps = abs(views[1:] - views[:-1])
    gaps, known = gaps[np.isfinite(gaps)], views[np.isfinite(views)]
    if gaps.size < 50 or not gaps.any():
        return ordinary
    if (
        np.mean(gaps == 0) > 0.1
        and np.median(gaps[gaps > 0]) > max(np.ptp(known) / 8, 3)
        and not np.any(known % 1)
        and known.min() >= 0
    ):
        return Impulse(
            min(1 - float(np.mean(gaps == 0)) ** 0.5 if len(views) < 7 else float(np.mean(views != mode(views))), 0.99),
            int(known.max()) + 1,
        )
    scales = ordinary.deviation(median(views))
    low, high = np.nanquantile(abs(views[1:] - views[:-1]) / np.where(scales > 0, scales, np.nan), [0.4, 0.8])
    kind = min(_TAIL_RATIOS, key=lambda kind: abs(_TAIL_RATIOS[kind] * low - high))
    if (
        kind is Gaussian
        or not low
        or (kind is Laplace and not isinstance(ordinary, Gaussian))
        or isinstance(ordinary, Gamma)
    ):
        return ordinary
    return Cauchy(float(np.median(gaps)) / 2) if kind is Cauchy else Laplace(float(np.mean(gaps)) / 1.5)
