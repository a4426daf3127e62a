"""What a U-Net reads. All of it is in units of the noise and free of the image's offset."""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.filters import halve, regional_mean, smooth
from clearbayes.core.types import Floats

BLOCK = 8
"""Pixels along a cell of the coarsest scale."""


def in_whole_blocks(planes: Floats) -> Floats:
    """(components, rows, columns) as float32, mirrored at the far ends up to a multiple of `BLOCK`."""
    missing = [(0, 0), *((0, -side % BLOCK) for side in planes.shape[1:])]
    return np.ascontiguousarray(np.pad(planes, missing, "symmetric") if np.any(missing) else planes, np.float32)


@dataclass(frozen=True, eq=False)
class Evidence:
    """One plane of up to three components, as (components, rows, columns) in whole blocks.

    Parameters
    ----------
    removed : ndarray
        The data less the estimate that is to be corrected.
    hint : ndarray
        One more plane; each network has its own.
    detail : ndarray
        The data less their mean over about sixteen pixels.
    context : ndarray
        Numbers that hold for the whole plane; each network has its own.
    """

    removed: Floats
    hint: Floats
    detail: Floats
    context: Floats

    @classmethod
    def of(cls, data: Floats, estimate: Floats, hint: Floats, context: Floats, sigma: Floats | None) -> "Evidence":
        """From planes of any size. `sigma` is the local unit of the data and the estimate; None is 1."""
        data = in_whole_blocks(data)
        removed, detail = data - in_whole_blocks(estimate), data - regional_mean(data, 3)
        if sigma is not None:
            removed /= (sigma := in_whole_blocks(sigma))
            detail /= sigma
        return cls(removed, in_whole_blocks(hint), detail, context)

    def planes(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The first arguments of `write_cells`."""
        return self.removed, self.hint, self.detail, smooth(halve(self.detail))
