"""Which parts of a result fit on a page: all of a small one; of a large one, the places that matter."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clearbayes.core.layout import ANY_MOSAIC
from clearbayes.core.thinning import scattered
from clearbayes.core.types import Floats
from clearbayes.report.reading import Box, Pair, Window

MOST_CHANNELS = 16
_PLACE = 48  # pixels; the side of the blocks among which places are chosen
_LEAST_SIDE = 64  # of the window that goes through a series
_SAMPLE_SIDE = 384
_STAR = 3  # pixels; the brightest place is judged at this size
_SIGNAL = 20_000  # samples; more cannot be told apart on a screen


@dataclass(frozen=True, eq=False)
class View:
    """A `window` of one channel: the `box` at these `indices` of each series axis, reduced `stride` times."""

    label: str
    box: Box
    indices: dict[str, Sequence[int]]
    window: Window
    stride: int = 1


@dataclass(frozen=True)
class Place:
    """A point of the input that is worth a look, and the number of the view that shows it in full detail."""

    label: str
    row: int
    column: int
    view: int = 0


def evenly_spaced(length: int, count: int) -> list[int]:
    """At most `count` indices from all along an axis; the middle if it is one."""
    return (
        np.unique(np.linspace(0, length - 1, min(count, length)).round().astype(int)).tolist()
        if count > 1
        else [length // 2]
    )


def block_means(values: Floats, side: int) -> Floats:
    """Over blocks of the last two axes, of the values that are there."""
    if side == 1:
        return values
    down, across = (min(side, length) for length in values.shape[-2:])
    *outer, rows, columns = values.shape
    blocks = values[..., : rows // down * down, : columns // across * across].reshape(
        *outer, rows // down, down, -1, across
    )
    means = blocks.sum(axis=-3).sum(axis=-1) / (down * across)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of blocks with no value
        return np.nanmean(blocks, axis=(-3, -1)) if np.isnan(means).any() else means


def _reduced(window: Window, stride: int) -> Window:
    arrays = {name: block_means(values, stride) for name, values in vars(window).items() if values is not None}
    return replace(window, **arrays)


def _places(pair: Pair, scene: Floats, removed: Floats | None) -> Iterator[Place]:
    """From one whole plane, as (colours, rows, columns)."""
    side, (down, across) = max(min(_PLACE, min(scene.shape[1:]) // 4), 1), pair.before.layout.mosaic
    scene = -scene if pair.before.image.description.inverted else scene
    scores = [] if removed is None else [("Most removed", removed**2, side)]
    for label, values, block in (*scores, ("Brightest", scene, min(side, _STAR)), ("Darkest", -scene, side)):
        if np.isfinite(score := block_means(values, block).mean(axis=0)).any():
            row, column = (block * int(at) + block // 2 for at in np.unravel_index(np.nanargmax(score), score.shape))
            yield Place(label, row * down, column * across)


def _around(place: Place, extent: Sequence[int], area: float) -> Box:
    """About `area` pixels, as square as the image allows."""
    height = min(extent[0], max(math.isqrt(int(area)), int(area) // extent[1], 1))
    sides = height, min(extent[1], max(int(area) // height, 1))
    starts = (
        min(max(at - side // 2, 0), full - side)
        for at, side, full in zip((place.row, place.column), sides, extent, strict=True)
    )
    rows, columns = (
        slice(start // ANY_MOSAIC * ANY_MOSAIC, start + side) for start, side in zip(starts, sides, strict=True)
    )
    return rows, columns


def _through(series: dict[str, int], count: float) -> dict[str, Sequence[int]]:
    """About `count` planes. Short axes are kept whole first."""
    indices = {}
    for at, letter in enumerate(sorted(series, key=series.__getitem__)):
        indices[letter] = evenly_spaced(series[letter], int(count ** (1 / (len(series) - at))))
        count /= len(indices[letter])
    return {letter: indices[letter] for letter in series}


def views_of(pair: Pair, channel: int, pixels: float, region: Box | None) -> tuple[list[View], list[Place]]:
    """One channel's views, of about so many `pixels` of the input in all, and its places."""
    extent, series = pair.before.layout.extent[1:], pair.series
    whole, area, planes = (slice(0, extent[0]), slice(0, extent[1])), math.prod(extent), math.prod(series.values())
    middle = {letter: length // 2 for letter, length in series.items()}
    one: dict[str, Sequence[int]] = {letter: [at] for letter, at in middle.items()}
    centre = Place("Centre", extent[0] // 2, extent[1] // 2)
    named = [Place("Your region", *((part.start + part.stop) // 2 for part in region))] if region else []
    if min(extent) == 1 and area > _SIGNAL:
        box = _around((*named, centre)[0], extent, _SIGNAL)
        return [View("Part of the signal", box, one, pair.window(channel, one, box))], []
    fits = area * planes <= pixels
    if not (pair.is_computed or pair.has_own_grid or fits):  # each window costs its restoration, so there are few
        seen = list(_places(pair, pair.input_plane(channel, middle, whole), None)) if area < 10**8 else []
        places = [*named, centre, *seen]
        boxes = [
            region
            if place in named and region and _area(region) <= pixels / 2
            else _around(place, extent, pixels / len(places))
            for place in places
        ]
        views = [
            View(place.label, box, one, pair.window(channel, one, box))
            for place, box in zip(places, boxes, strict=True)
        ]
        return views, [replace(place, view=at) for at, place in enumerate(places)]
    plane = pair.window(channel, one, whole)
    places = [] if pair.has_own_grid else [*named, *_places(pair, plane.before[0], plane.removed[0])]
    if fits:
        indices: dict[str, Sequence[int]] = {letter: range(length) for letter, length in series.items()}
        return [View("Whole image", whole, indices, pair.window(channel, indices, whole) if series else plane)], places
    share = pixels / (2 if series else 1)
    if area <= share or pair.has_own_grid:
        stride = math.ceil((area / share) ** 0.5)
        views, share = [View("Whole image", whole, one, _reduced(plane, stride), stride)], pixels - area / stride**2
    else:
        stride = math.ceil((area * (len(places) + 1) / share) ** 0.5)
        views = [View(f"Whole image, reduced {stride} times", whole, one, _reduced(plane, stride), stride)]
        for place in places:
            is_named = region and place in named and _area(region) <= share / 2
            box = region if region and is_named else _around(place, extent, share / (len(places) + 1))
            views.append(View(place.label, box, one, pair.window(channel, one, box)))
        places = [replace(place, view=at) for at, place in enumerate(places, 1)]
    if series and not pair.has_own_grid:
        indices = _through(series, share / min(area, _LEAST_SIDE**2))
        place = next((place for place in places if place.label != "Most removed"), centre)
        box = _around(place, extent, share / math.prod(map(len, indices.values())))
        views.append(View("Through the series", box, indices, pair.window(channel, indices, box)))
    return views, places


def _area(box: Box) -> int:
    return math.prod(part.stop - part.start for part in box)


def samples_of(pair: Pair, count: int) -> list[tuple[dict[str, int], Box]]:
    """About `count` planes and boxes from all over a channel, for statistics. The first is in the middle."""
    extent, series = pair.before.layout.extent[1:], pair.series
    area = math.inf if pair.has_own_grid else _SAMPLE_SIDE * min(max(min(extent), _LEAST_SIDE), _SAMPLE_SIDE)
    lines = [np.linspace(0, side, 2 * math.ceil(side / _SAMPLE_SIDE) + 1)[1::2] for side in extent]
    sides = (*series.values(), *map(len, lines))
    count = min(count, math.prod(sides)) if pair.is_computed and not pair.has_own_grid else 1
    picks = [
        [side // 2 for side in sides],
        *np.transpose(np.unravel_index(scattered(math.prod(sides), count), sides)).tolist(),
    ]
    return [
        (
            dict(zip(series, outer, strict=True)),
            _around(Place("", int(lines[0][row]), int(lines[1][column])), extent, min(area, math.prod(extent))),
        )
        for *outer, row, column in list(dict.fromkeys(map(tuple, picks)))[: count + (count > 1)]
    ]
