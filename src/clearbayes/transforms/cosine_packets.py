"""Cosines in smooth, overlapping windows of several sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import fft

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.transforms.base import Shape, check_counts
from clearbayes.transforms.cells import CELL, on_cells
from clearbayes.transforms.fourier import RingBasis
from clearbayes.transforms.wavelets import sparsity_cost


def _blocked(array: Floats, size: int) -> tuple[Floats, tuple[int, ...]]:
    """Each axis as (blocks, size), and the axes that run within a block."""
    return array.reshape([part for side in array.shape for part in (side // size, size)]), (
        *range(1, 2 * array.ndim, 2),
    )


def _enlarged(array: Any, factor: int) -> Any:
    return np.kron(array, np.ones((factor,) * array.ndim, array.dtype))


def _cosines(array: Floats, size: int) -> Floats:
    """The DCT-IV of each block, which is its own inverse."""
    blocks, axes = _blocked(array, size)
    return fft.dctn(blocks, 4, axes=axes, norm="ortho").reshape(array.shape)


@dataclass(frozen=True)
class CosinePackets(RingBasis):
    """Coifman and Meyer's orthonormal local cosines, for any number of axes.

    `best_basis` halves blocks where the image changes fast; until then all have the largest size.

    Parameters
    ----------
    rings : int
        Bands, each half an octave of frequency.
    smallest : int
        The least side of a block; windows overlap by this much.
    depth : int
        The largest side is ``smallest * 2**depth``.
    """

    rings: int = 8
    smallest: int = 8
    depth: int = 2
    sizes: Any = field(default=None, repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(self, smallest=(2, 1024), depth=(0, 10))

    @property
    def period(self) -> int:
        """The largest block's side."""
        return self.smallest * 2**self.depth

    @property
    def reach(self) -> int:
        """A side that resolves the lowest ring."""
        return 4 * self.period

    def _block_sizes(self, shape: Shape) -> Any:
        """The side of the block that each sample lies in."""
        if self.sizes is not None and self.sizes.shape != shape:
            raise InputError("this basis was chosen for an image of another shape; call best_basis on this one.")
        return np.full(shape, self.period) if self.sizes is None else self.sizes

    def _folded(self, array: Floats, size: int, sign: int) -> Floats:
        """Rotate the samples on either side of the edges that blocks of this size add, or undo that."""
        near, array = np.arange(self.smallest // 2), array.copy()
        angles = np.pi / 4 * (1 + np.sin(np.pi * (near + 0.5) / self.smallest))
        for axis, side in enumerate(array.shape):
            edges = np.arange(0, side, size) if size == self.period else np.arange(size, side, 2 * size)
            lines, after, before = np.moveaxis(array, axis, -1), edges[:, None] + near, edges[:, None] - 1 - near
            sine, cosine, right, left = np.sin(angles), sign * np.cos(angles), lines[..., after], lines[..., before]
            lines[..., after], lines[..., before] = sine * right + cosine * left, sine * left - cosine * right
        return array

    @property
    def _sides(self) -> list[int]:
        return [self.period >> level for level in range(self.depth + 1)]

    def _by_size(self, shape: Shape, make: Callable[[int], Any]) -> Any:
        sizes = self._block_sizes(shape)
        return sum(np.where(sizes == size, make(size), 0) for size in self._sides if size in sizes)

    def _rings(self, shape: Shape) -> Any:
        return self._by_size(
            shape, lambda size: self._rings_at([np.arange(side) % size / (2 * size) for side in shape])
        )

    def best_basis(self, image: Any, sigma: float = 1.0) -> Self:
        """The blocks that minimise ``sum(min(c**2, 2 log(n) sigma**2))``; they serve images of this shape."""
        folded, costs = self.extended(image), {}
        for size in self._sides:
            folded = self._folded(folded, size, 1)
            blocks, axes = _blocked(sparsity_cost(_cosines(folded, size), sigma, folded.size), size)
            costs[size] = blocks.sum(axes)
        sizes, least = np.full(folded.shape, self.smallest), costs[self.smallest]
        for size in self._sides[-2::-1]:
            blocks, axes = _blocked(least, 2)
            sizes[_enlarged(costs[size] <= blocks.sum(axes), size)] = size
            least = np.minimum(costs[size], blocks.sum(axes))
        return replace(self, sizes=sizes)

    def forward(self, extended: Floats) -> list[Any]:
        """Each band's coefficients."""
        sizes = self._block_sizes(extended.shape)
        for size in self._sides:
            extended = np.where(sizes <= size, self._folded(extended, size, 1), extended)
        return self._gathered(self._by_size(extended.shape, lambda size: _cosines(extended, size)))

    def backward(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The sum of the atoms, weighted by their coefficients."""
        sizes, array = self._block_sizes(shape), self._scattered(values, shape)
        folded = self._by_size(shape, lambda size: _cosines(array, size))
        for size in reversed(self._sides):
            folded = np.where(sizes <= size, self._folded(folded, size, -1), folded)
        return folded

    def spread(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The mean value in each block."""
        array = self._scattered(values, self.extended_shape(shape))

        def means(size: int) -> Floats:
            blocks, axes = _blocked(array, size)
            return _enlarged(blocks.mean(axes), size)

        cells = on_cells(self._by_size(array.shape, means), (1,) * len(shape))
        return cells[*(slice(-(-side // CELL)) for side in shape)]
