"""A Gaussian prior learned from examples by principal component analysis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.priors.gaussian import GaussianPrior


@dataclass(frozen=True, eq=False)
class LowRank(GaussianPrior):
    """``x = mean + sum(n[i] * deviations[i] * components[i])``, with orthonormal components of the mean's shape."""

    mean: Any
    components: Floats
    deviations: Floats

    def __post_init__(self) -> None:
        if np.shape(self.components) != (len(self.deviations), *np.shape(self.mean)):
            raise InputError(
                f"components has the shape {np.shape(self.components)}; give one of the mean's shape per deviation."
            )

    @property
    def is_singular(self) -> bool:
        """Whether there are fewer components than pixels."""
        return len(self.deviations) < np.size(self.mean)

    def covariance_power(self, values: Floats, power: float) -> Floats:
        """Through the components."""
        if values.shape != np.shape(self.mean):
            raise InputError(f"the prior was learned on the shape {np.shape(self.mean)}, not {values.shape}.")
        return np.tensordot(
            np.tensordot(self.components, values, values.ndim) * self.deviations ** (2 * power), self.components, 1
        )

    @classmethod
    def fit(cls, examples: Any, rank: int | None = None, *, patch: int | None = None) -> "LowRank":
        """The reduced SVD of K examples, which never forms an n x n matrix.

        Parameters
        ----------
        examples : array_like
            Clean images of one shape, on the first axis.
        rank : int, optional
            By default every direction in which they vary: K - 1 at most.
        patch : int, optional
            Learn from their square patches of this side instead; the images may then differ in shape.
        """
        if patch is not None:
            step = max(patch // 2, 1)
            examples = np.concatenate(
                [
                    sliding_window_view(image, (patch, patch))[::step, ::step].reshape(-1, patch, patch)
                    for image in examples
                ]
            )
        if len({np.shape(image) for image in examples}) != 1 or len(examples) < 2 or not np.isfinite(examples).all():
            raise InputError("PCA needs two or more finite examples of one shape.")
        examples = np.asarray(examples, np.float64)
        mean = examples.mean(axis=0)
        _, deviations, components = np.linalg.svd(
            (examples - mean).reshape(len(examples), -1) / (len(examples) - 1) ** 0.5, full_matrices=False
        )
        kept = np.flatnonzero(deviations > 1e-10 * deviations[0])[:rank]
        return cls(mean, components[kept].reshape(-1, *mean.shape), deviations[kept])
