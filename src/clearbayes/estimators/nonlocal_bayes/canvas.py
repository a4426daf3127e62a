"""The padded float32 layout in which the kernels work."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.kernels.aggregation import CHUNK, subtract_noise

Sheet = NDArray[np.float32]
"""One channel on a canvas: planes, rows and columns."""

MIRROR = 8
"""Pixels mirrored around the image."""
_MARGIN = 32  # holds the shifts of a search, which stay under 24
_STRIP = 60  # more than a window and a patch, so that strips two apart never write to the same pixel
_SLAB = 6  # planes; a search reaches three each way, so slabs two apart never write to the same plane
LEAST_SIDE = 20  # enough patches for the largest group


def aligned_zeros(*shape: int) -> NDArray[np.float32]:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    raw = np.zeros(size + 16, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][:size].reshape(shape)


def _even_parts(length: int, least: float) -> list[slice]:
    """One part, or an even number of like ones."""
    count = max(int(length / least) // 2 * 2, 1)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


@dataclass(frozen=True, eq=False)
class Block:
    """One thread's share of a canvas. Blocks of the same `turn` never write to the same pixel."""

    planes: range
    rows: slice
    turn: tuple[int, int]


@dataclass(frozen=True)
class Canvas:
    """Room for an image of `shape` (planes, rows, columns) and all that kernels touch around it."""

    shape: tuple[int, ...]

    @cached_property
    def height(self) -> int:
        """Rows that are filtered: the image's, mirrored up to a workable size."""
        return max(self.shape[1], LEAST_SIDE)

    @cached_property
    def width(self) -> int:
        """Columns that are filtered."""
        return max(self.shape[2], LEAST_SIDE)

    @cached_property
    def stride(self) -> int:
        """Floats from one row to the next: an odd number of cache lines, against cache conflicts."""
        return (-(-(self.width + _MARGIN + CHUNK) // 16) | 1) * 16

    @property
    def plane_stride(self) -> int:
        """Floats from one plane to the next."""
        return (self.height + 2 * _MARGIN) * self.stride

    def index(self, plane: int, row: int, column: int) -> int:
        """The flat index of a pixel; rows and columns may be negative."""
        return plane * self.plane_stride + (row + _MARGIN) * self.stride + column + _MARGIN

    def blank(self) -> Sheet:
        """A sheet of zeros."""
        return aligned_zeros(self.shape[0], self.height + 2 * _MARGIN, self.stride)

    def region(self, sheet: Sheet, before: int = 0, after: int = 0) -> Sheet:
        """A view of the filtered region, widened on each side."""
        rows, columns = (slice(_MARGIN - before, _MARGIN + side + after) for side in (self.height, self.width))
        return sheet[:, rows, columns]

    def crop(self, sheet: Sheet) -> Sheet:
        """A view of the image."""
        return self.region(sheet)[:, : self.shape[1], : self.shape[2]]

    def place(self, image: Floats) -> Sheet:
        """A new sheet that holds `image`."""
        if image.shape[1:] != (self.height, self.width):
            missing = (0, 0), (0, self.height - image.shape[1]), (0, self.width - image.shape[2])
            image = np.pad(image, missing, "symmetric")
        sheet = self.blank()
        self.region(sheet)[...] = image
        return self._mirror(sheet)

    def _mirror(self, sheet: Sheet) -> Sheet:
        view = self.region(sheet, MIRROR, MIRROR)
        for side in (view, view.swapaxes(1, 2)):
            side[:, :MIRROR] = side[:, 2 * MIRROR - 1 : MIRROR - 1 : -1]
            side[:, -MIRROR:] = side[:, -MIRROR - 1 : -2 * MIRROR - 1 : -1]
        return sheet

    def blocks(self, rows: int, step: int = 1) -> list[Block]:
        """Cut the planes, and their `rows` rows of patches that lie `step` pixels apart, into like blocks."""
        slabs, strips = _even_parts(self.shape[0], _SLAB), _even_parts(rows, _STRIP / step)
        return [
            Block(range(slab.start, slab.stop), strip, (deep % 2, down % 2))
            for (deep, slab), (down, strip) in product(enumerate(slabs), enumerate(strips))
        ]

    @staticmethod
    def accumulate(add: Callable[[Block], None], blocks: Collection[Block]) -> None:
        """Call `add` for every block, one turn after another, so that sums do not depend on threads."""
        for turn in sorted({block.turn for block in blocks}):
            thread_map(add, [block for block in blocks if block.turn == turn])

    def blend(self, start: Sheet, end: Sheet, share: float) -> Sheet:
        """``start + share * (end - start)``, as a new sheet."""
        result = np.empty_like(start)

        def mix(rows: slice) -> None:
            part = np.subtract(end[:, rows], start[:, rows], out=result[:, rows])
            part *= share
            part += start[:, rows]

        thread_map(mix, _even_parts(start.shape[1], _STRIP))
        return result

    def subtract(
        self, noisy: Sheet, pilot: Sheet, sums: Sheet, weights: Sheet, window: NDArray[np.float32], share: float
    ) -> Sheet:
        """Move the pilot by `share` of the way to `noisy` less its aggregated noise; reuses `sums`."""
        rows, columns = np.nonzero(window)
        offsets, factors = (rows * self.stride + columns).astype(np.int32), window[rows, columns]

        def finish(block: Block) -> None:
            for plane in block.planes:
                area = self.index(plane, block.rows.start, 0), block.rows.stop - block.rows.start, self.width
                subtract_noise(noisy, pilot, sums, weights, *area, offsets, factors, np.float32(share), sums)

        thread_map(finish, self.blocks(self.height))
        return self._mirror(sums)
