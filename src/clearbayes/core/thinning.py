"""Statistics from a few values of a large array."""

import numpy as np

from clearbayes.core.types import Floats


def thinned(values: Floats, count: int) -> Floats:
    """About `count` values from all over an array, or all if it has fewer. The step is odd, to visit every column."""
    return values.ravel()[:: values.size // count | 1]


def middle_value(values: Floats) -> float:
    """A median of finite values, from a few thousand of them."""
    sample = thinned(values, 4000)
    return float(np.partition(sample, len(sample) // 2)[len(sample) // 2])
