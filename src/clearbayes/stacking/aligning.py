"""Bringing all frames onto the first one's grid, a few at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats
from clearbayes.registration.aligner import LEAST_SIDE, Aligner, show_one_scene
from clearbayes.registration.defects import fixed_spots
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.registration.refinement import Fit
from clearbayes.stacking.frames import Frames


@dataclass(frozen=True, eq=False)
class Alignment:
    """The `indices` of the frames that fit the first, their `motions`, and the hot pixels if there are any."""

    indices: list[int]
    motions: list[Motion]
    spots: NDArray[np.bool_] | None
    sites: list[complex]

    @property
    def is_still(self) -> bool:
        """Whether all frames are used as they are."""
        return all(motion.is_still for motion in self.motions)

    def without_spots(self, slot: int, planes: Floats) -> Floats:
        """A frame with its hot pixels missing."""
        return planes if self.spots is None else np.where(self.spots, np.nan, planes)

    def warp(self, slot: int, planes: Floats) -> Floats:
        """A frame on the first one's grid."""
        warped = list(map(self.motions[slot].warp, self.without_spots(slot, planes), self.sites))
        return warped[0][None] if len(warped) == 1 else np.array(warped)


def _grey(planes: Floats) -> Floats:
    return planes[0] if len(planes) == 1 else planes.mean(axis=0)


def register(frames: Frames, *, align: bool, advance: Callable[[], None]) -> Alignment:
    """Find how each frame lies against the first."""
    reference = frames.reference
    possible = align and len(frames) > 1 and min(reference.shape[1:]) >= LEAST_SIDE
    aligner, still = Aligner(_grey(reference)) if possible else None, Motion(centre_of(reference.shape[1:]))

    def find(index: int) -> Fit | None:
        fit = aligner(_grey(frames[index])) if aligner and index else Fit(still)
        advance()
        return fit

    fits = {index: fit for index, fit in enumerate(frames.each(find, len(frames))) if fit is not None}
    if aligner and len(frames) > 2 and not any(fit.correlation for fit in fits.values()):
        # The first frame has nothing to align by. If the others have, it is a dark, a flat or a cloud.
        fits = {0: fits[0]} if show_one_scene(_grey(frames[1]), _grey(frames[2])) else fits
    # Once the scene is known to move, even a shift within its error is a better guess than none.
    moving = any(fit.moved for fit in fits.values())
    indices, motions = list(fits), [fit.motion if moving else still for fit in fits.values()]
    spots = fixed_spots(motions, lambda slot: frames[indices[slot]])
    return Alignment(indices, motions, spots, frames.sites(len(reference)))
