"""Refining a large frame's place on a few small patches at full resolution."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.registration.aligner import detail_of
from clearbayes.registration.defects import rough_sigma
from clearbayes.registration.interpolation import Interpolator
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.registration.refinement import Level, refine
from clearbayes.stacking.boxes import Box, around
from clearbayes.stacking.placement import Placement
from clearbayes.stacking.warping import warp

_RADIUS, _ACROSS = 72, 4  # a patch is the busiest of four, in each of 4 x 4 regions
_SIGNIFICANT = 4.5  # standard errors
_LEAST_ERROR = 0.005  # pixels


def resampled(plane: Floats, placement: Placement, box: Box, sigma: float | None = None) -> Floats:
    """A box of the grid from a frame's plane, for comparing."""
    return warp(plane, placement, box, rough_sigma(plane) if sigma is None else sigma)[0]


def _detail(values: Floats) -> Floats | None:
    return detail_of(values) if np.mean(np.isfinite(values)) > 0.9 else None


class Patches:
    """Busy patches from all over a `region` of the grid. `read` gives the reference in any box."""

    def __init__(self, read: Callable[[Box], Floats], region: Box) -> None:
        rows, columns = (
            np.linspace(lines.start + _RADIUS, lines.stop - 1 - _RADIUS, 2 * _ACROSS).astype(int).reshape(-1, 2)
            for lines in region
        )
        self._patches: list[tuple[Box, Level]] = []
        for boxes in ({around(y, x, _RADIUS) for y in pair for x in other} for pair in rows for other in columns):
            details = [(box, detail) for box in boxes if (detail := _detail(read(box))) is not None]
            if details:
                box, detail = max(details, key=lambda entry: float(np.square(entry[1]).sum()))
                self._patches.append((box, Level(detail, centre_of(detail.shape), True)))

    def _shifts(self, plane: Floats, placement: Placement) -> Floats:
        """The place, the shift that is left, and its error, for each patch that the frame clearly shows."""
        found, sigma = [], rough_sigma(plane)
        for box, level in self._patches:
            if (detail := _detail(resampled(plane, placement, box, sigma))) is not None:
                fit = refine(level, Interpolator(detail), Motion(level.centre))
                if fit.correlation > 0.2 and fit.error < 1:
                    found.append((level.centre + complex(box[1].start, box[0].start), fit.motion.shift, fit.error))
        return np.array(found, complex).reshape(-1, 3).T

    def refined(self, plane: Floats, placement: Placement) -> tuple[Placement, bool]:
        """The placement after a robust fit of the patches' shifts, and whether it differs from none at all."""
        places, shifts, errors = self._shifts(plane, placement)
        if not len(places):
            return placement, False
        weights = precisions = 1 / (errors.real**2 + _LEAST_ERROR**2)
        for _ in range(5):
            centre, shift = np.average(places, weights=weights), np.average(shifts, weights=weights)
            arms = places - centre
            leverage = np.sum(weights * abs(arms) ** 2)
            turn = np.sum(weights * arms.conj() * shifts) / leverage if len(places) > 2 and leverage else 0
            scores = precisions * abs(shifts - shift - turn * arms) ** 2
            weights = precisions / (1 + scores / (4 * max(np.median(scores), 1)))
        if placement.motion.turn == 1 and abs(turn) * leverage**0.5 < _SIGNIFICANT:
            turn = 0  # a shift alone is resampled faster
        motion = placement.motion.after(Motion(complex(centre), 1 + complex(turn), complex(shift)))
        return replace(placement, motion=motion), bool(turn or abs(motion.shift) * weights.sum() ** 0.5 > _SIGNIFICANT)
