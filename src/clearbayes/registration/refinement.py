"""Gauss-Newton refinement of a motion: for the whole frame, then cell by cell."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clearbayes.core.filters import halve, smooth
from clearbayes.core.types import Floats
from clearbayes.registration.motion import Motion, Sampler, grid

_MOST_POINTS = 20_000
_CELL_OCTAVES = 4
_FLOW_GAIN = 0.9  # a flow must cut the residual this much; fitting noise alone gains a few percent
_SIGNIFICANT = 4.5  # standard errors
_POOLED = 25  # band-passed pixels that are worth one independent pixel


def gradient(image: Floats) -> Floats:
    """The slope as ``d/dcolumn + 1j * d/drow``."""
    down, across = np.gradient(image)
    return across + 1j * down


def _dot(a: Floats, b: Floats | complex) -> Floats:
    return a.real * b.real + a.imag * b.imag


@dataclass(frozen=True, eq=False)
class Level:
    """One scale of the band-passed reference."""

    image: Floats

    @cached_property
    def slope(self) -> Floats:
        """Its gradient."""
        return gradient(self.image)

    @cached_property
    def points(self) -> tuple[Floats, Floats, Floats]:
        """The places, values and slopes of the busiest pixels, away from the border."""
        busy = smooth(smooth(abs(self.slope) ** 2))[3:-3, 3:-3]
        chosen = np.argpartition(-busy, min(_MOST_POINTS, busy.size - 1), axis=None)[:_MOST_POINTS]
        rows, columns = np.add(np.unravel_index(np.sort(chosen), busy.shape), 3)
        return (
            columns + 1j * rows,
            self.image[rows, columns].astype(np.float64),
            self.slope[rows, columns].astype(np.complex128),
        )


@dataclass(frozen=True)
class Fit:
    """A motion, the correlation that it achieves, and the standard errors of its shift and turn."""

    motion: Motion
    correlation: float = 0.0
    shift_error: float = np.inf
    turn_error: float = np.inf

    @property
    def turns(self) -> bool:
        """Whether the rotation or scale is more than noise."""
        return abs(self.motion.turn - 1) > _SIGNIFICANT * self.turn_error

    @property
    def shifts(self) -> bool:
        """Whether the shift is more than noise."""
        return abs(self.motion.shift) > _SIGNIFICANT * self.shift_error


def refine(level: Level, frame: Floats, motion: Motion, *, may_turn: bool = True) -> Fit:
    """Solve ``frame(motion(z)) = gain * reference(z)`` by robust least squares.

    The reference's slopes are the instruments and the frame's the regressors. Their noise is
    independent, so it neither damps the steps nor pulls towards half-pixel shifts.
    """
    places, values, slopes = level.points
    slope = gradient(frame)
    sample, across, down = Sampler(frame), Sampler(slope.real), Sampler(slope.imag)
    radius = max(level.image.shape) / 2
    arms = (places - motion.centre) / radius
    modes: list[Floats | complex] = [1, 1j, arms, 1j * arms][: 4 if may_turn else 2]
    instruments, fit = np.array([*(_dot(slopes, mode) for mode in modes), values]), Fit(motion)
    for _ in range(8):
        moved = motion(places)
        seen = sample(moved)
        inside = np.isfinite(seen)
        if inside.sum() < max(len(seen) / 8, 16) or not seen[inside].any() or not values[inside].any():
            return Fit(motion)
        seen, own = np.nan_to_num(seen), np.nan_to_num(across(moved) + 1j * down(moved)) * np.conj(motion.turn)
        residual = seen - values * (np.sum(abs(seen)) / np.sum(abs(values) * inside))
        spread = 1.5 * np.mean(abs(residual[inside])) + 0.1 * (abs(values) + abs(slopes)) * np.mean(
            abs(seen)
        ) / np.mean(abs(values))
        weights = inside / (1 + (residual / (3 * spread + 1e-30)) ** 2) ** 2
        weighted = instruments * weights
        system = np.linalg.pinv(
            np.einsum("in,jn->ij", weighted, np.array([*(_dot(own, mode) for mode in modes), -values]))
        )
        step = -system @ np.einsum("in,n->i", weighted, seen)
        residual = seen - step[-1] * values
        errors = np.sqrt(
            _POOLED * np.diag(system @ np.einsum("in,jn->ij", *[weighted * residual] * 2) @ system.T).clip(0)
        )
        shift, turn = complex(*step[:2]), complex(*step[2:4]) if may_turn else 0
        damping = 1 / max(abs(shift) + abs(turn), 1)
        motion = replace(
            motion, shift=motion.shift + motion.turn * shift * damping, turn=motion.turn * (1 + turn * damping / radius)
        )
        a, b = (
            np.arcsinh(part[inside] / np.mean(abs(part[inside]))) for part in (seen, values)
        )  # outliers count little
        correlation = np.sum(a * b) / np.sqrt(np.sum(a**2) * np.sum(b**2)) * min(2 * inside.mean(), 1)
        fit = Fit(
            motion,
            float(correlation),
            max(errors[:2].max(), 1e-3),
            max(errors[2:4].max(), 1e-3) / radius if may_turn else np.inf,
        )
        if abs(shift) + abs(turn) < max(2e-3, fit.shift_error / 4):
            break
    return fit


def _cells(values: Floats) -> Floats:
    for _ in range(_CELL_OCTAVES):
        values = halve(values)
    return smooth(values)


def refine_flow(level: Level, frame: Floats, motion: Motion) -> Motion:
    """Add local motion, one Lucas-Kanade solve per cell, if that clearly lowers the residual."""
    reference, slope, sample, places = level.image, level.slope, Sampler(frame), motion(grid(level.image.shape))
    flow = motion.dense_flow(reference.shape, _CELL_OCTAVES)
    flow = np.zeros(_cells(reference).shape, np.complex64) if flow is None else flow
    trial, best = replace(motion, flow=flow, flow_octaves=_CELL_OCTAVES), motion
    for turn in range(4):
        seen = sample(places + trial.dense_flow(reference.shape))
        inside = np.isfinite(seen)
        seen = np.nan_to_num(seen)
        residual = (seen * float(np.sum(abs(reference) * inside) / (np.sum(abs(seen)) or 1)) - reference) * inside
        if not turn:
            typical = float(np.mean(residual**2)) or 1e-30
            least = _FLOW_GAIN * np.mean(np.log1p(residual**2 / (4 * typical)))
        elif (cost := np.mean(np.log1p(residual**2 / (4 * typical)))) < least:
            best, least = trial, cost
        elif turn > 1 or cost > least * (1 + 1 / _FLOW_GAIN) / 2:
            break
        weights = inside / (1 + residual**2 / (9 * typical))
        power, skew, pull = (
            _cells(weights * abs(slope) ** 2),
            _cells(weights * slope**2),
            _cells(weights * residual * slope),
        )
        power = power + 0.3 * typical  # cells without detail stay put
        step = -2 * (power * pull - skew * pull.conj()) / (power**2 - abs(skew) ** 2)
        flow = flow + motion.turn * step / np.maximum(abs(step) / 1.5, 1)
        trial = replace(trial, flow=flow.astype(np.complex64))
    return best
