"""Many frames onto a finer grid: each frame's pixels are means over patches of the fine image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from clearbayes.core.filters import neighbours
from clearbayes.core.layout import Index
from clearbayes.core.source import Survey
from clearbayes.core.threads import thread_map
from clearbayes.core.tiling import Tile, cut
from clearbayes.core.types import Floats
from clearbayes.estimators.error_maps import simulated_error, unresolved_detail
from clearbayes.estimators.plug_and_play import Schedule
from clearbayes.estimators.solving import conjugate_gradients
from clearbayes.noise import Gaussian
from clearbayes.registration.motion import Motion, Sampler, enlarge, grid
from clearbayes.tasks.inverse import Footing
from clearbayes.tasks.stack.combining import PlaneRule
from clearbayes.tasks.stack.frames import Frames

# A lower trust scores better on simulated frames, but draws a grid on real ones.
SCHEDULE = Schedule(rounds=12, first=0.3, last=0.7, least=0.04, trust=0.5, momentum=0.3, closing=30.0)
_TILE, _HALO = 900, 32  # fine pixels
_OUTLIER = 5.0
_MISPLACED = 0.15  # pixels: how wrong real shifts and pixel shapes may be, which matters on edges


def _spline_matrix(places: Floats, shape: tuple[int, ...]) -> Any:
    """Quadratic B-splines at these places: as wide as two fine pixels, wherever they fall."""
    indices, weights = [], []
    for line in (places.imag, places.real):
        nearest = np.round(line)
        part = (line - nearest)[:, None].astype(np.float32)
        indices.append(nearest.astype(np.int32)[:, None] + np.arange(-1, 2, dtype=np.int32))
        weights.append(np.hstack([(0.5 - part) ** 2 / 2, 0.75 - part**2, (0.5 + part) ** 2 / 2]))
    columns = indices[0].clip(0, shape[0] - 1)[:, :, None] * shape[1] + indices[1].clip(0, shape[1] - 1)[:, None]
    values = weights[0][:, :, None] * weights[1][:, None]
    return sparse.csr_array(
        (values.ravel(), columns.ravel(), 9 * np.arange(len(places) + 1)), (len(places), shape[0] * shape[1])
    )


@dataclass(frozen=True, eq=False)
class _Normal:
    """Each plane's normal equations, summed over frames, so that their size does not grow with the frames."""

    matrices: list[Any]
    targets: Floats
    taps: Floats
    unit: float

    def _blur(self, x: Floats) -> Floats:
        return ndimage.convolve1d(ndimage.convolve1d(x, self.taps, -1), self.taps, -2) if len(self.taps) > 1 else x

    def scale(self, x: Floats) -> float:
        return 1.0

    def _pull(self, matrix: Any, target: Floats, x: Floats, ridge: float) -> Floats:
        def normal(u: Floats) -> Floats:
            return self._blur((matrix @ self._blur(u).ravel()).reshape(u.shape))

        return (
            x
            + conjugate_gradients(
                lambda u: normal(u) + ridge * u, self._blur(target) - normal(x), tolerance=1e-2, most=12
            ).image
        )

    def pull(self, x: Floats, precision: Floats | float) -> Floats:
        parts = zip(self.matrices, self.targets, x.reshape(self.targets.shape), strict=True)
        return np.reshape(
            thread_map(lambda part: self._pull(*part, float(np.mean(precision)) * self.unit**2), parts), x.shape
        )


@dataclass(frozen=True, eq=False)
class FinerGrid:
    """Super-resolution of the frames behind `coarse`, their ordinary stack, as planes."""

    frames: Frames
    motions: dict[int, Motion]
    rules: Sequence[PlaneRule]
    coarse: Floats
    factor: int
    blur: float

    def _taps(self) -> Floats:
        """What the splines lack of a pixel's width, and the lens's blur, as a Gaussian of that variance."""
        variance = (self.factor**2 - 4) / 12 + (self.blur * self.factor) ** 2
        taps = np.ones(1)
        for _ in range(steps := int(np.ceil(variance / 0.34))):
            taps = np.convolve(taps, [variance / steps / 2, 1 - variance / steps, variance / steps / 2])
        return taps.astype(np.float32)

    def _samples(self, chosen: Sequence[int], box: Index) -> Iterator[tuple[Any, Floats, Floats]]:
        """For each frame: its matrix over the box of fine pixels, and by plane its values and their precisions."""
        shape, sides = self.coarse.shape[1:], tuple(part.stop - part.start for part in box)
        guides = [
            (Sampler(plane), Sampler(np.max(abs(plane - [*neighbours(plane, -1), *neighbours(plane, -2)]), axis=0)))
            for plane in self.coarse[chosen]
        ]
        for slot, (index, motion) in enumerate(self.motions.items()):
            places = motion.backwards(grid(shape), shape).ravel()
            fine = (places + 0.5 + 0.5j) * self.factor - complex(box[1].start + 0.5, box[0].start + 0.5)
            inside = (
                (fine.real > -0.5) & (fine.real < sides[1] - 0.5) & (fine.imag > -0.5) & (fine.imag < sides[0] - 0.5)
            )
            planes, values, precisions = self.frames[index], [], []
            for at, (expected, slope) in zip(chosen, guides, strict=True):
                rule, near = self.rules[at], expected(places[inside])
                seen = (planes[at].ravel()[inside] - rule.offsets[slot]) / rule.gains[slot]
                deviation = np.maximum(rule.deviation(near), self._least(at)) * rule.variances[slot] ** 0.5
                # Aliasing is what carries the detail, so only what exceeds the local slope is an outlier.
                steep = abs(slope(places[inside]))
                usable = abs(seen - near) < _OUTLIER * deviation + 1.5 * steep
                values.append(np.where(usable, seen, 0))
                precisions.append(np.where(usable, 1 / (deviation**2 + (_MISPLACED * steep) ** 2), 0))
            yield _spline_matrix(fine[inside], sides), np.array(values), np.array(precisions)

    def _least(self, plane: int) -> float:
        return 5e-3 * float(self.coarse[plane, ::3, ::3].std()) or 1.0

    def _solve(self, footing: Footing, chosen: Sequence[int], box: Index, start: Floats) -> list[Floats]:
        unit, level = float(np.mean(footing.sigmas)) or 1.0, start.mean(axis=(1, 2, 3), keepdims=True)
        size, levels = start[0, 0].size, level.repeat(start.shape[1])
        matrices, targets = (
            [sparse.csr_array((size, size), dtype=np.float32) for _ in chosen],
            np.zeros((len(chosen), size), np.float32),
        )
        for matrix, values, precisions in self._samples(chosen, box):
            for at, weights in enumerate((precisions * unit**2).astype(np.float32)):
                matrices[at] += matrix.T @ matrix.multiply(weights[:, None]).tocsr()
                targets[at] += matrix.T @ (weights * (values[at] - levels[at]))
        data = _Normal(matrices, targets.reshape(-1, *start.shape[2:]), self._taps(), unit)
        found = footing.solve(data, (start - level).astype(np.float32), SCHEDULE)

        def again(clean: Floats, rng: np.random.Generator) -> Floats:
            planes = data._blur(clean).reshape(len(chosen), -1)
            noises = [
                unit
                * np.sqrt(own.sum(axis=1))
                * ndimage.gaussian_filter(rng.standard_normal(start.shape[2:]), 0.55).ravel()
                for own in matrices
            ]
            fresh = np.array(
                [own @ plane + noise for own, plane, noise in zip(matrices, planes, noises, strict=True)], np.float32
            )
            return footing.solve(
                _Normal(matrices, fresh.reshape(data.targets.shape), data.taps, unit),
                (start - level).astype(np.float32),
                SCHEDULE,
            )

        if not footing.uncertainty:
            return [found + level]
        # m frames hold at most as many samples as a grid sqrt(m) times finer.
        resolution = max(self.factor / len(self.motions) ** 0.5, 0.82 * self.factor * (1 + self.blur))
        return [found + level, np.hypot(simulated_error(found, again), unresolved_detail(found, resolution))]

    def restore(self, effort: int, *, uncertainty: bool) -> tuple[Floats, Floats | None, bool]:
        """The fine planes, their error map if asked for, and whether the solver converged."""
        layout, factor = self.frames.first.layout, self.factor
        start = np.array([enlarge(plane, (factor, factor)) for plane in self.coarse])
        outputs, converged = np.empty((1 + uncertainty, *start.shape), start.dtype), True
        for chosen in np.split(np.arange(len(start)), len(layout.units())):
            values = self.coarse[chosen].reshape(layout.colours, -1, *self.coarse.shape[1:])
            sigma = (
                np.mean([np.mean(self.rules[at].deviation(self.rules[at].levels)) for at in chosen])
                * factor
                / len(self.motions) ** 0.5
            )
            footing = Footing.fit(
                Survey(values, np.ones(values.shape, bool)),
                Gaussian(sigma),
                (values.shape[1], *start.shape[1:]),
                effort,
                uncertainty,
            )
            for parts in product(*(cut(side, _TILE, _HALO, 1) for side in start.shape[1:])):
                tile: Any = Tile(*zip(*parts, strict=True))
                part = start[chosen, *tile.outer]
                found = self._solve(
                    footing, chosen.tolist(), tile.outer, part.reshape(layout.colours, -1, *part.shape[1:])
                )
                rows, columns = tile.core
                outputs[:, chosen, rows, columns] = np.reshape(found, (-1, *part.shape))[:, :, *tile.inner]
            converged &= not footing.unsettled
        return outputs[0], outputs[1] if uncertainty else None, converged
