"""Placing frames by their celestial coordinates, and refining that on the data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from clearbayes.core.layout import centred
from clearbayes.core.types import Floats
from clearbayes.registration.aligner import LEAST_SIDE, Aligner
from clearbayes.registration.defects import rough_sigma
from clearbayes.registration.interpolation import grid
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.stacking.boxes import Box, area, overlap, sides
from clearbayes.stacking.frames import Frames
from clearbayes.stacking.patches import Patches, resampled
from clearbayes.stacking.placement import Placement
from clearbayes.stacking.planes import planes_shape
from clearbayes.stacking.projection import PRECISION, Projection, sky_of

_WINDOW = 512
_ENOUGH = 0.2  # a frame that shares this much with the first is compared with it, so that errors do not add up
_SURE = 0.3  # the correlation from which the data overrule the coordinates


def _simplest(projection: Projection, shape: tuple[int, ...], still: Motion) -> Placement:
    """A projection that only shifts becomes a motion, which is faster, and exact for whole pixels."""
    places = grid(range(5), range(5)) / 4
    places = places.real * shape[1] + 1j * places.imag * shape[0]
    moves = places - projection.back(places)
    if abs(moves - moves.mean()).max() > 4 * PRECISION:
        return Placement(still, shape, projection)
    shift = complex(moves.mean())
    nearest = complex(round(shift.real), round(shift.imag))
    return Placement(replace(still, shift=nearest if abs(shift - nearest) < PRECISION else shift), shape)


def by_coordinates(frames: Frames) -> dict[int, Placement]:
    """Each frame that its coordinates put elsewhere than the first. Cameras often repeat one header all night."""
    first, found = sky_of(frames.first.image), {}
    for index in range(1, len(frames)) if first is not None and min(frames.shape[1:]) > 1 else ():
        image = frames.image(index)
        if (sky := sky_of(image)) is None or (frames.is_upside_down(image) and not frames.calibration.is_empty):
            continue
        layout = frames.layout_of(image, f"frame {index}", any_size=frames.calibration.is_empty)
        shape = planes_shape(layout)[1:]
        if projection := Projection.between(first, sky, shape, layout.mosaic):
            placement = _simplest(projection, shape, Motion(centre_of(frames.shape)))
            if placement.shift != 0 or shape != frames.shape[1:]:
                found[index] = placement
    return found


def anchors_of(boxes: dict[int, Box], placed: dict[int, Box]) -> dict[int, int | None]:
    """For each frame of `boxes`, the one that it is compared with: one that is `placed`, or comes earlier here."""
    anchors: dict[int, int | None] = {
        index: 0 for index, box in boxes.items() if area(overlap(box, placed[0])) >= _ENOUGH * area(box)
    }
    known = placed | {index: boxes[index] for index in anchors}
    best = {
        index: max((area(overlap(box, other)), -at) for at, other in known.items())
        for index, box in boxes.items()
        if index not in anchors
    }
    while best:
        index = max(best, key=best.__getitem__)
        shared, anchor = best.pop(index)
        anchors[index] = -anchor if shared else None
        best = {at: max(old, (area(overlap(boxes[at], boxes[index])), -index)) for at, old in best.items()}
    return anchors


class Refiner:
    """Corrects the placements of frames that overlap an anchor, a grey plane that is already placed."""

    def __init__(self, plane: Floats, placement: Placement) -> None:
        self._read, self._box = partial(resampled, plane, placement, sigma=rough_sigma(plane)), placement.box
        self._made: dict[Any, Any] = {}

    def _shared(self, key: Box, make: Callable[[], Any]) -> Any:
        """Dithered frames all cover the anchor's middle, so what is made for it serves them all."""
        if key not in (self._box, self._middle(self._box)):
            return make()
        if (name := (key, getattr(make, "__name__", ""))) not in self._made:
            self._made[name] = make()
        return self._made[name]

    @staticmethod
    def _middle(box: Box) -> Box:
        return box[0][centred(len(box[0]), _WINDOW)], box[1][centred(len(box[1]), _WINDOW)]

    def __call__(self, plane: Floats, placement: Placement) -> Placement | None:
        """The better placement; None if the frame covers most of the anchor and shows something else."""
        region = overlap(self._box, placement.box)
        if min(sides(region)) < LEAST_SIDE:
            return placement
        is_dither = area(region) > 0.7 * area(self._box)
        window = self._middle(self._box if is_dither and min(sides(self._box)) > 1.5 * _WINDOW else region)
        reference, seen = self._read(window), resampled(plane, placement, window)
        if np.mean(both := np.isfinite(reference + seen)) < 0.2:
            return placement

        def aligner() -> Aligner:
            return Aligner(reference, local=None)

        def patches() -> Patches:
            return Patches(self._read, self._box if is_dither else region)

        fit = self._shared(window, aligner)(np.where(both, seen, np.nan))
        if fit is None and is_dither:
            return None
        if fit is not None and fit.moved and fit.correlation > _SURE:
            change = replace(fit.motion, centre=fit.motion.centre + complex(window[1].start, window[0].start))
            placement = replace(placement, motion=placement.motion.after(change))
        if max(sides(region)) > 2 * _WINDOW and min(sides(region)) > _WINDOW // 2:
            better = self._shared(self._box if is_dither else region, patches).refined(plane, placement)[0]
            change = abs(better(corners := grid(range(2), range(2)) * max(sides(region))) - placement(corners)).max()
            return better if change > 4 * PRECISION else placement
        return placement
