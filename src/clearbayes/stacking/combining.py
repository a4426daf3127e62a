"""How the aligned views of one plane become an estimate with its standard error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.multiview import mean, method_of_moments, mode, robust_mean
from clearbayes.noise import Gaussian, NoiseLaw
from clearbayes.noise.averages import central_mean
from clearbayes.stacking.holding import Reader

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
_RUN_VALUES = 2**19
_SIMULATED_VALUES = 60_000


@lru_cache(maxsize=16)
def _spreads(reducer: Reducer, law: NoiseLaw, count: int, levels: tuple[float, ...]) -> Floats:
    """The standard deviation of a reducer's estimate from so many views, at each level."""
    clean = np.repeat(levels, draws := max(_SIMULATED_VALUES // count // len(levels), 300))
    found, _ = reducer(law.sample(np.broadcast_to(clean, (count, len(clean))), rng=0), law)
    return found.reshape(-1, draws).std(axis=1)


@dataclass(frozen=True, eq=False)
class PlaneRule:
    """The plan for one plane.

    Parameters
    ----------
    reducer : callable, optional
        None is the weighted mean with outliers rejected.
    law : NoiseLaw
        Of a frame before calibration.
    gains, offsets : ndarray
        Frame i holds ``gains[i] * x + offsets[i]``.
    variances : ndarray
        Each frame's variance over the law's, once it is aligned and scaled.
    levels : ndarray
        A few values that span the plane's.
    """

    reducer: Reducer | None
    law: NoiseLaw
    gains: Floats
    offsets: Floats
    variances: Floats
    levels: Floats

    @cached_property
    def _simulated_errors(self) -> Floats:
        """The reducer's error at each of `levels`, over the law's standard deviation if it has one."""
        if self.law.is_gaussian:  # the same at any level and for any sigma
            return _spreads(self.reducer, Gaussian(1), len(self.gains), (0,))
        levels = np.maximum(self.levels, self.law.least_clean)
        spreads = _spreads(self.reducer, self.law, len(self.gains), tuple(levels))
        return spreads / np.maximum(self.deviation(levels), 1e-300)

    def deviation(self, clean: Floats) -> Floats:
        """The law's standard deviation, or 1 if it has none."""
        return np.ones_like(clean) if self.law.heavy_tailed else self.law.inliers.deviation(clean)

    def __call__(self, views: Floats, dark: Any, flat: Any, sigmas: Any) -> tuple[Floats, Floats, Floats, Floats]:
        """The estimate, its standard error, the counts and each frame's rejections, for views (frames, pixels).

        `dark`, `flat` and `sigmas` are maps over those pixels, or numbers.
        """
        if np.any(self.gains != 1) or self.offsets.any():
            views = (views - self.offsets[:, None].astype(views.dtype)) / self.gains[:, None].astype(views.dtype)

        def deviation(clean: Floats) -> Floats:
            return self.deviation(clean * flat + dark) * (sigmas / flat)

        if self.reducer is None:
            skewness = float(self.law.inliers.skewness(self.levels).max())
            return robust_mean(views, 1 / self.variances, deviation, skewness)
        estimate, counts = self.reducer(views, self.law)
        errors = self._simulated_errors
        error = float(errors[0]) if len(errors) == 1 else np.interp(estimate, self.levels, errors)
        spread = np.sqrt(float(self.variances.sum()) / np.maximum(counts, 1, dtype=views.dtype)) * error
        return estimate, deviation(estimate) * spread, counts, np.zeros(len(views), int)


def combine_planes(
    read: Reader, rules: Sequence[PlaneRule], like: Floats, maps: Sequence[Any]
) -> tuple[Floats, Floats, Floats, Floats]:
    """Planes of estimates, standard errors and counts, and each frame's rejections."""
    size, slots = like[0].size, range(len(rules[0].gains))
    step = max(_RUN_VALUES // len(slots), 4096)
    image, std, counts = (np.empty((len(like), size), dtype) for dtype in (like.dtype, like.dtype, np.int32))

    def combine(part: tuple[int, slice]) -> Floats:
        plane, run = part
        parts = (given[plane].ravel()[run] if np.ndim(given) else given for given in maps)
        image[part], std[part], counts[part], rejected = rules[plane](read(plane, run, slots), *parts)
        std[part][np.isnan(image[part])] = np.nan
        return rejected

    runs = [slice(at, min(at + step, size)) for at in range(0, size, step)]
    rejected = np.sum(thread_map(combine, product(range(len(like)), runs)), axis=0)
    return image.reshape(like.shape), std.reshape(like.shape), counts.reshape(like.shape), rejected / like.size
