"""Filter banks that work on one axis after another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.kernels.banks import add_rolled


def _add_rolled(source: Floats, axis: int, shifts: Any, weights: Floats, out: Floats) -> None:
    inner = math.prod(source.shape[axis + 1 :])
    length = source.shape[axis] * inner
    shifts, weights = shifts * inner % length, weights.astype(source.dtype)
    add_rolled(source.reshape(-1, length), shifts, weights, out.reshape(-1, length))


@dataclass(frozen=True, eq=False)
class Bank:
    """Periodic filters along an axis: ``out[k][i] = sum(taps[k, t] * x[i * step + offsets[k, t]])``.

    On several axes, the bands are numbered with the first axis's filter as the highest digit.
    """

    taps: Floats
    offsets: Any
    step: int

    @cache  # noqa: B019 - there are few banks
    def _phase(self, k: int, phase: int) -> tuple[Any, Floats]:
        in_phase = self.offsets[k] % self.step == phase
        return self.offsets[k, in_phase] // self.step, self.taps[k, in_phase]

    def _split_axis(self, array: Floats, axis: int) -> list[Floats]:
        phases = [np.ascontiguousarray(array[*(slice(None),) * axis, first :: self.step]) for first in range(self.step)]
        outputs = [np.zeros_like(phases[0]) for _ in self.taps]
        for k, out in enumerate(outputs):
            for phase, source in enumerate(phases):
                _add_rolled(source, axis, *self._phase(k, phase), out)
        return outputs

    def _merge_axis(self, bands: Sequence[Floats], axis: int) -> Floats:
        phases = [np.zeros(bands[0].shape, bands[0].dtype) for _ in range(self.step)]
        for k, band in enumerate(bands):
            for phase, out in enumerate(phases):
                shifts, weights = self._phase(k, phase)
                _add_rolled(np.ascontiguousarray(band, out.dtype), axis, -shifts, weights, out)
        shape = bands[0].shape
        return (
            phases[0] if self.step == 1 else np.stack(phases, axis + 1).reshape(*shape[:axis], -1, *shape[axis + 1 :])
        )

    def split(self, array: Floats, axis: int = 0) -> list[Floats]:
        """All bands, from this axis on."""
        if axis == array.ndim:
            return [array]
        groups = thread_map(lambda part: self.split(part, axis + 1), self._split_axis(array, axis))
        return [band for group in groups for band in group]

    def merge(self, bands: Sequence[Floats], axis: int = 0) -> Floats:
        """The adjoint of `split`."""
        if len(bands) == 1:
            return bands[0]
        size = len(bands) // len(self.taps)
        parts = thread_map(lambda start: self.merge(bands[start : start + size], axis + 1), range(0, len(bands), size))
        return self._merge_axis(parts, axis)

    def responses(self, band: int, shape: tuple[int, ...], spacing: int = 1) -> list[Any]:
        """A band's frequency response along each axis, for input whose samples lie `spacing` apart."""
        filters = np.unravel_index(band, (len(self.taps),) * len(shape))
        return [
            np.exp(2j * np.pi * spacing * np.outer(fft.fftfreq(side), self.offsets[k])) @ self.taps[k]
            for k, side in zip(filters, shape, strict=True)
        ]


def outer(lines: Sequence[Any]) -> Any:
    """The product of one factor along each axis."""
    return reduce(np.multiply.outer, lines)
