"""Choosing a file's sample type, and storing any kind of array in it without silent loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clearbayes.core import progress
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import Index
from clearbayes.core.source import is_dask
from clearbayes.core.tiling import TiledArray

INTEGERS = "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"
FLOATS = "float32", "float64"
_OVERSHOOT = 1.5  # noise may carry 8-bit data past 255
_BLOCK_SAMPLES = 2**22
_DASK_BATCH_BYTES = 2**28


def storable_nodata(image: Image, dtype: np.dtype) -> float | None:
    """The image's mark for missing pixels, or another if this type cannot hold it."""
    nodata = image.metadata.get("nodata")
    if nodata is None or dtype.kind == "f":
        return nodata if nodata is None or abs(nodata) <= float(np.finfo(dtype).max) * (1 + 1e-7) else math.nan
    limits = np.iinfo(dtype)
    return nodata if limits.min <= nodata <= limits.max else limits.min


def _blocks(shape: tuple[int, ...]) -> list[Index]:
    """Regions of bounded size, each whole along the last axes."""
    steps = [min(side, max(_BLOCK_SAMPLES // math.prod(shape[axis + 1 :]), 1)) for axis, side in enumerate(shape)]
    cuts = (
        [slice(at, min(at + step, side)) for at in range(0, side, step)]
        for side, step in zip(shape, steps, strict=True)
    )
    return list(product(*cuts))


def _store_dask(data: Any, target: Any) -> None:
    """Compute a few blocks at a time and write them here, so that workers need no access to the output."""
    import dask

    regions, blocks = dask.array.core.slices_from_chunks(data.chunks), data.to_delayed().ravel()
    batch = max(_DASK_BATCH_BYTES // (math.prod(data.chunksize) * data.itemsize), 1)
    advance = progress.counter(len(regions))
    for start in range(0, len(regions), batch):
        for region, block in zip(regions[start:], dask.compute(*blocks[start : start + batch]), strict=False):
            target[tuple(slice(part.start, part.stop) for part in region)] = block
            advance()


@dataclass
class Converter:
    """Rounds and clips values for one file, and counts what that costs.

    `requested` is the user's sample type, if any.
    """

    requested: DTypeLike | None = None
    _clipped: list[Any] = field(default_factory=list)
    _blanked: list[Any] = field(default_factory=list)

    def choose(self, image: Image, allowed: Sequence[str], *, keep_depth: bool = False) -> np.dtype:
        """The requested type; else, with `keep_depth`, the one that was read; else the narrowest that loses nothing."""
        if self.requested is not None:
            name = self.requested if isinstance(self.requested, str) else np.dtype(self.requested).name
            if name not in allowed:
                raise InputError(f"dtype is {name!r}; this format holds {', '.join(allowed)}.")
            return np.dtype(name)
        own, before = image.data.dtype, image.metadata.get("dtype")
        if keep_depth and own.kind == "f" and before is not None and before.kind in "iu" and before.name in allowed:
            return before
        for name in (own.name, *allowed):
            if name in allowed and np.can_cast(own, name):
                return np.dtype(name)
        return np.dtype(allowed[-1]) if allowed[-1] in FLOATS else self._depth_for(np.asarray(image.data), allowed)

    @staticmethod
    def _depth_for(values: NDArray[Any], allowed: Sequence[str]) -> np.dtype:
        """For values of unknown depth in a format of whole numbers."""
        known = values[np.isfinite(values)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0, 0)
        if high - low < 4 and np.any(known % 1):
            raise InputError(
                f"the values span only {low:.3g} to {high:.3g}, and this format holds whole numbers; "
                "write a TIFF, or scale them to 0..255 first."
            )
        for name in allowed:
            if high < _OVERSHOOT * np.iinfo(name).max:
                return np.dtype(name)
        raise InputError(f"the values reach {high:.6g}, and this format holds only {allowed[-1]}; write a TIFF.")

    def convert(self, values: NDArray[Any], dtype: np.dtype, nodata: float | None) -> NDArray[Any]:
        """One block in the file's type, with `nodata` where it is missing."""
        if np.ma.is_masked(values):
            values = np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
        values = np.asarray(values)
        if values.dtype.kind != "f" and np.can_cast(values.dtype, dtype):
            return values.astype(dtype, copy=False)
        missing = np.isnan(values)
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                result = values.astype(dtype, copy=False)
                if dtype.itemsize < values.itemsize:
                    self._clipped.append(np.count_nonzero(np.isinf(result) & np.isfinite(values)))
                return result if nodata is None else np.where(missing, dtype.type(nodata), result)
        limits = np.iinfo(dtype)
        rounded = np.round(
            values.astype(np.float32 if dtype.itemsize <= 2 and values.itemsize <= 4 else np.float64, copy=False)
        )
        kept = np.clip(rounded, limits.min, limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0))
        self._clipped.append(np.count_nonzero(kept != rounded) - np.count_nonzero(missing))
        if nodata is not None and limits.min <= nodata <= limits.max:
            # A valid pixel must not turn into the mark for a missing one.
            kept[(kept == nodata) & (values.dtype.kind == "f")] += 1 if nodata < limits.max else -1
            kept[missing] = nodata
        else:
            self._blanked.append(np.count_nonzero(missing))
            kept[missing] = 0
        return kept.astype(dtype)

    def store(self, data: Any, target: Any, nodata: float | None = None) -> None:
        """Fill `target`, which has a ``dtype`` and takes regions, in bounded memory."""
        converter = self

        class Converting:
            def __setitem__(self, index: Index, values: NDArray[Any]) -> None:
                target[index] = converter.convert(values, target.dtype, nodata)

        if isinstance(data, TiledArray):
            data.store(Converting())
        elif is_dask(data):
            _store_dask(data, Converting())
        else:
            for index in _blocks(data.shape):
                Converting()[index] = data[index]

    def picture(
        self, image: Image, allowed: Sequence[str], colours: Sequence[int], longest: float = math.inf
    ) -> NDArray[Any]:
        """The whole image as (rows, columns[, colours]), for the formats that hold one picture."""
        axes, shape = str(image.axes), image.data.shape
        order = sorted(range(len(axes)), key=lambda axis: "YXSC".find(axes[axis]))
        sides = [shape[axis] for axis in order if axes[axis] in "YX" or shape[axis] > 1]
        flat = all(letter in "YXSC" or side == 1 for letter, side in zip(axes, shape, strict=True))
        if not (flat and (len(sides) == 2 or (len(sides) == 3 and sides[2] in colours))):
            raise InputError(f"this format holds one picture, not the shape {shape} (axes {axes}); write a TIFF.")
        if max(sides) > longest:
            raise InputError(f"this format holds sides of up to {longest:,} pixels, not {max(sides):,}; write a TIFF.")
        result = np.empty(shape, self.choose(image, allowed, keep_depth=True))
        self.store(image.data, result)
        return np.ascontiguousarray(result.transpose(order).reshape(sides))

    def notes(self) -> tuple[str, ...]:
        """What was lost so far."""
        losses = (self._clipped, "values clipped to the file's range"), (self._blanked, "missing values written as 0")
        return tuple(f"{sum(counts):,} {what}" for counts, what in losses if sum(counts))
