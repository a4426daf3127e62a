"""Testing a PSF's phase, of which the power spectrum knows nothing: it is the same after half a turn."""

import numpy as np
from scipy import fft

from clearbayes.blur_estimation.alternation import Alternation, gradients_of
from clearbayes.blur_estimation.blind import estimate_psf
from clearbayes.blur_estimation.psf_prior import power_of
from clearbayes.blur_estimation.pyramid import Picture
from clearbayes.core.filters import halve, smooth
from clearbayes.core.types import Floats
from clearbayes.operators.fourier import radial_frequency, transfer_of

_SIDE = 384
_LEAST_ASYMMETRY = 0.02  # of the harm that the blur does; a smaller mistake still leaves an improvement
_GAUSSIAN = 0.79  # the mean absolute value over the standard deviation is 0.798 for a normal variable
_LEAST_SMOOTH = 0.1  # true blurs gave over 0.2, and false ones under 0.05
_CLEAR = 1.5  # standard errors
_LEANINGS = 0.45, 0.2  # that decide, without and with clear ghosts


def mismatch(first: Floats, second: Floats) -> float:
    """The mean square difference between a typical scene under two PSFs, at the best shift."""
    shape = (fft.next_fast_len(2 * max(*first.shape, *second.shape, 16), real=True),) * 2
    scene = 1 / (radial_frequency(shape) ** 2 + 1e-3)
    one, other = (np.broadcast_to(transfer_of(psf, shape), scene.shape) for psf in (first, second))
    half, fine = shape[0] // 2, 3 * shape[0]
    agreement = fft.irfft2(np.insert(one * other.conj() * scene, [half] * (2 * shape[0]), 0, axis=0), (fine, fine))
    return float(fft.irfft2((power_of(one) + power_of(other)) * scene, shape)[0, 0] - 18 * agreement.max())


def _restored_gradients(picture: Picture, *psfs: Floats) -> list[Floats]:
    """The gradients that a Wiener filter gives under each PSF, away from the first one's reach of the rim."""
    side = max(psfs[0].shape)
    picture = picture.window(max(_SIDE, 6 * side)).without_lights(side // 4)
    grid = Alternation(picture, reach := min(side // 2, min(picture.grey.shape) // 4))
    inner, found = tuple(slice(reach, length - reach) for length in picture.grey.shape), []
    for psf in psfs:
        transfer = transfer_of(psf.astype(np.float32), grid.shape)
        gain = transfer.conj() / (power_of(transfer) + (0.01 + 0.3 * grid.noise**2) * grid.roughness + 1e-9)
        found.append(gradients_of(fft.irfft2(gain * grid.observed, grid.shape))[:, *inner])
    return found


def _energy(gradients: Floats) -> Floats:
    return np.sum(gradients**2, axis=0) + 1e-12


def smoothness(gradients: Floats) -> float:
    """The correlation of each gradient with the next one along its axis, for the axis where that is least."""
    return min(
        float(np.mean(steps[1:] * steps[:-1]) / (np.mean(steps**2) + 1e-20)) for steps in (gradients[0], gradients[1].T)
    )


def scattering(picture: Picture, psf: Floats) -> float:
    """The ratio of the gradients' L1 and L2 norms once the PSF is undone, over that before.

    Undoing a true blur gathers each edge, which lowers the ratio. Undoing a false one scatters it into ghosts.
    The result is infinite if no photograph looks like what appears. A Gaussian texture stays one under any filter, so
    it vouches for no blur. And a sharp picture that is sharpened again has gradients that jump from pixel to pixel.
    """
    restored, seen = _restored_gradients(picture, psf, np.ones((1, 1)))
    if np.mean([abs(steps).mean() / (steps.std() + 1e-12) for steps in restored]) > _GAUSSIAN:
        return np.inf
    if smoothness(restored) < _LEAST_SMOOTH:
        return np.inf
    after, before = (
        np.mean(np.sqrt(squares)) / np.sqrt(np.mean(squares)) for squares in map(_energy, (restored, seen))
    )
    return float(after / before)


def _ghosts(picture: Picture, psf: Floats, rival: Floats) -> float:
    """By how many standard errors the gradients are less sparse under the PSF than under its rival."""
    ours, theirs = (smooth(_energy(gradients)) for gradients in _restored_gradients(picture, psf, rival))
    floor = np.quantile((ours + theirs)[::3, ::3], 0.25) / 2 + 1e-3 * ours.mean()
    costs = np.log((ours + floor) / (theirs + floor))
    while costs.size > 100:
        costs = halve(costs)
    return float(costs.mean() / (costs.std() + 1e-6) * costs.size**0.5)


def is_turned(picture: Picture, psf: Floats) -> bool:
    """Whether the picture was blurred by the PSF's half turn. Unless ghosts rule that out, a blind estimate decides."""
    turned = psf[::-1, ::-1]
    if (asymmetry := mismatch(psf, turned)) <= _LEAST_ASYMMETRY * mismatch(psf, np.ones((1, 1))) + 1e-6:
        return False
    if (score := _ghosts(picture, psf, turned)) < -_CLEAR:
        return False
    found = estimate_psf(picture.window(max(_SIDE, 6 * max(psf.shape))))
    # From -1 to 1 as the estimate moves from the PSF to its half turn. A symmetric blur gives 0.
    leaning = (mismatch(found, psf) - mismatch(found, turned)) / asymmetry
    return leaning > _LEANINGS[score > _CLEAR]
