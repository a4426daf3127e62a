"""A smooth spectrum, as a small table of its power at a few frequencies. Estimated spectra all have this form."""

from functools import cache

import numpy as np

from clearbayes.core.types import Floats

SIZE = 64
"""The side of an estimated spectrum."""
NODES = np.array([0, 1, 2, 4, 7, 10, 14, 18, 22, 27, 32])
"""The table's frequencies, in cycles per `SIZE` pixels."""


@cache
def tents() -> Floats:
    """Shape (SIZE, nodes): the weight of each node at each frequency, in FFT order."""
    frequencies = abs(np.fft.fftfreq(SIZE, 1 / SIZE))
    return np.array([np.interp(frequencies, NODES, unit) for unit in np.eye(len(NODES))]).T


def expanded(table: Floats) -> Floats:
    """The spectra, in FFT order, that are linear between the entries on the last two axes."""
    return np.einsum("...yl,xl->...yx", np.einsum("yk,...kl->...yl", tents(), table), tents())


def rounded(values: Floats) -> Floats:
    """To four digits, which are more than an estimate has and few enough to read."""
    return np.array([float(f"{value:.4g}") for value in values.flat]).reshape(values.shape)


def table_of(spectra: Floats) -> Floats:
    """The rounded table of spectra whose side is `SIZE`."""
    return rounded(spectra[..., NODES[:, None], NODES])
