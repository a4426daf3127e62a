"""A task's input, checked: the array, its mask and its layout."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.labelled import image_of, is_labelled
from clearbayes.core.layout import Index, Layout, guess_axes
from clearbayes.core.masks import painted
from clearbayes.core.tiling import plan_tiles
from clearbayes.core.types import Floats


def is_dask(array: Any) -> bool:
    """Whether this is a Dask array, without importing Dask."""
    return hasattr(array, "__dask_graph__")


def as_image(given: Any) -> Image:
    """An array, a DataArray, an `Image` or an estimate, as an `Image`."""
    if hasattr(given, "as_image"):
        return given.as_image()
    return given if isinstance(given, Image) else image_of(given) if is_labelled(given) else Image(given)


def as_array(data: Any, name: str = "the image") -> Any:
    """Check that `data` holds real numbers. Arrays that live on disk or in Dask stay there."""
    if isinstance(data, str | PathLike):
        raise InputError(f"{name} is a path; pass the pixels, as in clearbayes.read({str(data)!r}).")
    data = data.data if is_labelled(data) else data
    if not (isinstance(data, np.ma.MaskedArray) or is_dask(data) or hasattr(data, "chunks")):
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
        data, named = as_array(image.data), axes or image.axes
        letters = guess_axes(data.shape) if named is None else str(named).upper()
        known = image.description
        layout = Layout(data.shape, data.dtype, letters, known.alpha * ("S" in letters), known.nodata, known.mosaic)
        notes = (f"axes taken as {letters}",) if named is None and len(letters) == 3 else ()
        source = cls(replace(image, data=data, axes=letters), layout, None, (*image.metadata.get("notes", ()), *notes))
        if is_labelled(given) and is_labelled(mask):  # matched by name, not by place
            mask = mask.broadcast_like(given).transpose(*given.dims)
        return source if mask is None else replace(source, mask=source.spread(painted(mask), "the mask"))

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

    def has_missing(self) -> bool:
        """Whether any pixel is missing. A large image is read only as far as the first."""
        return not all(self.read(tile.core)[1].all() for tile in plan_tiles(self.layout, (0, 0), (1, 1)))
