"""Which axes of an image hold views of one scene. This is judged from a sample, before the noise is known."""

import math
from dataclasses import replace

import numpy as np

from clearbayes.core.filters import fill_missing, halve
from clearbayes.core.layout import ANY_MOSAIC, Index, Layout, centred
from clearbayes.core.source import Source
from clearbayes.core.thinning import scattered
from clearbayes.core.types import Floats

MANY_BANDS = 7
"""Fewer channels are taken for separate stains, which must not leak into each other."""
_ALIKE_BANDS = 0.9  # the noise-free correlation of neighbouring bands
_LEAST_LINES, _ALIKE_LINES = 8, 0.5
_LONG = 24  # time points; a longer series gains little from its slices, and has activity that they would dilute
_MOST_JOINED = 64
_SAMPLE_SIDE = 128


def regrouped(source: Source, **roles: str) -> Source:
    """The same image, with other axes as its planes (`along`), colours (`joined`) or rows (`down`)."""
    return replace(source, layout=replace(source.layout, **roles))  # type: ignore[arg-type]


def may_hold_views(layout: Layout) -> bool:
    """Whether the image has several planes, or enough channels to be a spectral cube."""
    return layout.extent[0] > 1 or layout.size("C") >= MANY_BANDS


def can_join(layout: Layout) -> bool:
    """Whether the colours' place is free for another axis."""
    return layout.joined == "S" and "S" not in layout.axes and layout.mosaic == (1, 1)


def middle(layout: Layout, channel: int, planes: int, side: int) -> Index:
    """The central part of a channel, with at most so many planes, rows and columns."""
    units = [unit for unit in layout.units() if layout.channel_of(unit) == channel]
    depth, *sides = layout.extent
    window = (
        centred(length, side * period, ANY_MOSAIC if period > 1 else 1)
        for length, period in zip(sides, layout.mosaic, strict=True)
    )
    return layout.within(units[len(units) // 2], (centred(depth, planes), *window))


def spread(layout: Layout, channel: int, count: int, planes: int, side: int) -> list[Index]:
    """Up to `count` windows from all over a channel, each with about so many planes, rows and columns."""
    units = [unit for unit in layout.units() if layout.channel_of(unit) == channel]
    cells = [max(round(length / most), 1) for length, most in zip(layout.extent, (planes, side, side), strict=True)]
    sizes, total = [length // parts for length, parts in zip(layout.extent, cells, strict=True)], math.prod(cells)
    picks = scattered(len(units) * total, min(count, len(units) * total), start=0.5)
    return [
        layout.within(
            units[unit], tuple(slice(at * size, (at + 1) * size) for at, size in zip(cell, sizes, strict=True))
        )
        for unit, *cell in np.transpose(np.unravel_index(picks, (len(units), *cells))).tolist()
    ]


def sample_of(source: Source, planes: int, side: int = _SAMPLE_SIDE) -> Floats:
    """The first channel's `middle`, with missing pixels filled."""
    return fill_missing(*source.read(middle(source.layout, 0, planes, side))).astype(np.float64)


def _step_power(source: Source) -> float:
    """The mean squared difference of neighbouring planes, in 2x2 averages."""
    return float(np.mean(np.diff(halve(sample_of(source, 5)), axis=1) ** 2))


def with_time_as_planes(source: Source) -> Source:
    """A series of volumes is followed in time, unless its slices are more alike than its time points."""
    if min(source.layout.size("T"), source.layout.size("Z")) == 1 or "X" not in source.layout.axes:
        return source
    in_time = regrouped(source, along="T")
    return in_time if _step_power(in_time) <= 1.1 * _step_power(source) else source


def with_lines_as_rows(source: Source) -> Source:
    """A line scan is a picture whose rows follow each other in time or depth, if neighbouring lines are alike."""
    layout = source.layout
    if layout.extent[1] > 1 or min(layout.extent[::2]) < _LEAST_LINES:
        return source
    picture = regrouped(source, down=layout.planes_axis)
    lines = sample_of(picture, 1, 4 * _SAMPLE_SIDE)[0, 0]
    lines = lines - lines.mean(axis=1, keepdims=True)
    # Products of neighbours leave out the noise, whose level is not known yet.
    down, across = np.mean(lines[1:] * lines[:-1]), np.mean(lines[:, 1:] * lines[:, :-1])
    return picture if down > _ALIKE_LINES * across else source


def joins_slices(layout: Layout) -> bool:
    """Whether the slices of a short series of volumes should help each other too, as colours do."""
    return layout.along == "T" and layout.size("T") <= _LONG and layout.size("Z") <= _MOST_JOINED and can_join(layout)


def has_bands(source: Source) -> bool:
    """Whether the channels are many, and neighbours show nearly the same picture, as in a spectral cube."""
    layout = source.layout
    if layout.size("C") < MANY_BANDS or not can_join(layout) or min(layout.extent[1:]) < 8:
        return False
    bands = halve(sample_of(regrouped(source, joined="C"), 1)[:, 0])
    bands = bands - bands.mean(axis=(1, 2), keepdims=True)
    # Products of neighbouring pixels leave out the noise, whose level is not known yet.
    left, right = bands[..., :-1], bands[..., 1:]
    powers = np.maximum(np.sum(left * right, axis=(1, 2)), 0)
    shared = np.sum(left[1:] * right[:-1] + left[:-1] * right[1:], axis=(1, 2)) / 2
    return bool(np.mean(shared > _ALIKE_BANDS * np.sqrt(powers[1:] * powers[:-1])) > 0.6 and powers.any())
