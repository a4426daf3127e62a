"""Gaussian noise whose level is any function of the intensity, as after a camera's tone curve."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.noise.averages import mean
from clearbayes.noise.law import NoiseLaw, Stabilisable, describe

_FAR = 1e12  # standard deviations to which the tables extend


@dataclass(frozen=True, eq=False)
class VarianceCurve(Stabilisable):
    """``y = x + sigma(x) * n``, with ``sigma(x)**2`` linear between points and constant beyond them.

    Parameters
    ----------
    levels : array_like
        Increasing clean values, in the units of the image.
    sigmas : array_like
        The standard deviation at each, in the same units.
    """

    levels: Any
    sigmas: Any

    def __post_init__(self) -> None:
        self._require(
            "levels", lambda levels: len(levels) > 1 and np.all(np.diff(levels) > 0), "increasing values", (1,)
        )
        self._require(
            "sigmas",
            lambda sigmas: len(sigmas) == len(self.levels) and sigmas.min() > 0,
            "one value above 0 for each level",
            (1,),
        )

    def __str__(self) -> str:
        return f"noise that varies with intensity, sigma {describe(self.sigmas.min())} to {describe(self.sigmas.max())}"

    @property
    def sigma(self) -> float:
        """A typical standard deviation."""
        return float(np.median(self.sigmas))

    def variance(self, clean: Floats) -> Floats:
        """``sigma(x)**2``."""
        return np.interp(clean, self.levels, self.sigmas**2).astype(clean.dtype)

    def _growth(self, clean: Floats) -> Floats:
        """The slope of the log variance."""
        return np.pad(np.diff(self.sigmas**2) / np.diff(self.levels), 1)[
            np.searchsorted(self.levels, clean)
        ] / self.variance(clean)

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """Both the residual and its size tell of x."""
        pull = (observed - clean) / self.variance(clean)
        return pull + self._growth(clean) * (pull * (observed - clean) - 1) / 2

    def _fisher_information(self, clean: Floats) -> Floats:
        return 1 / self.variance(clean) + self._growth(clean) ** 2 / 2

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The peak of the likelihood near the mean; the views' scatter also tells of x."""
        average = mean(views, weights)
        return self._climb(views, weights, average, 2 * self.deviation(average))

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Floats]:
        """A grid of x, ``f(x) = integral of dx / sigma(x)``, and ``E[f(y)]``."""
        steps = np.arange(len(self.levels))
        below, above = np.outer(self.sigmas[[0, -1]], [0.5, 1, 2, 4, _FAR])
        inside = np.interp(np.linspace(0, steps[-1], max(4, 64 // steps[-1]) * steps[-1] + 1), steps, self.levels)
        grid = np.unique(np.concatenate([inside[0] - below, inside, inside[-1] + above]))
        sigmas = np.sqrt(self.variance(grid))
        gains = 2 * np.diff(grid) / (sigmas[1:] + sigmas[:-1])
        forward = np.concatenate([[-gains[0], 0], np.cumsum(gains[1:])])
        nodes, weights = np.polynomial.hermite_e.hermegauss(9)
        expected = np.interp(grid[1:-1, None] + np.outer(sigmas[1:-1], nodes), grid, forward) @ weights / weights.sum()
        return grid, forward, np.maximum.accumulate([forward[0], *expected, forward[-1]])

    @staticmethod
    def _look_up(values: Floats, table: Floats, results: Floats) -> Floats:
        # Measured from the far end, np.interp would lose the digits that matter.
        inner = np.interp(values, table[1:-1], results[1:-1]).astype(values.dtype)
        low, high = (float((results[a] - results[b]) / (table[a] - table[b])) for a, b in ((0, 1), (-1, -2)))
        return inner + np.minimum(values - float(table[1]), 0) * low + np.maximum(values - float(table[-2]), 0) * high

    def stabilise(self, observed: Floats) -> Floats:
        """``f(y)``, the integral of ``1 / sigma``."""
        grid, forward, _ = self._tables
        return self._look_up(observed, grid, forward)

    def unstabilise(self, expected: Floats) -> Floats:
        """The inverse of ``E[f(y)]``, which is tabulated by quadrature."""
        grid, _, means = self._tables
        return self._look_up(expected, means, grid)


@dataclass(frozen=True, eq=False)
class _Tabulated(VarianceCurve):
    """Another law's standard deviation against its mean. `biases` is that mean less the clean value, at each level."""

    biases: Any

    def unstabilise(self, expected: Floats) -> Floats:
        mean = super().unstabilise(expected)
        return mean - np.interp(mean, self.levels, self.biases).astype(mean.dtype)


def stabiliser_of(law: NoiseLaw, observed: Floats) -> Stabilisable:
    """The law of the inliers if it can stabilise itself, or else a table of its moments over the observed range."""
    if isinstance(law := law.inliers, Stabilisable):
        return law
    known = np.append(thinned(observed[np.isfinite(observed)], 20_000), [] if np.isfinite(observed).any() else 0)
    low, high = known.min(), known.max() + (np.ptp(known) or abs(known[0]) or 1) / 8
    grid = np.append(np.quantile(known, np.linspace(0, 1, 17)), np.linspace(low, high, 33))
    clean = np.unique(np.maximum(np.append(grid, 2 * low - high), law.least_clean))
    with np.errstate(divide="ignore", invalid="ignore"):
        means, sigmas = law.expectation(clean), np.broadcast_to(law.deviation(clean), clean.shape)
    usable = np.isfinite(means + sigmas)
    levels, kept = np.unique(means[usable], return_index=True)
    if len(levels) < 2 or not sigmas[usable].any():
        raise InputError(
            f"{type(law).__name__} has no finite variance above 0 for values from {low:.3g} to {high:.3g}; "
            "check its variance, or derive a law with wild outliers from clearbayes.noise.HeavyTailed."
        )
    sigmas = sigmas[usable][kept]
    return _Tabulated(levels, np.maximum(sigmas, sigmas[sigmas > 0].min()), levels - clean[usable][kept])
