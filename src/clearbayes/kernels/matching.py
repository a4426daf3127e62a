"""Find the patches most like each reference patch.

References are 8x8 and lie on a grid of step 4, so each is four 4x4 cells and every cell's
distances serve up to four references. Candidates come in slabs of 4 rows by 16 columns of
shifts. Each of the 64 places in a slab keeps its two best candidates over all slabs, and those
128 finalists are sorted. That is exact unless three of the best share a place.
"""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import LANES, Pointer, address, fill16, load16, loader, maximum, minimum, store
from clearbayes.kernels.sorting import sort_entries, tag, tag_of

CELL = 4
SLAB_SHAPE = (4, 16)
FINALISTS = 128
_SLAB = 64
_SORTED_ROWS = FINALISTS // LANES
_WORST = 1e30
load_finalists = loader(_SORTED_ROWS, LANES)


@routine
def _cell_distances(cell: Pointer, stride: int, shifts: Pointer, count: int, out: Pointer) -> None:
    """Squared distances from one cell to each of its shifts."""
    for first in range(0, count, _SLAB):
        slab = cell + shifts[first]
        a = b = c = d = fill16(0)
        for x in range(CELL):
            source = slab + x
            r0, r1, r2 = load16(source, 0), load16(source + stride, 0), load16(source + 2 * stride, 0)
            for y in range(CELL):
                r3 = load16(source + (y + 3) * stride, 0)
                value = cell[y * stride + x]
                e0, e1, e2, e3 = r0 - value, r1 - value, r2 - value, r3 - value
                a, b, c, d = a + e0 * e0, b + e1 * e1, c + e2 * e2, d + e3 * e3
                r0, r1, r2 = r1, r2, r3
        target = out + first
        store(target, 0, a)
        store(target + 16, 0, b)
        store(target + 32, 0, c)
        store(target + 48, 0, d)


@routine
def _rank(left: Pointer, right: Pointer, penalties: Pointer, count: int, finalists: Pointer) -> None:
    """Sort the finalists of the patch made of two cells at `left` and two at `right`."""
    for place in range(0, _SLAB, 16):
        best = second = fill16(np.inf)
        for i in range(place, count, _SLAB):
            upper = load16(left + i, 0) + load16(right + i, 0)
            lower = load16(left + count + i, 0) + load16(right + count + i, 0)
            key = tag(minimum(upper + lower + load16(penalties + i, 0), _WORST), i)
            second = minimum(second, maximum(best, key))
            best = minimum(best, key)
        store(finalists + place, 0, best)
        store(finalists + _SLAB + place, 0, second)
    store(finalists, LANES, sort_entries(load_finalists(finalists, LANES)))


@routine
def _is_used(chosen: NDArray[np.bool_], row: int, column: int) -> bool:
    """Whether the last cell of the reference at this place belongs to any that is chosen."""
    for y in range(max(row, 0), min(row + 2, chosen.shape[0])):
        for x in range(max(column, 0), min(column + 2, chosen.shape[1])):
            if chosen[y, x]:
                return True
    return False


@kernel
def match_strip(
    guide: NDArray[np.float32],
    origin: int,
    chosen: NDArray[np.bool_],
    shifts: NDArray[np.int32],
    penalties: NDArray[np.float32],
    scratch: NDArray[np.float32],
    groups: NDArray[np.int32],
) -> None:
    """Write each chosen reference's group, nearest first, column by column.

    `origin` is the flat index in `guide` of the first reference's corner. `shifts` are flat
    offsets, slab after slab, and `penalties` are added to their distances. `scratch` holds the
    finalists and two columns of cells.
    """
    rows, columns = chosen.shape
    stride, count, size = guide.shape[-1], len(shifts), groups.shape[1]
    finalists, offsets, members = address(scratch), address(shifts), address(groups)
    left = finalists + FINALISTS
    right = left + (rows + 1) * count
    for column in range(-1, columns):
        left, right = right, left
        for row in range(-1, rows):
            cell = origin + CELL * ((row + 1) * stride + column + 1)
            if _is_used(chosen, row, column):
                _cell_distances(address(guide) + cell, stride, offsets, count, right + (row + 1) * count)
            if row >= 0 and column >= 0 and chosen[row, column]:
                _rank(left + row * count, right + row * count, address(penalties), count, finalists)
                corner = cell - CELL * (stride + 1)
                for rank in range(size):
                    key = finalists[rank % _SORTED_ROWS * LANES + rank // _SORTED_ROWS]
                    members[rank] = corner + offsets[tag_of(key)]
                members = members + size
