"""The simplest law that says how one channel's noise depends on the intensity."""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.clipping import Limits
from clearbayes.noise.curve import VarianceCurve
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import Stabilisable
from clearbayes.noise.photon import PoissonGaussian
from clearbayes.noise.speckle import Gamma
from clearbayes.noise_estimation.blocks import RING_SIZES, Blocks
from clearbayes.noise_estimation.texture import noise_shares

MODEL_ERROR = 0.05
"""How far real noise may stray from a law, as a share of its variance, and still follow it."""
COSTS = {"speckle": 3.0, "photon": 5.0, "curve": 12.0}
"""What each model must gain over a constant, in squared standardised error, to be chosen."""

_STRONG_SPECKLE = 25.0  # few other sources give so much noise in proportion to the signal
_SWAMPED = -2.0  # log share below which a point says only that the noise is no higher, as on bright stars
_BINS = 14
_LEAST_BLOCKS = 60


@dataclass(frozen=True)
class Points:
    """The noise power at several intensities, and the standard error of its logarithm."""

    levels: Floats
    powers: Floats
    errors: Floats

    def where(self, chosen: Floats) -> "Points":
        """Some of the points."""
        return Points(self.levels[chosen], self.powers[chosen], self.errors[chosen])

    def misfits(self, predicted: Floats) -> Floats:
        """A robust cost for each row of predictions at its best scale; then that scale."""
        gaps = np.log(self.powers / np.maximum(predicted, 1e-12 * predicted.max(axis=-1, keepdims=True)))
        weights = np.broadcast_to(self.errors**-2, gaps.shape)
        for _ in range(3):
            shift = np.sum(weights * gaps, axis=-1, keepdims=True) / np.sum(weights, axis=-1, keepdims=True)
            weights = 1 / (self.errors**2 + (gaps - shift) ** 2 / 8)
        return np.array([np.sum(8 * np.log1p(((gaps - shift) / self.errors) ** 2 / 8), axis=-1), np.exp(shift[..., 0])])


def level_bins(levels: Floats) -> Floats:
    """A bin for each level. Cuts go half by count and half by value, so that rare bright levels get one."""
    order = np.argsort(levels)
    means, count = levels[order], len(order)
    place = np.arange(count) / count + (means - means[0]) / max(means[-1 - count // 200] - means[0], 1e-30)
    bins, last = np.zeros(count, np.int16), 0
    for edge in np.searchsorted(place, np.arange(1, _BINS) * 2 / _BINS):
        if min(edge - last, count - edge) >= _LEAST_BLOCKS:
            bins[order[edge:]] += 1
            last = edge
    return bins


def level_features(blocks: Blocks, bins: Floats) -> tuple[Floats, Floats, Floats]:
    """For each bin: what the texture model reads, the flattest blocks' level, and their power in each ring."""
    profile = blocks.profile(bins)
    logs, levels = np.log(profile.powers), profile.levels
    flat = np.log(profile.flat)
    level, places = flat.mean(axis=1, keepdims=True), np.arange(len(flat))
    shapes = (logs - level[..., None]).reshape(len(flat), -1)
    others = [flat.take(places + step, axis=0, mode="clip") for step in (-1, 1)] + [
        flat.min(axis=0),
        np.median(flat, axis=0),
    ]
    contrasts = np.stack([levels - blocks.means.min(), np.full_like(levels, blocks.means.std())], axis=1)
    features = [shapes, np.broadcast_to(shapes.mean(axis=0), shapes.shape), *(other - level for other in others)]
    features += [
        np.log1p(np.maximum(contrasts, 0) * np.exp(-level / 2)),
        np.log(np.minimum(profile.counts, 1000))[:, None],
    ]
    return np.hstack(features), levels, profile.flat


def measure_points(blocks: Blocks) -> Points:
    """Average the rings, trusting those in which noise outweighs texture."""
    features, levels, flat = level_features(blocks, level_bins(blocks.means))
    log_shares, errors = np.split(noise_shares("level", features), 2, axis=1)
    powers, errors = flat * np.exp(np.minimum(log_shares, 1.4)), np.exp(errors)
    errors += 2 * np.maximum(_SWAMPED - log_shares, 0)
    weights = RING_SIZES * np.mean(1 / (errors**2 + 0.01), axis=0) ** 2
    parts = powers * weights / weights.sum()
    return Points(levels, parts.sum(axis=1), np.hypot(np.sum(parts * errors, axis=1) / parts.sum(axis=1), MODEL_ERROR))


def _smoothed(points: Points) -> Floats:
    """A stiff curve through the points, held by the sure ones."""
    unit, weights = np.eye(len(points.levels)), points.errors**-2
    stiffness = np.vstack([np.diff(unit, 2, axis=0) / 0.2, np.diff(unit, axis=0) / 0.6])
    return np.exp(np.linalg.solve(np.diag(weights) + stiffness.T @ stiffness, weights * np.log(points.powers)))


def choose_law(points: Points, limits: Limits, lowest: float) -> Stabilisable:
    """The law that explains the points best for its number of constants.

    `lowest` is the smallest value in the image. Only the law's shape counts; its scale is the band's.
    """
    levels = points.levels
    sigmas, measurable = limits.unclipped_sigma(levels, np.sqrt(points.powers))
    declipped = Points(levels, sigmas**2, points.errors).where(measurable)
    cost, scale = (declipped if measurable.any() else points).misfits(np.ones(measurable.sum() or len(levels)))
    options: list[tuple[float, Stabilisable]] = [(cost + 2 * np.sum(~measurable), Gaussian(scale**0.5))]
    if len(levels) < 3 or np.any(np.diff(levels) <= 0):
        return options[0][1]
    unsaturated = levels < limits.high - 2 * np.sqrt(points.powers)
    unsaturated[:3] = True
    below = points.where(unsaturated)
    dropped = 2 * np.sum(~unsaturated)
    if lowest >= 0 and levels[0] > 0:
        cost, scale = below.misfits(below.levels**2)
        # Noise this strong that never crosses zero is not Gaussian, even where one level cannot show it.
        positive = lowest > 0 and scale > 0.1
        if positive or cost + COSTS["speckle"] < options[0][0]:
            options.append((cost + dropped + COSTS["speckle"] - _STRONG_SPECKLE * (scale > 0.02), Gamma(1 / scale)))
    zeros = levels[0] - np.ptp(levels) * np.geomspace(1e-3, 10, 60)
    costs, gains = below.misfits(below.levels - zeros[:, None])
    zero, gain = zeros[costs.argmin()], gains[costs.argmin()]
    # One image cannot tell read noise from an offset: take the darkest level as the dark.
    offset = max(zero, min(lowest, levels[0]) if lowest > 0 else 0 if levels[0] > 0 else levels[0])
    options.append(
        (costs.min() + dropped + COSTS["photon"], PoissonGaussian(gain, (gain * (offset - zero)) ** 0.5, offset))
    )
    options.append((COSTS["curve"] + 0.3 * len(levels), VarianceCurve(levels, np.sqrt(_smoothed(points)))))
    return min(options, key=lambda option: option[0])[1]
