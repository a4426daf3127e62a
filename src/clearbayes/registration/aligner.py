"""Registering frames onto a reference."""

from dataclasses import replace

import numpy as np

from clearbayes.core.filters import fill_missing, halve, median, regional_mean, smooth
from clearbayes.core.source import Source
from clearbayes.core.types import Floats
from clearbayes.noise.estimation import estimate_law
from clearbayes.registration.defects import without_spikes
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.registration.refinement import Fit, Level, refine, refine_flow
from clearbayes.registration.search import Correlator

LEAST_SIDE = 16
_SHIFT_SIDE, _TURN_SIDE = 400, 100  # the largest images in which shifts, and turns, are searched
_FLOW_PIXELS = 400_000
_WINDOWS = 6  # enough to tell a scene from noise
_FEATURED = 2.0  # band-passed power, over that of the noise alone
_SURE_PEAK = 6.5
_SCALES = 1.07 ** np.array([0, -1, 1, -2, 2, -3, 3])


def _pyramid(plane: Floats) -> list[Floats]:
    """Band-passed copies from fine to coarse."""
    valid = np.isfinite(plane)
    plane = plane if valid.all() else fill_missing(plane, valid)
    plane = plane - np.median(plane[::7, ::7])
    plane = (plane / (np.mean(abs(plane[::3, ::3])) or 1)).astype(np.float32)
    plane = without_spikes(plane)
    levels: list[Floats] = []
    while True:
        levels.append(smooth(soft := smooth(plane)) - regional_mean(plane, 2))
        if max(plane.shape) <= _TURN_SIDE // 2 or min(plane.shape) < 2 * LEAST_SIDE:
            return levels
        plane = halve(soft)


class Aligner:
    """Finds each frame's translation, rotation, scale and local motion against `reference`, a grey plane."""

    def __init__(self, reference: Floats) -> None:
        self._levels = [Level(image, finest=not at) for at, image in enumerate(_pyramid(reference))]
        self._still = Motion(centre_of(reference.shape))
        self._shift_level, self._turn_level = (
            next((at for at, level in enumerate(self._levels) if max(level.image.shape) <= side), len(self._levels) - 1)
            for side in (_SHIFT_SIDE, _TURN_SIDE)
        )
        self._correlators = {at: Correlator(self._levels[at].image) for at in {self._shift_level, self._turn_level}}
        self._signal_share = self._measure_signal(reference)

    @staticmethod
    def _measure_signal(reference: Floats) -> float:
        """The share of the reference's band-passed power that its noise cannot explain."""
        survey = Source.of(reference).survey(0, windows=_WINDOWS)
        values = fill_missing(survey.values, survey.valid)[0]
        law, ground = estimate_law(survey), regional_mean(values, 2)
        ground = np.maximum(ground, law.least_clean)
        noise = (law.sample(ground, rng=0) - ground).astype(values.dtype)
        total, unexplained = (
            np.mean((smooth(smooth(part)) - regional_mean(part, 2)) ** 2) for part in (median(values), median(noise))
        )
        return 1 - unexplained / total if unexplained < total / _FEATURED else 0.0

    def _descend(self, frames: list[Floats], start: int, motion: Motion) -> Fit:
        """Refine from a coarse level to the finest."""
        fit = refine(self._levels[start], frames[start], motion)
        for at in reversed(range(start)):
            fit = refine(self._levels[at], frames[at], fit.motion.on_level(-1))
        return fit

    def __call__(self, plane: Floats) -> Motion | None:
        """The frame's motion; none where there is nothing to align by, and None if the frame shows something else."""
        frames, at = _pyramid(plane), self._shift_level
        motion, peak = self._correlators[at].best(frames[at], [1])
        if not self._signal_share and peak < _SURE_PEAK:
            return self._still
        fit = self._descend(frames, at, motion)
        if fit.correlation < 0.75 * self._signal_share:
            fit = max(fit, self._search_turns(frames), key=lambda found: found.correlation)
        if fit.correlation < 0.35 * self._signal_share:
            return None
        if not fit.turns:
            fit = refine(self._levels[0], frames[0], replace(fit.motion, turn=1), may_turn=False)
        motion = fit.motion if fit.turns or fit.shifts else self._still
        for at in reversed(range(min(len(frames), self._shift_level + 2))):
            if self._signal_share and 64**2 <= frames[at].size <= _FLOW_PIXELS:
                motion = refine_flow(self._levels[at], frames[at], motion.on_level(at)).on_level(-at)
        return motion

    def _search_turns(self, frames: list[Floats]) -> Fit:
        """Try every rotation and, unless that succeeds, scales from 0.8 to 1.25 too."""
        at, best = self._turn_level, Fit(self._still)
        angles = np.exp(2j * np.pi * np.arange(120) / 120)
        for scales in (_SCALES[:1], _SCALES[1:]):
            motion, _ = self._correlators[at].best(frames[at], np.outer(scales, angles).ravel())
            best = max(best, self._descend(frames, at, motion), key=lambda found: found.correlation)
            if best.correlation > 0.5 * self._signal_share:
                break
        return best
