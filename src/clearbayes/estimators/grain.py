"""Leaving some of the noise in, for people who find a clean picture too smooth."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.filters import median, regional_mean
from clearbayes.core.layout import Layout
from clearbayes.core.types import Floats
from clearbayes.estimators.tiled import Plan

_OUTLIER = 7.5  # median absolute values, which is 5 sigmas


def checked_amount(amount: Any) -> float:
    """The share of the noise that is to be removed."""
    if not (isinstance(amount, Real) and 0 <= float(amount) <= 1):
        raise InputError(f"amount is {amount!r}; pass a number from 0 (keep the grain) to 1 (remove all the noise).")
    return float(amount)


@dataclass(frozen=True)
class Grainy:
    """A plan's result plus ``1 - amount`` of what it removed, without its colour. If `clips`, outliers stay removed."""

    plan: Plan
    amount: float
    layout: Layout
    with_std: bool
    clips: bool

    def __call__(self, values: Floats, valid: NDArray[np.bool_], *rest: Any) -> Sequence[Floats]:
        """Restore one tile."""
        image, *maps = self.plan(values, valid, *rest)
        removed = np.subtract(values, image, out=np.zeros_like(image), where=valid)
        if self.clips:
            limit = _OUTLIER * regional_mean(median(abs(removed)), 2)
            removed = np.where(abs(removed) > limit, 0, removed)
        if self.layout.mosaic != (1, 1):  # each site is a place of its own, so only broader patterns are colour
            removed -= regional_mean(removed - removed.mean(axis=0), 1)
        elif "S" in self.layout.axes:
            removed = removed.mean(axis=0)
        grain = (1 - self.amount) * removed
        if self.with_std:
            maps[0] = np.hypot(maps[0], regional_mean(abs(grain), 2) * (np.pi / 2) ** 0.5).astype(image.dtype)
        return [image + grain, *maps]
