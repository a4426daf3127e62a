"""A small U-Net (Ronneberger and others, 2015) that corrects an estimate, in up to three colours at once.

It works on cells of 2, 4 and 8 pixels, with two residual blocks on each scale. It gives a bounded value to add to
each pixel, a gain on what the estimate removed from the data, and the variance of the error that is left.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.learned.corrected import MOST_LOG_VARIANCE
from clearbayes.estimators.learned.evidence import Evidence
from clearbayes.estimators.learned.weights import convolution_of, rescaling_of, stored
from clearbayes.estimators.nonlocal_bayes.canvas import aligned_zeros
from clearbayes.kernels.cells import COLOURS, read_cells, write_cells
from clearbayes.kernels.convolution import SCRATCH_CELLS, TILE, change_scale, convolve

Chosen = slice | list[int]
"""An index of some components."""
_BAND = 32  # rows of cells that a thread takes at a time
_OVERRUN = 16  # cells that a kernel may touch past the last column
_NO_FLOOR, _ZERO = np.float32(-np.inf), np.float32(0)


class _Scale:
    """Two grids of cells, each with zeros around it: the `state`, and a `spare` one."""

    def __init__(self, rows: int, columns: int, grids: Floats) -> None:
        self.rows, self.columns, self.channels = rows, columns, grids.shape[-1]
        self.state, self.spare = grids

    @classmethod
    def pyramid(cls, height: int, width: int, channels: list[int]) -> list["_Scale"]:
        """From the finest. To save memory, the coarser scales lie in each one's spare grid, which rests meanwhile."""
        sides = [(height >> depth, width >> depth) for depth in range(1, len(channels) + 1)]
        # An odd length keeps a column's cells out of each other's cache sets.
        shapes = [
            (2, rows + TILE + 2, (columns + _OVERRUN + 2) | 1, count)
            for (rows, columns), count in zip(sides, channels, strict=True)
        ]
        sizes = np.prod(shapes, axis=1)
        starts = np.cumsum(sizes // 2) - sizes // 2
        memory = aligned_zeros(int(np.max(starts + sizes)))
        parts = zip(sides, starts, sizes, shapes, strict=True)
        return [cls(*side, memory[start : start + size].reshape(shape)) for side, start, size, shape in parts]

    def clear_around(self, grid: Floats) -> None:
        """Restore the zeros that another scale has overwritten."""
        grid[0] = grid[self.rows + 1 :] = grid[:, 0] = grid[:, self.columns + 1 :] = 0

    def origin(self, row: int) -> int:
        """The flat index of a row's first cell."""
        return ((row + 1) * self.state.shape[1] + 1) * self.channels

    def inside(self, grid: Floats) -> Floats:
        """A view without the zeros."""
        return grid[1 : self.rows + 1, 1 : self.columns + 1]

    def in_bands(self, work: Callable[[int, int], None]) -> None:
        """Call ``work(top, rows)`` for all rows, on threads."""
        thread_map(lambda top: work(top, min(_BAND, self.rows - top)), range(0, self.rows, _BAND))

    def convolve(
        self, layer: tuple[Floats, Floats], source: Floats, out: Floats, floor: np.float32, *, residual: bool = False
    ) -> None:
        """From one grid into the other."""

        def band(top: int, rows: int) -> None:
            scratch = aligned_zeros(SCRATCH_CELLS * self.channels)
            convolve(source, self.origin(top), rows, self.columns, 1, *layer, residual, floor, scratch, out)

        self.in_bands(band)
        out[self.rows + 1 :] = 0

    def exchange(self, fine: "_Scale", weights: Floats, *, upward: bool) -> None:
        """Add a function of the state on the next finer scale to this one's or, if `upward`, the other way round."""
        self.in_bands(
            lambda top, rows: change_scale(
                fine.state, fine.origin(2 * top), self.state, self.origin(top), rows, self.columns, weights, upward
            )
        )
        self.state[:, self.columns + 1 :] = fine.state[:, fine.columns + 1 :] = 0


@dataclass(frozen=True)
class UNet:
    """The network whose weights are in the file of this `name`."""

    name: str

    def _block(self, name: str, scale: _Scale) -> None:
        first, second = (convolution_of(self.name, f"{name}.{part}") for part in ("first", "second"))
        scale.clear_around(scale.spare)
        scale.convolve(first, scale.state, scale.spare, _ZERO)
        scale.convolve(second, scale.spare, scale.state, _NO_FLOOR, residual=True)

    def _last_state(self, evidence: Evidence) -> _Scale:
        weights, (_, height, width) = stored(self.name), evidence.removed.shape
        biases = [
            weights[f"{entry}.bias"] + weights[f"context.{depth}.weight"] @ evidence.context
            for depth, entry in enumerate(("head", "down.0", "down.1"))
        ]
        scales = _Scale.pyramid(height, width, list(map(len, biases)))
        finest, planes = scales[0], evidence.planes()
        finest.in_bands(lambda top, rows: write_cells(*planes, top, rows, finest.origin(top), finest.spare))
        finest.convolve((convolution_of(self.name, "head")[0], biases[0]), finest.spare, finest.state, _NO_FLOOR)
        for depth, scale in enumerate(scales):
            if depth:
                scale.clear_around(scale.state)
                scale.inside(scale.state)[:] = biases[depth]
                down = rescaling_of(self.name, f"down.{depth - 1}", upward=False)
                scale.exchange(scales[depth - 1], down, upward=False)
            self._block(f"before.{depth}", scale)
        for depth, scale in reversed(list(enumerate(scales))):
            self._block(f"after.{depth}", scale)
            if depth:
                scale.exchange(scales[depth - 1], rescaling_of(self.name, f"up.{depth - 1}", upward=True), upward=True)
        return finest

    def correct(self, evidence: Evidence, with_variance: bool) -> tuple[Floats, Floats | None]:
        """The change to the estimate and, if asked for, the variance of the error; as the evidence's planes are."""
        scale, change = self._last_state(evidence), np.empty_like(evidence.removed)
        scale.convolve(convolution_of(self.name, "tail"), scale.state, scale.spare, _NO_FLOOR)
        planes = evidence.removed, evidence.detail, change
        scale.in_bands(lambda top, rows: read_cells(scale.spare, scale.origin(top), top, rows, *planes))
        if not with_variance:
            return change, None
        np.abs(scale.state, out=scale.state)
        scale.convolve(convolution_of(self.name, "spread"), scale.state, scale.spare, _NO_FLOOR)
        cells = scale.inside(scale.spare)[..., : 4 * len(change)].reshape(scale.rows, scale.columns, -1, 2, 2)
        return change, np.exp(np.minimum(cells.transpose(2, 0, 3, 1, 4).reshape(change.shape), MOST_LOG_VARIANCE))

    def __call__(
        self, describe: Callable[[Chosen], Evidence], shape: tuple[int, ...], with_variance: bool
    ) -> tuple[Floats, Floats | None]:
        """The same for any (components, rows, columns). The first component goes with each pair of the others.

        ``describe(chosen)`` gives the evidence on those components.
        """
        count, height, width = shape
        groups: list[Chosen] = [slice(COLOURS), *([0, *range(count)[at : at + 2]] for at in range(COLOURS, count, 2))]
        found = [self.correct(describe(group), with_variance) for group in groups]

        def joined(first: Any, *others: Any) -> Floats:
            whole = np.concatenate([first, *(other[1:] for other in others)]) if others else first
            return whole[:, :height, :width]

        changes, variances = zip(*found, strict=True)
        return joined(*changes), joined(*variances) if with_variance else None
