"""Statistics from a few values of a large array."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats


def thinned(values: Floats, count: int) -> Floats:
    """About `count` values from all over an array, or all if it has fewer. The step is odd, to visit every column."""
    return values.ravel()[:: values.size // count | 1]


def scattered(size: int, count: int, start: float = 0.0) -> NDArray[np.intp]:
    """One index from each of `count` equal runs of `size`, the first `start` of the way along its run.

    The place in the run drifts, so that no column of an image repeats.
    """
    runs = np.arange(count)
    return ((runs + (start + runs * 0.618) % 1) * (size / count)).astype(np.intp)


def middle_value(values: Floats) -> float:
    """A median of finite values, from a few thousand of them."""
    sample = thinned(values, 4000)
    return float(np.partition(sample, len(sample) // 2)[len(sample) // 2])


def quantile(values: Floats, share: float) -> float:
    """``np.quantile`` of finite values, without its overhead, which is most of the time on a small array."""
    ordered, place = np.sort(values, axis=None), (values.size - 1) * share
    below = int(place)
    low, high = float(ordered[below]), float(ordered[min(below + 1, values.size - 1)])
    return low + (high - low) * (place - below)
