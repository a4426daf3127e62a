"""What every task returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clearbayes.core.image import Image
from clearbayes.noise.law import NoiseLaw


@dataclass(frozen=True, eq=False)
class Estimate:
    """A restored image, and what was decided on the way. ``np.asarray(estimate)`` is the image.

    Parameters
    ----------
    image : array
        In the input's units and layout; lazy if the input was.
    noise : NoiseLaw
        The law that was used.
    std : array, optional
        The standard deviation of each pixel's error, where the task gives one.
    notes : tuple of str
        What was guessed or found.
    details : object
        The task's own record.
    axes, metadata
        As in `Image`, so that `write` can keep them.
    companions : tuple of Estimate
        The results for the input's companions.
    """

    image: Any = field(repr=False)
    noise: NoiseLaw
    std: Any = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    details: Any = None
    axes: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
    companions: tuple["Estimate", ...] = field(default=(), repr=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.image, dtype, copy=copy)

    def as_image(self) -> Image:
        """The result with the input's axes and metadata, and the error map as ``metadata["std"]``."""
        metadata = self.metadata if self.std is None else {**self.metadata, "std": self.std}
        return Image(self.image, self.axes, metadata, tuple(other.as_image() for other in self.companions))
