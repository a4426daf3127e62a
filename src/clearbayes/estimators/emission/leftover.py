"""Giving back broad, faint signal that was removed with the noise.

A prior judges patches of a few planes. Where photons are few, it takes whole structures for noise that a mean over
hundreds of voxels still shows. What was removed then has more power there than noise has, and the excess is signal.
"""

import numpy as np

from clearbayes.core.filters import double, halve, regional_mean
from clearbayes.core.types import Floats
from clearbayes.estimators.emission.detection import filter_sigmas
from clearbayes.estimators.emission.volume_filter import VolumeNoise, filtered_volume, plane_weights

_WIDTHS = 4.0, 2.8, 2.0  # the filters' sigmas, in voxels
_BACKWARDS = 1.5  # half of a filter must be longer to average about as many planes
_POOLED = 2.0  # power is averaged over so many of those
_REGION = 30.0  # planes
_MARGIN = 1.3  # by chance, the power of noise reaches this many times its mean


def return_leftover(
    observed: Floats, estimate: Floats, noise: VolumeNoise, with_std: bool = False, *, causal: bool = False
) -> float:
    """Add the Wiener estimate of the signal in the residual, from the widest filter to the narrowest.

    A `causal` filter takes only earlier planes, so that in a movie nothing starts before it does in the data.
    """
    planes, (field, level) = len(observed), noise.field.halved()
    # All is done on 2x2 means, since these filters pass nothing finer.
    residual, coarse = halve(observed - estimate), halve(estimate)
    variance = noise.variance(coarse + regional_mean(residual, 2))
    variance = variance if noise.sigmas is None else variance * halve(noise.sigmas**2)
    if not (unit := float(np.sqrt(variance.mean()))):
        return 0.0
    residual, variance = (residual / unit).astype(np.float32), (variance / unit**2).astype(np.float32)
    added = np.zeros_like(residual)
    for width, sigma in zip(_WIDTHS, filter_sigmas(field, np.array(_WIDTHS) / 2) * level, strict=True):
        weights, wide = plane_weights(planes, width), plane_weights(planes, _POOLED * width)
        if causal:
            weights = np.tril(plane_weights(planes, _BACKWARDS * width))
            weights /= weights.sum(axis=1, keepdims=True)
        response = filtered_volume(residual - added, weights, width / 2)
        # The mirror image at a border counts its noise twice.
        down, across = (
            1 + np.exp(-((np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5) ** 2) / (width / 2) ** 2)
            for side in residual.shape[1:]
        )
        share = np.float32(sigma**2) * np.multiply.outer(
            np.sum(weights**2, axis=1), np.outer(down, across).astype(np.float32)
        )
        power, expected = (
            filtered_volume(halve(part), wide, _POOLED * width / 4) for part in (response**2, variance * share)
        )
        gain = np.maximum(1 - _MARGIN * expected / np.maximum(power, 1e-20), 0)
        added += response * double(gain, response.shape)
    # Whatever the law, what is removed must sum to nothing over the widest regions.
    lacking, spread = (
        regional_mean(filtered_volume(part, plane_weights(planes, _REGION), 0), 3)
        for part in (residual - added, np.sqrt(variance))
    )
    added += np.sqrt(variance) * lacking / np.maximum(spread, 1e-10)
    floor = np.minimum(estimate, noise.least_clean)
    np.maximum(estimate + double(added, estimate.shape) * unit, floor, out=estimate)
    return 0.0
