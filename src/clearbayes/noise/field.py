"""Noise as a Gaussian denoiser sees it: one component, in units of its standard deviation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import halve
from clearbayes.core.types import Floats

MAX_LAG = 63
"""Correlations are kept this far: a patch's width on the fourth scale."""


@dataclass(frozen=True, eq=False)
class NoiseField:
    """Centred Gaussian noise, independent between planes.

    Parameters
    ----------
    correlation : ndarray, optional
        Correlation at each (row, column) lag, with 1 at the centre. None is white noise.
    variance : ndarray, optional
        Variance at each (plane, row, column). None is 1 everywhere.
    colour, origin : array_like
        The way back to the image's units: it is ``origin + sum(colour * component)`` over the components, on
        the axes (colours, planes, rows, columns).
    """

    correlation: NDArray[np.float64] | None = None
    variance: NDArray[np.float32] | None = None
    colour: Any = 1.0
    origin: Any = 0.0

    def covariance(self, rows: NDArray[np.integer], columns: NDArray[np.integer]) -> NDArray[np.float64]:
        """The covariance matrix of the pixels at these coordinates, where the variance is 1."""
        if self.correlation is None:
            return np.eye(len(rows))
        centre = len(self.correlation) // 2
        return self.correlation[np.subtract.outer(rows, rows) + centre, np.subtract.outer(columns, columns) + centre]

    def lag_sums(self, lags: tuple[int, ...]) -> list[float]:
        """At each of these distances, the correlation along rows plus that along columns."""
        if self.correlation is None:
            return [0.0] * len(lags)
        centre = len(self.correlation) // 2
        return [self.correlation[centre, centre + lag] + self.correlation[centre + lag, centre] for lag in lags]

    def power(self, sides: tuple[int, ...]) -> Floats:
        """The power spectrum on a plane of these sides, as `rfft2` orders it, where the variance is 1."""
        correlation, wrapped = np.ones((1, 1)) if self.correlation is None else self.correlation, np.zeros(sides)
        lags = np.arange(len(correlation)) - len(correlation) // 2
        np.add.at(wrapped, np.ix_(lags % sides[0], lags % sides[1]), correlation)
        return np.maximum(np.fft.rfft2(wrapped).real, 1e-3)

    def halved(self) -> tuple["NoiseField", float]:
        """The noise of 2x2 averages, and its standard deviation."""
        variance = None if self.variance is None else halve(self.variance)
        if self.correlation is None:
            return NoiseField(None, variance), 0.5
        lags = self.correlation
        for _ in range(2):
            lags = ((lags[:-2:2] + 2 * lags[1::2] + lags[2::2]) / 4).T
        power = max(float(lags[len(lags) // 2, len(lags) // 2]), 1e-12)
        return NoiseField(lags / power, variance), power**0.5


def correlation_of(spectrum: Floats) -> NDArray[np.float64]:
    """Lags up to `MAX_LAG` of a power spectrum in FFT order; those past half its size are zero."""
    lags = np.arange(-MAX_LAG, MAX_LAG + 1)
    result = np.fft.ifft2(spectrum / spectrum.mean()).real
    for _ in range(2):
        size = len(result)
        result = (result[lags % size] * np.clip(size / 2 + 0.5 - abs(lags), 0, 1)[:, None]).T
    return result
