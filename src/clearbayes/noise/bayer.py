"""The faults of a sensor under a 2x2 colour filter. Its four sites are the colours of (4, planes, rows, columns)."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import neighbours, regional_mean
from clearbayes.core.types import Floats
from clearbayes.noise.lone_pixels import LEAST_SPILL, Places, surroundings

_EDGE = 4.0  # standard deviations past which a difference between the greens is detail of the scene


def is_bayer(pattern: str) -> bool:
    """Whether a mosaic's pattern is 2x2 with greens on a diagonal."""
    return len(pattern) == 4 and "GG" in (pattern[::3], pattern[1:3])


def with_equal_greens(sites: Floats, pattern: str, sigmas: Floats) -> Floats:
    """Move both greens to their mean, region by region. Developing turns any difference into a maze.

    `sigmas` is the noise of the first green at each of its pixels.
    """
    first, second = (0, 3) if pattern[0] == "G" else (1, 2)
    # The four photosites of the second green that surround each one of the first.
    around = (sites[second] + neighbours(sites[second], -2)[0]) / 2
    around = (around + neighbours(around, -1)[first]) / 2
    gaps = sites[first] - around
    typical = regional_mean(gaps, 4)
    half = (typical + regional_mean(np.clip(gaps - typical, -_EDGE * sigmas, _EDGE * sigmas), 4)) / 2
    result = sites.copy()
    result[first] -= half
    result[second] += half
    return result


def are_hot(sites: Floats, places: Places) -> NDArray[np.bool_]:
    """Which lone pixels leave the four photosites beside them dark. Light from a star would reach those too."""
    colour, plane, row, column = places
    spill = np.zeros(len(colour))
    for down, across in (0, -1), (0, 1), (-1, 0), (1, 0):
        (rows, site_rows), (columns, site_columns) = (
            divmod(2 * row + colour // 2 + down, 2),
            divmod(2 * column + colour % 2 + across, 2),
        )
        beside = (
            2 * site_rows + site_columns,
            plane,
            rows.clip(0, sites.shape[2] - 1),
            columns.clip(0, sites.shape[3] - 1),
        )
        spill += (sites[beside] - surroundings(sites, beside)) / 4
    return spill < 2 * LEAST_SPILL * (sites[places] - surroundings(sites, places))
