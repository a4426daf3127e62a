"""Local motion on top of a whole frame's: one Lucas-Kanade solve for each cell."""

from dataclasses import replace

import numpy as np

from clearbayes.core.filters import halve, smooth
from clearbayes.core.types import Floats
from clearbayes.registration.motion import Motion

_CELL_OCTAVES = 4
_SPARSE = np.s_[::2, ::2]  # band-passed planes are smooth, so these pixels tell nearly all
_DEGREE = 3
_RIM = 5  # the band-pass filter feels a border this far, which would pass for motion
_GAIN = 0.9  # a flow must cut the residual this much; fitting noise alone gains a few percent


def _polynomial_step(cells: Floats, typical: float) -> tuple[Floats, float]:
    """As `FlowFinder._step`, with one solve for all cells."""
    down, across = (
        line.ravel() for line in np.meshgrid(*(np.linspace(-1, 1, side) for side in cells.shape[1:]), indexing="ij")
    )
    terms = np.array([down**i * across**j for i in range(_DEGREE + 1) for j in range(_DEGREE + 1 - i)])
    power, stretch, shear, *pulls = cells.reshape(5, -1)
    power = power + 0.003 * typical  # regions without detail stay put
    system = np.block(
        [[terms * part @ terms.T for part in row] for row in ((power + stretch, shear), (shear, power - stretch))]
    )
    steps = np.linalg.lstsq(system, -2 * (pulls @ terms.T).ravel())[0].reshape(2, -1) @ terms
    return (steps[0] + 1j * steps[1]).reshape(cells.shape[1:]), -float(np.mean(np.sum(steps * pulls, axis=0)))


class FlowFinder:
    """Finds flows against one scale of the band-passed reference.

    A `stiff` flow is a cubic polynomial, as a lens's distortion is. A free one would squeeze soft stars into the shape
    of sharp ones, and so change their flux.
    """

    def __init__(self, reference: Floats, *, stiff: bool = False) -> None:
        self._stiff = stiff
        down, across = (slopes[_SPARSE] for slopes in np.gradient(reference))
        self._reference, self._sizes = reference[_SPARSE].copy(), abs(reference[_SPARSE])
        self._slopes = np.array([across**2 + down**2, across**2 - down**2, 2 * across * down, across, down])

    def _residual(self, frame: Floats, motion: Motion) -> tuple[Floats, Floats]:
        """The moved frame, at the reference's gain, less the reference; and where both can be trusted."""
        seen = motion.resample(frame)
        known, inside, wide = np.isfinite(seen), np.zeros(seen.shape, bool), 2 * _RIM
        corners = known[:-wide, :-wide] & known[:-wide, wide:] & known[wide:, :-wide] & known[wide:, wide:]
        inside[_RIM:-_RIM, _RIM:-_RIM] = corners & known[_RIM:-_RIM, _RIM:-_RIM]
        seen = np.where(inside := inside[_SPARSE].copy(), seen[_SPARSE], 0)
        gain = float(np.sum(self._sizes * inside) / (np.sum(abs(seen)) or 1))
        return (seen * gain - self._reference) * inside, inside

    def _step(self, residual: Floats, weights: Floats, typical: float) -> tuple[Floats, float]:
        """Each cell's step, and the mean power that the steps would explain if the residual were linear in them."""
        terms = self._slopes * weights
        terms[3:] *= residual
        for _ in range(_CELL_OCTAVES - 1):
            terms = halve(terms)
        if self._stiff:
            return _polynomial_step(terms.astype(np.float64), typical)
        cells = smooth(terms)
        power = cells[0] + 0.3 * typical  # cells without detail stay put
        skew, pull = cells[1::2] + 1j * cells[2::2]
        step = -2 * (power * pull - skew * pull.conj()) / (power**2 - abs(skew) ** 2)
        return step, -float(np.mean((step * pull.conj()).real))

    def __call__(self, frame: Floats, motion: Motion) -> Motion:
        """Add local motion, if that clearly lowers the residual."""
        residual, inside = self._residual(frame, motion)
        typical = float(np.mean(residual**2)) or 1e-30

        def cost(residual: Floats) -> float:
            return float(np.mean(np.log(1 + residual**2 / (4 * typical))))

        best = trial = motion
        for turn in range(3):
            weights = inside / (1 + residual**2 / (9 * typical))
            step, explained = self._step(residual, weights, typical)
            if not turn:
                if explained < (1 - _GAIN) / 4 * np.mean(weights * residual**2):  # most frames stop here
                    break
                least = _GAIN * cost(residual)
            flow = trial.flow_over(range(len(step)), range(step.shape[1]), _CELL_OCTAVES)
            flow = (flow + motion.turn * step / np.maximum(abs(step) / 1.5, 1)).astype(np.complex64)
            trial = replace(motion, flow=flow, flow_octaves=_CELL_OCTAVES)
            residual, inside = self._residual(frame, trial)
            if (found := cost(residual)) < least:
                best, least = trial, found
            elif turn or found > least * (1 + 1 / _GAIN) / 2:
                break
        return best
