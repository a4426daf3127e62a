"""Choosing the steps that give back signal which is too faint for any one view to show."""

from functools import partial
from typing import Any

from clearbayes.core.filters import fill_missing
from clearbayes.core.source import Source
from clearbayes.estimators.emission.leftover import return_leftover
from clearbayes.estimators.emission.spots import Spots
from clearbayes.estimators.emission.volume_filter import VolumeNoise
from clearbayes.estimators.law_plan import LawPlan
from clearbayes.estimators.refits import Refit, Refits
from clearbayes.estimators.series import grouping

_WINDOWS = 4, 32, 96  # their number, planes and side
_LEAST_SIDE = 5


def _spots(kind: Spots, source: Source, channel: int, plan: LawPlan, sigmas: Any) -> Spots | None:
    """Fitted to windows of a channel of one colour."""
    layout = source.layout
    if min(layout.extent) < _LEAST_SIDE:
        return None
    windows = grouping.spread(layout, channel, *_WINDOWS)
    maps = [None if sigmas is None else layout.arrange(sigmas[index])[0] for index in windows]
    volumes = [fill_missing(*source.read(index))[0] for index in windows]
    noises = [
        VolumeNoise.of(volume, plan.laws[0], plan.axes.fields[0], part)
        for volume, part in zip(volumes, maps, strict=True)
    ]
    found = kind.fit(list(map(VolumeNoise.scaled, noises, volumes)), noises)
    return found or (None if kind.in_time else kind)  # a volume may have a few that the windows missed


def refits_for(source: Source, channel: int, plan: LawPlan, sigmas: Any) -> Refits:
    """The `LawDenoiser.refits` of a channel."""
    layout, refits = source.layout, list[tuple[int, Refit | None]]()
    in_time = layout.planes_axis == "T"
    if not plan.additive:
        return ()
    if layout.joined == "Z":
        volumes = grouping.regrouped(source, along="Z", joined="S")
        refits.append((0, _spots(Spots(repeated=True), volumes, channel, plan, sigmas)))
    elif layout.colours == 1:
        refits.append((1, _spots(Spots(in_time, repeated=in_time), source, channel, plan, sigmas)))
    refits.append((1, partial(return_leftover, causal=in_time) if min(layout.extent) >= _LEAST_SIDE else None))
    return tuple((axis, refit) for axis, refit in refits if refit)
