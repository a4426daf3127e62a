"""The error of any restoration, by simulation."""

from collections.abc import Callable

import numpy as np

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.types import Floats

_DRAWS = 2
_LOST_DETAIL = 1.35  # an estimate is smoother than the truth, and so easier to restore


def simulated_error(estimate: Floats, again: Callable[[Floats, np.random.Generator], Floats]) -> Floats:
    """The standard deviation of the error, if the truth were like `estimate`.

    ``again(clean, rng)`` observes a clean image afresh and restores it. Squared errors are pooled
    over a few draws and a few neighbouring pixels.
    """
    rng = np.random.default_rng(0)
    squares = np.mean([(again(estimate, rng) - estimate) ** 2 for _ in range(_DRAWS)], axis=0)
    return _LOST_DETAIL * np.sqrt(
        0.4 * smooth(squares) + 0.4 * regional_mean(squares, 1) + 0.2 * regional_mean(squares, 3)
    )
