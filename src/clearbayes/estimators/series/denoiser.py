"""The noise law's wrapper, for a prior that sees many views."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import fill_missing, median, regional_mean
from clearbayes.core.types import Floats
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.series.prior import BandPrior
from clearbayes.estimators.under_law import LawDenoiser, Reduction
from clearbayes.noise.lone_pixels import HEIGHT, Places
from clearbayes.noise.scatterers import passing_targets, point_targets, with_means_of

_UNSTABILISED = 1.2  # the skewness of 0.6 photons; under that, no transform gives the noise unit variance
_LEAST_KNOWN = 0.25  # of the pixels nearby; a wider hole counts no less
_TARGET_LOOKS = 1.0  # a target outshines even one look's speckle, by 12 dB; fainter points gain more from the prior


def _holes(valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The missing pixels of views that have some left. The prior leaves out a view that has none."""
    return ~valid & valid.any(axis=(2, 3), keepdims=True)


@dataclass(frozen=True, eq=False)
class SeriesDenoiser(LawDenoiser):
    """A `LawDenoiser` whose prior is a `SeriesPrior` or a `BandPrior`."""

    @classmethod
    def of(cls, fitted: LawDenoiser, prior: Prior, quick: Prior) -> "SeriesDenoiser":
        """The same noise under these priors. Many views hold enough photons between them to need no 2x2 sums."""
        skewed = fitted.plan.skewness > _UNSTABILISED if fitted.plan.scarce else fitted.plan.skewed
        plan = replace(fitted.plan, scarce=False, skewed=skewed)
        plan = replace(plan, grain=0.0)  # grain that lasts is kept, and the error map need not assume it
        if isinstance(prior, BandPrior):  # a dim band is mostly zeros because it counts photons, and is not clipped
            plan = replace(plan, limits=tuple(replace(limits, low=-np.inf) for limits in plan.limits))
        settings = {field.name: getattr(fitted, field.name) for field in fields(fitted)}
        return cls(**{**settings, "plan": plan, "prior": prior, "quick": quick})

    def __call__(
        self, values: Floats, valid: NDArray[np.bool_], sigmas: Floats | None = None, tile: Any = None
    ) -> list[Floats]:
        """Under speckle, a point target keeps its observed values, and their error.

        The prior finds changes by patches, so it would flatten the history of a single pixel.
        """
        if (holes := _holes(valid)).any():  # a filled pixel repeats its neighbours' noise, so they count for less
            known = np.maximum(1 - regional_mean(holes.astype(values.dtype), 1), _LEAST_KNOWN)
            sigmas = known**-0.5 * (1 if sigmas is None else sigmas)
        outputs = super().__call__(values, valid, sigmas, tile)
        if self.plan.looks and not any(self.plan.outliers):
            estimate = fill_missing(outputs[0], valid)
            targets, ground = self._targets(estimate)
            observed = self.plan.to_linear(np.where(valid, values, estimate))
            passing, usual = passing_targets(observed, self.plan.to_linear(estimate), self.plan.looks)
            targets, ground = targets | passing, np.where(targets, ground, self.plan.from_linear(usual))
            if not (targets := targets & valid).any():
                return outputs
            # Regions keep their means, so what a target lost has gone to its surroundings, which must give it back.
            seen, found = (self.plan.to_linear(np.where(targets | ~valid, ground, part)) for part in (values, estimate))
            outputs[0] = np.where(
                targets, values, np.where(valid, self.plan.from_linear(with_means_of(seen, found)), np.nan)
            )
            if self.uncertainty:  # a date that speckle has dimmed is known no better than the others
                deviation = self._deviation(np.where(targets, np.maximum(values, estimate), estimate), sigmas)
                outputs[1] = np.where(targets, deviation, outputs[1])
        return outputs

    @property
    def _view_axis(self) -> int:
        return 0 if isinstance(self.prior, BandPrior) else 1

    def filled(self, values: Floats, valid: NDArray[np.bool_]) -> Floats:
        """A missing pixel gets its mean over the other views, plus what its neighbours show beyond their means."""
        plain, holes = fill_missing(values, valid), _holes(valid)
        if self.plan.looks or not holes.any():  # under speckle, detail multiplies the ground
            return plain
        counts = valid.sum(axis=(axis := self._view_axis), keepdims=True)
        # Only fine detail is taken from other views, since they may differ in level, and each pixel has its own set.
        detail = np.where(valid, plain - regional_mean(plain, 2), 0).sum(axis=axis, keepdims=True)
        detail /= np.maximum(counts, 1)
        guess = detail + fill_missing(values - detail, valid)
        return np.where(holes & (counts > 0), guess, plain)

    def _targets(self, estimate: Floats) -> tuple[NDArray[np.bool_], Floats]:
        """The point targets of an estimate, and the ground under them. In the data, speckle would pick the dates."""
        intensities = self.plan.to_linear(estimate)
        ground = np.exp(regional_mean(np.log(np.maximum(intensities, 1e-30)), 1))
        ground = np.maximum(ground, median(intensities))  # the bright side of an edge is no target
        # One that lasts is kept on its dim dates too, or its mean would be biased.
        lasting = point_targets(
            intensities.mean(axis=1, keepdims=True), ground.mean(axis=1, keepdims=True), _TARGET_LOOKS
        )
        return lasting | point_targets(intensities, ground, _TARGET_LOOKS), self.plan.from_linear(ground)

    def _simulated_error(self, estimate: Floats, sigmas: Floats | None) -> Floats:
        """Without the point targets, whose large errors would be pooled with their neighbours'."""
        if self.plan.looks and not any(self.plan.outliers):
            targets, ground = self._targets(estimate)
            estimate = np.where(targets, ground, estimate)
        return super()._simulated_error(estimate, sigmas)

    def _speckled(self, observed: Floats, reduction: Reduction) -> Reduction:
        """Always by the linear step, so that dates are averaged as intensities and keep their means."""
        plan, pilot = self.plan, self._speckle_pilot(observed, reduction)
        components, finish = self._refining(plan.to_linear(observed), plan.to_linear(pilot))
        return components, lambda change: plan.from_linear(finish(change))

    def lone_pixels(self, observed: Floats, scores: Floats) -> Places:
        """Those that are lone among their views too. One that lasts is part of the scene, which all views estimate."""
        places, axis = super().lone_pixels(observed, scores), self._view_axis
        if self.hot_pixels or (last := scores.shape[axis] - 1) == 0:
            return places
        at = places[axis]
        before, after = (
            scores[*places[:axis], near, *places[axis + 1 :]] for near in (abs(at - 1), last - abs(last - at - 1))
        )
        lone = scores[places] - np.maximum(before, after) > HEIGHT * 0.75
        return tuple(index[lone] for index in places)
