"""The weighted mean of a tile's views, without those that the model of their frame cannot explain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.filters import median, regional_mean
from clearbayes.core.types import Floats
from clearbayes.noise.averages import central_mean
from clearbayes.stacking.boxes import Box
from clearbayes.stacking.seeing import Seeing, blur_basis, median_frame, median_noise
from clearbayes.stacking.variances import PlaneNoise

_SKEWED = 0.5
_POOR = 3.0  # times the sigma: such a frame has a ninth of the weight, and would have a full vote
_SURE_SCATTER = 1.6
_BLUR_ERROR = 0.3  # of what the filter of a frame's blur changes
_BESIDE = 2.5  # sigmas: the limit next to a strong outlier, which resampling or its own width has spread
_PAIR_MISFIT = 2.0  # of the structure, where only two frames can be compared


@dataclass(frozen=True, eq=False)
class Comparison:
    """The views of a box against their `centre`, in units of the noise. Arrays broadcast to (frames, rows, columns).

    Parameters
    ----------
    differences : ndarray
        The views less the centre; 0 where they are not `present`.
    blurs : ndarray, optional
        What each frame's own blur explains of them.
    weights, variances : ndarray
        The views' inverse variances without the stars' light, and their true variances.
    tolerances : ndarray
        Those variances, and the error of the model.
    """

    noise: PlaneNoise
    centre: Floats
    present: Any
    differences: Floats
    blurs: Floats | None
    weights: Floats
    variances: Floats
    tolerances: Floats

    @classmethod
    def of(cls, noise: PlaneNoise, seeing: Seeing | None, box: Box, slots: list[int], *, sky: bool) -> "Comparison":
        """Read a box of these frames. On the `sky`, outliers are bright, so of two values the lower is trusted."""
        views, unit = noise.views.read(box, slots), noise.unit
        present, voters = np.isfinite(views), _voters(views, noise.typical[slots])
        # Under skewed noise the median lies well below the mean.
        centre, counts = median_frame(voters, max(1 - 2 / len(slots), 0) * (noise.skewness > _SKEWED))
        pairs = sky and (counts == 2).any()
        if pairs:
            centre = np.where(counts == 2, np.fmin(centre, np.fmin.reduce(voters) + 2 * unit), centre)
        views -= centre
        differences = np.multiply(views, 1 / unit, out=views).astype(np.float32, copy=False)
        if counts.min() < len(slots):
            differences[~present] = 0
        bases, variances = noise.over(
            box, slots, centre if counts.all() else np.where(counts > 0, centre, noise.typical_level)
        )
        # The median is far noisier than a frame that is much better than the others.
        stated = any(noise.views.frames[slot].errors for slot in slots)
        typical = bases if stated else np.maximum(noise.typical[slots] / unit, 1e-5)[:, None, None] ** 2
        factors = 1 + 3 / len(slots) * np.maximum(median_frame(typical)[0] / typical - 1.5, 0).astype(np.float32)
        tolerances, blurs = variances * factors if factors.max() > 1 else variances, None
        if seeing is not None or pairs:
            basis_images, structure = blur_basis(centre, unit, median_noise(len(slots)))
            misfits = np.zeros(len(slots), np.float32) if seeing is None else seeing.misfits[slots]
            tolerances = tolerances + np.multiply.outer(misfits**2, structure * structure)
            if pairs:
                tolerances += (counts == 2) * np.square(np.float32(_PAIR_MISFIT) * structure)
            if seeing is not None and seeing.coefficients[slots].any():
                blurs = np.tensordot(seeing.coefficients[slots], basis_images, 1) * present
                tolerances += np.square(np.float32(_BLUR_ERROR) * blurs)
            if sky:
                # No small filter gives a star's wings. Near a star, what a frame's next pixels share is no outlier.
                shared = median(abs(differences if blurs is None else differences - blurs))
                tolerances += np.square(np.minimum(shared, regional_mean(structure, 2), out=shared), out=shared)
        return cls(noise, centre, present, differences, blurs, 1 / bases, variances, tolerances)

    @cached_property
    def residuals(self) -> Floats:
        """What the frames' blurs leave of the differences."""
        return self.differences if self.blurs is None else self.differences - self.blurs

    @cached_property
    def scores(self) -> Floats:
        """The residuals, in sigmas."""
        return self.residuals * (1 / np.sqrt(self.tolerances))

    def scores_against_first(self) -> Floats:
        """Each view less the first, in sigmas."""
        return (self.residuals - self.residuals[0]) / np.sqrt(self.tolerances + self.tolerances[0]) * self.present

    def inliers(self, limit: float) -> Any:
        """Where views are present and within about `limit` sigmas of the centre."""
        count, skewness, scores = len(self.differences), self.noise.skewness, self.scores
        low = limit * (1 + 0.8 / count)
        high = low * (1 + skewness * (limit - 1 / limit) / 3)  # the Cornish-Fisher term
        sizes = np.maximum(scores * np.float32(low / high), -scores) if skewness > 0.01 else abs(scores)
        outliers = sizes > low
        # Where the views disagree as a body, that scatter is no outlier.
        rows, columns = np.divmod(np.flatnonzero(outliers.any(axis=0)), outliers.shape[2])
        found, present = outliers[:, rows, columns], self.present[:, rows, columns]
        counts = present.sum(axis=0)
        busy = (found.sum(axis=0) > 0.2 * counts) & (counts != 2) | (found == present).all(axis=0)
        busy_sizes = np.ascontiguousarray(np.where(present[:, busy], sizes[:, rows[busy], columns[busy]], np.nan))
        busy_sizes /= np.maximum(1.48 * central_mean(busy_sizes, 0)[0], 1)
        sizes[:, rows[busy], columns[busy]] = np.nan_to_num(busy_sizes)
        outliers[:, rows[busy], columns[busy]] = busy_sizes > low
        slot, at = np.nonzero(sizes[:, rows, columns] > 2 * low)
        steps, (height, width) = np.arange(-1, 2)[:, None], self.centre.shape
        near = slot, (rows[at] + steps[:, None]).clip(0, height - 1), (columns[at] + steps).clip(0, width - 1)
        outliers[near] |= sizes[near] > _BESIDE * low / limit
        return self.present & ~outliers

    def mean(self, inclusion: Any, sharpness_weights: Floats, *, stars: bool) -> tuple[Floats, Floats, Floats]:
        """The weighted mean, its variance in units of the noise, and its count.

        `inclusion` is from 0 to 1 for each value.
        Among `stars`, a value that is left out is replaced by what its frame's blur predicts, so every pixel of a star
        has the same mixture of blurs, and its flux is kept.
        """
        weights = self.weights * sharpness_weights.astype(np.float32)[:, None, None]
        weights *= 1 / weights.max(axis=0)
        kept = inclusion.astype(np.float32, copy=False)
        total, residuals = _weighted_sum(weights, kept), kept * self.residuals
        counts = _weighted_sum(
            np.ones((len(kept), 1, 1), np.float32), kept if inclusion.dtype == bool else np.ceil(kept)
        )
        share = 1 / np.where(total > 0, total, np.nan)
        shift = explained = _weighted_sum(weights, residuals) * share
        if self.blurs is not None:
            mixture = self.present.astype(np.float32) if stars else kept
            blurs = self.blurs if stars else kept * self.blurs
            shift = shift + _weighted_sum(weights, blurs) / np.maximum(_weighted_sum(weights, mixture), 1e-30)
        noises = weights * self.variances
        variance = _weighted_sum(weights * noises, kept if inclusion.dtype == bool else kept * kept) * share * share
        if not stars:
            residuals *= self.residuals
            scatter = (_weighted_sum(weights, residuals) - explained**2 * total) * counts
            ratio = scatter / np.maximum(_weighted_sum(noises, kept) * np.maximum(counts - 1, 1), 1e-30)
            variance *= np.where((counts > 1) & ((ratio - _SURE_SCATTER) * counts > 10), ratio, 1)
        return self.centre + self.noise.unit * shift.astype(self.centre.dtype), variance, counts


def _voters(views: Floats, sigmas: Floats) -> Floats:
    """The views that the median is taken of. Those far noisier than the best three count only where no other is."""
    if not (poor := sigmas > _POOR * np.sort(sigmas)[:3][-1]).any():
        return views
    return np.where(poor[:, None, None] & np.isfinite(views[~poor]).any(axis=0), np.nan, views)


def _weighted_sum(weights: Floats, values: Floats) -> Floats:
    """Over the frames. Weights are one for each frame, which is much faster, or one for each value."""
    if weights[0].size == 1:
        return np.einsum("i,ijk->jk", weights.ravel(), values)
    return np.einsum("ijk,ijk->jk", weights, values)


def without(inclusion: Any, unwanted: Sequence[tuple[int, Any]]) -> Any:
    """`inclusion` less the pixels that are unwanted in each of these frames, except where no other frame is left."""
    if not unwanted:
        return inclusion
    less = inclusion.copy()
    for at, pixels in unwanted:
        less[at][pixels] = 0
    return np.where(less.any(axis=0), less, inclusion)
