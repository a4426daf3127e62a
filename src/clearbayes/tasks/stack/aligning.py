"""Bringing all frames onto the first one's grid, a few at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.registration.aligner import LEAST_SIDE, Aligner
from clearbayes.registration.defects import fixed_spots
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.tasks.stack.frames import Frames
from clearbayes.tasks.stack.planning import Sampler
from clearbayes.tasks.stack.spill import Reader, Spill

_FRAMES_AT_ONCE = 4


def register(frames: Frames, *, align: bool, advance: Callable[[], None]) -> dict[int, Motion]:
    """The motion of each frame that fits the first."""
    reference = frames.reference
    still = Motion(centre_of(reference.shape[1:]))
    aligner = (
        Aligner(reference.mean(axis=0))
        if align and len(frames) > 1 and min(reference.shape[1:]) >= LEAST_SIDE
        else None
    )

    def find(index: int) -> Motion | None:
        motion = aligner(frames[index].mean(axis=0)) if aligner and index else still
        advance()
        return motion

    found = thread_map(find, range(len(frames)), at_once=_FRAMES_AT_ONCE)
    return {index: motion for index, motion in enumerate(found) if motion is not None}


@contextmanager
def aligned(
    frames: Frames, motions: dict[int, Motion], sampler: Sampler, advance: Callable[[], None]
) -> Iterator[tuple[Reader, list[Any], Floats]]:
    """Yield a reader of the aligned frames, each frame's sample, and the hot pixels."""
    indices, reference = list(motions), frames.reference
    spots = fixed_spots(list(motions.values()), lambda slot: frames[indices[slot]])
    sites, direct = (
        frames.sites(len(reference)),
        frames.as_views() if all(motion.is_still for motion in motions.values()) else None,
    )
    direct = direct if len(motions) == len(frames) else None
    with Spill(len(motions) * (direct is None), reference.size, reference.dtype) as spill:

        def prepare(slot: int) -> Any:
            planes = frames.raw(indices[slot]) if direct is None else direct[slot].reshape(reference.shape)
            motion = motions[indices[slot]]
            planes = frames.calibrate(planes) if spots is None else np.where(spots, np.nan, frames.calibrate(planes))
            if not motion.is_still:
                planes = np.array([motion.warp(plane, site) for plane, site in zip(planes, sites, strict=True)])
            if direct is None:
                spill.write(slot, planes)
            advance()
            return sampler(planes)

        samples = thread_map(prepare, range(len(motions)), at_once=_FRAMES_AT_ONCE)
        read = spill.read if direct is None else lambda run, slots: direct[:slots, run].copy()
        yield read, samples, np.array(False) if spots is None else spots
