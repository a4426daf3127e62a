"""Deblurring a raw colour mosaic. Its colours are restored on the sensor's grid, from the photosites that each has."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import fill_missing
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.noise import NoiseLaw
from clearbayes.noise.per_channel import join_channels


@dataclass(frozen=True)
class Sites:
    """A colour filter array of this `period`, with a letter of `pattern` for each site, row by row."""

    period: tuple[int, int]
    pattern: str

    @classmethod
    def of(cls, source: Source) -> "Sites | None":
        """None if the image is no mosaic. Where the file names no colours, each site is one."""
        period, pattern = source.layout.mosaic, source.image.description.pattern
        count = period[0] * period[1]
        return cls(period, pattern if len(pattern) == count else "".join(map(chr, range(count)))) if count > 1 else None

    @cached_property
    def _places(self) -> list[tuple[Any, ...]]:
        """Where each site lies in (colours, planes, rows, columns) on the sensor's grid."""
        (down, across), letters = self.period, sorted(set(self.pattern), reverse=True)
        return [
            np.s_[letters.index(letter), :, site // across :: down, site % across :: across]
            for site, letter in enumerate(self.pattern)
        ]

    def spread(self, sites: NDArray[Any]) -> NDArray[Any]:
        """(sites, planes, rows, columns) as colours on the sensor's grid, with zeros where a colour has no site."""
        colours = np.zeros((len(set(self.pattern)), *np.multiply(sites.shape[1:], (1, *self.period))), sites.dtype)
        for place, site in zip(self._places, sites, strict=True):
            colours[place] = site
        return colours

    def filled(self, sites: Floats, valid: NDArray[np.bool_] | None = None) -> Floats:
        """The same, interpolated between each colour's `valid` sites."""
        return fill_missing(self.spread(sites), self.spread(np.ones(sites.shape, bool) if valid is None else valid))

    def sampled(self, colours: Floats) -> Floats:
        """The inverse of `spread`."""
        return np.array([colours[place] for place in self._places])

    def survey(self, survey: Survey) -> Survey:
        """A survey of the sites as one of the colours."""
        sigmas = None if survey.sigmas is None else self.filled(survey.sigmas)
        values = self.filled(survey.values, survey.valid)
        return replace(survey, values=values, valid=np.ones(values.shape, bool), sigmas=sigmas)

    def law(self, law: NoiseLaw) -> NoiseLaw:
        """Each colour has the law of its first site."""
        return join_channels([law.channel(self.pattern.index(letter)) for letter in sorted(set(self.pattern))[::-1]])
