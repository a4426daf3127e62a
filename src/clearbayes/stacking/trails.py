"""Trails of satellites and aircraft, found as lines in what one frame has and the others lack.

A trail may be too faint for any of its pixels to be rejected, and still show in the stack.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from clearbayes.core.filters import fill_missing, median, regional_mean, smooth
from clearbayes.core.thinning import middle_value
from clearbayes.core.types import Floats
from clearbayes.kernels.placing import vote_lines
from clearbayes.stacking.boxes import Box

_BRIGHT = 2.0  # sigmas, from which a cell votes
_FALSE_ALARMS = 1e-3  # for each frame
_LEAST_VOTES, _MOST_TRAILS = 8, 8
_ON_TRAIL = 0.5  # the share of its cells that vote for a faint trail
_BORDER = 2  # cells
_FADING = 5.0  # cells beyond a trail's last vote


@dataclass(frozen=True)
class Trail:
    """A band around a line through `start`, along the unit `direction`, between two `ends` measured from there."""

    start: complex
    direction: complex
    ends: tuple[float, float]
    half_width: float

    def covers(self, box: Box) -> NDArray[np.bool_] | None:
        """Its pixels in a box; None if it passes far away."""
        size = complex(len(box[1]), len(box[0])) / 2
        middle = (complex(box[1].start, box[0].start) + size - self.start) / self.direction
        if abs(middle.imag) > abs(size) + self.half_width + 1:
            return None
        rows, columns = np.ogrid[box[0].start : box[0].stop, box[1].start : box[1].stop]
        places = (1j * rows - self.start) / self.direction + columns / self.direction
        return (abs(places.imag) <= self.half_width) & (self.ends[0] <= places.real) & (places.real <= self.ends[1])


def _scores(cells: Floats, usual: Floats) -> Floats | None:
    """A frame's cells less the usual ones, in sigmas. Seeing changes the cells of stars, so those count less."""
    differences = cells - usual
    if (known := np.isfinite(differences)).sum() < 64 or min(cells.shape) <= 2 * _BORDER:
        return None
    if not (sigma := 1.48 * middle_value(abs(differences[known]))):
        return None
    usual = fill_missing(usual, np.isfinite(usual))
    contrast = np.maximum(abs(usual - median(usual)) / sigma - 2, 0)
    scores = np.where(known, differences / sigma, 0) / np.sqrt(1 + 4 * smooth(contrast**2))
    scores -= regional_mean(scores.clip(-2, 2), 3)
    # A sensor's outermost lines are often dark, and a frame that sees past the others' would seem to have a trail.
    return np.pad(scores[_BORDER:-_BORDER, _BORDER:-_BORDER], _BORDER).astype(np.float32)


def _best_line(points: Floats, radius: int, least: float) -> tuple[complex, float] | None:
    """The normal and the distance from the origin of the line with the most surprising number of points."""
    normals = np.exp(1j * np.linspace(0, np.pi, 3 * radius, endpoint=False))
    votes = np.zeros((len(normals), 2 * radius + 3), np.int32)
    vote_lines(
        points.imag.astype(np.float32),
        points.real.astype(np.float32),
        np.c_[normals.imag, normals.real].astype(np.float32),
        votes,
    )
    pairs = votes[:, 1:] + votes[:, :-1]  # a line may fall between two distances
    usual = ndimage.uniform_filter1d(pairs.mean(axis=0), 9) + 0.5
    angles, distances = np.nonzero(pairs >= np.maximum(usual + 3 * np.sqrt(usual), _LEAST_VOTES))
    if not len(angles):
        return None
    near = pairs[angles[:, None], (distances[:, None] + np.r_[-9:-3, 4:10]).clip(0, pairs.shape[1] - 1)]
    counts, expected = pairs[angles, distances], np.maximum(np.median(near, axis=1), usual[distances])
    surprise = counts * np.log(counts / expected) - counts + expected  # Chernoff's bound on Poisson's tail
    best = surprise.argmax()
    return (complex(normals[angles[best]]), distances[best] - radius - 0.5) if surprise[best] > least else None


def _extent(along: Floats, density: float) -> tuple[float, float]:
    """The stretch of a line whose votes, at these sorted places, are likeliest to come from a trail."""
    gain, loss = np.log(_ON_TRAIL / min(density, _ON_TRAIL / 2)), _ON_TRAIL - min(density, _ON_TRAIL / 2)
    heights = gain * np.arange(len(along)) - loss * along
    last = int(np.argmax(heights - np.minimum.accumulate(heights)))
    return float(along[np.argmin(heights[: last + 1])]), float(along[last])


def find_trails(cells: Floats, usual: Floats, box: Box, cell: int) -> list[Trail]:
    """The trails in a frame's overview, which covers `box` of the cells; `usual` is the median of all frames there."""
    if (scores := _scores(cells, usual)) is None:
        return []
    centre, found = complex(*np.array(scores.shape[::-1]) // 2), list[Trail]()
    radius, (rows, columns) = int(abs(centre)) + 2, np.nonzero(scores > _BRIGHT)
    points, weights = columns + 1j * rows - centre, np.minimum(scores[rows, columns], 10)
    density, least = 2 * len(points) / np.isfinite(cells + usual).sum(), np.log(3 * radius**2 / _FALSE_ALARMS)
    while len(found) < _MOST_TRAILS and len(points) >= _LEAST_VOTES and (line := _best_line(points, radius, least)):
        direction, start = line[0] / 1j, line[0] * line[1]
        for _ in range(2):
            places = (points - start) / direction
            near = abs(places.imag) < 1.3
            ends = _extent(np.sort(places.real[near]), density)
            if (
                np.count_nonzero(on := near & (ends[0] <= places.real) & (places.real <= ends[1])) > 2
                and ends[1] > ends[0] + 2
            ):
                slope, offset = np.polyfit(places.real[on], places.imag[on], 1, w=weights[on] ** 0.5)
                start, direction = start + 1j * offset * direction, direction * np.exp(1j * np.arctan(slope))
        along, reach = start + centre + direction * np.arange(ends[0], ends[1] + 1), 1
        for step in range(2, 12):  # a bright trail has wings
            beside = np.add.outer([1j * step * direction, -1j * step * direction], along)
            if (
                ndimage.map_coordinates(scores, [beside.imag, beside.real], order=0).clip(-4, 4).sum(axis=1).max()
                < 3.5 * len(along) ** 0.5
            ):
                break
            reach = step
        ends = (-np.inf, np.inf) if ends[1] - ends[0] > radius else (ends[0] - _FADING, ends[1] + _FADING)
        corner = complex(box[1].start, box[0].start) + centre + 0.5 + 0.5j
        found.append(
            Trail(
                (start + corner) * cell - 0.5 - 0.5j, direction, (ends[0] * cell, ends[1] * cell), (reach + 0.25) * cell
            )
        )
        places = (points - start) / direction
        rest = ~near & ((abs(places.imag) > reach + 1) | (places.real < ends[0]) | (places.real > ends[1]))
        points, weights = points[rest], weights[rest]
    return found
