"""The iteration of Richardson (1972) and Lucy (1974), stopped by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.problem import Observed, Problem, inside_of, middle_of
from clearbayes.estimators.solving import Solution
from clearbayes.operators.base import Operator

_MOST_ITERATIONS = 500
_HELD_OUT = 0.1
_WINDOW = 64, 192, 192
_UNSEEN = 1e-3  # of a pixel's light; one that gives the data less than this stays as it started


def iterates(blur: Operator, counts: Floats, seen: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Each ``x <- x * H'(seen * y / Hx) / H'(seen)`` from a flat start, with its ``Hx``.

    `seen` is 1 where there are data. The divisor, after Bertero and Boccacci (2005), serves borders and gaps.
    """
    level = float(np.sum(counts * seen) / max(seen.sum(), 1)) or 1.0
    sensitivity = blur.adjoint(seen)
    is_seen = sensitivity > _UNSEEN
    x, expected = np.full(blur.in_shape, level, counts.dtype), np.full_like(counts, level)
    while True:
        update = blur.adjoint(seen * counts / np.maximum(expected, 1e-6 * level))
        x = x * np.divide(np.maximum(update, 0), sensitivity, out=np.ones_like(x), where=is_seen)
        yield x, (expected := blur(x))


def _best_iteration(blur: Operator, counts: Floats, valid: Floats, deviations: Floats) -> int:
    """The first whose prediction of held-out pixels is within one standard error of the best one's."""
    held = valid & (np.random.default_rng(0).random(counts.shape) < _HELD_OUT)
    errors: list[Floats] = []
    for _, expected in islice(iterates(blur, counts, (valid & ~held).astype(counts.dtype)), _MOST_ITERATIONS):
        errors.append(((expected - counts)[held] / deviations[held]) ** 2)
        best = int(np.argmin([error.sum() for error in errors]))
        if len(errors) > 1.3 * best + 5:
            break
    gaps = (error - errors[best] for error in errors)
    return (
        1 + next(at for at, gap in enumerate(gaps) if gap.sum() <= gap.size**0.5 * np.std(gap, dtype=float))
        if held.any()
        else 1
    )


@dataclass(frozen=True, eq=False)
class RichardsonLucy(Problem):
    """So many `iterations` on the light above each colour's dark level in `darks`."""

    iterations: int
    darks: list[float]

    @classmethod
    def fit(cls, source: Source, problem: Problem, survey: Survey) -> Problem:
        """In place of the general `problem`. The count is chosen once, on the middle of the survey's channel."""
        noises = problem.channel.noises
        sides = _WINDOW if len(problem.stencil.psf) > 1 else (1, 2 * _WINDOW[1], 2 * _WINDOW[2])
        values, valid = middle_of(source, survey.channel, sides)
        lows = [
            float(np.min(colour, where=known, initial=0))
            for colour, known in zip(survey.values, survey.valid, strict=True)
        ]
        darks = [
            noise.law.least_clean if np.isfinite(noise.law.least_clean) else low
            for noise, low in zip(noises, lows, strict=True)
        ]
        middle, blur = len(values) // 2, problem.geometry(values)[0]
        smooth = blur(np.pad(values[middle], problem.geometry(values)[1][1:], "edge"))
        counts = np.maximum(values[middle] - darks[middle], 0).astype(values.dtype)
        return cls(
            *problem.parts, _best_iteration(blur, counts, valid[middle], noises[middle].deviation(smooth)), darks
        )

    @property
    def note(self) -> str:
        """The count belongs in a paper's methods."""
        reason = "chosen by cross-validation" if self.iterations < _MOST_ITERATIONS else "the most that are run"
        return f"Richardson-Lucy with {self.iterations} iterations, {reason}"

    def solve(self, observed: Observed) -> Solution:
        """The estimate of one tile."""
        (blur, margins), colours = self.geometry(observed.values), []
        for values, weights, dark in zip(observed.values, observed.weights, self.darks, strict=True):
            counts, seen = (part.astype(values.dtype) for part in (np.maximum(values - dark, 0), weights > 0))
            x, _ = next(islice(iterates(blur, counts, seen), self.iterations - 1, None))
            colours.append(x + values.dtype.type(dark))
        return Solution(np.array(colours)[inside_of(observed.values.shape, margins)], iterations=self.iterations)
