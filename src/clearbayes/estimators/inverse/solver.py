"""The one solver: from an observation and its model to the estimate, tile by tile."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.filters import fill_missing
from clearbayes.core.layout import Layout
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.tiling import Tile, plan_tiles
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.channel import LARGEST_MISFIT, Channel, Settings, verdict_notes
from clearbayes.estimators.inverse.deblurring import deblurring
from clearbayes.estimators.inverse.enlarging import Enlarging, share_of_noise
from clearbayes.estimators.inverse.inpainting import Inpainting
from clearbayes.estimators.inverse.mosaic import Sites
from clearbayes.estimators.inverse.problem import Observed, Problem
from clearbayes.estimators.inverse.stretch import Stretch
from clearbayes.estimators.methods import METHODS
from clearbayes.estimators.solving import Solution
from clearbayes.estimators.tiled import apply_plans, fit_channels
from clearbayes.estimators.under_law import LawDenoiser
from clearbayes.noise import NoiseLaw
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.base import Stencil

_NEGLIGIBLE = 0.01  # a share of the noise that is not worth a denoising


@dataclass(frozen=True, eq=False)
class Restoration:
    """What the solver returns: the image in its `solution`, the error map or None, the law, and notes.

    A lazy image is not yet solved, so its ``converged`` is None unless the survey already contradicts the model.
    """

    solution: Solution
    std: Any
    law: NoiseLaw
    notes: tuple[str, ...] = ()


def stencil_on_planes(model: ObservationModel, layout: Layout) -> Stencil | None:
    """The model as a stencil on (planes, rows, columns); None if it cannot be solved in tiles."""
    if model.linear is None or (stencil := model.linear.stencil) is None:
        return None
    roles = layout.roles[1:]
    psf = np.moveaxis(stencil.psf, moved := [role for role in roles if role is not None], range(len(moved)))
    shape, factors = (
        [1 if role is None else sizes[role] for role in roles] for sizes in (stencil.psf.shape, stencil.factors)
    )
    # Tiles do not mix channels, and a result's rows and columns are enlarged alike.
    if psf.size > np.prod(shape) or stencil.factors != layout.zooms(factors[2]) or psf.sum() <= 1e-6 * abs(psf).sum():
        return None
    return Stencil(psf.reshape(shape), tuple(factors), stencil.periodic)


def _best_problem(general: Problem, survey: Survey, *, source: Source, law: NoiseLaw, estimated: bool) -> Problem:
    """The way of solving that suits the operator, the prior and the scene."""
    channel, stencil, settings = general.channel, general.stencil, general.channel.settings
    proximal, zoomed = channel.priors.final.proximal, max(stencil.factors) > 1

    def denoiser() -> LawDenoiser:
        return LawDenoiser.fit(law, survey, general.extent, settings.prior or METHODS["auto"], settings.effort)

    if stencil.blurs:
        return general if proximal or zoomed else deblurring(general, survey, source, law, estimated=estimated)
    if zoomed and settings.prior:
        return general
    stretch = None if settings.prior or channel.has_outliers else Stretch.fit(survey, channel.contrast)
    if zoomed:
        removed = share_of_noise(channel, stretch) if estimated else 1.0
        is_noisy = removed > _NEGLIGIBLE and not channel.noiseless
        return Enlarging(*general.parts, denoiser() if is_noisy else None, removed, stretch)
    iterative = proximal or (not settings.fill and (settings.start is not None or settings.iterations))
    if channel.noiseless or not iterative:
        return Inpainting(*general.parts, None if channel.noiseless else denoiser(), stretch)
    return general


@dataclass(frozen=True, eq=False)
class _TileSolver:
    """One channel's plan. It keeps the verdict on each tile in `solved`. A blurred mosaic has `sites`."""

    problem: Problem
    layout: Layout
    stopband_misfit: float
    sites: Sites | None
    solved: list[Solution] = field(default_factory=list)

    def __call__(self, values: Floats, valid: NDArray[np.bool_], sigmas: Floats | None, tile: Tile) -> list[Floats]:
        if (sites := self.sites) is None:
            return self._solved(values, valid, sigmas, tile)
        sigmas = None if sigmas is None else sites.filled(sigmas)
        return list(map(sites.sampled, self._solved(sites.spread(values), sites.spread(valid), sigmas, tile)))

    def _solved(self, values: Floats, valid: NDArray[np.bool_], sigmas: Floats | None, tile: Tile) -> list[Floats]:
        settings, start = self.problem.channel.settings, None
        if settings.start is not None:
            start = self.layout.arrange(settings.start[tile.result_box]).astype(values.dtype)
            start = self.sites.filled(start) if self.sites else start
        weights = (valid if sigmas is None else valid / np.maximum(sigmas, 1e-2) ** 2).astype(values.dtype)
        found, std = self.problem.restore(Observed(fill_missing(values, valid), weights, sigmas, start, tile))
        self.solved.append(replace(found, image=np.empty(0)))
        outputs = [found.image] if std is None else [found.image, std]
        if settings.fill or valid.all():
            return outputs
        _, down, across = self.problem.stencil.factors
        return [np.where(valid.repeat(down, -2).repeat(across, -1), output, np.nan) for output in outputs]


def solve(
    source: Source,
    model: ObservationModel,
    settings: Settings,
    *,
    specialise: Callable[[Problem, Survey], Problem] | None = None,
    find_law: Callable[[Survey, Floats], NoiseLaw] | None = None,
    psfs: Floats | None = None,
) -> Restoration:
    """Restore an observation under a local model. The result covers the same area, without the model's margins.

    Parameters
    ----------
    specialise : callable, optional
        Chooses each channel's way of solving, given the general one and the channel's survey.
    find_law : callable, optional
        Estimates a channel's noise from its survey and the PSF, if the model has none.
    psfs : ndarray, optional
        A PSF for each channel in place of the model's, and of its shape, as (channels, planes, rows, columns).
    """
    layout = source.layout
    if (stencil := stencil_on_planes(model, layout)) is None:
        raise InputError("this model mixes distant pixels or channels, so it cannot be solved in tiles; use restore.")
    zoom, extent = stencil.factors[-1], tuple(np.multiply(layout.extent, stencil.factors).tolist())
    # A blur makes the scene itself look like correlated noise.
    plain = not (stencil.blurs or zoom > 1 or settings.fill)
    sites = Sites.of(source) if stencil.blurs else None

    def fit(survey: Survey, known: NoiseLaw | None) -> tuple[NoiseLaw, _TileSolver]:
        if not survey.valid.any() and survey.share == 1:
            raise InputError(
                "every pixel is missing or masked, so there is nothing to restore from; True in a mask means missing."
            )
        local = stencil if psfs is None else replace(stencil, psf=psfs[survey.channel % len(psfs)])
        law = known or (find_law(survey, local.psf) if find_law else estimate_law(survey, may_correlate=plain))
        survey, seen = (sites.survey(survey), sites.law(law)) if sites else (survey, law)
        general = Problem(Channel.fit(survey, seen, extent, settings, float(local.psf.sum())), local, layout.extent)
        choose = specialise or partial(_best_problem, source=source, law=seen, estimated=known is None)
        problem = choose(general, survey)
        return law, _TileSolver(problem, layout, 0.0 if sites else problem.stopband_misfit(survey), sites)

    law, plans, sigmas, notes = fit_channels(source, model.noise, fit, settings.workers)
    problem, reach = plans[0].problem, plans[0].problem.reach
    halo = reach and (problem.halo[0] + reach[0], problem.halo[1] + -(-reach[1] // zoom))
    if sites and halo:  # tiles are planned in sites, and solved in pixels
        halo = halo[0], -(-halo[1] // min(sites.period))
    tiles = plan_tiles(layout, halo, problem.alignment, shrink=math.prod(sites.period) if sites else zoom**2)
    image, std, _ = apply_plans(
        source, plans, tiles, sigmas, settings.workers, with_std=settings.uncertainty, zoom=zoom
    )
    solved = [solution for plan in plans for solution in plan.solved]
    misfit = max([*(plan.stopband_misfit for plan in plans), *(solution.misfit or 0.0 for solution in solved)])
    converged: Any = misfit <= LARGEST_MISFIT and (all(solution.converged for solution in solved) if solved else None)
    notes += [*dict.fromkeys(note for plan in plans for note in plan.problem.notes), *verdict_notes(converged, misfit)]
    iterations = max((solution.iterations for solution in solved), default=0)
    solution = Solution(image, converged, iterations, misfit if solved else None)
    return Restoration(solution, std, law, tuple(notes))


class _AsItStarts(Problem):
    halo = 0, 0

    def solve(self, observed: Observed) -> Solution:
        start: Any = observed.start
        return self.judged(Solution(start, True, 1), observed)


def verified(source: Source, model: ObservationModel, image: Floats) -> Restoration:
    """The verdict on an estimate that was found elsewhere, under a local model without margins."""
    return solve(source, model, Settings(effort=0, start=image), specialise=lambda plain, _: _AsItStarts(*plain.parts))
