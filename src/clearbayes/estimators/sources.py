"""Deblurring bright sources on a dark ground, such as stars or beads.

A linear pull rings around a source that stands thousands of sigmas high, and a denoiser takes the
rings for signal. Here the light above the ground stays positive, and each pull keeps its flux.
"""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.survey import Survey
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.plug_and_play import LinearData, Schedule

SCHEDULE = Schedule(rounds=8, first=0.0, last=3.0, least=0.0, trust=0.15, momentum=0.0, closing=12.0)
_STEPS = 12
_LOPSIDED = 25  # the height above the median, over the depth below it
_BRIGHT = 400, 60  # that height in sigmas, for wide and for compact sources; fainter ones do better with a linear pull
_DOUBTED = 30.0  # sigmas at which a source's own error, from its photons or its PSF, equals the ground's noise
_WINDOW = 41


def has_dark_ground(survey: Survey, sigma: float) -> bool:
    """Whether the image reaches far above its usual level, and hardly below it."""
    known = survey.valid.all(axis=0)
    if not known.any():
        return False
    grey = np.where(known, survey.values, 0).mean(axis=0)
    low, usual, high = np.quantile(thinned(grey[known], 50_000), [0.01, 0.5, 0.99])
    height = smooth(np.where(known, grey, usual)).max() - usual
    is_compact = high - usual < 0.2 * height
    return bool(height > max(_LOPSIDED * (usual - low), _BRIGHT[int(is_compact)] * sigma))


@dataclass(frozen=True, eq=False)
class Sources:
    """The light above `ground`, for the blur and the laws of `data`. `noises` are each colour's sigma on the ground."""

    data: LinearData
    ground: Floats
    noises: list[float]

    @classmethod
    def of(cls, data: LinearData, reach: tuple[int, ...]) -> "Sources":
        """The ground is a smooth lower envelope, over windows wider than a PSF of the shape `reach`."""
        from scipy.ndimage import minimum_filter

        window = 1, 2 * reach[0] - 1, *(max(2 * side + 1, _WINDOW) for side in reach[1:])
        ground = regional_mean(minimum_filter(smooth(smooth(data.observed)), window), 3)
        noises = [float(np.mean(data.deviation(colour, own))) for colour, own in enumerate(ground)]
        lowered = [
            np.maximum(own - 2 * noise, law.least_clean)
            for own, noise, law in zip(ground, noises, data.laws, strict=True)
        ]
        return cls(data, np.array(lowered, ground.dtype), noises)

    def _variance(self, colour: int, light: Floats) -> Floats:
        light = np.maximum(light, 0)
        level = light + float(self.ground[colour].mean())
        return self.data.deviation(colour, level) ** 2 + self.noises[colour] / _DOUBTED * light

    def scale(self, x: Floats) -> Floats:
        """The noise at a smoothed x, over its typical level."""
        ratios = [self._variance(at, smooth(smooth(own))) / self.data.sigmas[at] ** 2 for at, own in enumerate(x)]
        return np.sqrt(np.mean(ratios, axis=0)).astype(x.dtype)

    def pull(self, x: Floats, precision: Floats | float) -> Floats:
        """Accelerated Richardson-Lucy steps, each held near x."""
        return np.array([self._pull(colour, own, precision) for colour, own in enumerate(x)])

    def _pull(self, colour: int, start: Floats, precision: Floats | float) -> Floats:
        data, operator, unit = self.data, self.data.operator, self.noises[colour]
        seen = np.maximum(data.observed[colour] - self.ground[colour], 0) / unit
        trusted, saturated = np.minimum(data.counts[colour], 1), data.observed[colour] >= data.ceilings[colour]
        covered, start = operator.adjoint(np.ones_like(seen)), start / unit
        x = before = np.maximum(start, 0.05)
        for step in range(_STEPS):
            ahead, before = x * np.clip(x / before, 0.5, 2) ** (step / (step + 3)), x
            gaps = seen / np.maximum(operator(ahead), 1e-3) - 1
            counted = ahead * np.maximum(
                operator.adjoint(1 + trusted * np.where(saturated, np.maximum(gaps, 0), gaps)), 0
            )
            ridge = precision * self._variance(colour, ahead * unit) / np.maximum(ahead, 0.05)
            # The positive root of ridge * x**2 + slope * x = counted, in the form that keeps its digits.
            slope = covered - ridge * start
            reach = np.sqrt(slope**2 + 4 * ridge * counted) + abs(slope)
            x = np.maximum(np.where(slope > 0, 2 * counted / (reach + 1e-20), reach / (2 * ridge)), 0.01).astype(
                seen.dtype
            )
        return x * unit
