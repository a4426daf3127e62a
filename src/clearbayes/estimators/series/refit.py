"""The Wiener filter of each block, under a covariance across the views that a pilot estimate gives."""

from collections.abc import Sequence

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.series.blocks import LINES, SIDE, WINDOW, Grid, blended, noise_along
from clearbayes.kernels.matrices import PITCH
from clearbayes.kernels.series import wiener_blocks
from clearbayes.noise.field import NoiseField

_RANK = 8  # of the pilot's axes; the weaker ones hold next to nothing
_TABLES = np.pad(np.hstack([LINES, LINES.T, WINDOW.reshape(SIDE, SIDE)]), ((0, 0), (0, PITCH - 3 * SIDE)))


def refitted(noisy: Floats, pilot: Floats, noises: Sequence[NoiseField]) -> Floats:
    """A second estimate of a few views (colours, views, rows, columns), under noise of unit variance.

    The prior's axes are the eigenvectors across views of the pilot's block, times the cosines; its variance on each
    is the pilot's square. So an occlusion or an error of the motion gets an axis to itself.
    """
    atoms = np.kron(LINES, LINES).T
    ridges = np.array([noise_along(atoms, noise) for noise in noises], np.float32)

    def estimate(grid: Grid) -> Floats:
        guide = grid.split(pilot)
        axes = np.linalg.eigh(guide @ guide.mT)[1][..., -_RANK:].copy()
        parts, pilots = axes.mT @ grid.split(noisy), axes.mT @ guide
        wiener_blocks(parts.reshape(-1, SIDE**2), pilots.reshape(-1, SIDE**2), _TABLES, ridges, np.empty_like(_TABLES))
        return axes @ parts

    return blended(noisy.shape, estimate)
