"""Between the user's array and the one layout that estimators see: (colours, planes, rows, columns)."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.masks import usable
from clearbayes.core.types import Floats

Index = tuple[slice, ...]
_MOST_CHANNELS = 16


def guess_axes(shape: tuple[int, ...]) -> str:
    """Name the axes of a bare array."""
    if len(shape) > 3:
        raise InputError(f"the image has {len(shape)} axes {shape}; name them, as in axes='TZYX' (--axes TZYX).")
    if len(shape) < 3:
        return "YX"[2 - len(shape) :]
    if shape[2] == 3:
        return "YXS"
    return "YXC" if shape[2] <= _MOST_CHANNELS and shape[2] < min(shape[:2]) else "ZYX"


def result_type(dtype: np.dtype) -> np.dtype:
    """float32, unless that would lose digits of the input."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


@dataclass(frozen=True)
class Layout:
    """How an array's axes and special values are to be read.

    Parameters
    ----------
    shape, dtype, axes
        Of the user's array.
    alpha : int
        Trailing ``S`` samples that are passed through.
    nodata : float, optional
        The value that marks missing pixels.
    mosaic : tuple of int
        The period of a colour filter array, whose sites become colours.
    along : str
        The axis that gives the planes. By default ``Z``, else ``T``, else the first other that is not ``N``.
    joined : str
        The axis that gives the colours. If that is ``C``, the image has one channel.
    down : str
        The axis that gives the rows.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    axes: str
    alpha: int = 0
    nodata: float | None = None
    mosaic: tuple[int, int] = (1, 1)
    along: str = "Z"
    joined: str = "S"
    down: str = "Y"

    def __post_init__(self) -> None:
        axes = self.axes
        if len(axes) != len(self.shape) or len(set(axes)) != len(axes) or not (axes.isascii() and axes.isalpha()):
            raise InputError(
                f"axes is {axes!r} for shape {self.shape}; give one distinct letter per axis, as in 'ZYX'."
            )
        if not set(axes) - set("SC"):
            raise InputError(f"axes is {axes!r}, which holds only channels; one axis must be X.")

    @cached_property
    def roles(self) -> tuple[int | None, ...]:
        """The user's axis behind colours, planes, rows and columns; None where there is none."""
        free = [letter for letter in self.axes if letter not in ("S", "C", self.joined)]
        columns = "X" if "X" in free else free[-1]
        rest = [letter for letter in free if letter not in (self.down, "N", columns) and self.size(letter) > 1]
        planes = min(rest, key=lambda letter: (letter != self.along, letter != "Z", letter != "T"), default=None)
        letters = self.joined, planes, self.down if columns != self.down else None, columns
        return tuple(self.axes.index(letter) if letter and letter in self.axes else None for letter in letters)

    def size(self, letter: str) -> int:
        """The length of an axis, or 1 if there is none of that name."""
        return self.shape[self.axes.index(letter)] if letter in self.axes else 1

    @property
    def extent(self) -> tuple[int, ...]:
        """Planes, rows and columns of the user's array."""
        return tuple(1 if axis is None else self.shape[axis] for axis in self.roles[1:])

    @property
    def planes_axis(self) -> str:
        """The letter of the axis that gives the planes; empty if there is none."""
        return "" if self.roles[1] is None else self.axes[self.roles[1]]

    @property
    def colours(self) -> int:
        """Colours that are filtered together."""
        return (self.size(self.joined) - self.alpha) * self.mosaic[0] * self.mosaic[1]

    @property
    def channels(self) -> int:
        """Channels that are restored separately, each under its own noise law."""
        return 1 if self.joined == "C" else self.size("C")

    def units(self) -> list[Index]:
        """The parts that are restored separately: one for each channel, and each step of further axes."""
        counts = [1 if axis in self.roles else side for axis, side in enumerate(self.shape)]
        return [
            tuple(
                slice(0, self.shape[axis]) if axis in self.roles else slice(at, at + 1) for axis, at in enumerate(place)
            )
            for place in product(*map(range, counts))
        ]

    def channel_of(self, index: Index) -> int:
        """Which ``C`` channel a part lies in."""
        return index[self.axes.index("C")].start if "C" in self.axes else 0

    def within(self, unit: Index, region: Index) -> Index:
        """A region (planes, rows, columns) of a unit, as an index of the user's array."""
        chosen = dict(zip(self.roles[1:], region, strict=True))
        return tuple(chosen.get(axis, whole) for axis, whole in enumerate(unit))

    def zooms(self, factor: int) -> tuple[int, ...]:
        """For each axis, how many times longer it gets when rows and columns are enlarged by `factor`."""
        return tuple(factor if axis in self.roles[2:] else 1 for axis in range(len(self.shape)))

    def along_axes(self, kernel: NDArray[Any]) -> NDArray[Any]:
        """A kernel on (planes, rows, columns), with one axis for each of the user's."""
        present = {role: side for role, side in zip(self.roles[1:], kernel.shape, strict=True) if role is not None}
        if math.prod(present.values()) < kernel.size:
            shape = tuple(side for side in kernel.shape if side > 1)
            raise InputError(
                f"the PSF has the shape {shape}, with more axes than the image ({self.axes}); leave the others out."
            )
        kernel = kernel.reshape(*present.values(), *(1,) * (len(self.shape) - len(present)))
        return np.moveaxis(kernel, range(len(present)), list(present))

    def _view(self, block: NDArray[Any]) -> NDArray[Any]:
        order = [axis for axis in self.roles if axis is not None]
        order += [axis for axis in range(block.ndim) if axis not in order]
        spare = (0,) * (block.ndim - 4 + self.roles.count(None))
        view = block.transpose(order)[*(None if axis is None else slice(None) for axis in self.roles), *spare]
        return view[: len(view) - self.alpha]

    def _sites(self, view: NDArray[Any]) -> list[NDArray[Any]]:
        down, across = self.mosaic
        return [view[..., row::down, column::across] for row in range(down) for column in range(across)]

    def arrange(self, block: NDArray[Any]) -> NDArray[Any]:
        """A part of one unit, as (colours, planes, rows, columns)."""
        view = self._view(np.asarray(block))
        if self.mosaic == (1, 1):
            return view
        sites = self._sites(view)
        pads = [[(0, full - side) for full, side in zip(sites[0].shape, site.shape, strict=True)] for site in sites]
        return np.concatenate([np.pad(site, pad, "edge") for site, pad in zip(sites, pads, strict=True)])

    def unpack(self, block: Any, mask: Any = None) -> tuple[Floats, NDArray[np.bool_]]:
        """A part's values as floats, and where they are valid. The values may share the input's memory."""
        raw = self.arrange(np.ma.getdata(block))
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(raw, result_type(self.dtype))
            valid = usable(values) if self.dtype.kind == "f" else np.ones(values.shape, bool)
            if self.nodata is not None:
                valid &= raw != float(self.nodata)
        for hidden in (np.ma.getmask(block), mask):
            if hidden is not None and hidden is not np.ma.nomask:
                valid &= self.arrange(hidden) == 0
        return values, valid

    def pack(self, values: Floats, block: Any) -> Floats:
        """Put `values` back into the form of the `block` that they came from."""
        result = np.array(block, values.dtype) if self.alpha else np.empty(block.shape, values.dtype)
        sites = self._sites(self._view(result))
        for site, part in zip(sites, np.split(values, len(sites)), strict=True):
            for target, colour in zip(site, part, strict=True):  # together, NumPy would copy three values at a time
                target[...] = colour[..., : site.shape[-2], : site.shape[-1]]
        return result


ANY_MOSAIC = 12
"""A multiple of any mosaic's period."""


def centred(side: int, most: int, period: int = 1) -> slice:
    """The middle of an axis, at most `most` long, from a multiple of `period`."""
    start = max(side - most, 0) // (2 * period) * period
    return slice(start, min(start + most, side))
