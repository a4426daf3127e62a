"""A data set as a prior."""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.types import Floats


@dataclass(frozen=True, eq=False)
class Examples:
    """The clean image is one of `images`, on the first axis, all equally likely."""

    images: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example."""
        return np.shape(self.images[0])
