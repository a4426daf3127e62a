"""Combining the stored frames tile by tile."""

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
from clearbayes.stacking.plain import reduce_views
from clearbayes.stacking.planning import Plan, StackOptions, make_plan
from clearbayes.stacking.rejecting import Comparison, without
from clearbayes.stacking.storage import MARGIN, PANEL, Store

_TILE_VALUES = 2**18
_LEAST_SIDE = 64
GHOST_CELL = 2


@dataclass(frozen=True, eq=False)
class Stacked:
    """The planes of the result, its standard error and its count, and the `plan` that made them.

    `rejected` has each frame's share of outliers, and `moved` the share of the grid where the first frame overruled
    the others. `ghost_masks` marks, by group, frame and cell of `GHOST_CELL`,
    the regions that were left out because they moved.
    """

    plan: Plan
    image: Floats
    std: Floats
    counts: Any
    rejected: Floats
    moved: float
    ghost_masks: Any


def _without_ghosts(
    finder: GhostFinder, parts: list[Comparison], inclusions: list[Any], limit: float, has_first: bool
) -> tuple[list[Any], Floats, Any]:
    """Frames are compared with their median, and with the first frame wherever that differs from it."""
    spikes = [lone_outliers(part.scores, limit) for part in parts]
    ghosts = finder([part.scores * ~lone for part, lone in zip(parts, spikes, strict=True)])
    subject = (ghosts[0] > 0) & np.all([part.present[0] for part in parts], axis=0) & has_first
    if subject.any():
        against_first = [part.scores_against_first() for part in parts]
        ghosts = np.where(subject, finder(against_first), ghosts)
        for part, lone, scores, inclusion in zip(parts, spikes, against_first, inclusions, strict=True):
            ruled = subject & ~(lone[0] & is_spike(part.scores[0], limit))
            np.copyto(inclusion, part.present & (abs(scores) < limit), where=ruled)
    if not (touched := ghosts.max(axis=0) > 0).any():
        return inclusions, ghosts, subject
    rows, columns = np.nonzero(touched)
    inclusions = [inclusion.astype(np.float32) for inclusion in inclusions]
    for inclusion in inclusions:
        less = (before := inclusion[:, rows, columns]) * (1 - ghosts[:, rows, columns])
        inclusion[:, rows, columns] = np.where(less.any(axis=0), less, before)
    return inclusions, ghosts, subject


def _inclusion(
    plan: Plan, group: int, parts: list[Comparison], box: Box, slots: list[int]
) -> tuple[list[Any], Any, Any]:
    """For each colour, each value's inclusion from 0 to 1; the ghosts; and where the first frame overrules the rest."""
    if not plan.limit:
        return [part.present for part in parts], None, None
    inclusions, ghosts, subject = [part.inliers(plan.limit) for part in parts], None, None
    if plan.ghosts:
        inclusions, ghosts, subject = _without_ghosts(plan.ghosts[group], parts, inclusions, plan.limit, not slots[0])
    covers = (
        (at, trail.covers(box)) for at, slot in enumerate(slots) for trail in (plan.trails[slot] if plan.trails else ())
    )
    unwanted = [(at, pixels) for at, pixels in covers if pixels is not None]
    inclusions = [without(inclusion, unwanted) for inclusion in inclusions]
    # A limit that leaves nothing is no reason to lose a pixel.
    return (
        [
            inclusion if (some := inclusion.max(axis=0) > 0).all() else np.where(some, inclusion, part.present)
            for inclusion, part in zip(inclusions, parts, strict=True)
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


def combine(plan: Plan, grid: Box, dtype: np.dtype, *, keep_ghost_masks: bool = False) -> Stacked:
    """Apply a plan."""
    count, shape, scale = len(plan.frames), (len(plan.rules), *sides(grid)), _error_scale(plan)
    image, std = np.full(shape, np.nan, dtype), np.full(shape, np.nan, dtype)
    counts, (boxes, halo) = np.zeros(shape, np.int16 if count < 2**15 else np.int32), _tiling(plan, grid)
    cells = coarser(grid, GHOST_CELL)
    ghost_masks = np.zeros((len(plan.groups), count, *sides(cells)), bool) if keep_ghost_masks and plan.ghosts else None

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
        inclusions, ghosts, subject = _inclusion(plan, group, parts, box, slots)
        for (plane, rule), part, inclusion in zip(compared, parts, inclusions, strict=True):
            write(plane, core, box, part.mean(inclusion, plan.sharpness_weights[slots], stars=rule.stars is not None))
            tally[slots] += [np.count_nonzero(lost[inner]) for lost in part.present & (inclusion == 0)]
        tally[-1] = 0 if subject is None else np.count_nonzero(subject[inner]) * len(planes)
        if ghost_masks is not None and ghosts is not None:
            marks = ghosts[:, *inner][:, ::GHOST_CELL, ::GHOST_CELL] > 0
            ghost_masks[group][slots, *inside(coarser(core, GHOST_CELL), cells)] = marks
        return tally

    *rejected, moved = np.sum(thread_map(work, product(range(len(plan.groups)), boxes)), axis=0) / image.size
    return Stacked(plan, image, std, counts, np.array(rejected), moved, ghost_masks)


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
    frames: Frames,
    alignment: Alignment,
    options: StackOptions,
    store: Store,
    advance: Callable[[], None] = lambda: None,
) -> tuple[Stacked, Gatherer]:
    """Put the frames on the grid, model each, and combine them."""
    gatherer = Gatherer(frames, alignment, store, compared=options.compares and len(alignment.placements) > 1)
    plan = make_plan(frames, alignment, gatherer, gatherer.all(advance), options)
    stacked = combine(plan, alignment.box, frames.dtype, keep_ghost_masks=options.finer)
    _fill_hot_pixels(stacked, alignment)
    if alignment.is_still and not options.master and (frames.calibration.offset_error or frames.calibration.flat_error):
        _add_masters_noise(stacked, frames.calibration)
    return stacked, gatherer
