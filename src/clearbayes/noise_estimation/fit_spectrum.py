"""The spectrum of each component's noise: white, or measured on three scales."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import halve
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.kernels.cosine_filter import BASIS
from clearbayes.noise.spectrum_table import NODES, SIZE, expanded, tents
from clearbayes.noise_estimation import calibration
from clearbayes.noise_estimation.blocks import ACROSS, DOWN, Blocks
from clearbayes.noise_estimation.calm import RINGS, Calm, ring_means
from clearbayes.noise_estimation.fit_level import level_bins
from clearbayes.noise_estimation.floor import fit_floor
from clearbayes.noise_estimation.gaussianity import departures
from clearbayes.noise_estimation.grain import white_variance

VOUCHED = 1.5
"""The log odds of correlation where something else shows that the floor is no texture."""

_BLOCKS = 4000
_BLOCKS_TO_DECIDE = 1200
_SCALES = 3
_STRIPED = 2.3  # the log ratio of the powers along the two axes, past which the floor is a pattern of stripes
_FLAT = 1.15  # a floor that falls by less than this, from middle to high frequencies, is white


def _halved(planes: Floats) -> Floats:
    """At half the size, with the same power of white noise."""
    return 2 * halve(planes[:, : planes.shape[1] // 2 * 2, : planes.shape[2] // 2 * 2])


def _by_level(planes: Floats, levels: Floats | None = None) -> tuple[Blocks, NDArray[np.intp], Calm] | None:
    """Blocks, their groups and their floor. A level that follows the intensity is thus not taken for texture."""
    if (blocks := Blocks.of(planes, _BLOCKS_TO_DECIDE)) is None:
        return None
    groups = level_bins(blocks.means if levels is None else levels[blocks.places], 4)
    return blocks, groups, Calm.of(blocks, groups)


def correlation_evidence(planes: Floats, levels: Floats | None = None, *, alone: bool = False) -> Floats | None:
    """Signs that a coloured floor is noise. Noise is as strong in middling blocks as in calm ones; texture is not.

    A component that is `alone` has no other colour to vouch for it, so its `departures` on two scales count too.
    None if the floor is flat or striped, or cannot be measured.
    """
    if (fine := _by_level(planes, levels)) is None:
        return None
    blocks, groups, calm = fine
    error, powers = (blocks.overlap / len(blocks)) ** 0.5, ring_means(calm.spectrum)
    slant = abs(np.log(calm.spectrum[ACROSS > DOWN].mean() / calm.spectrum[ACROSS < DOWN].mean()))
    # In a small sample, white noise can fall by two standard errors, and it passes every test of `departures`.
    if powers[1] < max(_FLAT, alone * np.exp(2 * error)) * powers[-1] or slant > _STRIPED:
        return None
    excess = np.mean(np.log(calm.floor.variances / fit_floor(blocks, groups, steps=4).variances))
    coloured = np.maximum(1 - min(np.exp(-excess), powers[-1]) / powers[:-1], 0.01)
    # How much the coloured part of each ring grows: hardly at all if it is noise, and by half or more if texture.
    growths = np.maximum(np.expm1(ring_means(calm.growth)), 0) + 2 * error / np.bincount(RINGS) ** 0.5
    logs = np.log(np.minimum(growths[:-1] / coloured, 5))
    low, high = np.clip(np.log(powers[:2] / powers[[1, 3]]), 0.02, 4)
    contrast = np.log1p(blocks.means.var() / calm.floor.variances[groups].mean())
    signs = [*logs, logs.min(), np.log(error), low, high, np.log(high), np.log(slant + 0.05), np.tanh(contrast)]
    scales = (fine, _by_level(_halved(planes)) or fine) if alone else ()
    return np.concatenate([signs, *(departures(*scale) for scale in scales)])


def evidence_of(components: Floats) -> Floats | None:
    """The evidence of the first component and, if there are more, of the last, which has the least texture."""
    alone = len(components) == 1
    found = thread_map(
        lambda index: correlation_evidence(components[index], components[0] if index else None, alone=alone),
        sorted({0, len(components) - 1}),
    )
    known = [part for part in found if part is not None]
    return np.concatenate([[1], *known]) if len(known) == len(found) else None


def is_correlated(components: Floats, prior: float = 0.0) -> bool:
    """Whether the noise is more probably correlated in space than white, allowing for the harm of a wrong yes.

    `prior` is added to the log odds.
    """
    if (evidence := evidence_of(components)) is None:
        return False
    fitted = calibration.CALIBRATION
    return bool(evidence @ (fitted.grey if len(components) == 1 else fitted.colour) + prior > 0)


@cache
def _response(scale: int) -> Floats:
    """Shape (8, nodes): the power that each node of a 1-D spectrum gives each coefficient."""
    atoms = np.repeat(BASIS, 2**scale, axis=1) / 2 ** (scale / 2)
    return abs(np.fft.fft(atoms, SIZE)) ** 2 @ tents() / SIZE


def _fit(targets: list[Floats]) -> Floats:
    """The spectrum whose coefficient powers on each scale come nearest to `targets`."""
    responses = np.array([_response(scale) for scale in range(len(targets))])
    wanted = np.pad(targets, ((0, 0), (1, 0))).reshape(-1, 8, 8)
    wanted = np.maximum(wanted, 1e-6 * wanted.max())
    counted = np.array([np.append(0, (scale == 0) | (np.maximum(ACROSS, DOWN) < 4)) for scale in range(len(targets))])
    counted, turned = counted.reshape(-1, 8, 8), responses.swapaxes(1, 2)
    nodes = np.full((len(NODES),) * 2, wanted[0].mean())
    for _ in range(25):  # multiplicative steps for the Itakura-Saito divergence keep it positive
        found = responses @ nodes @ turned
        rise, fall = ((turned @ (counted * part / found) @ responses).sum(axis=0) for part in (wanted / found, 1))
        nodes *= rise / fall
    return expanded(nodes)


def calm_scales(planes: Floats) -> list[Calm]:
    """The calm blocks on as many scales as there is room for."""
    found: list[Calm] = []
    while len(found) < _SCALES and (blocks := Blocks.of(planes, _BLOCKS)):
        found.append(Calm.of(blocks))
        planes = _halved(planes)
    return found


def texture_evidence(scales: list[Calm]) -> Floats:
    """For each scale and ring, signs that its power is texture: it grows, and it stands above finer rings."""
    logs = np.log([ring_means(calm.powers) for calm in scales])
    growths = np.maximum([ring_means(calm.growth) for calm in scales], 0)
    depths, rings = np.indices(logs.shape)
    steps = np.maximum(-np.diff(logs, append=logs[:, -1:]), 0) * (rings < 2)
    bends = np.maximum(steps - steps[:, 1:2], 0) * (rings == 0)
    over_middle, over_low = (np.maximum(logs - finer, 0) for finer in (logs[0, 1], logs[0, :2].max()))
    rise, finest_rise = np.tanh(2 * growths), np.full_like(logs, np.tanh(3 * growths[0, :2].mean()))
    plain = np.ones_like(logs), steps, bends, over_low
    return np.stack(
        [*plain, *(rise * sign for sign in plain), finest_rise, finest_rise * over_low, over_middle, depths], -1
    )


def coloured_spectra(components: Floats, *, developed: bool = False) -> list[Floats | float]:
    """Each component's noise spectrum in FFT order. A `developed` picture's first component is a camera's luminance."""
    spectra: list[Floats | float] = []
    for index, scales in enumerate(thread_map(calm_scales, components)):
        fitted, kind = calibration.CALIBRATION, developed * (2 if index else 1)
        shares = np.exp(texture_evidence(scales) @ fitted.shares[kind] + fitted.margins[kind]) if scales else ()
        targets = [calm.powers * share[RINGS] for calm, share in zip(scales, shares, strict=True)]
        spectra.append(_fit(targets) if targets else 0.0)
    return spectra


def fit_spectra(components: Floats, may_correlate: bool) -> list[Floats | float]:
    """For components that hold noise alone: each one's spectrum in FFT order or, if it is white, its variance."""
    if may_correlate and is_correlated(components, VOUCHED):
        return coloured_spectra(components)
    return [variance for variance, _ in thread_map(white_variance, components)]
