"""How much of a white floor is noise. A picture's own finest detail, its grain, can look just the same."""

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise_estimation import calibration
from clearbayes.noise_estimation.blocks import RADIUS, Blocks
from clearbayes.noise_estimation.floor import Floor, fit_floor

_BLOCKS = 2000
_FINE = RADIUS >= 3.7
_FAINT = 2.5  # the log of the contrast over the floor's sigma


def grain_evidence(blocks: Blocks, floor: Floor) -> Floats:
    """Signs that a white floor is partly the picture's grain.

    It is faint; no block shows it clearly; its spectrum tilts or is uneven; or its pixels have heavy tails.
    """
    contrast = np.log1p(np.subtract(*np.quantile(blocks.means, [0.9, 0.1])) ** 2 / floor.variances.mean()) / 2
    clearness = np.log(np.array([floor.clearness.mean(), np.quantile(floor.clearness, 0.9)]) + 1e-4)
    weights = floor.clearness.astype(float) ** 2 + 1e-12
    weights /= weights.sum()
    error, fine = (blocks.overlap * weights @ weights) ** 0.5, blocks.powers[:, _FINE] + 1e-20
    # A mean of squared normal values has a variance of 2 / n, a little less where blocks overlap.
    uneven = np.log(np.einsum("b,bk->k", weights / fine.mean(axis=1), fine)).var() - 1.5 * error**2
    uneven, peaked = max(uneven, 0) + error**2, max(weights @ blocks.peakedness(_FINE), 0) + 0.02 * error
    faintness = min(contrast, _FAINT), np.tanh(max(contrast - _FAINT, 0))
    return np.array([*faintness, *clearness, floor.tilt, np.log(uneven), np.log(peaked)])


def noise_share(evidence: Floats) -> float:
    """The share of a white floor's power to remove. In doubt it is small: lost signal costs more than noise left in."""
    return float(1 / (1 + np.exp(calibration.log_odds(evidence, calibration.CALIBRATION.grain))) ** 2)


def white_variance(planes: Floats) -> tuple[float, float]:
    """The variance of the white floor, and the share of it that is noise."""
    if (blocks := Blocks.of(planes, _BLOCKS)) is None:
        return 0.0, 1.0
    floor = fit_floor(blocks, steps=8)
    return float(floor.variances[0]), noise_share(grain_evidence(blocks, floor))
