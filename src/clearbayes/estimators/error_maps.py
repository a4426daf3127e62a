"""The error of any restoration: what noise does to it, by simulation, and the detail that was never observed.

The constants give 90% intervals their coverage on training images.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import fill_missing, neighbours, regional_mean, smooth
from clearbayes.core.types import Floats

DRAWS = 2
"""How often a restoration is simulated for its error map."""
_SMOOTHER = 1.35  # an estimate is smoother than the truth, and so easier to restore
_DETAIL = 1.15  # fine detail, over the steps between neighbours in a smoothed estimate
_FEW_DRAWS = 1.1  # a variance from two draws is itself uncertain, which widens an interval
_FARTHEST = 64.0
_CALM = 0.05  # a predicted variance under this, in units of the noise's, marks a calm pixel
_MOST_GRAIN = 0.3**2  # of the noise's variance; a denoiser keeps some of any stronger grain


@dataclass(frozen=True)
class Calibration:
    """The constants of `ErrorTerms.variance`, which ``training/calibrate_error_maps.py`` proposes.

    Parameters
    ----------
    scale, emission_scale : float
        Multiply the predicted variance, for photographs and for emission scenes.
    skewed_scale : float
        Takes the place of `scale` under skewed noise, where the first estimate's error stays in the result.
    grain : float
        Multiplies the assumed grain.
    emission_floor : float
        Added for emission scenes, since a real camera has a faint fixed pattern.
    excess_error : float
        The standard error of the measured excess.
    """

    scale: float
    emission_scale: float
    skewed_scale: float
    grain: float
    emission_floor: float
    excess_error: float


CALIBRATION = Calibration(
    scale=0.95, emission_scale=0.95, skewed_scale=1.3, grain=1.073, emission_floor=0.003, excess_error=0.031
)


@dataclass(frozen=True, eq=False)
class ErrorTerms:
    """What is known of a denoiser's error at each pixel. Variances are in units of the noise's.

    Parameters
    ----------
    predicted : ndarray
        The variance that the prior gives.
    grain : ndarray
        That of the fine grain which true photographs tend to have. It is removed with the noise.
    excess : ndarray
        From `removed_excess`: the same grain, as the data show it.
    emission : float
        From 0 for a photograph to 1 for an emission scene.
    skewed : ndarray or float
        From 0 where the stabilised noise is Gaussian, to 1 where it is too skewed for the excess to tell anything.
    """

    predicted: Floats
    grain: Floats
    excess: Floats
    emission: float
    skewed: Floats | float

    def variance(self, calibration: Calibration = CALIBRATION) -> Floats:
        """The variance of the error. Grain has a prior as wide as its mean, which the excess updates."""
        constants, emission = calibration, self.emission
        photograph = constants.scale + (constants.skewed_scale - constants.scale) * self.skewed
        scale = (1 - emission) * photograph + emission * constants.emission_scale
        assumed = assumed_grain(self.grain, emission, constants)
        trust = assumed**2 / (assumed**2 + constants.excess_error**2) * (1 - self.skewed)
        grain = np.clip(assumed + trust * (self.excess - assumed), assumed / 4, _MOST_GRAIN)
        return scale * self.predicted + grain + emission * constants.emission_floor


def assumed_grain(grain: Floats, emission: float, calibration: Calibration = CALIBRATION) -> Floats:
    """The variance of the true image's grain, before the data are asked. Optics leave none in an emission scene."""
    return np.minimum(calibration.grain * grain, _MOST_GRAIN) * (1 - emission)


def removed_excess(removed: Floats, predicted: Floats) -> Floats:
    """How much more power was removed from calm pixels nearby than the noise has, in units of that.

    A posterior mean whose error has the variance v removes 1 - v.
    """
    calm = 1 / (predicted + _CALM) ** 2
    return regional_mean(calm * (np.minimum(removed**2, 25) + predicted - 1), 4) / regional_mean(calm, 4)


def _pooled(squares: Floats) -> Floats:
    return 0.4 * smooth(squares) + 0.4 * regional_mean(squares, 1) + 0.2 * regional_mean(squares, 3)


def _roughness(image: Floats) -> Floats:
    """The mean squared step to the four neighbours."""
    return np.mean([(other - image) ** 2 for axis in (-1, -2) for other in neighbours(image, axis)], axis=0)


def simulated_error(estimate: Floats, again: Callable[[Floats, np.random.Generator], Floats]) -> Floats:
    """The standard deviation of the error, if the truth were like `estimate`.

    ``again(clean, rng)`` observes a clean image afresh and restores it. Squared errors are pooled
    over a few draws and a few neighbouring pixels. What the instrument cannot see does not show here.
    """
    rng = np.random.default_rng(0)
    return _SMOOTHER * np.sqrt(_pooled(np.mean([(again(estimate, rng) - estimate) ** 2 for _ in range(DRAWS)], axis=0)))


def error_with_detail(estimate: Floats, again: Callable[[Floats, np.random.Generator], Floats]) -> Floats:
    """As `simulated_error`, for any instrument: the truth is `estimate` with fine detail added at random.

    An estimate lacks what its instrument could not see. True detail is strongest where coarser detail is, so that
    sets the strength of what is added, and the part that the restoration misses counts as error.
    """
    rng, rough, squares = np.random.default_rng(0), _pooled(_roughness(smooth(estimate))), []
    strength = _DETAIL * np.sqrt(0.7 * rough + 0.3 * regional_mean(rough, 4))
    for _ in range(DRAWS):
        detail = rng.standard_normal(estimate.shape)
        detail += 2 * smooth(detail)
        truth = np.clip(estimate + strength * detail / (detail.std() or 1), estimate.min(), estimate.max())
        squares.append((again(truth, rng) - truth) ** 2)
    return _FEW_DRAWS * np.sqrt(_pooled(np.mean(squares, axis=0)))


def unresolved_detail(estimate: Floats, resolution: float) -> Floats:
    """The standard deviation of detail finer than `resolution` pixels. It is strong where the estimate is rough."""
    return 0.72 * max(resolution - 1.05, 0) ** 1.1 * np.sqrt(_pooled(_roughness(estimate)))


def resolution_of(power: Floats, shape: tuple[int, ...], snr: float) -> float:
    """The side of a pixel that would hold as many frequencies as rise above the noise after a blur.

    `power` is the blur's squared transfer on the ``rfftn`` of `shape`, and `snr` the contrast over the noise.
    """
    from clearbayes.operators.fourier import radial_frequency  # denoising need not wait for SciPy's FFT

    above = power * (0.1 * snr) ** 2 > radial_frequency(shape) ** 2 + 1e-4
    return float(max(above.mean(), 1e-3) ** (-1 / max(sum(side > 1 for side in shape), 1)))


def hidden_detail(estimate: Floats, known: NDArray[np.bool_]) -> Floats:
    """The standard deviation of what lay under filled pixels. It grows with the distance to known ones."""
    from scipy.ndimage import distance_transform_edt

    rough, weights = _roughness(estimate), known.astype(estimate.dtype)
    around = fill_missing(regional_mean(rough * weights, 1) / (regional_mean(weights, 1) + 1e-9), known)
    planes = ~known.reshape(-1, *known.shape[-2:])
    distances = np.reshape(
        [np.full(holes.shape, _FARTHEST) if holes.all() else distance_transform_edt(holes) for holes in planes],
        known.shape,
    )
    variance = (_pooled(rough) + around) / 2 * np.minimum(distances, _FARTHEST).astype(estimate.dtype)
    return (0.4 + 0.7 * smooth(1 - weights) ** 2) * np.sqrt(variance)
