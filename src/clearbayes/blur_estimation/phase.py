"""Testing a PSF's phase, of which the power spectrum knows nothing: it is the same after half a turn."""

from collections.abc import Callable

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
_LEAST_ASYMMETRY = 0.05  # of the harm that the blur does; a smaller mistake still leaves an improvement
_CERTAIN = 3.0  # standard errors
_NEARER = 0.6


def mismatch(first: Floats, second: Floats) -> float:
    """The mean square difference between a typical scene under two PSFs, at the best shift."""
    shape = (fft.next_fast_len(2 * max(*first.shape, *second.shape, 16), real=True),) * 2
    scene = 1 / (radial_frequency(shape) ** 2 + 1e-3)
    one, other = (np.broadcast_to(transfer_of(psf, shape), scene.shape) for psf in (first, second))
    half, fine = shape[0] // 2, 3 * shape[0]
    agreement = fft.irfft2(np.insert(one * other.conj() * scene, [half] * (2 * shape[0]), 0, axis=0), (fine, fine))
    return float(fft.irfft2((power_of(one) + power_of(other)) * scene, shape)[0, 0] - 18 * agreement.max())


def ghosts(picture: Picture, psf: Floats, rival: Callable[[Floats], Floats]) -> tuple[float, float]:
    """How much less sparse the gradients are under this PSF than under a rival; and that in standard errors.

    `rival` gives its transfer function from the PSF's, with the same modulus, so only their phases are compared.
    """
    picture = picture.window(max(_SIDE, 6 * max(psf.shape)))
    reach = min(max(psf.shape) // 2, min(picture.grey.shape) // 4)
    grid = Alternation(picture, reach)
    transfer = transfer_of(psf.astype(np.float32), grid.shape)
    filtered = grid.observed / (power_of(transfer) + (0.003 + 0.15 * grid.noise**2) * grid.roughness + 1e-9)
    inner = tuple(slice(reach, side - reach) for side in picture.grey.shape)
    ours, theirs = (
        smooth(np.sum(gradients_of(fft.irfft2(way.conj() * filtered, grid.shape)) ** 2, axis=0))[inner]
        for way in (transfer, rival(transfer))
    )
    floor = np.quantile((ours + theirs)[::3, ::3], 0.25) / 2 + 1e-3 * ours.mean() + 1e-12
    costs = np.log((ours + floor) / (theirs + floor))
    while costs.size > 100:
        costs = halve(costs)
    return float(costs.mean()), float(costs.mean() / (costs.std() + 1e-6) * costs.size**0.5)


def is_turned(picture: Picture, psf: Floats) -> bool:
    """Whether the picture was blurred by the PSF's half turn. If its ghosts leave doubt, a blind estimate decides."""
    turned = psf[::-1, ::-1]
    if (asymmetry := mismatch(psf, turned)) <= _LEAST_ASYMMETRY * mismatch(psf, np.ones((1, 1))) + 1e-6:
        return False
    _, score = ghosts(picture, psf, np.conj)
    if not -_CERTAIN / 2 < score < _CERTAIN:
        return score > 0
    found = estimate_psf(picture.window(max(_SIDE, 6 * max(psf.shape))))
    return mismatch(found, psf) - mismatch(found, turned) > (1 - _NEARER - score / 10) * asymmetry
