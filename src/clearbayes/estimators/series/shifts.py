"""Motion of the whole field, and the cuts between scenes, in views that may each be far too noisy to show them."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from clearbayes.core.filters import halve, regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.estimators.series.traces import denoise_traces
from clearbayes.noise.field import NoiseField
from clearbayes.registration.interpolation import shifted

LEAST_SIDE = 24
"""Narrower views are taken to be still."""
_TRACKED_SIDE = 160  # larger views are halved for the search
_MEMORY = 0.85  # the share of the running template that each view keeps
_SURE = 5.5  # sigmas; noise alone seldom reaches this anywhere in a map of correlations
_CLIP = 4.0  # sigmas of the detail at which a bright spot stops counting more
_UNRELATED = 0.3  # the correlation of two views' noise-free detail
_LEAST_MOTION = 0.1  # pixels; less is a linear change, which the patterns across views take up


def _detail(planes: Floats) -> Floats:
    return smooth(planes) - regional_mean(planes, 2)


def _taper(side: int) -> Floats:
    return np.sin(np.pi / 2 * np.minimum(np.minimum(line := np.arange(side) + 0.5, line[::-1]) * 8 / side, 1)) ** 2


def _detail_noise(noise: NoiseField, sides: tuple[int, ...]) -> Floats:
    """The power spectrum of `_detail` on noise of unit variance, as `rfft2` orders it."""
    impulse = np.zeros(sides)
    impulse[sides[0] // 2, sides[1] // 2] = 1
    return abs(fft.rfft2(_detail(impulse))) ** 2 * noise.power(sides)


def _is_large(planes: Floats) -> bool:
    return max(planes.shape[1:]) > _TRACKED_SIDE and min(planes.shape[1:]) >= 2 * LEAST_SIDE


def track(planes: Floats, noise: NoiseField) -> tuple[NDArray[np.int64], list[int]]:
    """The whole pixels (views, down and across) that the scene has moved, and the views that follow a cut.

    Each view is correlated with a running mean of those before it. Where noise hides the scene, it stays put.
    A cut lies between two views that both are full of detail, and clearly do not share it.
    """
    factor = 1
    while _is_large(planes):
        (noise, level), planes, factor = noise.halved(), halve(planes), 2 * factor
        planes /= level
    count, sides = len(planes), planes.shape[1:]
    places, cuts = np.zeros((count, 2), np.int64), list[int]()
    if min(sides) < LEAST_SIDE:
        return places, cuts
    size = tuple(fft.next_fast_len(side, real=True) for side in sides)
    window, noise_power = np.outer(*map(_taper, sides)).astype(np.float32), _detail_noise(noise, size)
    twice = np.where(np.arange(noise_power.shape[1]) * 2 % size[1], 2, 1) / np.prod(size)  # Parseval, on half the plane
    variance, weights = np.sum(noise_power * twice), (noise_power * twice).astype(np.float32)
    floor, floor_error = variance * np.sum(window**2), np.sqrt(2 * np.sum(noise_power * weights) * np.sum(window**4))
    detail = _detail(planes)
    limits = _CLIP * np.maximum(float(variance) ** 0.5, abs(detail).mean(axis=(1, 2), keepdims=True))
    detail = np.clip(detail, -limits, limits) * window
    energies, spectra = np.einsum("tyx,tyx->t", detail, detail, dtype=np.float64) - floor, fft.rfft2(detail, size)
    turns = -2j * np.pi * fft.fftfreq(size[0])[:, None], -2j * np.pi * fft.rfftfreq(size[1])
    template, total = spectra[0], 1.0
    for view in range(1, count):
        scores = fft.irfft2(spectra[view] * template.conj(), size) / total
        peak = divmod(int(scores.argmax()), size[1])
        step = [at - side * (2 * at > side) for at, side in zip(peak, size, strict=True)]
        chance = _SURE * np.sqrt(np.sum((template.real**2 + template.imag**2) * weights)) / total
        pair, kept = energies[view - 1 : view + 1], _MEMORY
        if pair.min() > max(floor, _SURE * floor_error):
            # Two scenes agree by chance somewhere, by a few times as much as the map scatters.
            least = _UNRELATED * np.sqrt(pair[0] * pair[1])
            if scores[peak] < np.clip(4.5 * scores.std(), least, 2 * least):
                cuts.append(view)
                kept = 0.0
        places[view] = places[view - 1]
        if kept and scores[peak] > chance and any(step):
            places[view] += np.multiply(step, factor)
            template = template * (np.exp(turns[0] * step[0]) * np.exp(turns[1] * step[1])).astype(np.complex64)
        template, total = template * kept + spectra[view], total * kept + 1
    return places, cuts


def _step(planes: Floats, shifts: Floats) -> tuple[Floats, Floats]:
    """Each view's Gauss-Newton step towards the mean of all, and its standard error."""
    moved = planes
    if shifts.any():
        moved = np.array([shifted(plane, complex(*shift[::-1])) for plane, shift in zip(planes, shifts, strict=True)])
    inside = np.isfinite(moved)
    moved, inside = np.where(inside, moved, 0), inside.astype(np.float32)
    counts = inside.sum(axis=0)
    mean = moved.sum(axis=0) / np.maximum(counts, 1)
    known = smooth(smooth((counts > 0).astype(np.float32))) > 0.999
    known[[0, -1]] = known[:, [0, -1]] = False
    # The probes are smooth, which keeps the mean's noise out, and have no slow part, which a flicker would fake.
    slopes = np.array(np.gradient(mean)) * known
    probes = _detail(slopes) * known
    differences = (moved - mean * inside).reshape(len(planes), -1)
    probes, slopes, inside = probes.reshape(2, -1), slopes.reshape(2, -1), inside.reshape(len(planes), -1)
    systems = (inside @ (probes[:, None] * slopes).reshape(4, -1).T).reshape(-1, 2, 2).astype(np.float64)
    systems += np.eye(2) * (1e-2 * abs(systems).max(axis=(1, 2), keepdims=True) + 1e-6)
    inverses = np.linalg.pinv(systems)
    pulls, spreads = differences @ probes.T, (differences * differences) @ (probes * probes).T
    return -np.einsum("tij,tj->ti", inverses, pulls), np.sqrt(np.einsum("tij,tj->ti", inverses**2, spreads)) + 1e-6


def fine_shifts(planes: Floats, places: Floats) -> Floats:
    """Where the scene lies in each view, to a fraction of a pixel; zeros if it hardly moves. `places` start it."""
    if min(planes.shape[1:]) < LEAST_SIDE:
        return np.zeros(places.shape)
    if _is_large(planes):  # its places are only good to a pixel of the size that was tracked
        places = 2 * fine_shifts(halve(planes), places / 2)
    shifts = places - np.median(places, axis=0).round()
    for _ in range(4):
        step, errors = _step(planes, shifts)
        noisy, errors = (shifts + np.clip(step, -1.5, 1.5)).T, np.median(errors, axis=0)[:, None]
        shifts, before = (denoise_traces(noisy / errors) * errors).T, shifts
        if (
            np.all(shifts.std(axis=0) < np.maximum(_LEAST_MOTION, errors[:, 0]))
            and np.ptp(shifts) < 1 + 6 * errors.max()
        ):
            return np.zeros(places.shape)
        if np.mean(abs(shifts - before)) < 0.03:
            break
    return shifts
