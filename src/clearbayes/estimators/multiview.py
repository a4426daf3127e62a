"""Estimating x from m independent views of it, on the first axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views, mean, median, mode, trimmed_mean
from clearbayes.noise.law import NoiseLaw

__all__ = [
    "amplified_mean",
    "best_gain",
    "maximum_likelihood",
    "mean",
    "median",
    "method_of_moments",
    "mode",
    "trimmed_mean",
]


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
