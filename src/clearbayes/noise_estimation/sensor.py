"""What a user knows about the instrument. The estimate of the noise fills in the rest."""

import math
from dataclasses import dataclass
from typing import Any

from clearbayes.core.errors import InputError
from clearbayes.noise.law import Stabilisable
from clearbayes.noise.photon import PoissonGaussian
from clearbayes.noise.speckle import Gamma

RADAR_SCALES = "intensity", "amplitude", "decibels"


@dataclass(frozen=True)
class Sensor:
    """The keywords of `estimate_noise` that describe a camera or a radar; None is unknown."""

    gain: float | None = None
    offset: float | None = None
    read_noise: float | None = None
    looks: float | None = None
    radar: str | None = None

    def __post_init__(self) -> None:
        for name, least in ("gain", 0), ("looks", 0), ("read_noise", 0), ("offset", -math.inf):
            value: Any = getattr(self, name)
            usable = isinstance(value, int | float) or hasattr(value, "is_integer")
            if value is not None and not (usable and (least < value < math.inf or (name, value) == ("read_noise", 0))):
                raise InputError(f"{name} is {value!r}; pass a finite number{' above 0' * (least == 0)}.")
        if self.radar not in (None, *RADAR_SCALES):
            raise InputError(f"radar is {self.radar!r}; pass one of {', '.join(RADAR_SCALES)}.")
        if self.is_camera and self.is_radar:
            raise InputError("gain, offset and read noise describe a camera, and looks a radar; pass one kind.")

    @property
    def is_camera(self) -> bool:
        """Whether the noise is known to be that of photons."""
        return (self.gain, self.offset, self.read_noise) != (None, None, None)

    @property
    def is_radar(self) -> bool:
        """Whether the noise is known to be speckle."""
        return (self.looks, self.radar) != (None, None)

    def allows(self, law: Stabilisable) -> bool:
        """Whether a law is of the kind that is known."""
        if not self.is_radar:
            return not self.is_camera or isinstance(law, PoissonGaussian)
        return isinstance(law, Gamma) and self.radar in (None, RADAR_SCALES[law.amplitude + 2 * law.decibels])

    def assumed(self) -> Stabilisable | None:
        """The law for an image too small to measure, if enough is known."""
        if self.gain:
            return PoissonGaussian(self.gain, self.read_noise or 0, self.offset or 0)
        return Gamma(self.looks, self.radar == "amplitude", self.radar == "decibels") if self.looks else None
