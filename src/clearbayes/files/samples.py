"""Choosing a file's sample type, and storing any kind of array in it without silent loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clearbayes.core.description import Calibration
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import Index
from clearbayes.files.blocks import Sink, origin_of, rescaled, send

INTEGERS = "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"
FLOATS = "float32", "float64"


def storable_nodata(image: Image, dtype: np.dtype) -> float | None:
    """The image's mark for missing pixels, or another if this type cannot hold it."""
    nodata = image.description.nodata
    if nodata is None or dtype.kind == "b":
        return None
    if dtype.kind == "f":
        return nodata if abs(nodata) <= float(np.finfo(dtype).max) * (1 + 1e-7) else math.nan
    limits = np.iinfo(dtype)
    return round(nodata) if limits.min <= nodata <= limits.max else limits.min


def may_have_gaps(image: Image) -> bool:
    """Whether a format must be ready for missing pixels. A streamed image is not read to find out."""
    data = origin_of(image.data)
    if isinstance(data, np.ndarray):
        return bool(np.ma.is_masked(data) or np.isnan(data).any()) or image.description.nodata is not None
    stored = image.description.dtype or data.dtype
    return stored.kind == "f" or image.description.nodata is not None or image.description.masked


def white_of(image: Image, dtype: np.dtype) -> float:
    """The value that is shown as white when the image is held in this type of whole numbers."""
    return image.description.white or float(np.iinfo(dtype).max)


@dataclass
class Converter:
    """Rounds and clips values for one file, and keeps notes on what that costs.

    `requested` is the user's sample type, if any. `stored` is the first image as it went into the file.
    """

    requested: DTypeLike | None = None
    stored: Image | None = None
    _remarks: list[str] = field(default_factory=list)
    _clipped: list[Any] = field(default_factory=list)
    _blanked: list[Any] = field(default_factory=list)

    def choose(self, image: Image, allowed: Sequence[str], *, keep_depth: bool = False) -> np.dtype:
        """The requested type; else, with `keep_depth`, the one that was read; else the narrowest that loses nothing."""
        if self.requested is not None:
            name = self.requested if isinstance(self.requested, str) else np.dtype(self.requested).name
            if name not in allowed:
                raise InputError(f"dtype is {name!r}; this format holds {', '.join(allowed)}.")
            return np.dtype(name)
        present, before = image.data.dtype, image.description.dtype
        if keep_depth and present.kind == "f" and before is not None and before.kind in "iu" and before.name in allowed:
            return before
        fitting = (name for name in (present.name, *allowed) if name in allowed and np.can_cast(present, name))
        return np.dtype(next(fitting, allowed[-1]))

    def stretched(self, image: Image, dtype: np.dtype, white: float) -> Image:
        """The image with `white` at the top of this type, where viewers expect it."""
        gain = np.iinfo(dtype).max / white
        if gain == 1 or self.requested is not None:
            return image
        self.remark(f"written as {8 * dtype.itemsize} bits, values times {gain:.6g}")
        return rescaled(image, gain).described(dtype=dtype, white=None)

    def calibrated(self, image: Image) -> Image:
        """The image with its calibration applied, for a format whose floats are taken as they are."""
        calibration = set(image.description.calibration)
        if len(calibration) != 1 or ((only := calibration.pop()).scale, only.offset) == (1, 0):
            return image
        self.remark(f"calibration applied: values are {only.scale:.6g} times the stored ones {only.offset:+.6g}")
        return rescaled(image, only.scale, only.offset).described(calibration=(Calibration(unit=only.unit),))

    def convert(self, values: NDArray[Any], dtype: np.dtype, missing: Any, nodata: float | None) -> NDArray[Any]:
        """One block in the file's type. Where it is `missing` it holds `nodata`, or else NaN or 0."""
        if np.can_cast(values.dtype, dtype):
            result = values.astype(dtype, copy=False)
        elif dtype.kind == "f":
            with np.errstate(over="ignore"):
                result = values.astype(dtype)
            self._clipped.append(np.count_nonzero(np.isinf(result) & np.isfinite(values) & ~missing))
        else:
            limits = np.iinfo(dtype)
            exact = np.float32 if dtype.itemsize <= 2 and values.itemsize <= 4 else np.float64
            rounded = np.round(np.where(missing, 0, values.astype(exact, copy=False)))
            kept = np.clip(rounded, limits.min, limits.max if dtype.itemsize < 8 else np.nextafter(limits.max, 0.0))
            self._clipped.append(np.count_nonzero(kept != rounded))
            result = kept.astype(dtype)
        if nodata is not None and (taken := (result == (mark := dtype.type(nodata))) & ~missing).any():
            result = np.where(taken, _beside(mark), result)  # a valid pixel must not turn into a missing one
        if missing.any():
            result = np.where(missing, dtype.type(nodata if nodata is not None else _blank(dtype)), result)
        return result

    def store(self, image: Image, target: Any, nodata: float | None = None, mask: Sink | None = None) -> None:
        """Fill `target`, which has a ``dtype`` and takes regions. Missing pixels become `nodata`, or go to `mask`."""
        # Results mark missing pixels with NaN, so there a value that equals the file's mark is a measurement.
        mark = None if "history" in image.metadata else image.description.nodata
        dtype = target.dtype.newbyteorder("=")
        self.stored = self.stored or image.described(nodata=nodata)

        def sink(index: Index, block: NDArray[Any]) -> None:
            values = np.asarray(np.ma.getdata(block))
            missing = np.isnan(values) | np.ma.getmask(block)
            with np.errstate(over="ignore"):
                missing = missing if mark is None else missing | (values == float(mark))
            if mask is not None:
                mask(index, missing)
            elif nodata is None and dtype.kind != "f":
                self._blanked.append(np.count_nonzero(missing))
            target[index] = self.convert(values, dtype, missing, nodata)

        send(image.data, sink)

    def remark(self, text: str) -> None:
        """Note a change that the format made necessary."""
        self._remarks += [text] * (text not in self._remarks)

    def notes(self) -> tuple[str, ...]:
        """What was changed or lost so far."""
        losses = (self._clipped, "values clipped to the file's range"), (self._blanked, "missing values written as 0")
        return (*self._remarks, *(f"{sum(counts):,} {what}" for counts, what in losses if sum(counts)))


def _blank(dtype: np.dtype) -> float:
    return math.nan if dtype.kind == "f" else 0


def _beside(mark: Any) -> Any:
    """The nearest value that is not the mark. GDAL takes floats within a few steps of the mark for it."""
    if mark.dtype.kind == "f":
        return mark * (1 - 8 * np.finfo(mark.dtype).eps) if mark else np.finfo(mark.dtype).tiny
    return mark + 1 if mark < np.iinfo(mark.dtype).max else mark - 1
