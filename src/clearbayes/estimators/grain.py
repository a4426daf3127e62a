"""Leaving some of the noise in, for people who find a clean picture too smooth."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.filters import regional_mean
from clearbayes.core.types import Floats
from clearbayes.estimators.tiled import Plan


def checked_amount(amount: Any) -> float:
    """The share of the noise that is to be removed."""
    if not (isinstance(amount, Real) and 0 <= float(amount) <= 1):
        raise InputError(f"amount is {amount!r}; pass a number from 0 (keep the grain) to 1 (remove all the noise).")
    return float(amount)


@dataclass(frozen=True)
class Grainy:
    """A plan's result plus ``1 - amount`` of what it removed. That is averaged over the colours, so it stays grey."""

    plan: Plan
    amount: float
    with_std: bool

    def __call__(self, values: Floats, valid: NDArray[np.bool_], *rest: Any) -> Sequence[Floats]:
        """Restore one tile."""
        image, *maps = self.plan(values, valid, *rest)
        removed = np.subtract(values, image, out=np.zeros_like(image), where=valid)
        grain = (1 - self.amount) * removed.mean(axis=0)
        if self.with_std:
            maps[0] = np.hypot(maps[0], regional_mean(abs(grain), 2) * (np.pi / 2) ** 0.5).astype(image.dtype)
        return [image + grain, *maps]
