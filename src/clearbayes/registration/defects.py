"""Hot pixels: bright spots that stay on the sensor while the scene moves."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import middle_neighbours, regional_mean
from clearbayes.core.types import Floats
from clearbayes.registration.motion import Motion

_APART = 2.5  # pixels: further than this, a star no longer covers its old peak
_WITNESSES = 5


def fixed_spots(motions: Sequence[Motion], read: Callable[[int], Floats]) -> NDArray[np.bool_] | None:
    """Pixels that stand above their neighbours in several frames that lie apart; None if the scene hardly moved."""
    chosen: list[int] = []
    for index, motion in enumerate(motions):
        if len(chosen) < _WITNESSES and all(abs(motion.shift - motions[other].shift) > _APART for other in chosen):
            chosen.append(index)
    if len(chosen) < 2:
        return None
    spots = np.array(True)
    for planes in map(read, chosen):
        excess = planes - middle_neighbours(planes)[1]
        sigmas = np.median(np.nan_to_num(abs(excess[:, ::3, ::3])), axis=(1, 2), keepdims=True) / 0.8
        spots = spots & (excess > sigmas * (9 / len(chosen)))
    return spots


def without_spikes(plane: Floats) -> Floats:
    """Pull in pixels that are sharper than any star or edge; they would pin frames to the sensor."""
    low, high = middle_neighbours(plane)
    middle = (low + high) / 2
    ground, slack = regional_mean(middle, 1), 2 * np.median(abs(plane[::5, ::5] - middle[::5, ::5]))
    return np.clip(
        plane, low - 2 * np.maximum(ground - low, 0) - slack, high + 2 * np.maximum(high - ground, 0) + slack
    )
