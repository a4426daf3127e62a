"""Hot pixels: bright spots that stay on the sensor while the scene moves."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import middle_neighbours, regional_mean
from clearbayes.core.thinning import middle_value, thinned
from clearbayes.core.types import Floats
from clearbayes.kernels.smoothing import clip_to_neighbours
from clearbayes.registration.motion import Motion

_APART = 2.5  # pixels: further than this, a star no longer covers its old peak
_WITNESSES = 5


def fixed_spots(motions: Sequence[Motion], read: Callable[[int], Floats]) -> NDArray[np.bool_] | None:
    """Pixels that stand above their neighbours in several frames that lie apart; None if there are none."""
    chosen: list[int] = []
    for index, motion in enumerate(motions):
        if len(chosen) < _WITNESSES and all(abs(motion.shift - motions[other].shift) > _APART for other in chosen):
            chosen.append(index)
    if len(chosen) < 2:
        return None
    spots = np.array(True)
    for planes in map(read, chosen):
        excess = planes - middle_neighbours(planes)[1]
        sigmas = [middle_value(np.fmax(abs(thinned(plane, 4000)), 0)) / 0.8 for plane in excess]
        spots = spots & (excess > np.array(sigmas, excess.dtype)[:, None, None] * (9 / len(chosen)))
        if not spots.any():
            return None
    return spots


def remove_spikes(plane: Floats) -> None:
    """Pull in, in place, pixels that are sharper than any star or edge; they would pin frames to the sensor."""
    low, high = middle_neighbours(plane)
    sums = low + high
    slack = middle_value(abs(2 * thinned(plane, 4000) - thinned(sums, 4000)))
    clip_to_neighbours(low, high, np.ascontiguousarray(regional_mean(sums, 1)), np.float32(slack), plane)
