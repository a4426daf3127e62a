"""Deblurring stars, beads or puncta apart from what lies behind them.

No PSF is exact enough for a source that stands thousands of sigmas high, and a solver makes up for the difference
with a dark moat. So the sources are fitted alone, and what lies behind them is deblurred from the data around them.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import double, extend, fill_missing, halve, median, regional_mean, smooth
from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.emission import Emission
from clearbayes.estimators.inverse.light import Measured, fit_within
from clearbayes.estimators.inverse.peaks import Peaks, defects
from clearbayes.estimators.inverse.problem import Observed, Problem
from clearbayes.estimators.inverse.saturation import saturated_in, with_stars_completed
from clearbayes.estimators.solving import Solution, conjugate_gradients

_WING_ERROR = 0.5  # the relative error in the wings of a PSF that is a few per cent too wide
_SUBTRACTED = 0.68  # of the wings, before the light behind them is deblurred
_STIFFNESS = 8.0  # the plate smooths over about five pixels, so that it does not continue the noise
_STEPS = 24
Part = tuple[int, slice]


def thin_plate(values: Floats, weights: Floats) -> Floats:
    """A smooth surface that continues the slope and curvature around the places where `weights` are near 0."""
    sums, weights = halve(values * weights), halve(weights)
    means = sums / np.maximum(weights, 1e-12)
    start = fill_missing(means, weights > weights.max() / 2)

    def bending(surface: Floats) -> Floats:
        bends = surface - smooth(surface)
        return _STIFFNESS * (bends - smooth(bends))

    target = weights * (means - start) - bending(start)
    step = conjugate_gradients(lambda surface: weights * surface + bending(surface), target, tolerance=1e-4, most=100)
    return double(start + step.image, values.shape)


@dataclass(frozen=True, eq=False)
class PointSources(Problem):
    """`sharpening` shows where the sources are, and `diffuse` deblurs the rest. The PSF is of one plane."""

    sharpening: Emission
    diffuse: Problem

    @property
    def notes(self) -> tuple[str, ...]:
        """Those of its parts."""
        return (*self.diffuse.notes, "fitted any bright point sources apart from what lies behind them")

    @property
    def reach(self) -> tuple[int, int] | None:
        """That of the diffuse light's prior."""
        return self.diffuse.reach

    def stopband_misfit(self, survey: Survey) -> float:
        """A few bright points have no power-law spectrum to test against."""
        return 0.0

    @property
    def noise_share(self) -> float:
        """As for the diffuse light."""
        return self.diffuse.noise_share

    def sample(self, colour: int, mean: Floats, rng: np.random.Generator) -> Floats:
        """As for the diffuse light."""
        return self.diffuse.sample(colour, mean, rng)

    def unobserved(self, estimate: Floats, valid: NDArray[np.bool_]) -> Floats:
        """As for any light: a star is no sign of hidden detail around it."""
        return self.sharpening.unobserved(estimate, valid)

    def _behind(self, observed: Observed, part: Part, points: Floats) -> tuple[Floats, Floats]:
        """The data without the blurred `points`, and the share of its weight that each value keeps."""
        values, emission = observed.values[part], self.sharpening
        light = np.maximum(emission.blur(values.shape)(points), 0) * emission.unit(part[0])
        rest = values - _SUBTRACTED * light  # a faint halo does less harm than a moat
        trust = 1 / (1 + (_WING_ERROR * light / emission.deviation(part[0], regional_mean(values - light, 2))) ** 2)
        around = thin_plate(rest, trust * (observed.weights[part] > 0))
        return around + trust * (rest - around), trust

    def _fitted(self, observed: Observed, part: Part, behind: Floats, points: Floats) -> Floats:
        """The points, in units of the noise, over the blurred light `behind` them."""
        values, emission, unit = observed.values[part], self.sharpening, self.sharpening.unit(part[0])
        variances = (emission.deviation(part[0], behind) / unit) ** 2

        def precisions(light: Floats) -> Floats:
            """Only a variance that grows as the light does keeps the flux under a PSF of the wrong width."""
            return np.asarray(observed.weights[part] / (variances + np.sqrt(variances) * light), np.float32)

        saturated = saturated_in(values, self.channel.noises[part[0]].ceiling)
        data = Measured(np.asarray((values - behind) / unit, np.float32), precisions, saturated)
        return fit_within(emission.blur(values.shape), data, points, _STEPS)

    def _points(self, observed: Observed, part: Part, sharp: Floats) -> tuple[Floats, Peaks]:
        """The light of one plane's point sources, in units of the noise, and their peaks."""
        emission, seen = self.sharpening, observed.values[part][0]
        blur = emission.blur((1, *seen.shape))
        peaks = Peaks.of(sharp, seen, partial(emission.deviation, part[0]), self.stencil.psf)
        points = np.zeros(blur.in_shape, np.float32)
        for _ in range(2):
            points[blur.inside] = peaks.light() / emission.unit(part[0])
            if not peaks.places.any():
                break
            points = self._fitted(observed, part, self._behind(observed, part, points)[0], points)
            peaks, before = peaks.without_knots(points[blur.inside][0]), peaks
            if np.array_equal(peaks.places, before.places):
                break
        return points, peaks

    def _without_defects(self, observed: Observed) -> tuple[Observed, Floats]:
        """The tile with its dead pixels, hot pixels and cosmic rays missing; and the light of the last two.

        They never passed through the optics, so sharpening them would only make rings.
        """
        values, weights, psf = observed.values.copy(), observed.weights.copy(), self.stencil.psf[0]
        spikes = np.zeros_like(values)
        for colour, plane in np.ndindex(values.shape[:2]):
            seen = observed.values[colour, plane]
            deviations = self.sharpening.deviation(colour, median(seen))
            hot, dead = defects(seen, deviations, psf)
            values[colour, plane], weights[colour, plane, hot | dead] = fill_missing(seen, ~(hot | dead)), 0
            spikes[colour, plane] = hot * (seen - values[colour, plane])
        return replace(observed, values=values, weights=weights), spikes

    def _completed(self, observed: Observed) -> Observed:
        """The tile with the cores of its saturated stars."""
        values = observed.values.copy()
        for colour, plane in np.ndindex(values.shape[:2]):
            seen, weights = values[colour, plane], observed.weights[colour, plane]
            if (saturated := saturated_in(seen, self.channel.noises[colour].ceiling)) is not None:
                deviations = np.where(weights > 0, self.sharpening.deviation(colour, seen), np.inf)
                seen[...] = with_stars_completed(seen, deviations, saturated, self.stencil.psf[0])
        return replace(observed, values=values)

    def solve(self, observed: Observed) -> Solution:
        """The estimate of one tile. Spikes are kept as they were seen."""
        observed, spikes = self._without_defects(self.inliers(observed))
        found = self._separately(self._completed(observed))
        return replace(found, image=found.image + spikes)

    def _separately(self, observed: Observed) -> Solution:
        emission = self.sharpening
        sharpened, blur = emission.solve(observed), emission.blur((1, *observed.values.shape[2:]))
        rest, weights, sources = observed.values.copy(), observed.weights.copy(), []
        for part in emission.parts_of(observed):
            points, peaks = self._points(observed, part, sharpened.image[part][0])
            if peaks.places.any():
                rest[part], trust = self._behind(observed, part, points)
                weights[part] *= trust
                sources.append((part, points, peaks))
        if not sources and self.diffuse is emission:
            return sharpened
        found = self.diffuse.solve(replace(observed, values=rest, weights=weights, start=None))
        image = found.image.copy()
        for part, points, peaks in sources:
            behind = blur(extend(image[part], blur.in_shape))
            light = self._fitted(observed, part, behind, points)[blur.inside][0]
            image[part] += peaks.drawn(light) * emission.unit(part[0])
        return replace(found, image=image)
