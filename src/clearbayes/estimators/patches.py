"""What the published non-local methods share: reference patches, their search windows, and aggregation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.kernels.windows import BLOCK, window_distances

Places = NDArray[np.intp]
"""Flat indices into one plane from `PatchGrid.padded`."""

_BATCH = 128  # references whose windows stay in the cache together
_TASK = 16 * _BATCH  # references that a thread takes at a time


@dataclass(frozen=True)
class PatchGrid:
    """Square patches in an image of `shape`, with references `step` apart. A patch is placed by its first pixel.

    Each reference has a search window of `window` patches on a side, which slides inwards at the border.
    Patches and windows shrink to fit a small image.
    """

    shape: tuple[int, ...]
    patch_size: int
    window: int
    step: int = 1

    @cached_property
    def pixels(self) -> NDArray[np.intp]:
        """The rows and the columns of a patch's pixels."""
        return np.indices(np.minimum(self.patch_size, self.shape).tolist()).reshape(2, -1)

    @cached_property
    def _patches(self) -> NDArray[np.intp]:
        """How many there are along each axis."""
        return self.shape - self.pixels[:, -1]

    @cached_property
    def _sides(self) -> NDArray[np.intp]:
        return np.minimum(self.window, self._patches)

    @property
    def stride(self) -> int:
        """From one padded row to the next."""
        return self.shape[1] + BLOCK

    @cached_property
    def offsets(self) -> Places:
        """From a patch's place to its pixels."""
        return (self.stride, 1) @ self.pixels

    @cached_property
    def shifts(self) -> Places:
        """From a window's corner to the patch of each of its `distances`."""
        rows, columns = (np.arange(side + -side % BLOCK) for side in self._sides)
        return np.add.outer(rows * self.stride, columns)

    def padded(self, image: Floats, dtype: type = np.float32) -> Floats:
        """Planes with the margin that the kernels read."""
        return np.pad(np.asarray(image, dtype), [(0, 0)] * (image.ndim - 2) + [(0, BLOCK)] * 2)

    def corners(self, references: Places) -> Places:
        """Where each reference's window starts."""
        places = np.transpose(np.divmod(references, self.stride))
        return np.clip(places - self._sides // 2, 0, self._patches - self._sides) @ (self.stride, 1)

    def distances(self, guide: Floats, references: Places) -> Floats:
        """The sum of squared differences from each reference to the other patches of its window.

        `guide` is `padded`, as (colours, rows, columns). The result is (references, *shifts.shape); it is infinite
        past the window and at the reference itself.
        """
        corners, found = self.corners(references), np.empty((len(references), *self.shifts.shape), np.float32)
        offsets = np.add.outer(np.arange(len(guide)) * guide[0].size, self.offsets).ravel()
        window_distances(guide, references, corners, offsets, found)
        found[:, self._sides[0] :] = found[:, :, self._sides[1] :] = np.inf
        found[np.arange(len(found)), *np.divmod(references - corners, self.stride)] = np.inf
        return found

    def groups(self, guide: Floats, references: Places, size: int) -> Places:
        """The places of each reference and of the patches nearest to it, as (references, at most `size`)."""
        others = min(size, self._sides.prod()) - 1
        nearest = np.argpartition(self.distances(guide, references).reshape(len(references), -1), others)[:, :others]
        return np.column_stack([references, self.corners(references)[:, None] + self.shifts.ravel()[nearest]])

    def aggregate(self, estimate: Callable[[Places], tuple[Places, Floats]]) -> Floats:
        """The plain mean of all estimates of each pixel, as (colours, rows, columns); 0 where there is none.

        ``estimate(references)`` gives the places of some pixels, and their values with the colours on a first axis.
        """
        rows, columns = (np.unique([*range(0, count, self.step), count - 1]) for count in self._patches)
        references = np.add.outer(rows * self.stride, columns).ravel()

        def summed(task: Places) -> tuple[int, Floats]:
            batches = [estimate(task[start : start + _BATCH]) for start in range(0, len(task), _BATCH)]
            places = np.concatenate([places for places, _ in batches], axis=None)
            colours = np.concatenate([values.reshape(len(values), -1) for _, values in batches], axis=1)
            places -= (first := places.min())
            return first, np.array([np.bincount(places, weights) for weights in (*colours, None)])

        parts = thread_map(summed, np.split(references, range(_TASK, len(references), _TASK)))
        totals = np.zeros((len(parts[0][1]), self.shape[0] * self.stride))
        for first, sums in parts:  # in a fixed order, so that the result does not depend on threads
            totals[:, first : first + sums.shape[1]] += sums
        return (totals[:-1] / np.maximum(totals[-1], 1)).reshape(-1, self.shape[0], self.stride)[..., : self.shape[1]]
