"""Spots in a volume, such as single molecules: found in three dimensions, and given their least-squares flux.

A spot spreads its light over several planes, so it can be clear in the volume and too faint for any one of them.
All spots have the shape of the PSF. One Gaussian filter, fitted to the clearest of them, therefore finds the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.emission.detection import CLUTTER, FALSE_SHARE, RAMP, RING, filter_sigmas
from clearbayes.estimators.emission.volume_filter import VolumeNoise, filtered_volume, plane_weights

_FIRST_GUESS = 1.4  # sigma, in voxels
_COUNTED = 4.5  # the S/N from which peaks are counted
_FEWEST = 3  # by which bright peaks must outnumber the dark ones
_FALSE_PER_VOXEL = 4e-6
_MOST_STAMPS, _STAMP = 100, 7  # voxels to each side
_SIGMAS = 0.5 * 1.07 ** np.arange(32)  # those that are tried; a larger body is no spot
_WINGS, _RIDGE = 1.6, 0.05  # a second profile, so many times wider, takes up what is no Gaussian


@dataclass(frozen=True)
class _Peaks:
    """The `places` (3, count) of a filter's maxima, their `significance`, and the `sigmas` of their heights."""

    places: Floats
    significance: Floats
    sigmas: Floats


def _at(volume: Floats, *places: NDArray[np.intp]) -> Floats:
    return volume.take(np.ravel_multi_index(places, volume.shape, mode="clip"))


def _maxima(volume: Floats) -> NDArray[np.intp]:
    padded, inner = np.pad(volume, 1, constant_values=-np.inf), [slice(1, -1)] * 3
    high = np.ones(volume.shape, bool)
    for axis in range(3):
        before, after = (padded[*inner[:axis], part, *inner[axis + 1 :]] for part in (slice(-2), slice(2, None)))
        high &= (volume > before) & (volume >= after)
    return np.array(np.unravel_index(np.flatnonzero(high), volume.shape))


def _as_normal(snr: Floats, skewness: Floats) -> Floats:
    """The S/N that is as rare under Gaussian noise (Wilson and Hilferty). A sum of few photons has a long tail."""
    skewness = np.maximum(skewness, 1e-3)
    return 6 / skewness * (np.cbrt(1 + skewness * snr / 2) - 1) + skewness / 6


def _fitted_sigmas(stamp: Floats) -> tuple[float, float]:
    """The depth and width of the Gaussian on a level ground that fits a cube best."""
    lines = np.exp(-0.5 * ((np.arange(len(stamp)) - _STAMP) / _SIGMAS[:, None]) ** 2)
    products = np.einsum("dz,wz->dw", lines, np.einsum("zyx,wy,wx->wz", stamp - stamp.mean(), lines, lines))
    sums, squares = (np.outer(part.sum(axis=1), part.sum(axis=1) ** 2) for part in (lines, lines**2))
    depth, width = np.unravel_index(np.argmax(products / np.sqrt(squares - sums**2 / stamp.size)), products.shape)
    return float(_SIGMAS[depth]), float(_SIGMAS[width])


@dataclass(frozen=True)
class Spots:
    """The spots of one channel: their sigmas across planes and within one, and the S/N from which they are refitted."""

    depth: float
    width: float
    threshold: float = _COUNTED

    @classmethod
    def fit(cls, windows: Sequence[Floats], noises: Sequence[VolumeNoise]) -> "Spots | None":
        """From windows of the noisy volume; None if they show no spots."""
        first, stamps, dark = cls(_FIRST_GUESS, _FIRST_GUESS), [], 0
        steps = np.arange(-_STAMP, _STAMP + 1)
        for window, noise in zip(windows, noises, strict=True):
            peaks = first._peaks(window, None, noise)
            # Noise and texture make as many dips as peaks, whatever the law says. Light makes only peaks.
            dark += int(np.sum(first._peaks(window, None, noise, sign=-1).significance > _COUNTED))
            for place in np.rint(peaks.places.T[peaks.significance > _COUNTED]).astype(np.intp):
                stamps.append((window, np.ix_(*(place[:, None] + steps))))
        if (count := len(stamps) - dark - 2 * dark**0.5) < _FEWEST:
            return None
        cubes = np.array([_at(window, *box) for window, box in stamps[:: len(stamps) // _MOST_STAMPS + 1]], np.float64)
        cubes -= cubes.mean(axis=(1, 2, 3), keepdims=True)
        # Scaled alike, so that a few bright bodies do not set the shape.
        depth, width = _fitted_sigmas(np.sum(cubes.T / (cubes.std(axis=(1, 2, 3)) + 1e-30), axis=-1).T)
        if max(depth, width) == _SIGMAS[-1] or min(depth, width) == _SIGMAS[0]:
            return None
        # The peaks of filtered noise, for each voxel: the Euler characteristic of a Gaussian field.
        snr = np.linspace(8, 3, 51)
        chance = (snr**2 - 1) * np.exp(-(snr**2) / 2) / (4 * np.pi**2 * 2**1.5 * depth * width**2)
        allowed = min(_FALSE_PER_VOXEL, FALSE_SHARE * count / sum(window.size for window in windows))
        return cls(depth, width, float(np.interp(np.log(allowed), np.log(chance), snr)))

    def _peaks(self, observed: Floats, estimate: Floats | None, noise: VolumeNoise, sign: int = 1) -> _Peaks:
        """Each stands above a ring in its plane, on the `estimate` or on the filtered data. A `sign` of -1 is dips."""
        weights, origin = plane_weights(len(observed), self.depth), float(np.median(thinned(observed, 1000)))
        values = sign * (observed - origin).astype(np.float32)
        along = filtered_volume(values, weights, 0)
        response = filtered_volume(values, weights, self.width)
        planes, rows, columns = voxels = _maxima(response)
        ground = response if estimate is None else filtered_volume((estimate - origin).astype(np.float32), weights, 0)
        radius = 3.3 * self.width * (np.sqrt(2) if estimate is None else 1) + 1.5  # a spot has faded there
        down, across = np.rint([RING.real * radius, RING.imag * radius]).astype(np.intp)[..., None]
        ring = _at(ground, planes, rows + down, columns + across).astype(np.float64)
        top, level = response[*voxels], ring.mean(axis=0)
        height, places = top - level, voxels.astype(np.float64)
        for axis, step in enumerate(np.eye(3, dtype=np.intp)[..., None]):
            before, after = _at(response, *(voxels - step)), _at(response, *(voxels + step))
            places[axis] += (after - before) / (2 * (2 * top - before - after) + 1e-30)  # to the top of a parabola
        clean = origin + sign * level
        deviation = noise.law.deviation(clean) * (1 if noise.sigmas is None else noise.sigmas[*voxels])
        in_line = np.maximum(deviation, 1e-30) * np.linalg.norm(weights, axis=1)[planes]
        sigmas = in_line * filter_sigmas(noise.field, np.array([self.width]))
        for at, side in zip((rows, columns), observed.shape[1:], strict=True):  # mirrored borders
            sigmas *= np.sqrt(1 + np.exp(-((np.minimum(at, side - 1 - at) + 0.5) ** 2) / self.width**2))
        # Where the surroundings vary, a peak may be a part of them. A plane through the ring is no such variation.
        clutter = ((ring[:6] + ring[6:]) / 2).var(axis=0)
        clutter = np.maximum(clutter - sigmas**2, 0) if estimate is None else clutter
        # A Gaussian mean of N independent values has (4 / 3)**1.5 / sqrt(N) of their skewness.
        skewness = (sign > 0) * noise.law.skewness(clean) * (4 / 3) ** 1.5 * sigmas / np.maximum(deviation, 1e-30)
        significance = _as_normal(height / np.sqrt(sigmas**2 + CLUTTER * clutter), skewness)
        # A peak that one voxel or one hot pixel explains better than the profile is no spot.
        single = np.maximum(
            (values[*voxels] - level) / np.maximum(deviation, 1e-30), (along[*voxels] - level) / in_line
        )
        significance[single > height / sigmas] = 0
        return _Peaks(places, significance, sigmas)

    def _profile(self, place: Floats, shape: tuple[int, ...]) -> tuple[tuple[slice, ...], Floats]:
        """The box that a spot's wings reach, and its Gaussian of height 1 there."""
        box, lines = [], []
        for at, sigma, side in zip(place, (self.depth, self.width, self.width), shape, strict=True):
            reach = int(3 * _WINGS * sigma) + 1
            box.append(slice(max(round(at) - reach, 0), round(at) + reach + 1))
            lines.append(np.exp(-0.5 * ((np.arange(side)[box[-1]] - at) / sigma) ** 2))
        return tuple(box), lines[0][:, None, None] * np.outer(*lines[1:])

    def __call__(self, observed: Floats, estimate: Floats, noise: VolumeNoise) -> Floats:
        """As a `Refit`: add each spot's share of the residual to the estimate."""
        peaks, variance = self._peaks(observed, estimate, noise), np.zeros_like(estimate)
        shares = np.clip((peaks.significance - self.threshold) / RAMP + 0.5, 0, 1)
        floor = np.minimum(estimate, noise.law.least_clean)
        # One at a time, so that crowded spots do not take the same light.
        for index in np.flatnonzero(shares):
            box, core = self._profile(peaks.places[:, index], estimate.shape)
            profiles = np.array([core.ravel(), core.ravel() ** _WINGS**-2])
            gram = profiles @ profiles.T * [[1, 1], [1, 1 + _RIDGE]]
            heights = np.linalg.solve(gram, profiles @ (observed[box] - estimate[box]).ravel())
            estimate[box] += (shares[index] * heights @ profiles).reshape(core.shape)
            # A profile's height is 2**1.5 times the filtered value at its centre.
            variance[box] += 8 * shares[index] * (peaks.sigmas[index] * core) ** 2
        np.maximum(estimate, floor, out=estimate)
        return np.sqrt(variance)
