"""A sample of an image, on which everything that must agree between tiles is decided."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.description import Description, description_in
from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.layout import ANY_MOSAIC, Index, centred
from clearbayes.core.source import Source
from clearbayes.core.thinning import scattered, thinned
from clearbayes.core.types import Floats

_WINDOW = 256
_WINDOWS = 16
_RELATED = 0.3


@dataclass(frozen=True, eq=False)
class Survey:
    """Windows from all over one channel, as (colours, windows, rows, columns).

    `share` is the part of the channel's pixels that they hold; a small image is taken whole.
    If neighbouring planes show much the same thing, windows are `paired`: each even one is followed
    by the same window of the next plane. `sigmas` holds the same windows of a map of the noise.
    `spans` is (windows, 2, 2): where each window's rows, then its columns, start and stop, as shares of the frame.
    """

    values: Floats
    valid: NDArray[np.bool_]
    share: float = 1.0
    paired: bool = False
    sigmas: Floats | None = None
    channel: int = 0
    spans: Floats | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def description(self) -> Description:
        """What the file says of the pixels."""
        return description_in(self.metadata)


def _units(source: Source, channel: int) -> list[Index]:
    return [unit for unit in source.layout.units() if source.layout.channel_of(unit) == channel]


def _planes_are_related(source: Source, channel: int) -> bool:
    """Whether neighbouring planes show much the same thing, each with noise of its own."""
    planes, *sides = source.layout.extent
    if planes == 1:
        return False
    unit, agreements = _units(source, channel)[0], []
    window = [centred(side, 2 * _WINDOW, ANY_MOSAIC) for side in sides]
    for plane in np.unique(np.linspace(0, planes - 2, 5).astype(int)).tolist():
        values, valid = source.read(source.layout.within(unit, (slice(plane, plane + 2), *window)))
        pair = fill_missing(values, valid).mean(axis=0, dtype=np.float64)
        coarse = regional_mean(pair, 1)  # fine detail may have moved, and is mostly noise
        detail = coarse - regional_mean(pair, 3)
        first, second = np.clip(detail, *np.quantile(thinned(detail, 20_000), [0.01, 0.99]))
        scale = np.sqrt(np.sum(first**2) * np.sum(second**2))
        agreements.append(np.sum(first * second) / scale if scale and not np.array_equal(*pair) else 0)
    # Chance alone gives agreements of about 10 / sqrt(pixels).
    return bool(np.median(agreements) > min(_RELATED, 0.03 + 20 / first.size**0.5))


def survey_of(source: Source, channel: int, sigmas: Any = None, *, windows: int = _WINDOWS) -> Survey:
    """Sample a channel evenly, so that plans cost the same for any size of image."""
    layout, units = source.layout, _units(source, channel)
    planes, rows, columns = layout.extent
    down, across = layout.mosaic
    depth = 2 if _planes_are_related(source, channel) else 1
    budget, sheets = windows * _WINDOW**2 * down * across // depth, len(units) * (planes // depth)
    height, width = rows, columns
    if rows * columns * min(sheets, 4) > budget:
        area = budget // windows
        height = min(rows, max(math.isqrt(area), area // columns) // down * down)
        width = min(columns, area // height // across * across)
    grid = sheets, rows // height, columns // width
    count = min(math.prod(grid), max(budget // (height * width), 1), 16 * windows)
    picks = scattered(math.prod(grid), count, start=0.5)
    indices, spans = [], []
    for sheet, row, column in zip(*np.unravel_index(picks, grid), strict=True):
        unit, plane = divmod(int(sheet), planes // depth)
        top, left = int(row) * height, int(column) * width
        region = slice(plane * depth, (plane + 1) * depth), slice(top, top + height), slice(left, left + width)
        indices.append(layout.within(units[unit], region))
        spans += [[(top / rows, (top + height) / rows), (left / columns, (left + width) / columns)]] * depth
    values, valid = (np.concatenate(parts, axis=1) for parts in zip(*map(source.read, indices), strict=True))
    if sigmas is not None:
        sigmas = np.concatenate([layout.arrange(sigmas[index]) for index in indices], axis=1)
    share = count * height * width / (sheets * rows * columns)
    return Survey(values, valid, share, depth == 2, sigmas, channel, np.array(spans), source.image.metadata)
