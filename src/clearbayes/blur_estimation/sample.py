"""The part of an image on which its blur is judged."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.blur_estimation.pyramid import Picture
from clearbayes.core.filters import fill_missing
from clearbayes.core.layout import centred
from clearbayes.core.source import Source
from clearbayes.core.types import Floats
from clearbayes.noise.clipping import Limits

_PLANE = 1, 2048, 2048
_SIGNAL = 1, 1, 2**16
_VOLUME = 48, 512, 512
_CANDIDATES = 3  # planes, of which the one with the most contrast is taken


def _contrast(values: Floats, valid: NDArray[np.bool_]) -> float:
    known = values[..., ::4][valid[..., ::4]]
    return float(np.mean(abs(known - known.mean(dtype=float)))) if known.size else 0.0


def picture_of(source: Source, channel: int, *, volume: bool = False) -> Picture:
    """The middle of one channel in grey, as (rows, columns), or as (planes, rows, columns) for a `volume`."""
    layout = source.layout
    units = [unit for unit in layout.units() if layout.channel_of(unit) == channel]
    most = _VOLUME if volume else _SIGNAL if layout.extent[1] == 1 else _PLANE
    periods, depth = (1, *layout.mosaic), layout.extent[0]
    box = [centred(side, limit, period) for side, limit, period in zip(layout.extent, most, periods, strict=True)]
    planes = sorted({depth * (index + 1) // (_CANDIDATES + 1) for index in range(_CANDIDATES)})
    parts = [box[0]] if volume else [slice(plane, plane + 1) for plane in planes]
    reads = (source.read(layout.within(units[len(units) // 2], (part, *box[1:]))) for part in parts)
    values, valid = max(reads, key=lambda read: _contrast(*read))
    trusted = np.array(valid.all(axis=0), np.float32)
    for colour, known in zip(values, valid, strict=True):
        top = np.max(colour, where=known, initial=-np.inf)
        is_flat_topped = 4 < np.count_nonzero(colour == top) < 0.01 * colour.size  # one saturated star shows no limit
        trusted *= colour < (top if is_flat_topped else Limits.of(colour[known]).high)
    grey = fill_missing(values, valid).mean(axis=0)
    grey = grey - grey.mean(dtype=float).astype(grey.dtype)
    unit = float(abs(grey).max()) or 1.0
    grey = (grey / unit).astype(np.float32)
    return Picture.of(grey, trusted, unit) if volume else Picture.of(grey[0], trusted[0], unit)
