"""Differences in exposure between aligned frames."""

import numpy as np

from clearbayes.core.thinning import middle_value
from clearbayes.core.types import Floats

_SIGNIFICANT = 5.0  # standard errors


def gain_of(reference: Floats, frame: Floats) -> float:
    """The gain in ``frame = gain * reference + offset``, for means of blocks; 1 unless it clearly differs."""
    known = np.isfinite(reference + frame)
    x, y = pair = np.array([reference[known], frame[known]])
    if len(x) < 16:
        return 1.0
    gain, weights, allowance = np.inf, np.ones(len(x)), 0.05 * abs(x - middle_value(x))
    for _ in range(5):
        centred = pair - (pair @ weights / weights.sum())[:, None]
        (xx, xy), (_, yy) = centred * weights @ centred.T
        agreement = xy / np.sqrt(xx * yy) if xy > 0 else 0
        # Both have noise, so the slope lies between the two regressions; without clear detail it stays 1.
        gain, before = np.sqrt(yy / xx) if agreement > 0.8 else 1.0, gain
        differences = y - gain * x
        errors = abs(differences - middle_value(differences))
        spread = 1.48 * middle_value(errors) + 1e-300
        if abs(gain - before) < 2e-3 * gain:
            break
        scales = np.maximum(3 * spread + gain * allowance, 1e-9 * errors)
        weights = 1 / (1 + np.square((errors / scales) ** 2))
    doubt = _SIGNIFICANT * spread / np.sqrt(yy) + 1 - agreement if agreement > 0.8 else np.inf
    return float(gain) if abs(np.log(gain)) > max(doubt, 0.005) else 1.0
