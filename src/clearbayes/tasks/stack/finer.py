"""Many frames onto a finer grid: each frame's pixels are means over patches of the fine image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np

from clearbayes.core.filters import neighbours, regional_mean
from clearbayes.core.layout import Index
from clearbayes.core.survey import Survey
from clearbayes.core.thinning import thinned
from clearbayes.core.threads import thread_map
from clearbayes.core.tiling import Tile, cut
from clearbayes.core.types import Floats
from clearbayes.estimators.error_maps import simulated_error, unresolved_detail
from clearbayes.estimators.plug_and_play import Schedule
from clearbayes.noise import Gaussian
from clearbayes.registration.interpolation import Interpolator, enlarge
from clearbayes.registration.motion import Motion
from clearbayes.tasks.inverse import Footing
from clearbayes.tasks.stack.combining import PlaneRule
from clearbayes.tasks.stack.holding import Reader
from clearbayes.tasks.stack.splines import SplineData

SCHEDULE = Schedule(rounds=12, first=0.3, last=0.9, least=0.04, trust=0.27, momentum=0.5, closing=12.0)
_TILE_SAMPLES, _HALO = 1_200_000, 32  # on the fine grid
_AT_ONCE = 2  # tiles, and frames in each
_NOISE_SHARE = 0.7  # of the simulated error, since the weights also allow for faults that are not noise
_OUTLIER = 5.0
_DRIFT = 2.0  # where a frame is lighter or darker than the others, its differences would pass for detail
_MISPLACED = 0.15  # pixels: how wrong real shifts and pixel shapes may be, which matters on edges


def _box(planes: range, lines: Index) -> Index:
    return slice(planes.start, planes.stop), *lines


def _steepness(plane: Floats) -> Floats:
    """The largest step to a side neighbour."""
    return np.max(abs(plane - [*neighbours(plane, -1), *neighbours(plane, -2)]), axis=0)


@dataclass(frozen=True, eq=False)
class FinerGrid:
    """Super-resolution of the frames, as they were taken, behind `coarse`, their ordinary stack as planes."""

    read: Reader
    motions: Sequence[Motion]
    rules: Sequence[PlaneRule]
    coarse: Floats
    factor: int
    blur: float

    @cached_property
    def _least_noises(self) -> list[float]:
        return [5e-3 * float(thinned(plane, 2**16).std()) or 1.0 for plane in self.coarse]

    def _gather(self, planes: range, tile: Tile, levels: Floats, unit: float) -> SplineData:
        """What all frames say of these planes, less their `levels`, in a tile of the coarse grid."""
        shape, factor, coarse = self.coarse.shape[1:], self.factor, self.coarse[_box(planes, tile.outer)]
        rows, columns = (range(part.start, part.stop) for part in tile.outer)
        guides = [
            (Interpolator(own - level), Interpolator(_steepness(own)))
            for own, level in zip(coarse, levels, strict=True)
        ]
        # What the splines lack of a pixel's width, and the lens's blur.
        variance = (factor**2 - 4) / 12 + (self.blur * factor) ** 2
        data = SplineData.empty((len(planes), len(rows) * factor, len(columns) * factor), variance, unit)

        def samples(slot: int) -> list[tuple[Floats, Floats, Floats]]:
            own_rows, own_columns, places = self.motions[slot].seeing(rows, columns, shape)
            places, found = places - complex(columns.start, rows.start), []
            run = slice(own_rows.start * shape[1], own_rows.stop * shape[1])
            for plane, level, (expected, steepness) in zip(planes, levels, guides, strict=True):
                if not places.size:
                    break
                rule, near, steep = self.rules[plane], expected(places), abs(steepness(places))
                seen = self.read(plane, run, range(slot, slot + 1)).reshape(-1, shape[1])
                seen = (seen[:, own_columns.start : own_columns.stop] - rule.offsets[slot]) / rule.gains[slot] - level
                deviation = np.maximum(rule.deviation(np.nan_to_num(near) + level), self._least_noises[plane])
                deviation *= rule.variances[slot] ** 0.5
                # Aliasing is what carries the detail, so only what exceeds the local slope is an outlier.
                usable = abs(seen - near) < _OUTLIER * deviation + 1.5 * steep
                drift = regional_mean(np.nan_to_num(seen - near, posinf=0, neginf=0), 1)
                precisions = 1 / (deviation**2 + (_MISPLACED * steep) ** 2 + (_DRIFT * drift) ** 2)[usable]
                found.append(((places[usable] + 0.5 + 0.5j) * factor - 0.5 - 0.5j, seen[usable], precisions))
            return found

        for first in range(0, len(self.motions), _AT_ONCE):  # added in order, so that sums do not depend on threads
            for found in thread_map(samples, range(len(self.motions))[first : first + _AT_ONCE]):
                thread_map(lambda entry: data.add(entry[0], *entry[1]), enumerate(found))
        return data

    def _solve(self, footing: Footing, planes: range, outputs: Sequence[Floats], tile: Tile) -> None:
        """Write one tile of these planes' fine image, and of its error map if `outputs` has room for that."""
        zooms, colours = (self.factor, self.factor), len(footing.laws)
        start = np.array([enlarge(plane, zooms) for plane in self.coarse[_box(planes, tile.outer)]])
        start = start.reshape(colours, -1, *start.shape[1:])
        level = start.mean(axis=(1, 2, 3), keepdims=True)
        data = self._gather(planes, tile, level.repeat(start.shape[1]), float(np.mean(footing.sigmas)) or 1.0)
        solve = partial(footing.solve, start=(start - level).astype(np.float32), schedule=SCHEDULE)
        results = [(found := solve(data)) + level]
        if footing.uncertainty:
            # m frames hold at most as many samples as a grid sqrt(m) times finer.
            resolution = self.factor * max(len(self.motions) ** -0.5, 0.72 * (1 + self.blur))
            by_noise = simulated_error(found, lambda clean, rng: solve(data.observing(clean, rng)))
            results.append(np.hypot(_NOISE_SHARE * by_noise, unresolved_detail(found, resolution)))
        fine = tile.zoomed(zooms)
        for output, result in zip(outputs, results, strict=True):
            output[_box(planes, fine.core)] = result.reshape(data.targets.shape)[:, *fine.inner]

    def restore(self, units: int, colours: int, effort: int, uncertainty: bool) -> tuple[Floats, Floats | None, bool]:
        """The fine planes of so many separate `units`, any error map, and whether the solver converged."""
        (count, *sides), factor, converged = self.coarse.shape, self.factor, True
        shape, depth = (count, *(side * factor for side in sides)), count // units
        outputs = [np.empty(shape, self.coarse.dtype) for _ in range(1 + uncertainty)]
        most = math.isqrt(_TILE_SAMPLES * 3 // (2 + depth)) // factor
        cuts = product(*(cut(side, most, -(-_HALO // factor), 1) for side in sides))
        tiles = [Tile(*zip(*parts, strict=True)) for parts in cuts]
        for planes in (range(first, first + depth) for first in range(0, count, depth)):
            values = self.coarse[_box(planes, ())].reshape(colours, -1, *sides)
            survey = Survey(values, np.ones(values.shape, bool))
            noise = np.mean([np.mean(self.rules[at].deviation(self.rules[at].levels)) for at in planes])
            law = Gaussian(noise * factor / len(self.motions) ** 0.5)
            footing = Footing.fit(survey, law, (values.shape[1], *shape[1:]), effort, uncertainty)
            thread_map(partial(self._solve, footing, planes, outputs), tiles, at_once=_AT_ONCE)
            converged &= not footing.unsettled
        return outputs[0], outputs[1] if uncertainty else None, converged
