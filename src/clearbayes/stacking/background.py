"""Matching each frame's exposure and smooth background to the first one's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval2d, polyvander

from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.thinning import middle_value, scattered
from clearbayes.core.types import Floats
from clearbayes.registration.photometry import gain_of
from clearbayes.stacking.boxes import Box, inside, sides
from clearbayes.stacking.storage import Layer

_MOST_CELLS = 3000
_EVIDENCE = 25.0  # the squared error, in variances, that a higher degree must explain: five standard errors
_CUT = 4.7  # sigmas, at which Tukey's weight ends
_MOST_DEGREE, _MOSTLY_SHARED = 3, 0.6  # a curve that was fitted on a small overlap would run wild beyond it


@dataclass(frozen=True, eq=False)
class Background:
    """A polynomial in the rows and columns of the grid, both scaled to run from -1 to 1 over `box`."""

    coefficients: Floats
    box: Box

    @property
    def level(self) -> float:
        """Its value in the middle."""
        return float(self.coefficients[0, 0])

    def _scaled(self, rows: Any, columns: Any) -> list[Floats]:
        pairs = zip((rows, columns), self.box, strict=True)
        return [(2 * np.asarray(given) - lines.start - lines.stop + 1) / len(lines) for given, lines in pairs]

    def at(self, rows: Floats, columns: Floats) -> Floats:
        """Its value at each of these pixels."""
        if self.coefficients.size == 1:
            return np.full(np.shape(rows), self.level)
        down, across = self._scaled(rows, columns)
        return polyval2d(down, across, self.coefficients)

    def over(self, box: Box, dtype: Any) -> Any:
        """Its values in a box; a number if it is constant."""
        if self.coefficients.size == 1:
            return self.level
        lines = self._scaled(*(np.arange(part.start, part.stop) for part in box))
        down, across = (polyvander(part, len(self.coefficients) - 1) for part in lines)
        return (down @ self.coefficients).astype(dtype) @ across.T.astype(dtype)


NO_BACKGROUND = Background(np.zeros((1, 1)), (range(1), range(1)))


def _fit(differences: Floats, rows: Floats, columns: Floats, box: Box, most_degree: int) -> Background:
    """The robust polynomial of the lowest degree that these differences call for."""
    powers = [(i, degree - i) for degree in range(most_degree + 1) for i in range(degree + 1)]
    down, across = (
        polyvander(part, most_degree).T for part in Background(np.zeros((1, 1)), box)._scaled(rows, columns)
    )
    terms = np.array([down[i] * across[j] for i, j in powers])
    best, best_residuals, residuals = NO_BACKGROUND, differences, differences - middle_value(differences)
    least_sigma = 1e-7 * abs(differences).mean() + 1e-300
    for degree in range(most_degree + 1):
        design = terms[: (count := (degree + 1) * (degree + 2) // 2)]
        if len(differences) < 16 * count:
            break
        for _ in range(2):  # each degree starts from the residuals of the last
            sigma = 1.48 * middle_value(abs(residuals)) + least_sigma
            weights = np.square(1 - np.square(np.minimum(abs(residuals) / (_CUT * sigma), 1)))
            weighted = design * weights
            system = weighted @ design.T
            solution = np.linalg.solve(
                system + 1e-9 * system[0, 0] * np.diag(np.arange(count) > 0), weighted @ differences
            )
            residuals = differences - solution @ design
        before, after = (np.square(np.minimum(abs(part) / sigma, 3)).sum() for part in (best_residuals, residuals))
        # Where the noise differs between cells, chance explains more than its median suggests.
        if before - after > (_EVIDENCE + 3 * (count - 1)) * max(after / len(differences), 1) ** 2:
            coefficients = np.zeros((degree + 1, degree + 1))
            coefficients[*np.transpose(powers[:count])] = solution
            best, best_residuals = Background(coefficients, box), residuals
        if not degree:  # most frames need no more, which one step with all terms shows
            pulls = terms @ (weights * residuals / sigma)
            if pulls @ np.linalg.lstsq(terms * weights @ terms.T, pulls)[0] < _EVIDENCE / 2:
                break
    return best


def high_passed(cells: Floats) -> Floats:
    """An overview less its local mean; NaN where it was."""
    return cells - regional_mean(fill_missing(cells, np.isfinite(cells)), 2)


def match_levels(
    overviews: Sequence[Layer], plane: int, grid: Box, cell: int, gains: Floats | None, *, by_detail: bool
) -> tuple[Floats, list[Background]]:
    """Each frame's gain, unless those are given, and background: it holds ``gain * first + background``.

    Each is compared with the mosaic of those before it. `by_detail` keeps gradients of the sky out of the gain.
    """
    mosaic = np.full(sides(grid), np.nan)
    found, backgrounds = np.ones(len(overviews)) if gains is None else gains, []
    for slot, layer in enumerate(overviews):
        cells, known = layer.read(plane, layer.box).astype(np.float64), mosaic[inside(layer.box, grid)]
        shared, background = np.flatnonzero(np.isfinite(cells + known)), NO_BACKGROUND
        if shared.size:
            chosen = np.divmod(shared[scattered(shared.size, min(shared.size, _MOST_CELLS))], cells.shape[1])
            if gains is None:
                found[slot] = gain_of(*((high_passed(part) if by_detail else part)[chosen] for part in (known, cells)))
            rows, columns = (range(lines.start * cell, lines.stop * cell) for lines in layer.box)
            down, across = (
                lines.start + (at + 0.5) * cell - 0.5 for at, lines in zip(chosen, (rows, columns), strict=True)
            )
            degree = _MOST_DEGREE if shared.size > _MOSTLY_SHARED * np.isfinite(cells).sum() else 1
            background = _fit((cells - found[slot] * known)[chosen], down, across, (rows, columns), degree)
        backgrounds.append(background)
        np.copyto(known, matched_overview(layer, plane, cell, found[slot], background), where=np.isnan(known))
    return found, backgrounds


def matched_overview(
    layer: Layer, plane: int, cell: int, gain: float, background: Background, box: Box | None = None
) -> Floats:
    """A frame's overview, or a box of it, in the first frame's units."""
    box = box or layer.box
    if background.coefficients.size == 1:
        return (layer.read(plane, box) - background.level) / gain
    rows, columns = (range(lines.start // cell, lines.stop // cell) for lines in background.box)
    return (layer.read(plane, box) - Background(background.coefficients, (rows, columns)).over(box, layer.dtype)) / gain
