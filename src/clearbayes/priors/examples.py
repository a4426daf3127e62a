"""A data set as a prior."""

from dataclasses import dataclass

from clearbayes.core.types import Floats


@dataclass(frozen=True, eq=False)
class Examples:
    """The clean image is one of `images`, on the first axis, all equally likely."""

    images: Floats
