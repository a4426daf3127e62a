"""The PSF of a volume, from beads that the ends of the stack may cut off and whose haze may overlap."""

import warnings

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import smooth
from clearbayes.core.types import Floats

_MOST_BEADS = 24
_DEPTHS, _WIDTHS = 3, 7  # the PSF reaches so many FWHM along the axis, and across it
_MOST_REACH = 40  # voxels
_FEWEST = 2  # beads that must show a plane of the PSF, so that one bead's neighbour is not taken for it
_ASYMMETRIC = 4.0  # sigmas by which a voxel must differ from its ring to keep its own value


def _cut(volume: Floats, middle: NDArray[np.intp], reach: NDArray[np.intp]) -> Floats:
    """The box around a voxel, with NaN past the volume's ends."""
    low, high = middle - reach, middle + reach + 1
    outside = np.column_stack([np.maximum(-low, 0), np.maximum(high - volume.shape, 0)])
    return np.pad(volume[*map(slice, np.maximum(low, 0), high)], outside, constant_values=np.nan)


def _median(values: Floats, axis: int | None = None) -> Floats:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # where no bead shows a voxel
        return np.nanmedian(values, axis)


def passes_focus(volume: Floats) -> bool:
    """Whether the brightest place fades to both sides along the planes, and gradually, as one in a z-stack does."""
    light = smooth(np.nan_to_num(volume - _median(volume[:, ::4, ::4])))
    plane, row, column = np.unravel_index(light.argmax(), light.shape)
    line, half = light[:, row, column], light.max() / 2
    before, after = line[:plane], line[plane + 1 :]
    return bool(np.any(before < half) and np.any(after < half) and min(before[-1], after[0]) > half / 2)


def bead_stamps(volume: Floats, smoothed: Floats, peaks: NDArray[np.intp], widths: Floats) -> list[Floats]:
    """Each isolated bead that has its focus inside the stack, centred and scaled to a height of about 1.

    `peaks` are those of the `smoothed` volume, the brightest first, and `widths` their FWHM along each axis.
    """
    from scipy import ndimage

    reach = np.minimum(np.ceil(widths * (_DEPTHS, _WIDTHS, _WIDTHS)), np.subtract(volume.shape, 1))
    reach, near, stamps = np.minimum(reach, _MOST_REACH).astype(np.intp), np.ceil(1.5 * widths), list[Floats]()
    for peak in peaks[np.all((peaks > 1) & (peaks < np.subtract(volume.shape, 2)), axis=1)]:
        rivals = np.all(abs(peaks - peak) <= near, axis=1) & (smoothed[*peaks.T] > smoothed[*peak] / 5)
        if rivals.sum() > 1 or len(stamps) == _MOST_BEADS:
            continue
        # The top of a parabola through three voxels needs no more of the bead than its focus.
        before, after = (smoothed[*(peak + sign * np.eye(3, dtype=np.intp)).T] for sign in (-1, 1))
        offset = (after - before) / (2 * (2 * smoothed[*peak] - before - after) + 1e-30)
        stamp = _cut(volume, peak, reach)
        seen = tuple(slice(at.min(), at.max() + 1) for at in np.nonzero(np.isfinite(stamp)))
        stamp[seen] = ndimage.shift(stamp[seen], -offset, mode="nearest")
        stamps.append(stamp / smoothed[*peak])
    return stamps


def core_of(stamp: Floats) -> Floats:
    """The middle of a stamp, where its own bead outshines all others, with less noise."""
    reach = np.ceil(np.array(stamp.shape) // 2 / (_DEPTHS, _WIDTHS, _WIDTHS)).astype(np.intp)
    return smooth(_cut(stamp, np.array(stamp.shape) // 2, reach))


def median_bead(stamps: list[Floats]) -> Floats:
    """The median of the stamps. Where it sinks into the noise, it is the median around each ring of each plane.

    A widefield PSF has as much light in each plane as in the focus, so that faint haze is most of it.
    """
    shown = np.sum([np.isfinite(stamp).any(axis=(1, 2)) for stamp in stamps], axis=0) >= min(_FEWEST, len(stamps))
    psf = np.where(shown[:, None, None], _median(np.array(stamps), 0), np.nan)
    rings = np.rint(np.hypot(*np.meshgrid(*(np.arange(side) - side // 2 for side in psf.shape[1:]), indexing="ij")))
    rings = np.minimum(rings, last := min(psf.shape[1:]) // 2).astype(np.intp)
    profiles = np.transpose([_median(psf[:, rings == ring], 1) for ring in range(last + 1)])
    noise = 1.48 * _median(abs(psf - profiles[:, rings]))
    asymmetric = (abs(psf - profiles[:, rings]) > _ASYMMETRIC * noise) & (rings < last / 2)  # further out lie others
    psf = np.where(asymmetric, psf, profiles[:, rings])
    # Far from the bead in its own plane, there is only the background and the haze of the others.
    psf = np.where(rings < last, psf - _median(profiles[len(psf) // 2, last * 2 // 3 :]), 0)
    # A plane that no bead shows is taken from the other side of the focus.
    psf = np.nan_to_num(np.where(np.isnan(psf), psf[::-1], psf))
    # Clipping the noise would add light, so each plane keeps its sum, if that is more than noise gives.
    sums = psf.sum(axis=(1, 2), keepdims=True)
    sums *= sums > 2 * noise * psf[0].size ** 0.5
    floors = np.zeros_like(sums)
    for _ in range(8):  # Newton's method, for the level above which a plane has that sum
        above = np.maximum(psf - floors, 0)
        surplus = above.sum(axis=(1, 2), keepdims=True) - sums
        floors += surplus / np.maximum(np.count_nonzero(above, axis=(1, 2), keepdims=True), 1)
    return np.maximum(psf - floors, 0) * (sums > 0)
