"""From the stored frames to a model of each: its gain, background, noise, blur and trails."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.filters import smooth
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.tiled import channel_laws, split_map
from clearbayes.noise import NoiseLaw
from clearbayes.noise.per_channel import join_channels
from clearbayes.stacking.aligning import Alignment
from clearbayes.stacking.background import NO_BACKGROUND, high_passed, match_levels, matched_overview
from clearbayes.stacking.boxes import Box, around, coarser, inside, overlap, sides, tiles
from clearbayes.stacking.fit_noise import fit_noise
from clearbayes.stacking.frames import Frames
from clearbayes.stacking.gathering import Gatherer, StoredFrame
from clearbayes.stacking.ghosts import GhostFinder
from clearbayes.stacking.photometry import Photometry, measure_stars
from clearbayes.stacking.plain import METHODS, Reducer
from clearbayes.stacking.rejecting import Comparison
from clearbayes.stacking.seeing import Seeing, fit_seeing, lucky_weights, median_frame
from clearbayes.stacking.trails import Trail, find_trails
from clearbayes.stacking.variances import PlaneNoise, Sensor
from clearbayes.stacking.views import Views

_ALIASING = 0.5  # of the structure: how far undersampled frames differ, which is what a finer grid is made from
_UNDERSAMPLED = 1.7  # the FWHM, in pixels, under which a star's shape depends on where it falls
_SAME_BLUR = 0.3  # pixels squared: resampling alone causes less
_MOST_STARS = 40
_WINDOW_RADIUS, _WINDOWS_ACROSS = 16, 4
_STRAY = 0.2  # the share of stray light that halves a weight; poor seeing alone gives under half of it
_SAME_SEEING = 1.1  # the ratio of widths that resampling and noise can cause


@dataclass(frozen=True)
class StackOptions:
    """The user's choices, as in `clearbayes.stack`.

    `master` marks calibration frames, which have no scene. `finer` says that a finer grid will be solved for.
    """

    method: str = "auto"
    reject: float = 3.6
    normalise: str = "full"
    moving: str = "auto"
    master: bool = False
    finer: bool = False

    def __post_init__(self) -> None:
        choose(METHODS, self.method, "method")
        choose(dict.fromkeys(("full", "background", "none")), self.normalise, "normalise")
        choose(dict.fromkeys(("auto", "first", "remove")), self.moving, "moving")
        if not isinstance(self.reject, Real) or not (self.reject == 0 or self.reject >= 2):
            raise InputError(f"reject is {self.reject!r}; pass a number of sigmas from 2 up, or 0 to reject nothing.")

    @property
    def compares(self) -> bool:
        """Whether frames are modelled and compared, and not only reduced."""
        return self.method == "auto" and not self.master


@dataclass(frozen=True, eq=False)
class PlaneRule:
    """The plan for one plane. A `reducer` of None is the weighted mean with outliers rejected."""

    reducer: Reducer | None
    noise: PlaneNoise
    seeing: Seeing | None = None
    stars: Photometry | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """A rule for each plane, and for each frame its `trails` and its factor in `sharpness_weights`.

    `groups` are the planes that are colours of one picture. `ghosts` has a finder for each group if moving things
    are shown as in the first frame. `sky` says that outliers are bright, and that stars must keep their flux.
    """

    frames: Sequence[StoredFrame]
    rules: Sequence[PlaneRule]
    groups: Sequence[range]
    limit: float
    sharpness_weights: Floats
    sky: bool = False
    trails: Sequence[Sequence[Trail]] = ()
    ghosts: Sequence[GhostFinder] = field(default=())


def _plane_laws(frames: Frames, law: NoiseLaw, count: int) -> list[NoiseLaw]:
    layout = frames.first.layout
    channels, depth = channel_laws(law, layout), count // len(layout.units()) // layout.colours
    return [
        channels[layout.channel_of(unit)].channel(colour)
        for unit in layout.units()
        for colour in range(layout.colours)
        for _ in range(depth)
    ]


def law_of_all(frames: Frames, rules: Sequence[PlaneRule]) -> NoiseLaw:
    """One law for a whole frame: that of each colour's, and each channel's, first plane."""
    layout = frames.first.layout
    per_unit = len(rules) // len(layout.units())
    firsts = {layout.channel_of(unit): index * per_unit for index, unit in reversed(list(enumerate(layout.units())))}
    colours = range(0, per_unit, per_unit // layout.colours)
    return join_channels(
        [join_channels([rules[firsts[channel] + at].noise.reported for at in colours]) for channel in sorted(firsts)]
    )


def _windows(box: Box) -> list[Box]:
    """A few small boxes from all over this one."""
    rows, columns = (
        np.unique(np.linspace(0, len(lines), 2 * count + 1)[1::2].astype(int)).tolist()
        for lines in box
        for count in [min(max(len(lines) // (3 * _WINDOW_RADIUS), 1), _WINDOWS_ACROSS)]
    )
    return [overlap(around(row, column, _WINDOW_RADIUS), box) for row in rows for column in columns]


def _trails(views: Views, grid: Box, cell: int) -> list[list[Trail]]:
    """Each frame's, in one plane."""

    def overview(slot: int, box: Box) -> Floats:
        layer = views.frames[slot].overview
        return matched_overview(layer, views.plane, cell, float(views.gains[slot]), views.backgrounds[slot], box)

    def search(slot: int) -> list[Trail]:
        box = views.frames[slot].overview.box
        return find_trails(overview(slot, box), usual[inside(box, grid)], box, cell)

    usual, slots = np.empty(sides(grid)), range(len(views.frames))
    for band in tiles(grid, max(2**22 // len(slots) // len(grid[1]), 1), len(grid[1])):
        centre, counts = median_frame(np.array([overview(slot, band) for slot in slots]))
        usual[inside(band, grid)] = np.where(counts > 1, centre, np.nan)
    return thread_map(search, slots)


def _featureless(views: Views, pixels: tuple[Floats, Floats], cell: int) -> Any:
    """The third of these pixels around which the first frame has least detail."""
    layer = views.frames[0].overview
    detail = smooth(abs(np.nan_to_num(high_passed(layer.read(views.plane, layer.box)))))
    places = (
        (lines // cell - part.start).clip(0, len(part) - 1) for lines, part in zip(pixels, layer.box, strict=True)
    )
    return (found := detail[*places]) <= np.quantile(found, 1 / 3)


def _sharpness_weights(rules: Sequence[PlaneRule], count: int) -> Floats:
    """Sharper frames count for more, alike in all planes so that colours keep one blur."""
    if widths := [rule.stars.widths for rule in rules if rule.stars]:
        # The square would suit faint stars best, and no factor would suit wide apertures. This is near both optima.
        width = np.mean(widths, axis=0)
        weights = width.min() / width if width.max() > _SAME_SEEING * width.min() else np.ones(count)
        # If the telescope jumped, each star has a second image. That is rejected, and its flux would be lost.
        strays = np.mean([rule.stars.strays for rule in rules if rule.stars], axis=0)
        return weights / (1 + (strays / _STRAY) ** 4)
    lucky = [
        lucky_weights(rule.seeing, (rule.noise.typical / rule.noise.unit) ** 2)
        for rule in rules
        if rule.seeing and rule.noise.typical.all()
    ]
    return np.mean(lucky, axis=0) if lucky else np.ones(count)


def _single(maps: Any, plane: int) -> Floats | None:
    return None if maps is None else np.require(maps[plane], np.float32, ("C", "W"))


def make_plan(
    frames: Frames, alignment: Alignment, gatherer: Gatherer, held: list[StoredFrame], options: StackOptions
) -> Plan:
    """Fit the model of each frame."""
    (law, sigmas), calibration, count = split_map(frames.law, frames.first), frames.calibration, frames.shape[0]
    sigmas = None if sigmas is None else frames.spread(sigmas, "sigma")
    laws = [None] * count if law is None else _plane_laws(frames, law, count)
    exposure, cells = held[0].info.exposure, coarser(alignment.box, gatherer.cell)
    dark = calibration.offset(exposure) if calibration.darks and calibration.has_dark_for(exposure) else None
    compared = options.compares and len(held) > 1
    sky, windows = compared and alignment.scene != "picture", _windows(alignment.box)

    def plan(plane: int) -> PlaneRule:
        stars = measure_stars(held, plane, cells, gatherer.cell) if sky else None
        gains, backgrounds = np.ones(len(held)), [NO_BACKGROUND] * len(held)
        if compared and options.normalise != "none":
            known = gains if options.normalise == "background" else stars.gains if stars else None
            overviews = [frame.overview for frame in held]
            gains, backgrounds = match_levels(overviews, plane, cells, gatherer.cell, known, by_detail=sky)
        views = Views(held, plane, gains, backgrounds, _single(calibration.flat, plane))
        sensor, tails = Sensor(_single(dark, plane), _single(sigmas, plane)), options.method in ("mle", "moments")
        noise = fit_noise(views, sensor, gatherer.sampled, laws[plane], stars, tails=tails)
        reducer = METHODS["mle" if options.method == "auto" and noise.law.heavy_tailed else options.method]
        if not compared or reducer or (alignment.scene == "blank" and not stars):
            return PlaneRule(reducer, noise)
        radius = int(2.5 * stars.widths.max()) + 2 if stars else 0
        boxes = (
            [around(*star, radius) for star in stars.stars[:: len(stars.stars) // _MOST_STARS + 1]]
            if stars
            else windows
        )
        misfit = _ALIASING * (options.finer or (stars is not None and stars.widths.min() < _UNDERSAMPLED))
        seeing = fit_seeing(noise, boxes, misfit)
        if seeing is not None and not stars and laws[plane] is None and np.ptp(seeing.blurs) > _SAME_BLUR:
            # On edges these frames differ by their blur, which has passed for noise.
            quiet = _featureless(views, gatherer.sampled, gatherer.cell)
            noise = fit_noise(views, sensor, gatherer.sampled, None, None, tails=tails, chosen=quiet)
            seeing = fit_seeing(noise, boxes, misfit)
        return PlaneRule(None, noise, seeing, stars)

    rules = thread_map(plan, range(count))
    depth = frames.first.layout.extent[0]
    size = depth * frames.first.layout.colours
    groups = [range(first + at, first + size, depth) for first in range(0, count, size) for at in range(depth)]
    rejects = compared and options.reject > 0 and not any(rule.reducer for rule in rules)
    keeps_first = (rejects and options.moving == "first") or (rejects and options.moving == "auto" and not sky)
    trails: list[list[Trail]] = [[] for _ in held]
    for rule in rules if rejects and sky else ():
        for slot, found in enumerate(_trails(rule.noise.views, cells, gatherer.cell)):
            trails[slot] += found if slot or not keeps_first else []

    def ghost_finder(group: range) -> GhostFinder:
        some = list(range(0, len(held), len(held) // 16 + 1))
        return GhostFinder.fit(
            [
                Comparison.of(rules[at].noise, rules[at].seeing, box, some, sky=sky).scores
                for at in group
                for box in windows
            ]
        )

    ghosts = list(map(ghost_finder, groups)) if keeps_first else []
    sharpness_weights = _sharpness_weights(rules, len(held)) if options.normalise == "full" else np.ones(len(held))
    return Plan(held, rules, groups, float(options.reject), sharpness_weights, sky, trails, ghosts)
