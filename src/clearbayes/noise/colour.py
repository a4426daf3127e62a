"""The colour axes along which a picture's detail, and its noise, are uncorrelated."""

from collections.abc import Sequence

import numpy as np

from clearbayes.core.filters import double, halve, smooth
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.noise.law import NoiseLaw

_FLAT_SHARE = 0.3
_SMOOTHED = 1.7  # power in 2x2 averages, over what white noise would leave there
TIED = 0.3
"""Past this value of `sharing`, colours share their noise, as they do once a camera has developed them."""
_YCBCR = np.linalg.inv([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])
_ISOTROPY = 0.3  # texture leaks into the coarse noise, so the covariance of its colours is shrunk towards isotropy


def mix(matrix: Floats, channels: Floats) -> Floats:
    """``matrix @ channels`` over the first axis. BLAS is avoided, since it would start threads of its own."""
    return np.einsum("ij,j...->i...", matrix.astype(channels.dtype), channels)


def _scatter(samples: Floats) -> Floats:
    samples = np.nan_to_num(samples.reshape(len(samples), -1).astype(np.float64))
    # The cap keeps a few bright stars from deciding the axes for the whole picture.
    samples /= np.maximum(np.sqrt(np.sum(samples**2, axis=0)) / 30, 1)
    return np.einsum("in,jn->ij", samples, samples) / max(samples.shape[1], 1)


def _detail(channels: Floats) -> Floats:
    """The covariance of the steps between neighbours."""
    return _scatter(np.diff(channels[..., ::7, :], axis=-1)) + _scatter(np.diff(channels[..., ::7], axis=-2))


def _flat_detail(channels: Floats) -> Floats:
    """The covariance of the steps in the flattest regions, which is mostly the noise's."""
    steps = channels[..., 1:, 1:] - channels[..., :-1, :-1]
    roughness = smooth(halve(halve(np.einsum("c...,c...->...", steps, steps))))
    known = roughness[roughness > 0]
    return _scatter(
        steps[..., ::4, ::4][:, (roughness > 0) & (roughness <= (np.quantile(known, _FLAT_SHARE) if known.size else 0))]
    )


def largest_correlation(covariance: Floats) -> float:
    """The strongest correlation, of either sign, between two different channels."""
    scales = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    return float(abs(np.triu(covariance / np.outer(scales, scales), 1)).max())


def sharing(channels: Floats) -> float:
    """How strongly the colours' fine noise is correlated by processing; demosaicing takes it near 1.

    Fine texture is correlated too. But processing also smooths the weakest colour axis, so if that is white this is 0.
    """
    if len(channels) == 1 or (shared := largest_correlation(fine := _flat_detail(channels))) <= TIED:
        return 0.0
    weakest = np.linalg.eigh(fine)[1][:, 0]
    return (
        shared if 4 * weakest @ _flat_detail(halve(channels)) @ weakest > _SMOOTHED * weakest @ fine @ weakest else 0.0
    )


def principal_colours(channels: Floats, noisy: list[bool], *, tied: bool = False) -> Floats:
    """A basis, one unit colour per column, with the most detail for its noise first.

    Channels are in units of their noise, with NaN where missing. Those that are not `noisy` are
    not mixed with the others, and come last. The basis is orthonormal unless the noise is `tied`:
    then it also separates the fine noise of a camera's luminance from the coarse noise of its colour.
    """
    basis, count = np.eye(len(channels))[:, np.argsort(np.logical_not(noisy), kind="stable")], sum(noisy)
    if count > 1:
        mixed, root = channels[noisy], np.eye(count)
        if tied:
            values, vectors = np.linalg.eigh(_flat_detail(halve(halve(mixed))))
            root = vectors * np.sqrt(values + _ISOTROPY * values.mean() + 1e-30)
        inverse = np.linalg.inv(root)
        colours = root @ np.linalg.eigh(inverse @ _detail(mixed if tied else halve(mixed)) @ inverse.T)[1][:, ::-1]
        basis[:, :count] = basis[:, :count] @ (colours / np.linalg.norm(colours, axis=0))
    return basis


def camera_colours(channels: Floats, sigmas: Sequence[float]) -> Floats:
    """The same for red, green and blue in units of these sigmas: cameras smooth and compress JPEG's luminance apart."""
    basis = _YCBCR / np.reshape(sigmas, (3, 1))
    basis /= np.linalg.norm(basis, axis=0)
    basis[:, 1:] = basis[:, 1:] @ principal_colours(mix(np.linalg.inv(basis)[1:], channels), [True, True], tied=True)
    return basis / np.linalg.norm(basis, axis=0)


def typical_sigmas(laws: Sequence[NoiseLaw], values: Floats) -> list[float]:
    """Each colour's root mean variance; NaNs are ignored."""
    samples = (thinned(colour, 4000).astype(np.float64) for colour in values)
    return [
        float(np.sqrt(np.mean(law.variance(sample[np.isfinite(sample)] if np.isfinite(sample).any() else np.ones(1)))))
        for law, sample in zip(laws, samples, strict=True)
    ]


def shared_sigma(laws: Sequence[NoiseLaw], typical: Sequence[float], values: Floats) -> Floats:
    """One map of multiples of the `typical` sigmas, for all colours.

    Stabilising tied colours one by one would turn some of their luminance into colour.
    """
    coarse = smooth(halve(values))
    variance = sum(
        law.variance(colour) / (sigma**2 or 1) for law, sigma, colour in zip(laws, typical, coarse, strict=True)
    )
    return double(np.sqrt(np.maximum(variance / len(laws), 0.01)), values.shape[1:])
