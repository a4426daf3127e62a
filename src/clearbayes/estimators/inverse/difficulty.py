"""How ill-conditioned a problem is. The solver's levels and its number of rounds follow from that."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from clearbayes.core.types import Floats
from clearbayes.operators.fourier import radial_frequency, transfer_of

_SAMPLES = 8  # of the transfer function, from one of its zeros to the next
_LARGEST = 384
_TYPICAL = 0.1  # a photograph's amplitude spectrum is about this, times its contrast, over the frequency


@dataclass(frozen=True)
class Difficulty:
    """What makes one problem harder than another.

    Parameters
    ----------
    passed : float
        The share of white noise's power that the operator passes.
    gaps : float
        See `lost_in_gaps`.
    tallest : float
        The height of the strongest detail. A denoiser at a lower level would leave the ripples around it.
    """

    passed: float = 1.0
    gaps: float = 0.0
    tallest: float = 0.0


def lost_in_gaps(psf: Floats, snr: float) -> float:
    """The share of a typical scene's variance that falls into narrow gaps of a PSF's transfer function.

    A shake or a defocus has such gaps. Their loss shows as ghosts of edges, which the prior removes a little in each
    round. What lies past a Gaussian's cutoff is lost for good, so it does not count. The PSF is of (planes, rows,
    columns), and `snr` is the contrast over the noise.
    """
    plane = psf.sum(axis=0)
    shape = (min(_SAMPLES * max(plane.shape), _LARGEST),) * 2
    scene = (_TYPICAL * snr) ** 2 / (radial_frequency(shape) ** 2 + 1e-4)
    power = abs(transfer_of(plane, shape)) ** 2
    filled = ndimage.grey_closing(power, (shape[0] // max(plane.shape)) | 1, mode="mirror")
    return float(np.mean(scene / (power * scene + 1) - scene / (filled * scene + 1))) / max(snr**2, 1e-12)
