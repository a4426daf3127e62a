"""The noise that the data show where the PSF passes nothing. What a law leaves out, a solver makes into structure."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft, optimize

from clearbayes.core.filters import smooth
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.operators.fourier import frequencies, transfer_of

_BINS = 24  # to a cycle per pixel
_SLACK = 0.7  # the relative error of a power law, as a description of a real scene
_NOISE_SLACK = 0.05  # and that of white noise
_LEAST_SIDE = 16
_LEAST_COUNT = 300  # values in a median
_EDGE = 0.001  # of the mean squared transfer: the passband's edge, where noise does most harm
_STOPBAND = 0.1  # of the frequencies; a narrow PSF has no such edge, and these are its weakest
_UNDERSTATED = 1.3  # a smaller excess of variance is within the error of measuring it
_MEDIAN_SQUARE = 0.455  # of unit Gaussian noise


@dataclass(frozen=True)
class Excess:
    """The variance of the noise over the law's: its `typical` value, and its `ratios` at rising clean `levels`."""

    typical: float = 1.0
    levels: tuple[float, ...] = ()
    ratios: tuple[float, ...] = ()

    def at(self, clean: Floats) -> Floats | float:
        """The ratio at these clean values."""
        return np.interp(clean, self.levels, self.ratios).astype(clean.dtype) if self.levels else self.typical

    def raised_to(self, scores: Floats) -> "Excess":
        """Enough to explain these residuals, in its own sigmas. Their median ignores those of a wrong PSF."""
        factor = float(np.median(scores**2)) / _MEDIAN_SQUARE if scores.size >= _LEAST_COUNT else 1.0
        if factor < _UNDERSTATED:
            return self
        return Excess(self.typical * factor, self.levels, tuple(ratio * factor for ratio in self.ratios))


def _taper(shape: tuple[int, ...]) -> Floats:
    """Hann's window, with a mean square of 1."""
    taper = np.ones((), np.float32)
    for side in shape:
        line = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side) ** 2
        taper = np.multiply.outer(taper, line / np.sqrt(np.mean(line**2)))
    return taper


def _leaked(gains: Floats) -> Floats:
    """The taper mixes each frequency with its neighbours."""
    for axis in (0, 1):
        gains = (4 * gains + np.roll(gains, 1, axis) + np.roll(gains, -1, axis)) / 6
    padded = np.pad(gains, ((0, 0), (0, 0), (1, 1)), "reflect")
    return (4 * gains + padded[..., 2:] + padded[..., :-2]) / 6


def _fitted(power: Floats, gains: Floats, shape: tuple[int, ...], most_noise: float) -> float:
    """N in ``gains * L + N``, for a power law L whose planes may lie further apart than its pixels.

    The fit is by least squares on the logs of the mean power in cells of axial and lateral frequency.
    """
    axial, down, across = frequencies(shape)
    axial, lateral = abs(axial), np.hypot(down, across)
    cells = ((axial * _BINS + 0.5).astype(int) * _BINS + (lateral * _BINS + 0.5).astype(int)).ravel()
    used = (counts := np.bincount(cells)) >= 8
    used[0] = False  # the taper spreads the mean over it
    if used.sum() < 8:
        return 1.0
    seen, passed, axial, lateral = (
        np.bincount(cells, np.broadcast_to(part, power.shape).ravel())[used] / counts[used]
        for part in (power, gains, axial**2, lateral**2)
    )
    seen, counts = np.maximum(seen, 1e-6), counts[used]
    # The taper leaves about a quarter of the frequencies independent.
    errors = np.sqrt(4 / counts + _NOISE_SLACK**2 + (_SLACK * np.maximum(1 - most_noise / seen, 0)) ** 2)

    def misfits(point: Floats) -> Floats:
        level, slope, flattening, noise = point
        scene = np.exp(level) * (lateral + flattening * axial + _BINS**-2) ** -slope
        return np.log((passed * scene + np.exp(noise)) / seen) / errors

    level = np.log(np.max(seen * (lateral + axial) / (passed + 0.1)))
    bounds = np.array([(-np.inf, np.inf), (0, 4), (0.05, 1), (-0.3, np.log(most_noise))]).T
    return float(np.exp(optimize.least_squares(misfits, [level, 1, 0.3, 0], bounds=bounds, ftol=1e-3).x[3]))


def _by_level(levels: Floats, squares: Floats, typical: float) -> Excess:
    """The median of the `squares` in the dimmest half of the values, in half of the rest, and so on."""
    order, count = np.argsort(levels), len(levels)
    cuts = [count - (count >> halvings) for halvings in range(1, (count // _LEAST_COUNT).bit_length())]
    groups, scale = np.split(order, cuts), typical / np.median(squares)
    ratios = np.maximum.accumulate([scale * np.median(squares[group]) for group in groups])
    return Excess(typical, tuple(float(np.median(levels[group])) for group in groups), tuple(np.maximum(ratios, 1)))


def excess_noise(values: Floats, deviation: Callable[[Floats], Floats], psf: Floats) -> Excess:
    """Measure a window of (planes, rows, columns), under a law that gives this `deviation` at clean values."""
    if min(values.shape[1:]) < _LEAST_SIDE:
        return Excess()
    taper, levels = _taper(values.shape), smooth(values)
    deviations = deviation(levels)
    unit = np.sqrt(np.mean((taper * deviations) ** 2))
    spectrum = fft.rfftn(((values - values.mean()) / unit).astype(np.float32) * taper)
    gains = _leaked(np.broadcast_to(abs(transfer_of(psf.astype(np.float32), values.shape)) ** 2, spectrum.shape))
    # Noise is everywhere, and errors of the PSF only where the light is; so a median in space tells them apart.
    edge = max(_EDGE * float(gains.mean()), float(np.quantile(thinned(gains, 10_000), _STOPBAND)))
    weak = np.sqrt(gains * edge + 1e-6 * edge**2) * edge / (gains + edge) ** 2
    scores = fft.irfftn(spectrum * weak, values.shape)[middle := taper > 0.5] / (taper * deviations / unit)[middle]
    squares = thinned(scores, 50_000) ** 2
    floor = float(np.median(squares) / _MEDIAN_SQUARE / np.mean(weak**2))
    if floor < _UNDERSTATED:
        return Excess()
    # Under a narrow PSF that median also holds texture, which the shape of the spectrum tells from noise.
    noise = _fitted((spectrum.real**2 + spectrum.imag**2) / values.size, gains, values.shape, floor)
    return Excess() if noise < _UNDERSTATED else _by_level(thinned(levels[middle], 50_000), squares, noise)
