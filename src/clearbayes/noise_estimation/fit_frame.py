"""How the noise depends on the place in the frame: smooth shading, and row and column banding."""

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.noise.banding import robust_variance, row_steps
from clearbayes.noise.shading import shading_at
from clearbayes.noise_estimation.fit_colour import Colour
from clearbayes.noise_estimation.fit_level import CONSTANT_COST
from clearbayes.noise_estimation.floor import fit_floor
from clearbayes.noise_estimation.points import Points, student_cost

_GRID = 9
_MOST_REGIONS = 6
_BLOCKS_PER_REGION = 40
_DEGREES = 1, 2, 3, 4
_SHADING_COST = 20.0  # a picture's own grain differs from place to place too
_LEAST_LINES = 48
_MOST_LINES = 512


def _terms(rows: Floats, columns: Floats, degree: int) -> Floats:
    """The monomials of places from 0 to 1, up to a total degree, on a last axis."""
    powers = [(down, across) for down in range(degree + 1) for across in range(degree + 1 - down)]
    return np.stack([(2 * rows - 1) ** down * (2 * columns - 1) ** across for down, across in powers], -1)


def _regress(points: Points, terms: Floats, logs: Floats) -> tuple[float, Floats]:
    """The penalised cost and the coefficients of a robust linear fit to these log variances."""
    weights = points.errors**-2
    for _ in range(5):
        coefficients = np.linalg.solve(
            terms.T * weights @ terms + 0.3 * np.eye(terms.shape[1]), terms.T * weights @ logs
        )
        gaps = logs - terms @ coefficients
        weights = 1 / (points.errors**2 + gaps**2 / 4)
    return float(student_cost(gaps / points.errors)) + CONSTANT_COST * terms.shape[1], coefficients


def fit_shading(colour: Colour, spans: Floats) -> Floats | None:
    """A grid of multiples of the noise's sigma, if a smooth map explains it better than the intensity alone.

    Regions of the frame, each split into its darker and brighter half, are measured. Polynomials in the place, with
    and without the dependence on the intensity, compete with that dependence alone.
    """
    if colour.points is None:
        return None
    blocks = colour.white_blocks()
    if (side := min(int((len(blocks) / _BLOCKS_PER_REGION) ** 0.5), _MOST_REGIONS)) < 2:
        return None
    starts, stops = spans[blocks.places[0]].T
    places = starts + (stops - starts) * np.array(blocks.places[1:]) / np.reshape(colour.planes.shape[1:], (2, 1))
    regions = np.unique(np.minimum(places * side, side - 1).astype(int).T @ [side, 1], return_inverse=True)[1]
    brighter = blocks.means > (np.bincount(regions, blocks.means) / np.bincount(regions))[regions]
    groups = np.unique(2 * regions + brighter, return_inverse=True)[1]
    floor = fit_floor(blocks, groups, steps=5)
    points, weights = Points.of(blocks, groups, floor, np.zeros(len(blocks))), floor.clearness + 1e-9
    rows, columns = (np.bincount(groups, weights * place) / np.bincount(groups, weights) for place in places)
    logs = np.log(points.powers)
    by_level = colour.points.levels, np.log(colour.points.powers)
    beyond_law = logs - np.interp(points.levels, *by_level)
    logs, beyond_law = logs - np.median(logs), beyond_law - np.median(beyond_law)
    plain = min(_regress(points, _terms(rows, columns, 0), target)[0] for target in (logs, beyond_law))
    fits = [
        (*_regress(points, _terms(rows, columns, degree), target), degree)
        for target in (logs, beyond_law)
        for degree in _DEGREES[: side - 1]
    ]
    cost, coefficients, degree = min(fits, key=lambda fit: fit[0])
    # Where even the best map leaves more than the errors allow, they were too small, and its gain counts for less.
    if (plain - cost) / max(cost / len(logs), 1) < _SHADING_COST + len(logs):
        return None
    measured = _terms(rows, columns, degree) @ coefficients
    margin = np.ptp(measured) / side
    down, across = np.indices((_GRID, _GRID)) / (_GRID - 1)
    grid = _terms(down, across, degree) @ coefficients
    return np.exp((np.clip(grid, measured.min() - margin, measured.max() + margin / 2) - np.median(measured)) / 2)


def shading_of_windows(grid: Floats, spans: Floats, shape: tuple[int, ...]) -> Floats:
    """The shading in each of a survey's windows, whose (rows, columns) are `shape`."""
    steps = [(np.arange(side) + 0.5) / side for side in shape]
    return np.array(
        [
            shading_at(grid, *(start + (stop - start) * at for (start, stop), at in zip(span, steps, strict=True)))
            for span in spans
        ]
    )


def _row_banding(planes: Floats) -> float:
    """The standard deviation of row offsets, or 0.

    An offset shows alike in the left and right halves of its row, and is independent of the next row's. So second
    differences down the rows agree between the halves, and are correlated by -2/3 with their neighbours. A scene's
    own horizontal lines are rare, or smooth, or stronger than the noise of a pixel. Lines of print are
    rougher than the paper between them, whereas an offset leaves its row as rough as it was.
    """
    planes = planes[: max(_MOST_LINES // planes.shape[1], 1), :_MOST_LINES, :: max(planes.shape[2] // 256, 1)]
    if min(planes.shape[1:]) < _LEAST_LINES:
        return 0.0
    left, right = np.diff(row_steps(planes), axis=-1)
    shared, error = robust_variance(bends := (left + right) / 2), robust_variance(left - right) / 4
    if shared <= error * (2 + 30 / bends.size**0.5):
        return 0.0
    roughness = np.diff(abs(np.diff(planes, axis=-1)).mean(axis=-1), 2, axis=-1)
    pairs = np.nan_to_num([bends.ravel(), roughness.ravel()])
    if abs(pairs[0] @ pairs[1]) > (0.1 + 3 / bends.size**0.5) * np.prod(np.linalg.norm(pairs, axis=1)):
        return 0.0
    neighbours = robust_variance(bends[:, 1:] + bends[:, :-1]) / (2 * shared) - 1
    pixel = robust_variance(np.diff(planes, 2, axis=-1)[:, ::4]) / 6
    variance = (shared - error) / 6
    return variance**0.5 if abs(neighbours + 2 / 3) < 0.05 + 1.5 / bends.size**0.5 and variance < 2 * pixel else 0.0


def fit_banding(planes: Floats) -> tuple[float, float]:
    """The standard deviations of the offsets that whole rows, and whole columns, share."""
    return _row_banding(planes), _row_banding(planes.swapaxes(1, 2))
