"""What a shrinkage rule is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.transforms import Neighbourhood
from clearbayes.transforms.neighbourhood import Gathered

ALONE = Neighbourhood(0, parent=False)

Filtered = tuple[Sequence[Floats], Sequence[Floats]]
BandFilter = Callable[[Gathered, bool], Filtered]
"""``filter(band, with_slopes)`` gives the band's new real parts and, if asked, each one's derivative by itself."""


@dataclass(frozen=True, eq=False)
class BandSample:
    """What a rule is fitted to.

    Parameters
    ----------
    vectors : ndarray
        Noisy neighbourhoods, as (samples, members).
    noise : ndarray
        Their noise's covariance.
    parts : int
        2 for a complex band, else 1.
    pixels : int
        In the whole image.
    """

    vectors: Floats
    noise: Floats
    parts: int
    pixels: int

    @property
    def sigma(self) -> float:
        """The noise in one real coefficient."""
        return float(np.diag(self.noise)[: self.parts].mean()) ** 0.5

    @property
    def scores(self) -> Floats:
        """The coefficients themselves, in units of their noise."""
        return self.vectors[:, : self.parts].T.ravel() / self.sigma


class Rule(ABC):
    """How one band is shrunk."""

    neighbourhood: Neighbourhood = ALONE
    padded: ClassVar[bool] = False
    """Whether its filters read whole runs, past a band's end."""

    @abstractmethod
    def fit(self, sample: BandSample) -> BandFilter:
        """Decide everything that depends on the band as a whole."""
