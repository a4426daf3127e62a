"""The prior of each round of the solver."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import fill_missing
from clearbayes.core.survey import Survey
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.any_prior import Builder
from clearbayes.estimators.colour import ColourAxes
from clearbayes.estimators.inverse.schedules import Schedule
from clearbayes.estimators.learned.solving import LearnedRound
from clearbayes.estimators.methods import METHODS, PRESETS, Setting
from clearbayes.estimators.nonlocal_bayes.presets import interpolating
from clearbayes.estimators.nonlocal_bayes.search import references_near
from clearbayes.estimators.prior import Prior
from clearbayes.noise.colour import principal_colours

_FINAL = 0.0, 1.0, 1.8  # by preset; early rounds only find the large shapes, and `fast` does for them


def contrast_of(survey: Survey) -> float:
    """A robust standard deviation of the pixels of a plane, averaged over colours."""
    known = [
        thinned(colour[valid], 20_000).astype(np.float64)
        for colour, valid in zip(survey.values, survey.valid, strict=True)
    ]
    return float(np.mean([1.25 * np.mean(abs(values - values.mean())) if values.size else 0 for values in known]))


@dataclass(frozen=True, eq=False)
class RoundPriors:
    """Removes white noise from arrays of shape (colours, planes, rows, columns).

    The `early` priors take turns, until `final` takes over for the last `final_rounds`. `effort` is the preset's rank.
    The default priors of a picture may end with a `LearnedRound`, which is given the `pattern`.
    """

    axes: ColourAxes
    early: tuple[Prior, ...]
    final: Prior
    effort: int
    final_rounds: float | None = None
    is_default_picture: bool = False
    pattern: Floats | None = None

    @classmethod
    def fit(cls, survey: Survey, extent: tuple[int, ...], effort: int, build: Builder | None) -> "RoundPriors":
        """Find the colour axes, and choose the priors. One that the user gave serves every round."""
        values = fill_missing(survey.values, survey.valid)
        basis = principal_colours(values / (contrast_of(survey) / 5 or 1), [True] * len(values))
        axes, setting = (
            ColourAxes.of(basis, [np.ones((1, 1))] * len(basis)),
            Setting(effort, extent, False, survey.paired),
        )
        if build:
            return cls(axes, (), build(setting), effort, np.inf)
        early, final = (METHODS["auto"](replace(setting, effort=rank)) for rank in (0, min(effort, 1)))
        is_picture = not (setting.thin or setting.related_planes)
        return cls(axes, (early,), final, effort, is_default_picture=is_picture)

    def planned(self, schedule: Schedule, contrast: float) -> tuple[Schedule, LearnedRound | None]:
        """The schedule to run, and the learned round that follows it."""
        if self.is_default_picture and contrast and (short := schedule.hastened):
            is_best = self.effort == PRESETS["best"]
            schedule = replace(schedule, learned=short.learned) if is_best and short.learned else short
        kind = schedule.learned
        return schedule, None if kind is None else LearnedRound(kind, self.axes.basis, contrast, self.pattern)

    def ending_with(self, rounds: float) -> "RoundPriors":
        """With `final` for so many last rounds under `balanced`, unless the number is already fixed."""
        return self if self.final_rounds is not None else replace(self, final_rounds=rounds * _FINAL[self.effort])

    def for_interpolation(self, sizes: tuple[int, ...], unknown: NDArray[np.bool_], pattern: Floats) -> "RoundPriors":
        """The priors that fill in the `unknown` of (planes, rows, columns), with patches of these `sizes` in turn."""
        if Setting(0, unknown.shape, False).thin:
            return self
        within = None if unknown.all() else references_near(unknown)
        return replace(self, early=interpolating(sizes, within), final_rounds=0, pattern=pattern)

    def for_one_solve(self) -> "RoundPriors":
        """A proximal map may remember its last call, so each solve has its own."""
        return replace(self, final=self.final.prepare([], [], ())) if self.final.proximal else self

    def __call__(self, x: Floats, sigma: Floats | float, rounds_left: int) -> Floats:
        """One round's denoising; `sigma` is a number, or a map of one colour's shape."""
        typical = float(np.mean(sigma))
        variance = np.broadcast_to((sigma / typical) ** 2, x.shape) if np.ndim(sigma) else None
        prior = self.final if rounds_left <= (self.final_rounds or 0) else self.early[rounds_left % len(self.early)]
        components = self.axes.in_units(np.array([0, typical])).split(x / typical, variance)
        if prior.adaptive:  # the observation cannot show what the sharp image's coefficients are like
            prior = prior.prepare(list(components.values), components.noises, x.shape[1:])
        return x + np.multiply(components.denoised(prior).change, typical, dtype=x.dtype)
