"""The motion of every frame of a series, for `align`. Frames are read a few at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from clearbayes.core import progress
from clearbayes.core.filters import fill_missing, halve
from clearbayes.core.source import Source
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.series.shifts import fine_shifts, track
from clearbayes.estimators.series.view_noise import rough_sigmas
from clearbayes.noise.field import NoiseField
from clearbayes.registration.aligner import LEAST_SIDE, Aligner
from clearbayes.registration.interpolation import shifted
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.registration.refinement import Fit

_BATCH_SAMPLES, _BATCH_FRAMES = 2**24, (8, 128)
_MOST_PIXELS = 700_000  # larger frames are measured at a reduced size, which still gives a thirtieth of a pixel
_TRIED = 6  # frames that tell whether the series turns or bends
_SAME_SCENE = 0.6  # the correlation with the first frame; a scene that has changed more fits some turn by chance
_LEAST_TURN = 0.5  # pixels at the frame's edge

Reader = Callable[[slice], Floats]
"""Gives these frames as grey float32 planes."""


def _grey_reader(source: Source, octaves: int) -> Reader:
    """Frames as the mean of their colours, channels and slices, with missing pixels filled, halved so many times."""
    layout = source.layout

    def read(frames: slice) -> Floats:
        if octaves and frames.stop - frames.start > 1:  # large frames are held one at a time
            return np.concatenate(thread_map(read, [slice(at, at + 1) for at in range(frames.start, frames.stop)]))
        parts = (source.read(layout.within(unit, (frames, slice(None), slice(None)))) for unit in layout.units())
        total: Floats = np.zeros(())
        for part in parts:
            planes = fill_missing(*part)
            for _ in range(octaves):
                planes = halve(planes)
            total = total + planes.mean(axis=0, dtype=np.float64)
        return np.asarray(total - np.mean(total, axis=(1, 2), keepdims=True))

    return read


def _batch_shifts(planes: Floats) -> Floats:
    """Where the scene lies in each plane, as (down, across) from its place in the first."""
    sigma = max(np.median(rough_sigmas(planes)), 1e-2 * planes.std()) or 1.0
    planes = (planes / sigma).astype(np.float32)
    places, cuts = track(planes, NoiseField())
    shifts = np.zeros(places.shape)
    for start, stop in pairwise([0, *cuts, len(planes)]):
        found = fine_shifts(planes[start:stop], places[start:stop])
        shifts[start:stop] = found - found[0] + shifts[max(start - 1, 0)]
    return shifts


def _mean_along(planes: Floats, shifts: Floats) -> Floats:
    total, counts = np.zeros((2, *planes.shape[1:]))
    for plane, shift in zip(planes, shifts, strict=True):
        moved = shifted(plane, complex(*shift[::-1]))
        total, counts = total + np.nan_to_num(moved), counts + np.isfinite(moved)
    return fill_missing(total / np.maximum(counts, 1), counts > 0)


def series_shifts(read: Reader, count: int, sides: tuple[int, ...]) -> Floats:
    """Each frame's shift from the first. Frames are matched to the mean of their batch, which has little noise."""
    batches = -(-count // int(np.clip(_BATCH_SAMPLES // np.prod(sides), *_BATCH_FRAMES)))
    edges, advance = np.linspace(0, count, batches + 1).round().astype(int).tolist(), progress.counter(batches)
    shifts, anchor, anchor_shift = np.zeros((count, 2)), None, np.zeros(2)
    for start, stop in pairwise(edges):
        planes = read(slice(start, stop))
        found = _batch_shifts(planes)
        found -= np.median(found, axis=0)
        mean = _mean_along(planes, found)
        offset = np.zeros(2) if anchor is None else _pair_shift(anchor, mean)
        shifts[start:stop] = found + anchor_shift + offset
        anchor, anchor_shift = mean, anchor_shift + offset
        advance()
    return shifts - shifts[0]


def _pair_shift(first: Floats, second: Floats) -> Floats:
    """The shift between two means, or none if they show different things."""
    fit = Aligner(first)(second) if min(first.shape) >= LEAST_SIDE else None
    return np.zeros(2) if fit is None or not fit.moved else np.array([fit.motion.shift.imag, fit.motion.shift.real])


def series_motions(source: Source, kind: str) -> list[Motion]:
    """Each frame's motion against the first, of a `kind`: ``shift``, ``rigid`` or ``flexible``."""
    count, *extent = source.layout.extent
    sides = full = tuple(-(-side // period) for side, period in zip(extent, source.layout.mosaic, strict=True))
    octaves = 0
    while math.prod(sides) > _MOST_PIXELS and min(sides) >= 8 * LEAST_SIDE:
        sides, octaves = tuple((side + 1) // 2 for side in sides), octaves + 1
    motions = _motions(_grey_reader(source, octaves), count, sides, kind, _LEAST_TURN / 2**octaves)
    return [motion.on_level(-octaves).about(centre_of(full)) for motion in motions]


def _motions(read: Reader, count: int, sides: tuple[int, ...], kind: str, least_turn: float) -> list[Motion]:
    """Turns and flows are found as in a stack, frame by frame, and only if a few frames clearly have them."""
    centre = centre_of(sides)
    motions = [Motion(centre, 1, complex(*shift[::-1])) for shift in series_shifts(read, count, sides)]
    if kind == "shift" or count == 1 or min(sides) < LEAST_SIDE:
        return motions
    aligner = Aligner(read(slice(0, 1))[0], local="free" if kind == "flexible" else None)

    def fit_of(frame: int) -> Fit | None:
        fit = aligner(read(slice(frame, frame + 1))[0]) if frame else None
        if fit is None or fit.correlation < _SAME_SCENE:
            return None
        found = fit.motion
        return fit if kind == "flexible" else Fit(replace(found, turn=found.turn / abs(found.turn), flow=None))

    tried = thread_map(fit_of, np.unique(np.linspace(1, count - 1, _TRIED).round().astype(int)).tolist())
    found = [fit.motion for fit in tried if fit is not None]
    bends = any(abs(motion.turn - 1) * abs(centre) > least_turn or motion.flow is not None for motion in found)
    if not bends or len(found) < 0.8 * len(tried):
        return motions
    fits = thread_map(fit_of, range(count))
    return [motion if fit is None else fit.motion for fit, motion in zip(fits, motions, strict=True)]
