"""What is measured of one channel: its noise at several intensities, and what its values tell."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats
from clearbayes.noise.clipping import Limits
from clearbayes.noise_estimation.blocks import Blocks
from clearbayes.noise_estimation.floor import Floor
from clearbayes.noise_estimation.grain import grain_evidence, noise_share
from clearbayes.noise_estimation.stated import Stated

MODEL_ERROR = 0.05
"""How far real noise may stray from a law, as a share of its variance, and still follow it."""

_FREEDOM = 6  # of the Student law of each point's error
_TEXTURE_ERROR = 0.18  # of a log variance, for each unit of -log(clearness)
_GRAIN_ERROR = 0.6  # of a log variance, where the whole floor may be grain
_GRAIN = 0.05  # of the contrast, in the roughest parts of a photograph
_UNSEEN_GRAIN = 0.25  # of the floor; more would show in its spectrum
SKEW_ERROR = 0.1
"""How far a real skewness may stray from a law's."""
_TAIL = 0.08  # the textures take this much more of the noise for each unit of its skewness
_BINS = 14
_LEAST_BLOCKS = 50


@dataclass(frozen=True)
class Points:
    """At several intensities: the noise's variance and the standard error of its log; its skewness and that error."""

    levels: Floats
    powers: Floats
    errors: Floats
    skews: Floats
    skew_errors: Floats

    @classmethod
    def of(cls, blocks: Blocks, groups: NDArray[np.intp], floor: Floor, skews: Floats) -> "Points":
        """One point for each group. Its blocks, with their `skews`, count by how clearly they show the noise."""
        weights = floor.clearness.astype(float) + 1e-9
        sizes, totals = np.bincount(groups), np.bincount(groups, weights)
        sampling = np.sqrt(2 * blocks.overlap / (63 * totals))
        # The level rests on the clearest blocks, so it is their texture that can leak into it.
        errors = np.hypot(sampling, MODEL_ERROR - _TEXTURE_ERROR * np.log(np.bincount(groups, weights**2) / totals))
        # A picture's own grain differs from level to level and from place to place.
        errors = np.hypot(errors, _GRAIN_ERROR * (1 - noise_share(grain_evidence(blocks, floor))))
        # Even a floor that looks like pure noise can hold some, if it is faint beside the picture's contrast.
        grain = (_GRAIN * np.subtract(*np.quantile(blocks.means, [0.84, 0.16])) / 2) ** 2
        errors = np.hypot(errors, _UNSEEN_GRAIN * np.tanh(grain / floor.variances.mean() / _UNSEEN_GRAIN))
        flat = np.bincount(groups, weights**3)
        skews = np.bincount(groups, weights**3 * skews) / flat
        skew_errors = np.hypot(np.sqrt(0.12 * blocks.overlap / flat), SKEW_ERROR * (sizes / totals) ** 0.25)
        powers = floor.variances * (1 + _TAIL * np.clip(abs(np.average(skews, weights=flat)), 0, 1))
        return cls(np.bincount(groups, weights * blocks.means) / totals, powers, errors, skews, skew_errors)

    def where(self, chosen: Floats) -> "Points":
        """Some of the points."""
        return Points(*(getattr(self, entry.name)[chosen] for entry in fields(self)))

    def misfits(self, predicted: Floats, scale: Floats | float | None = None) -> tuple[Any, Any]:
        """The cost of each row of predicted variances times `scale`, by default the best; then that scale."""
        gaps = np.log(self.powers / np.maximum(predicted, 1e-12 * predicted.max(axis=-1, keepdims=True)))
        weights = np.broadcast_to(self.errors**-2, gaps.shape)
        shift = np.zeros((*gaps.shape[:-1], 1)) + np.log(1 if scale is None else scale)[..., None]
        for _ in range(4 if scale is None else 0):
            shift = np.sum(weights * gaps, axis=-1, keepdims=True) / np.sum(weights, axis=-1, keepdims=True)
            weights = 1 / (self.errors**2 + (gaps - shift) ** 2 / _FREEDOM)
        return student_cost((gaps - shift) / self.errors), np.exp(shift[..., 0])


def student_cost(errors: Floats) -> Floats:
    """Twice the negative log-likelihood of standardised errors on the last axis, less a constant."""
    return np.sum((_FREEDOM + 1) * np.log1p(errors**2 / _FREEDOM), axis=-1)


@dataclass(frozen=True)
class Values:
    """What the values themselves tell: where they are clipped, the lowest, and the `step` of their lattice or 0.

    `lowest_live` leaves out a few pixels, which may be dead.
    """

    limits: Limits
    lowest: float
    step: float = 0.0
    stated: Stated = field(default_factory=Stated)
    lowest_live: float = np.inf


def level_bins(levels: Floats, most: int = _BINS) -> NDArray[np.intp]:
    """A bin for each level. Cuts go half by count and half by value, so that rare bright levels get one."""
    order = np.argsort(levels)
    means, count = levels[order], len(order)
    place = np.arange(count) / count + (means - means[0]) / max(means[-1 - count // 200] - means[0], 1e-30)
    bins, last = np.zeros(count, np.intp), 0
    for edge in np.searchsorted(place, np.arange(1, most) * 2 / most):
        if min(edge - last, count - edge) >= _LEAST_BLOCKS:
            bins[order[edge:]] += 1
            last = edge
    return bins
