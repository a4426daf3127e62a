"""Fitting the frames' noise to how a sample of their pixels differs between frames."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.core.thinning import quantile
from clearbayes.core.types import Floats
from clearbayes.noise import Gaussian, NoiseLaw
from clearbayes.noise.averages import central_mean
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.noise_estimation.fit_views import fit_exposures, fit_tails, fit_views, relative_variances, robust_power
from clearbayes.stacking.photometry import Photometry
from clearbayes.stacking.placement import sample_at
from clearbayes.stacking.variances import PlaneNoise, Sensor
from clearbayes.stacking.views import Views

_UNEQUAL = 1.15  # gains further apart than this show how the noise follows the exposure
_LEAST_SHARED = 400  # sampled pixels, for a variance that is good to 7%
_SKY = 0.9  # the quantile of a star field's values up to which they are sky


def _mean_over_frames(views: Views, plane: Floats | None, pixels: tuple[Floats, Floats], default: float) -> Any:
    """A map of the sensor, at these pixels of the grid."""
    if plane is None:
        return default
    places = np.array([frame.placement(pixels[1] + 1j * pixels[0]) for frame in views.frames[:16]])
    return np.nan_to_num(
        sample_at(plane, (places.imag.astype(np.float32), places.real.astype(np.float32))), nan=default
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
    sky = math.inf if stars is None else quantile(seen, _SKY)
    levels = np.unique([quantile(raw, share) for share in (0.02, 0.5, 0.98)])
    found = PlaneNoise(views, sensor, Gaussian(0), ones, levels, quantile(seen, 0.5), sky)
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
    if (shared < min(_LEAST_SHARED, values.shape[1] / 4) and not views.saturates_early.any()) or not values.size:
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
        law = fit_views(values, variances)
        if stars is not None:
            sigma = robust_power(np.diff(values, axis=0) / np.sqrt(variances[1:] + variances[:-1])[:, None]) ** 0.5
            if quantile(seen, _SKY) - quantile(seen, 1 - _SKY) < 3 * sigma:
                law = Gaussian(sigma)  # the levels of an even sky differ only by their noise, and so show no law
        found = replace(found, law=fit_tails(values, law) if tails else law)
        if (at_first := found.deviation(np.array([quantile(raw, 0.5)]))[0]) and found.typical.all():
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
