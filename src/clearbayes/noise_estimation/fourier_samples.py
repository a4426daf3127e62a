"""The noise of complex samples of a Fourier transform, where neighbours say nothing of each other."""

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.gaussian import Gaussian

_OUTER_SHARE = 0.05
_LEAST_SAMPLES = 100


def law_of_samples(parts: Floats) -> Gaussian | None:
    """An upper bound on the noise of real and imaginary `parts` in FFT order, with NaN where missing; None if too few.

    An image has least power at its highest frequencies. If it is real, ``y(f) - conj(y(-f))`` holds none of it at all.
    """
    samples, axes = parts[0] + 1j * parts[1], tuple(range(parts.ndim - 1))
    radii = sum(np.meshgrid(*(np.fft.fftfreq(side) ** 2 for side in samples.shape), indexing="ij", sparse=True))
    odd = (samples - np.roll(np.flip(samples), 1, axes).conj()) / 2**0.5
    powers = []
    for values, share in (samples, _OUTER_SHARE), (odd, 0.5):
        known = values[np.isfinite(values)][np.argsort(np.asarray(radii)[np.isfinite(values)])]
        if len(known) >= _LEAST_SAMPLES:
            powers.append(np.median(abs(known[-max(int(share * len(known)), _LEAST_SAMPLES) :]) ** 2))
    # The squared magnitude of complex noise is exponential, with a mean of twice the variance of a part.
    return Gaussian(float(min(powers) / np.log(4)) ** 0.5) if powers else None
