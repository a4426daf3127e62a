"""The most probable light, which is never negative, over a background that is fitted with it.

Each step is that of Richardson and Lucy for any noise law (the separable bound of De Pierro, 1993), with a prior
on roughness and Nesterov's momentum. Values are float32, in units of the noise.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import extend, regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.estimators.emission.volume_filter import filtered_volume, plane_weights
from clearbayes.estimators.inverse.padded_blur import PaddedBlur
from clearbayes.estimators.inverse.roughness import Roughness
from clearbayes.kernels.light import scaled_step
from clearbayes.operators.fourier import multiply_spectrum

_STEP = 1.25  # with full momentum, steps over 4/3 of the bound's diverge
_CYCLE = 4  # steps between updates of the prior, and between tests for the end
_SHIFTING = 8.0  # noise goes on shifting about this many times faster than the result gains in sharpness
_FITTED = 16  # steps after which what is left in the residual is the model's fault
_SMOOTHED_NOISE = 0.375**2  # the variance that `smooth` leaves of white noise
_FARTHEST = 10.0  # sigmas; one defect must not soften a whole region
_DAMPING = 0.7
_DIMMEST = 0.1  # of the local mean: the start leaves every voxel some light, which it needs to grow
_REGION = 12.0  # planes
_MOST_LACKING = 0.2  # more is the fault of the PSF, and not of the prior
_LEAST_EXPECTED = 0.05  # of its mean; it slows the voxels that the data hardly see


@dataclass(frozen=True)
class Ascent:
    """The constants of the iteration, chosen on simulated volumes; ``training/tune_constants.py`` searches on.

    Parameters
    ----------
    start_ridge : float
        Regularises the linear filter that gives the start.
    ramp : float
        The prior grows to its full strength over this many steps, so that it does not hold faint detail back.
    sinking : float
        The share of the mean residual that the background takes in each step.
    """

    start_ridge: float
    ramp: float
    sinking: float


ASCENT = Ascent(start_ridge=0.1, ramp=8.0, sinking=0.03)


@dataclass(frozen=True, eq=False)
class Measured:
    """One colour's `values` over a first guess of the background, which may sink as far as `darkest`.

    ``precisions(predicted)`` gives each value's inverse variance, and 0 where it is missing. Values that are
    `saturated` are lower bounds. `psf_error` is the variance of the transfer function's error. Averaged over
    that error, the log-likelihood gains ``-psf_error * precisions * (x - y)**2 / 2``, which holds x near the data.
    """

    values: Floats
    precisions: Callable[[Floats], Floats]
    saturated: NDArray[np.bool_] | None
    darkest: float = 0.0
    psf_error: float = 0.0

    def residual(self, predicted: Floats) -> Floats:
        """What the prediction lacks."""
        residual = self.values - predicted
        return residual if self.saturated is None else np.maximum(residual, 0, out=residual, where=self.saturated)


@dataclass(frozen=True, eq=False)
class Light:
    """The `image` under the observation, with its background; what it `predicted`; and how the search ended."""

    image: Floats
    predicted: Floats
    steps: int
    settled: bool


def _start(blur: PaddedBlur, data: Measured) -> Floats:
    """A linear filter finds at once the detail that the first steps would."""
    values, level = extend(data.values, blur.in_shape), max(float(data.values.mean()), 0.1)
    ridge = ASCENT.start_ridge + data.psf_error
    gains = blur.response.conj() * ((1 + ridge) / (blur.response.real**2 + blur.response.imag**2 + ridge))
    return np.maximum(multiply_spectrum(values, gains), _DIMMEST * np.maximum(values, level))


def unexplained(scores: Floats) -> Floats:
    """The squares of a residual, in units of the noise's, at the low frequencies that a PSF passes."""
    return smooth(scores) ** 2 / _SMOOTHED_NOISE


def _inflation(scores: Floats, shape: tuple[int, ...]) -> Floats:
    """Where the model leaves more than noise, the data count for less; the prior's precision is multiplied by this.

    That in turn raises the residual, so a power under 1 keeps the two from running away.
    """
    squares = regional_mean(np.minimum(unexplained(scores), _FARTHEST**2).mean(axis=0), 4)
    return extend(np.maximum(squares, 1) ** _DAMPING, shape[1:])


def _lacking_share(residual: Floats, predicted: Floats) -> Floats:
    """The share of its light that each wide region lacks.

    A prior leaves a positive residual where the light, and so the noise, is strongest. The likelihood forgives that
    more than a negative one beside it, so flux is lost.
    """
    weights = plane_weights(len(residual), _REGION)
    lacking, light = (regional_mean(filtered_volume(part, weights, 0), 4) for part in (residual, predicted + _DIMMEST))
    return np.clip(lacking / np.maximum(light, _DIMMEST), -_MOST_LACKING, _MOST_LACKING)


def find_light(blur: PaddedBlur, data: Measured, tolerance: float, most: int, start: Floats | None = None) -> Light:
    """Stop once a step adds under `tolerance` to the size of ``x - H x``, or after `most` steps."""
    prior, inside, background, settled = Roughness.under(blur.psf), blur.inside, 0.0, False
    light = _start(blur, data) if start is None else np.maximum(extend(start, blur.in_shape), _DIMMEST)
    ahead, before, spread = light.copy(), light[inside].copy(), 0.0
    for step in range(most):
        predicted = blur(ahead)
        if step & (step - 1) == 0 or step % 32 == 0:  # the prediction settles long before the light does
            weights = data.precisions(predicted + background)
            expected = blur.adjoint(weights * np.maximum(predicted, 0))
            total = float(weights.sum(dtype=np.float64)) or 1.0
            np.maximum(expected, _LEAST_EXPECTED * float(expected[inside].mean()) + 1e-20, out=expected)
        residual = data.residual(predicted + background)
        if step % _CYCLE == 0:
            precisions = prior.precisions(light, min((step + _CYCLE) / ASCENT.ramp, 1) ** 2)
            if step >= _FITTED:
                precisions *= _inflation(residual * np.sqrt(weights), blur.in_shape)
            stiffness = prior.stiffness(precisions)
            if data.psf_error:
                stiffness[inside] += data.psf_error * weights
        residual *= weights
        slope = blur.adjoint(residual)
        slope -= prior.slope(ahead, precisions)
        if data.psf_error:
            slope[inside] += data.psf_error * weights * (data.values - background - ahead[inside])
        background = max(background + ASCENT.sinking * float(residual.sum()) / total, data.darkest)
        scaled_step(light, ahead, slope, expected, stiffness, np.array([_STEP, step / (step + 1)], np.float32))
        if step % _CYCLE == _CYCLE - 1:
            change, before = before - light[inside], light[inside].copy()
            spread, earlier = max(float(np.std(before - predicted)), 0.1), spread
            moved = max(abs(spread - earlier), float(change.std()) / _SHIFTING)
            if settled := step > ASCENT.ramp and moved < tolerance * _CYCLE * spread:
                break
    image, predicted = light[inside], blur(light)
    lacking = _lacking_share(data.residual(predicted + background) * (weights > 0), predicted)
    image, predicted = (part + lacking * (part + _DIMMEST) + np.float32(background) for part in (image, predicted))
    return Light(image, predicted, step + 1, settled)


def fit_within(blur: PaddedBlur, data: Measured, start: Floats, steps: int) -> Floats:
    """The light, with no prior and no background, on the voxels where `start` is above 0. It is on the blur's grid."""
    light, support = np.maximum(start, 1e-3), start > 0
    ahead, stiffness = light.copy(), np.zeros_like(light)
    for step in range(steps):
        predicted = np.maximum(blur(ahead * support), 0)
        if step & (step - 1) == 0:
            weights = data.precisions(predicted)
            expected = np.maximum(blur.adjoint(weights * predicted), 1e-10)
        slope = blur.adjoint(weights * data.residual(predicted)) * support
        scaled_step(light, ahead, slope, expected, stiffness, np.array([1, step / (step + 3)], np.float32))
    return light * support
