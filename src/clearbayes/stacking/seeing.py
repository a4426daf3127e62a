"""Each frame's own blur, as a small filter of the median of all frames (after Alard and Lupton, 1998).

A frame is expected to hold ``median + sum(coefficients * blur_basis(median))``. Each basis image sums to 0, so
flux is conserved. Without it, the core of a star in a sharp frame would be rejected as an outlier.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from clearbayes.core.filters import fill_missing, smooth
from clearbayes.core.thinning import scattered
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.noise.averages import central_mean
from clearbayes.stacking.boxes import Box, grown, inside
from clearbayes.stacking.variances import PlaneNoise

REACH = 9
"""The radius of the basis filters, in pixels."""
_VARIANCES = np.array([0.5, 1.0, 2.5])  # that each of three blurs adds
_CLEAR = 2.5  # the structure, in sigmas of the median, from which the basis images are not noise
_MOST_PIXELS = 5000
_MISFITS = np.append(0, np.geomspace(0.01, 2, 24))
_FAR = 0.07  # of the pixels may lie beyond 2.2 sigmas; noise alone puts 0.03 there
_NEGLIGIBLE = 0.05  # of the squared differences


def median_frame(views: Floats, kept: float = 0.0) -> tuple[Floats, Floats]:
    """The median, or a trimmed mean, of (frames, rows, columns), and the number of values in it."""
    centres, counts = central_mean(views.reshape(len(views), -1), kept)
    return centres.reshape(views.shape[1:]), counts.reshape(views.shape[1:])


def blur_basis(centre: Floats, unit: float, noise: float) -> tuple[Floats, Floats]:
    """A plane's seven basis images in this `unit`, and its structure: how much a blur could change each pixel.

    They are three differences of blurs, two slopes and two elongations. All fade where `noise` explains them.
    """
    plane = fill_missing(centre, np.isfinite(centre))
    plane = ((plane - plane[0, 0]) * (1 / unit)).astype(np.float32, copy=False)
    basis_images, blurs = np.zeros((7, *plane.shape), np.float32), [plane]
    for shape, variance in zip(basis_images, _VARIANCES, strict=False):
        blurred = blurs[-1]
        for _ in range(round(2 * variance)):
            blurred = smooth(blurred)
        np.subtract(blurred, blurs[-1], out=shape)
        blurs.append(blurred)
    soft, (across, down, stretch, shear) = blurs[1], basis_images[3:, 1:-1, 1:-1]
    np.subtract(soft[1:-1, 2:], soft[1:-1, :-2], out=across)
    np.subtract(soft[2:, 1:-1], soft[:-2, 1:-1], out=down)
    stretch[:] = soft[1:-1, 2:] + soft[1:-1, :-2] - soft[2:, 1:-1] - soft[:-2, 1:-1]
    shear[:] = soft[2:, 2:] + soft[:-2, :-2] - soft[2:, :-2] - soft[:-2, 2:]
    total = smooth(
        abs(basis_images[0])
        + abs(basis_images[1])
        + abs(basis_images[2])
        + 0.5 * (abs(basis_images[3]) + abs(basis_images[4]))
    )
    structure = np.maximum(total - np.float32(_CLEAR * noise), 0)
    basis_images *= np.minimum(structure * np.float32(1 / max(noise, 1e-6)), 1)
    return basis_images, structure


@dataclass(frozen=True, eq=False)
class Seeing:
    """By frame: the `coefficients` of the basis, and the `misfits`, the share of the structure that they leave.

    `sharpness` is the mean square of the change, in units of the noise, that a blur of variance 1 would make.
    """

    coefficients: Floats
    misfits: Floats
    sharpness: float

    @property
    def blurs(self) -> Floats:
        """The variance, in pixels squared, by which each frame is softer than the median."""
        return self.coefficients[:, :3] @ _VARIANCES


def median_noise(count: float) -> float:
    """The standard deviation of the median of so many values of variance 1."""
    return (1.57 / max(count, 1.57)) ** 0.5


def _sample(noise: PlaneNoise, box: Box, most: int) -> tuple[Floats, Floats, Floats, Floats, float]:
    """For the structured pixels of a box: their differences from the median, variances, basis and structure."""
    views, outer = noise.views, grown(box, REACH)
    slots = views.covering(outer) or [0]
    values = views.read(outer, slots)
    centre, counts = median_frame(values)
    basis_images, structure = blur_basis(centre, noise.unit, median_noise(len(slots)))
    usable = np.zeros(centre.shape, bool)
    usable[inside(box, outer)] = ((structure > 0) & (counts > 1))[inside(box, outer)]
    found = np.flatnonzero(usable)
    chosen = np.divmod(found[scattered(len(found), min(len(found), most))] if len(found) else found, centre.shape[1])
    differences, variances = np.full((2, len(views.frames), len(chosen[0])), np.nan, np.float32)
    differences[slots] = (values[:, *chosen] - centre[chosen]) / noise.unit
    variances[slots] = (noise.frame_deviation(np.array(slots)[:, None], centre[chosen]) / noise.unit) ** 2 + 1e-6
    return (
        differences,
        variances,
        basis_images[:, *chosen],
        structure[chosen],
        float(np.mean(basis_images[1][inside(box, outer)] ** 2)),
    )


def _misfit_meter(variances: Floats, structure: Floats) -> Callable[[Floats], float]:
    """A function from these pixels' residuals to their misfit.

    That is the least share of the structure which, as further noise, leaves few of the most structured pixels far out.
    """
    order = np.argsort(-structure)[: max(len(structure) // 2, 1)]
    cores, noise, sizes = max(len(order) // 12, 60), 2.2**2 * variances[order], (2.2 * structure[order]) ** 2

    def misfit(residuals: Floats) -> float:
        squares = residuals[order] ** 2
        if max((far := squares > noise).mean(), far[:cores].mean()) <= _FAR:
            return 0.0
        far = (squares - noise) / sizes > _MISFITS[:, None] ** 2
        shares = np.maximum(far.mean(axis=1), far[:, :cores].mean(axis=1))
        return float(_MISFITS[min(int(np.count_nonzero(shares > _FAR)), len(_MISFITS) - 1)])

    return misfit


def fit_seeing(noise: PlaneNoise, boxes: Sequence[Box], least_misfit: float = 0.0) -> Seeing | None:
    """Fit each frame on the structured pixels of these boxes; None if all frames have one blur."""
    parts = thread_map(lambda box: _sample(noise, box, _MOST_PIXELS // len(boxes)), boxes)
    differences, variances, basis_images, structure = (
        np.concatenate([part[at] for part in parts], axis=-1) for at in range(4)
    )

    def fit(slot: int) -> tuple[Floats, float, float]:
        known = np.isfinite(differences[slot])
        difference, variance, design, size = (
            part.compress(known, -1).astype(np.float64)
            for part in (differences[slot], variances[slot], basis_images, structure)
        )
        if len(difference) < 4 * len(design):
            return np.zeros(len(design)), np.nan, 0.0
        misfit_of = _misfit_meter(variance, size)
        residuals, misfit = difference, misfit_of(difference)
        for _ in range(3):
            spread = variance + (max(misfit, 0.02) * size) ** 2
            weighted = design / (spread + residuals**2 / 6)
            solution = np.linalg.solve(weighted @ design.T + 0.1 * np.eye(len(design)), weighted @ difference)
            misfit = misfit_of(residuals := difference - solution @ design)
            before, after = (np.minimum(part**2 / spread, 9).sum() for part in (difference, residuals))
            explained = (before - after - 2 * len(design)) / before if before else 0.0
            if explained < _NEGLIGIBLE / 4 and not misfit:  # this frame has the median's blur
                break
        return solution, misfit, explained

    coefficients, misfits, explained = map(np.array, zip(*thread_map(fit, range(len(differences))), strict=True))
    if explained.max() < _NEGLIGIBLE and not np.any(misfits > 0) and not least_misfit:
        return None
    misfits = np.where(np.isnan(misfits), max(2 * np.nan_to_num(misfits).max(), 0.3), np.maximum(misfits, least_misfit))
    coefficients[explained < _NEGLIGIBLE / 2] = 0
    return Seeing(
        coefficients.astype(np.float32), misfits.astype(np.float32), float(np.mean([part[4] for part in parts]))
    )


def lucky_weights(seeing: Seeing, variances: Floats) -> Floats:
    """Factors for the frames' weights that trade noise against blur, for frames of these `variances`.

    They minimise ``sum(w**2 * variances) + sharpness * sum(w * extra_blur)**2`` with ``sum(w) = 1``, and so fall
    linearly with the blur. The sharpest few frames count alike, since their order is mostly chance.
    """
    extra = np.maximum(seeing.blurs - np.quantile(seeing.blurs, 0.15), 0)
    if not extra.any():
        return np.ones(len(extra))
    factors = np.maximum(1 - np.outer(np.append(0, np.geomspace(0.05, 20, 40)), extra / extra.max()), 1e-3)
    weights = factors / variances
    weights /= weights.sum(axis=1, keepdims=True)
    errors = weights**2 @ variances + seeing.sharpness * (weights @ extra) ** 2
    return factors[np.argmax(errors < 1.03 * errors.min())]
