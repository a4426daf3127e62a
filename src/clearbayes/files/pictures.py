"""What PNG, JPEG, WebP, BMP and PGM share: one picture of whole numbers, which looks as the image did."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import Index, result_type
from clearbayes.files.blocks import rescaled, send
from clearbayes.files.samples import Converter, storable_nodata, white_of
from clearbayes.files.sidecars import AUXILIARY

_OVERSHOOT = 1.5  # noise may carry an array on the 8-bit scale past 255


def loaded(image: Image) -> Image:
    """In memory, with NaN where it is masked."""
    if type(image.data) is np.ndarray:
        return image
    values = np.empty(image.data.shape, result_type(image.data.dtype))

    def sink(index: Index, block: NDArray[Any]) -> None:
        values[index] = np.ma.filled(block.astype(values.dtype, copy=False), np.nan)

    send(image.data, sink)
    return replace(image, data=values)


def _depth_for(image: Image, allowed: Sequence[str]) -> np.dtype:
    """The depth that was read, or else the least that holds the values."""
    values, known = image.data, image.description
    stored = values.dtype if known.dtype is None else known.dtype
    if stored.name in allowed or stored.kind == "b":
        return np.dtype(allowed[0]) if stored.kind == "b" else stored
    if known.dtype == np.uint16 and white_of(image, stored) > 255:
        raise InputError("the image has 16 bits, and this format holds only uint8; write a PNG or a TIFF.")
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    if stored.kind == "f" and high - low < 4 and np.any(finite % 1):
        raise InputError(
            f"the values span only {low:.3g} to {high:.3g}, and this format holds whole numbers; "
            "write a TIFF, or scale them to 0..255 first."
        )
    for name in allowed:
        if high <= np.iinfo(name).max * (_OVERSHOOT if stored.kind == "f" else 1):
            return np.dtype(name)
    raise InputError(f"the values reach {high:.6g}, and this format holds only {allowed[-1]}; write a TIFF.")


def _straight(image: Image, white: float) -> Image:
    """With colours that are not multiplied by alpha, which is how these formats define them."""
    values = np.moveaxis(image.data.astype(result_type(image.data.dtype)), axis := str(image.axes).index("S"), 0)
    colours, alpha = values[: -image.description.alpha], values[-image.description.alpha]
    colours *= np.divide(white, alpha, out=np.zeros_like(alpha), where=alpha > 0)
    return replace(image, data=np.moveaxis(values, 0, axis))


def _check_shape(image: Image, colours: Sequence[int], longest: float, series: bool) -> tuple[list[int], list[int]]:
    """The order of the axes in the file, and its sides."""
    axes, shape = str(image.axes), image.data.shape
    order = sorted(range(len(axes)), key=lambda axis: "YXSC".find(axes[axis]))
    frames, sides, samples = (
        [shape[axis] for axis in order if axes[axis] in kind] for kind in (set(axes) - set("YXSC"), "YX", "SC")
    )
    frames, samples = ([side for side in part if side > 1] for part in (frames, samples))
    if len(frames) > series or len(sides) != 2 or samples not in ([], *([count] for count in colours)):
        raise InputError(f"this format holds one picture, not the shape {shape} (axes {axes}); write a TIFF.")
    if samples in ([2], [4]) and image.metadata.get("alpha") == 0 and not image.metadata.get("cmyk"):
        raise InputError(f"this format would take the last of the {samples[0]} channels for alpha; write a TIFF.")
    if max(sides) > longest:
        raise InputError(f"this format holds sides of up to {longest:,} pixels, not {max(sides):,}; write a TIFF.")
    return order, [*frames, *sides, *samples]


def picture_of(
    image: Image,
    converter: Converter,
    allowed: Sequence[str],
    colours: Sequence[int],
    *,
    longest: float = math.inf,
    cmyk: bool = False,
    netpbm: bool = False,
) -> NDArray[Any]:
    """The whole image as (rows, columns[, colours]), in one of the `allowed` types.

    `colours` are the numbers of samples that the format holds. `netpbm` holds a series too, and any value of white.
    """
    if image.metadata.get("cmyk") and not cmyk:
        raise InputError("this format cannot hold CMYK; write a JPEG or a TIFF.")
    order, sides = _check_shape(image, colours, longest, netpbm)
    image, known = loaded(image), image.description
    dtype = _depth_for(image, allowed) if converter.requested is None else converter.choose(image, allowed)
    white = white_of(image, known.dtype if known.dtype is not None and known.dtype.kind in "iu" else dtype)
    if known.premultiplied and known.alpha:
        image = _straight(image, white)
    if known.inverted:
        converter.remark(f"the input showed 0 as white, so each value was written as {white:g} minus itself")
        image = rescaled(image, -1, white)
    if known.white and not netpbm:
        image = converter.stretched(image, dtype, white)
    nodata = storable_nodata(image, dtype) if AUXILIARY in image.metadata.get("sidecars", ()) else None
    converter.store(image, result := np.empty(image.data.shape, dtype), nodata)
    return np.ascontiguousarray(result.transpose(order).reshape(sides))


def kept_by_picture(image: Image) -> set[str]:
    """What a format with EXIF and a resolution keeps of a description."""
    return {"inverted", "orientation"} | ({"spacing"} if image.description.dpi else set())
