"""From a sample of each aligned frame to the rule for each plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.core.thinning import scattered
from clearbayes.core.types import Floats
from clearbayes.estimators.tiled import channel_laws, split_map
from clearbayes.noise import NoiseLaw
from clearbayes.noise.averages import central_mean
from clearbayes.noise.composite import join_channels
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.noise_estimation.fit_views import fit_tails, fit_views, relative_variances
from clearbayes.registration.motion import Motion
from clearbayes.registration.photometry import block_means, exposure_of
from clearbayes.stacking.combining import METHODS, PlaneRule
from clearbayes.stacking.frames import Frames

_VALUES = 100_000


class FrameSamples:
    """The same few `pixels` of each frame, and its gain and offset against the reference, by plane and frame."""

    def __init__(self, reference: Floats, count: int, *, match_exposure: bool) -> None:
        size, wanted = reference[0].size, min(max(_VALUES // count, 1000), 4000)
        self._places = scattered(size, min(size, wanted))
        self._blocks = [block_means(plane) for plane in reference] if match_exposure else []
        self.pixels = np.empty((len(reference), count, len(self._places)))
        self.gains, self.offsets = np.ones((len(reference), count)), np.zeros((len(reference), count))

    def pick(self, planes: Floats) -> Floats:
        """The sampled pixels of each plane."""
        picked = planes.reshape(len(planes), -1)[:, self._places]
        return np.where(np.isfinite(picked), picked, np.nan)

    def take(self, slot: int, planes: Floats) -> None:
        """Sample one aligned frame."""
        self.pixels[:, slot] = self.pick(planes)
        for at, blocks in enumerate(self._blocks if slot else ()):
            self.gains[at, slot], self.offsets[at, slot] = exposure_of(blocks, block_means(planes[at]))


def _plane_laws(frames: Frames, law: NoiseLaw, count: int) -> list[NoiseLaw]:
    layout = frames.first.layout
    channels, depth = channel_laws(law, layout), count // len(layout.units()) // layout.colours
    return [
        channels[layout.channel_of(unit)].channel(colour)
        for unit in layout.units()
        for colour in range(layout.colours)
        for _ in range(depth)
    ]


def law_of_all(frames: Frames, rules: Sequence[PlaneRule]) -> NoiseLaw:
    """One law for a whole frame: that of each colour's, and each channel's, first plane."""
    layout = frames.first.layout
    per_unit = len(rules) // len(layout.units())
    firsts = {layout.channel_of(unit): index * per_unit for index, unit in reversed(list(enumerate(layout.units())))}
    colours = range(0, per_unit, per_unit // layout.colours)
    return join_channels(
        [join_channels([rules[firsts[channel] + at].law for at in colours]) for channel in sorted(firsts)]
    )


def _given_variances(law: NoiseLaw, level: float, gains: Floats, offsets: Floats) -> Floats:
    """Each frame's variance over the law's at this level, once the frame is scaled to the first."""
    levels = np.full(len(gains), level)
    if not law.heavy_tailed and law.deviation(levels).all():
        return (law.deviation(levels * gains + offsets) / law.deviation(levels) / gains) ** 2
    return 1 / gains**2


def plan_planes(
    frames: Frames, samples: FrameSamples, motions: Sequence[Motion], method: str, given: NoiseLaw | None
) -> tuple[list[PlaneRule], list[Any]]:
    """A rule for each plane; then the dark, the flat and the sigma map, as planes or numbers."""
    (law, sigmas), (dark, flat) = split_map(given, frames.first), frames.calibration
    maps: list[Any] = [
        0.0 if dark is None else dark,
        1.0 if flat is None else flat,
        1.0 if sigmas is None else frames.spread(sigmas, "sigma"),
    ]
    count, *shape = frames.reference.shape
    known = None if law is None else _plane_laws(frames, law, count)
    kept = np.array([1 if motion.is_still else motion.noise_kept(shape) for motion in motions])
    darks, flats = (samples.pick(part) if np.ndim(part) else [part] * count for part in maps[:2])

    def plan(plane: int) -> PlaneRule:
        gains, offsets = samples.gains[plane], samples.offsets[plane]
        views = (samples.pixels[plane] - offsets[:, None]) / gains[:, None] * flats[plane] + darks[plane]
        centres = central_mean(views, 0)[0]
        centres = centres[np.isfinite(centres)] if np.isfinite(centres).any() else np.zeros(1)
        if known is not None:
            plane_law, variances = known[plane], kept * _given_variances(known[plane], centres.mean(), gains, offsets)
        elif len(views) == 1:
            plane_law, variances = estimate_law(survey_of(Source.of(frames.reference[plane]), 0)), kept
        else:
            variances = relative_variances(views) * np.median(kept)  # so the law is that of a frame as it was taken
            plane_law = fit_views(views, variances)
            plane_law = fit_tails(views, plane_law) if method in ("mle", "moments") else plane_law
        levels = [centres.mean()] if plane_law.is_gaussian else np.quantile(centres, [0.02, 0.5, 0.98])
        reducer = METHODS["mle" if method == "auto" and plane_law.heavy_tailed else method]
        return PlaneRule(reducer, plane_law, gains, offsets, variances, np.unique(levels))

    return list(map(plan, range(count))), maps
