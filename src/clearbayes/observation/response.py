"""Pointwise responses of a sensor."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from clearbayes.core.types import Floats

_TOE = 1e-3


class Response(Protocol):
    """A function of each value, with its slope."""

    def __call__(self, light: Floats) -> Floats:
        """What the sensor reports."""

    def slope(self, light: Floats) -> Floats:
        """The derivative of the response at these values."""


@dataclass(frozen=True)
class GammaCurve:
    """``white * (x / white)**(1 / gamma)``; linear under a thousandth of `white`, to keep the slope finite."""

    gamma: float = 2.2
    white: float = 1.0

    def __call__(self, light: Floats) -> Floats:
        """What the sensor reports."""
        return light * np.maximum(light / self.white, _TOE) ** (1 / self.gamma - 1)

    def slope(self, light: Floats) -> Floats:
        """The derivative of the response at these values."""
        return np.maximum(light / self.white, _TOE) ** (1 / self.gamma - 1) / np.where(
            light > _TOE * self.white, self.gamma, 1
        )


@dataclass(frozen=True)
class Saturation:
    """``min(x, level)``."""

    level: float

    def __call__(self, light: Floats) -> Floats:
        """What the sensor reports."""
        return np.minimum(light, self.level)

    def slope(self, light: Floats) -> Floats:
        """The derivative of the response at these values."""
        return (light < self.level).astype(light.dtype)
