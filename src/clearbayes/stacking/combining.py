"""Combining the held frames tile by tile."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from clearbayes.core.filters import fill_missing
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.stacking.aligning import Alignment
from clearbayes.stacking.boxes import Box, coarser, grown, inside, overlap, sides, tiles
from clearbayes.stacking.calibration import Calibration
from clearbayes.stacking.frames import Frames
from clearbayes.stacking.gathering import Gatherer
from clearbayes.stacking.ghosts import GhostFinder, is_spike, lone_outliers
from clearbayes.stacking.holding import MARGIN, PANEL, Store
from clearbayes.stacking.plain import reduce_views
from clearbayes.stacking.planning import Plan, Recipe, make_plan
from clearbayes.stacking.rejecting import Comparison, without

_TILE_VALUES = 2**19
_LEAST_SIDE = 64
TRUST_CELL = 2


@dataclass(frozen=True, eq=False)
class Stacked:
    """The planes of the result, its standard error and its count, and the `plan` that made them.

    `rejected` has each frame's share of outliers, and `moved` the share of the grid where the first frame overruled
    the others. `distrusted` marks, by group, frame and cell of `TRUST_CELL`, what was left out as a region.
    """

    plan: Plan
    image: Floats
    std: Floats
    counts: Any
    rejected: Floats
    moved: float
    distrusted: Any


def _without_ghosts(
    finder: GhostFinder, parts: list[Comparison], trusts: list[Any], limit: float, has_first: bool
) -> tuple[list[Any], Floats, Any]:
    """Frames are compared with their median, and with the first frame wherever that differs from it."""
    spikes = [lone_outliers(part.scores, limit) for part in parts]
    ghosts = finder([part.scores * ~lone for part, lone in zip(parts, spikes, strict=True)])
    subject = (ghosts[0] > 0) & np.all([part.present[0] for part in parts], axis=0) & has_first
    if subject.any():
        against_first = [part.scores_against_first() for part in parts]
        ghosts = np.where(subject, finder(against_first), ghosts)
        for part, lone, scores, trust in zip(parts, spikes, against_first, trusts, strict=True):
            ruled = subject & ~(lone[0] & is_spike(part.scores[0], limit))
            np.copyto(trust, part.present & (abs(scores) < limit), where=ruled)
    rows, columns = np.nonzero(ghosts.max(axis=0))
    if not rows.size:
        return trusts, ghosts, subject
    trusts = [trust.astype(np.float32) for trust in trusts]
    for trust in trusts:
        less = (before := trust[:, rows, columns]) * (1 - ghosts[:, rows, columns])
        trust[:, rows, columns] = np.where(less.any(axis=0), less, before)
    return trusts, ghosts, subject


def _trust(plan: Plan, group: int, parts: list[Comparison], box: Box, slots: list[int]) -> tuple[list[Any], Any, Any]:
    """For each colour, how far each value counts; what is left out as a region; where the first frame rules."""
    if not plan.limit:
        return [part.present for part in parts], None, None
    trusts, ghosts, subject = [part.inliers(plan.limit) for part in parts], None, None
    if plan.ghosts:
        trusts, ghosts, subject = _without_ghosts(plan.ghosts[group], parts, trusts, plan.limit, not slots[0])
    covers = (
        (at, trail.covers(box)) for at, slot in enumerate(slots) for trail in (plan.trails[slot] if plan.trails else ())
    )
    unwanted = [(at, pixels) for at, pixels in covers if pixels is not None]
    trusts = [without(trust, unwanted) for trust in trusts]
    # A limit that leaves nothing is no reason to lose a pixel.
    return (
        [
            trust if (some := trust.max(axis=0) > 0).all() else np.where(some, trust, part.present)
            for trust, part in zip(trusts, parts, strict=True)
        ],
        ghosts,
        subject,
    )


def _tiling(plan: Plan, box: Box) -> tuple[list[Box], int]:
    """Tiles that keep a few million values at hand, and the halo that each needs."""
    plain = all(rule.reducer for rule in plan.rules)
    in_pairs = plan.sky and (len(plan.frames) < 4 or any(frame.values.box != box for frame in plan.frames))
    halo = MARGIN if plan.ghosts or in_pairs or any(rule.seeing for rule in plan.rules) else 0 if plain else 1
    pixels, height, width = _TILE_VALUES // len(plan.frames), PANEL, PANEL
    while height * width > max(
        pixels, (1 + 3 * (halo > 1)) * _LEAST_SIDE**2 * min(1, 64 / len(plan.frames)), _LEAST_SIDE**2
    ):
        height, width = (height // 2, width) if 2 * height > width and height > _LEAST_SIDE else (height, width // 2)
    return tiles(box, height, width), halo


def _error_scale(plan: Plan) -> float:
    """Resampling correlates the noise, so sums over apertures have more of it than their pixels suggest.

    In a star field the map is raised two thirds of the way to that, and then holds for both within 10%.
    """
    kept = [1 if frame.placement.smoothing else frame.placement.noise_kept() for frame in plan.frames]
    return float(np.mean(kept)) ** (-1 / 3) if any(rule.stars for rule in plan.rules) else 1.0


def combine(plan: Plan, grid: Box, dtype: np.dtype, *, map_distrust: bool = False) -> Stacked:
    """Apply a plan."""
    count, shape, scale = len(plan.frames), (len(plan.rules), *sides(grid)), _error_scale(plan)
    image, std = np.full(shape, np.nan, dtype), np.full(shape, np.nan, dtype)
    counts, (boxes, halo) = np.zeros(shape, np.int16 if count < 2**15 else np.int32), _tiling(plan, grid)
    cells = coarser(grid, TRUST_CELL)
    distrusted = np.zeros((len(plan.groups), count, *sides(cells)), bool) if map_distrust and plan.ghosts else None

    def write(plane: int, core: Box, box: Box, found: tuple[Floats, Floats, Floats]) -> None:
        target, noise, (values, variances, number) = (plane, *inside(core, grid)), plan.rules[plane].noise, found
        image[target], counts[target] = values[inside(core, box)], number[inside(core, box)]
        deviations = np.sqrt(variances[inside(core, box)]) * (scale * noise.unit * noise.typical.any())
        std[target] = np.where(np.isnan(image[target]), np.nan, deviations)

    def work(job: tuple[int, Box]) -> Floats:
        (group, core), tally = job, np.zeros(count + 1)
        box, planes = overlap(grown(core, halo), grid), plan.groups[group]
        if not (slots := plan.rules[0].noise.views.covering(core)):
            return tally
        rules, inner = [plan.rules[plane] for plane in planes], inside(core, box)
        for plane, rule in zip(planes, rules, strict=True):
            if rule.reducer:
                write(plane, core, core, reduce_views(rule.reducer, rule.noise, core, slots))
        compared = [(plane, rule) for plane, rule in zip(planes, rules, strict=True) if not rule.reducer]
        parts = [Comparison.of(rule.noise, rule.seeing, box, slots, sky=plan.sky) for _, rule in compared]
        trusts, ghosts, subject = _trust(plan, group, parts, box, slots)
        for (plane, rule), part, trust in zip(compared, parts, trusts, strict=True):
            write(plane, core, box, part.mean(trust, plan.merits[slots], stars=rule.stars is not None))
            tally[slots] += [np.count_nonzero(lost[inner]) for lost in part.present & (trust == 0)]
        tally[-1] = 0 if subject is None else np.count_nonzero(subject[inner]) * len(planes)
        if distrusted is not None and ghosts is not None:
            marks = ghosts[:, *inner][:, ::TRUST_CELL, ::TRUST_CELL] > 0
            distrusted[group][slots, *inside(coarser(core, TRUST_CELL), cells)] = marks
        return tally

    *rejected, moved = np.sum(thread_map(work, product(range(len(plan.groups)), boxes)), axis=0) / image.size
    return Stacked(plan, image, std, counts, np.array(rejected), moved, distrusted)


def _fill_hot_pixels(stacked: Stacked, alignment: Alignment) -> None:
    """Near the border, no other frame may cover a hot pixel of the first."""
    first = overlap(alignment.placements[0].box, alignment.box)
    for plane, spots in enumerate(() if alignment.spots is None else alignment.spots):
        counts = stacked.counts[plane, *inside(first, alignment.box)]
        holes = spots & (counts == 0)
        for core in tiles(first, PANEL, PANEL) if holes.any() else ():
            if holes[part := inside(core, first)].any():
                for planes in stacked.image, stacked.std:
                    values = planes[plane, *inside(core, alignment.box)]
                    np.copyto(values, fill_missing(values, counts[part] > 0), where=holes[part])


def _add_masters_noise(stacked: Stacked, calibration: Calibration) -> None:
    """Frames that did not move all share the masters' noise, so their differences do not show it."""
    for at, (image, std) in enumerate(zip(stacked.image, stacked.std, strict=True)):
        for rows in (slice(top, top + PANEL) for top in range(0, len(image), PANEL)):
            response = 1 if calibration.flat is None else calibration.flat[at, rows]
            std[rows] = np.hypot(
                std[rows], np.hypot(calibration.offset_error, calibration.flat_error * image[rows]) / response
            )


def stack_frames(
    frames: Frames, alignment: Alignment, recipe: Recipe, store: Store, advance: Callable[[], None] = lambda: None
) -> tuple[Stacked, Gatherer]:
    """Put the frames on the grid, model each, and combine them."""
    gatherer = Gatherer(frames, alignment, store, compared=recipe.compares and len(alignment.placements) > 1)
    plan = make_plan(frames, alignment, gatherer, gatherer.all(advance), recipe)
    stacked = combine(plan, alignment.box, frames.dtype, map_distrust=recipe.finer)
    _fill_hot_pixels(stacked, alignment)
    if alignment.is_still and not recipe.master and (frames.calibration.offset_error or frames.calibration.flat_error):
        _add_masters_noise(stacked, frames.calibration)
    return stacked, gatherer
