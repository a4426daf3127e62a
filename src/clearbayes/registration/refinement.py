"""Gauss-Newton refinement of a motion: for the whole frame, then cell by cell."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clearbayes.core.filters import halve, smooth
from clearbayes.core.types import Floats
from clearbayes.registration.motion import Motion, Sampler, grid

_POINTS = 4_000, 20_000  # on a coarse level, which only starts the next, and on the finest
_CELL_OCTAVES = 4
_FLOW_GAIN = 0.9  # a flow must cut the residual this much; fitting noise alone gains a few percent
_SIGNIFICANT = 4.5  # standard errors
_POOLED = 25  # band-passed pixels that are worth one independent pixel


def gradient(image: Floats) -> Floats:
    """The slope as ``d/dcolumn + 1j * d/drow``."""
    down, across = np.gradient(image)
    return across + 1j * down


def _slope_near(image: Floats, places: Floats) -> Floats:
    """The `gradient` at the nearest pixels. That steers the steps well enough, and does not move their end."""
    (height, width), flat = image.shape, image.ravel()
    rows, columns = (
        (line + 0.5).astype(np.intp).clip(1, side - 2) for line, side in ((places.imag, height), (places.real, width))
    )
    at = rows * width + columns
    return (flat[at + 1] - flat[at - 1] + 1j * (flat[at + width] - flat[at - width])) / 2


@dataclass(frozen=True, eq=False)
class Level:
    """One scale of the band-passed reference."""

    image: Floats
    finest: bool = True

    @cached_property
    def slope(self) -> Floats:
        """Its gradient."""
        return gradient(self.image)

    @cached_property
    def places(self) -> Floats:
        """Of all its pixels."""
        return grid(self.image.shape).astype(np.complex64)

    @cached_property
    def points(self) -> tuple[Floats, Floats, Floats]:
        """The places, values and slopes of the busiest pixels, away from the border."""
        busy = smooth(smooth(abs(self.slope) ** 2))[3:-3, 3:-3]
        count = min(_POINTS[self.finest], busy.size)
        chosen = np.argpartition(-busy, count - 1, axis=None)[:count]
        rows, columns = np.add(np.unravel_index(np.sort(chosen), busy.shape), 3)
        return columns + 1j * rows, self.image[rows, columns], self.slope[rows, columns]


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
    (places, values, slopes), sample, radius = level.points, Sampler(frame), max(level.image.shape) / 2
    arms = ((places - motion.centre) / radius).astype(np.complex64)

    def along_modes(slope: Floats, last: Floats) -> Floats:
        """What a shift each way, a scaling and a rotation change; then the gain's term."""
        turned = slope * arms.conj()
        return np.array([slope.real, slope.imag, *(turned.real, turned.imag)[: 2 * may_turn], last])

    instruments, sizes, size = along_modes(slopes, values), abs(values), abs(values).mean()
    allowance = 0.1 * (sizes + abs(slopes)) / (size or 1)
    for _ in range(8):
        seen = sample(moved := motion(places))
        inside = np.isfinite(seen)
        seen[~inside] = 0
        if inside.sum() < max(len(seen) / 8, 16) or not seen.any() or not (overlap := sizes @ inside):
            return Fit(motion)
        residual = (seen - values * (abs(seen).sum() / overlap)) * inside
        spread = 1.5 * abs(residual).sum() / inside.sum(dtype=np.float32) + allowance * abs(seen).mean()
        weighted = instruments * (inside / (1 + (residual / (3 * spread + 1e-30)) ** 2) ** 2)
        regressors = along_modes(_slope_near(frame, moved) * complex(motion.turn).conjugate(), -values)
        system = np.linalg.pinv((weighted @ regressors.T).astype(np.float64))
        step = -system @ (weighted @ seen)
        pulls = weighted * (seen - float(step[-1]) * values)
        errors = np.sqrt(_POOLED * np.diag(system @ (pulls @ pulls.T) @ system.T).clip(0))
        shift, turn = complex(*step[:2]), complex(*step[2:4]) if may_turn else 0
        damping, shift_error = 1 / max(abs(shift) + abs(turn), 1), max(errors[:2].max(), 1e-3)
        motion = replace(
            motion, shift=motion.shift + motion.turn * shift * damping, turn=motion.turn * (1 + turn * damping / radius)
        )
        if abs(shift) + abs(turn) < max(2e-3 if level.finest else 0.05, shift_error / 4):
            break
    a, b = (np.arcsinh(part[inside] / np.mean(abs(part[inside]))) for part in (seen, values))  # outliers count little
    correlation = float(a @ b / np.sqrt((a @ a) * (b @ b))) * min(2 * inside.mean(), 1)
    return Fit(motion, correlation, shift_error, max(errors[2:4].max(), 1e-3) / radius if may_turn else np.inf)


def _cells(values: Floats) -> Floats:
    for _ in range(_CELL_OCTAVES):
        values = halve(values)
    return smooth(values)


def refine_flow(level: Level, frame: Floats, motion: Motion) -> Motion:
    """Add local motion, one Lucas-Kanade solve per cell, if that clearly lowers the residual."""
    reference, slope, sample = level.image, level.slope, Sampler(frame)
    places = motion(level.places).astype(np.complex64, copy=False)
    flow = motion.dense_flow(reference.shape, _CELL_OCTAVES)
    flow = np.zeros(_cells(reference).shape, np.complex64) if flow is None else flow
    trial, best = replace(motion, flow=flow, flow_octaves=_CELL_OCTAVES), motion
    for turn in range(4):
        dense = trial.dense_flow(reference.shape) if flow.any() else None
        seen = sample(places if dense is None else places + dense)
        inside = np.isfinite(seen)
        seen[~inside] = 0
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
            _cells(weights * (slope.real**2 + slope.imag**2)),
            _cells(weights * slope**2),
            _cells(weights * residual * slope),
        )
        power = power + 0.3 * typical  # cells without detail stay put
        step = -2 * (power * pull - skew * pull.conj()) / (power**2 - abs(skew) ** 2)
        # What the step would explain, were the residual linear in it. Most frames stop here.
        if not turn and -np.mean((step * pull.conj()).real) < (1 - _FLOW_GAIN) / 4 * np.mean(weights * residual**2):
            break
        flow = flow + motion.turn * step / np.maximum(abs(step) / 1.5, 1)
        trial = replace(trial, flow=flow.astype(np.complex64))
    return best
