"""A coefficient together with those around it and its parent."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.transforms.base import Coefficients, Shape, Transform, check_counts

Members = tuple[tuple[int, Shape], ...]
"""For each member, its plane and its offset. The planes are the band's real parts, then its parent's."""
_SPARE = 128  # positions that a kernel may read past the end


def real_parts(values: Any) -> list[Floats]:
    """A band's real coefficients: itself, or its real and imaginary parts."""
    return [values.real, values.imag] if np.iscomplexobj(values) else [values]


def _taken(values: Any, places: list[Any]) -> Any:
    """The values at these places along each axis, which wraps around."""
    for axis, line in enumerate(places):
        is_start = np.array_equal(line := line % values.shape[axis], np.arange(len(line)))  # then a view will do
        values = values[*(slice(None),) * axis, : len(line)] if is_start else values.take(line, axis)
    return values


def _parents(transform: Transform, coefficients: Coefficients, index: int, places: list[Any]) -> Any:
    """The nearest parent of the coefficients at these places."""
    bands: Any = transform.bands(len(coefficients.shape))
    parts = zip(places, bands[index].steps, bands[parent := bands[index].parent].steps, strict=True)
    return _taken(
        coefficients.values[parent], [(line + wide // step // 2) * step // wide for line, step, wide in parts]
    )


@dataclass(frozen=True, eq=False)
class Gathered:
    """A band in one run of memory, where member j of position i is ``values[i + offsets[j]]``.

    The first `parts` members are the coefficient itself. Positions fill the shape `layout`, which is the
    band's `grid` with longer rows: their ends hold the neighbours from across the periodic border.
    """

    values: Floats
    offsets: Any
    parts: int
    grid: Shape
    layout: Shape

    def on_grid(self, run: Floats) -> Floats:
        """A view of the band's own positions in a run that has one value for each position."""
        return run[: math.prod(self.layout)].reshape(self.layout)[*map(slice, self.grid)]

    @property
    def centres(self) -> list[Floats]:
        """The band's real parts."""
        return [self.on_grid(self.values[start:]) for start in self.offsets[: self.parts]]


@dataclass(frozen=True)
class Neighbourhood:
    """Which coefficients are modelled together.

    Parameters
    ----------
    reach : int
        Along how many axes a neighbour may be one step away: 0 for none, 1 for a cross, 2 for a 3x3 square.
    parent : bool
        Include the coefficient at the same place on the next coarser level.
    """

    reach: int = 2
    parent: bool = True

    def __post_init__(self) -> None:
        check_counts(self, reach=(0, 3))

    @lru_cache(maxsize=4096)  # noqa: B019 - all of it is a few numbers
    def members(self, transform: Transform, index: int, ndim: int) -> Members:
        """The members for one band of a transform, the centre first."""
        bands = transform.bands(ndim)
        band, parts = bands[index], 1 + bands[index].is_complex
        moves = product((0, -band.spacing, band.spacing) if band.steps else (0,), repeat=ndim)
        in_band = [(part, move) for move in moves if np.count_nonzero(move) <= self.reach for part in range(parts)]
        above = 1 + bands[band.parent].is_complex if self.parent and band.parent is not None else 0
        return (*in_band, *((parts + part, (0,) * ndim) for part in range(above)))

    def gather(self, transform: Transform, coefficients: Coefficients, index: int, *, padded: bool = False) -> Gathered:
        """Lay out one band, with its parent repeated on the same grid. If `padded`, kernels may overrun it."""
        ndim, array = len(coefficients.shape), coefficients.values[index]
        bands: Any = transform.bands(ndim)
        band, members, planes, grid = bands[index], self.members(transform, index, ndim), real_parts(array), array.shape
        if len(members) == 1 and not padded:
            return Gathered(array.ravel(), np.zeros(1, np.intp), 1, grid, grid)
        if self.parent and band.parent is not None:
            planes += real_parts(_parents(transform, coefficients, index, [np.arange(side) for side in grid]))
        moves = np.array([move[: len(grid)] for _, move in members])
        rim = abs(moves).max(axis=0)
        shape = tuple((grid + 2 * rim).tolist())
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        values = np.zeros((len(planes), math.prod(shape) + 2 * rim @ strides + _SPARE), planes[0].dtype)
        for row, plane in zip(values, planes, strict=True):
            row[: math.prod(shape)] = np.pad(plane, np.transpose([rim, rim]), "wrap").ravel()
        offsets = (rim + moves) @ strides + [plane * values.shape[1] for plane, _ in members]
        return Gathered(values.ravel(), offsets, 1 + band.is_complex, grid, (grid[0], *shape[1:]))

    def vectors(self, transform: Transform, coefficients: Coefficients, index: int, most: int = 2**62) -> Floats:
        """About `most` neighbourhoods at most, from all over the image, as (samples, members)."""
        ndim, array = len(coefficients.shape), coefficients.values[index]
        band, members = transform.bands(ndim)[index], self.members(transform, index, ndim)
        if band.steps is None:
            return array[:: array.size // most + 1, None]
        lines, *rest = inner = [-(-side // step) for side, step in zip(coefficients.shape, band.steps, strict=True)]
        stride = -(-math.prod(inner) // most)  # whole rows are sampled, since they are fast to copy
        places, found = [np.arange(min(stride, lines) // 2, lines, stride), *map(np.arange, rest)], []
        for move in dict.fromkeys(move for _, move in members):
            found += real_parts(_taken(array, [line + by for line, by in zip(places, move, strict=True)]))
        if len(found) < len(members):
            found += real_parts(_parents(transform, coefficients, index, places))
        return np.array(found).reshape(len(found), -1).T
