"""The noise model of a stack: the variance of every value of every frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.filters import median
from clearbayes.core.types import Floats
from clearbayes.noise import NoiseLaw, PoissonGaussian
from clearbayes.stacking.boxes import Box
from clearbayes.stacking.placement import sample_at
from clearbayes.stacking.views import Views

_LEAST = 1e-10  # of a variance in units of the typical one, so that weights stay finite
_MOST_SKEWED = 5.0  # as for 0.04 photons


@dataclass(frozen=True, eq=False)
class Sensor:
    """Float32 maps of one plane of the sensor, or None: what calibration took off, and a law's multiples."""

    dark: Floats | None = None
    sigmas: Floats | None = None


@dataclass(frozen=True, eq=False)
class PlaneNoise:
    """The variance of frame i, before calibration, is ``scales[i] * law.variance(value)``.

    Parameters
    ----------
    levels : ndarray
        A few values that span the plane's, before calibration.
    sky : float
        In a star field, the level up to which `law` holds. Weights that followed the stars would change their flux.
    photon_gain : float
        What each unit above `sky` adds to the variance.
    """

    views: Views
    sensor: Sensor
    law: NoiseLaw
    scales: Floats
    levels: Floats
    typical_level: float
    sky: float = math.inf
    photon_gain: float = 0.0

    def deviation(self, raw: Floats) -> Floats:
        """The law's standard deviation, or 1 if it has none."""
        return np.ones_like(raw) if self.law.heavy_tailed else self.law.inliers.deviation(raw)

    @cached_property
    def _is_level(self) -> bool:
        return not self.law.signal_dependent or self.law.heavy_tailed

    def frame_deviation(self, slot: Any, clean: Any) -> Floats:
        """A frame's noise at these values, both in the first frame's units, apart from the sensor's maps."""
        views = self.views
        raw = np.minimum(clean, self.sky) * views.gains[slot] + views.offsets[slot] + self._dark_levels[slot]
        photons = self.photon_gain * np.maximum(clean - self.sky, 0) * views.gains[slot] if self.photon_gain else 0
        return np.sqrt(self.scales[slot] * self.deviation(np.asarray(raw)) ** 2 + photons) / views.gains[slot]

    @cached_property
    def _dark_levels(self) -> Floats:
        return np.array([frame.dark_levels[self.views.plane] for frame in self.views.frames])

    @cached_property
    def typical(self) -> Floats:
        """Each frame's standard deviation at the typical level."""
        return self.frame_deviation(slice(None), self.typical_level)

    @cached_property
    def unit(self) -> float:
        """The unit of the variances below, which keeps them within the range of float32."""
        return float(np.median(self.typical)) or 1e-3 * float(abs(self.levels).max()) or 1.0

    @cached_property
    def skewness(self) -> float:
        """The law's largest, or that of the sky's photons."""
        if self.law.heavy_tailed:
            return 0.0
        return max(float(self.law.inliers.skewness(self.levels).max()), min(self.photon_gain / self.unit, _MOST_SKEWED))

    @property
    def reported(self) -> NoiseLaw:
        """One law for the sky and the stars."""
        if not self.photon_gain:
            return self.law
        level = self.typical_level + float(np.median(self._dark_levels))
        return PoissonGaussian(self.photon_gain, float(self.deviation(np.array([level]))[0]), level)

    @cached_property
    def _constants(self) -> tuple[Floats, Floats] | None:
        """What `over` gives for all frames, if that is the same in every pixel."""
        frames, views = self.views.frames, self.views
        has_maps = views.flat is not None or self.sensor.sigmas is not None or any(frame.errors for frame in frames)
        if has_maps or self.photon_gain or not self._is_level or any(frame.placement.shift is None for frame in frames):
            return None
        bases = _stacked((self.typical / self.unit) ** 2)
        return bases, bases * _stacked([frame.placement.noise_kept() for frame in frames])

    def _of_frame(self, slot: int, box: Box, clean: Floats, known: dict[Any, Floats]) -> tuple[Any, Any, Any]:
        views, frame, gain = self.views, self.views.frames[slot], float(self.views.gains[slot])
        maps = views.flat, None if self._is_level else self.sensor.dark, self.sensor.sigmas
        needs_places = frame.placement.shift is None or any(part is not None for part in maps)
        places = frame.placement.places(box) if needs_places else None
        kept = frame.placement.noise_kept(places)
        if frame.errors is not None:
            stated = np.square(
                np.nan_to_num(frame.errors.read(views.plane, box) / (gain * self.unit)), dtype=np.float32
            )
            # An error that was computed from the counts follows their noise, and as a weight would bias the mean.
            return np.where(stated > 3 * (usual := median(stated)), stated, usual), stated, kept
        flat, dark, sigmas = (
            default if part is None or places is None else sample_at(part, places)
            for part, default in zip(maps, (1.0, float(self._dark_levels[slot]), 1.0), strict=True)
        )
        factor, offset = (
            sigmas * (float(self.scales[slot] ** 0.5 / gain / self.unit) / flat),
            float(views.offsets[slot]),
        )

        def variance(name: str, values: Floats) -> Floats:
            key = (name, gain, offset, dark) if np.isscalar(flat) and np.isscalar(dark) else (name, slot)
            if key not in known:
                known[key] = self.deviation(
                    self.levels[:1] if self._is_level else np.nan_to_num((values * gain + offset) * flat + dark)
                )
            return np.square(
                known[key] * factor if not self._is_level else float(known[key][0]) * factor, dtype=np.float32
            )

        base = variance("sky", clean if self._is_level or math.isinf(self.sky) else np.minimum(clean, self.sky))
        if self.photon_gain:
            if "stars" not in known:
                known["stars"] = (np.maximum(clean - self.sky, 0) * (self.photon_gain / self.unit**2)).astype(
                    np.float32
                )
            return base, base + known["stars"] * (1 / gain / flat), kept
        return base, base, kept

    def over(self, box: Box, slots: Sequence[int], clean: Floats) -> tuple[Floats, Floats]:
        """The variances that weights are taken from, and those of the resampled values; both broadcast to the views."""
        if self._constants is not None:
            return self._constants[0][slots], self._constants[1][slots]
        known: dict[Any, Floats] = {}
        parts = [self._of_frame(slot, box, clean, known) for slot in slots]
        bases, variances = [base for base, _, _ in parts], [variance * kept for _, variance, kept in parts]
        return _stacked(bases), _stacked(variances)


def _stacked(parts: Any) -> Floats:
    out = np.empty((len(parts), *np.broadcast_shapes((1, 1), *map(np.shape, parts))), np.float32)
    for row, part in zip(out, parts, strict=True):
        np.fmax(part, _LEAST, out=row)
    return out
