"""Cutting an array into overlapping tiles, and results that are computed tile by tile."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from clearbayes.core import progress
from clearbayes.core.layout import Index, Layout
from clearbayes.core.threads import thread_map, usable_cores, using_workers

TILE_SAMPLES = 1_500_000
"""About this many values make a tile. The grid never depends on the number of workers."""
_TILE_PLANES = 20
_SERIES_TILES = 5  # a series' tile holds this many times more values, as its prior needs many views at once
_LEAST_SIDE = 64  # kernels pad every plane, so a smaller one takes about as much memory as this
_THREADS_PER_TILE = 4  # the work inside a tile is threaded too, so memory need not grow with every core


@dataclass(frozen=True)
class Tile:
    """The part that is kept (`core`) and the larger part that is read (`outer`)."""

    core: Index
    outer: Index

    zooms: tuple[int, ...] | None = None

    @property
    def inner(self) -> Index:
        """The core's place in the result for the outer part."""
        parts = zip(self.core, self.outer, self.zooms or (1,) * len(self.core), strict=True)
        return tuple(
            slice(core.start - outer.start * zoom, core.stop - outer.start * zoom) for core, outer, zoom in parts
        )

    @property
    def result_box(self) -> Index:
        """The outer part's place in the whole result."""
        parts = zip(self.outer, self.zooms or (1,) * len(self.outer), strict=True)
        return tuple(slice(outer.start * zoom, outer.stop * zoom) for outer, zoom in parts)

    def zoomed(self, zooms: tuple[int, ...]) -> "Tile":
        """The same tile for a result that is so many times larger along each axis."""
        return Tile(
            tuple(slice(part.start * zoom, part.stop * zoom) for part, zoom in zip(self.core, zooms, strict=True)),
            self.outer,
            zooms,
        )


def cut(length: int, most: int, halo: int, alignment: int) -> list[tuple[slice, slice]]:
    """Like cores and their outer parts, which start on multiples of `alignment`."""
    count = math.ceil((length - 2 * halo) / max(most, alignment, 2 * halo))
    starts = (round((length - 2 * halo) * i / count / alignment) * alignment for i in range(1, count))
    edges = sorted({0, length, *(start + halo for start in starts if 0 < start < length - halo)})
    return [(slice(a, b), slice(max(a - halo, 0), min(b + halo, length))) for a, b in pairwise(edges)]


def plan_tiles(
    layout: Layout, halo: tuple[int, int] | None, alignment: tuple[int, int], shrink: int = 1, views: int = 0
) -> list[Tile]:
    """Cover an array with tiles. `halo` and `alignment` are (planes, pixels); `shrink` divides their area.

    With no `halo`, each of the layout's units is one tile. A series' tiles have up to `views` planes.
    """
    if halo is None:
        return [Tile(unit, unit) for unit in layout.units()]
    planes, rows, columns = layout.extent
    # Colours share their groups and take turns with the working memory.
    area = TILE_SAMPLES * 3 // (2 + layout.colours) * math.prod(layout.mosaic) // shrink
    depth = min(planes, max(_TILE_PLANES, area // (max(rows, _LEAST_SIDE) * max(columns, _LEAST_SIDE))))
    area = area * min(depth, 2) // depth  # a volume's tiles are larger, as they have more halo
    if views:
        depth = min(planes, views)
        area = TILE_SAMPLES * _SERIES_TILES * math.prod(layout.mosaic) // (depth * layout.colours)
    height = min(rows, max(math.isqrt(area), area // columns, 1))
    cuts = [cut(planes, depth, halo[0], alignment[0])]
    for length, most, period in zip((rows, columns), (height, area // height), layout.mosaic, strict=True):
        cuts.append(cut(length, most, halo[1] * period, alignment[1] * period))
    return [
        Tile(layout.within(unit, cores), layout.within(unit, outers))
        for unit in layout.units()
        for cores, outers in (zip(*parts, strict=True) for parts in product(*cuts))
    ]


@dataclass(frozen=True, eq=False)
class TiledArray:
    """An array that is computed when it is stored or converted, in bounded memory.

    A tile's value is ``process(tile, *blocks)``, given the outer part of each of `inputs`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    tiles: Sequence[Tile]
    process: Callable[..., NDArray[Any]]
    inputs: tuple[Any, ...]
    workers: int | None = None
    record: Callable[..., NDArray[Any]] | None = None
    """For one field of a structured array, the `process` that gives all fields."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def chunks(self) -> tuple[int, ...]:
        """The first tile's shape. Arrays that have this are read a part at a time."""
        return tuple(part.stop - part.start for part in self.tiles[0].core)

    def _blocks(self, tile: Tile) -> Iterator[Any]:
        return (None if array is None else array[tile.outer] for array in self.inputs)

    def __getitem__(self, key: str | Index) -> Any:
        """One field of a structured array, still lazy; or the values in a box, from its tiles alone."""
        if isinstance(key, str):
            whole = self.process
            return replace(self, dtype=self.dtype[key], process=lambda *parts: whole(*parts)[key], record=whole)
        box = [slice(*part.indices(side)[:2]) for part, side in zip(key, self.shape, strict=True)]
        result = np.empty([part.stop - part.start for part in box], self.dtype)

        def shared(tile: Tile, corner: Sequence[slice]) -> Index:
            parts = zip(tile.core, box, corner, strict=True)
            return tuple(slice(max(a.start, b.start) - at.start, min(a.stop, b.stop) - at.start) for a, b, at in parts)

        def run(tile: Tile) -> None:
            if all(part.start < part.stop for part in shared(tile, box)):
                result[shared(tile, box)] = self.process(tile, *self._blocks(tile))[shared(tile, tile.core)]

        self._each(run)
        return result

    def _each(self, run: Callable[[Tile], None]) -> None:
        share = _THREADS_PER_TILE * max(math.prod(self.chunks) // (2 * TILE_SAMPLES), 1)  # a larger tile gets more
        with using_workers(self.workers, math.prod(self.shape)):
            thread_map(run, self.tiles, at_once=max(2, (self.workers or usable_cores()) // share))

    def store(self, target: Any) -> None:
        """Assign every tile to ``target[index]``, from a pool of threads."""
        advance = progress.counter(len(self.tiles))

        def run(tile: Tile) -> None:
            target[tile.core] = self.process(tile, *self._blocks(tile))
            advance()

        self._each(run)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        result = np.empty(self.shape, dtype or self.dtype)
        self.store(result)
        return result

    def to_dask(self) -> Any:
        """The same array in Dask, one task per tile."""
        import dask
        import dask.array

        edges = [sorted({tile.core[axis].start for tile in self.tiles}) for axis in range(self.ndim)]
        grid = np.empty([len(starts) for starts in edges], object)
        process = dask.delayed(self.process, name=f"tile-{uuid4().hex}")
        for tile in self.tiles:
            place = tuple(starts.index(part.start) for starts, part in zip(edges, tile.core, strict=True))
            shape = tuple(part.stop - part.start for part in tile.core)
            grid[place] = dask.array.from_delayed(process(tile, *self._blocks(tile)), shape, self.dtype)
        return dask.array.block(grid.tolist())
