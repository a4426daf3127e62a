"""The spectrum of each component's noise: white, or measured on three scales."""

import numpy as np

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.noise_estimation import calibration
from clearbayes.noise_estimation.blocks import Blocks, coarser
from clearbayes.noise_estimation.calm import RING_MEANS, RINGS, Calm
from clearbayes.noise_estimation.correlation import VOUCHED, correlated_share
from clearbayes.noise_estimation.grain import white_variance
from clearbayes.noise_estimation.smooth_spectrum import smooth_spectrum

_BLOCKS = 4000
_SCALES = 3
_DOUBTS = [0, 3, 4, 7]  # the entries of `texture_evidence` on which a ring's error depends


def calm_scales(planes: Floats) -> list[Calm]:
    """The calm blocks on as many scales as there is room for."""
    found: list[Calm] = []
    while len(found) < _SCALES and (blocks := Blocks.of(planes, _BLOCKS)):
        found.append(Calm.of(blocks))
        planes = coarser(planes)
    return found


def texture_evidence(scales: list[Calm]) -> Floats:
    """For each scale and ring, signs that its power is texture: it grows, and it stands above finer rings."""
    logs = np.log([calm.powers @ RING_MEANS for calm in scales])
    growths = np.maximum([calm.growth for calm in scales], 0)
    depths, rings = np.indices(logs.shape)
    steps = np.maximum(-np.diff(logs, append=logs[:, -1:]), 0) * (rings < 2)
    bends = np.maximum(steps - steps[:, 1:2], 0) * (rings == 0)
    over_middle, over_low = (np.maximum(logs - finer, 0) for finer in (logs[0, 1], logs[0, :2].max()))
    rise, finest_rise = np.tanh(2 * growths), np.full_like(logs, np.tanh(3 * growths[0, :2].mean()))
    plain = np.ones_like(logs), steps, bends, over_low
    context = finest_rise, finest_rise * over_low, over_middle, depths
    return np.stack([*plain, *(rise * sign for sign in plain), *context], -1)


def spectrum_of(scales: list[Calm], evidence: Floats, kind: int) -> Floats:
    """The noise's spectrum under the calm blocks of one `kind` of component, given their `texture_evidence`."""
    fitted = calibration.CALIBRATION
    margins = fitted.margins[kind] + fitted.margins[-1] * np.arange(len(scales))
    shares = evidence @ fitted.shares[kind] + margins[:, None]
    logs = np.log([calm.powers for calm in scales]) + shares[:, RINGS]
    errors = np.sqrt(evidence[..., _DOUBTS] ** 2 @ np.square(fitted.errors))
    return smooth_spectrum(logs, errors, np.array([calm.count for calm in scales]))


def coloured_spectra(components: Floats, share: float, *, developed: bool = False) -> list[Floats | float]:
    """Each component's noise spectrum in FFT order: its white floor, and a `share` of what stands over that.

    A `developed` picture's first component is a camera's luminance.
    """

    def fit(index: int) -> Floats | float:
        if not (scales := calm_scales(components[index])):
            return 0.0
        white = np.prod(white_variance(components[index]))
        spectrum = spectrum_of(scales, texture_evidence(scales), developed * (2 if index else 1))
        return white + share * np.maximum(spectrum - white, 0)

    return thread_map(fit, range(len(components)))


def fit_spectra(components: Floats, may_correlate: bool) -> list[Floats | float]:
    """For components that hold noise alone: each one's spectrum in FFT order or, if it is white, its variance."""
    if may_correlate and (share := correlated_share(components, VOUCHED)):
        return coloured_spectra(components, share)
    return [variance for variance, _ in thread_map(white_variance, components)]
