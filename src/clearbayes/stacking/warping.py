"""Resampling a box of the stack's grid from one frame."""

import math
from typing import Any

import numpy as np
from scipy import ndimage

from clearbayes.core.filters import fill_missing
from clearbayes.core.thinning import middle_value
from clearbayes.core.types import Floats
from clearbayes.kernels.placing import level_rings
from clearbayes.registration.defects import SHARPEST, take_spikes
from clearbayes.registration.interpolation import Interpolator, shifted
from clearbayes.stacking.boxes import Box, area, grown, inside, sides, whole
from clearbayes.stacking.placement import Placement, sample_at
from clearbayes.stacking.storage import Layer

_REACH = 4  # of the interpolation, and of the mending of rings
_MOSTLY_FILLED = 0.15  # the share of a value that may come from pixels that were filled in
_STAR_SLACK, _EDGE_SLACK = 0.7, 3.0  # sigmas beyond its four nearest pixels, past which a value is a ring


def warp(
    plane: Floats,
    placement: Placement,
    box: Box,
    sigma: float,
    *,
    site: complex = 0,
    stars: bool = False,
    sharpness: float = SHARPEST,
    dtype: Any = None,
) -> tuple[Floats, Floats | None]:
    """A box of the grid without the frame's spikes, and those spikes if there are any; NaN where it has no value.

    Lanczos interpolation would smear a spike over 36 pixels, so each goes whole to the nearest one, where a
    comparison with other frames can reject it. Among `stars`, rings are levelled at the cost of their star, so
    that flux is conserved. `sigma` is the frame's noise, and `site` the plane's offset in a colour mosaic.
    """
    outer, dtype = grown(box, _REACH * stars), dtype or plane.dtype
    source = placement.source(outer, _REACH + math.ceil(3 * placement.smoothing**0.5))
    if not area(source):
        return np.full(sides(box), np.nan, dtype), None
    crop = plane[inside(source, whole(plane.shape))].astype(dtype, copy=False)
    valid = np.isfinite(crop)
    if not (complete := valid.all()) and not valid.any():
        return np.full(sides(box), np.nan, dtype), None
    crop = crop if complete else fill_missing(crop, valid)
    background = middle_value(crop[:: len(crop) // 16 | 1])  # float32 keeps the digits of what is left
    values = np.ascontiguousarray(crop - background, np.float32)
    spikes = take_spikes(values, sigma, sharpness)
    if placement.smoothing:
        values = ndimage.gaussian_filter(values, placement.smoothing**0.5, mode="nearest")
        spikes = None if spikes is None else spikes / np.float32(placement.pixel_area)
    offset = placement.site_shift(site) - complex(source[1].start, source[0].start)
    slack = np.inf if stars else _EDGE_SLACK * sigma
    needs_places = stars or spikes is not None or not complete or placement.shift is None
    places = placement.places(outer, offset) if needs_places else (values, values)
    if placement.shift is None:
        out = Interpolator(values, slack).at(*places)
    else:
        out = _shifted(values, placement.shift + offset + complex(outer[1].start, outer[0].start), outer, slack)
    if stars and not placement.is_exact:
        level_rings(values, places[0].ravel(), places[1].ravel(), np.float32(_STAR_SLACK * sigma), out)
    if not complete:
        out[sample_at(~valid, places, linear=True) > _MOSTLY_FILLED] = np.nan
    core = inside(box, outer)
    return np.add(out[core], background, dtype=dtype), None if spikes is None else sample_at(spikes, places)[core]


def _shifted(values: Floats, start: complex, box: Box, slack: float) -> Floats:
    """An array of this box's size, whose first pixel lies at `start` in `values`."""
    top, left = round(start.imag), round(start.real)
    fraction = start - complex(left, top)
    moved = shifted(values, fraction, slack) if fraction else values
    wanted = range(top, top + len(box[0])), range(left, left + len(box[1]))
    return Layer(whole(values.shape), values.dtype, moved[None]).read(0, wanted)
