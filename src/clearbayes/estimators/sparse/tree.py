"""The posterior mean under a hidden Markov tree, as a shrinkage rule."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.estimators.sparse.rule import FrameFilter, FrameSample, Rule
from clearbayes.priors.mixtures.markov_tree import HiddenMarkovTree
from clearbayes.transforms import Coefficients, Transform
from clearbayes.transforms.base import check_counts

_MOST_SAMPLES = 2**18  # coefficients of all bands together; it bounds the time of EM


def _whole_trees(transform: Transform, found: Coefficients, stride: int) -> list[Any]:
    """Each band's coefficients inside the image, in one of every `stride` rows of trees."""
    period, taken = transform.period, []
    rows, *rest = (-(-side // period) for side in found.shape)
    chosen = np.arange(min(stride, rows) // 2, rows, stride)
    for band, values in zip(transform.bands(len(found.shape)), found.values, strict=True):
        if band.steps is None:
            taken.append(values[::stride])
        else:
            height, *sides = (period // step for step in band.steps)
            inside = (slice(count * side) for count, side in zip(rest, sides, strict=True))
            taken.append(values[np.add.outer(chosen * height, np.arange(height)).ravel(), *inside])
    return taken


def _scores(bands: Any, sigmas: list[float | None]) -> list[Any]:
    """Bands in units of their noise. Coarse ones, whose sigma is None, are left empty."""
    return [band[:0] if sigma is None else band / sigma for band, sigma in zip(bands, sigmas, strict=True)]


@dataclass(frozen=True, eq=False)
class _TreeFilter:
    tree: HiddenMarkovTree
    sigmas: list[float | None]

    def __call__(self, transform: Transform, found: Coefficients, with_slopes: bool) -> list[tuple[Any, Any]]:
        moments = self.tree.posterior_moments(_scores(found.values, self.sigmas), 1.0)
        # In units of the noise, the posterior variance is the derivative of the posterior mean.
        return [
            (values, 1.0) if sigma is None else (mean * sigma, variance)
            for values, sigma, (mean, variance) in zip(found.values, self.sigmas, moments, strict=True)
        ]


@dataclass(frozen=True)
class TreeBayes(Rule):
    """Each coefficient's posterior mean, under a `HiddenMarkovTree` that is fitted to all bands together.

    A band with no parent and no children, as in `LocalCosines`, gets a plain mixture of Gaussians.

    Parameters
    ----------
    states : int
        Hidden states, each with one variance for each band.
    exact : bool
        As in `Bayes`.
    """

    states: int = 2
    exact: bool = False

    def __post_init__(self) -> None:
        check_counts(self, states=(1, 16))

    def fit_frame(self, sample: FrameSample) -> FrameFilter:
        """Fit the tree by EM."""
        sigmas = [None if band.coarse else sample.band(index, 1).sigma for index, band in enumerate(sample.bands)]
        count = sum(values.size for _, found in sample.analysed for values in found.values)
        stride = 1 if self.exact else -(-count // _MOST_SAMPLES)
        images = [_whole_trees(basis, found, stride) for basis, found in sample.analysed]
        bands = _scores(map(np.concatenate, zip(*images, strict=True)), sigmas)
        tree = HiddenMarkovTree.fit(bands, 1.0, [band.parent for band in sample.bands], self.states)
        return _TreeFilter(tree if self.exact else tree.with_outliers(1.0), sigmas)
