"""Gauss-Newton refinement of a whole frame's motion."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clearbayes.core.filters import smooth
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.kernels.alignment import SEEN, linearise_motion
from clearbayes.kernels.resampling import TAPS
from clearbayes.registration.interpolation import Interpolator
from clearbayes.registration.motion import Motion
from clearbayes.registration.search import compressed

_POINTS = 4_000, 20_000  # on a coarse level, which only starts the next, and on the finest
_RIM = 3
_SIGNIFICANT = 4.5  # standard errors
_POOLED = 25  # band-passed pixels that are worth one independent pixel
_MODES, _SHIFT_MODES = [0, 1, 2, 3, 4], [0, 1, 4]  # a shift each way, a scaling, a rotation, and the gain


@dataclass(frozen=True, eq=False)
class Level:
    """One scale of the band-passed reference, and the place of the reference's middle on it."""

    image: Floats
    centre: complex
    finest: bool

    @property
    def radius(self) -> float:
        """The unit of distances from the centre."""
        return max(self.image.shape) / 2

    @cached_property
    def points(self) -> Floats:
        """The busiest pixels away from the border, as `linearise_motion` takes them."""
        image = self.image
        across, down = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
        busy = smooth(smooth(across**2 + down**2))[_RIM - 1 : 1 - _RIM, _RIM - 1 : 1 - _RIM]
        count = min(_POINTS[self.finest], max(busy.size // 2, _POINTS[0]))
        sample = np.sort(thinned(busy, 2**17))
        chosen = np.flatnonzero(busy >= sample[max(len(sample) - 1 - count * len(sample) // busy.size, 0)])
        rows, columns = np.add(np.unravel_index(thinned(chosen, 2 * count), busy.shape), _RIM)
        values, slopes = image[rows, columns], (across[rows - 1, columns - 1] + 1j * down[rows - 1, columns - 1]) / 2
        arms = (columns + 1j * rows - self.centre) / self.radius
        turned, allowance = slopes * arms.conj(), 0.1 * (abs(values) + abs(slopes)) / (abs(values).mean() or 1)
        fields = slopes.real, slopes.imag, turned.real, turned.imag, values, arms.real, arms.imag, allowance
        return np.column_stack(fields).astype(np.float32)


@dataclass(frozen=True)
class Fit:
    """A motion and, on the finest level, the correlation that it achieves and whether it is more than noise.

    `error` is the standard error of its shift, in pixels.
    """

    motion: Motion
    correlation: float = 0.0
    moved: bool = False
    error: float = math.inf


def _correlation(values: Floats, seen: Floats) -> float:
    """Of the points that fall inside the frame; outliers count little, and so does a small overlap."""
    values, seen = thinned(values, 2000), thinned(seen, 2000)
    inside = np.isfinite(seen)
    a, b = compressed(np.array([seen[inside], values[inside]]), 1)
    return float(np.sum(a * b)) * min(2 * len(a) / len(seen), 1)


def _solve(sums: Floats, modes: list[int], turn: complex = 0) -> tuple[Floats, Floats]:
    """The step in these modes and its standard errors, if the others take the step `turn`."""
    products, scatter = sums[..., modes].astype(np.float64)
    square = products[modes].T
    system = np.linalg.inv(square + np.diag(1e-12 * abs(square).sum(axis=0) + 1e-30))  # stripes leave a mode free
    step = -system @ (products[SEEN] + turn.real * products[2] + turn.imag * products[3])
    return step, np.sqrt((_POOLED * (system @ scatter[modes] @ system.T).diagonal()).clip(1e-6))


def _is_real(move: complex, errors: Floats) -> bool:
    """Whether a move, in pixels, is more than noise. A large one is never dropped, however unsure."""
    return abs(move) > min(_SIGNIFICANT * max(errors), 2)


def refine(level: Level, frame: Interpolator, motion: Motion) -> Fit:
    """Solve ``frame(motion(z)) = gain * reference(z)`` by robust least squares.

    The reference's slopes are the instruments and the frame's the regressors. Their noise is
    independent, so it neither damps the steps nor pulls towards half-pixel shifts. On the finest
    level, a turn that noise could explain is dropped.
    """
    points, radius, motion = level.points, level.radius, motion.about(level.centre)
    found, sums = np.empty_like(points), np.empty((2, 8, 8), np.float32)
    for _ in range(8):
        before, where = motion, (complex(motion.centre + motion.shift), complex(motion.turn), radius)
        if not linearise_motion(frame.padded, TAPS, points, *where, found, sums):
            return Fit(motion)
        step, errors = _solve(sums, _MODES)
        shift, turn = complex(*step[:2]), complex(*step[2:4])
        damped = motion.turn / max(abs(shift) + abs(turn), 1)
        motion = Motion(motion.centre, motion.turn + turn * damped / radius, motion.shift + shift * damped)
        if abs(shift) + abs(turn) < max(0.02 if level.finest else 0.05, max(errors[:2]) / 4):
            break
    if not level.finest:
        return Fit(motion)
    correlation = _correlation(points[:, 4], found[:, SEEN])
    if _is_real((motion.turn - 1) * radius, errors[2:4]):
        return Fit(motion, correlation, True, max(errors[:2]))
    step, errors = _solve(sums, _SHIFT_MODES, (1 / before.turn - 1) * radius)
    shift = before.shift + before.turn * complex(*step[:2])
    return Fit(Motion(level.centre, 1, shift), correlation, _is_real(shift, errors[:2]), max(errors[:2]))
