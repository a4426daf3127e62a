"""The number of looks of speckle, and whether an image holds intensities or amplitudes."""

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.speckle import Gamma, log_moments


def fit_speckle(trial: Gamma, factor: float, planes: Floats, lag: int) -> Gamma:
    """Refine `trial`, under which the stabilised noise had the variance `factor`.

    The log of L-look intensity has the variance ``psi'(L)`` and the third cumulant ``psi''(L)``.
    An amplitude with the same variance has fewer looks, so its log is more skewed. That is measured
    on pixels `lag` apart, which must be independent.
    """
    from scipy.special import polygamma

    variance = factor * log_moments(trial.looks)[1]
    logs = np.log(np.where(planes > 0, planes, np.nan))
    bends = logs[..., lag:-lag] - (logs[..., : -2 * lag] + logs[..., 2 * lag :]) / 2
    bends = bends[abs(bends) < 8 * variance**0.5]
    third = float(np.mean(bends * bends * bends, dtype=np.float64)) / 0.75 if bends.size else 0.0
    grid = np.geomspace(1e8, 0.05, 600)
    looks = {
        power: float(np.exp(np.interp(np.log(variance * power**2), np.log(polygamma(1, grid)), np.log(grid))))
        for power in (1, 2)
    }
    power = min(looks, key=lambda power: abs(polygamma(2, looks[power]) / power**3 - third))
    # No radar has less than one look: what seems so is an intensity.
    power = power if looks[2] > 0.8 else 1
    return Gamma(looks[power], amplitude=power == 2)
