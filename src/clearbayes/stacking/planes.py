"""An image as a stack of planes, and what their extremes show."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.layout import Layout
from clearbayes.core.masks import usable
from clearbayes.core.source import Source
from clearbayes.core.types import Floats

BAND_ROWS = 240  # a multiple of any mosaic's period
_PILED_UP = 4  # so many pixels at the highest value, and fewer just under it, show saturation


def planes_shape(layout: Layout) -> tuple[int, int, int]:
    """The number of planes (all colours, channels and slices) of a layout, and their rows and columns."""
    (depth, height, width), (down, across) = layout.extent, layout.mosaic
    return len(layout.units()) * layout.colours * depth, -(-height // down), -(-width // across)


def read_planes(source: Source, dtype: np.dtype) -> Floats:
    """With NaN where values are missing. Bands of rows keep the temporaries small."""
    layout, planes = source.layout, np.empty(planes_shape(source.layout), dtype)
    (depth, height, width), down = layout.extent, layout.mosaic[0]
    for unit, part in zip(layout.units(), np.split(planes, len(layout.units())), strict=True):
        for top in range(0, height, BAND_ROWS):
            start = min(top, max(height - down, 0) // down * down)  # the last band holds a whole cell of a mosaic
            rows = slice(start, min(top + BAND_ROWS, height))
            values, valid = source.read(layout.within(unit, (slice(0, depth), rows, slice(0, width))))
            values = values if valid.all() else np.where(valid, values, np.nan)
            part[:, start // down :][:, : values.shape[2]] = values.reshape(-1, *values.shape[2:])
    return planes


def all_usable(planes: Floats) -> bool:
    """Whether no value is infinite or a fill value. The extremes would be."""
    ends = np.array([np.fmin.reduce(planes, axis=None), np.fmax.reduce(planes, axis=None), 0], np.float64)
    return bool(usable(ends).all())


def saturation(planes: NDArray[Any]) -> tuple[float, float]:
    """The highest value, and the same again if values pile up there, or else infinity."""
    tops = np.fmax.reduce(planes, axis=-1)
    top = float(np.fmax.reduce(tops, axis=None))
    if not top > 0:
        return 0.0, math.inf
    rows = np.argwhere(tops > 0.98 * top)
    lines = planes[*rows[:: len(rows) // 200 + 1].T]
    at_top = np.count_nonzero(lines == top)
    return top, top if at_top >= _PILED_UP and 2 * at_top > np.count_nonzero(lines > 0.98 * top) else math.inf
