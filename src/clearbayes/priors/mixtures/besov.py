"""How smooth the images are that a scale mixture on wavelet coefficients describes."""

from collections.abc import Sequence

import numpy as np

from clearbayes.core.errors import InputError


def in_besov(decay: float, smoothness: float, p: float, q: float, dimension: int = 1, tail: float = np.inf) -> bool:
    """Whether draws lie almost surely in the Besov space with this `smoothness` s and the indices p and q.

    Orthonormal wavelet coefficients at level j, larger being finer, have the scale ``2**(-j * decay)`` and
    one multiplier law. The condition is ``s < decay - dimension / 2``, with equality allowed if q is infinite.
    The wavelet must be smoother than s.

    Parameters
    ----------
    tail : float
        Moments exist only below this order: alpha for a stable prior, and the degrees of freedom for Student's.
    """
    if not (1 <= p < np.inf and q >= 1):
        raise InputError(f"p is {p} and q is {q}; both must be 1 or more, and p finite.")
    critical = decay - dimension / 2
    return p < tail and (smoothness < critical or (smoothness == critical and q == np.inf))


def besov_decay(variances: Sequence[float]) -> float:
    """The `decay` of `in_besov`, from the signal's variance at each level, finest first.

    It is half the slope of their base-2 logarithms. Levels without signal are left out.
    """
    levels = np.flatnonzero(np.asarray(variances) > 0)
    if len(levels) < 2:
        raise InputError(f"{len(levels)} of the levels hold signal; a slope needs two or more.")
    return float(np.polyfit(levels, np.log2(np.asarray(variances)[levels]), 1)[0] / 2)
