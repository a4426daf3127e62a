"""Operators that lose pixels."""

import math
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.operators.base import Operator, Shape, Stencil


class Mask(Operator):
    """Sets the pixels where `missing` is True to zero."""

    def __init__(self, missing: Any) -> None:
        self.unobserved = np.asarray(missing, bool)
        self.in_shape = self.out_shape = self.unobserved.shape
        self.stencil = Stencil.of(1, len(self.in_shape))

    def _forward(self, x: Floats) -> Floats:
        return np.where(self.unobserved, 0, x)

    def _backward(self, y: Floats) -> Floats:
        return self._forward(y)


class Downsampling(Operator):
    """Averages blocks of an array of `shape`; `factor` is one whole number, or one per axis."""

    def __init__(self, factor: Any, shape: Shape) -> None:
        self._factors = np.broadcast_to(factor, len(shape)).tolist()
        if any(step < 1 or step % 1 or side % step for side, step in zip(shape, self._factors, strict=True)):
            raise InputError(
                f"the factor {factor} does not divide the shape {shape}; crop the image or change the factor."
            )
        self.in_shape = tuple(shape)
        self.out_shape = tuple(int(side // step) for side, step in zip(shape, self._factors, strict=True))
        self.stencil = Stencil(np.ones((1,) * len(shape)), tuple(map(int, self._factors)))

    def _forward(self, x: Floats) -> Floats:
        for axis, step in enumerate(map(int, self._factors)):
            x = np.sum([x[(slice(None),) * axis + (slice(phase, None, step),)] for phase in range(step)], axis=0)
        return x / math.prod(self._factors)

    def _backward(self, y: Floats) -> Floats:
        y = y / math.prod(self._factors)
        for axis, step in enumerate(map(int, self._factors)):
            y = y.repeat(step, axis)
        return y
