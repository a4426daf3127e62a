"""Finding where each frame lies against the first, a few at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from clearbayes.core.types import Floats
from clearbayes.registration.aligner import LEAST_SIDE, Aligner, show_one_scene
from clearbayes.registration.defects import bright_pixels, excess_at, hot_pixels, rough_sigma
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.registration.refinement import Fit
from clearbayes.stacking.boxes import Box, area, overlap, whole
from clearbayes.stacking.coordinates import Refiner, anchors_of, by_coordinates
from clearbayes.stacking.frames import Frames
from clearbayes.stacking.patches import Patches, resampled
from clearbayes.stacking.placement import Placement
from clearbayes.stacking.scene import Scene, grey, octaves_for, reduced, scene_of

_APART = 2.5  # pixels: further than this, a star no longer covers its old peak
_MOST_COMPARED = 5
_UNMOVED = 1.0  # pixels: a frame that moved less may have been aligned by its hot pixels
_FREE_STARS = 4  # more than asteroids could account for


@dataclass(frozen=True, eq=False)
class Alignment:
    """Where the frames lie on the stack's grid.

    Parameters
    ----------
    placements : dict
        By the index of each frame that fits. The first frame comes first, and each other overlaps an earlier one.
    box : Box
        The grid.
    spots : ndarray of bool, optional
        The sensor's hot pixels, if there are any.
    by_sky : frozenset of int
        The frames that their coordinates placed.
    """

    placements: dict[int, Placement]
    box: Box
    scene: Scene
    spots: NDArray[np.bool_] | None = None
    by_sky: frozenset[int] = field(default_factory=frozenset)

    @property
    def is_still(self) -> bool:
        """Whether all frames are used as they are."""
        return all(placement.shift == 0 for placement in self.placements.values())

    def on_union(self) -> "Alignment":
        """On the smallest extension of the first frame's grid that holds all frames."""
        boxes = [placement.box for placement in self.placements.values()]
        top, left = (min(box[axis].start for box in boxes) for axis in (0, 1))
        bottom, right = (max(box[axis].stop for box in boxes) for axis in (0, 1))
        placements = {at: replace(placed, origin=complex(left, top)) for at, placed in self.placements.items()}
        return replace(self, placements=placements, box=whole((bottom - top, right - left)))


class FrameAligner:
    """An `Aligner` for planes of any size: a large one is searched reduced, and refined on patches."""

    def __init__(self, reference: Floats, scene: Scene) -> None:
        self._octaves, self._still = octaves_for(reference.shape), Motion(centre_of(reference.shape))
        self._aligner = Aligner(self.small(reference), local="free" if scene == "picture" else "stiff")
        read = partial(resampled, reference, Placement(self._still, reference.shape), sigma=rough_sigma(reference))
        self._patches = Patches(read, whole(reference.shape)) if self._octaves else None

    def small(self, plane: Floats) -> Floats:
        """A plane at the scale of the search."""
        return reduced(plane, self._octaves) if self._octaves else plane

    def __call__(self, plane: Floats) -> Fit | None:
        """The frame's fit, which is still where there is nothing to align by; None if it shows something else."""
        fit = self._aligner(self.small(plane))
        if fit is None or self._patches is None:
            return fit
        if not fit.correlation:
            return Fit(self._still)
        motion = fit.motion.on_level(-self._octaves).about(self._still.centre)
        placement, moved = self._patches.refined(plane, Placement(motion, plane.shape))
        return replace(fit, motion=placement.motion, moved=fit.moved or moved)


def _by_data(
    frames: Frames,
    first: Floats,
    scene: Scene,
    indices: list[int],
    hidden: NDArray[np.bool_] | None,
    advance: Callable[[], None],
) -> dict[int, Fit]:
    """The fit of each of these frames that shows the first one's scene, without the `hidden` pixels."""

    def visible(plane: Floats) -> Floats:
        return plane if hidden is None else np.where(hidden, np.nan, plane)

    def find(index: int) -> Fit | None:
        fit = aligner(visible(grey(frames[index])))
        advance()
        return fit

    if not indices:
        return {}
    aligner = FrameAligner(visible(first), scene)
    fits = {index: fit for index, fit in zip(indices, frames.each(find, indices), strict=True) if fit is not None}
    # The first frame has nothing to align by. If the others have, it is a dark, a flat or a cloud.
    is_blank = len(indices) > 1 and not any(fit.correlation for fit in fits.values())
    return {} if is_blank and show_one_scene(*(aligner.small(grey(frames[at])) for at in indices[:2])) else fits


def _realigned_without_hot_pixels(frames: Frames, first: Floats, fits: dict[int, Fit]) -> dict[int, Fit]:
    """Align again without the spots that stay on the sensor, if enough other stars then agree on a motion."""
    unmoved = [at for at, fit in fits.items() if abs(fit.motion.shift) < _UNMOVED and abs(fit.motion.turn - 1) < 1e-3]
    if not unmoved:
        return fits
    sigma = rough_sigma(first)
    clear = excess_at(first, pixels := bright_pixels(first, 3 * sigma))
    stay = np.ones(len(clear), bool)
    for index in {unmoved[len(unmoved) // 2], unmoved[-1]}:
        stay &= excess_at(grey(frames[index]), pixels) > np.maximum(clear / 8, sigma)
    if np.count_nonzero(free := ~stay & (clear > 6 * sigma)) < 3 * _FREE_STARS:
        return fits
    hidden, stars = np.zeros((2, *first.shape), bool)
    hidden[pixels], stars[pixels] = stay, free
    if np.count_nonzero(np.bincount(ndimage.label(stars)[0][pixels])[1:] > 2) < _FREE_STARS:
        return fits
    hidden = ndimage.maximum_filter(hidden, 3)
    trial = _by_data(frames, first, "stars", unmoved[-1:], hidden, lambda: None).get(unmoved[-1])
    if trial is None or trial.correlation < 0.2 or abs(trial.motion.shift) < _UNMOVED:
        return fits
    return fits | _by_data(frames, first, "stars", list(fits), hidden, lambda: None)


def _hot_pixels(frames: Frames, first: Floats, placements: dict[int, Placement]) -> NDArray[np.bool_] | None:
    centre, chosen = centre_of(first.shape), list[tuple[int, complex]]()
    for index, placement in placements.items():
        place = complex(placement(np.array([centre]))[0])
        is_alike = placement.shape == first.shape[1:] and abs(placement.pixel_area - 1) < 0.1
        if is_alike and len(chosen) < _MOST_COMPARED and all(abs(place - other) > _APART for _, other in chosen):
            chosen.append((index, place))
    if len(chosen) < 2 or (len(chosen) == 2 and abs(chosen[1][1] - chosen[0][1]) < 3 * _APART):
        return None
    spots = hot_pixels(first, [(partial(frames.__getitem__, index), placements[index]) for index, _ in chosen[1:]])
    return spots if spots.any() else None


def _refine_on_sky(
    frames: Frames,
    first: Floats,
    placements: dict[int, Placement],
    stated: dict[int, Placement],
    advance: Callable[[], None],
) -> None:
    """Add the frames that their coordinates place, each refined on one that is placed before it."""

    def plane(index: int) -> Floats:
        return grey(frames.read(index, placed=index in stated)[0].astype(frames.dtype, copy=False)) if index else first

    def refine(refiner: Refiner | None, index: int) -> Placement | None:
        found = stated[index] if refiner is None else refiner(plane(index), stated[index])
        advance()
        return found

    boxes = ({index: placement.box for index, placement in given.items()} for given in (stated, placements))
    for anchor, group in groupby(anchors_of(*boxes).items(), key=lambda entry: entry[1]):
        refiner = Refiner(plane(anchor), placements[anchor]) if anchor is not None and anchor in placements else None
        indices = [index for index, _ in group]
        found = frames.each(partial(refine, refiner), indices)
        placements |= {index: placement for index, placement in zip(indices, found, strict=True) if placement}


def register(
    frames: Frames,
    *,
    align: bool,
    union: bool = False,
    classify: bool = True,
    advance: Callable[[], None] = lambda: None,
) -> Alignment:
    """Find how each frame lies against the first. The grid is the first frame's, or the `union` of all."""
    box, still = whole(frames.shape), Placement(Motion(centre_of(frames.shape)), frames.shape[1:])
    placements = dict.fromkeys(range(len(frames)), still)
    if len(frames) == 1 or min(frames.shape[1:]) < LEAST_SIDE or not (align or classify):
        return Alignment(placements, box, "blank")
    planes = frames[0]
    scene = scene_of(first := grey(planes), from_telescope="fits" in frames.first.image.metadata)
    if not align:
        return Alignment(placements, box, scene)
    stated = by_coordinates(frames)
    fits = _by_data(frames, first, scene, [at for at in range(1, len(frames)) if at not in stated], None, advance)
    fits = fits if scene == "picture" else _realigned_without_hot_pixels(frames, first, fits)
    # Once the scene is known to move, even a shift within its error is a better guess than none.
    moving = any(fit.moved for fit in fits.values())
    placements = {0: still} | {at: replace(still, motion=fit.motion) if moving else still for at, fit in fits.items()}
    wanted = {at: placement for at, placement in stated.items() if union or area(overlap(placement.box, box))}
    _refine_on_sky(frames, first, placements, wanted, advance)
    spots = _hot_pixels(frames, planes, placements)
    alignment = Alignment(placements, box, "stars" if wanted and scene == "blank" else scene, spots, frozenset(wanted))
    return alignment.on_union() if union else alignment
