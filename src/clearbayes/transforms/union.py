"""Several transforms as one frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.transforms.base import Band, Shape, Transform
from clearbayes.transforms.cells import CELL


@dataclass(frozen=True)
class Union(Transform):
    """The atoms of all `parts`, each divided by the root of their number so that the frame stays tight."""

    parts: Sequence[Transform]

    def __post_init__(self) -> None:
        if not self.parts or not all(isinstance(part, Transform) for part in self.parts):
            raise InputError(f"parts is {self.parts!r}; pass a list of one or more transforms.")
        object.__setattr__(self, "parts", tuple(self.parts))

    @property
    def _scale(self) -> float:
        return len(self.parts) ** -0.5

    @property
    def period(self) -> int:
        """Sides are extended to a multiple of this."""
        return math.lcm(*(part.period for part in self.parts))

    @property
    def reach(self) -> int:
        """The largest of the parts' reaches, in whole periods."""
        return -(-max(part.reach for part in self.parts) // (2 * self.period)) * 2 * self.period

    def _periodic(self, ndim: int) -> Iterator[tuple[Transform, slice]]:
        """Each part, for arrays that are already extended, and its bands' place among all."""
        start = 0
        for part in self.parts:
            yield replace(part, margin=0), slice(start, start := start + len(part.bands(ndim)))

    @cache  # noqa: B019 - a transform is a few numbers
    def bands(self, ndim: int) -> Sequence[Band]:
        """The bands of each part in turn."""
        return [
            band if band.parent is None else replace(band, parent=band.parent + span.start)
            for part, span in self._periodic(ndim)
            for band in part.bands(ndim)
        ]

    def best_basis(self, image: Any, sigma: float = 1.0) -> Self:
        """Each part chooses its basis."""
        extended = self.extended(image)
        return replace(self, parts=[part.best_basis(extended, sigma) for part, _ in self._periodic(extended.ndim)])

    def forward(self, extended: Floats) -> list[Any]:
        """Each band's coefficients."""
        return [band for part in self.parts for band in part.forward(extended * self._scale)]

    def backward(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The sum of the atoms, weighted by their coefficients."""
        return self._scale * sum(part.backward(values[span], shape) for part, span in self._periodic(len(shape)))  # type: ignore[return-value]

    def response(self, index: int, shape: Shape) -> Any:
        """A band's frequency response."""
        part, span = next(found for found in self._periodic(len(shape)) if index < found[1].stop)
        return self._scale * part.response(index - span.start, shape)

    def spread(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The mean of the parts' results."""
        extended = self.extended_shape(shape)
        total: Any = sum(part.spread(values[span], extended) for part, span in self._periodic(len(shape)))
        return total[*(slice(-(-side // CELL)) for side in shape)] / len(self.parts)
