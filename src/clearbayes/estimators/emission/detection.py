"""Finding point sources by matched filters, at a rate of false detections that is fitted to the image."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.noise.field import NoiseField

WIDTHS = 0.9 * np.sqrt(2) ** np.arange(5)
"""The Gaussian sigmas of the filters, in pixels. A source between two of them loses at most 1.5% of its S/N."""
FALSE_PER_PIXEL = 8e-6
"""At most so many peaks of the noise are taken for sources."""
FALSE_SHARE = 0.1
"""They are at most this share of the faint sources too, so an empty sky stays empty."""
RAMP = 0.2
"""In S/N: a refit fades in over this, so that rounding cannot switch a source on or off."""
_FEWEST_FALSE = 0.01  # in a sample that shows no source
_COUNTED = 4.0  # the S/N from which peaks are counted to fit the population
_BRIGHT = 8.0  # sources over this S/N are found under any threshold, and are no reason to lower it
RING = np.exp(2j * np.pi * np.arange(12) / 12)
_EVEN = 0.12  # sigmas by which an empty ground varies in an estimate
_CLUTTER = 3.0  # an estimate shows only a part of the true variation around a peak
_LAGS = 16
_HOPELESS = 2.5  # a peak with less S/N at its highest pixel reaches no threshold
_NEAR = np.mgrid[-2:3, -2:3].reshape(2, -1, 1)


def blurred(image: Floats, variance: float) -> Floats:
    """A nearly Gaussian blur of this variance, in pixels squared."""
    passes = int(np.ceil(variance / 0.4))
    for _ in range(passes):
        image = smooth(image, variance / passes / 2)
    return image


def filtered(plane: Floats) -> Iterator[Floats]:
    """The plane under each filter."""
    for step in np.diff(WIDTHS**2, prepend=0):
        yield (plane := blurred(plane, step))


@lru_cache(maxsize=64)
def _autocorrelation(width: float) -> Floats:
    """That of a filter, which is the filter applied twice."""
    return blurred(np.pad([[1.0]], _LAGS), 2 * width**2)


def filter_sigmas(noise: NoiseField, widths: Floats = WIDTHS) -> Floats:
    """The standard deviation that each filter leaves of the noise, where its variance is 1."""
    lags = np.pad([[1.0]], _LAGS) if noise.correlation is None else noise.correlation
    centre = slice(len(lags) // 2 - _LAGS, len(lags) // 2 + _LAGS + 1)
    return np.sqrt(np.maximum([np.sum(_autocorrelation(width) * lags[centre, centre]) for width in widths], 1e-8))


def noise_peaks(snr: Floats | float, width: Floats | float) -> Floats:
    """Peaks of filtered white noise over `snr`, for each pixel: the Euler characteristic of a Gaussian field."""
    return snr * np.exp(-np.square(snr) / 2) / (2 * np.square(width) * (2 * np.pi) ** 1.5)


def _at(plane: Floats, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Floats:
    return plane.take(rows.clip(0, len(plane) - 1) * plane.shape[1] + columns.clip(0, plane.shape[1] - 1))


def _maxima(plane: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    padded = np.pad(plane, 1, "edge")
    high = (plane > padded[:-2, 1:-1]) & (plane >= padded[2:, 1:-1])
    high &= (plane > padded[1:-1, :-2]) & (plane >= padded[1:-1, 2:])
    return np.divmod(np.flatnonzero(high), plane.shape[1])


def _ring(plane: Floats, rows: NDArray[np.intp], columns: NDArray[np.intp], radius: float) -> Floats:
    down, across = np.rint([RING.real * radius, RING.imag * radius]).astype(np.intp)[..., None]
    return _at(plane, rows + down, columns + across)


def isolated_peaks(plane: Floats, level: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """The rows, columns and heights of an estimate's small peaks that stand on even ground. `level` is the noise."""
    rows, columns = _maxima(plane)
    ring = _ring(plane, rows, columns, 4.5)
    even = ring.std(axis=0) < _EVEN * level[rows, columns]
    return rows[even], columns[even], (plane[rows, columns] - ring.min(axis=0))[even]


def _peaks(plane: Floats, response: Floats, background: Floats, width: float, sigma: float, level: Floats) -> Floats:
    """(row, column, S/N, significance) of a filter's maxima. Its noise is `sigma` times that of a pixel, `level`."""
    rows, columns = _maxima(response)
    radius = 3.3 * width * (np.sqrt(2) if background is response else 1) + 1.5  # a source has faded there
    ring = _ring(background, rows, columns, radius)
    high = response[rows, columns] - ring.mean(axis=0) > _HOPELESS * sigma * level[rows, columns]
    rows, columns, ring = rows[high], columns[high], ring[:, high]
    if not high.any():
        return np.zeros((4, 0))
    top, ground, pixel_noise = response[rows, columns], ring.mean(axis=0), level[rows, columns]
    height, noise, places = top - ground, np.float64(sigma) * pixel_noise, []
    for at, side, (down, across) in zip((rows, columns), response.shape, ((1, 0), (0, 1)), strict=True):
        before, after = (_at(response, rows + sign * down, columns + sign * across) for sign in (-1, 1))
        shift = (after - before) / (2 * ((top - before) + (top - after)))  # to the top of a parabola
        height += shift * (after - before) / 4
        places.append(at + shift)
        noise *= np.sqrt(1 + np.exp(-((np.minimum(at, side - 1 - at) + 0.5) ** 2) / width**2))  # mirrored borders
    # Where the surroundings vary, a peak may be a part of them. A plane through the ring is no such variation.
    clutter = np.maximum(((ring[:6] + ring[6:]) / 2).var(axis=0) - (_EVEN / 2 * pixel_noise) ** 2, 0)
    significance = height / np.sqrt(noise**2 + _CLUTTER * clutter)
    # Cameras have noisy pixels. A peak that one pixel explains better than the profile is no source.
    significance[(plane[rows, columns] - ground) / pixel_noise > height / noise] = 0
    return np.array([*places, height / noise, significance])


@dataclass(frozen=True)
class Sources:
    """Point sources of one plane: where they are, the index of each one's width, and its S/N over the threshold."""

    rows: Floats
    columns: Floats
    scales: NDArray[np.intp]
    margins: Floats


def noise_level(residual: Floats, variance: Floats | None) -> Floats:
    """Each pixel's sigma: that of the law, or that of the `residual` around it where the law understates the noise."""
    variance = np.ones_like(residual) if variance is None else np.maximum(variance, 1e-8)
    return np.sqrt(variance * np.maximum(regional_mean(np.minimum(residual**2 / variance, 25), 4), 1))


def find_sources(plane: Floats, estimate: Floats | None, sigmas: Floats, level: Floats, thresholds: Floats) -> Sources:
    """The peaks of a noisy plane whose S/N is over the threshold for their width.

    Each stands above a ring on the `estimate`, or on the filtered plane. `sigmas` are from `filter_sigmas`, and `level`
    from `noise_level`. Of peaks at one place, the one that is furthest over its threshold stays.
    """
    parts = []
    for scale, response in enumerate(filtered(plane)):
        peaks = _peaks(plane, response, response if estimate is None else estimate, WIDTHS[scale], sigmas[scale], level)
        peaks = peaks[:, peaks[3] > thresholds[scale]]
        parts.append([*peaks[:2], np.full(peaks.shape[1], scale), *(peaks[2:] - thresholds[scale])])
    rows, columns, scales, ranks, margins = np.concatenate(parts, axis=1)
    best, pixels = np.zeros(plane.shape), np.rint([rows, columns]).astype(np.intp)
    np.maximum.at(best, tuple(np.minimum(pixels, np.array(plane.shape)[:, None] - 1)), ranks)
    kept = ranks >= _at(best, *(pixels[:, None] + _NEAR)).max(axis=0)
    return Sources(rows[kept], columns[kept], scales[kept].astype(np.intp), margins[kept])


@dataclass(frozen=True)
class Population:
    """The point sources of an image: for each of `WIDTHS`, their `shares` and the `thresholds` on their S/N.

    `density` is their number for each pixel.
    """

    shares: tuple[float, ...]
    thresholds: tuple[float, ...]
    density: float

    @classmethod
    def fit(cls, planes: Floats, noise: NoiseField) -> "Population":
        """Count the peaks that noise does not explain, and spend the false detections on the widths that they have."""
        counts, bright, sigmas = np.zeros(len(WIDTHS)), 0.0, filter_sigmas(noise)
        for index, plane in enumerate(planes):
            level = noise_level(plane - blurred(plane, 4), None if noise.variance is None else noise.variance[index])
            found = find_sources(plane, None, sigmas, level, np.full(len(WIDTHS), _COUNTED))
            counts += np.bincount(found.scales, minlength=len(WIDTHS))
            bright += float(np.count_nonzero(found.margins > _BRIGHT - _COUNTED))
        chance = noise_peaks(_COUNTED, WIDTHS) * planes.size
        excess = np.maximum(counts - chance, 0)
        shares = (excess + 0.3) / (excess + 0.3).sum()
        count = max(excess.sum() - 2 * np.sqrt(chance.sum()), 0)  # less what chance may have added
        allowed = np.log(
            shares * min(FALSE_PER_PIXEL, (FALSE_SHARE * max(count - bright, 0) + _FEWEST_FALSE) / planes.size)
        )
        snr = np.linspace(8, 2, 61)
        thresholds = [
            float(np.interp(rate, np.log(noise_peaks(snr, width)), snr))
            for rate, width in zip(allowed, WIDTHS, strict=True)
        ]
        return cls(tuple(shares), tuple(thresholds), float(count / planes.size))
