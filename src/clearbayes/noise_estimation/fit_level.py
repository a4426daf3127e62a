"""How one channel's noise depends on the intensity: candidate laws compete on one penalised likelihood."""

from collections.abc import Iterator

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.curve import VarianceCurve
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import Stabilisable
from clearbayes.noise.photon import DEEPEST_READ, Poisson, PoissonGaussian
from clearbayes.noise.rician import Rician, moment_table
from clearbayes.noise.speckle import DECIBELS, Gamma, looks_of
from clearbayes.noise_estimation.points import SKEW_ERROR, Points, Values, student_cost
from clearbayes.noise_estimation.sensor import Sensor

CONSTANT_COST = 4.0
"""What a law pays for each constant that it fits, in twice the negative log-likelihood."""

_SHIFT_COST = 6.0  # more for a law under which the result's mean is not the image's: a wrong choice does harm
_STATED_COST = 2 * CONSTANT_COST  # what speckle gains if the file names a polarisation, and loses if it is a photograph
_IMPOSSIBLE = 100.0  # what a law pays if it cannot have made the darkest values
_SLACK = 0.92, 1.0, 1.08  # the errors that all points share
_MULTIPLIER_SKEW = 1.5  # over that of counts with the same variance, if each photon's gain is exponential
_FEWEST_PHOTONS = 1 / 32  # per pixel
# Any texture's contrast can follow the level as weak speckle does, so many looks need a radar's file.
_USUAL_LOOKS = {"counts": 20, "floats": 50, "radar": 400}
_MOST_DECIBELS = 60  # uncalibrated 16-bit amplitudes lie around this
_BACKSCATTER = -35, -1  # the decibels of calibrated radar over land and sea; few other images lie there

Candidate = tuple[float, Stabilisable]
"""A law and, before its skewness is tested, its cost."""


def _constant(points: Points, values: Values) -> Iterator[Candidate]:
    sigmas, measurable = values.limits.unclipped_sigma(points.levels, np.sqrt(points.powers))
    declipped = Points(points.levels, sigmas**2, points.errors, points.skews, points.skew_errors).where(measurable)
    cost, scale = (declipped if measurable.any() else points).misfits(np.ones(measurable.sum() or len(sigmas)))
    yield float(cost) + 2 * np.sum(~measurable), Gaussian(scale**0.5)


def _photons(points: Points, values: Values, sensor: Sensor) -> Iterator[Candidate]:
    """The variance is ``gain * (level - zero)``, where ``zero = offset - read_noise**2 / gain``."""
    levels, offset, read_noise = points.levels, sensor.offset, sensor.read_noise
    top = min(dark for dark in (levels[0], offset, values.stated.black) if dark is not None)
    zeros = top - (np.ptp(levels) + points.powers.max() ** 0.5) * np.geomspace(1e-3, 100, 120)
    # Blocks without a photon show no floor, so even the brightest cannot have had far fewer than one each.
    zeros = np.minimum(zeros, levels[-1] - (_FEWEST_PHOTONS * points.powers[-1]) ** 0.5)
    if sensor.gain:  # the grid alone is too coarse to fit the variance
        zeros = np.append(zeros, min(np.median(levels - points.powers / sensor.gain), zeros[0]))
    known = None if offset is None or read_noise is None else read_noise**2 / (top - zeros)
    costs, gains = points.misfits(levels - zeros[:, None], sensor.gain or (known if read_noise else None))
    if not sensor.is_camera:
        costs = costs + _IMPOSSIBLE * (zeros - DEEPEST_READ * gains > values.lowest_live)
    best = 0 if offset is not None and read_noise == 0 else costs.argmin()
    zero, gain = zeros[best], sensor.gain or gains[best]
    if offset is None:  # one image cannot tell read noise from an offset, so the darkest level is taken as the dark
        dark = min(values.lowest, levels[0]) if values.lowest > 0 else min(levels[0], 0)
        dark = dark if values.stated.black is None else values.stated.black
        offset = max(zero, dark) if read_noise is None else zero + read_noise**2 / gain
    read_noise = (gain * max(offset - zero, 0)) ** 0.5 if read_noise is None else read_noise
    yield costs[best] + 1.25 * CONSTANT_COST, PoissonGaussian(gain, read_noise, offset)
    if read_noise and zero > 0 and not sensor.is_camera and values.stated.black is None:
        # Where nothing is dark, the skewness may show that all of the variance is the photons'.
        yield costs[best] + 1.75 * CONSTANT_COST, PoissonGaussian(gain, 0, zero)
    if values.step and not sensor.is_camera:  # bare counts: the gain is the lattice's step, and the dark lies on it
        darks = np.unique(np.append(values.lowest - values.step * np.round(np.geomspace(0.4, 1000, 80)), 0))
        darks = darks[darks <= values.lowest]
        costs = np.min([points.misfits(levels - darks[:, None], values.step * slack)[0] for slack in _SLACK], axis=0)
        costs += CONSTANT_COST * np.where(darks, 0.5, -1)
        dark = darks[costs.argmin()]
        yield costs.min(), Poisson() if (values.step, dark) == (1, 0) else PoissonGaussian(values.step, 0, dark)


def _is_backscatter(points: Points, values: Values) -> bool:
    return not values.step and bool(np.all(np.digitize(points.levels, _BACKSCATTER) == 1))


def _speckle(points: Points, values: Values, sensor: Sensor) -> Iterator[Candidate]:
    cost, scale = points.misfits(np.ones(len(points.levels)))
    if (looks := looks_of(scale / DECIBELS**2)) > 0.7 or sensor.is_radar:
        unlikely = _SHIFT_COST + np.mean((points.levels / _MOST_DECIBELS) ** 4)
        yield (
            float(cost) + (-CONSTANT_COST if _is_backscatter(points, values) else unlikely),
            Gamma(looks, decibels=True),
        )
    if values.lowest < 0:
        floors = -values.lowest * np.geomspace(1.001, 4, 40)
        costs, scales = points.misfits((points.levels + floors[:, None]) ** 2)
        yield costs.min() + 1.5 * CONSTANT_COST, Gamma(1 / scales[costs.argmin()], noise_floor=floors[costs.argmin()])
    elif points.levels[0] > 0:
        cost, scale = points.misfits(points.levels**2)
        yield float(cost) + CONSTANT_COST / 2, Gamma(1 / scale)
        if (looks := 0.25 / scale + 0.08) > 0.7 or sensor.is_radar:  # no radar has less than one look
            yield float(cost) + CONSTANT_COST / 2 + _SHIFT_COST, Gamma(looks, amplitude=True)


def _rician(points: Points, values: Values) -> Iterator[Candidate]:
    _, means, variances, *_ = moment_table()
    sigmas = np.sqrt(np.median(points.powers)) * np.geomspace(0.5, 2, 60)
    ratios = points.levels / sigmas[:, None]
    costs = points.misfits(np.interp(ratios, means, variances) * sigmas[:, None] ** 2, 1.0)[0]
    costs += student_cost(np.minimum(ratios / means[0] - 1, 0) / points.errors)  # no level lies under the floor
    # Without a level that is clear of the floor, the same values are single-look amplitudes.
    if values.lowest >= 0 and values.limits.low == -np.inf and ratios[costs.argmin(), -1] > 2:
        yield costs.min() + _SHIFT_COST, Rician(sigmas[costs.argmin()])


def _curve(points: Points) -> Iterator[Candidate]:
    """A stiff curve through the points. It pays for its bends and for the constants that it effectively has.

    No noise grows faster with the light than speckle does, so what rises more steeply is a bright object's texture.
    """
    if len(points.levels) < 3 or np.any(np.diff(points.levels) <= 0):
        return
    unit, weights, logs = np.eye(len(points.levels)), points.errors**-2, np.log(points.powers)
    speckle = 2 * np.log(points.levels - points.levels[0] + points.powers[0] ** 0.5)
    logs = np.minimum(logs, speckle + np.minimum.accumulate(logs + points.errors - speckle))
    stiffness = np.vstack([np.diff(unit, 2, axis=0) / 0.2, np.diff(unit, axis=0) / 0.6])
    smoother = np.linalg.solve(np.diag(weights) + stiffness.T @ stiffness, np.diag(weights))
    powers = np.exp(smoother @ logs)
    cost = points.misfits(powers, 1.0)[0] + CONSTANT_COST * (np.trace(smoother) + 7) / 2
    yield float(cost) + np.sum((stiffness @ np.log(powers)) ** 2) / 2, VarianceCurve(points.levels, np.sqrt(powers))


def _skewness(law: Stabilisable, levels: Floats) -> Floats:
    """That of the values as they are stored, at these means."""
    from scipy.special import polygamma

    if isinstance(law, Rician):
        _, means, _, skews, _ = moment_table()
        return np.interp(levels / law.sigma, means, skews)
    if isinstance(law, Gamma) and law.decibels:
        return np.full_like(levels, polygamma(2, law.looks) / polygamma(1, law.looks) ** 1.5)
    # A root leaves a quarter of the skewness, and a little more at few looks.
    return law.skewness(levels) * (0.25 + 0.08 / law.looks if isinstance(law, Gamma) and law.amplitude else 1)


def choose_law(points: Points, values: Values, sensor: Sensor = Sensor(), kind: type = Stabilisable) -> Stabilisable:
    """The law of this `kind` that best explains the points' variances and skewness for its number of constants."""
    unsaturated = points.levels < values.limits.high - 2 * np.sqrt(points.powers)
    unsaturated[:3] = True
    below, dropped = points.where(unsaturated), 2 * np.sum(~unsaturated)
    shaped = *_photons(below, values, sensor), *_speckle(below, values, sensor), *_rician(below, values)
    if values.stated.camera and not sensor.is_camera:  # it fits no gain, and the file vouches for it
        shaped += tuple((cost - 2 * CONSTANT_COST, law) for cost, law in _photons(below, values, values.stated.camera))
    candidates = [*_constant(points, values), *_curve(points), *((cost + dropped, law) for cost, law in shaped)]

    usual_looks = _USUAL_LOOKS["radar" if values.stated.radar else "counts" if values.step else "floats"]
    backscatter = _is_backscatter(below, values)

    def total(candidate: Candidate) -> float:
        cost, law = candidate
        multiplied = CONSTANT_COST + skew_cost(law, _MULTIPLIER_SKEW) if isinstance(law, PoissonGaussian) else np.inf
        if isinstance(law, Gamma | Rician):
            cost += _STATED_COST * (bool(values.stated.iso) - (values.stated.radar and isinstance(law, Gamma)))
        if isinstance(law, Gamma):
            looks = law.looks * (4 if law.amplitude else 1)  # of intensities with the same contrast
            cost += CONSTANT_COST * np.log1p((looks / usual_looks) ** 2)
        if backscatter and getattr(law, "decibels", False):  # bright targets can undo the logarithm's skewness
            return cost + min(skew_cost(law), _SHIFT_COST + skew_cost(Gaussian(1), or_more=True))
        cost += 2 * _STATED_COST * (backscatter and law.signal_dependent)  # no light is negative all over
        return cost + min(skew_cost(law), multiplied)

    def skew_cost(law: Stabilisable, excess: float = 1.0, *, or_more: bool = False) -> float:
        # The bounded statistic saturates, a block's mean and slope take a share, and texture under speckle adds some.
        expected = 2.7 * np.tanh(0.87 * excess * _skewness(law, below.levels) / 2.7) + 0.07 * isinstance(law, Gamma)
        clipped = below.levels < values.limits.low + 2 * np.sqrt(below.powers)
        gaps = np.where(clipped | or_more, np.minimum(below.skews - expected, 0), below.skews - expected)
        # One point may hold stars or strokes. If all points together have too little skewness, the law is wrong.
        weights = below.skew_errors**-2
        shortfall = min(np.sum(weights * gaps) / (weights.sum() + 1e-30), 0) * bool(np.any(expected > 0))
        return float(student_cost(gaps / below.skew_errors)) + (shortfall / SKEW_ERROR) ** 2

    if not (allowed := [candidate for candidate in candidates if sensor.allows(candidate[1])]):
        raise InputError(f"the values go down to {values.lowest:.3g}, so they are no {sensor.radar}; name their scale.")
    return min([each for each in allowed if isinstance(each[1], kind)] or allowed, key=total)[1]
