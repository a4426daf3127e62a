"""Many frames onto a finer grid: each frame's pixels are means over patches of the fine image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import ndimage

from clearbayes.core.filters import neighbours, regional_mean, smooth
from clearbayes.core.layout import Index
from clearbayes.core.source import Source
from clearbayes.core.thinning import thinned
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.error_maps import DRAWS, simulated_error, unresolved_detail
from clearbayes.estimators.inverse import schedules
from clearbayes.estimators.inverse.channel import Settings
from clearbayes.estimators.inverse.problem import Observed, Problem
from clearbayes.estimators.inverse.rounds import RoundPriors
from clearbayes.estimators.inverse.solver import Restoration, solve
from clearbayes.estimators.inverse.splitting import Denoise
from clearbayes.estimators.solving import Solution
from clearbayes.noise import Gaussian
from clearbayes.noise.per_channel import join_channels
from clearbayes.observation.model import ObservationModel
from clearbayes.operators import Downsampling
from clearbayes.registration.interpolation import Interpolator
from clearbayes.stacking.combining import GHOST_CELL, Stacked
from clearbayes.stacking.splines import SplineData
from clearbayes.stacking.storage import Layer

_AT_ONCE = 2  # frames
_OUTLIER = 5.0
_DRIFT = 2.0  # where a frame is lighter or darker than the others, its differences would pass for detail
_MISPLACED = 0.15  # pixels: how wrong real shifts and pixel shapes may be, which matters on edges
_STAR_SIDE = 11  # pixels of the frames: what is wider is sky
_UNDER_SKY = 2.0  # sigmas of the stack; anything lower is a ring around an undersampled star
_MOST_TAKEN = 2.0  # times the light nearby, in one pass
_INDEPENDENT = 16  # frames; further ones repeat the same places within a pixel, and so the same errors of that kind


def _steepness(plane: Floats) -> Floats:
    """The largest step to a side neighbour."""
    return np.max(abs(plane - [*neighbours(plane, -1), *neighbours(plane, -2)]), axis=0)


def _without_rings(image: Floats, floor: Floats, factor: int) -> Floats:
    """Fill what lies under the `floor` with the nearest light above it, so that flux is conserved."""
    heights = image - floor
    for width in factor * np.array([0.4, 0.4, 0.8, 0.8]):
        near = partial(ndimage.gaussian_filter, sigma=width, axes=(-2, -1))
        light, lacks = np.maximum(heights, 0), np.maximum(-heights, 0)
        at_hand = near(light)
        shares = np.minimum(lacks, _MOST_TAKEN * at_hand) / np.maximum(at_hand, np.finfo(light.dtype).tiny)
        heights += shares * at_hand - light * near(shares)
    return floor + heights


@dataclass(frozen=True, eq=False)
class FinerGrid:
    """Super-resolution of the frames as they were taken, in `layers`, behind `coarse`: their stack, without holes."""

    layers: Sequence[Layer]
    stacked: Stacked
    coarse: Floats
    factor: int
    blur: float

    @cached_property
    def _least_noises(self) -> list[float]:
        return [5e-3 * float(thinned(plane, 2**16).std()) or 1.0 for plane in self.coarse]

    def _in_ghost(self, plane: int, slot: int, places: Floats) -> Any:
        """Where a frame shows something else than the first."""
        if self.stacked.ghost_masks is None:
            return np.False_
        group = next(at for at, planes in enumerate(self.stacked.plan.groups) if plane in planes)
        marks = self.stacked.ghost_masks[group, slot]
        lines = zip((places.imag, places.real), marks.shape, strict=True)
        return marks[*(np.rint(line / GHOST_CELL).astype(np.intp).clip(0, side - 1) for line, side in lines)]

    def gather(self, planes: Sequence[int], box: Index, levels: Floats, unit: float, draws: int) -> SplineData:
        """What all frames say of these planes, less their `levels`, in a box of the coarse grid.

        Their noise is simulated so many times.
        """
        frames, factor, coarse = self.stacked.plan.frames, self.factor, [self.coarse[plane][box] for plane in planes]
        rows, columns = (range(part.start, part.stop) for part in box)
        guides = [
            (Interpolator(plane - level), Interpolator(_steepness(plane)))
            for plane, level in zip(coarse, levels, strict=True)
        ]
        # What the splines lack of a pixel's width, and the lens's blur.
        variance = (factor**2 - 4) / 12 + (self.blur * factor) ** 2
        data = SplineData.empty((len(planes), len(rows) * factor, len(columns) * factor), variance, unit, draws)
        misplaced = _MISPLACED * max(len(frames) / _INDEPENDENT, 1) ** 0.5

        def samples(slot: int) -> list[tuple[Floats, Floats, Floats, Floats]]:
            frame = frames[slot]
            part, on_grid = frame.placement.pixels_over((rows, columns))
            places, found = on_grid - complex(columns.start, rows.start), []
            for plane, level, (expected, steepness) in zip(planes, levels, guides, strict=True):
                if not places.size:
                    break
                noise, near, steep = self.stacked.plan.rules[plane].noise, expected(places), abs(steepness(places))
                seen = noise.views.matched(slot, self.layers[slot].read(plane, part), on_grid) - level
                deviation = np.maximum(
                    noise.frame_deviation(slot, np.nan_to_num(near) + level), self._least_noises[plane]
                )
                # Aliasing is what carries the detail, so only what exceeds the local slope is an outlier.
                usable = abs(seen - near) < _OUTLIER * deviation + 1.5 * steep
                usable &= ~self._in_ghost(plane, slot, on_grid)
                drift = regional_mean(np.nan_to_num(seen - near, posinf=0, neginf=0), 1)
                precisions = 1 / (deviation**2 + (misplaced * steep) ** 2 + (_DRIFT * drift) ** 2)[usable]
                noises = np.random.default_rng([slot, plane]).standard_normal((draws, precisions.size), np.float32)
                fine = (places[usable] + 0.5 + 0.5j) * factor - 0.5 - 0.5j
                found.append((fine, seen[usable], precisions, noises * np.broadcast_to(deviation, seen.shape)[usable]))
            return found

        for first in range(0, len(self.layers), _AT_ONCE):  # added in order, so that sums do not depend on threads
            for found in thread_map(samples, range(len(self.layers))[first : first + _AT_ONCE]):
                thread_map(lambda entry: data.add(entry[0], *entry[1]), enumerate(found))
        return data

    def restore(self, units: int, colours: int, settings: Settings) -> Restoration:
        """Solve for the fine planes of so many separate `units`, as (units, colours, planes, rows, columns).

        The model is that of the stack, whose pixels are means of blocks of the fine image. The frames then replace
        the stack in its likelihood.
        """
        source = Source.of(self.coarse.reshape(units, colours, -1, *self.coarse.shape[1:]), "CSZYX")
        factors, deviations = (
            source.layout.zooms(self.factor),
            [np.mean(rule.noise.deviation(rule.noise.levels)) for rule in self.stacked.plan.rules],
        )
        # Each fine pixel has 1 / factor**2 of the samples.
        sigmas = np.reshape(deviations, (units, -1)).mean(axis=1) * self.factor / len(self.layers) ** 0.5
        operator = Downsampling(factors, tuple(np.multiply(source.layout.shape, factors)))
        model = ObservationModel(operator, join_channels([Gaussian(sigma) for sigma in sigmas]))
        numbers = np.arange(len(self.coarse)).reshape(source.layout.shape[:3])
        return solve(source, model, settings, specialise=lambda general, _: _FromFrames(*general.parts, self, numbers))


@dataclass(frozen=True, eq=False)
class _FromFrames(Problem):
    """`numbers` has the place among the grid's planes of each (unit, colour, plane)."""

    grid: FinerGrid
    numbers: Any

    halo = 0, 0
    alignment = 1, 1

    def restore(self, observed: Observed) -> tuple[Solution, Floats | None]:
        grid, outer, start = self.grid, observed.tile.outer, self.enlarged(observed.values)
        level = start.mean(axis=(1, 2, 3), keepdims=True)  # the normal equations are kept in float32
        planes, draws = self.numbers[outer[:3]].ravel().tolist(), DRAWS * self.channel.settings.uncertainty
        data = grid.gather(planes, outer[3:], level.repeat(start.shape[1]), self.channel.sigma, draws)

        def at_level(priors: RoundPriors) -> Denoise:
            return lambda x, sigma, left: (priors(x + level, sigma, left) - level).astype(x.dtype, copy=False)

        def solved(data: SplineData) -> Solution:
            return self.channel.iterate(data, (start - level).astype(np.float32), schedules.FRAMES, adapt=at_level)

        found, std = solved(data), None
        if draws:
            turns = iter(range(draws))
            by_noise = simulated_error(found.image, lambda clean, _: solved(data.observing(clean, next(turns))).image)
            # m frames hold at most as many samples as a grid sqrt(m) times finer.
            resolution = grid.factor * max(len(grid.layers) ** -0.5, 0.64 * (1 + grid.blur))
            std = np.hypot(by_noise, unresolved_detail(found.image, resolution))
        image = found.image + level
        if any(grid.stacked.plan.rules[plane].stars for plane in planes):
            sky = self.enlarged(ndimage.grey_opening(smooth(observed.values), (1, 1, _STAR_SIDE, _STAR_SIDE)))
            image = _without_rings(image, sky - _UNDER_SKY * self.channel.sigma / grid.factor, grid.factor)
        return replace(found, image=image), std
