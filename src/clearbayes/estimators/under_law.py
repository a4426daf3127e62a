"""One wrapper that lets any prior, as a denoiser of Gaussian noise, serve every noise law.

Each law is reduced to one problem under Gaussian noise. The prior solves that, and the reduction is undone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import double, fill_missing, halve, median, regional_mean, smooth
from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators.colour import Components
from clearbayes.estimators.emission.refitting import Refitted
from clearbayes.estimators.error_maps import ErrorTerms, assumed_grain, removed_excess, simulated_error
from clearbayes.estimators.law_plan import SCARCE, LawPlan, per_colour
from clearbayes.estimators.methods import METHODS, Setting
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.refits import Refits, apply_refits
from clearbayes.noise.banding import without_bands
from clearbayes.noise.bayer import are_hot, with_equal_greens
from clearbayes.noise.clipping import Limits
from clearbayes.noise.colour import shared_sigma, typical_sigmas
from clearbayes.noise.law import NoiseLaw, Stabilisable
from clearbayes.noise.lone_pixels import Places, lone_pixels, surroundings
from clearbayes.noise.scatterers import point_targets, tempered, with_means_of, without_nulls


@dataclass(frozen=True)
class Tuning:
    """The constants of the reductions, fitted by ``training/tune_constants.py``.

    Parameters
    ----------
    skewed_inflation : float
        A refining step assumes this many times the noise's sigma, since its tail is longer than a Gaussian's.
    scarce_step : float
        Where photons are fewest, the share of the residual that a refining step takes.
    outlier_inflations : tuple of float
        The same as `skewed_inflation`, for each round of weighing outliers; early rounds miss some.
    """

    skewed_inflation: float
    scarce_step: float
    outlier_inflations: tuple[float, ...]


TUNING = Tuning(skewed_inflation=1.15, scarce_step=0.5, outlier_inflations=(2.2, 1.6, 1.3, 1.05))
ALIGNMENT = 1, 96
"""Tiles start at multiples of these (planes, pixels), where every lattice of references repeats, on two scales."""
_DARK = 0.7  # the skewness at two photons; sums count less and less from there to eight

Reduction = tuple[Components, Callable[[Floats], Floats]]
"""A problem under Gaussian noise, and the function from the prior's change to the estimate of the image."""


class _Restored(NamedTuple):
    """An estimate; its error and weights, where the prior tells them; and the least error that refits leave."""

    image: Floats
    std: Floats | None = None
    least_std: Floats | float = 0.0
    weights: Floats | None = None


@dataclass(frozen=True, eq=False)
class LawDenoiser:
    """Denoises the tiles of one channel.

    Parameters
    ----------
    plan : LawPlan
        The noise.
    prior, quick : Prior
        For the result, and for first estimates.
    hot_pixels : bool
        Replace lone bright pixels.
    uncertainty : bool
        Also give the standard deviation of the error.
    strict : bool
        Refuse values that the law forbids. A law that was estimated from a sample must not.
    weighed : int
        How many estimates the prior combines; their weights are returned too.
    refits : Refits
        These give back signal that the prior removed with the noise.
    """

    plan: LawPlan
    prior: Prior
    quick: Prior
    hot_pixels: bool = False
    uncertainty: bool = False
    strict: bool = False
    weighed: int = 0
    refits: Refits = ()

    @classmethod
    def fit(
        cls, law: NoiseLaw, survey: Survey, extent: tuple[int, ...], build: Callable[[Setting], Prior], effort: int
    ) -> "LawDenoiser":
        """For a channel of (planes, rows, columns) `extent`, from a method's builder and a preset's rank."""
        plan = LawPlan.fit(law, survey, classify=build is METHODS["auto"])  # other methods use no trained weights
        setting = Setting(effort, extent, plan.axes.correlated, survey.paired, plan.emission)
        prior, hurried = build(setting), replace(setting, effort=0)
        if not prior.adaptive:
            return cls(plan, prior, build(hurried))
        quick = METHODS["nlbayes"](hurried)
        if not any(plan.noisy):
            return cls(plan, quick, quick)
        (sample, _), *_ = cls(plan, quick, quick).reduce(fill_missing(survey.values, survey.valid), survey.sigmas)
        fitted = prior.prepare(list(sample.values), sample.noises, extent)
        return cls(plan, fitted, quick, weighed=fitted.weighed)

    def __call__(
        self, values: Floats, valid: NDArray[np.bool_], sigmas: Floats | None = None, tile: Any = None
    ) -> list[Floats]:
        """The estimate of a tile (colours, planes, rows, columns), then its error map and weights; NaN where missing.

        `sigmas` is a map that multiplies a Gaussian law's sigma. Where the `tile` lies makes no difference.
        """
        whole = valid.all()
        for index in range(len(values) if self.strict else 0):
            self.plan.law.channel(index).check(values[index] if whole else values[index][valid[index]])
        result, std, least_std, weights = self._restore(self.filled(values, valid), sigmas)
        outputs = [result]
        if self.uncertainty:
            outputs.append(np.maximum(self._simulated_error(result, sigmas) if std is None else std, least_std))
        shares = [np.float64(1 / self.weighed) for _ in range(self.weighed)] if weights is None else weights
        outputs += [np.broadcast_to(share, values.shape) for share in shares]
        return outputs if whole else [np.where(valid, output, np.nan) for output in outputs]

    def filled(self, values: Floats, valid: NDArray[np.bool_]) -> Floats:
        """The values with a guess for each missing one."""
        return fill_missing(values, valid)

    def _simulated_error(self, estimate: Floats, sigmas: Floats | None) -> Floats:
        def observe(clean: Floats, rng: np.random.Generator) -> Floats:
            noisy = self.plan.simulate(clean, rng)
            return noisy if sigmas is None else clean + (noisy - clean) * sigmas

        plain = replace(self, uncertainty=False)
        error = simulated_error(estimate, lambda clean, rng: plain._restore(observe(clean, rng), sigmas).image)
        # The estimate has lost the true image's grain, so no simulation from it can show that.
        deviation = self._deviation(estimate, sigmas) * np.reshape(self.plan.noisy, (-1, 1, 1, 1))
        return np.hypot(error, deviation * np.sqrt(assumed_grain(self._grain(deviation), self.plan.emission)))

    def _grain(self, deviation: Floats) -> Floats:
        """The assumed grain, which is even in the image's units, in units of a noise of this `deviation`."""
        typical = self.plan.axes.units[:, 1].reshape(-1, 1, 1, 1).astype(deviation.dtype)
        return self.plan.grain * (typical / np.maximum(deviation, 1e-3 * typical)) ** 2

    def _deviation(self, estimate: Floats, sigmas: Floats | None) -> Floats:
        deviation = per_colour(lambda law, colour: law.deviation(colour), self.plan.laws, estimate)
        return deviation if sigmas is None else deviation * sigmas

    def _calibrated_error(
        self, estimate: Floats, change: Floats, variance: Floats, sigmas: Floats | None, lone: Places
    ) -> Floats:
        """The error map, from the `variance` that the prior gives for its `change` to the stabilised image."""
        plan, deviation = self.plan, self._deviation(estimate, sigmas)
        if sigmas is not None:
            change, variance = change / np.maximum(sigmas, 1e-4), variance / np.maximum(sigmas, 1e-4) ** 2
        skewness = per_colour(lambda law, colour: law.skewness(colour), plan.laws, estimate)
        skewed = 1.0 if plan.skewed else np.clip(2 * skewness / SCARCE - 1, 0, 1)
        excess = removed_excess(change, variance)
        variance = ErrorTerms(variance, self._grain(deviation), excess, plan.emission, skewed).variance()
        variance[lone] = 1
        return np.sqrt(variance) * deviation

    def _with_counted_flux(self, estimate: Floats, observed: Floats, lone: Places) -> Floats:
        """Give each region the photons counted there. The unbiased inverse does so only under an exact law."""
        if not all(law.binned() for law in self.plan.laws):
            return estimate
        missing, deviation = observed - estimate, np.maximum(self._deviation(estimate, None), 1e-30)
        missing[lone] = 0
        return estimate + deviation * regional_mean(missing / deviation, 4)

    def _restore(self, observed: Floats, sigmas: Floats | None) -> _Restored:
        plan, std = self.plan, None
        if not any(plan.noisy):
            if any(plan.outliers):
                return _Restored(self._inliers(observed)[0])
            return _Restored(observed.copy(), np.zeros_like(observed))
        (components, finish), sigmas, lone = self.reduce(observed, sigmas)
        found = components.denoised(self.prior, with_variance=self.uncertainty and not any(plan.outliers))
        result = finish(found.change)
        least_std = apply_refits(self.refits, plan, result, observed, sigmas, lone, self.uncertainty)
        if isinstance(self.prior, Refitted) and not (plan.skewed or any(plan.outliers)):
            result = self._with_counted_flux(result, observed, lone)
        if not self.hot_pixels:
            result[lone] = observed[lone]
        if found.variance is not None:
            std = self._calibrated_error(result, found.change, found.variance, sigmas, lone)
        for index, (law, limits) in enumerate(zip(plan.laws, plan.limits, strict=True)):
            if not (plan.noisy[index] or plan.outliers[index]):
                result[index] = observed[index]
            elif limits != Limits() and sigmas is None:
                result[index] = limits.unclip(result[index], observed[index], law.variance)
        if sigmas is not None:
            np.copyto(result, observed, where=sigmas == 0)
        return _Restored(result, std, least_std, found.weights)

    def reduce(self, observed: Floats, sigmas: Floats | None) -> tuple[Reduction, Floats | None, Places]:
        """The Gaussian problem for a tile, its map of sigmas, and the lone bright pixels that were set aside."""
        plan = self.plan
        if any(plan.law.bands):
            observed = without_bands(observed, *plan.law.bands)
        if plan.bayer and all(plan.noisy):
            green = plan.bayer.index("G")
            observed = with_equal_greens(observed, plan.bayer, plan.laws[green].deviation(observed[green]))
        if plan.curves:
            shared = shared_sigma(plan.curves, typical_sigmas(plan.laws, observed), observed)
            sigmas = np.broadcast_to(shared if sigmas is None else shared * sigmas, observed.shape)
        if any(plan.outliers):
            return self._without_outliers(observed), sigmas, (np.zeros(0, np.intp),) * 4
        stabilised = plan.stabilise(observed)
        # Unless the level comes off first, every dip in a map of sigmas is a peak.
        scores = stabilised if sigmas is None else (stabilised - median(stabilised)) / np.maximum(sigmas, 1e-6)
        lone = self.lone_pixels(observed, scores)
        if lone[0].size:  # they would leak into their neighbours
            kept = ~are_hot(observed, lone) if plan.bayer else slice(None)
            observed = observed.copy()
            observed[lone], stabilised[lone] = surroundings(observed, lone), surroundings(stabilised, lone)
            lone = tuple(index[kept] for index in lone)
        reduction = self._stabilised(observed, stabilised, None if sigmas is None else sigmas**2)
        if plan.looks:
            return self._speckled(observed, reduction), sigmas, lone
        if not plan.skewed:
            return reduction, sigmas, lone
        components, finish = self._refining(plan.to_linear(observed), plan.to_linear(_solved(reduction, self.quick)))
        return (components, lambda change: plan.from_linear(finish(change))), sigmas, lone

    def lone_pixels(self, observed: Floats, scores: Floats) -> Places:
        """The bright pixels that the prior is not to see. `scores` are the values in units of their noise."""
        return lone_pixels(observed, scores)

    def _stabilised(
        self, observed: Floats, stabilised: Floats, variance: Floats | None = None, inflation: float = 1.0
    ) -> Reduction:
        """The plain reduction: a variance-stabilising transform, and its unbiased inverse."""
        laws = self.plan.laws
        return (
            self.plan.axes.scaled(inflation).split(stabilised, variance),
            lambda change: per_colour(lambda law, *parts: law.corrected(*parts), laws, observed, stabilised, change),
        )

    def _speckle_pilot(self, observed: Floats, reduction: Reduction) -> Floats:
        """A first estimate, from the logarithms."""
        plan = self.plan
        if plan.skewed:
            raised = plan.from_linear(per_colour(without_nulls, plan.to_linear(observed), plan.looks))
            reduction = self._stabilised(raised, plan.stabilise(raised))
        return _solved(reduction, self.quick)

    def _speckled(self, observed: Floats, reduction: Reduction) -> Reduction:
        """Point targets are set aside and keep their values, and regions keep their mean intensity."""
        plan = self.plan
        looks: Any = plan.looks
        intensities, pilot = plan.to_linear(observed), self._speckle_pilot(observed, reduction)
        ground = np.exp(regional_mean(np.log(np.maximum(plan.to_linear(pilot), 1e-30)), 1))
        ground = np.maximum(ground, median(plan.to_linear(pilot)))  # the bright side of an edge is no target
        targets = per_colour(point_targets, intensities, ground, looks)
        rest = np.where(targets, ground, intensities)
        if plan.skewed:
            pilot = np.where(targets, plan.from_linear(ground), pilot)
            shown = per_colour(tempered, rest, plan.to_linear(pilot), looks) if plan.axes.correlated else rest
            components, finish = self._refining(shown, plan.to_linear(pilot))
        else:
            components, finish = self._stabilised(plan.from_linear(rest), plan.stabilise(plan.from_linear(rest)))

        def restore(change: Floats) -> Floats:
            estimate = finish(change) if plan.skewed else plan.to_linear(finish(change))
            return np.where(targets, observed, plan.from_linear(with_means_of(rest, estimate)))

        return components, restore

    def _from_sums(self, observed: Floats) -> Floats:
        """A smooth first estimate from 2x2 averages, which hold enough photons to be stabilised."""
        laws: Any = [law.binned() for law in self.plan.laws]
        stabilised = per_colour(lambda law, colour: law.stabilise(colour), laws, halve(observed))
        stabilised += self.plan.axes.split(stabilised).denoised(self.prior).change
        return double(per_colour(lambda law, colour: law.unstabilise(colour), laws, stabilised), observed.shape)

    def _refining(self, observed: Floats, pilot: Floats) -> Reduction:
        """One step of Fisher scoring from `pilot`: data that are linear in y and have unit variance."""
        laws, step = self.plan.laws, None
        if self.plan.scarce:  # the sums serve only where photons are few; elsewhere they would blur
            skewness = per_colour(lambda law, colour: law.skewness(colour), laws, smooth(pilot))
            dark = np.clip(2 - _DARK / skewness.min(axis=0, keepdims=True), 0, 1)
            pilot, step = pilot + dark * (self._from_sums(observed) - pilot), 1 - dark * (1 - TUNING.scarce_step)
        centres, deviations = per_colour(lambda law, x: np.array(law.linearise(x)), laws, pilot).swapaxes(0, 1)
        scores = np.clip((observed - pilot) / deviations, -1e3, 1e3) * (1 if step is None else step)

        def finish(change: Floats) -> Floats:
            refined = pilot + deviations * (scores + change)
            refined += deviations * regional_mean(observed - refined, 4) / regional_mean(deviations, 4)
            return np.maximum(refined, per_colour(lambda law, colour: law.floor(colour), laws, pilot))

        variance = None if step is None else np.broadcast_to(step**2, scores.shape)
        # Later passes lean on the pilot, so whatever bias it has over large regions goes first.
        unbiased = centres + regional_mean(scores, 4)
        return self.plan.axes.scaled(TUNING.skewed_inflation).split(centres + scores, variance, unbiased), finish

    def _inliers(self, observed: Floats) -> tuple[Floats, Floats]:
        """The data with outliers moved towards an estimate, and their weights. Weighing and denoising take turns."""
        plan = self.plan

        def weigh(law: NoiseLaw | None, inliers: Stabilisable, noisy: bool, y: Floats, x: Floats) -> Floats:
            return law.inlier_weights(y, x, inliers.deviation(x) * noisy) if law else np.ones_like(y)

        estimate = per_colour(lambda law, y: law.robust_guess(y) if law else y, plan.outliers, observed)
        for done, inflation in enumerate(TUNING.outlier_inflations, 1):
            weights = per_colour(weigh, plan.outliers, plan.laws, plan.noisy, observed, estimate)
            estimate = estimate + weights * (observed - estimate)
            if any(plan.noisy) and done < len(TUNING.outlier_inflations):
                estimate = _solved(self._stabilised(estimate, plan.stabilise(estimate), None, inflation), self.quick)
        return estimate, weights

    def _without_outliers(self, observed: Floats) -> Reduction:
        inliers, weights = self._inliers(observed)
        components, finish = self._stabilised(
            inliers, self.plan.stabilise(inliers), None, TUNING.outlier_inflations[-1]
        )
        return components, lambda change: np.where((weights > 0.5) & self.plan.exact_inliers, observed, finish(change))


def _solved(reduction: Reduction, prior: Prior) -> Floats:
    components, finish = reduction
    return finish(components.denoised(prior).change)
