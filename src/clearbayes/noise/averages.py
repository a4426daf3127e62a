"""Averages of m views, on the first axis. NaN and infinite values are missing; a pixel with none gives NaN."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.layout import result_type
from clearbayes.core.source import as_array
from clearbayes.core.types import Floats
from clearbayes.kernels.views import RUN, SCRATCH_ROWS, cauchy_modes, central_means


def as_views(views: Any) -> Floats:
    """Floats, with NaN where a masked array is masked."""
    views = as_array(views, "views")
    return np.ma.filled(np.ma.asanyarray(views).astype(result_type(views.dtype), copy=False), np.nan)


def weights_of(views: Floats, weights: Any) -> Floats:
    """One weight per sample, from one per view or per sample; 0 where a sample is missing."""
    weights = np.ones(1) if weights is None else np.asarray(weights, float)
    weights = weights.reshape(-1, *(1,) * (views.ndim - 1)) if weights.ndim == 1 else weights
    if weights.ndim != views.ndim or any(
        side not in (1, full) for side, full in zip(weights.shape, views.shape, strict=True)
    ):
        raise InputError(
            f"weights has the shape {weights.shape} and views {views.shape}; give one per view, or per sample."
        )
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise InputError("some weights are negative or not finite; pass finite weights of 0 or more.")
    return np.where(np.isfinite(views), weights, 0)


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def mean(views: Any, weights: Any = None) -> Floats:
    """``sum(w * y) / sum(w)``, in the views' units.

    Parameters
    ----------
    views : array_like
        m observations of the same thing, on the first axis. NaN and masked values are missing.
    weights : array_like, optional
        One for each view, or for each sample.
    """
    views = as_views(views)
    if weights is None and np.isfinite(plain := views.mean(axis=0, dtype=np.float64)).all():
        return plain.astype(views.dtype)
    weights = weights_of(views, weights)
    return _ratio(np.sum(np.where(weights > 0, views, 0) * weights, axis=0), weights.sum(axis=0)).astype(views.dtype)


@cache
def sorting_network(count: int) -> NDArray[np.int32]:
    """The pairs that Batcher's merge exchange compares."""
    pairs, top = [], 1 << max(count - 1, 1).bit_length() - 1
    for bit in (top >> shift for shift in range(top.bit_length())):
        reach, remainder, distance = top, 0, bit
        while distance:
            pairs += [(i, i + distance) for i in range(count - distance) if i & bit == remainder]
            reach, remainder, distance = reach // 2, bit, reach - bit
    return np.array(pairs, np.int32).reshape(-1, 2)


def central_mean(views: Floats, kept: float) -> tuple[Floats, Floats]:
    """The unweighted trimmed mean of a 2-D array with contiguous rows, and each pixel's count."""
    out, counts = np.empty((2, views.shape[1]), views.dtype)
    scratch = np.zeros((len(views) + SCRATCH_ROWS) * RUN, views.dtype)
    central_means(views, sorting_network(len(views)), np.array([kept], views.dtype), scratch, out, counts)
    return out, counts


def _sorted(views: Floats, weights: Any) -> tuple[Floats, Floats]:
    """Views in rising order, missing ones last as NaN, and their weights."""
    weights = weights_of(views, weights)
    views = np.where(weights > 0, views, np.nan)
    order = np.argsort(views, axis=0)
    return np.take_along_axis(views, order, 0), np.take_along_axis(weights, order, 0)


def trimmed_mean(views: Any, weights: Any = None, *, kept: float = 0.5) -> Floats:
    """The mean of the central share `kept` of the views; one on the boundary counts in part.

    Keeping 0.24 is best under Cauchy noise (88% efficient). `views` and `weights` are as in `mean`.
    """
    if not 0 <= kept <= 1:
        raise InputError(f"kept is {kept}; pass a share from 0 (the median) to 1 (the mean).")
    views = as_views(views)
    if weights is None:
        return central_mean(np.ascontiguousarray(views).reshape(len(views), -1), kept)[0].reshape(views.shape[1:])[()]
    ordered, weights = _sorted(views, weights)
    edges = _ratio(np.cumsum(weights, axis=0), weights.sum(axis=0)) - 0.5
    width = max(kept, 1e-9) / 2
    shares = np.diff(np.nan_to_num(np.clip(edges, -width, width), nan=-width), axis=0, prepend=-width)
    return mean(ordered, shares)


def median(views: Any, weights: Any = None) -> Floats:
    """The value with half the weight on each side; between two, their midpoint. Arguments are as in `mean`."""
    return trimmed_mean(views, weights, kept=0)


def mode(views: Any, weights: Any = None) -> Floats:
    """The value with the most weight; of several, the one nearest the median. Arguments are as in `mean`."""
    ordered, weights = _sorted(as_views(views), weights)
    totals = weights.copy()
    for rank in range(1, len(ordered)):
        totals[rank] += totals[rank - 1] * (ordered[rank] == ordered[rank - 1])
    distances = np.where(totals >= totals.max(axis=0) * (1 - 1e-12), abs(ordered - median(ordered)), np.inf)
    return np.take_along_axis(ordered, np.nan_to_num(distances, nan=np.inf).argmin(axis=0)[None], 0)[0]


def cauchy_location(views: Floats, weights: Any, scale: float) -> Floats:
    """The x that minimises ``sum(w * log(scale**2 + (y - x)**2))``, globally."""
    ordered, weights = (
        np.ascontiguousarray(part.reshape(len(views), -1).T, np.float64) for part in _sorted(views, weights)
    )
    out = np.empty(len(ordered))
    cauchy_modes(ordered / scale, weights, out)
    return (out * scale).astype(views.dtype).reshape(views.shape[1:])[()]
