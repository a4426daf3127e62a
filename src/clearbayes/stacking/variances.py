"""The noise of every value of every frame, fitted to how a sample of their pixels differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.filters import median
from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.core.types import Floats
from clearbayes.noise import Gaussian, NoiseLaw, PoissonGaussian
from clearbayes.noise.averages import central_mean
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.noise_estimation.fit_views import fit_exposures, fit_tails, fit_views, relative_variances, robust_power
from clearbayes.stacking.boxes import Box
from clearbayes.stacking.photometry import Photometry
from clearbayes.stacking.placement import looked_up
from clearbayes.stacking.views import Views

_LEAST = 1e-10  # of a variance in units of the typical one, so that weights stay finite
_UNEQUAL = 1.15  # gains further apart than this show how the noise follows the exposure
_LEAST_SHARED = 400  # sampled pixels, for a variance that is good to 7%
_MOST_SKEWED = 5.0  # as for 0.04 photons
_SKY = 0.9  # the quantile of a star field's values up to which they are sky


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
            default if part is None or places is None else looked_up(part, places)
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


def _mean_over_frames(views: Views, plane: Floats | None, pixels: tuple[Floats, Floats], default: float) -> Any:
    """A map of the sensor, at these pixels of the grid."""
    if plane is None:
        return default
    places = np.array([frame.placement(pixels[1] + 1j * pixels[0]) for frame in views.frames[:16]])
    return np.nan_to_num(
        looked_up(plane, (places.imag.astype(np.float32), places.real.astype(np.float32))), nan=default
    ).mean(axis=0)


def _overlap_ratio(values: Floats, variances: Floats) -> float:
    """The noise that overlapping frames show, over that of these `variances`; 1 if they overlap too little."""
    present = np.isfinite(values)
    columns = np.flatnonzero(present.sum(axis=0) > 1)
    if len(columns) < _LEAST_SHARED or not variances.all():
        return 1.0
    first, second = np.argsort(~present[:, columns], axis=0, kind="stable")[:2]
    return (
        robust_power((values[first, columns] - values[second, columns]) / np.sqrt(variances[first] + variances[second]))
        ** 0.5
    )


def fit_noise(
    views: Views,
    sensor: Sensor,
    pixels: tuple[Floats, Floats],
    given: NoiseLaw | None,
    stars: Photometry | None,
    *,
    tails: bool,
    chosen: Any = True,
) -> PlaneNoise:
    """The noise of one plane, from the `chosen` sampled `pixels`. `tails` also tries laws with heavy ones."""
    frames, values, ones = views.frames, views.sampled(*pixels), np.ones(len(views.frames))
    kept = np.array([frame.placement.noise_kept() for frame in frames])
    flat = _mean_over_frames(views, views.flat, pixels, 1.0)
    dark = _mean_over_frames(
        views, sensor.dark, pixels, float(np.mean([frame.dark_levels[views.plane] for frame in frames]))
    )
    centres, counts = central_mean(values, 0)
    seen = centres[counts > 0] if counts.any() else np.zeros(1)
    raw = (centres * flat + dark)[counts > 0] if counts.any() else seen
    sky = math.inf if stars is None else float(np.quantile(seen, _SKY))
    found = PlaneNoise(
        views, sensor, Gaussian(0), ones, np.unique(np.quantile(raw, [0.02, 0.5, 0.98])), float(np.median(seen)), sky
    )
    if given is not None:
        slope = np.diff(replace(found, law=given).deviation(np.array([1, 2]) * abs(raw).max()) ** 2)[0] / (
            abs(raw).max() or 1
        )
        return replace(found, law=given, photon_gain=0.0 if stars is None else max(float(slope), 0))
    if len(frames) == 1:
        return replace(
            found, law=estimate_law(survey_of(Source.of(frames[0].values.read(views.plane, frames[0].values.box)), 0))
        )
    values = (values * flat + dark)[:, (centres <= sky) & chosen]
    present = np.isfinite(values)
    # Each frame is compared with the next two, so all need many pixels in common.
    shared = np.min([(present & np.roll(present, step, axis=0)).sum(axis=1) for step in (1, 2)])
    if (shared < min(_LEAST_SHARED, values.shape[1] / 4) and not views.shallow.any()) or not values.size:
        sigmas = np.array([frame.sigmas[views.plane] for frame in frames])
        typical = float(np.median(sigmas)) * _overlap_ratio(values, sigmas**2 * kept / views.gains**2)
        found = replace(
            found, law=Gaussian(typical), scales=(sigmas / np.median(sigmas)) ** 2 if sigmas.all() else ones
        )
    elif stars is None and views.gains.max() > _UNEQUAL * views.gains.min() and shared > 20:
        offsets = views.offsets + np.mean(dark) * (1 - views.gains)
        law, scales = fit_exposures(values, views.gains, offsets, kept)
        found = replace(found, law=law, scales=scales)
    else:
        variances = relative_variances(values) * np.median(kept)  # so the law is that of a frame as it was taken
        variances = kept if np.ptp(variances / kept) < 0.25 * np.ptp(kept) + 0.2 * bool(np.ptp(kept)) else variances
        law, power = (
            fit_views(values, variances),
            robust_power(np.diff(values, axis=0) / np.sqrt(variances[1:] + variances[:-1])[:, None]),
        )
        if stars is not None and np.ptp(np.quantile(seen, [1 - _SKY, _SKY])) < 3 * power**0.5:
            law = Gaussian(power**0.5)  # the levels of an even sky differ only by their noise, and so show no law
        found = replace(found, law=fit_tails(values, law) if tails else law)
        if (at_first := found.deviation(np.array([np.median(raw)]))[0]) and found.typical.all():
            found = replace(found, scales=variances / kept * (at_first / found.typical) ** 2)
    if stars is None or not found.typical.all():
        return found
    # If the sky's noise is all from photons, and the frames have no offset, this is the gain.
    likely = float(
        np.median(
            found.typical**2
            * views.gains
            / np.maximum(found.typical_level + views.offsets / views.gains, 5 * found.typical)
        )
    )
    return replace(found, photon_gain=stars.photon_gain(likely, found.typical * views.gains))
