"""The plain estimators of many views, with their standard errors."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.multiview import mean, method_of_moments, mode
from clearbayes.noise import Gaussian, NoiseLaw
from clearbayes.noise.averages import central_mean
from clearbayes.stacking.boxes import Box
from clearbayes.stacking.variances import PlaneNoise

Reducer = Callable[[Floats, NoiseLaw], tuple[Floats, Floats]]
"""Gives each pixel's estimate, and how many views it has."""


def _counting(estimate: Callable[[Floats, NoiseLaw], Floats]) -> Reducer:
    return lambda views, law: (estimate(views, law), np.isfinite(views).sum(axis=0, dtype=np.int32))


METHODS: dict[str, Reducer | None] = {
    "auto": None,
    "mean": _counting(lambda views, law: mean(views)),
    "median": lambda views, law: central_mean(views, 0),
    "mode": _counting(lambda views, law: mode(views)),
    "trimmed": lambda views, law: central_mean(views, 0.5),
    "moments": _counting(method_of_moments),
    "mle": _counting(lambda views, law: law.mle(views)),
}
_SIMULATED_VALUES = 60_000


@lru_cache(maxsize=16)
def _spreads(reducer: Reducer, law: NoiseLaw, count: int, levels: tuple[float, ...]) -> Floats:
    """The standard deviation of a reducer's estimate from so many views, at each level."""
    clean = np.repeat(levels, draws := max(_SIMULATED_VALUES // count // len(levels), 300))
    found, _ = reducer(law.sample(np.broadcast_to(clean, (count, len(clean))), rng=0), law)
    return found.reshape(-1, draws).std(axis=1)


def _relative_error(reducer: Reducer, noise: PlaneNoise, count: int, estimate: Floats) -> Floats | float:
    """The reducer's error from so many views, over the law's standard deviation if it has one."""
    if noise.law.is_gaussian:  # the same at any level and for any sigma
        return float(_spreads(reducer, Gaussian(1), count, (0,))[0])
    levels = np.maximum(noise.levels, noise.law.least_clean)
    errors = _spreads(reducer, noise.law, count, tuple(levels)) / np.maximum(noise.deviation(levels), 1e-300)
    return np.interp(estimate, noise.levels, errors)


def reduce_views(reducer: Reducer, noise: PlaneNoise, box: Box, slots: list[int]) -> tuple[Floats, Floats, Floats]:
    """A box's estimate, its variance in units of the noise, and its count."""
    views, count = noise.views.read(box, slots), len(noise.views.frames)
    estimate, counts = (part.reshape(views.shape[1:]) for part in reducer(views.reshape(len(slots), -1), noise.law))
    variances = noise.over(box, slots, estimate if counts.all() else np.nan_to_num(estimate))[1]
    spread = variances.mean(axis=0) * count * _relative_error(reducer, noise, count, estimate) ** 2
    return estimate, spread / np.maximum(counts, 1, dtype=np.float32), counts
