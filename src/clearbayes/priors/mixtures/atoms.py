"""A multiplier's law as a few values and their weights. Every posterior is computed in this form."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from clearbayes.core.types import Floats

OUTLIER_LOG_WEIGHT = np.log(1e-5)
OUTLIER_VARIANCES = np.array([3e2, 1e5, 1e12])


def normalised(logs: Floats) -> tuple[Floats, Floats]:
    """The log of the sum of ``exp(logs)`` along the last axis, and each term's share of it."""
    top = logs.max(axis=-1, keepdims=True)
    terms = np.exp(np.maximum(logs - top, -300))
    total = terms.sum(axis=-1, keepdims=True)
    return (top + np.log(total))[..., 0], terms / total


@dataclass(frozen=True)
class Grid:
    """Nodes of log U, `step` apart, from `low` to `high`."""

    low: float
    high: float
    step: float


@dataclass(frozen=True, eq=False)
class Atoms:
    """U takes each of `variances` with probability ``exp(log_weights)``. Methods observe ``y = X + N(0, 1)``."""

    variances: Floats
    log_weights: Floats

    def with_outliers(self, unit: float = 1.0) -> "Atoms":
        """Add rare, very wide Gaussians, so that a star which the fit never saw is still kept."""
        return Atoms(
            np.append(self.variances, OUTLIER_VARIANCES * unit),
            np.append(self.log_weights, np.full(len(OUTLIER_VARIANCES), OUTLIER_LOG_WEIGHT)),
        )

    def log_joint(self, y: Floats) -> Floats:
        """``log(w_k * N(y; u_k + 1))``, with the atoms on a new last axis."""
        totals = self.variances + 1
        return self.log_weights - 0.5 * np.log(2 * np.pi * totals) - np.multiply.outer(y * y, 0.5 / totals)

    def log_marginal(self, y: Floats) -> Floats:
        """``log f(y)``."""
        return normalised(self.log_joint(y))[0]

    def moments(self, y: Floats) -> tuple[Floats, Floats]:
        """The posterior mean and variance of X. The variance is also the mean's derivative."""
        shares, removed = normalised(self.log_joint(y))[1], 1 / (self.variances + 1)
        average = shares @ removed
        spread = np.sum(shares * (removed - average[..., None]) ** 2, axis=-1)
        return y * (1 - average), 1 - average + y * y * spread

    def quantile(self, y: Floats, level: float) -> Floats:
        """The posterior quantile of X, by bisection."""
        shares, gains = normalised(self.log_joint(y))[1], self.variances / (self.variances + 1)
        used = shares.max(axis=0, initial=0) > 1e-12
        shares, centres, spreads = shares[:, used], np.outer(y, gains[used]), np.sqrt(gains[used]) + 1e-150
        low, high = np.minimum(y, 0) - 10, np.maximum(y, 0) + 10
        for _ in range(32 + int(np.log2(1 + abs(y).max(initial=0)))):
            middle = (low + high) / 2
            short = np.sum(shares * special.ndtr((middle[:, None] - centres) / spreads), axis=1) < level
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return np.where(low * high <= 0, 0, (low + high) / 2)
