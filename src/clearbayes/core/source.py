"""A task's input, checked: the array, its mask and its layout."""

import math
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.image import Image
from clearbayes.core.layout import ANY_MOSAIC, Index, Layout, centred, guess_axes
from clearbayes.core.types import Floats

_WINDOW = 256
_WINDOWS = 16
_RELATED = 0.3


@dataclass(frozen=True, eq=False)
class Survey:
    """Windows from all over one channel, as (colours, windows, rows, columns).

    `share` is the part of the channel's pixels that they hold; a small image is taken whole.
    If neighbouring planes show much the same thing, windows are `paired`: each even one is followed
    by the same window of the next plane. `sigmas` holds the same windows of a map of the noise.
    """

    values: Floats
    valid: NDArray[np.bool_]
    share: float = 1.0
    paired: bool = False
    sigmas: Floats | None = None


def is_dask(array: Any) -> bool:
    """Whether this is a Dask array, without importing Dask."""
    return hasattr(array, "__dask_graph__")


def as_image(given: Any) -> Image:
    """An array, an `Image` or an estimate, as an `Image`."""
    return given.as_image() if hasattr(given, "as_image") else given if isinstance(given, Image) else Image(given)


def as_array(data: Any, name: str = "the image") -> Any:
    """Check that `data` holds real numbers. Arrays that live on disk or in Dask stay there."""
    if isinstance(data, str | PathLike):
        raise InputError(f"{name} is a path; pass the pixels, as in clearbayes.read({str(data)!r}).")
    if not (isinstance(data, np.ma.MaskedArray) or is_dask(data) or hasattr(data, "chunks")) or hasattr(data, "dims"):
        try:
            data = np.asarray(data)
        except (ValueError, TypeError) as error:
            raise InputError(f"{name} is not a rectangular array of numbers: {error}") from error
    if data.dtype.kind == "c":
        raise InputError(f"{name} is complex; pass its intensity, abs(z)**2, or its real and imaginary parts in turn.")
    if data.dtype.kind not in "biuf":
        raise InputError(f"{name} has the type {data.dtype}; pass an array of real numbers.")
    if not data.shape or 0 in data.shape:
        raise InputError(f"{name} has the shape {data.shape}; pass an array with at least one axis and one pixel.")
    return data


@dataclass(frozen=True, eq=False)
class Source:
    """What a task reads. `notes` says what had to be guessed."""

    image: Image
    layout: Layout
    mask: Any = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, given: Any, axes: str | None = None, mask: Any = None) -> "Source":
        """Check a task's arguments."""
        image = as_image(given)
        data, named, metadata = as_array(image.data), axes or image.axes, image.metadata
        letters = guess_axes(data.shape) if named is None else str(named).upper()
        alpha = metadata.get("alpha", 0) if "S" in letters else 0
        layout = Layout(data.shape, data.dtype, letters, alpha, metadata.get("nodata"), metadata.get("mosaic", (1, 1)))
        notes = (f"axes taken as {letters}",) if named is None and len(letters) == 3 else ()
        source = cls(replace(image, data=data, axes=letters), layout, None, notes)
        return source if mask is None else replace(source, mask=source.spread(mask, "the mask"))

    def spread(self, array: Any, name: str) -> Any:
        """Broadcast a mask or map that has the image's shape, or that without channels or planes."""
        array, (shape, axes) = as_array(array, name), (self.layout.shape, self.layout.axes)
        if array.shape == shape:
            return array
        for kept in (set(axes) - set("SC"), set("YX")):
            if array.shape == tuple(side for side, letter in zip(shape, axes, strict=True) if letter in kept):
                return np.broadcast_to(array[*(slice(None) if letter in kept else None for letter in axes)], shape)
        if array.ndim == len(shape) and all(side in (1, full) for side, full in zip(array.shape, shape, strict=True)):
            return np.broadcast_to(array, shape)
        raise InputError(f"{name} has the shape {array.shape} and the image {shape}; pass one value per pixel.")

    def read(self, index: Index) -> tuple[Floats, NDArray[np.bool_]]:
        """One part's values and validity, as (colours, planes, rows, columns)."""
        blocks: Any = (None if array is None else array[index] for array in (self.image.data, self.mask))
        return self.layout.unpack(*(block.compute() if is_dask(block) else block for block in blocks))

    def _units(self, channel: int) -> list[Index]:
        return [unit for unit in self.layout.units() if self.layout.channel_of(unit) == channel]

    def _planes_are_related(self, channel: int) -> bool:
        """Whether neighbouring planes show much the same thing, each with noise of its own."""
        planes, *sides = self.layout.extent
        if planes == 1:
            return False
        unit, agreements = self._units(channel)[0], []
        window = [centred(side, 2 * _WINDOW, ANY_MOSAIC) for side in sides]
        for plane in np.unique(np.linspace(0, planes - 2, 5).astype(int)).tolist():
            values, valid = self.read(self.layout.within(unit, (slice(plane, plane + 2), *window)))
            pair = fill_missing(values, valid).mean(axis=0, dtype=np.float64)
            coarse = regional_mean(pair, 1)  # fine detail may have moved, and is mostly noise
            first, second = np.clip(detail := coarse - regional_mean(pair, 3), *np.quantile(detail, [0.01, 0.99]))
            scale = np.sqrt(np.sum(first**2) * np.sum(second**2))
            agreements.append(np.sum(first * second) / scale if scale and not np.array_equal(*pair) else 0)
        # Chance alone gives agreements of about 10 / sqrt(pixels).
        return bool(np.median(agreements) > min(_RELATED, 0.03 + 20 / first.size**0.5))

    def survey(self, channel: int, sigmas: Any = None, *, windows: int = _WINDOWS) -> Survey:
        """Sample a channel evenly, so that plans cost the same for any size of image."""
        layout, units = self.layout, self._units(channel)
        planes, rows, columns = layout.extent
        down, across = layout.mosaic
        depth = 2 if self._planes_are_related(channel) else 1
        budget, sheets = windows * _WINDOW**2 * down * across // depth, len(units) * (planes // depth)
        height, width = rows, columns
        if rows * columns * min(sheets, 4) > budget:
            area = budget // windows
            height = min(rows, max(math.isqrt(area), area // columns) // down * down)
            width = min(columns, area // height // across * across)
        grid = sheets, rows // height, columns // width
        count = min(math.prod(grid), max(budget // (height * width), 1), 16 * windows)
        # One window from each of `count` equal runs, at a place that drifts so that no column repeats.
        drift = (0.5 + np.arange(count) * 0.618) % 1
        picks = ((np.arange(count) + drift) * (math.prod(grid) / count)).astype(int)
        indices = []
        for sheet, row, column in zip(*np.unravel_index(picks, grid), strict=True):
            unit, plane = divmod(int(sheet), planes // depth)
            top, left = int(row) * height, int(column) * width
            region = slice(plane * depth, (plane + 1) * depth), slice(top, top + height), slice(left, left + width)
            indices.append(layout.within(units[unit], region))
        values, valid = (np.concatenate(parts, axis=1) for parts in zip(*map(self.read, indices), strict=True))
        if sigmas is not None:
            sigmas = np.concatenate([layout.arrange(sigmas[index]) for index in indices], axis=1)
        return Survey(values, valid, count * height * width / (sheets * rows * columns), depth == 2, sigmas)
