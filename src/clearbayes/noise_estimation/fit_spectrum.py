"""The power spectrum of each component's noise, from the flattest blocks on three scales."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from clearbayes.core.filters import halve
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.kernels.cosine_filter import BASIS
from clearbayes.noise_estimation.blocks import ACROSS, DOWN, RADIUS, RING_SIZES, RINGS, Blocks, Profile
from clearbayes.noise_estimation.texture import noise_shares

SIZE = 64
"""The side of an estimated spectrum."""
SCALES = 3
AXIS_BANDS = [(low <= width) & (high > 2 * width) for low, high in ((ACROSS, DOWN), (DOWN, ACROSS)) for width in (0, 1)]
"""Coefficients along each axis: narrowly for row and column noise, broadly for smear."""

_LEAST_BLOCKS = 16
_NODES = np.array([0, 1, 2, 4, 7, 10, 14, 18, 22, 27, 32])


@dataclass(frozen=True)
class Scale:
    """One scale's profile, and the power of each coefficient in its flattest blocks."""

    profile: Profile
    coefficients: Floats


def scale_blocks(planes: Floats) -> Iterator[Blocks]:
    """The blocks of ever coarser scales, in units in which white noise has the same power on all."""
    for _ in range(SCALES):
        if min(planes.shape[1:]) < 8 or len((blocks := Blocks(planes)).usable) < _LEAST_BLOCKS:
            return
        yield blocks
        planes = 2 * halve(planes[:, : planes.shape[1] // 2 * 2, : planes.shape[2] // 2 * 2])


def measure_scales(planes: Floats) -> list[Scale]:
    """Measure as many scales as the image has room for."""
    return [Scale(blocks.profile(), blocks.flat_coefficients()) for blocks in scale_blocks(planes)]


def spectrum_features(components: Sequence[list[Scale]], index: int) -> Floats:
    """What the texture model reads of one component; another colour's flattest blocks give context."""
    scales = components[index]
    others = components[0 if index else min(1, len(components) - 1)] or scales
    level = np.log(scales[0].profile.flat).mean()
    features = [
        [index > 0, len(components) > 1],
        np.log([scales[0].coefficients[band].mean() for band in AXIS_BANDS]) - level,
    ]
    for step in range(SCALES):
        profile, context = (known[min(step, len(known) - 1)].profile for known in (scales, others))
        features += [np.log(profile.powers).ravel() - level, np.clip(np.log(context.flat[0]) - level, -8, 8)]
        features.append(np.log(np.minimum(profile.counts, 5000)) * (step < len(scales)))
    return np.concatenate(features)


@cache
def _tents() -> Floats:
    """Shape (SIZE, nodes): the weight of each node at each frequency, in FFT order."""
    frequencies = abs(np.fft.fftfreq(SIZE, 1 / SIZE))
    return np.array([np.interp(frequencies, _NODES, unit) for unit in np.eye(len(_NODES))]).T


@cache
def _response(scale: int) -> Floats:
    """Shape (8, nodes): the power that each node of a 1-D spectrum gives each coefficient."""
    atoms = np.repeat(BASIS, 2**scale, axis=1) / 2 ** (scale / 2)
    return abs(np.fft.fft(atoms, SIZE)) ** 2 @ _tents() / SIZE


def _fit(targets: list[Floats]) -> Floats:
    """The spectrum whose coefficient powers on each scale come nearest to `targets`."""
    responses = np.array([_response(scale) for scale in range(len(targets))])
    wanted = np.array(targets).reshape(-1, 8, 8).swapaxes(1, 2)
    wanted = np.maximum(wanted, 1e-6 * wanted.max())
    counted = np.array(
        [(RADIUS > 0) & ((scale == 0) | (np.maximum(ACROSS, DOWN) < 4)) for scale in range(len(targets))]
    )
    counted, turned = counted.reshape(-1, 8, 8), responses.swapaxes(1, 2)
    nodes = np.full((len(_NODES),) * 2, wanted[0].mean())
    for _ in range(25):  # multiplicative steps for the Itakura-Saito divergence keep it positive
        found = responses @ nodes @ turned
        rise, fall = ((turned @ (counted * part / found) @ responses).sum(axis=0) for part in (wanted / found, 1))
        nodes *= rise / fall
    return _tents() @ nodes @ _tents().T


def _spectrum(scales: list[Scale], features: Floats, may_correlate: bool) -> Floats | float:
    outputs = noise_shares("spectrum", features)
    log_shares, log_errors = outputs[:-1].reshape(2, SCALES, -1)
    shares, flat = np.exp(np.minimum(log_shares, 1.4)), np.array([scale.profile.flat[0] for scale in scales])
    if outputs[-1] > 0 or not may_correlate:  # the log odds that the noise is white
        weights = np.exp(-4 * log_errors[0]) * RING_SIZES
        return float(np.exp(np.average(np.log(flat[0] * shares[0]), weights=weights)))
    targets = []
    for scale, share, level in zip(scales, shares, flat, strict=False):
        # Differences within a ring belong to the noise only as far as the ring's power does.
        pattern = (scale.coefficients / level[RINGS]) ** np.minimum(share[RINGS], 1) ** 2
        pattern /= (np.bincount(RINGS[1:], pattern[1:]) / RING_SIZES)[RINGS]
        targets.append(pattern * (level * share)[RINGS])
    return _fit(targets)


def fit_spectra(components: Floats, may_correlate: bool) -> list[Floats | float]:
    """Each component's noise spectrum in FFT order or, if it is white, its variance."""
    measured = thread_map(measure_scales, components)
    return [
        _spectrum(scales, spectrum_features(measured, index), may_correlate) if scales else 0.0
        for index, scales in enumerate(measured)
    ]
