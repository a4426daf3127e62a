"""A noise level that changes smoothly across the frame, as after a flat field or a lens's shading is divided out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.layout import Index, Layout
from clearbayes.core.types import Floats


def shading_at(grid: Floats, rows: Floats, columns: Floats) -> Floats:
    """Interpolate a grid that spans the frame to these rows and columns, each from 0 to 1."""
    down, across = (
        np.array([np.interp(places, np.linspace(0, 1, side), unit) for unit in np.eye(side)], np.float32)
        for places, side in zip((rows, columns), grid.shape, strict=True)
    )
    return np.einsum("ky,kx->yx", down, np.einsum("kl,lx->kx", grid.astype(np.float32), across))


@dataclass(frozen=True, eq=False)
class ShadingMap:
    """Multiples of the noise's sigma, in the shape of an image. Each part is computed when it is read.

    `grids` holds one for all channels or one for each; None is no shading.
    """

    grids: Sequence[Floats | None]
    layout: Layout

    dtype = np.dtype(np.float32)
    chunks = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's."""
        return self.layout.shape

    @property
    def ndim(self) -> int:
        """The image's."""
        return len(self.shape)

    def __getitem__(self, index: Index) -> Floats:
        places = np.ix_(*(np.arange(side)[part] for side, part in zip(self.shape, index, strict=True)))
        rows, columns = (
            np.full(1, 0.5) if axis is None else (places[axis].ravel() + 0.5) / self.shape[axis]
            for axis in self.layout.roles[2:]
        )
        maps = np.array([shading_at(np.ones((1, 1)) if grid is None else grid, rows, columns) for grid in self.grids])
        axes = self.layout.axes
        channels = places[axes.index("C" if self.layout.size("C") > 1 else "S")] if len(maps) > 1 else 0
        within = (0 if axis is None else places[axis] - places[axis].min() for axis in self.layout.roles[2:])
        return np.broadcast_to(maps[channels, *within], np.broadcast_shapes(*(place.shape for place in places)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self[(slice(None),) * self.ndim], dtype)
