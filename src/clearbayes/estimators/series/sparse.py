"""The prior for planes that are mostly empty: what is left of a series once its shared patterns are gone."""

import math

import numpy as np

from clearbayes.core.filters import double, halve, regional_mean, smooth
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.series.tuning import TUNING
from clearbayes.kernels.cosine_filter import BASIS
from clearbayes.kernels.series import MARGIN, band_powers, shrink_patches
from clearbayes.noise.field import NoiseField

_FREQUENCY = np.hypot(*np.ogrid[:8, :8])
_BANDS = np.array([limit > _FREQUENCY for limit in (1.5, 3.7, np.inf)])
_TAPER = np.sin(np.pi * (np.arange(8) + 0.5) / 8) ** 2  # copies that lie 4 apart add up to 1
_WINDOW = np.outer(_TAPER, _TAPER)
_INDEPENDENT = 1, 2.8, 50  # how many patches' worth of independent noise each pooling holds
_RIM = 4
_SCALES = 3
_BATCH = 2**19  # samples that are shrunk together
_FAINT = 0.3  # of the noise's variance: a feature of less local power keeps most of its shrinkage
_LAW_ERROR = 0.02  # of the noise's variance
_LEAST_COARSE_SIDE = 16


def _cosine_variances(noise: NoiseField) -> Floats:
    """The noise of each coefficient of a patch, as (across, down)."""
    if noise.correlation is None:
        return np.ones((8, 8))
    atoms, covariance = np.kron(BASIS, BASIS), noise.covariance(*np.divmod(np.arange(64), 8))
    return np.maximum(np.sum(atoms @ covariance * atoms, axis=1), 1e-3).reshape(8, 8).T


def _gates(padded: Floats, variances: Floats, sides: tuple[int, ...], gate: float) -> Floats:
    """For each patch, from 0 to 1: whether any band holds more than noise, there or all around."""
    sizes = _BANDS.sum(axis=(1, 2))
    variances = variances * math.prod(math.ceil(2 * MARGIN / side) for side in sides)  # narrow planes are repeated
    powers = np.empty((len(_BANDS), len(padded), *(side // MARGIN - 1 for side in padded.shape[1:])), np.float32)
    band_powers(padded, (_BANDS / variances / sizes[:, None, None]).astype(np.float32), powers)
    # A patch that is partly mirrored holds its noise twice, so it goes by its neighbour inside.
    rows, columns = (slice(1, side // MARGIN) if side >= 2 * MARGIN else slice(0, 1) for side in sides)
    borders = [
        (0, 0),
        *((part.start, size - part.stop) for part, size in zip((rows, columns), powers.shape[2:], strict=True)),
    ]
    # Past the border lies the mean power of noise; a repeated edge would count its noise many times.
    inner = powers[..., rows, columns]
    powers = np.ones((*inner.shape[:2], *np.add(inner.shape[2:], 2 * _RIM)), np.float32)
    powers[..., _RIM:-_RIM, _RIM:-_RIM] = inner
    gates = np.zeros_like(powers[0])
    for pooled, count in zip((powers, smooth(powers), regional_mean(powers, 2)), _INDEPENDENT, strict=True):
        # The cube root of a chi-squared variable is nearly normal (Wilson and Hilferty).
        spread = np.sqrt(2 / (sizes * count) + _LAW_ERROR**2) / 3
        low, high = ((1 - spread**2 + score * spread) ** 3 for score in (gate, gate + 1))
        for power, start, end in zip(pooled, low.tolist(), high.tolist(), strict=True):
            np.maximum(gates, (power - start) / (end - start), out=gates)
    return np.pad(np.minimum(gates[:, _RIM:-_RIM, _RIM:-_RIM], 1), borders, "edge")


def _two_steps(planes: Floats, noise: NoiseField, gate: float) -> Floats:
    height, width = planes.shape[1:]
    padded = np.pad(planes, [(0, 0), *((MARGIN, MARGIN + -side % MARGIN) for side in (height, width))], "symmetric")
    variances = _cosine_variances(noise)
    gates, estimate = _gates(padded, variances, (height, width), gate), padded
    if not gates.any():
        return np.zeros_like(planes)
    for guided, ridge in enumerate((TUNING.threshold, TUNING.ridge)):
        pilot, estimate = estimate, np.zeros_like(padded)
        tables = np.array([1 / (ridge * variances), _WINDOW], np.float32)
        shrink_patches(padded, pilot, bool(guided), gates, tables, estimate)
        gates = np.sign(smooth(gates))
    return estimate[:, MARGIN : MARGIN + height, MARGIN : MARGIN + width]


def _on_scales(planes: Floats, noise: NoiseField, gate: float, scales: int) -> Floats:
    estimate = _two_steps(planes, noise, gate)
    if scales > 1 and min(planes.shape[1:]) >= _LEAST_COARSE_SIDE:
        coarse_noise, level = noise.halved()
        halves = halve(planes - estimate) / level
        halves[:, planes.shape[1] // 2 :] *= 0.5**0.5  # an odd side's last line has no partner to average with
        halves[:, :, planes.shape[2] // 2 :] *= 0.5**0.5
        rest = _on_scales(halves, coarse_noise, gate, scales - 1)
        estimate = estimate + double(rest * level, planes.shape)
    return estimate


def _debiased(estimate: Floats, noisy: Floats) -> Floats:
    """Give each feature of a sparse estimate the height that fits the data: shrinking found it, but lowered it."""
    pull, power = (regional_mean(part, 1) for part in (estimate * (noisy - estimate), estimate * estimate))
    return estimate * (1 + np.clip(pull / (power + _FAINT), -1, 1))


def shrink_sparse(planes: Floats, noise: NoiseField, gate: float, *, full_height: bool = False) -> Floats:
    """Estimate float32 planes under noise of unit variance; where they hold only noise, the result is zero.

    Patches whose power is `gate` standard deviations above the noise's are thresholded in the cosine basis, and
    that pilot sets their Wiener gains. What is too faint and wide for a patch is sought in 2x2 averages of the rest.
    With `full_height`, each feature is then scaled to fit the data.
    """
    estimate, step = np.empty_like(planes), max(_BATCH // planes[0].size, 1)

    def shrink(batch: slice) -> None:
        found = _on_scales(planes[batch], noise, gate, _SCALES)
        estimate[batch] = _debiased(found, planes[batch]) if full_height and found.any() else found

    thread_map(shrink, [slice(start, start + step) for start in range(0, len(planes), step)])
    return estimate
