"""A power law that makes stars, beads and thin lines easy to interpolate.

A star's height spans orders of magnitude within a few pixels, so any interpolation of its values rings, and digs a
dark moat. A root of its height above the sky is a gentle bump, and no value maps back to under the sky.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.rounds import contrast_of

_REACH = 6  # pixels; of each of the two box filters that smooth the ground
_LEAST_HEIGHT = 0.1  # of the knee; an estimate may fall under the ground by the rest


@dataclass(frozen=True)
class StretchRule:
    """The power is ``(skewness / found)**falloff``, up to 1; the `knee` is in units of the contrast."""

    skewness: float
    falloff: float
    knee: float


RULE = StretchRule(skewness=1.2, falloff=0.65, knee=0.1)
"""Chosen on training scenes; ``training/tune_constants.py`` searches from these values."""


@dataclass(frozen=True)
class Stretch:
    """``u = (sign * (x - base) / knee)**power``, where the base lies one `knee` beyond the local ground.

    The `sign` is 1 for bright detail on a dark ground and -1 for the opposite. `contrast` is that of u.
    """

    power: float
    sign: float
    knee: float
    contrast: float = 1.0

    @classmethod
    def fit(cls, survey: Survey, contrast: float) -> "Stretch | None":
        """The more the detail lies on one side of its surroundings, the lower the power. Photographs need none."""
        if not contrast:
            return None
        values = fill_missing(survey.values, survey.valid)
        grey = values.mean(axis=0)
        detail = (grey - regional_mean(grey, 2)).astype(np.float64) / contrast
        squares = detail * detail
        skewness = float(np.mean(squares * detail) / (np.mean(squares) ** 1.5 + 1e-9))
        if abs(skewness) <= RULE.skewness:
            return None
        found = cls((RULE.skewness / abs(skewness)) ** RULE.falloff, float(np.sign(skewness)), RULE.knee * contrast)
        return replace(found, contrast=contrast_of(replace(survey, values=found.forward(values, found.base(values)))))

    @property
    def ground_contrast(self) -> float:
        """The contrast of u, in the units of x near the ground. A few bright stars hardly raise it."""
        return self.contrast * self.knee / self.power

    def base(self, values: Floats) -> Floats:
        """A smooth surface that lies at least one knee beyond every value within a pixel."""
        ground = ndimage.minimum_filter(self.sign * values, 4 * _REACH + 3, axes=(-2, -1))
        for _ in range(2):
            ground = ndimage.uniform_filter(ground, 2 * _REACH + 1, axes=(-2, -1))
        return self.sign * (ground - self.knee)

    def heights(self, values: Floats, base: Floats) -> Floats:
        """In knees."""
        return np.maximum((values - base) * (self.sign / self.knee), _LEAST_HEIGHT)

    def forward(self, values: Floats, base: Floats) -> Floats:
        """From x to u."""
        return self.heights(values, base) ** self.power

    def heights_of(self, stretched: Floats) -> Floats:
        """From u to the heights."""
        return np.maximum(stretched, _LEAST_HEIGHT**self.power) ** (1 / self.power)

    def backward(self, stretched: Floats, base: Floats) -> Floats:
        """From u to x."""
        return base + self.heights_of(stretched) * (self.sign * self.knee)
