"""What is taken off each frame, and what it is divided by."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats

_SAME_TIME = 0.02  # exposures this near each other have the same dark signal, for all practical purposes


def typical(planes: Any) -> Floats:
    """The median of each plane, as (planes, 1, 1); 0 if it has no values."""
    samples = (thinned(plane[:: len(plane) // 512 | 1], 2**18) for plane in planes)
    medians = [np.median(known) if (known := part[np.isfinite(part)]).size else 0 for part in samples]
    return np.array(medians, planes.dtype)[:, None, None]


def same_exposure(first: float | None, second: float | None) -> bool:
    """Whether two exposure times agree, or one is unknown."""
    return first is None or second is None or abs(first - second) <= _SAME_TIME * max(first, second)


@dataclass(frozen=True, eq=False)
class Calibration:
    """A frame becomes ``(frame - offset(exposure)) / flat``. All are planes, or broadcast to them.

    Parameters
    ----------
    bias : ndarray, optional
        The sensor's signal without light or time.
    darks : mapping
        By exposure time: the signal without light, bias included.
    flat : ndarray, optional
        With a median of 1 in each plane.
    notes : tuple of str
        What these were made of.
    offset_error, flat_error : float
        The typical noise of the masters, where several frames showed it.
    """

    bias: Any = None
    darks: Mapping[float | None, Floats] = field(default_factory=dict)
    flat: Any = None
    notes: tuple[str, ...] = ()
    offset_error: float = 0.0
    flat_error: float = 0.0

    @property
    def is_empty(self) -> bool:
        """Whether frames stay as they are."""
        return self.bias is None and not self.darks and self.flat is None

    @cached_property
    def level(self) -> Any:
        """The typical offset of each plane."""
        offset = next(iter(self.darks.values()), self.bias)
        return None if offset is None else typical(offset).ravel()

    def has_dark_for(self, exposure: float | None) -> bool:
        """Whether a dark fits this exposure without scaling."""
        return any(same_exposure(exposure, seconds) for seconds in self.darks)

    def offset(self, exposure: float | None, part: Any = ..., name: str = "a frame") -> Any:
        """The signal without light in a `part` of the planes, or None if it is unknown."""
        if not self.darks:
            return None if self.bias is None else self.bias[part]
        for seconds, dark in self.darks.items():
            if same_exposure(exposure, seconds):
                return dark[part]
        longest = max(seconds or 0 for seconds in self.darks)
        if self.bias is None or not longest:
            raise InputError(
                f"the dark was exposed for {longest:g} s and {name} for {exposure:g} s, and a dark cannot be scaled "
                "without its bias; pass darks of that exposure, or bias frames (--bias), or a bias of 0 if it has none."
            )
        return self.bias[part] + (self.darks[longest][part] - self.bias[part]) * ((exposure or 0) / longest)
