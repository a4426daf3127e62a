"""Conjugate gradients on shaped arrays, and what solvers return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from clearbayes.core.types import Floats

Map = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Solution:
    """An `image`, whether the solver `converged`, and its `iterations`. ``np.asarray(solution)`` is the image."""

    image: Floats = field(repr=False)
    converged: bool = True
    iterations: int = 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.image, dtype, copy=copy)


def conjugate_gradients(
    apply: Map, target: Floats, precondition: Map | None = None, *, tolerance: float = 1e-10, most: int = 2000
) -> Solution:
    """Solve ``apply(x) = target`` from zero, for a semi-definite map; that gives the solution of least norm."""
    steps: list[None] = []

    def flat(function: Map) -> LinearOperator:
        return LinearOperator(
            (target.size,) * 2, lambda x: function(x.reshape(target.shape)).ravel(), dtype=target.dtype
        )

    inverse = None if precondition is None else flat(precondition)
    solution, failure = cg(
        flat(apply), target.ravel(), rtol=tolerance, maxiter=most, M=inverse, callback=lambda _: steps.append(None)
    )
    return Solution(solution.reshape(target.shape), not failure, len(steps))
