"""Saturated pixels, and the light that a saturated star's wings imply for them."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize

from clearbayes.core.types import Floats

_WIDEST = 40  # saturated pixels across; a larger patch is no star
_WIDTH_ERROR = 0.07  # the standard deviation of the log of a star's width over the PSF's
_PROFILE_ERROR = 0.02  # and the relative error of the profile that is left
_PEDESTAL = 1e-2  # of the peak; a PSF's faintest values are too rough for a spline through their logs
_WORST_MISFIT = 8.0  # times those errors and the noise
_LEAST_KNOWN = 0.12  # of the pixels around a star; a mosaic's red has a quarter


def saturated_in(values: Floats, ceiling: float) -> NDArray[np.bool_] | None:
    """Values at the `ceiling`, or on the flat top of a source: one star has too few for a survey to find."""
    found = values >= min(ceiling, values.max())
    return found if (ceiling <= values.max() or np.count_nonzero(found) > 1) and not found.all() else None


def _star(values: Floats, errors: Floats, patch: NDArray[np.bool_], logs: Floats) -> Floats | None:
    """The PSF, as a spline of its `logs`, fitted in place, width and flux on a tilted ground; None if it fails."""
    rows, columns = np.indices(values.shape) - np.argwhere(patch).mean(axis=0)[:, None, None]
    centre, used, ground = np.array(logs.shape) // 2, np.isfinite(errors), float(values.min())

    def profile(down: float, across: float, log_width: float) -> Floats:
        scale = np.exp(-log_width)
        places = centre[0] + (rows - down) * scale, centre[1] + (columns - across) * scale
        return np.asarray(ndimage.map_coordinates(logs, places, mode="nearest", prefilter=False))

    def model(point: Floats) -> Floats:
        height, level, tilt_down, tilt_across = point[3:]
        return (
            np.exp(height) * (np.exp(profile(*point[:3])) - _PEDESTAL)
            + level
            + tilt_down * rows
            + tilt_across * columns
        )

    def misfits(point: Floats) -> Floats:
        return np.append(((model(point) - values) / errors)[used], point[2] / _WIDTH_ERROR)

    height = np.log(values[patch].min() - ground + 1e-30) - profile(0, 0, 0)[patch].min()
    bounds = np.array([2, 2, 4 * _WIDTH_ERROR, 10, np.inf, np.inf, np.inf])
    start = np.array([0, 0, 0, height, ground, 0, 0])
    fit = optimize.least_squares(misfits, start, bounds=(start - bounds, start + bounds), x_scale="jac", max_nfev=20)
    return model(fit.x) if np.sqrt(np.mean(fit.fun**2)) < _WORST_MISFIT else None


def with_stars_completed(values: Floats, deviations: Floats, saturated: NDArray[np.bool_], psf: Floats) -> Floats:
    """A plane whose saturated stars have the cores that their wings imply. `deviations` are inf where it has gaps."""
    labels, _ = ndimage.label(saturated)
    logs = ndimage.spline_filter(np.log(np.maximum(psf, 0) / psf.max() + _PEDESTAL), mode="nearest")
    completed, margin = values.copy(), int(np.sum(psf**2) ** -0.5) + 1
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        near = tuple(slice(max(side.start - margin, 0), side.stop + margin) for side in box)
        known = ~saturated[near] & np.isfinite(deviations[near])
        if max(saturated[box].shape) > _WIDEST or known.mean() < _LEAST_KNOWN:
            continue
        patch, unit, base = labels[near] == label, np.median(deviations[near][known]), values[near].min()
        heights = (values[near] - base).astype(np.float64) / unit
        errors = np.where(known, np.hypot(deviations[near] / unit, _PROFILE_ERROR * heights), np.inf)
        if (star := _star(heights, errors, patch, logs)) is not None:
            completed[near][patch] = np.maximum(star * unit + base, values[near])[patch]
    return completed
