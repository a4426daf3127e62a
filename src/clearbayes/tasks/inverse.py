"""What deblurring, inpainting and enlarging share: a plan per channel, with the denoiser as its prior."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError, choose
from clearbayes.core.filters import fill_missing
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.tiling import plan_tiles
from clearbayes.core.types import Floats
from clearbayes.estimators.denoiser_prior import DenoiserPrior, contrast_of
from clearbayes.estimators.error_maps import simulated_error
from clearbayes.estimators.methods import PRESETS
from clearbayes.estimators.plug_and_play import DataTerm, LinearData, Schedule, plug_and_play, typical_sigma
from clearbayes.estimators.tiled import apply_plans, fit_channels
from clearbayes.noise import Gaussian, NoiseLaw
from clearbayes.noise.clipping import Limits
from clearbayes.noise.gaussian import as_law
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.operators.base import Operator
from clearbayes.tasks.estimate import Estimate, Origin
from clearbayes.tasks.path import carried_metadata

_LEAST_NOISE = 1e-3  # of the contrast: no model of an instrument is more exact than this
_ROUNDS = 0.6, 1.0, 1.5  # by preset


@dataclass(frozen=True)
class SolverDetails:
    """Whether every tile `converged` (None for a result that is not yet computed), and the `psf` if there is one."""

    converged: bool | None
    psf: Floats | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Footing:
    """What one channel's survey says: a law for each colour, their typical sigmas, the contrast, and saturation."""

    law: NoiseLaw
    laws: list[NoiseLaw]
    sigmas: list[float]
    contrast: float
    ceilings: list[float]
    prior: DenoiserPrior
    effort: int
    uncertainty: bool
    unsettled: list[bool] = field(default_factory=list)

    @classmethod
    def fit(cls, survey: Survey, law: NoiseLaw, extent: tuple[int, ...], effort: int, uncertainty: bool) -> "Footing":
        """Measure a survey."""
        laws, contrast = [law.channel(index) for index in range(len(survey.values))], contrast_of(survey)
        known = [
            colour[valid] if valid.any() else np.zeros(1)
            for colour, valid in zip(survey.values, survey.valid, strict=True)
        ]
        for own, values in zip(laws, known, strict=True):
            own.check(values)
        sigmas = [
            max(typical_sigma(own, values[::7]), _LEAST_NOISE * contrast)
            for own, values in zip(laws, known, strict=True)
        ]
        ceilings = [Limits.of(values).high for values in known]
        return cls(
            law, laws, sigmas, contrast, ceilings, DenoiserPrior.fit(survey, extent, effort), effort, uncertainty
        )

    @property
    def noiseless(self) -> bool:
        """Whether the data are taken as exact."""
        return all(law == Gaussian(0) for law in self.laws)

    def data(self, operator: Operator, observed: Floats, weights: Floats) -> LinearData:
        """The likelihood of one tile."""
        return LinearData(
            operator, observed, weights, self.laws, [sigma or 1.0 for sigma in self.sigmas], self.ceilings
        )

    def solve(
        self, data: DataTerm, start: Floats, schedule: Schedule, interpolator: DenoiserPrior | None = None
    ) -> Floats:
        """Run a schedule, and remember if it did not settle. An `interpolator` is the prior for exact data."""
        schedule = replace(schedule, rounds=round(schedule.rounds * _ROUNDS[self.effort]))
        sigma = 0.0 if interpolator else float(np.mean(self.sigmas))
        found = plug_and_play(data, interpolator or self.prior, start, schedule, self.contrast, sigma)
        self.unsettled.extend([] if found.converged else [True])
        return found.image


@dataclass(frozen=True, eq=False)
class InversePlan(ABC):
    """Restores the tiles of one channel, as (colours, planes, rows, columns)."""

    footing: Footing
    fills: ClassVar[bool] = False
    """Whether missing pixels come back filled, or as NaN."""

    @property
    def noise_share(self) -> float:
        """How much of the law's noise is taken to be noise, and not signal."""
        return float(not self.footing.noiseless)

    @abstractmethod
    def unobserved(self, estimate: Floats, valid: NDArray[np.bool_]) -> Floats:
        """The standard deviation of the detail that the instrument could not see."""

    @abstractmethod
    def restore(self, observed: Floats, weights: Floats) -> Floats:
        """`observed` is filled in where `weights`, the relative precision of each value, is 0."""

    def observe(self, clean: Floats) -> Floats:
        """What the instrument would see of a tile, without noise."""
        return clean

    def __call__(self, values: Floats, valid: NDArray[np.bool_], sigmas: Floats | None = None) -> list[Floats]:
        """The estimate and, if asked for, its error map."""
        weights = (
            valid.astype(values.dtype)
            if sigmas is None
            else (valid / np.maximum(sigmas, 1e-2) ** 2).astype(values.dtype)
        )

        def restore(seen: Floats) -> Floats:
            return self.restore(fill_missing(seen, valid), weights)

        def again(clean: Floats, rng: np.random.Generator) -> Floats:
            expected = self.observe(clean)
            pairs = zip(self.footing.laws, expected, strict=True)
            noise = (
                np.array([law.sample(np.maximum(colour, law.least_clean), rng=rng) for law, colour in pairs]) - expected
            )
            return restore((expected + noise * (1 if sigmas is None else sigmas)).astype(values.dtype))

        outputs = [restore(values)]
        if self.footing.uncertainty:
            by_noise = self.noise_share * simulated_error(outputs[0], again) if self.noise_share > 0.1 else 0
            outputs.append(np.hypot(by_noise, self.unobserved(outputs[0], valid)))
        if self.fills or valid.all():
            return outputs
        zoom = outputs[0].shape[-1] // valid.shape[-1]
        return [
            np.where(
                valid.repeat(zoom, -1).repeat(zoom if outputs[0].shape[-2] > valid.shape[-2] else 1, -2), own, np.nan
            )
            for own in outputs
        ]


@dataclass(frozen=True)
class Job:
    """What sets one task apart: its past participle, plan, halo (planes, pixels) and enlargement."""

    done: str
    plan: Callable[[Footing, Survey], InversePlan]
    halo: tuple[int, int]
    zoom: int = 1
    psf: Floats | None = None
    find_law: Callable[[Survey], NoiseLaw] = lambda survey: estimate_law(survey, may_correlate=False)


def refuse_mosaic(source: Source, task: str) -> None:
    """A PSF or a finer grid belongs to the sensor's pixels, not to one colour's."""
    if source.layout.mosaic != (1, 1):
        raise InputError(f"this is a colour mosaic, which cannot be {task} as it is; denoise and demosaic it first.")


def run_job(source: Source, job: Job, noise: Any, preset: str, uncertainty: bool, workers: int | None) -> Estimate:
    """Fit a plan for each channel and apply it, to the image and to its companions."""
    layout, effort, given = source.layout, choose(PRESETS, preset, "preset"), None if noise is None else as_law(noise)
    extent = (layout.extent[0], *(side * job.zoom if side > 1 else 1 for side in layout.extent[1:]))

    def fit(survey: Survey, known: NoiseLaw | None) -> tuple[NoiseLaw, InversePlan]:
        if not survey.valid.any() and survey.share == 1:
            raise InputError(
                "every pixel is missing or masked, so there is nothing to restore from; True in a mask means missing."
            )
        law = known or job.find_law(survey)
        return law, job.plan(Footing.fit(survey, law, extent, effort, uncertainty), survey)

    law, plans, sigmas, notes = fit_channels(source, given, fit, workers)
    tiles = plan_tiles(layout, job.halo, (1, 48), shrink=job.zoom**2)
    image, std, _ = apply_plans(source, plans, tiles, [sigmas], workers, with_std=uncertainty, zoom=job.zoom)
    converged = not any(plan.footing.unsettled for plan in plans) if isinstance(image, np.ndarray) else None
    if converged is False:
        notes.append("the solver did not converge; check the model and the noise")
    history = job.done + ("" if law == Gaussian(0) else f" under {law}")
    companions = (
        run_job(Source.of(other), job, noise, preset, uncertainty, workers) for other in source.image.companions
    )
    return Estimate(
        image,
        law,
        std,
        tuple(notes),
        SolverDetails(converged, None if job.psf is None else job.psf.squeeze()),
        layout.axes,
        carried_metadata(source, history, job.zoom),
        tuple(companions),
        Origin(source.image, source.mask, job.psf),
    )
