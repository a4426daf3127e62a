"""Fitting `denoise` to a series: which axes hold its views, their noise, and the prior that suits them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clearbayes.core.filters import fill_missing
from clearbayes.core.layout import Layout
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.threads import thread_map, using_workers
from clearbayes.core.tiling import Tile, plan_tiles
from clearbayes.estimators.any_prior import Builder
from clearbayes.estimators.colour import Components
from clearbayes.estimators.emission.spots import Spots
from clearbayes.estimators.methods import Setting
from clearbayes.estimators.prior import HALO
from clearbayes.estimators.series import grouping
from clearbayes.estimators.series.blocks import SIDE
from clearbayes.estimators.series.denoiser import SeriesDenoiser
from clearbayes.estimators.series.faint_signal import refits_for
from clearbayes.estimators.series.prior import BandPrior, SeriesPrior
from clearbayes.estimators.series.runs import needs_flow
from clearbayes.estimators.series.shifts import track
from clearbayes.estimators.series.trial import compared, is_textured
from clearbayes.estimators.series.view_noise import band_law, plane_law, speckle_between_dates, without_blanks
from clearbayes.estimators.tiled import fit_channels
from clearbayes.estimators.under_law import ALIGNMENT, LawDenoiser
from clearbayes.noise import Gamma, NoiseLaw

Fit = Callable[[Survey, NoiseLaw | None], tuple[NoiseLaw, LawDenoiser]]
STILL_VIEWS, MOVING_VIEWS = 256, 64
"""The most views in a tile. A moving scene is followed only over a few, and its tiles had better be wide."""
_TRIAL_VIEWS, _TRIAL_SIDE = 24, 96
_CLEAR_ADVANTAGE = 2.0  # standard errors
_ALONE = 0.8  # past this share in the best mean, the other prior would add under 0.3 dB


def _sample(source: Source, channel: int, fitted: LawDenoiser, sigmas: Any) -> Components | None:
    """The middle of a channel as a prior would see it; None if its planes are copies, which share their noise."""
    index = grouping.middle(source.layout, channel, _TRIAL_VIEWS, _TRIAL_SIDE)
    values = fill_missing(*source.read(index))
    maps = None if sigmas is None else source.layout.arrange(sigmas[index])
    if (shown := np.ptp(values, axis=(2, 3)).any(axis=0)).sum() > 1:  # dropped frames are left out
        values, maps = np.ascontiguousarray(values[:, shown]), None if maps is None else maps[:, shown]
        if np.mean(np.all(values[:, 1:] == values[:, :-1], axis=(0, 2, 3))) >= 1 / 3:
            return None
    (sample, _), *_ = replace(fitted, plan=replace(fitted.plan, skewed=False, scarce=False)).reduce(values, maps)
    return sample


def _across_views(
    source: Source, channel: int, fitted: LawDenoiser, sigmas: Any, build: Builder, effort: int, paired: bool
) -> LawDenoiser:
    """A channel's denoiser with a prior across its views, if they have something in common."""
    layout = source.layout
    setting = Setting(effort, layout.extent, fitted.plan.axes.correlated)
    if setting.thin or not any(fitted.plan.noisy):
        return fitted
    spatial, fast = build(setting), build(replace(setting, effort=0))
    if layout.joined == "C" and layout.colours >= grouping.MANY_BANDS:
        fitted = SeriesDenoiser.of(fitted, BandPrior(spatial), BandPrior(fast))
    if layout.extent[0] == 1 or (sample := _sample(source, channel, fitted, sigmas)) is None:
        return fitted
    first, noise = sample.values[0], sample.noises[0]
    moving = layout.extent[0] > MOVING_VIEWS and needs_flow(first, track(first, noise)[0], noise)
    second = build(replace(setting, effort=1, related_planes=True)) if effort > 1 else None
    series = SeriesPrior(spatial, moving, not effort, second)
    in_time = layout.planes_axis == "T"
    # In time, only smooth shapes that keep changing can be better off with the prior for volumes.
    lasts = bool(fitted.plan.looks) or (layout.extent[0] > MOVING_VIEWS and not moving)  # a radar's ground does
    certain = in_time and paired and (lasts or is_textured(sample))
    advantage, share = (math.inf, 1.0) if certain else compared(series, fitted.prior, sample)
    if advantage <= (0 if in_time else _CLEAR_ADVANTAGE):
        return fitted
    if not in_time and share < _ALONE:  # by itself, it would leave faint ghosts of one slice in the others
        series = replace(series, second=fitted.prior, always_blend=True)
    return SeriesDenoiser.of(fitted, series, SeriesPrior(fast, moving, fast=True))


def fit_series(
    source: Source, given: NoiseLaw | None, fit: Fit, build: Builder, effort: int, workers: int | None
) -> tuple[Source, NoiseLaw, Sequence[LawDenoiser], Any, list[str]]:
    """`fit_channels`, with a prior across whichever axes hold views. First comes the source with their roles."""

    def fit_channel(survey: Survey, known: NoiseLaw | None) -> tuple[NoiseLaw, tuple[LawDenoiser, bool]]:
        law, fitted = fit(without_blanks(survey) if source.layout.extent[0] > 1 else survey, known)
        return law, (fitted, survey.paired)

    with using_workers(workers, math.prod(source.layout.shape)):
        source, known = grouping.with_time_as_planes(source), given
        bands, blind = grouping.has_bands(source), given is None and "errors" not in source.image.metadata
        if blind:
            known = band_law(grouping.regrouped(source, joined="C")) if bands else plane_law(source)
        if bands and (known is not None or not blind):
            source = grouping.regrouped(source, joined="C")
        law, found, sigmas, notes = fit_channels(source, known, fit_channel, None)
        layout = source.layout
        speckles = [law for fitted, _ in found for law in fitted.plan.laws if isinstance(law, Gamma)]
        radar, again = layout.extent[0] > 1 and len(speckles) == layout.channels * layout.colours, False
        dates = radar and blind and all(paired for _, paired in found)
        if dates and (measured := speckle_between_dates(source, speckles)) is not None:
            law, again = measured, True
        together = bands or (radar and layout.channels > 1)
        if grouping.can_join(layout) and (together or grouping.joins_slices(layout)):
            source, again = grouping.regrouped(source, joined="C" if together else "Z"), True
        if again:
            _, found, sigmas, _ = fit_channels(source, law, fit_channel, None)

        def plan_channel(channel: int) -> LawDenoiser:
            fitted, paired = found[channel]
            fitted = _across_views(source, channel, fitted, sigmas, build, effort, paired)
            return replace(fitted, refits=refits_for(source, channel, fitted.plan, sigmas))

        plans = thread_map(plan_channel, range(len(found)))
    notes = [*source.notes, f"found {law}"] if blind else notes
    return source, law, plans, sigmas, [*notes, *_notes(source.layout, plans)]


def _notes(layout: Layout, plans: Sequence[LawDenoiser]) -> list[str]:
    series = any(isinstance(fitted.prior, SeriesPrior) for fitted in plans)
    letters = [layout.planes_axis] * series + [layout.joined] * (layout.joined != "S")
    spots = any(isinstance(refit, Spots) and refit.measured for fitted in plans for _, refit in fitted.refits)
    return [
        *[f"used the views along {' and '.join(letters)} together"] * bool(letters),
        *["refitted the flux of spots"] * spots,
    ]


def plan_series_tiles(layout: Layout, plans: Sequence[LawDenoiser]) -> list[Tile]:
    """Tiles for these channels' priors: deep ones if any looks across many views."""
    priors = [fitted.prior for fitted in plans]
    depths = [MOVING_VIEWS if prior.moving else STILL_VIEWS for prior in priors if isinstance(prior, SeriesPrior)]
    if not (depths or isinstance(priors[0], BandPrior)):
        return plan_tiles(layout, priors[0].halo, ALIGNMENT)
    planes, pixels = map(max, zip(*(prior.halo or HALO for prior in priors), strict=True))
    return plan_tiles(layout, (planes, pixels), (1, SIDE), views=max(depths, default=1))
