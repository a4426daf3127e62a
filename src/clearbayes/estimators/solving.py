"""Iterative solvers on shaped arrays, and what they return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clearbayes.core.types import Floats

Map = Callable[[Floats], Floats]
LogDensity = Callable[[Floats], tuple[float, Floats]]
"""Gives the log of a density, up to a constant, and its gradient."""


@dataclass(frozen=True, eq=False)
class Solution:
    """An `image`, whether the solver `converged`, and its `iterations`. ``np.asarray(solution)`` is the image.

    `misfit`, if it was tested, is the size of the residual over that of the noise; near 1 or less is right.
    """

    image: Floats = field(repr=False)
    converged: bool = True
    iterations: int = 0
    misfit: float | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.image, dtype, copy=copy)


def _inner(a: Floats, b: Floats) -> float:
    return float(np.einsum("i,i->", a.ravel(), b.ravel()))


def conjugate_gradients(
    apply: Map, target: Floats, precondition: Map | None = None, *, tolerance: float = 1e-10, most: int = 2000
) -> Solution:
    """Solve ``apply(x) = target`` from zero, for a semi-definite map; that gives the solution of least norm.

    SciPy's solver takes its inner products from BLAS, whose threads spin beside ours and ignore `workers`.
    """
    x, residual, direction = np.zeros_like(target), target.copy(), np.zeros_like(target)
    goal, before = tolerance**2 * _inner(target, target), 1.0
    for done in range(most):
        if (left := _inner(residual, residual)) <= goal:
            return Solution(x, True, done)
        guess = residual if precondition is None else precondition(residual)
        agreement = left if precondition is None else _inner(residual, guess)
        direction *= agreement / before
        direction += guess
        if (curvature := _inner(direction, change := apply(direction))) <= 0:
            return Solution(x, False, done)
        x += agreement / curvature * direction
        residual -= agreement / curvature * change
        before = agreement
    return Solution(x, False, most)


def backtracked(cost: Callable[[Floats], float], x: Floats, step: Floats) -> Floats:
    """``x + step``, with the step halved until the cost falls; x if it never does."""
    with np.errstate(all="ignore"):  # a long step may leave the model's domain
        before = cost(x)
        return next((moved for halvings in range(20) if cost(moved := x + step / 2**halvings) <= before), x)


def proximal_ascent(
    likelihood: LogDensity,
    proximal: Callable[[Floats, float], Any],
    start: Floats,
    most: int,
    *,
    tolerance: float,
    step: float | None = None,
) -> Solution:
    """FISTA with restarts, until steps are under `tolerance`. With no safe `step`, backtracking finds one."""
    x = ahead = start
    pace, searches = 1.0, 0 if step else 60
    if step is None:
        size = float(np.std(start)) or 1.0
        step = size / (float(np.sqrt(np.mean(likelihood(start + size)[1] ** 2))) or 1) * 4
    for done in range(1, most + 1):
        value, gradient = likelihood(ahead)
        moved = proximal(ahead + step * gradient, step)
        for _ in range(searches):
            promised = value + np.sum((moved - ahead) * (gradient - (moved - ahead) / (2 * step)))
            if likelihood(moved)[0] >= promised - 1e-12 * abs(value):
                break
            step /= 2
            moved = proximal(ahead + step * gradient, step)
        gap = moved - ahead
        pace = 1.0 if np.vdot(gap, moved - x).real < 0 else pace
        next_pace = (1 + (1 + 4 * pace**2) ** 0.5) / 2
        ahead, x, pace = moved + (pace - 1) / next_pace * (moved - x), moved, next_pace
        if np.sqrt(np.mean(abs(gap) ** 2)) < tolerance:
            return Solution(x, True, done)
    return Solution(x, False, most)
