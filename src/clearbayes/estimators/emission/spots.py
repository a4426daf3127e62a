"""Spots in a volume or a movie, such as single molecules: found in three dimensions, and given their flux.

A spot spreads its light over several planes, so it can be clear in the volume and too faint for any one of them.
All spots have the shape of the PSF. One Gaussian filter, fitted to the clearest of them, therefore finds the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import double, halve
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.emission.detection import FALSE_SHARE, RAMP, RING, blurred, filter_sigmas
from clearbayes.estimators.emission.volume_filter import VolumeNoise, filtered_volume, plane_weights

_FIRST_GUESS, _FIRST_DURATION = 1.4, 0.6  # sigmas, in voxels and in frames
_SURROUNDINGS, _LASTING = 3.0, 8.0  # the same, for means that hold little of a spot and of a flash
_COUNTED = 4.0  # the S/N from which peaks are counted
_RARE = 5.7  # and that which noise reaches once in a hundred million voxels
_FEWEST = 3  # by which bright spots must outnumber dark ones
_FALSE_PER_VOXEL = 4e-6
_MOST_STAMPS, _STAMP = 256, 5  # for each window; voxels to each side
_DEPTHS, _WIDTHS = 0.3 * 1.08 ** np.arange(33), 0.5 * 1.08 ** np.arange(23)  # the sigmas that are tried
_SHARPEST = 0.5  # optics make nothing sharper
_DOUBTFUL, _MISSED = 2.3, 0.6  # from this S/N, the error map allows for that share of a spot's height
_LACKING = 1.0  # sigmas of missing flux from which a repeated spot is refitted; in full from one more
_WINGS, _RIDGE = 1.6, 0.05  # a second profile, so many times wider, takes up what is no Gaussian


@dataclass(frozen=True)
class _Peaks:
    """The `places` (3, count) of a filter's maxima, their `significance`, and the `sigmas` of their heights."""

    places: Floats
    significance: Floats
    sigmas: Floats


def _at(volume: Floats, *places: NDArray[np.intp]) -> Floats:
    return volume[*(at.clip(0, side - 1) for at, side in zip(places, volume.shape, strict=True))]


def _maxima(volume: Floats) -> NDArray[np.intp]:
    padded, inner = np.pad(volume, 1, constant_values=-np.inf), [slice(1, -1)] * 3
    high = np.ones(volume.shape, bool)
    for axis in range(3):
        before, after = (padded[*inner[:axis], part, *inner[axis + 1 :]] for part in (slice(-2), slice(2, None)))
        high &= (volume > before) & (volume >= after)
    return np.array(np.unravel_index(np.flatnonzero(high), volume.shape))


def _ring(volume: Floats, voxels: NDArray[np.intp], radius: float) -> Floats:
    """Around each voxel in its plane, the means of six pairs of opposite places. A slope leaves those unchanged."""
    down, across = np.rint([RING.real * radius, RING.imag * radius]).astype(np.intp)[..., None]
    ring = _at(volume, voxels[0], voxels[1] + down, voxels[2] + across).astype(np.float64)
    return (ring[:6] + ring[6:]) / 2


def _surroundings(volume: Floats) -> Floats:
    coarse = filtered_volume(halve(volume), plane_weights(len(volume), _SURROUNDINGS), _SURROUNDINGS / 2)
    return double(coarse, volume.shape)


def _as_normal(snr: Floats, skewness: Floats) -> Floats:
    """The S/N that is as rare under Gaussian noise (Wilson and Hilferty). A sum of few photons has a long tail."""
    skewness = np.maximum(skewness, 1e-3)
    return 6 / skewness * (np.cbrt(1 + skewness * snr / 2) - 1) + skewness / 6


@cache
def _templates() -> tuple[Floats, Floats]:
    """For a stamp, orthonormal rows: those of a quadratic ground, and what each Gaussian has beyond that."""
    z, y, x = offsets = np.mgrid[(slice(-_STAMP, _STAMP + 1),) * 3].reshape(3, -1)
    terms = [first * second for first, second in combinations_with_replacement([np.ones(z.size), *offsets], 2)]
    ground = np.linalg.qr(np.transpose(terms))[0]
    shapes = np.exp(-0.5 * (z / _DEPTHS[:, None, None]) ** 2) * np.exp(-0.5 * (y**2 + x**2) / _WIDTHS[:, None] ** 2)
    shapes -= shapes @ ground @ ground.T
    shapes /= np.linalg.norm(shapes, axis=-1, keepdims=True)
    return ground.T.astype(np.float32), shapes.reshape(-1, z.size).astype(np.float32)


@dataclass(frozen=True)
class Spots:
    """The spots of one channel. `fit` measures the last three parameters.

    Parameters
    ----------
    in_time : bool
        The planes are frames, and a spot is a flash or a passing particle on top of what lasts.
    repeated : bool
        The prior may have seen a spot at other times, and so know it better. It is refitted only if it lacks flux.
    depth, width : float
        The sigmas across planes and within one, in voxels.
    threshold : float
        The S/N from which a spot is refitted.
    """

    in_time: bool = False
    repeated: bool = False
    depth: float = _FIRST_GUESS
    width: float = _FIRST_GUESS
    threshold: float = _RARE

    @property
    def measured(self) -> bool:
        """Whether the data have shown spots, and so their shape."""
        return self.threshold != _RARE

    def fit(self, windows: Sequence[Floats], noises: Sequence[VolumeNoise]) -> "Spots | None":
        """From windows of the noisy volume; None if they show no spots."""
        first = replace(self, depth=_FIRST_DURATION) if self.in_time else self
        pairs = list(zip(windows, noises, strict=True))
        counts, votes = zip(*(first._matches(*pair, 1) for pair in pairs), strict=True)
        bright, dark, matches = sum(counts), sum(first._matches(*pair, -1)[0] for pair in pairs), np.sum(votes, axis=0)
        # Noise and texture make as many dips as peaks, whatever the law says. Light makes only peaks.
        if (count := bright - dark - 2 * dark**0.5) < _FEWEST:
            return None
        deep, wide = np.unravel_index(np.argmax(matches), matches.shape)
        depth, width = float(_DEPTHS[deep]), float(_WIDTHS[wide])
        # The peaks of filtered noise, for each voxel: the Euler characteristic of a Gaussian field.
        snr = np.linspace(8, 3, 51)
        chance = (snr**2 - 1) * np.exp(-(snr**2) / 2) / (4 * np.pi**2 * 2**1.5 * max(depth, 1) * width**2)
        allowed = min(_FALSE_PER_VOXEL, FALSE_SHARE * count / sum(window.size for window in windows))
        return replace(self, depth=depth, width=width, threshold=float(np.interp(np.log(allowed), np.log(chance), snr)))

    def _matches(self, window: Floats, noise: VolumeNoise, sign: int) -> tuple[float, Floats]:
        """How many peaks, or for a `sign` of -1 dips, look like spots; and how well each template fits them."""
        peaks, steps = self._peaks(window, None, noise, sign), np.arange(-_STAMP, _STAMP + 1)
        clear = np.rint(peaks.places.T[peaks.significance > _COUNTED]).astype(np.intp)
        light, chosen = sign * (window - self._lasting(window)), clear[:: len(clear) // _MOST_STAMPS + 1]
        stamps = np.array([_at(light, *np.ix_(*(place[:, None] + steps))) for place in chosen], np.float32)
        stamps, (quadratics, templates) = stamps.reshape(len(chosen), steps.size**3), _templates()
        stamps -= stamps @ quadratics.T @ quadratics
        matches, cubes = stamps @ templates.T, stamps.reshape(-1, *(steps.size,) * 3)
        best, variance = matches.max(axis=1), np.mean(np.diff(cubes, 2) ** 2, axis=(1, 2, 3)) / 6
        # A spot stands out of the noise, and out of whatever else its stamp holds.
        rest = np.sum(stamps**2, axis=1) - best**2 - variance * stamps.shape[1]
        like = best > np.sqrt(np.maximum(_COUNTED**2 * variance, rest / 2))
        # The best template of a larger body, or of a noisy pixel, is the last or the first.
        deep, wide = np.divmod(matches.argmax(axis=1), len(_WIDTHS))
        like &= (wide > 0) & (wide < len(_WIDTHS) - 1) & (deep < len(_DEPTHS) - 1)
        like &= self.in_time | (_DEPTHS[deep] > _SHARPEST)
        votes = np.sum(matches[like] / best[like, None], axis=0)
        return like.sum() * len(clear) / max(len(chosen), 1), votes.reshape(len(_DEPTHS), len(_WIDTHS))

    def _lasting(self, volume: Floats) -> Floats:
        """What spots stand on, as far as it is known before they are found."""
        if self.in_time:
            return filtered_volume(volume, plane_weights(len(volume), _LASTING), 0)
        return np.broadcast_to(np.median(thinned(volume, 1000)), volume.shape)

    def _peaks(self, observed: Floats, estimate: Floats | None, noise: VolumeNoise, sign: int = 1) -> _Peaks:
        """The peaks, or for a `sign` of -1 the dips. An `estimate` shows what they stand on."""
        scene = observed if estimate is None else estimate
        ground = (
            self._lasting(scene) if self.in_time else _surroundings(scene)
        )  # on a slope, a spot would be no maximum
        weights, values = plane_weights(len(observed), self.depth), sign * (observed - ground).astype(np.float32)
        response = blurred(along := filtered_volume(values, weights, 0), self.width**2)
        planes, rows, columns = voxels = _maxima(response)
        level, clutter, kept = np.zeros((3, len(planes)))
        if estimate is not None:
            around = filtered_volume((estimate - ground).astype(np.float32), weights, 0)
            radius = 2.8 * self.width + 0.5  # a spot has faded there
            # Two rings give the middle of a curved ground. Where their directions disagree, a peak may be part of it.
            middles = 2 * _ring(around, voxels, radius) - _ring(around, voxels, radius * 2**0.5)
            level, clutter = middles.mean(axis=0), middles.var(axis=0)
            kept = blurred(around, self.width**2)[*voxels]
        top, places = response[*voxels], voxels.astype(np.float64)
        for axis, step in enumerate(np.eye(3, dtype=np.intp)[..., None]):
            before, after = _at(response, *(voxels - step)), _at(response, *(voxels + step))
            places[axis] += (after - before) / (2 * (2 * top - before - after) + 1e-30)  # to the top of a parabola
        clean = ground[*voxels] + level
        deviation = noise.deviation(clean) * (1 if noise.sigmas is None else noise.sigmas[*voxels])
        deviation = np.maximum(deviation, 1e-30)
        in_line = deviation * np.linalg.norm(weights, axis=1)[planes]
        sigmas = in_line * filter_sigmas(noise.field, np.array([self.width]))
        for at, side in zip((rows, columns), observed.shape[1:], strict=True):  # mirrored borders
            sigmas *= np.sqrt(1 + np.exp(-((np.minimum(at, side - 1 - at) + 0.5) ** 2) / self.width**2))
        # A Gaussian mean of N independent values has (4 / 3)**1.5 / sqrt(N) of their skewness.
        skewness = (sign > 0) * noise.skewness(clean) * (4 / 3) ** 1.5 * sigmas / deviation
        # Whatever its surroundings, a peak is also real if the part that the prior removed is too much for noise.
        snr = np.maximum((top - level) / np.sqrt(sigmas**2 + clutter), (top - kept) / sigmas)
        significance, level = _as_normal(snr, skewness), np.minimum(level, kept)
        # A peak that one voxel or one hot pixel explains better than the profile is no spot.
        single = np.maximum((values[*voxels] - level) / deviation, (along[*voxels] - level) / in_line)
        significance[single > (top - level) / sigmas] = 0
        return _Peaks(places, significance, sigmas)

    def _profile(self, place: Floats, shape: tuple[int, ...]) -> tuple[tuple[slice, ...], Floats]:
        """The box that a spot's wings reach, and its Gaussian of height 1 there."""
        box, lines = [], []
        for at, sigma, side in zip(place, (self.depth, self.width, self.width), shape, strict=True):
            reach = int(3 * _WINGS * sigma) + 1
            box.append(slice(max(round(at) - reach, 0), round(at) + reach + 1))
            lines.append(np.exp(-0.5 * ((np.arange(side)[box[-1]] - at) / sigma) ** 2))
        return tuple(box), lines[0][:, None, None] * np.outer(*lines[1:])

    def __call__(self, observed: Floats, estimate: Floats, noise: VolumeNoise, with_std: bool) -> Floats | float:
        """As a `Refit`: add each spot's share of the residual to the estimate."""
        peaks, variance = self._peaks(observed, estimate, noise), np.zeros(estimate.shape, estimate.dtype)
        shares = np.clip((peaks.significance - self.threshold) / RAMP + 0.5, 0, 1)
        # One at a time, so that crowded spots do not take the same light.
        for index in np.flatnonzero(shares):
            box, core = self._profile(peaks.places[:, index], estimate.shape)
            profiles = np.array([core.ravel(), core.ravel() ** _WINGS**-2])
            gram = profiles @ profiles.T * [[1, 1], [1, 1 + _RIDGE]]
            projections = profiles @ (observed[box] - estimate[box]).ravel()
            sigma, share = peaks.sigmas[index] * core.sum(), shares[index]  # the filter's weights sum to 1
            share *= np.clip(projections[0] / sigma - _LACKING, 0, 1) if self.repeated else 1
            change = (share * np.linalg.solve(gram, projections) @ profiles).reshape(core.shape)
            estimate[box] = np.maximum(estimate[box] + change, np.minimum(estimate[box], noise.least_clean))
            variance[box] += share * (sigma / gram[0, 0] * core) ** 2
        if not with_std:
            return 0.0
        return np.sqrt(variance + self._missed_variance(peaks, estimate.shape) if self.measured else variance)

    def _missed_variance(self, peaks: _Peaks, shape: tuple[int, ...]) -> Floats:
        """The squared height of a spot at the threshold, around each peak that may be one and was not refitted."""
        doubt = np.clip(peaks.significance - _DOUBTFUL, 0, 1) * (peaks.significance < self.threshold + RAMP)
        weights, points = plane_weights(shape[0], self.depth), np.zeros(shape, np.float32)
        # A Gaussian's height is 2**1.5 times its filtered value, and each voxel has 1 / size of its light.
        size = 2 * np.pi * self.width**2 / weights[shape[0] // 2].max()
        voxels = np.rint(peaks.places.T).astype(np.intp).clip(0, np.subtract(shape, 1))
        points[*voxels.T] = doubt * 8 * (self.threshold * peaks.sigmas) ** 2 * size
        return _MISSED**2 * filtered_volume(points, weights, self.width)
