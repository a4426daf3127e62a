"""The user's frames as calibrated planes, read one at a time."""

import math
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.description import BOTTOM_UP, TOP_DOWN, Description
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import Layout, result_type
from clearbayes.core.source import Source, as_array, as_image
from clearbayes.core.threads import Result, thread_map
from clearbayes.core.types import Floats
from clearbayes.noise import NoiseLaw
from clearbayes.stacking.calibration import Calibration, typical
from clearbayes.stacking.planes import BAND_ROWS, all_usable, planes_shape, read_planes, saturation

_PLAIN_AXES = "X", "YX", "ZYX"  # whose planes are the array itself
_VIEWED_AXES = *_PLAIN_AXES, "CYX", "SYX", "YXC", "YXS"
_AT_ONCE = 4
_PIXELS_AT_ONCE = 50_000_000


def filter_of(image: Image) -> str:
    """The name of the filter that an image was exposed through, in one letter case; empty if none is known."""
    return "" if image.metadata.get("role") in ("dark", "bias") else str(image.metadata.get("filter", "")).casefold()


@dataclass(frozen=True)
class FrameInfo:
    """What a frame's file said, its `highest` value, and the `ceiling` at which it saturates, before calibration."""

    name: str
    exposure: float | None
    highest: float
    ceiling: float


@dataclass(frozen=True, eq=False)
class Frames:
    """Frames of one layout, each as planes (all colours, channels and slices) of rows and columns.

    `is_master` marks calibration frames, and `normalised` divides each by its median, as flats need.
    `info` gains an entry for each frame that was read.
    """

    items: Sequence[Any]
    axes: str | None
    mask: Any = None
    law: NoiseLaw | None = None
    calibration: Calibration = field(default_factory=Calibration)
    normalised: bool = False
    is_master: bool = False
    info: dict[int, FrameInfo] = field(default_factory=dict, init=False)
    _filters: dict[str, str] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def first(self) -> Source:
        """The reference frame."""
        if not len(self):
            raise InputError("there are no frames; pass at least one.")
        return Source.of(self.items[0], self.axes)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """Of the first frame's planes."""
        return planes_shape(self.first.layout)

    @property
    def dtype(self) -> np.dtype:
        """Of all planes."""
        return result_type(self.first.layout.dtype)

    def calibrated(self, calibration: Calibration) -> "Frames":
        """The same frames under a calibration."""
        found = replace(self, calibration=calibration)
        found.__dict__["first"] = self.first  # so that its file is not read again
        return found

    def image(self, index: int) -> Image:
        """A frame as it was given."""
        return as_image(self.items[index]) if index else self.first.image

    def layout_of(self, image: Image, name: str, *, any_size: bool = False) -> Layout:
        """The first frame's layout for another image, whose height and width may differ if `any_size`."""
        data, layout = as_array(image.data, name), self.first.layout
        free = layout.roles[2:] if any_size and data.ndim == len(layout.shape) else ()
        if data.shape != tuple(data.shape[at] if at in free else side for at, side in enumerate(layout.shape)):
            raise InputError(f"{name} has the shape {data.shape} and the first frame {layout.shape}; they must agree.")
        return replace(layout, shape=data.shape, dtype=data.dtype, nodata=image.metadata.get("nodata"))

    def is_upside_down(self, image: Image) -> bool:
        """Whether an image states the opposite order of rows to the first frame's."""
        orders = {each.metadata.get("orientation") for each in (image, self.first.image)}
        return orders == {TOP_DOWN, BOTTOM_UP} and self.first.layout.roles[2] is not None

    def planes(self, given: Any, name: str, mask: Any = None, *, placed: bool = False) -> Floats:
        """An image as planes, in the first frame's order of rows unless it is `placed` by its coordinates."""
        image = as_image(given)
        layout, data = self.layout_of(image, name, any_size=placed), as_array(image.data, name)
        if not placed and self.is_upside_down(image):
            data = np.flip(data[...], layout.roles[2])
        source = Source(Image(data), layout)
        return read_planes(
            source if mask is None else replace(source, mask=source.spread(mask, "the mask")), self.dtype
        )

    def spread(self, values: Any, name: str) -> Floats:
        """A map that the image's shape is broadcast from, as planes."""
        return self.planes(np.asarray(self.first.spread(values, name)), name)

    @property
    def description(self) -> Description:
        """The first frame's, once it is calibrated."""
        known = self.first.image.description
        if self.calibration.level is None:
            return known
        # A difference from the dark has neither the sensor's black level nor a calibration's offset.
        calibration = tuple(replace(old, offset=0.0) for old in known.calibration)
        return replace(known, black=(0.0,) if known.black else (), calibration=calibration, display=())

    def _in_place(self, image: Image) -> NDArray[Any] | None:
        """A view of a frame's planes, in its own type, if it needs no change and stays in memory anyway."""
        layout, data = self.first.layout, image.data
        kept = type(getattr(self.items, "whole", self.items)) in (list, tuple, np.ndarray) and type(data) is np.ndarray
        untouched = self.mask is None and self.calibration.is_empty and not self.normalised
        plain = layout.mosaic == (1, 1) and not layout.alpha and layout.axes in _VIEWED_AXES
        if not (kept and untouched and plain) or "nodata" in image.metadata or self.is_upside_down(image):
            return None
        if (
            (data.shape, data.dtype) != (layout.shape, layout.dtype)
            or not data.flags.c_contiguous
            or data.dtype == bool
        ):
            return None
        return (data.transpose(2, 0, 1) if layout.axes[-1] != "X" else data).reshape(self.shape)

    def _check_filter(self, image: Image) -> None:
        """Frames of different filters show different scenes, however well they align."""
        if name := filter_of(image):
            self._filters.setdefault(name, image.metadata["filter"])
        if len(self._filters) > 1:
            first, second, *_ = self._filters.values()
            raise InputError(
                f"the frames were taken through different filters, such as {first} and {second}; stack each filter "
                f"by itself (--filter {shlex.quote(first)}), or mix them on purpose as plain arrays (--filter all)."
            )

    def read(self, index: int, *, placed: bool = False) -> tuple[NDArray[Any], Floats | None, bool]:
        """A frame's calibrated planes, with NaN where they are missing, and the errors that its file states.

        The last value says that the planes are the user's own array, which may be of any type.
        """
        image, name = self.image(index), f"frame {index}"
        if not image.description.has_scale_of(self.first.image.description):
            raise InputError(f"{name} has another scale or offset than the first; save all frames in the same units.")
        if self.normalised or not self.is_master:  # no light reaches a dark, so its filter does not matter
            self._check_filter(image)
        planes = view = self._in_place(image)
        if planes is not None and planes.dtype.kind == "f" and not all_usable(planes):
            planes = view = None
        if planes is None:
            per_frame = self.mask is not None and np.shape(self.mask) == (len(self), *self.first.layout.shape)
            placed = placed and self.calibration.is_empty
            planes = self.planes(image, name, self.mask[index] if per_frame else self.mask, placed=placed)
        if self.law is not None:
            self.law.check(planes)
        if index not in self.info:
            highest, ceiling = saturation(planes)
            ceiling = min(ceiling, image.metadata.get("saturation", math.inf))
            self.info[index] = FrameInfo(image.metadata.get("file", ""), image.description.exposure, highest, ceiling)
        errors = image.metadata.get("errors") if self.law is None and not self.is_master else None
        if errors is not None:
            errors = self.planes(
                Image(errors, None, {"orientation": image.description.orientation}), name, placed=placed
            )
        self._calibrate(planes, errors, image.description.exposure, self.info[index].name or name)
        return planes, errors, view is not None

    def _calibrate(self, planes: Floats, errors: Floats | None, exposure: float | None, name: str) -> None:
        for top in range(0, planes.shape[1], BAND_ROWS):
            band = np.s_[:, top : top + BAND_ROWS]
            if (offset := self.calibration.offset(exposure, band, name)) is not None:
                planes[band] -= offset
            for part in (planes, errors) if self.calibration.flat is not None else ():
                if part is not None:
                    part[band] /= self.calibration.flat[band]
        if self.normalised:
            if not np.all((levels := typical(planes)) > 0):
                raise InputError("the flat is mostly zero or negative; pass an image of an evenly lit field.")
            planes /= levels

    def __getitem__(self, index: int) -> Floats:
        """A frame's calibrated planes, with NaN where they are missing. They may share the input's memory."""
        return self.read(index)[0].astype(self.dtype, copy=False)

    def each(self, work: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """``map(work, items)``, as many at a time as frames of this size allow."""
        return thread_map(work, items, at_once=min(max(_PIXELS_AT_ONCE // math.prod(self.shape), 1), _AT_ONCE))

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
        """Planes in the first frame's layout. On its grid its alpha is copied; on a larger one it is opaque."""
        layout, data = self.first.layout, self.first.image.data
        same = planes.shape[1:] == (self.shape[1] * zoom, self.shape[2] * zoom)
        shape = list(layout.shape)
        for axis, side, period in zip(layout.roles[2:], planes.shape[1:], layout.mosaic, strict=True):
            if axis is not None:
                shape[axis] = shape[axis] * zoom if same else side * period
                data = np.repeat(data, zoom, axis) if layout.alpha and zoom > 1 else data
        layout = replace(layout, shape=tuple(shape))
        if layout.mosaic == (1, 1) and not layout.alpha and layout.axes in _VIEWED_AXES:
            return planes.transpose(1, 2, 0) if layout.axes[-1] != "X" else planes.reshape(layout.shape)
        if not (with_alpha and layout.alpha and same):
            data = np.broadcast_to(np.max(data) if with_alpha and layout.alpha else 0, layout.shape)
        result, units = np.empty(layout.shape, planes.dtype), layout.units()
        for unit, part in zip(units, np.split(planes, len(units)), strict=True):
            result[unit] = layout.pack(part.reshape(layout.colours, -1, *part.shape[1:]), data[unit])
        return result
