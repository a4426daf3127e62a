"""Point spread functions: by name, measured from stars or beads, and checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.observation.beads import bead_stamps, core_of, median_bead

_FINE = 8  # samples per pixel for shapes with hard edges
_MOST_RADIUS = 200
_MOST_STARS = 60
_FEWEST_STARS = 4
_RIM = 0.9  # of a stamp's half width: beyond this lies the sky
_CLUTTERED = 3.0  # stamps whose sky is this many times rougher than the second best's would only add noise
_ALIKE = 0.97  # the correlation of a typical star with their median


def _gaussian(*sigmas: float) -> Floats:
    psf = np.ones(())
    for sigma in sigmas * 2 if len(sigmas) == 1 else sigmas:
        psf = np.multiply.outer(
            psf, np.exp(-0.5 * (np.arange(-(reach := int(4 * sigma + 0.5)), reach + 1) / sigma) ** 2)
        )
    return psf


def _covered(radius: float, inside: Callable[[Floats], Floats]) -> Floats:
    """The share of each pixel at which ``inside(column + 1j * row)`` holds."""
    side = 2 * int(radius + 0.5) + 1
    line = (np.arange(side * _FINE) + 0.5) / _FINE - side / 2
    return inside(np.add.outer(1j * line, line)).reshape(side, _FINE, side, _FINE).mean(axis=(1, 3))


def _disk(radius: float) -> Floats:
    return _covered(radius, lambda places: abs(places) <= max(radius, 0.1))


def _motion(length: float, degrees: float = 0.0) -> Floats:
    turn = np.exp(1j * np.radians(degrees))
    return _covered(
        length / 2 + 1,
        lambda places: (abs((places * turn).real) <= max(length / 2, 0.1)) & (abs((places * turn).imag) <= 0.5),
    )


_SHAPES: dict[str, tuple[Callable[..., Floats], int]] = {
    "gaussian": (_gaussian, 3),
    "disk": (_disk, 1),
    "motion": (_motion, 2),
}


def named_psf(text: str) -> Floats:
    """A PSF that sums to 1, from a shorthand in pixels.

    ``gaussian:SIGMA`` (or one sigma per axis, ``gaussian:3,1,1``), ``disk:RADIUS``, or
    ``motion:LENGTH,DEGREES``, anticlockwise from the horizontal.
    """
    name, _, numbers = text.lower().partition(":")
    try:
        (build, most), sizes = _SHAPES[name.strip()], [float(number) for number in numbers.split(",")]
        lengths = sizes[:1] if build is _motion else sizes
        usable = (
            len(sizes) <= most
            and np.isfinite(sizes).all()
            and all(0 < size <= _MOST_RADIUS / len(lengths) ** 2 for size in lengths)
        )
    except (KeyError, ValueError):
        usable = False
    if not usable:
        raise InputError(
            f"the PSF is {text!r}; write gaussian:1.5, disk:3, motion:9,30 or stars (sizes to {_MOST_RADIUS})."
        )
    return checked_psf(build(*sizes))


def checked_psf(psf: Any) -> Floats:
    """A PSF scaled to sum to 1, less any empty rim."""
    psf = np.asarray(psf)
    if psf.dtype.kind not in "biuf" or not psf.size or not 1 <= psf.ndim <= 3:
        raise InputError(
            f"the PSF has the type {psf.dtype} and the shape {psf.shape}; pass numbers on one to three axes."
        )
    psf = psf.astype(np.float64)
    if not np.isfinite(psf).all():
        raise InputError(f"the PSF has {np.sum(~np.isfinite(psf))} values that are not finite; replace them with 0.")
    if psf.sum() <= 1e-6 * abs(psf).sum():
        raise InputError(f"the PSF is empty: its values sum to {psf.sum():.3g}; pass the image of a point of light.")
    for axis, side in enumerate(psf.shape):
        lit = np.flatnonzero(np.moveaxis(abs(psf), axis, 0).reshape(side, -1).sum(axis=1) > 1e-7 * psf.sum())
        rim = min(lit[0], side - 1 - lit[-1])
        psf = psf.take(range(rim, side - rim), axis)
    return psf / psf.sum()


def _radii(shape: tuple[int, ...]) -> Floats:
    """Each pixel's distance from the middle of a plane, where the nearest border is at 1."""
    return np.hypot(*np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij"))


def _rim(stamp: Floats) -> Floats:
    return stamp[_radii(stamp.shape) > _RIM]


def _above_sky(stamp: Floats) -> Floats:
    """A picture's stamp less the plane that fits its rim best, since a star may lie on the slope of a galaxy."""
    if stamp.ndim != 2:
        return stamp
    terms = np.array([np.ones(stamp.shape), *np.indices(stamp.shape)])
    design, values = np.transpose(list(map(_rim, terms))), _rim(stamp)
    residuals = values - np.median(values)
    for _ in range(3):
        weights = 1 / np.hypot(1, residuals / (2 * np.median(abs(residuals)) or 1))
        plane = np.linalg.lstsq(design * weights[:, None], values * weights)[0]
        residuals = values - design @ plane
    return stamp - np.tensordot(plane, terms, 1)


def _stamps(image: Any) -> tuple[list[Floats], int]:
    """An image's bright, isolated, unsaturated points, each centred and scaled to unit flux; and its count of peaks."""
    from scipy import ndimage

    image = np.asarray(image, np.float64)
    image = np.nan_to_num(image - np.nanmedian(image))
    blurred = ndimage.gaussian_filter(
        ndimage.median_filter(image, footprint=ndimage.generate_binary_structure(image.ndim, 1)), 1
    )
    floor = 15 * np.median(abs(blurred)) + 1e-3 * blurred.max()
    peaks = np.argwhere((blurred == ndimage.maximum_filter(blurred, 5)) & (blurred > floor))
    peaks = peaks[np.argsort(-blurred[*peaks.T])][: 20 * _MOST_STARS]
    if np.count_nonzero(image == image.max()) > 2:
        peaks = peaks[ndimage.maximum_filter(image, 3)[*peaks.T] < 0.9 * image.max()]
    lines = [
        [np.moveaxis(blurred, axis, -1)[*np.delete(peak, axis)] > blurred[*peak] / 2 for axis in range(image.ndim)]
        for peak in peaks[:15]
    ]
    widths = [
        [np.sum((labels := ndimage.label(line)[0]) == labels[at]) for line, at in zip(profiles, peak, strict=True)]
        for profiles, peak in zip(lines, peaks, strict=False)
    ]
    if image.ndim == 3 and widths:
        return bead_stamps(image, blurred, peaks, np.median(widths, axis=0)), len(peaks)
    reach = (
        np.minimum(np.ceil(2 * np.median(widths, axis=0)).astype(int), (np.array(image.shape) - 1) * 2 // 5)
        if widths
        else 0
    )
    stamps: list[Floats] = []
    for peak in peaks:
        near = np.all(abs(peaks - peak) <= reach, axis=1) & (blurred[*peaks.T] > blurred[*peak] / 5)
        if len(stamps) < _MOST_STARS and near.sum() == 1 and np.all((peak >= reach) & (peak + reach < image.shape)):
            stamp = _above_sky(image[*map(slice, peak - reach, peak + reach + 1)])
            core = np.maximum(stamp - stamp.max() / 5, 0)
            centred = ndimage.shift(stamp, reach - np.array(ndimage.center_of_mass(core)), mode="nearest")
            stamps.append(centred / (abs(centred.sum()) or 1))
    return stamps, len(peaks)


def _median_of(stamps: list[Floats]) -> Floats:
    if stamps[0].ndim == 3:
        return checked_psf(median_bead(stamps))
    if stamps[0].ndim == 1:
        psf = np.median(stamps, axis=0)
        return checked_psf(np.maximum(psf - np.median(psf[..., [0, -1]]), 0))
    # The rims show how much noise, and how much of other objects, each stamp holds.
    clutter = np.array([_rim(stamp).std() for stamp in stamps])
    usable = clutter <= _CLUTTERED * np.sort(clutter)[min(1, len(stamps) - 1)]
    psf = np.median(np.array(stamps)[usable], axis=0)
    # Where the wings sink into that, only their mean around each ring is known. Clipping them would add light.
    rings = np.rint(_radii(psf.shape) * (min(psf.shape) // 2)).astype(int)
    profile = np.array([np.median(psf[rings == ring]) if ring in rings else 0 for ring in range(rings.max() + 1)])
    wings = np.minimum.accumulate(profile).clip(0)[rings]
    return checked_psf(np.where(abs(psf - wings) > 4 * _rim(psf).std(), np.maximum(psf, 0), wings))


def measure_psf(image: Any) -> Floats:
    """The median of an image's bright, isolated, unsaturated points, each centred and scaled to unit flux.

    `image` is a grey picture of stars, or a volume of beads.
    """
    if not (stamps := _stamps(image)[0]):
        raise InputError(
            "found no bright, isolated, unsaturated stars or beads; pass the PSF as an array, a file or gaussian:SIGMA."
        )
    return _median_of(stamps)


def psf_if_points(image: Any, fewest: int = 1) -> Floats | None:
    """As `measure_psf`, but None unless there are `fewest` spots and all have one shape, as points do."""
    stamps, peaks = _stamps(image)
    if len(stamps) < max(fewest, min(peaks, _FEWEST_STARS)):
        return None
    cores = np.array([core_of(stamp) if stamp.ndim == 3 else stamp for stamp in stamps[: 3 * _FEWEST_STARS]])
    shapes = np.array([(core - np.nanmedian(core[..., [0, -1]]))[np.isfinite(cores).all(axis=0)] for core in cores])
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    typical = np.median(shapes, axis=0)
    return _median_of(stamps) if np.median(shapes @ typical) > _ALIKE * np.linalg.norm(typical) else None
