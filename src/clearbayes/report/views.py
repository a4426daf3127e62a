"""The parts of a result that a page shows, each beside its input."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.filters import fill_missing
from clearbayes.core.image import Image
from clearbayes.core.layout import ANY_MOSAIC, Index, centred
from clearbayes.core.source import Source
from clearbayes.core.types import Floats
from clearbayes.estimators.tiled import channel_laws, split_map
from clearbayes.noise import NoiseLaw
from clearbayes.operators import Downsampling, ValidConvolution
from clearbayes.report.result import Result

_BYTES = 6_400_000  # of all pictures before compression; in base64 even pure noise stays under 9 MB
_CHANNELS = 4
_SAMPLES = 4000  # of a signal


@dataclass(frozen=True, eq=False)
class View:
    """One plane, as (colours, rows, columns), with NaN where pixels are missing.

    `expected` is the result as the instrument would see it. `sigmas` multiplies the `law`'s noise.
    `margin` pixels along the border depend on what lies outside. If `thinned`, pixels were skipped.
    """

    label: str
    before: Floats
    after: Floats
    expected: Floats
    std: Floats | None
    law: NoiseLaw
    sigmas: Floats | None
    margin: int
    thinned: bool


def _read(source: Source, unit: Index, region: Index) -> Floats:
    values, valid = source.read(source.layout.within(unit, region))
    return np.where(valid, values, np.nan)


@dataclass(frozen=True, eq=False)
class _Pair:
    estimate: Result
    before: Source
    after: Source

    def _like_result(self, array: Any) -> Source:
        return Source.of(Image(array, self.after.image.axes, self.after.image.metadata))

    def _expected(self, after: Floats, shape: tuple[int, ...]) -> Floats:
        if (psf := self.estimate.origin.psf) is not None:
            blur = ValidConvolution(psf.astype(after.dtype), after.shape[1:])
            filled = fill_missing(after, np.isfinite(after))
            return np.array([blur(blur.extend(colour, "symmetric")) for colour in filled])
        return Downsampling(np.floor_divide(after.shape, shape), after.shape)(after)

    def view(self, label: str, channel: int, plane: int, window: tuple[slice, slice], stride: int) -> View:
        origin: Any = self.estimate.origin
        seen, made = self.before.layout, self.after.layout
        units = [_middle_unit(source, channel) for source in (self.before, self.after)]
        depth, *sides = (0, 0, 0) if origin.psf is None else (side // 2 for side in origin.psf.shape)
        planes = slice(max(plane - depth, 0), plane + depth + 1)
        if origin.expected is None:
            zooms = (new // old for new, old in zip(made.extent[1:], seen.extent[1:], strict=True))
            region = (
                planes,
                *(slice(part.start * zoom, part.stop * zoom) for part, zoom in zip(window, zooms, strict=True)),
            )
        else:  # the result is on a grid of its own
            region = slice(middle := made.extent[0] // 2, middle + 1), *(slice(0, side) for side in made.extent[1:])
        before, after = _read(self.before, units[0], (planes, *window)), _read(self.after, units[1], region)
        if origin.expected is None:
            expected = self._expected(after, before.shape)
        else:
            expected = _read(Source.of(origin.expected, seen.axes), units[0], (planes, *window))
        std = None if self.estimate.std is None else _read(self._like_result(self.estimate.std), units[1], region)
        law, sigmas = split_map(self.estimate.noise, self.before)
        sigmas = None if sigmas is None else seen.arrange(sigmas[seen.within(units[0], (planes, *window))])

        def flat(values: Any) -> Any:
            return None if values is None else values[:, plane - planes.start, ::stride, ::stride]

        arrays = map(flat, (before, after, expected, std))
        return View(
            label,
            *arrays,
            channel_laws(law or self.estimate.noise, seen)[channel],
            flat(sigmas),
            max(sides),
            stride > 1,
        )  # type: ignore[call-arg]


def _middle_unit(source: Source, channel: int) -> Index:
    layout = source.layout
    units = [unit for unit in layout.units() if layout.channel_of(unit) == min(channel, layout.size("C") - 1)]
    return units[len(units) // 2]


def views_of(estimate: Result) -> list[View]:
    """The middle plane of each of the first channels: whole if it is small, else its centre and an overview."""
    origin: Any = estimate.origin
    metadata = {name: value for name, value in estimate.metadata.items() if name in ("alpha", "mosaic")}
    pair = _Pair(
        estimate,
        Source.of(origin.observed, None, origin.mask),
        Source.of(Image(estimate.image, estimate.axes, metadata)),
    )
    layout = pair.before.layout
    (planes, rows, columns), channels = layout.extent, min(layout.size("C"), _CHANNELS)
    # Before and after are in colour; the other two are grey.
    finer = math.prod(pair.after.layout.extent[1:]) / (rows * columns)
    area = int(_BYTES / channels / ((1 + 2 * (layout.colours == 3) + 1) * (1 + finer))) * math.prod(layout.mosaic)
    is_large = rows * columns > (area := _SAMPLES if min(rows, columns) == 1 else area)
    with_overview = is_large and isinstance(estimate.image, np.ndarray) and min(rows, columns) > 1
    area //= 1 + with_overview
    height = min(rows, max(math.isqrt(area), area // columns))
    centre = centred(rows, height, ANY_MOSAIC), centred(columns, area // height, ANY_MOSAIC)
    stride = math.ceil(max((rows * columns / area) ** 0.5, max(rows, columns) / area))
    found = []
    for channel in range(channels):
        names = [f"channel {channel}"] * (layout.size("C") > 1) + [f"plane {planes // 2} of {planes}"] * (planes > 1)
        if origin.expected is None or not is_large:
            label = ", ".join([*names, "the centre at full size" if is_large else "the whole image"])
            found.append(pair.view(label, channel, planes // 2, centre, 1))
        if with_overview:
            label = ", ".join([*names, f"the whole image, one pixel in {stride} each way"])
            whole = np.s_[0:rows, 0:columns]
            found.append(pair.view(label, channel, planes // 2, whole, stride))
    return found
