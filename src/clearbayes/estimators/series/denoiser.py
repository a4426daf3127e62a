"""The noise law's wrapper, for a prior that sees many views."""

from dataclasses import dataclass, fields, replace

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.series.prior import BandPrior
from clearbayes.estimators.under_law import LawDenoiser, Reduction
from clearbayes.noise.lone_pixels import HEIGHT, Places


@dataclass(frozen=True, eq=False)
class SeriesDenoiser(LawDenoiser):
    """A `LawDenoiser` whose prior is a `SeriesPrior` or a `BandPrior`."""

    @classmethod
    def of(cls, fitted: LawDenoiser, prior: Prior, quick: Prior) -> "SeriesDenoiser":
        """The same noise under these priors. Many views hold enough photons between them to need no 2x2 sums."""
        plan = replace(fitted.plan, scarce=False, skewed=fitted.plan.skewed and not fitted.plan.scarce)
        plan = replace(plan, grain=0.0)  # grain that lasts is kept, and the error map need not assume it
        settings = {field.name: getattr(fitted, field.name) for field in fields(fitted)}
        return cls(**{**settings, "plan": plan, "prior": prior, "quick": quick})

    def _speckled(self, observed: Floats, reduction: Reduction) -> Reduction:
        """Always by the linear step, so that dates are averaged as intensities and keep their means.

        No point target is set aside, since one that lasts is better known from all dates than from one.
        """
        plan, (first, estimate) = self.plan, reduction
        pilot = estimate(first.denoised(self.quick).change)
        components, finish = self._refining(plan.to_linear(observed), plan.to_linear(pilot))
        return components, lambda change: plan.from_linear(finish(change))

    def lone_pixels(self, observed: Floats, scores: Floats) -> Places:
        """Those that are lone among their views too. One that lasts is part of the scene, which all views estimate."""
        places, axis = super().lone_pixels(observed, scores), 0 if isinstance(self.prior, BandPrior) else 1
        if self.hot_pixels or (last := scores.shape[axis] - 1) == 0:
            return places
        at = places[axis]
        before, after = (
            scores[*places[:axis], near, *places[axis + 1 :]] for near in (abs(at - 1), last - abs(last - at - 1))
        )
        lone = scores[places] - np.maximum(before, after) > HEIGHT * 0.75
        return tuple(index[lone] for index in places)
