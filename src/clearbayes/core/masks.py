"""Which pixels are missing, where no tag says so."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.image import Image
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats

_HUGE = float(np.sqrt(np.finfo(np.float32).max)) / 2  # past this, a squared difference overflows
_APART = 2.0**40  # more than the dynamic range of any instrument
_DEEP, _BELOW = 2.0**30, 2.0**20  # the same for negative values, which no bright source gives
_CUSTOMARY = np.array([-9999, -32767, -32768, -99999, -999999, -9999999], np.float32)
_MARKS = 2  # one of each sign


def usable(values: Floats) -> NDArray[np.bool_]:
    """False for NaN, infinities and undeclared fill values such as -3.4e38, -2147483648 and -9999.

    A fill value is huge, and far above the other values. Data in huge units are not. A customary one counts
    if no other value is even half as low.
    """
    if (valid := (values > _CUSTOMARY[0]) & (values < _HUGE)).all():
        return valid
    valid = _not_huge(values)
    if (marks := np.isin(values, _CUSTOMARY)).any():
        valid &= ~marks | (values / 2 > np.min(values, where=valid & ~marks, initial=0))
    return valid


def _not_huge(values: Floats) -> NDArray[np.bool_]:
    valid = (values > -_DEEP) & (values < _HUGE)
    if valid.all() or np.count_nonzero(finite := np.isfinite(values)) == np.count_nonzero(valid):
        return valid
    known = values[finite]
    levels = np.unique(abs(thinned(known, 4096)))
    # Each level counts once, so a fill value is not typical even where it covers most of the image.
    typical = float(levels[max(len(levels) - _MARKS - 1, 0) // 2]) if len(levels) > 1 or known.size == 1 else 0.0
    return valid | (finite & (values / _APART <= typical) & (values / _BELOW >= -typical))


def painted(mask: Any) -> Any:
    """A mask as an array. In a picture, the marked part is what is not black, or what was drawn on a clear layer."""
    if not isinstance(mask, Image):
        return mask
    if mask.axes != "YXS":
        return np.ma.getdata(mask.data) if np.ma.isMaskedArray(mask.data) else mask.data
    pixels = np.asarray(mask.data)
    colours, alpha = np.split(pixels, [pixels.shape[2] - mask.description.alpha], axis=2)
    if (drawn := alpha.all(axis=2)).all():
        return colours.any(axis=2)
    # Strokes of any colour on a clear layer, or holes erased from a picture: the marks are the smaller part.
    ink = colours[drawn]
    is_white = ink.size and ink.min() == ink.max() > 0
    return drawn if is_white or drawn.mean() <= 0.5 else ~drawn
