"""The noise of each of several views, from how they differ. Unlike one image, they cannot confuse it with texture."""

import numpy as np

from clearbayes.core.thinning import quantile
from clearbayes.core.types import Floats
from clearbayes.noise.averages import mean, median, mode
from clearbayes.noise.clipping import Limits
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.heavy_tails import Cauchy, Laplace
from clearbayes.noise.impulse import Impulse
from clearbayes.noise.law import NoiseLaw, Stabilisable
from clearbayes.noise.photon import PoissonGaussian
from clearbayes.noise.speckle import Gamma
from clearbayes.noise_estimation.fit_level import CONSTANT_COST, choose_law
from clearbayes.noise_estimation.points import MODEL_ERROR, Points, Values, level_bins

_MANY = 10
_TAIL_RATIOS = {Gaussian: 2.44, Laplace: 2.95, Cauchy: 4.24}  # of the 80% and 40% quantiles of differences


def robust_power(gaps: Floats) -> float:
    """The mean square of the values that are no outliers. A median would be too coarse for rounded data."""
    sizes = np.sort(abs(gaps), axis=None)  # NaN sorts last
    if not (sizes := sizes[: sizes.searchsorted(np.inf)]).size or not sizes[-1]:
        return 0.0
    limit = 5 * max(1.48 * sizes[len(sizes) // 2], sizes[len(sizes) * 4 // 5] / 1.28)
    sizes = sizes[: sizes.searchsorted(limit or 4 * quantile(sizes[sizes > 0], 0.1), "right")]
    return float(sizes @ sizes) / len(sizes)


def _from_pairs(views: Floats) -> Floats:
    """Each view's variance, given that the variance of a difference is the sum of two.

    Each pair's error is a share of its variance, so one very noisy view says little about the others.
    """
    pairs = np.transpose(np.triu_indices(len(views), 1))
    powers = np.array([robust_power(views[first] - views[second]) for first, second in pairs])
    if not powers.any():
        return np.zeros(len(views))
    members = np.eye(len(views))[pairs].sum(axis=1)[powers > 0]
    powers = powers[powers > 0]
    # No view's variance is over its least pair's; half of that is the guess where the pairs do not decide.
    most = np.min(np.where(members > 0, powers[:, None], np.inf), axis=0)
    most = np.where(members.any(axis=0), most, np.median(powers))
    design = members * most / powers[:, None]
    shares = 0.5 + np.linalg.solve(design.T @ design + 1e-3 * np.eye(len(views)), design.T @ (1 - design.sum(1) / 2))
    return most * np.maximum(shares, 0.02)


def relative_variances(views: Floats) -> Floats:
    """Each view's noise variance over the typical one's; all 1 unless they clearly differ."""
    count, ones = len(views), np.ones(len(views))
    if count < 3:
        return ones
    # Neighbours in a video share their errors, so each of many is judged against all.
    variances = _from_pairs(views) if count < _MANY else np.array(list(map(robust_power, views - median(views))))
    if (typical := np.median(variances)) <= 0:
        return ones
    variances = np.maximum(variances / typical, 1e-2 / count)
    return np.where(abs(np.log(variances)) > 0.05 + 10 / views.shape[1] ** 0.5, variances, 1)


def fit_views(views: Floats, variances: Floats) -> Stabilisable:
    """The law of a view of relative variance 1, from views of shape (m, pixels)."""
    views = views[:, np.isfinite(views).sum(axis=0) >= 2]
    lag = max(len(views) // 4, 1)  # a video's neighbours differ less than their errors
    gaps = (views[lag:] - views[:-lag]) / np.sqrt(variances[lag:] + variances[:-lag])[:, None]
    if not (overall := robust_power(gaps)):
        return Gaussian(0)
    centres = median(views)
    levels = mean(np.where(abs(views - centres) <= 8 * overall**0.5 + abs(centres), views, np.nan), 1 / variances)
    levels = np.where(np.isfinite(levels), levels, centres)
    bins = level_bins(levels)
    members = [bins == index for index in range(bins.max() + 1)]
    powers = np.maximum([robust_power(gaps.compress(member, 1)) for member in members], 1e-4 * overall)
    errors = np.hypot(np.sqrt(3 / (len(gaps) * np.bincount(bins))), MODEL_ERROR)
    means, unknown = np.array([levels[member].mean() for member in members]), np.full(len(members), np.inf)
    points = Points(means, powers, errors, np.zeros(len(members)), unknown)  # differences have no skewness
    return choose_law(points, Values(Limits(), float(np.nanmin(views))))


def _gain_and_floor(views: Floats, raw: Floats, factors: Floats, bins: Floats) -> tuple[float, float]:
    """The line ``variance = factors * (gain * raw + floor)`` that explains the differences of successive views."""
    rows = []
    for at in range(len(views) - 1):
        gaps, pair = views[at + 1] - views[at], slice(at, at + 2)
        for member in (np.isfinite(gaps) & (bins == index) for index in range(bins.max() + 1)):
            if member.sum() >= 20 and (power := robust_power(gaps[member])):
                terms = [factors[pair] @ raw[pair, member].mean(axis=1), factors[pair].sum(), power]
                rows.append(np.divide(terms, power * np.hypot((2 / member.sum()) ** 0.5, MODEL_ERROR)))
    if not rows:
        return 0.0, 0.0
    *terms, target = np.transpose(rows)
    fits = []
    for design in np.transpose(terms[1:]), np.transpose(terms):
        weights, sizes = np.ones(len(target)), abs(design).mean(axis=0)
        for _ in range(4):
            line = np.linalg.lstsq(design / sizes * weights[:, None], target * weights)[0] / sizes
            weights = (1 + (design @ line - target) ** 2 / 8) ** -0.5
        fits.append((-16 * np.log(weights).sum(), line))
    (flat_cost, (constant,)), (cost, (gain, floor)) = fits
    return (gain, floor) if gain > 0 and cost + 2.5 * CONSTANT_COST < flat_cost else (0.0, constant)


def fit_exposures(views: Floats, gains: Floats, offsets: Floats, kept: Floats) -> tuple[Stabilisable, Floats]:
    """The sensor's law from views of unequal exposure, and each one's variance over that law's.

    View i was recorded as ``gains[i] * view + offsets[i]``, and resampling has `kept` a share of its variance.
    """
    levels = mean(views, gains**2)
    order, known = np.argsort(gains), np.isfinite(views).sum(axis=0) >= 2
    views, levels, scales = views[:, known], levels[known], np.ones(len(views))
    raw, bins = gains[:, None] * levels + offsets[:, None], level_bins(levels)
    for _ in range(4):
        factors = scales * kept / gains**2
        gain, floor = _gain_and_floor(views[order], raw[order], factors[order], bins)
        if not (gain or floor > 0):
            return Gaussian(0), np.ones(len(views))
        darkest = float(raw.min())
        floor = max(floor + gain * darkest, 1e-3 * gain * (np.median(raw) - darkest), 1e-300)
        for _ in range(3):  # each view against the mean of the others
            variances = (scales * kept / gains**2)[:, None] * (floor + gain * (raw - darkest))
            weights = np.isfinite(views) / variances
            weighted, rest = (
                np.nan_to_num(views) * weights,
                np.maximum(weights.sum(axis=0) - weights, 1e-9 * weights.max()),
            )
            spreads = variances + 1 / rest
            scores = (views - (weighted.sum(axis=0) - weighted) / rest) / np.sqrt(spreads)
            scales = scales * np.array([robust_power(row) or 1 for row in scores]) ** np.mean(
                variances / spreads, axis=1
            )
        typical = np.median(scales)
        scales = np.where(abs(np.log(scales / typical)) > 3 * MODEL_ERROR, scales / typical, 1)
    law = (
        PoissonGaussian(gain * typical, (floor * typical) ** 0.5, darkest)
        if gain
        else Gaussian((floor * typical) ** 0.5)
    )
    return law, scales


def fit_tails(views: Floats, ordinary: Stabilisable) -> NoiseLaw:
    """Impulse, Laplace or Cauchy noise if the views' differences look so, or else `ordinary`."""
    gaps = abs(views[1:] - views[:-1])
    gaps, known = gaps[np.isfinite(gaps)], views[np.isfinite(views)]
    if gaps.size < 50 or not gaps.any():
        return ordinary
    if (
        np.mean(gaps == 0) > 0.1
        and np.median(gaps[gaps > 0]) > max(np.ptp(known) / 8, 3)
        and not np.any(known % 1)
        and known.min() >= 0
    ):
        return Impulse(
            min(1 - float(np.mean(gaps == 0)) ** 0.5 if len(views) < 7 else float(np.mean(views != mode(views))), 0.99),
            int(known.max()) + 1,
        )
    scales = ordinary.deviation(median(views))
    low, high = np.nanquantile(abs(views[1:] - views[:-1]) / np.where(scales > 0, scales, np.nan), [0.4, 0.8])
    kind = min(_TAIL_RATIOS, key=lambda kind: abs(_TAIL_RATIOS[kind] * low - high))
    if (
        kind is Gaussian
        or not low
        or (kind is Laplace and not isinstance(ordinary, Gaussian))
        or isinstance(ordinary, Gamma)
    ):
        return ordinary
    return Cauchy(float(np.median(gaps)) / 2) if kind is Cauchy else Laplace(float(np.mean(gaps)) / 1.5)
