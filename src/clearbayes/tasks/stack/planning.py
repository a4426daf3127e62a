"""From a sample of each aligned frame to the rule for each plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clearbayes.core.source import Source
from clearbayes.core.types import Floats
from clearbayes.noise import Composite, Gaussian, NoiseLaw
from clearbayes.noise.averages import median
from clearbayes.noise.estimation import estimate_law, join_channels
from clearbayes.noise.fit_views import fit_tails, fit_views, relative_variances
from clearbayes.noise.law import Stabilisable
from clearbayes.registration.motion import Motion
from clearbayes.registration.photometry import block_means, exposure_of
from clearbayes.tasks.path import channel_laws, split_map
from clearbayes.tasks.stack.combining import METHODS, PlaneRule
from clearbayes.tasks.stack.frames import Frames

_VALUES = 100_000


class Sampler:
    """Takes the same few pixels from every frame, and compares its exposure with the reference's."""

    def __init__(self, reference: Floats, count: int, *, match_exposure: bool) -> None:
        size, wanted = reference[0].size, min(max(_VALUES // count, 1000), 4000)
        self.places = (
            np.arange(size) if size <= wanted else np.sort(np.random.default_rng(0).choice(size, wanted, replace=False))
        )
        self._blocks = [block_means(plane) for plane in reference] if match_exposure else None

    def pick(self, planes: Any) -> Any:
        """The sampled pixels of each plane; a number stays as it is."""
        if not np.ndim(planes):
            return planes
        picked = planes.reshape(len(planes), -1)[:, self.places]
        return np.where(np.isfinite(picked), picked, np.nan)

    def __call__(self, planes: Floats) -> tuple[Floats, Floats]:
        """The pixels, and each plane's gain and offset."""
        if self._blocks is None:
            return self.pick(planes), np.tile([1.0, 0.0], (len(planes), 1))
        return self.pick(planes), np.array(
            [exposure_of(own, block_means(plane)) for own, plane in zip(self._blocks, planes, strict=True)]
        )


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


def plan_planes(
    frames: Frames,
    sampler: Sampler,
    samples: Sequence[tuple[Floats, Floats]],
    motions: dict[int, Motion],
    method: str,
    given: NoiseLaw | None,
) -> tuple[list[PlaneRule], list[Any]]:
    """A rule for each plane; then the dark, the flat and the sigma map, as planes or numbers."""
    pixels, exposures = (np.array(part, np.float64).swapaxes(0, 1) for part in zip(*samples, strict=True))
    law, sigmas = split_map(given, frames.first)
    dark, flat = frames.calibration
    maps = [
        0.0 if dark is None else dark,
        1.0 if flat is None else flat,
        1.0 if sigmas is None else frames.spread(sigmas, "sigma"),
    ]
    known = None if law is None else _plane_laws(frames, law, len(pixels))
    shape = frames.reference.shape[1:]
    kept = np.array([1 if motion.is_still else motion.noise_kept(shape) for motion in motions.values()])
    rules = []
    for index, (views, (gains, offsets)) in enumerate(zip(pixels, exposures.swapaxes(1, 2), strict=True)):
        darks, flats = (sampler.pick(part)[index] if np.ndim(part) else part for part in maps[:2])
        views = (views - offsets[:, None]) / gains[:, None] * flats + darks
        centres = median(views)
        centres = centres[np.isfinite(centres)] if np.isfinite(centres).any() else np.zeros(1)
        if known is not None:
            own, level = known[index], np.full(len(gains), centres.mean())
            variances = kept / gains**2
            if isinstance(own, Stabilisable) and own.deviation(level).all():
                variances *= (own.deviation(level * gains + offsets) / own.deviation(level)) ** 2
        elif len(views) == 1:
            own, variances = estimate_law(Source.of(frames.reference[index]).survey(0)), kept
        else:
            variances = relative_variances(views) * np.median(
                kept
            )  # so that the law is that of a frame as it was taken
            own = fit_views(views, variances)
            own = fit_tails(views, own) if method in ("mle", "moments") else own
        ordinary = isinstance(own, Stabilisable | Composite)
        levels = (
            np.median(centres, keepdims=True)
            if isinstance(own, Gaussian)
            else np.unique(np.quantile(centres, [0.02, 0.5, 0.98]))
        )
        rules.append(
            PlaneRule(
                METHODS[method if ordinary or method != "auto" else "mle"], own, gains, offsets, variances, levels
            )
        )
    return rules, maps
