"""One wrapper that lets any Gaussian denoiser serve every noise law."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import double, fill_missing, halve, regional_mean, smooth
from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators.colour import ColourAxes, Denoiser
from clearbayes.estimators.error_maps import simulated_error
from clearbayes.estimators.law_plan import LawPlan, per_colour
from clearbayes.noise.clipping import Limits
from clearbayes.noise.colour import shared_sigma, typical_sigmas
from clearbayes.noise.field import NoiseField
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import NoiseLaw, Stabilisable
from clearbayes.noise.lone_pixels import lone_pixels, surroundings
from clearbayes.noise.outliers import first_guess, inlier_weights
from clearbayes.noise.photon import PoissonGaussian

SKEWED_CAUTION = 1.15
"""The noise that a refining step assumes, as a multiple of its sigma: its tail is longer than a Gaussian's."""
SCARCE_KEPT = 0.5
_CALIBRATION = 0.95  # errors have heavy tails, so their true sigma gives 90% intervals that are too wide
_DARK = 0.7  # the skewness at two photons; sums count less and less from there to eight
OUTLIER_CAUTION = (2.2, 1.6, 1.3, 1.05)
"""The same for the rounds that sort out outliers; early ones miss some."""

Restored = tuple[Floats, Floats | None]
"""An estimate, and the standard deviation of its error if the denoiser was asked for it."""


@dataclass(frozen=True, eq=False)
class LawDenoiser:
    """Denoises the tiles of one channel.

    Parameters
    ----------
    plan : LawPlan
        The noise.
    denoiser, quick : Denoiser
        For the result, and for first estimates.
    hot_pixels : bool
        Replace lone bright pixels.
    uncertainty : bool
        Also give the standard deviation of the error.
    strict : bool
        Refuse values that the law forbids. A law that was estimated from a sample must not.
    weighed : int
        How many estimates the denoiser combines; their weights are returned too.
    """

    plan: LawPlan
    denoiser: Denoiser
    quick: Denoiser
    hot_pixels: bool = False
    uncertainty: bool = False
    strict: bool = False
    weighed: int = 0

    def __call__(self, values: Floats, valid: NDArray[np.bool_], sigmas: Floats | None = None) -> list[Floats]:
        """The estimate of a tile (colours, planes, rows, columns), then its error map and weights; NaN where missing.

        `sigmas` is a map that multiplies a Gaussian law's sigma.
        """
        whole = valid.all()
        for law, colour, known in zip(self.plan.laws, values, valid, strict=True) if self.strict else ():
            law.check(colour if whole else colour[known])
        weights = [np.full(values.shape[1:], 1 / self.weighed) for _ in range(self.weighed)]

        def noting(components: Any, noises: Any, pilots: Any = None) -> Any:
            estimates, weights[:] = self.denoiser.with_weights(components, noises)  # type: ignore[attr-defined]
            return estimates

        own = replace(self, denoiser=noting) if weights else self
        result, std = own._restore(fill_missing(values, valid), sigmas)
        outputs = [result]
        if self.uncertainty:
            outputs.append(self._simulated_error(result, sigmas) if std is None else std)
        outputs += [np.broadcast_to(weight, values.shape) for weight in weights]
        return outputs if whole else [np.where(valid, output, np.nan) for output in outputs]

    def _simulated_error(self, estimate: Floats, sigmas: Floats | None) -> Floats:
        def observe(clean: Floats, rng: np.random.Generator) -> Floats:
            noisy = self.plan.simulate(clean, rng)
            return noisy if sigmas is None else clean + (noisy - clean) * sigmas

        plain = replace(self, uncertainty=False)
        return simulated_error(estimate, lambda clean, rng: plain._restore(observe(clean, rng), sigmas)[0])

    def _restore(self, observed: Floats, sigmas: Floats | None) -> Restored:
        plan = self.plan
        if plan.curves:
            shared = shared_sigma(plan.curves, typical_sigmas(plan.laws, observed), observed)
            sigmas = np.broadcast_to(shared if sigmas is None else shared * sigmas, observed.shape)
        if any(plan.outliers):
            result, std = self._without_outliers(observed), None
        elif any(plan.noisy):
            result, std = self._around_lone_pixels(observed, sigmas)
        else:
            return observed.copy(), np.zeros_like(observed)
        for index, (law, limits) in enumerate(zip(plan.laws, plan.limits, strict=True)):
            if not (plan.noisy[index] or plan.outliers[index]):
                result[index] = observed[index]
            elif limits != Limits() and sigmas is None:
                result[index] = limits.unclip(result[index], observed[index], law)
        if sigmas is not None:
            np.copyto(result, observed, where=sigmas == 0)
        return result, std

    def _around_lone_pixels(self, observed: Floats, sigmas: Floats | None) -> Restored:
        """Lone bright pixels would leak into their neighbours, so they are set aside meanwhile."""
        stabilised, others = self.plan.stabilise(observed), observed
        lone = lone_pixels(observed, stabilised if sigmas is None else stabilised / np.maximum(sigmas, 1e-6))
        if lone[0].size:
            others = observed.copy()
            others[lone], stabilised[lone] = surroundings(observed, lone), surroundings(stabilised, lone)
        result, variance = self._estimate(others, stabilised, sigmas)
        if not self.hot_pixels:
            result[lone] = observed[lone]
        if variance is None:
            return result, None
        variance = _CALIBRATION * variance + self.plan.grain * (1 if sigmas is None else np.minimum(sigmas**2, 1))
        variance[lone] = 1 if sigmas is None else sigmas[lone] ** 2
        return result, np.sqrt(variance) * per_colour(lambda law, colour: law.deviation(colour), self.plan.laws, result)

    def _correction(
        self, axes: ColourAxes, values: Floats, variance: Floats | None = None, pilot: Floats | None = None
    ) -> tuple[Floats, Floats | None]:
        return axes.correction(self.denoiser, values, variance, pilot, with_variance=self.uncertainty)

    def _estimate(self, observed: Floats, stabilised: Floats, sigmas: Floats | None) -> tuple[Floats, Floats | None]:
        """Stabilise, denoise and invert; then refine if the noise is skewed. Variances stay in units of the noise."""
        plan, variance = self.plan, None if sigmas is None else sigmas**2
        change, left = (
            plan.axes.correction(self.quick, stabilised, variance)
            if plan.skewed
            else self._correction(plan.axes, stabilised, variance)
        )

        def invert(law: Stabilisable, y: Floats, z: Floats, step: Floats) -> Floats:
            if isinstance(law, Gaussian):  # added to y itself, it keeps all of y's digits
                return y + np.multiply(step, law.sigma, dtype=y.dtype)
            return law.unstabilise(z + step)

        estimate = per_colour(invert, plan.laws, observed, stabilised, change)
        if plan.scarce:  # the sums serve only where photons are few; elsewhere they would blur
            skewness = per_colour(lambda law, colour: law.skewness(colour), plan.laws, smooth(estimate))
            dark = np.clip(2 - _DARK / skewness.min(axis=0, keepdims=True), 0, 1)
            return self._refine(
                observed, estimate + dark * (self._from_sums(observed) - estimate), 1 - dark * (1 - SCARCE_KEPT)
            )
        return self._refine(observed, estimate) if plan.skewed else (estimate, left)

    def _from_sums(self, observed: Floats) -> Floats:
        """A smooth first estimate from 2x2 averages, which hold enough photons to be stabilised."""
        sensors: Any = self.plan.laws
        laws = [PoissonGaussian(law.gain / 4, law.sigma / 2, law.offset) for law in sensors]
        stabilised = per_colour(lambda law, colour: law.stabilise(colour), laws, halve(observed))
        change, _ = self.plan.axes.correction(self.denoiser, stabilised)
        return double(
            per_colour(lambda law, colour: law.unstabilise(colour), laws, stabilised + change), observed.shape
        )

    def _refine(self, observed: Floats, pilot: Floats, kept: Floats | None = None) -> tuple[Floats, Floats | None]:
        """One step of Fisher scoring: denoise data that are linear in y and have unit variance.

        Only the share `kept` of the data's difference from the pilot enters.
        """
        laws = self.plan.laws
        powers = np.array([getattr(law, "power", 1) for law in laws], pilot.dtype).reshape(-1, 1, 1, 1)
        observed, pilot = observed**powers, pilot**powers  # amplitudes are refined as intensities
        centres, deviations = np.array(
            [law.linearise(colour) for law, colour in zip(laws, pilot, strict=True)]
        ).swapaxes(0, 1)
        scores = np.clip((observed - pilot) / deviations, -1e3, 1e3) * (1 if kept is None else kept)
        variance = None if kept is None else np.broadcast_to(kept**2, scores.shape)
        # Later passes lean on the pilot, so whatever bias it has over large regions goes first.
        unbiased = centres + regional_mean(scores, 4)
        change, left = self._correction(self.plan.axes.scaled(SKEWED_CAUTION), centres + scores, variance, unbiased)
        refined = pilot + deviations * (scores + change)
        refined += deviations * regional_mean(observed - refined, 4) / regional_mean(deviations, 4)
        return np.maximum(refined, per_colour(lambda law, colour: law.floor(colour), laws, pilot)) ** (1 / powers), left

    def _without_outliers(self, observed: Floats) -> Floats:
        """Take turns at weighing each pixel against an estimate, and at denoising what is believed."""
        plan = self.plan

        def weigh(wild: NoiseLaw | None, law: Stabilisable, noisy: bool, y: Floats, x: Floats) -> Floats:
            return inlier_weights(wild, y, x, law.deviation(x) * noisy) if wild else np.ones_like(y)

        estimate = per_colour(lambda wild, y: first_guess(wild, y) if wild else y, plan.outliers, observed)
        for method, caution in zip((*[self.quick] * 3, self.denoiser), OUTLIER_CAUTION, strict=True):
            weights = per_colour(weigh, plan.outliers, plan.laws, plan.noisy, observed, estimate)
            estimate = estimate + weights * (observed - estimate)
            if any(plan.noisy):
                stabilised = plan.stabilise(estimate)
                change, _ = plan.axes.scaled(caution).correction(method, stabilised)
                estimate = per_colour(lambda law, z: law.unstabilise(z), plan.laws, stabilised + change)
        return np.where(weights > 0.5, observed, estimate) if plan.exact_inliers else estimate


def final_input(plan: LawPlan, quick: Denoiser, survey: Survey) -> tuple[list[Floats], list[NoiseField]]:
    """A survey's components and their noises, as the last denoiser on its way would be given them."""
    given: Any = [], []

    def note(components: Any, noises: Any, pilots: Any = None) -> Any:
        nonlocal given
        given = [component.copy() for component in components], list(noises)
        return quick(components, noises) if plan.scarce else components

    LawDenoiser(plan, note, quick)(survey.values, survey.valid, survey.sigmas)
    return given
