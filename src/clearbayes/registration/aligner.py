"""Registering frames onto a reference."""

from functools import cached_property
from operator import attrgetter
from typing import Literal

import numpy as np

from clearbayes.core.filters import fill_missing, halve, median, regional_mean, smooth
from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.core.thinning import middle_value, thinned
from clearbayes.core.types import Floats
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.registration.defects import remove_spikes
from clearbayes.registration.flow import FlowFinder
from clearbayes.registration.interpolation import Interpolator
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.registration.refinement import Fit, Level, refine
from clearbayes.registration.search import Correlator

LEAST_SIDE = 16
_SHIFT_SIDE, _TURN_SIDE = 400, 100  # the largest images in which shifts, and turns, are searched
_FLOW_PIXELS = 64**2, 400_000
_WINDOWS = 6  # enough to tell a scene from noise
_FEATURED = 2.0  # band-passed power, over that of the noise alone
_DETAIL_SHARE = 0.062  # of white noise's variance, that the band-pass filter leaves
_SURE_PEAK = 7.2  # noise alone passes 6.5 in one frame of a hundred
_GOOD, _DOUBTFUL, _UNRELATED = 0.75, 0.4, 0.35  # shares of the correlation that the noise allows
_SHARP = 0.04  # pixels: a shift with a smaller error rests on real detail
_RIM, _POOLED, _SURE_GAIN = 5, 8, 4.5  # the reach of the band-pass filter, the pixels that it ties together, and sigmas
_ANGLES = np.exp(2j * np.pi * np.arange(120) / 120)
_SCALES = 1.07 ** np.array([-1, 1, -2, 2, -3, 3])


def _band_passed(plane: Floats) -> tuple[Floats, Floats]:
    """The detail of a few pixels' width, and the smoothed plane that it came from."""
    soft = smooth(plane)
    detail = smooth(soft)
    detail -= regional_mean(plane, 2)
    return detail, soft


def _normalised(plane: Floats) -> Floats:
    """Without holes or spikes, around 0 and of a typical size of 1."""
    plane = fill_missing(plane, np.isfinite(plane))
    plane = plane - middle_value(plane)
    plane /= np.mean(abs(thinned(plane, 2**16))) or 1
    remove_spikes(plane := plane.astype(np.float32, copy=False))
    return plane


def detail_of(plane: Floats) -> Floats:
    """What frames are aligned by, at their own scale."""
    return _band_passed(_normalised(plane))[0]


def _pyramid(plane: Floats) -> list[Floats]:
    """Band-passed copies from fine to coarse."""
    plane, levels = _normalised(plane), list[Floats]()
    while True:
        detail, soft = _band_passed(plane)
        levels.append(detail)
        if max(plane.shape) <= _TURN_SIDE or min(plane.shape) < 2 * LEAST_SIDE:
            return levels
        plane = halve(soft)


class Aligner:
    """Finds each frame's translation, rotation, scale and `local` motion against `reference`, a grey plane."""

    def __init__(self, reference: Floats, *, local: Literal["free", "stiff"] | None = "free") -> None:
        self._reference, self._still, images = reference, Motion(centre_of(reference.shape)), _pyramid(reference)
        self._levels = [Level(image, self._still.on_level(at).centre, not at) for at, image in enumerate(images)]
        self._start = next((at for at, image in enumerate(images) if max(image.shape) <= _SHIFT_SIDE), len(images) - 1)
        self._correlator = Correlator(images[self._start])
        self._flows = {
            at: FlowFinder(image, stiff=local == "stiff")
            for at, image in reversed(list(enumerate(images[: self._start + 2])))
            if local and _FLOW_PIXELS[0] <= image.size <= _FLOW_PIXELS[1]
        }

    @cached_property
    def _signal_share(self) -> float:
        """The share of the reference's band-passed power that its noise cannot explain. Only doubtful fits need it."""
        survey = survey_of(Source.of(self._reference), 0, windows=_WINDOWS)
        values = fill_missing(survey.values, survey.valid)[0]
        law, ground = estimate_law(survey), regional_mean(values, 2)
        ground = np.maximum(ground, law.least_clean, dtype=np.float64)
        noise = (law.sample(ground, rng=0) - ground).astype(values.dtype)
        total, unexplained = (np.square(_band_passed(median(part))[0], dtype=float).mean() for part in (values, noise))
        # Where the noise's level varies over the frame, the law understates it and the finest differences do not.
        white = _DETAIL_SHARE * np.square(np.diff(values), dtype=float).mean() / 2
        if np.square(_band_passed(values)[0], dtype=float).mean() < 1.4 * white:
            return 0.0
        return 1 - unexplained / total if unexplained < total / _FEATURED else 0.0

    def _falls_short(self, fit: Fit, share: float) -> bool:
        """Whether a fit has less than this share of the correlation that the noise allows."""
        return fit.correlation < share and max(fit.correlation, 0) < share * self._signal_share

    def _descend(self, frames: list[Interpolator], motion: Motion) -> Fit:
        """Refine from the last of these levels to the finest."""
        for at in reversed(range(len(frames))):
            fit = refine(self._levels[at], frames[at], motion)
            motion = fit.motion.on_level(-1)
        return fit

    def __call__(self, plane: Floats) -> Fit | None:
        """The frame's fit, which is still where there is nothing to align by; None if it shows something else."""
        images = _pyramid(plane)
        motion, peak = self._correlator.best_shift(images[self._start])
        if peak < _SURE_PEAK and not self._signal_share:
            return Fit(self._still)
        frames = [Interpolator(image) for image in images[: self._start + 1]]
        fit = self._descend(frames, motion)
        if self._falls_short(fit, _GOOD):
            fit = self._search_turns(images, fit)
        if self._falls_short(fit, _UNRELATED):
            return None
        if (
            fit.moved
            and (fit.correlation < _GOOD or fit.error > _SHARP)
            and not self._gains_by(images[self._start], fit.motion)
        ):
            return Fit(fit.motion if abs(fit.motion.shift) < 1 else self._still, fit.correlation)
        motion = fit.motion if fit.correlation > 0 else self._still
        if fit.correlation > _GOOD or self._signal_share:
            for at, add_flow in self._flows.items():
                motion = add_flow(images[at], motion.on_level(at)).on_level(-at)
        return Fit(motion, fit.correlation, fit.moved or motion.flow is not None)

    def _gains_by(self, image: Floats, motion: Motion) -> bool:
        """Whether moving a frame lowers its squared difference from the reference by more than noise could.

        A glow or a flat agrees about as well anywhere. The noise is what the move leaves unexplained.
        """
        inner = np.s_[_RIM:-_RIM, _RIM:-_RIM]  # the filter's response to a gradient at the border stays with the sensor
        reference = self._levels[self._start].image[inner]
        motion = motion.on_level(self._start)
        moved, inside = (motion.resample(part)[inner] for part in (image, np.pad(np.ones_like(reference), _RIM)))
        known = inside > 0.99
        reference, moved, still = reference[known], moved[known], image[inner][known]
        if not (shared := float(np.sum(reference * moved))) > 0:
            return False
        gain = shared / np.sum(moved**2)
        before, after = reference - gain * still, reference - gain * moved
        spread = 2 * np.sqrt(_POOLED * np.sum((before - after) ** 2) * np.mean(after**2))
        return bool(np.sum(before**2 - after**2) > _SURE_GAIN * spread)

    def _search_turns(self, images: list[Floats], best: Fit) -> Fit:
        """Try every rotation; then scales at the likeliest ones; and every pair only before a frame is given up."""
        correlator, frames = Correlator(self._levels[-1].image), [Interpolator(image) for image in images]

        def trying(turns: Floats) -> Fit:
            found = self._descend(frames, correlator.best_turn(frames[-1], turns.ravel()))
            return max(best, found, key=attrgetter("correlation"))

        best = trying(_ANGLES)
        if self._falls_short(best, _GOOD):
            likely = np.outer([1, best.motion.turn / abs(best.motion.turn)], _ANGLES[[-1, 0, 1]])
            best = trying(np.outer(_SCALES, likely))
        return trying(np.outer(_SCALES, _ANGLES)) if self._falls_short(best, _DOUBTFUL) else best


def show_one_scene(first: Floats, second: Floats) -> bool:
    """Whether two planes clearly share detail."""
    fit = Aligner(first)(second)
    return fit is not None and fit.correlation > _DOUBTFUL
