"""The classical term-by-term rules. Values and thresholds share their units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from clearbayes.core.errors import InputError, choose
from clearbayes.core.types import Floats
from clearbayes.estimators.sparse.rule import BandFilter, BandSample, Filtered, Rule
from clearbayes.transforms.neighbourhood import Gathered

Shape = Callable[[Any, Any], Floats]
_CANDIDATES = 48


def hard(values: Any, threshold: Any) -> Floats:
    """Keep values above the threshold, and set the rest to 0."""
    return values * (np.abs(values) > threshold)


def soft(values: Any, threshold: Any) -> Floats:
    """``sign(z) * max(|z| - t, 0)``."""
    return values - np.clip(values, -threshold, threshold)


def firm(values: Any, threshold: Any) -> Floats:
    """Gao and Bruce's rule: 0 up to t, the value itself from 2 t on, and a straight line between."""
    return 2 * soft(values, threshold) - soft(values, 2 * threshold)


def scad(values: Any, threshold: Any) -> Floats:
    """Fan and Li's rule: soft up to 2 t, the value itself from 3.7 t on, and a straight line between."""
    return soft(values, threshold) + (soft(values, 2 * threshold) - soft(values, 3.7 * threshold)) / 1.7


def _slopes(shape: Shape, scores: Floats, threshold: Any) -> Floats:
    """The derivative; the jump of `hard` is spread over half a sigma."""
    sizes, (below, above) = abs(scores).astype(np.float64), (0.25, 0.25) if shape is hard else (1e-7, 0)
    return (shape(sizes + above, threshold) - shape(sizes - below, threshold)) / (above + below)


def universal_threshold(count: int) -> float:
    """``sqrt(2 log n)`` sigmas, which the largest of n noise values stays under."""
    return float(np.sqrt(2 * np.log(count)))


@lru_cache(maxsize=64)
def minimax_threshold(count: int, shape: Shape = soft) -> float:
    """In sigmas, the threshold whose worst ratio of risk to ``1 / n + min(x**2, 1)`` is least."""
    from scipy.optimize import minimize_scalar

    z, x = np.linspace(-20, 20, 8001), np.linspace(0, 12, 49)[:, None]
    chances = np.exp(-((z - x) ** 2) / 2) * (z[1] - z[0]) / (2 * np.pi) ** 0.5

    def worst(threshold: float) -> float:
        return np.max(np.sum(chances * (shape(z, threshold) - x) ** 2, axis=1) / (1 / count + np.minimum(x.T**2, 1)))

    return float(minimize_scalar(worst, bounds=(0, 7), method="bounded").x)


def _fits(scores: Floats, shape: Shape) -> tuple[Floats, Floats, Floats]:
    """Thresholds up to the universal one, and at each the sums of the squared residuals and of the slopes."""
    sizes, cap = np.sort(abs(scores)), universal_threshold(len(scores))
    few = len(sizes) <= _CANDIDATES
    candidates = np.append(0, sizes[sizes <= cap]) if few else np.linspace(0, cap, _CANDIDATES)
    sums = [(np.sum((shape(sizes, t) - sizes) ** 2), _slopes(shape, sizes, t).sum()) for t in candidates]
    return candidates, *np.transpose(sums)  # type: ignore[return-value]


def sure_threshold(scores: Any, shape: Shape = soft) -> tuple[float, float]:
    """For values in units of their noise, the threshold with the least Stein's unbiased risk, and that risk."""
    candidates, residuals, slopes = _fits(scores := np.ravel(scores), shape)
    risks = residuals + 2 * slopes - len(scores)
    return float(candidates[risks.argmin()]), float(risks.min())


def cross_validated_threshold(scores: Any, shape: Shape = soft) -> float:
    """The threshold that minimises generalised cross-validation, ``residual / (1 - mean slope)**2``."""
    candidates, residuals, slopes = _fits(scores := np.ravel(scores), shape)
    freedom = 1 - slopes / len(scores)
    # Near 0 the ratio is that of two vanishing numbers, and means nothing.
    return float(candidates[np.where(freedom > 0.3, residuals / np.maximum(freedom, 0.3) ** 2, np.inf).argmin()])


def discovery_threshold(scores: Any, rate: float = 0.05) -> float:
    """Benjamini and Hochberg's threshold, in sigmas: about the share `rate` of what passes it is noise."""
    sizes = np.sort(np.abs(scores), axis=None)[::-1]
    critical = -special.ndtri(rate * np.arange(1, len(sizes) + 1) / (2 * len(sizes)))
    return float(np.min(critical, where=sizes > critical, initial=critical[0]))


def _sure_shrink(sample: BandSample, shape: Shape) -> float:
    scores = sample.scores
    count = len(scores)
    is_sparse = np.mean(scores**2) - 1 <= np.log2(count) ** 1.5 / count**0.5  # then SURE is too noisy
    return universal_threshold(count) if is_sparse else sure_threshold(scores, shape)[0]


_SHAPES = {"hard": hard, "soft": soft, "firm": firm, "scad": scad}
_THRESHOLDS: dict[str, Callable[[BandSample, Shape], float]] = {
    "universal": lambda sample, _: universal_threshold(sample.pixels),
    "minimax": lambda sample, shape: minimax_threshold(sample.pixels, shape),
    "sure": _sure_shrink,
    "discovery": lambda sample, _: discovery_threshold(sample.scores),
    "cross-validation": lambda sample, shape: cross_validated_threshold(sample.scores, shape),
}


@dataclass(frozen=True, eq=False)
class _Threshold:
    shape: Shape
    sigma: float
    threshold: float

    def __call__(self, band: Gathered, with_slopes: bool) -> Filtered:
        slopes = [_slopes(self.shape, part / self.sigma, self.threshold) for part in band.centres if with_slopes]
        return [self.shape(part, self.threshold * self.sigma) for part in band.centres], slopes


@dataclass(frozen=True)
class Thresholding(Rule):
    """Threshold each coefficient.

    Parameters
    ----------
    shape : {"soft", "hard", "firm", "scad"}
        The thresholding function.
    threshold : float or {"sure", "universal", "minimax", "discovery", "cross-validation"}
        In sigmas of each band's noise, or the way to choose it. ``sure`` is SureShrink, and
        ``discovery`` keeps the false discovery rate at 5%.
    """

    shape: str = "soft"
    threshold: float | str = "sure"

    def __post_init__(self) -> None:
        choose(_SHAPES, self.shape, "shape")
        if isinstance(self.threshold, str):
            choose(_THRESHOLDS, self.threshold, "threshold")
        elif not 0 <= self.threshold < np.inf:
            raise InputError(f"threshold is {self.threshold}; pass a finite number of sigmas, 0 or more.")

    def fit(self, sample: BandSample) -> BandFilter:
        """Choose the threshold."""
        shape, given = _SHAPES[self.shape], self.threshold
        return _Threshold(shape, sample.sigma, _THRESHOLDS[given](sample, shape) if isinstance(given, str) else given)
