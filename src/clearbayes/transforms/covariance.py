"""The covariance that noise has among a band's coefficients, from the spectra of their atoms."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import fft

from clearbayes.core.types import Floats

if TYPE_CHECKING:
    from clearbayes.transforms.base import Transform

_GRID_POINTS = 2**18  # past this, the widest atoms are allowed to wrap around


def resampled_for(transform: "Transform", spectrum: Any) -> Floats:
    """A power spectrum in FFT order on the grid where covariances are computed, through its correlations."""
    spectrum = np.asarray(spectrum, np.float64)
    if spectrum.shape == (shape := _grid(transform, spectrum.ndim)):
        return np.maximum(spectrum, 1e-6 * spectrum.mean())
    lags = fft.ifftn(spectrum).real
    for axis, side in enumerate(shape):
        places = np.round(fft.fftfreq(side) * side).astype(int)
        known = np.clip(lags.shape[axis] / 2 + 0.5 - abs(places), 0, 1).reshape(-1, *(1,) * (len(shape) - 1 - axis))
        lags = lags.take(places, axis, mode="wrap") * known
    return np.maximum(fft.fftn(lags).real, 1e-6 * spectrum.mean())


def _grid(transform: "Transform", ndim: int) -> tuple[int, ...]:
    side = max(min(transform.reach, round(_GRID_POINTS ** (1 / ndim))), transform.reach // 8)
    return (-(-side // transform.period) * transform.period,) * ndim


@lru_cache(maxsize=4096)
def white_covariance(transform: "Transform", index: int, ndim: int, members: Any) -> Floats:
    """For white noise of variance 1."""
    covariance = coloured_covariance(transform, index, members, np.ones(_grid(transform, ndim)))
    covariance.flags.writeable = False
    return covariance


def coloured_covariance(transform: "Transform", index: int, members: Any, spectrum: Floats) -> Floats:
    """For a spectrum from `resampled_for`. A complex band's noise is taken as circular."""
    bands = transform.bands(spectrum.ndim)
    band, planes, rows = bands[index], np.array([plane for plane, _ in members]), []
    parts = 1 + band.is_complex
    for source in (index, band.parent)[: 1 + (planes.max() >= parts)]:
        assert source is not None
        response = transform.response(source, spectrum.shape)
        rows += [response / 2**0.5, response / 2**0.5 / 1j] if bands[source].is_complex else [response]
    used = np.nonzero(np.any(rows, axis=0))
    responses = np.array([row[used] for row in rows]) * np.sqrt(spectrum[used] / spectrum.size)
    steps = band.steps or (1,) * spectrum.ndim
    turns = [np.exp(2j * np.pi * step * fft.fftfreq(side)) for step, side in zip(steps, spectrum.shape, strict=True)]
    atoms = responses[planes].astype(complex)
    for axis, turn in enumerate(turns):
        atoms *= (turn ** np.array([offset[axis] for _, offset in members])[:, None])[:, used[axis]]
    covariance = (atoms @ atoms.conj().T).real
    if (above := planes >= parts).any():  # a parent is repeated over its children, so its phase is averaged
        parent_steps: Any = bands[band.parent or 0].steps
        for axis, turn in enumerate(turns):
            ratio = max(parent_steps[axis] // steps[axis], 1)
            atoms[above] *= np.mean(turn ** (ratio // 2 - np.arange(ratio))[:, None], axis=0)[used[axis]]
        covariance = np.where(np.equal.outer(above, above), covariance, (atoms @ atoms.conj().T).real)
    return covariance
