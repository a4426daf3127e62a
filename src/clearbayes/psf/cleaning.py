"""Making a PSF as people store it into the one that blurred their image."""

from collections.abc import Sequence

import numpy as np

from clearbayes.core.types import Floats

_RIM = 3  # pixels of background that a bead's picture must have around it
_SAME_SIZE = 0.02


def from_fft_order(psf: Floats) -> Floats | None:
    """The PSF with its middle at ``size // 2``, if it was stored around the first pixel and wraps around."""
    if np.argmax(psf) != 0:
        return None
    profiles = [
        np.moveaxis(psf, axis, 0).reshape(side, -1).sum(axis=1) for axis, side in enumerate(psf.shape) if side > 3
    ]
    wraps = profiles and all(line[len(line) // 2] < line[-1] < line[0] for line in profiles)
    return np.fft.fftshift(psf) if wraps else None


def without_background(psf: Floats) -> tuple[Floats, float] | None:
    """A measured bead, centred and without its background and the noise of that; and the background.

    None unless the PSF levels off towards its sides. The wings of a true PSF keep falling.
    """
    from scipy import ndimage

    sides = psf.shape[-2:]
    if min(sides) < 3 * _RIM:
        return None
    from_edge = np.minimum.reduce(
        np.meshgrid(*(np.minimum(np.arange(side), np.arange(side)[::-1]) for side in sides), indexing="ij")
    )
    outer, inner = psf[..., from_edge == 0], psf[..., from_edge == _RIM - 1]
    level, noise = float(np.median(outer)), float(np.median(abs(np.diff(outer))))
    is_level = abs(np.median(inner) - level) < 0.05 * level and np.quantile(outer, 0.9) < 1.05 * level + 5 * noise
    if not (is_level and 1.5 * level < psf.max() and level * psf.size > 0.01 * psf.sum()):
        return None
    smooth = ndimage.gaussian_filter(psf - level, 1)
    labels = ndimage.label(smooth > 3 * np.median(abs(smooth[..., from_edge == _RIM - 1])))[0]
    bead = np.where(labels == labels.flat[smooth.argmax()], psf - level, 0)
    centre = np.round(ndimage.center_of_mass(np.maximum(bead - bead.max() / 2, 0))).astype(int)
    pads = [(max(side - 1 - 2 * at, 0), max(2 * at + 1 - side, 0)) for at, side in zip(centre, bead.shape, strict=True)]
    return np.pad(bead, pads), level


def resampled(psf: Floats, ratios: Sequence[float]) -> Floats | None:
    """On pixels that are so many times larger along each axis, with its light kept; None if they are the same."""
    from scipy.interpolate import PchipInterpolator

    if all(abs(ratio - 1) < _SAME_SIZE for ratio in ratios):
        return None
    for axis, (ratio, side) in enumerate(zip(ratios, psf.shape, strict=True)):
        edges = np.arange(side + 1) - side // 2 - 0.5
        reach = int(np.ceil(abs(edges).max() / ratio - 0.5))
        totals = PchipInterpolator(edges, np.insert(np.cumsum(psf, axis), 0, 0, axis), axis)
        psf = np.diff(totals(np.clip((np.arange(-reach, reach + 2) - 0.5) * ratio, edges[0], edges[-1])), axis=axis)
    return psf
