"""Where to look for similar patches, and the groups that are found."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import halve, smooth
from clearbayes.core.threads import thread_map
from clearbayes.estimators.nonlocal_bayes.canvas import LEAST_SIDE, Block, Canvas, Sheet, aligned_zeros
from clearbayes.kernels.matching import CELL, FINALISTS, SLAB_SHAPE, match_strip

Groups = dict[Block, NDArray[np.int32]]
"""For each block, one row of flat patch corners per group: the reference, then nearest first."""

_OUTSIDE = 3e14  # the value past the border: far from any data, yet 64 squares of it fit float32
_NEAR = 2  # how many cells from a wanted pixel references are still used; more add nothing measurable
_OVERHANG = 2  # references reach past the border, so that their centres cover it
# Each place in a slab keeps two finalists. Without a stagger, all patches along a vertical edge would share four.
_STAGGER = (0, 1, -1, 2, -2, 3, -3)
_NEIGHBOUR_WINDOW = (1,) * 4


@dataclass(frozen=True)
class Search:
    """A search for the 8x8 patches nearest to references on a grid of step 4.

    Parameters
    ----------
    widths : tuple of int
        The window, top to bottom: how many slabs of 16 columns each band of 4 rows has.
    size : int
        Patches kept for each reference.
    skip, phase : int
        One reference in `skip` is used, along diagonals that `phase` selects.
    pull : float
        Added to the squared distance per pixel of shift, in units of the noise variance.
    planes : int
        This many planes on each side are searched too.
    """

    widths: tuple[int, ...]
    size: int
    skip: int = 2
    phase: int = 0
    pull: float = 0.0
    planes: int = 0


@lru_cache(maxsize=64)
def _window(widths: tuple[int, ...]) -> NDArray[np.int64]:
    """The (row, column) shifts of a window, slab after slab."""
    rows, columns = SLAB_SHAPE
    corners = [
        (
            rows * band - rows * len(widths) // 2,
            columns * slab - columns * count // 2 + _STAGGER[(band - len(widths) // 2) % 7],
        )
        for band, count in enumerate(widths)
        for slab in range(count)
    ]
    return (np.array(corners)[:, None] + np.argwhere(np.ones(SLAB_SHAPE))).reshape(-1, 2)


@lru_cache(maxsize=64)
def _candidates(canvas: Canvas, search: Search, planes: range) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Flat shifts into these relative `planes`, and their penalties. The reference has none, so it ranks first."""
    windows = {0: _window(search.widths)}
    for step in planes:
        # Each plane's window is offset, so that a still scene's exact matches fall on different places in a slab.
        windows.setdefault(step, _window(_NEIGHBOUR_WINDOW) + np.array([0, step]))
    shifts = np.concatenate(
        [window @ (canvas.stride, 1) + step * canvas.plane_stride for step, window in windows.items()]
    )
    penalties = aligned_zeros(len(shifts))
    penalties[:] = 1e-3 + (shifts != 0) + search.pull * np.hypot(*np.concatenate([*windows.values()]).T)
    return shifts.astype(np.int32), penalties


def references_near(wanted: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each plane, which references have groups that may cover the `wanted` pixels."""
    cells = halve(halve(np.pad(wanted, ((0, 0), (0, LEAST_SIDE), (0, LEAST_SIDE)))))
    for _ in range(_NEAR):
        cells = smooth(cells)
    return cells > 0


def find_groups(canvas: Canvas, guide: Sheet, search: Search, within: NDArray[np.bool_] | None = None) -> Groups:
    """Group patches around each reference, or those `within` a map of them, by their distances in `guide`."""
    rows, columns = (-(-(side + 2 * _OVERHANG) // CELL) - 1 for side in (canvas.height, canvas.width))
    fenced = np.full_like(guide, _OUTSIDE)
    inside = np.s_[:, : CELL * (rows + 1), : CELL * (columns + 1)]
    canvas.region(fenced, _OVERHANG, 2 * CELL)[inside] = canvas.region(guide, _OVERHANG, 2 * CELL)[inside]
    diagonals = np.add.outer(np.arange(rows) * max(search.skip // 2, 1), np.arange(columns))

    border = np.zeros((rows, columns), bool)  # patches reach it from one side only, so it needs more references
    border[[0, -1], ::2] = border[::2, [0, -1]] = True

    def match(block: Block) -> NDArray[np.int32]:
        found, strip = [], block.rows
        for plane in block.planes:
            chosen = (diagonals[strip] + plane * bool(search.planes)) % search.skip == search.phase
            chosen |= border[strip]
            if within is not None:
                chosen &= within[plane, strip, :columns]
            reach = range(max(-search.planes, -plane), min(search.planes + 1, canvas.shape[0] - plane))
            shifts, penalties = _candidates(canvas, search, reach)
            scratch = aligned_zeros(FINALISTS + 2 * (len(chosen) + 1) * len(shifts))
            found.append(np.empty((np.count_nonzero(chosen), search.size), np.int32))
            origin = canvas.index(plane, CELL * strip.start - _OVERHANG, -_OVERHANG)
            match_strip(fenced, origin, chosen, shifts, penalties, scratch, found[-1])
        return np.concatenate(found)

    blocks = canvas.blocks(rows, CELL)
    return dict(zip(blocks, thread_map(match, blocks), strict=True))
