"""Windows of a result, each beside the same window of its input."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from clearbayes.core.filters import fill_missing
from clearbayes.core.image import Image
from clearbayes.core.layout import Index
from clearbayes.core.source import Source
from clearbayes.core.types import Floats
from clearbayes.estimators.tiled import channel_laws, split_map
from clearbayes.noise import NoiseLaw
from clearbayes.operators import Downsampling, ValidConvolution
from clearbayes.report.result import Result

Box = tuple[slice, slice]
"""Rows and columns of the input."""


@dataclass(frozen=True, eq=False)
class Window:
    """Arrays of (planes, colours, rows, columns), with NaN where pixels are missing.

    `expected` is the result as the instrument would see it; None if that is the result itself.
    """

    before: Floats
    after: Floats
    expected: Floats | None
    std: Floats | None

    @property
    def removed(self) -> Floats:
        """The input less the result, as the instrument would see it."""
        return self.before - (self.after if self.expected is None else self.expected)


@dataclass(frozen=True, eq=False)
class Pair:
    """A result and its input."""

    result: Result

    @cached_property
    def before(self) -> Source:
        """The input."""
        return Source.of(self.result.origin.observed, None, self.result.origin.mask)

    @cached_property
    def after(self) -> Source:
        """The result."""
        return self._like_result(self.result.image)

    def _like_result(self, array: Any) -> Source:
        metadata = {name: value for name, value in self.result.metadata.items() if name in ("alpha", "mosaic")}
        return Source.of(Image(array, self.result.axes, metadata))

    @property
    def has_own_grid(self) -> bool:
        """Whether the result's pixels are unrelated to the input's, as in tomography."""
        return self.result.origin.expected is not None

    @property
    def is_computed(self) -> bool:
        """False for a streamed result, of which every window that is read must first be restored."""
        return isinstance(self.after.image.data, np.ndarray)

    @cached_property
    def zoom(self) -> tuple[float, ...]:
        """Pixels of the result to one of the input, down and across."""
        return tuple(np.divide(self.after.layout.extent[1:], self.before.layout.extent[1:]).tolist())

    @cached_property
    def series(self) -> dict[str, int]:
        """The length of each axis that the planes run along."""
        layout = self.before.layout
        spatial = {layout.axes[axis] for axis in layout.roles[2:] if axis is not None}
        return {
            letter: layout.size(letter)
            for letter in layout.axes
            if letter not in {"S", "C", *spatial} and layout.size(letter) > 1
        }

    @property
    def margins(self) -> tuple[int, ...]:
        """How far the blur reaches, in planes, rows and columns."""
        return (0, 0, 0) if (psf := self.result.origin.psf) is None else tuple(side // 2 for side in psf.shape[-3:])

    def _index(self, source: Source, place: dict[str, slice], box: Box) -> Index:
        layout = source.layout
        chosen = {axis: part for axis, part in zip(layout.roles[2:], box, strict=True) if axis is not None}
        return tuple(
            chosen.get(
                axis,
                slice(0, side)
                if letter == "S"
                else place[letter]
                if letter in place and place[letter].stop <= side
                else slice(side // 2, side // 2 + 1),
            )
            for axis, (letter, side) in enumerate(zip(layout.axes, layout.shape, strict=True))
        )

    def _read(self, source: Source, place: dict[str, slice], box: Box) -> Floats:
        values, valid = source.read(self._index(source, place, box))
        return np.where(valid, values, np.nan).swapaxes(0, 1)

    def _blurred(self, channel: int, place: dict[str, slice], box: Box) -> Floats:
        """The result under the PSF, from enough of its surroundings."""
        layout, psf = self.after.layout, self.result.origin.psf
        letter = "" if layout.roles[1] is None else layout.axes[layout.roles[1]]
        wanted = place.get(letter, slice(0, 1)), *box
        wider = [
            slice(max(part.start - margin, 0), min(part.stop + margin, side))
            for part, margin, side in zip(wanted, self.margins, layout.extent, strict=True)
        ]
        after = self._read(self.after, place | {letter: wider[0]}, (wider[1], wider[2])).swapaxes(0, 1)
        blur = ValidConvolution((psf[channel] if psf.ndim > 3 else psf).astype(after.dtype), after.shape[1:])
        blurred = np.array(
            [blur(blur.extend(colour, "symmetric")) for colour in fill_missing(after, np.isfinite(after))]
        )
        inner = (
            slice(part.start - outer.start, part.stop - outer.start) for part, outer in zip(wanted, wider, strict=True)
        )
        return blurred[:, *inner].swapaxes(0, 1)

    def _run(self, channel: int, place: dict[str, slice], box: Box) -> list[Floats | None]:
        origin, made = self.result.origin, self.after.layout
        place = place | {"C": slice(channel, channel + 1)}
        rows, columns = (
            slice(round(part.start * zoom), round(part.stop * zoom)) for part, zoom in zip(box, self.zoom, strict=True)
        )
        finer = (slice(0, made.extent[1]), slice(0, made.extent[2])) if self.has_own_grid else (rows, columns)
        before, after = self._read(self.before, place, box), self._read(self.after, place, finer)
        if self.has_own_grid:
            expected = self._read(Source.of(origin.expected, self.before.layout.axes), place, box)
        elif origin.psf is not None and self.before.layout.mosaic == (1, 1):
            expected = self._blurred(channel, place, box)
        elif after.shape != before.shape:
            expected = Downsampling(np.floor_divide(after.shape, before.shape), after.shape)(after)
        else:
            expected = None
        std = None if self.result.std is None else self._read(self._like_result(self.result.std), place, finer)
        return [before, after, expected, std]

    def window(self, channel: int, indices: dict[str, Sequence[int]], box: Box) -> Window:
        """One channel at every combination of these `indices` along the `series` axes, the last varying fastest."""
        layout, runs = (
            self.before.layout,
            {letter: [slice(at, at + 1) for at in ats] for letter, ats in indices.items()},
        )
        last = next(reversed(indices), "")
        is_deep = last and layout.roles[1] == layout.axes.index(last) and not self.has_own_grid
        if is_deep and indices[last][-1] - indices[last][0] == len(indices[last]) - 1:  # neighbours are read at once
            runs[last] = [slice(indices[last][0], indices[last][-1] + 1)]
        parts = [self._run(channel, dict(zip(runs, place, strict=True)), box) for place in product(*runs.values())]
        arrays: Any = (None if part[0] is None else np.concatenate(part) for part in zip(*parts, strict=True))
        return Window(*arrays)

    def input_plane(self, channel: int, indices: dict[str, int], box: Box) -> Floats:
        """The input alone, as (colours, rows, columns)."""
        return self._read(self.before, self._place(channel, indices), box)[0]

    @staticmethod
    def _place(channel: int, indices: dict[str, int]) -> dict[str, slice]:
        return {letter: slice(at, at + 1) for letter, at in (indices | {"C": channel}).items()}

    def noise(self, channel: int, indices: dict[str, int], box: Box) -> tuple[NoiseLaw, Floats | None]:
        """A channel's law, and the map that multiplies its noise in one plane, if there is one."""
        layout, (law, sigmas) = self.before.layout, split_map(self.result.noise, self.before)
        index = self._index(self.before, self._place(channel, indices), box)
        return channel_laws(law or self.result.noise, layout)[channel], None if sigmas is None else layout.arrange(
            sigmas[index]
        )[:, 0]
