"""The prior of a series: Gaussian across its views, along their motion, and joined to a prior for pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.prior import Halo, Prior
from clearbayes.estimators.series.aligned import LEAST_VARIANCE, AlignedViews
from clearbayes.estimators.series.blocks import SIDE
from clearbayes.estimators.series.runs import REACH, along_flow, needs_flow, with_still_parts
from clearbayes.estimators.series.shared_grid import SharedGrid
from clearbayes.estimators.series.shifts import fine_shifts, track
from clearbayes.estimators.series.sparse import shrink_sparse
from clearbayes.estimators.series.tuning import TUNING
from clearbayes.noise.field import NoiseField

_SECOND_SHARE = 0.4


def _stretches(places: Floats, sides: tuple[int, ...], start: int = 0) -> list[slice]:
    """Halve a shot until the scene moves by under half a side within each part, which bounds their shared grid."""
    if len(places) == 1 or np.all(np.ptp(places, axis=0) <= np.divide(sides, 2)):
        return [slice(start, start + len(places))]
    half = len(places) // 2
    return [*_stretches(places[:half], sides, start), *_stretches(places[half:], sides, start + half)]


def _part(variance: Floats | None, views: Any) -> Floats | None:
    return None if variance is None else variance[views]


def _along_shifts(cube: Floats, variance: Floats | None, places: Floats, estimate: AlignedViews) -> Floats:
    shifts = fine_shifts(cube[0], places)
    if not shifts.any():
        return estimate(cube.copy(), variance)
    grid = SharedGrid(cube.shape[2:], shifts)
    seen = grid.place(np.ones_like(cube[:1]), exactly=False)[0]
    if variance is not None:
        typical = variance.mean(axis=(1, 2), keepdims=True)
        variance = grid.place((variance / typical)[None], exactly=False, fill=1)[0] * typical
    return grid.lift(estimate(grid.place(cube), variance, seen))


@dataclass(frozen=True)
class SeriesPrior(Prior):
    """For planes that follow each other in time or depth.

    Each shot, from one cut to the next, is brought onto one grid, by shifts or by a dense flow, and estimated
    there by `AlignedViews`. What that leaves of each single view is then searched for events of its own.

    Parameters
    ----------
    spatial : Prior
        The prior of one picture.
    moving : bool
        Whether a sample needed a flow. This only widens the halo; each shot decides for itself.
    fast : bool
        Leave out the last refinements.
    second : Prior, optional
        Along a flow, this prior's estimate is blended in, since its errors are different.
    always_blend : bool
        Blend it in without a flow too.
    """

    spatial: Prior
    moving: bool = False
    fast: bool = False
    second: Prior | None = None
    always_blend: bool = False

    @property
    def halo(self) -> Halo:
        """Half a run, and a block or two."""
        return REACH, SIDE * (1 + (self.moving or self.always_blend))

    def __call__(self, components: Sequence[Any], noises: Sequence[NoiseField], pilots: Any = None) -> Sequence[Floats]:
        """Denoise components of shape (views, rows, columns). Pilots are not used."""
        cube, maps = (
            np.array(components, np.float32),
            [noise.variance for noise in noises if noise.variance is not None],
        )
        variance = np.maximum(np.mean(maps, axis=0, dtype=np.float32), LEAST_VARIANCE) if maps else None
        noises = [NoiseField(noise.correlation) for noise in noises]
        # A dropped or wholly missing view is one value throughout. It says nothing of the others, and stays as it is.
        if (shown := np.ptp(cube, axis=(2, 3)).any(axis=0)).all():
            return list(self._shots(cube, variance, noises))
        if shown.any():
            cube[:, shown] = self._shots(cube[:, shown].copy(), _part(variance, shown), noises)
        return list(cube)

    def _shots(self, cube: Floats, variance: Floats | None, noises: list[NoiseField]) -> Floats:
        """The estimate, in the place of `cube`."""
        places, cuts = track(cube[0], noises[0])
        for shot in (slice(*ends) for ends in pairwise([0, *cuts, len(places)])):
            cube[:, shot] = self._shot(cube[:, shot], _part(variance, shot), places[shot], noises)
        return cube

    def _shot(self, cube: Floats, variance: Floats | None, places: Floats, noises: list[NoiseField]) -> Floats:
        def alone(prior: Prior) -> Floats:
            return np.array(prior(list(cube), [replace(noise, variance=variance) for noise in noises]))

        if cube.shape[1] == 1:
            return alone(self.spatial)
        sigmas = np.float32(1) if variance is None else np.sqrt(variance)
        largest_sigma = 1.0 if variance is None else float(variance.mean(axis=(1, 2)).max()) ** 0.5
        moving = needs_flow(cube[0], places, noises[0], largest_sigma)
        views = AlignedViews(self.spatial, noises, "run" if moving else "still", self.fast)
        if moving:
            estimate = with_still_parts(along_flow(cube, variance, views), cube, variance, views)
        else:
            stretches = _stretches(places, cube.shape[2:])
            parts = [_along_shifts(cube[:, at], _part(variance, at), places[at], views) for at in stretches]
            estimate = parts.pop() if len(parts) == 1 else np.concatenate(parts, axis=1)
        gate = TUNING.gate_among(cube.shape[1])
        for noisy, found, noise in zip(cube, estimate, noises, strict=True):
            found += shrink_sparse((noisy - found) / sigmas, noise, gate, full_height=True) * sigmas
        if (moving or self.always_blend) and self.second is not None:
            estimate += _SECOND_SHARE * (alone(self.second) - estimate)
        return estimate


@dataclass(frozen=True)
class BandPrior(Prior):
    """For many bands of one scene, which come as the components. `spatial` is the prior of one picture."""

    spatial: Prior

    @property
    def halo(self) -> Halo:
        """Each plane is restored alone."""
        return 0, SIDE

    def __call__(self, components: Sequence[Any], noises: Sequence[NoiseField], pilots: Any = None) -> Sequence[Floats]:
        """Denoise bands of shape (planes, rows, columns). Pilots are not used."""
        cube, estimate = (
            np.array(components, np.float32),
            AlignedViews(self.spatial, [NoiseField(noises[0].correlation)], "bands"),
        )
        for plane in range(cube.shape[1]):
            maps = [noise.variance[plane] for noise in noises if noise.variance is not None]
            found = estimate(cube[None, :, plane].copy(), np.array(maps) if maps else None)[0]
            lacking = np.mean(cube[:, plane] - found, axis=(1, 2), keepdims=True)  # it would bend the spectrum
            cube[:, plane] = found + lacking
        return list(cube)
