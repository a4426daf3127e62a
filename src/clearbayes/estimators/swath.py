"""The zeros around a radar's swath. Speckle multiplies, so no ground gives a patch of exact zeros."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import neighbours
from clearbayes.core.types import Floats
from clearbayes.estimators.tiled import Plan


def _patches(zeros: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The zeros that belong to a block of 3x3 of them, or touch one."""
    found = zeros
    for combine in np.logical_and, np.logical_or, np.logical_or:
        for axis in (-1, -2):
            found = combine(found, combine(*neighbours(found, axis)))
    return found & zeros


@dataclass(frozen=True)
class WithinSwath:
    """A plan that does not see patches of zeros, and leaves them as they are, with an error of 0."""

    plan: Plan

    def __call__(self, values: Floats, valid: NDArray[np.bool_], *rest: Any) -> Sequence[Floats]:
        """Restore one tile."""
        zeros = valid & (values == 0)
        if not (zeros.any() and (outside := _patches(zeros)).any()):
            return self.plan(values, valid, *rest)
        return [np.where(outside, 0, output) for output in self.plan(values, valid & ~outside, *rest)]
