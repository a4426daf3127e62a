"""The law of one colour, before its correlation is known; and its rescaling once that is."""

import numpy as np

from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.noise.clipping import Limits
from clearbayes.noise.curve import VarianceCurve
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import Stabilisable
from clearbayes.noise.photon import Poisson, PoissonGaussian
from clearbayes.noise.speckle import Gamma
from clearbayes.noise_estimation.blocks import Blocks
from clearbayes.noise_estimation.fit_level import Points, choose_law, measure_points
from clearbayes.noise_estimation.fit_speckle import fit_speckle

_LEAST_BLOCKS = 16
_FARTHEST = 1e12  # in units of the noise; squares of it still fit float32


def _sigma_from_differences(planes: Floats) -> float:
    """For images with too few blocks: the median second difference along the longer side."""
    axis = -1 if planes.shape[-1] >= planes.shape[-2] else -2
    for order in (2, 1):
        steps = np.diff(planes.astype(np.float64), order, axis)
        if (steps := abs(steps[np.isfinite(steps)])).size >= 8:
            return float(np.median(steps)) / 0.6745 / (6 if order == 2 else 2) ** 0.5
    return 0.0


def standardised(planes: Floats, sample: Floats) -> tuple[Floats, float, float]:
    """Planes near 0 and of moderate size, then the centre and unit that made them so."""
    centre = float(np.median(sample))
    steps = abs(np.diff(sample.astype(np.float64)))
    unit = float(np.median(steps[steps > 0])) if steps.any() else 1.0
    return np.clip((planes - centre) / unit, -_FARTHEST, _FARTHEST).astype(np.float32, copy=False), centre, unit


def _off_the_lattice(values: Floats, step: float) -> bool:
    return bool(abs(values / step - np.round(values / step)).max() > 1e-2)


def _counts_of(step: float) -> Stabilisable:
    return Poisson() if step == 1 else PoissonGaussian(step)


def _as_counts(law: Stabilisable, points: Points, sample: Floats) -> Stabilisable:
    """Values that are whole multiples of the measured gain are photon counts, exactly."""
    values = np.unique(sample)
    if len(values) < 2 or values[0] < 0 or points.levels.max() <= 0:
        return law
    step = float(np.diff(values).min())
    if _off_the_lattice(values, step):
        return law
    gains = points.powers[points.levels > 0] / points.levels[points.levels > 0] / step
    likely = isinstance(law, PoissonGaussian) or points.levels.max() < 10 * step
    if likely and np.mean((gains > 0.7) & (gains < 1.25)) >= 0.7:
        return _counts_of(step)
    return law


def _sparse_counts(planes: Floats, known: Floats) -> Stabilisable | None:
    """Photons so scarce that most blocks are empty: neighbours then differ as much as counts must."""
    if known.min() != 0 or np.count_nonzero(known) > 0.15 * known.size:
        return None
    values = np.unique(known[known > 0])
    step = float(values[0])
    if _off_the_lattice(values, step) or np.mean(known == step) < 0.5 * np.mean(known > 0):
        return None
    steps = [np.nansum(np.diff(planes / step, axis=axis) ** 2) for axis in (-1, -2) if planes.shape[axis] > 1]
    if steps and known.sum() >= 20 * step and 0.8 < min(steps) / (2 * known.sum() / step) < 1.2:
        return _counts_of(step)
    return None


def fit_colour(planes: Floats) -> tuple[Stabilisable, Floats | None]:
    """One colour's law, as if its noise were white; then its stabilised values, if blocks can be measured."""
    known = planes[np.isfinite(planes)]
    if not known.size or known.min() == known.max():
        return Gaussian(0), None
    if counts := _sparse_counts(planes, known):
        return counts, None
    sample = thinned(known, 4000)
    standard, centre, unit = standardised(planes, sample)
    if min(planes.shape[1:]) < 8 or len((blocks := Blocks(standard)).usable) < _LEAST_BLOCKS:
        return Gaussian(_sigma_from_differences(planes)), None
    found = measure_points(blocks)
    points = Points(found.levels * unit + centre, found.powers * unit**2, found.errors)
    limits = Limits.of(known)
    law = _as_counts(choose_law(points, limits, float(known.min())), points, sample)
    if isinstance(law, Gaussian):
        stabilised = standard * (unit / law.sigma)
        # Near a limit the noise is cut short. The mean of a few pixels tells, without favouring weak noise.
        near = limits.near(planes, law.sigma)
        return law, np.where(near, np.nan, stabilised) if near is not None and near.mean() < 0.8 else stabilised
    stabilised = law.stabilise(planes)
    return law, (stabilised - float(np.median(law.stabilise(sample)))).astype(np.float32)


def rescaled(law: Stabilisable, factor: float, planes: Floats, white: bool) -> Stabilisable:
    """The law of the same shape whose stabilised variance, `factor` now, would be 1."""
    if isinstance(law, Gaussian):
        return Gaussian(law.sigma * factor**0.5)
    if isinstance(law, Gamma):
        return fit_speckle(law, factor, planes, lag=1 if white else 3)
    if white:  # the points measured it, and better than a stabiliser can at low counts
        return law
    if isinstance(law, VarianceCurve):
        return VarianceCurve(law.levels, law.sigmas * factor**0.5)
    assert isinstance(law, Poisson | PoissonGaussian)
    return PoissonGaussian(law.gain * factor, law.sigma * factor**0.5, law.offset)
