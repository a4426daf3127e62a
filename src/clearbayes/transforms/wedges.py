"""Oriented frames whose atoms have their spectra in wedges: curvelets, and an oriented pyramid."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from clearbayes.core.errors import InputError
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.kernels.banks import add_windowed
from clearbayes.transforms.base import Band, Shape, Transform, check_counts


class _Window(NamedTuple):
    """A band's non-zero frequencies, its response there, and where they fold to on its own grid."""

    origins: Any
    weights: Any
    places: Any
    grid: Shape


def _power_of_two(extent: float) -> int:
    """The widest step that samples this range of frequencies without aliasing."""
    return 2 ** max(int(-np.log2(extent) + 1e-6), 0)


def _wedge_steps(inner: float, outer: float, first: float, last: float) -> Shape:
    """Steps that fold a wedge onto itself nowhere: one spans the whole wedge, the other its widest line."""
    turn = np.linspace(first, last, 257)
    directions = np.array([np.sin(turn), np.cos(turn)])
    ends = [np.minimum(radius, 0.5 / abs(directions).max(axis=0)) * directions for radius in (inner, outer)]
    spans = np.ptp(np.concatenate(ends, axis=1), axis=1)
    options = []
    for axis in (0, 1):
        across, along = directions[1 - axis], directions[axis]
        one_sided = along.min() * along.max() > 1e-9
        line = np.ptp(across / along) * abs(ends[1][axis]).max() if one_sided else np.inf
        steps = _power_of_two(spans[axis]), _power_of_two(min(line, spans[1 - axis]))
        options.append(steps[:: 1 - 2 * axis])
    return max(options, key=math.prod)


@dataclass(frozen=True)
class _Wedges(Transform):
    """Octaves of frequency, each cut into wedges on one side of the origin, which gives complex coefficients."""

    levels: int = 4
    orientations: int = 4

    def __post_init__(self) -> None:
        check_counts(self, levels=(1, 12), orientations=(2, 64), margin=(0, 4096))

    @abstractmethod
    def _count(self, level: int) -> int:
        """Wedges in a half turn."""

    def _angles(self, level: int, wedge: int) -> tuple[float, float]:
        return (wedge - 1) * np.pi / self._count(level), (wedge + 1) * np.pi / self._count(level)

    @cache  # noqa: B019 - a transform is a few numbers
    def bands(self, ndim: int) -> Sequence[Band]:
        """Each level's wedges, from the finest, and then the coarse band. A signal has one wedge on each level."""
        if ndim > 2:
            raise InputError(f"{type(self).__name__} takes signals and images, not {ndim} axes; use wavelets.")
        found: list[Band] = []
        for level in range(1, self.levels + 1):
            inner, outer, start = 2.0 ** -(level + 1), 2.0 ** (1 - level), len(found)
            count, above = (self._count(at) if ndim == 2 else 1 for at in (level, level + 1))
            for wedge in range(count):
                steps = _wedge_steps(inner, outer, *self._angles(level, wedge)) if ndim == 2 else (2 ** (level - 1),)
                steps = tuple(min(step, self.period) for step in steps)
                parent = start + count + wedge * above // count if level < self.levels else None
                found.append(Band(level, steps, 0.5 * 2**level, parent, is_complex=True))
        return [*found, Band(self.levels, (2 ** (self.levels - 1),) * ndim, 0.5 * 2**self.levels, coarse=True)]

    @property
    def period(self) -> int:
        """Sides are extended to a multiple of this."""
        return 2 ** (self.levels - 1)

    @property
    def reach(self) -> int:
        """The side of a periodic grid on which no detail atom wraps around onto itself."""
        return max(16 * self.period, 64)

    @lru_cache(maxsize=4)  # noqa: B019 - the windows are what is kept
    def _windows(self, shape: Shape, dtype: Any) -> list[_Window]:
        # The highest frequency counts as positive, which is the side that the wedges are on.
        axes = np.ix_(*(np.roll(-fft.fftfreq(side)[::-1], 1).astype(dtype) + 0 for side in shape))
        octaves = -0.5 * np.log2(np.ravel(sum(frequency**2 for frequency in axes)) + 1e-30)
        angles = np.arctan2(*(axes if len(shape) == 2 else (0, axes[0]))).ravel()
        coordinates = np.indices(shape, np.int32).reshape(len(shape), -1)
        bands, found = self.bands(len(shape)), []
        for level in range(1, self.levels + 1):
            ring = np.flatnonzero((octaves < level + 1) & ((octaves > level - 1) | (level == 1)))
            radial = np.cos(np.pi / 2 * np.maximum(octaves[ring] - level, 0 if level == 1 else -1))
            count, overlap = (self._count(level), 2) if len(shape) == 2 else (1, 1)
            places = angles[ring] * (count / np.pi) + overlap / 2
            sectors = np.floor(places).astype(np.int16) % (2 * count)
            places -= np.floor(places)
            for wedge in range(count):
                inside = np.flatnonzero(((np.arange(2 * count) - wedge) % (2 * count) < overlap)[sectors])
                turned = ((sectors[inside] - wedge) % (2 * count) + places[inside]) * (np.pi / overlap)
                found.append((ring[inside], radial[inside] * np.sin(turned) ** (overlap - 1)))
        power = np.zeros(len(octaves), dtype)
        for origins, weights in found:
            power[origins] += weights**2
        # For a tight frame, the squared responses at each frequency and its opposite must sum to 1 over all bands.
        coarse = np.sin(np.pi / 2 * np.clip(octaves - self.levels, 0, 1))
        power = (power + np.roll(np.flip(power.reshape(shape)), 1, range(len(shape))).ravel()) / 2
        gains = np.sqrt(np.cos(np.pi / 2 * np.clip(octaves - self.levels, 0, 1)) ** 2 / np.maximum(power, 1e-30))
        found = [(origins, weights * gains[origins]) for origins, weights in found]
        windows = []
        for band, (origins, weights) in zip(bands, [*found, (low := np.flatnonzero(coarse), coarse[low])], strict=True):
            grid = tuple(side // step for side, step in zip(shape, band.steps or (), strict=True))
            folded = np.ravel_multi_index(tuple(coordinates[:, origins]), grid, mode="wrap")
            windows.append(_Window(origins.astype(np.int32), weights.astype(dtype), folded.astype(np.int32), grid))
        return windows

    def forward(self, extended: Floats) -> list[Any]:
        """Each band's coefficients."""
        spectrum = fft.fftn(extended, norm="ortho")

        def band(window: _Window) -> Any:
            folded = np.zeros(window.grid, spectrum.dtype)
            add_windowed(_pairs(spectrum), window.origins, window.weights, window.places, _pairs(folded))
            return fft.ifftn(folded, norm="ortho", overwrite_x=True)

        *details, coarse = thread_map(band, self._windows(extended.shape, extended.dtype))
        return [*details, coarse.real.copy()]

    def backward(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The sum of the atoms, weighted by their coefficients."""
        spectrum = np.zeros(shape, np.result_type(*values, np.complex64))
        parts = thread_map(lambda band: fft.fftn(band, norm="ortho").astype(spectrum.dtype, copy=False), values)
        for part, window in zip(parts, self._windows(shape, spectrum.real.dtype), strict=True):
            add_windowed(_pairs(part), window.places, window.weights, window.origins, _pairs(spectrum))
        return fft.ifftn(spectrum, norm="ortho", overwrite_x=True).real

    def response(self, index: int, shape: Shape) -> Any:
        """A band's frequency response."""
        window, response = self._windows(shape, np.dtype(float))[index], np.zeros(shape)
        response.flat[window.origins] = window.weights * (response.size / math.prod(window.grid)) ** 0.5
        return response


def _pairs(values: Any) -> Floats:
    return values.reshape(-1).view(values.real.dtype)


@dataclass(frozen=True)
class Curvelets(_Wedges):
    """Curvelets by wrapping, for signals and images: atoms grow longer and thinner towards the fine levels.

    Parameters
    ----------
    levels : int
        Octaves of frequency.
    orientations : int
        In a half turn, on the coarsest level. They double on every second level.
    """

    def _count(self, level: int) -> int:
        return self.orientations * 2 ** (max(self.levels - level, 0) // 2)


@dataclass(frozen=True)
class Pyramid(_Wedges):
    """A complex oriented pyramid, for signals and images: short atoms, with as many orientations on each level.

    Parameters
    ----------
    levels : int
        Octaves of frequency.
    orientations : int
        In a half turn.
    """

    orientations: int = 6

    def _count(self, level: int) -> int:
        return self.orientations
