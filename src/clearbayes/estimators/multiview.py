"""Estimating x from m independent views of it, on the first axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.kernels.views import clipped_means
from clearbayes.noise.averages import as_views, central_mean, mean, median, mode, trimmed_mean
from clearbayes.noise.law import NoiseLaw

__all__ = [
    "amplified_mean",
    "best_gain",
    "maximum_likelihood",
    "mean",
    "median",
    "method_of_moments",
    "mode",
    "robust_mean",
    "trimmed_mean",
]

_LIMIT = 3.6  # standard deviations: 0.03% of Gaussian samples, which costs 0.5% in efficiency
_SURE_SCATTER = 1.6
_SKEWED = 0.5


def amplified_mean(views: Any, gain: Any, weights: Any = None) -> Floats:
    """``gain * mean(views)``. A gain under 1 buys less variance with a bias; `best_gain` is the optimum."""
    return gain * mean(views, weights)


def best_gain(snr: Any, count: int) -> Floats:
    """``snr**2 / (snr**2 + 1 / m)``: the gain of least squared error, if ``snr = x / sigma`` were known."""
    return np.square(snr) / (np.square(snr) + 1 / count)


def method_of_moments(
    views: Any,
    link: NoiseLaw | Callable[[Floats], Floats],
    weights: Any = None,
    *,
    bounds: tuple[float, float] | None = None,
) -> Floats:
    """The x for which ``link(x)``, the expected value of a view, equals the views' mean.

    Parameters
    ----------
    views, weights
        As in `mean`.
    link : NoiseLaw or callable
        A law, whose `expectation` is used, or any monotonic function of arrays.
    bounds : tuple of float, optional
        Where x is sought. By default the search widens until it finds a root; NaN if there is none.
    """
    from scipy.optimize.elementwise import bracket_root, find_root

    average = mean(views, weights)
    if isinstance(link, NoiseLaw):  # every law's expectation is affine in x
        at_zero, at_one = (link.expectation(np.full_like(average, x, np.float64)) for x in (0, 1))
        return ((average - at_zero) / (at_one - at_zero)).astype(average.dtype)

    def gap(x: Floats, target: Floats) -> Floats:
        return link(x) - target

    with np.errstate(all="ignore"):
        ends = bounds or bracket_root(gap, np.ones_like(average, np.float64), args=(average,)).bracket
        return find_root(gap, ends, args=(average.astype(np.float64),)).x


def maximum_likelihood(views: Any, law: NoiseLaw, weights: Any = None) -> Floats:
    """The x that maximises ``sum(w * log p(y; x))``; under Cauchy noise, the global maximum.

    `views` and `weights` are as in `mean`.
    """
    if not isinstance(law, NoiseLaw):
        raise InputError(f"law is {law!r}; pass a noise law, such as clearbayes.noise.Cauchy(1).")
    views = as_views(views)
    law.check(views)
    return law.mle(views, weights)


def robust_mean(
    views: Floats, precisions: Floats, deviation: Callable[[Floats], Floats], skewness: float = 0.0
) -> tuple[Floats, Floats, Floats, Floats]:
    """The weighted mean of the views near the median, its standard error, the counts, and each view's rejections.

    Parameters
    ----------
    views : ndarray
        Shape (m, pixels), with contiguous rows.
    precisions : ndarray
        View i has the standard deviation ``deviation(x) / sqrt(precisions[i])``.
    skewness : float
        Of the noise; the upper limit moves out by the Cornish-Fisher term.
    """
    dtype, precisions = views.dtype, precisions.astype(views.dtype)
    centres, present = central_mean(views, 0)
    limits = np.array([_LIMIT, _LIMIT + skewness * (_LIMIT**2 - 1) / 3], dtype) * (1 + 0.8 / len(views))

    def clip(views: Floats, centres: Floats, scales: Floats) -> tuple[Floats, Floats]:
        sums, rejected = np.zeros((4, len(centres)), dtype), np.zeros(len(views), np.int64)
        clipped_means(views, precisions, limits.astype(dtype), centres, scales, sums, rejected)
        return sums, rejected

    if skewness > _SKEWED:  # the median lies well below the mean, and the noise grows with the level
        centres = central_mean(views, max(1 - 2 / len(views), 0))[0]
    model = np.array(np.broadcast_to(deviation(centres), centres.shape), dtype)
    sums, rejected = clip(views, centres, model)
    # Where the views disagree as a body, as on a star in changing seeing, that scatter is no outlier.
    busy = np.flatnonzero(sums[2] < 0.8 * present)
    scattered = np.ascontiguousarray(views[:, busy])
    scatter = 1.48 * central_mean(abs(scattered - centres[busy]) * np.sqrt(precisions)[:, None], 0)[0]
    rejected -= clip(scattered, centres[busy], model[busy])[1]
    sums[:, busy], again = clip(scattered, centres[busy], np.maximum(model[busy], scatter))
    residuals, weights, counts, squares = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        shift = residuals / weights
        estimate, observed = centres + shift, (squares - shift * residuals) / np.maximum(counts - 1, 1)
        expected = np.square(deviation(estimate))
        sure = observed > expected * (_SURE_SCATTER + 10 / counts)
        return estimate, np.sqrt(np.where(sure, observed, expected) / weights), counts, rejected + again
