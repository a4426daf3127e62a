"""A smooth spectrum from the powers of cosine coefficients on several scales.

The log of the spectrum is a Gaussian process. So where texture hides the noise, as at low frequencies, the spectrum
continues what is known at others.
"""

from functools import cache, lru_cache

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.spectrum_table import NODES, SIZE, expanded, tents
from clearbayes.noise_estimation import calibration
from clearbayes.noise_estimation.blocks import ACROSS, BASIS, DOWN, product
from clearbayes.noise_estimation.calm import RINGS

_STEPS = 4
_ANY_LEVEL = 25.0  # the prior variance of the mean log power
_RANGE = 15.0  # of log powers about their mean


@cache
def _measurements(scales: int) -> tuple[Floats, Floats, Floats]:
    """The scale and coefficient of each power that is used, and what each node of the spectrum adds to it."""
    responses = []
    for depth in range(scales):
        atoms = np.repeat(BASIS, 2**depth, axis=1) / 2 ** (depth / 2)
        along = abs(np.fft.fft(atoms, SIZE)) ** 2 @ tents() / SIZE
        responses.append(np.kron(along, along)[1:])
    # A coarse scale's higher frequencies have been measured on the finer one.
    scale, coefficient = np.nonzero([(np.maximum(ACROSS, DOWN) < 4) | (depth == 0) for depth in range(scales)])
    return scale, coefficient, np.array(responses)[scale, coefficient]


def _matern(length: float, *coordinates: Floats) -> Floats:
    distances = np.sqrt(sum(np.subtract.outer(along, along) ** 2 for along in coordinates)) / length
    return (1 + distances) * np.exp(-distances)


@lru_cache(1)
def _covariance(radial: float, octaves: float, knee: float, planar: float, width: float, axial: float) -> Floats:
    """Of the nodes' log powers: a curve in the log frequency, a surface, and ridges on the axes for banding.

    Curve and surface are level at frequency 0, as the spectrum of any noise with a short correlation is.
    """
    down, across = (nodes.ravel() / NODES[-1] for nodes in np.meshgrid(NODES, NODES, indexing="ij"))
    curve = _matern(octaves, np.log2(down**2 + across**2 + knee**2) / 2)
    ridges = sum(np.outer(along == 0, along == 0) for along in (down, across))
    return _ANY_LEVEL + radial**2 * curve + planar**2 * _matern(width, down**2, across**2) + axial**2 * ridges


def smooth_spectrum(logs: Floats, errors: Floats, counts: Floats) -> Floats:
    """The most probable spectrum, in FFT order, by Gauss-Newton steps.

    `logs` holds the log powers (scales, 63), which are means over `counts` blocks. `errors` is (scales, rings): the
    standard deviation of what texture may have added to all of a ring.
    """
    *shape, scatter = calibration.CALIBRATION.smoothness
    (scale, coefficient, responses), prior = _measurements(len(logs)), _covariance(*shape)
    rings, level = RINGS[coefficient], logs[0].mean()
    wanted, shared = np.maximum(logs[scale, coefficient] - level, -_RANGE), errors[scale, rings]
    together = np.equal.outer(scale, scale) & np.equal.outer(rings, rings)
    noise = together * np.outer(shared, shared) + np.diag(2 / counts[scale] + (scatter * shared) ** 2)
    nodes = np.zeros(len(prior))
    for _ in range(_STEPS):
        parts = responses * np.exp(nodes)
        slopes = parts / (found := parts.sum(axis=1))[:, None]
        cross = product(slopes, prior)
        total = product(cross, slopes.T) + noise
        nodes = np.clip(np.linalg.solve(total, wanted - np.log(found) + slopes @ nodes) @ cross, -_RANGE, _RANGE)
    return expanded(np.exp(nodes + level).reshape(len(NODES), -1))
