"""The user's frames as calibrated planes, read one at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.description import Description
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.source import Source, as_array, as_image
from clearbayes.core.threads import Result, thread_map
from clearbayes.core.types import Floats
from clearbayes.noise import NoiseLaw

_PLAIN_AXES = "X", "YX", "ZYX"  # whose planes are the array itself
_VIEWED_AXES = *_PLAIN_AXES, "CYX", "SYX", "YXC", "YXS"
_AT_ONCE = 4
_DEAD = 0.02  # of the flat's median: such a pixel sees nothing


class _Pages(Sequence[Any]):
    """The frames along one axis of an image."""

    def __init__(self, image: Image, axis: int) -> None:
        self._image, self._axis = image, axis
        self.whole = None if axis else image.data

    def __len__(self) -> int:
        return self._image.data.shape[self._axis]

    def __getitem__(self, index: Any) -> Any:
        image, axes = self._image, self._image.axes
        page = image.data[(slice(None),) * self._axis + (index,)]
        return Image(
            page if page.ndim else page[None], axes and axes[: self._axis] + axes[self._axis + 1 :], image.metadata
        )


def split_frames(frames: Any, axes: str | None) -> tuple[Sequence[Any], str | None]:
    """A sequence of frames, and the axes of each. `axes` may name those of one frame, or of all."""
    if not (isinstance(frames, Image) or hasattr(frames, "shape")):
        if isinstance(frames, str) or not isinstance(frames, Iterable):
            raise InputError("frames must be an array with frames on its first axis, or a sequence of images.")
        frames = frames if isinstance(frames, Sequence) else list(frames)
        if not (len(frames) and np.isscalar(frames[0])):
            return frames, axes
    image = as_image(frames)
    data = as_array(image.data, "frames")
    whole = axes.upper() if axes and len(axes) == data.ndim else None if axes else image.axes
    candidates = [letter for letter in "TIQZ" + (whole or "") if letter in (whole or "") and letter not in "YXSC"]
    if whole and not candidates:
        if whole[0] not in "CS":  # libraries save three frames as colour planes unless they are told otherwise
            return [image], axes
        candidates = [whole[0]]
    image = replace(image, data=data, axes=whole)
    return (_Pages(image, whole.index(candidates[0])), None) if whole else (_Pages(image, 0), axes)


@dataclass(frozen=True, eq=False)
class Frames:
    """Frames of one layout, each as planes (all colours, channels and slices) of rows and columns."""

    items: Sequence[Any]
    axes: str | None
    mask: Any = None
    dark: Any = None
    flat: Any = None
    law: NoiseLaw | None = None

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def first(self) -> Source:
        """The reference frame."""
        if not len(self):
            raise InputError("there are no frames; pass at least one.")
        return Source.of(self.items[0], self.axes)

    def _planes(self, source: Source) -> Floats:
        parts = []
        for unit in source.layout.units():
            values, valid = source.read(unit)
            parts.append((values if valid.all() else np.where(valid, values, np.nan)).reshape(-1, *values.shape[2:]))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _like_first(self, given: Any, name: str, mask: Any = None) -> Floats:
        image, layout = as_image(given), self.first.layout
        data, nodata = as_array(image.data, name), image.metadata.get("nodata")
        if data.shape != layout.shape:
            raise InputError(f"{name} has the shape {data.shape} and the first frame {layout.shape}; they must agree.")
        if (data.dtype, nodata) != (layout.dtype, layout.nodata):
            layout = replace(layout, dtype=data.dtype, nodata=nodata)
        return self._planes(Source(Image(data), layout, None if mask is None else self.first.spread(mask, "the mask")))

    def spread(self, values: Any, name: str) -> Floats:
        """A map that the image's shape is broadcast from, as planes."""
        return self._like_first(np.asarray(self.first.spread(values, name)), name)

    def _black(self, given: Any) -> Any:
        """The black level that an image states, for each of its planes; None if it states none."""
        levels, layout = as_image(given).description.black, self.first.layout
        if len(levels) not in (1, layout.colours):
            return None
        by_colour = np.broadcast_to(np.array(levels, np.float32), layout.colours)
        return np.tile(by_colour.repeat(layout.extent[0]), len(layout.units()))[:, None, None]

    @property
    def description(self) -> Description:
        """The first frame's, once it is calibrated."""
        known = self.first.image.description
        if self.dark is None and (self.flat is None or not known.black):
            return known
        # A difference from the dark has neither the sensor's black level nor a calibration's offset.
        calibration = tuple(replace(old, offset=0.0) for old in known.calibration)
        return replace(known, black=(0.0,) if known.black else (), calibration=calibration, display=())

    @cached_property
    def calibration(self) -> tuple[Any, Any]:
        """What is subtracted from each frame, and the flat scaled to a median of 1 in each plane; None if nothing."""
        dark = None if self.dark is None else self._like_first(self.dark, "the dark")
        flat = None if self.flat is None else self._like_first(self.flat, "the flat")
        black = self._black(self.first.image)
        if black is not None and dark is not None and (in_dark := self._black(self.dark)) is not None:
            dark = dark + (black - in_dark)
        if flat is not None:
            if dark is None and black is not None:  # the flat scales light, not the black level
                dark = np.broadcast_to(black, flat.shape)
            if (in_flat := self._black(self.flat)) is not None:
                flat = flat - in_flat
            levels = np.median(np.nan_to_num(flat), axis=(1, 2), keepdims=True)
            if not np.all(levels > 0):
                raise InputError("the flat is mostly zero or negative; pass an image of an evenly lit field.")
            flat = np.where(flat > _DEAD * levels, flat / levels, np.nan)
        return dark, flat

    def __getitem__(self, index: int) -> Floats:
        """``(frame - dark) / flat``, with NaN where it is missing. It may share the input's memory."""
        shape = self.first.layout.shape
        per_frame = self.mask is not None and np.shape(self.mask) == (len(self), *shape)
        planes = self._like_first(self.items[index], f"frame {index}", self.mask[index] if per_frame else self.mask)
        if self.law is not None:
            self.law.check(planes)
        dark, flat = self.calibration
        planes = planes if dark is None else planes - dark.astype(planes.dtype, copy=False)
        return planes if flat is None else planes / flat.astype(planes.dtype, copy=False)

    @cached_property
    def reference(self) -> Floats:
        """The first frame's calibrated planes, which every stage needs."""
        return self[0]

    def each(self, work: Callable[[int], Result], count: int) -> list[Result]:
        """``map(work, range(count))``, a few at a time."""
        return thread_map(work, range(count), at_once=_AT_ONCE)

    def in_place(self) -> list[NDArray[Any]] | None:
        """A view of each frame's planes, in its own type, if all are in memory and need no calibration."""
        layout, whole = self.first.layout, getattr(self.items, "whole", self.items)
        untouched = self.mask is None and self.dark is None and self.flat is None
        plain = layout.mosaic == (1, 1) and not layout.alpha and layout.axes in _VIEWED_AXES
        if not (untouched and plain and type(whole) in (list, tuple, np.ndarray)):
            return None
        views = []
        for image in map(as_image, self.items):
            data = image.data
            if type(data) is not np.ndarray or data.shape != layout.shape or data.dtype != layout.dtype:
                return None
            if "nodata" in image.metadata or not data.flags.c_contiguous:
                return None
            if self.law is not None:
                self.law.check(data)
            views.append((data.transpose(2, 0, 1) if layout.axes[-1] != "X" else data).reshape(self.reference.shape))
        return views

    def sites(self, count: int) -> list[complex]:
        """Where each of `count` planes sits in its mosaic cell, in pixels of the planes."""
        down, across = self.first.layout.mosaic
        cell = [
            complex((column + 0.5) / across - 0.5, (row + 0.5) / down - 0.5)
            for row in range(down)
            for column in range(across)
        ]
        per_site = count // len(self.first.layout.units()) // len(cell)
        return np.resize(np.repeat(cell, per_site), count).tolist()

    def assemble(self, planes: Floats, *, with_alpha: bool = False, zoom: int = 1) -> Floats:
        """Planes in the first frame's layout; its alpha is copied, or else zero."""
        layout, data = self.first.layout, self.first.image.data
        for axis in layout.roles[2:] if zoom > 1 else ():
            data = np.repeat(data, zoom, axis)
            layout = replace(layout, shape=data.shape)
        if layout.colours == 1 and not layout.alpha and layout.axes in _PLAIN_AXES:
            return planes.reshape(layout.shape)
        result, units = np.empty(layout.shape, planes.dtype), layout.units()
        for unit, part in zip(units, np.split(planes, len(units)), strict=True):
            block = data[unit] if with_alpha else np.zeros(result[unit].shape, bool)
            result[unit] = layout.pack(part.reshape(layout.colours, -1, *part.shape[1:]), block)
        return result
