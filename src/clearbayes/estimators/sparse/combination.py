"""Estimates from several transforms, weighed against each other at every pixel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import special

from clearbayes.core.errors import InputError, choose
from clearbayes.core.types import Floats
from clearbayes.estimators.sparse.planes import FittedMethod, NoisyImage, SparseMethod
from clearbayes.estimators.sparse.shrinkage import FittedShrinkage, Shrinkage
from clearbayes.noise.law import Seed
from clearbayes.transforms.cells import CELL, on_cells

POOL = {1: 16.0, 2: 6.0, 3: 3.0}
"""The sigma, in samples, of the window over which risk is pooled, by the number of axes."""
_RIDGE = 2.0  # divided by the number of samples in the window; it draws the weights towards their prior


def _cells(values: Floats) -> Floats:
    return on_cells(np.pad(values, [(0, -side % CELL) for side in values.shape], "symmetric"), (1,) * values.ndim)


def _on_pixels(cells: Floats, shape: tuple[int, ...]) -> Floats:
    """Interpolate maps, on the first axis, linearly between the cells' centres."""
    for axis, side in enumerate(shape, 1):
        places = np.clip((np.arange(side) + 0.5) / CELL - 0.5, 0, cells.shape[axis] - 1)
        share = (places % 1).astype(cells.dtype).reshape(-1, *(1,) * (len(shape) - axis))
        before, after = (cells.take(places.astype(int) + move, axis, mode="clip") for move in (0, 1))
        cells = before + share * (after - before)
    return cells


def _by_risk(parts: Sequence[FittedShrinkage], noisy: NoisyImage, prior: Floats) -> tuple[Floats, Floats]:
    """The weights that minimise Stein's estimate of the blend's risk in a window, drawn towards `prior`.

    With r the parts' residuals, that risk is ``(p @ r)**2 + 2 p @ divergence``, up to a constant.
    """
    from scipy.ndimage import gaussian_filter

    y, count = noisy.image, len(parts)
    found = [part.shrink(noisy, with_divergence=True) for part in parts]
    estimates, width = np.array([shrunk.image for shrunk in found]), POOL[min(y.ndim, 3)]
    residuals = y - estimates if noisy.variance is None else (y - estimates) / np.sqrt(noisy.variance + 1e-8)

    def pooled(cells: Any) -> Floats:
        return gaussian_filter(cells, (width**2 - CELL**2 / 12) ** 0.5 / CELL)

    ridge = _RIDGE / (2 * np.pi**0.5 * width) ** y.ndim
    targets = np.stack(
        [*(ridge * share - pooled(shrunk.divergence) for shrunk, share in zip(found, prior, strict=True))], -1
    )
    system = np.zeros((*targets.shape[:-1], count + 1, count + 1))
    system[..., count, :count] = system[..., :count, count] = 1  # the weights add up to 1
    for i, j in zip(*np.triu_indices(count), strict=True):
        system[..., i, j] = system[..., j, i] = pooled(_cells(residuals[i] * residuals[j])) + ridge * (i == j)
    targets = np.concatenate([targets, np.ones_like(targets[..., :1])], -1)
    weights = np.maximum(np.moveaxis(np.linalg.solve(system, targets[..., None])[..., :count, 0], -1, 0), 0)
    return estimates, _on_pixels((weights / weights.sum(axis=0)).astype(y.dtype), y.shape)


def _by_posterior(
    variances: Sequence[float], parts: Sequence[FittedShrinkage], noisy: NoisyImage, prior: Floats
) -> tuple[Floats, Floats]:
    """``P(transform | y)`` at each pixel: the prior times ``N(y - low-pass part; detail's variance + noise's)``."""
    y, noise, logs = noisy.image, 1 if noisy.variance is None else noisy.variance + 1e-8, []
    for part, variance, share in zip(parts, variances, prior, strict=True):
        total = (variance + 1) * noise
        logs.append(np.log(share) - (np.log(total) + (y - part.low_pass(y)) ** 2 / total) / 2)
    return np.array([part.shrink(noisy).image for part in parts]), special.softmax(logs, axis=0).astype(y.dtype)


@dataclass(frozen=True, eq=False)
class _FittedCombination(FittedMethod):
    parts: tuple[FittedShrinkage, ...]
    weigh: Callable[[Sequence[FittedShrinkage], NoisyImage, Floats], tuple[Floats, Floats]]
    prior: Floats

    @property
    def weighed(self) -> int:
        return len(self.parts)

    def __call__(self, noisy: NoisyImage) -> tuple[Floats, Floats]:
        estimates, weights = self.weigh(self.parts, noisy, self.prior)
        return estimates[0] + np.sum(weights[1:] * (estimates[1:] - estimates[0]), axis=0), weights


@dataclass(frozen=True)
class Combination(SparseMethod):
    """``sum(weight_m(s) * estimate_m(s))`` over several `Shrinkage` parts.

    Parameters
    ----------
    parts : sequence of Shrinkage
        Two or more; they gain most from each other if their atoms are unlike.
    weighing : {"sure", "posterior"}
        ``sure``, our own rule, minimises Stein's estimate of the blend's error around each pixel. ``posterior``
        is Fadili and Boubchir's ``P(transform | y)`` from that pixel alone, which stays near the prior.
    prior : sequence of float, optional
        The parts' weights before the image is seen, by default equal. `learned` sets them.
    """

    parts: Sequence[Shrinkage]
    weighing: str = "sure"
    prior: Sequence[float] | None = None

    def __post_init__(self) -> None:
        choose(dict.fromkeys(["sure", "posterior"]), self.weighing, "weighing")
        if len(self.parts) < 2 or not all(isinstance(part, Shrinkage) for part in self.parts):
            raise InputError("a combination takes a list of two or more Shrinkage objects.")
        if self.prior is not None and (
            len(self.prior) != len(self.parts) or not all(0 < weight < np.inf for weight in self.prior)
        ):
            raise InputError(
                f"prior is {self.prior}; pass one positive weight for each of the {len(self.parts)} parts."
            )

    def fit(self, images: Sequence[NoisyImage], spectrum: Floats | None, pixels: int) -> _FittedCombination:
        """Fit each part."""
        prior = np.ones(len(self.parts)) if self.prior is None else np.array(self.prior, float)
        parts = tuple(part.fit(images, spectrum, pixels) for part in self.parts)
        if self.weighing == "sure":
            return _FittedCombination(parts, _by_risk, prior / prior.sum())
        variances = [part.detail_variance(images, spectrum) for part in self.parts]
        return _FittedCombination(parts, partial(_by_posterior, variances), prior / prior.sum())

    def denoise_with_weights(self, image: Any, sigma: float, spectrum: Any = None) -> tuple[Floats, Any]:
        """As `denoise`, and each part's map of weights, on a new first axis."""
        return self._run(image, sigma, spectrum)

    def learned(self, images: Sequence[Any], sigma: float, *, rng: Seed = 0) -> Self:
        """With the prior weights whose blend does best on these clean images under white noise of `sigma`."""
        from scipy.optimize import nnls

        rng, errors = np.random.default_rng(rng), []
        for clean in images:
            noisy = rng.normal(clean, sigma)
            errors.append([(part.denoise(noisy, sigma) - clean).ravel() / sigma for part in self.parts])
        columns = np.concatenate(errors, axis=1)
        # Least squares on the simplex is, up to scale, non-negative least squares with a row of ones.
        rows = np.vstack([np.linalg.qr(columns.T, "r") / columns.shape[1] ** 0.5, np.ones(len(columns))])
        weights = nnls(rows, np.eye(len(rows))[-1])[0]
        return replace(self, prior=tuple(np.maximum(weights / weights.sum(), 1e-3).tolist()))
