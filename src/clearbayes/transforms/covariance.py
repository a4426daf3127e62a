"""The covariance that noise has among a band's coefficients, from the spectra of their atoms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.types import Floats


def resampled(spectrum: Any, shape: tuple[int, ...]) -> Floats:
    """A power spectrum in FFT order on a grid of another `shape`, through its correlations."""
    spectrum = np.asarray(spectrum, np.float64)
    if spectrum.shape == shape:
        return np.maximum(spectrum, 1e-6 * spectrum.mean())
    lags = fft.ifftn(spectrum).real
    for axis, side in enumerate(shape):
        places = np.round(fft.fftfreq(side) * side).astype(int)
        known = np.clip(lags.shape[axis] / 2 + 0.5 - abs(places), 0, 1).reshape(-1, *(1,) * (len(shape) - 1 - axis))
        lags = lags.take(places, axis, mode="wrap") * known
    return np.maximum(fft.fftn(lags).real, 1e-6 * spectrum.mean())


def member_covariance(sources: Sequence[tuple[Any, Any]], members: Any, spectrum: Floats) -> Floats:
    """For the `members` of a neighbourhood, under noise of this `spectrum`.

    `sources` are the band and, if a member lies there, its parent, each as (`Band`, frequency response).
    A complex band's noise is taken as circular.
    """
    band, planes, rows = sources[0][0], np.array([plane for plane, _ in members]), []
    for source, response in sources:
        rows += [response / 2**0.5, response / 2**0.5 / 1j] if source.is_complex else [response]
    used = np.nonzero(np.any(rows, axis=0))
    responses = np.array([row[used] for row in rows]) * np.sqrt(spectrum[used] / spectrum.size)
    steps = band.steps or (1,) * spectrum.ndim
    turns = [np.exp(2j * np.pi * step * fft.fftfreq(side)) for step, side in zip(steps, spectrum.shape, strict=True)]
    atoms = responses[planes].astype(complex)
    for axis, turn in enumerate(turns):
        atoms *= (turn ** np.array([offset[axis] for _, offset in members])[:, None])[:, used[axis]]
    covariance = (atoms @ atoms.conj().T).real
    if (above := planes > band.is_complex).any():  # a parent is repeated over its children, so its phase is averaged
        for axis, turn in enumerate(turns):
            ratio = max(sources[1][0].steps[axis] // steps[axis], 1)
            atoms[above] *= np.mean(turn ** (ratio // 2 - np.arange(ratio))[:, None], axis=0)[used[axis]]
        covariance = np.where(np.equal.outer(above, above), covariance, (atoms @ atoms.conj().T).real)
    return covariance
