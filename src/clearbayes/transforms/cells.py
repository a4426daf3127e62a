"""Maps that move between an image, the grids of its bands, and a coarse grid of cells."""

import math

import numpy as np

from clearbayes.core.types import Floats

CELL = 4
"""`Transform.spread` gives one value for this many samples along each axis."""


def on_cells(values: Floats, steps: tuple[int, ...]) -> Floats:
    """Values that lie `steps` apart from the origin, as their means over each `CELL`."""
    for axis, step in enumerate(steps):
        common = math.gcd(step, CELL)
        if step > common:
            values = np.roll(values.repeat(step // common, axis), -(step // common // 2), axis)
        count = CELL // common
        values = sum(values[*(slice(None),) * axis, phase::count] for phase in range(count)) / count  # type: ignore[assignment]
    return values


def on_grid_of(values: Floats, steps: tuple[int, ...] | None, width: float) -> Floats:
    """A map on the extended image, averaged over each atom of a band with these steps and this width."""
    from scipy.ndimage import uniform_filter

    if steps is None:
        return values.mean()
    return uniform_filter(values, 2 * round(1.5 * width) + 1, mode="wrap")[*(np.s_[::step] for step in steps)]
