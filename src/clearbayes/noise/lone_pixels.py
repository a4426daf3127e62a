"""Single bright pixels: hot pixels, or else stars, molecules and radar targets."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats

Places = tuple[NDArray[np.intp], ...]

HEIGHT = 6.0
"""A lone pixel stands this many sigmas above its surroundings."""
LEAST_SPILL = 0.07  # a star 1.2 pixels wide puts 0.15 of its peak into each side neighbour
_RUN = 2**15  # values whose differences stay in the cache
_RING = np.array([(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column])
_SIDES = np.array([(0, -1), (0, 1), (-1, 0), (1, 0)])


def _around(array: Floats, places: Places, offsets: NDArray[np.intp]) -> Floats:
    """The values at each offset from each place, mirrored at the border; a signal has no rows to step to."""
    offsets = offsets if array.shape[-2] > 1 else offsets[offsets[:, 0] == 0]
    moved = [
        np.clip(side - 1 - abs(side - 1 - abs(at + steps[:, None])), 0, side - 1)
        for at, steps, side in zip(places[-2:], offsets.T, array.shape[-2:], strict=True)
    ]
    return array[*places[:-2], *moved]


def surroundings(array: Floats, places: Places) -> Floats:
    """The mean of the eight neighbours of each place."""
    return _around(array, places, _RING).mean(axis=0)


def lone_pixels(values: Floats, stabilised: Floats) -> Places:
    """Bright pixels that are sharper than optics make them. `stabilised` is `values` in units of the noise."""
    flat = stabilised.ravel()
    runs = (np.diff(flat[start : start + _RUN + 1]) > HEIGHT / 2 for start in range(0, flat.size, _RUN))
    candidates = np.concatenate([[0], *(np.flatnonzero(run) + (at * _RUN + 1) for at, run in enumerate(runs))])
    falls = np.where(candidates + 1 < flat.size, flat.take(candidates + 1, mode="clip") - flat[candidates], -np.inf)
    places = np.unravel_index(candidates[falls < -HEIGHT / 2], values.shape)
    ring, peak = _around(stabilised, places, _RING), stabilised[places]
    high = (peak - ring.mean(axis=0) > HEIGHT) & (peak - ring.max(axis=0) > HEIGHT / 2)
    places = tuple(index[high] for index in places)
    if not high.any():
        return places
    ground = np.median(_around(values, places, 2 * _RING), axis=0)
    sharp = _around(values, places, _SIDES).mean(axis=0) - ground < LEAST_SPILL * (values[places] - ground)
    return tuple(index[sharp] for index in places)
