"""Cutting the views of a series into overlapping blocks, and blending estimates of those."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.noise.field import NoiseField

SIDE = 16
_TAPER = np.sin(np.pi * (np.arange(SIDE) + 0.5) / SIDE) ** 2  # copies that lie half a side apart add up to 1
WINDOW = np.outer(_TAPER, _TAPER).astype(np.float32).ravel()
"""The weight of each of a block's pixels in the blend."""
LINES = (np.cos(np.pi * np.outer(np.arange(SIDE) + 0.5, np.arange(SIDE)) / SIDE) * (2 / SIDE) ** 0.5).astype(np.float32)
"""The orthonormal cosines along one side, one per column."""
LINES[:, 0] /= 2**0.5


@dataclass(frozen=True)
class Grid:
    """Blocks that cover planes of these `sides` without overlap, starting `offsets` before the corner."""

    sides: tuple[int, ...]
    offsets: tuple[int, ...]

    @cached_property
    def _counts(self) -> list[int]:
        return [-(-(side + offset) // SIDE) for side, offset in zip(self.sides, self.offsets, strict=True)]

    def _inner(self, planes: Floats) -> Floats:
        (top, left), (height, width) = self.offsets, self.sides
        return planes[..., top : top + height, left : left + width]

    def split(self, cube: Floats) -> Floats:
        """From (colours, views, rows, columns) to (blocks, views, colours * pixels), with zeros past the border."""
        (colours, views), (down, across) = cube.shape[:2], self._counts
        padded = np.zeros((colours, views, down * SIDE, across * SIDE), np.float32)
        self._inner(padded)[...] = cube
        blocks = padded.reshape(colours, views, down, SIDE, across, SIDE).transpose(2, 4, 1, 0, 3, 5)
        return blocks.reshape(down * across, views, -1)

    def join(self, blocks: Floats) -> Floats:
        """The inverse of `split`."""
        (down, across), views = self._counts, blocks.shape[1]
        cube = blocks.reshape(down, across, views, -1, SIDE, SIDE).transpose(3, 2, 0, 4, 1, 5)
        return self._inner(cube.reshape(-1, views, down * SIDE, across * SIDE))


def blended(shape: tuple[int, ...], estimate: Callable[[Grid], Floats | None]) -> Floats:
    """The sum over four staggered grids of ``estimate(grid)``: blocks times `WINDOW`, or None for zeros."""

    def on_grid(grid: Grid) -> Floats | float:
        return 0.0 if (blocks := estimate(grid)) is None else grid.join(blocks)

    total, grids = np.zeros(shape, np.float32), [Grid(shape[2:], at) for at in product((0, SIDE // 2), repeat=2)]
    for pair in (grids[:2], grids[2:]):  # two at a time bounds the memory
        parts = thread_map(on_grid, pair)
        while parts:
            total += parts.pop()
    return total


def noise_along(patterns: Floats, noise: NoiseField) -> Floats:
    """The variance of a block's noise times each pattern, for patterns (..., pixels)."""
    if noise.correlation is None:
        return np.sum(patterns * patterns, axis=-1)
    covariance = noise.covariance(*np.divmod(np.arange(SIDE**2), SIDE)) + 1e-3 * np.eye(SIDE**2)
    return np.maximum(np.sum(patterns @ covariance.astype(np.float32) * patterns, axis=-1), 0)
