"""The problem of missing pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import double, fill_missing, halve, smooth
from clearbayes.core.types import Floats
from clearbayes.estimators.error_maps import hidden_detail
from clearbayes.estimators.inverse import schedules
from clearbayes.estimators.inverse.data_terms import ExactData
from clearbayes.estimators.inverse.problem import Observed, Problem
from clearbayes.estimators.inverse.stretch import Stretch
from clearbayes.estimators.solving import Solution
from clearbayes.estimators.under_law import LawDenoiser

_PATCHES = (64, 32) * 2  # two sizes err differently, so each round needs only a quarter of the references
_CONTEXT = 48
_LEAST_SIDE = 8
_SMOOTHING_SWEEPS = 12


@dataclass(frozen=True, eq=False)
class Inpainting(Problem):
    """Fills the holes as if the known pixels were exact. If they are noisy, `denoiser` then takes the whole."""

    denoiser: LawDenoiser | None
    stretch: Stretch | None = None

    halo = 0, 64

    def _start(self, values: Floats, known: NDArray[np.bool_]) -> Floats:
        """Holes wider than a patch are solved on a coarser grid first, where the denoiser reaches across them."""
        shares = halve(known.astype(values.dtype))
        if min(shares.shape[-2:]) < _LEAST_SIDE or smooth(smooth(shares)).all() or not self.channel.priors.final.halo:
            return values
        coarse = np.where(shares > 0, halve(values * known) / np.maximum(shares, 0.25), halve(values))
        start = np.where(known, values, double(self._fill(coarse, shares > 0).image, values.shape))
        for _ in range(_SMOOTHING_SWEEPS):
            start = np.where(known, values, 2 * (once := smooth(start)) - smooth(once))
        return start

    def _fill(self, values: Floats, known: NDArray[np.bool_], start: Floats | None = None) -> Solution:
        """Only the surroundings of what is missing are worked on."""
        channel, result = self.channel, values.copy()
        rows, columns = (np.flatnonzero(~known.all(axis=(0, 1, axis))) for axis in (3, 2))
        if not rows.size:
            return Solution(result)
        context = max(_CONTEXT, halo[1]) if (halo := channel.priors.final.halo) else max(values.shape)
        box: Any = (..., *(slice(max(lines[0] - context, 0), lines[-1] + context) for lines in (rows, columns)))
        values, known = values[box], known[box]
        schedule = schedules.FILLING if channel.settings.prior else schedules.INPAINTING
        # Pixels with known ones close by settle in half the rounds.
        crowding = float(np.quantile(smooth(smooth(~known))[~known], 0.95))
        schedule = schedule.lengthened(float(np.clip(crowding / 0.85, 0.5, 1)))
        if not channel.settings.prior:
            pattern = known.mean(axis=0, dtype=np.float32)
            channel = replace(channel, priors=channel.priors.for_interpolation(_PATCHES, pattern < 1, pattern))
        start = self._start(values, known) if start is None else start[box]
        exact = ExactData(
            lambda x: np.where(known, values, x),
            schedule.local_levels(start, channel.contrast, self.stretch.power if self.stretch else 1),
        )
        found = channel.iterate(exact, start, schedule, exact=True)
        result[box] = found.image
        return replace(found, image=result)

    def _filled(self, observed: Observed) -> Solution:
        values, known, stretch = observed.values, observed.weights > 0, self.stretch
        if stretch is None or known.all():
            return self._fill(values, known, observed.start)
        base, gentle = stretch.base(values), replace(self, channel=replace(self.channel, contrast=stretch.contrast))
        start = None if observed.start is None else stretch.forward(observed.start, base)
        found = gentle._fill(fill_missing(stretch.forward(values, base), known), known, start)
        return replace(found, image=np.where(known, values, stretch.backward(found.image, base)))

    def solve(self, observed: Observed) -> Solution:
        """The estimate of one tile."""
        filled = self._filled(self.inliers(observed))
        if self.denoiser is None:
            return filled
        floors = np.reshape([noise.law.least_clean for noise in self.channel.noises], (-1, 1, 1, 1))
        values = np.where(
            observed.weights > 0, observed.values, np.maximum(filled.image, floors.astype(filled.image.dtype))
        )
        image = self.denoiser(values, np.ones(values.shape, bool), observed.sigmas)[0]
        return self.judged(replace(filled, image=image), observed)

    def unobserved(self, estimate: Floats, valid: NDArray[np.bool_]) -> Floats:
        """What lay under the filled pixels."""
        return hidden_detail(estimate, valid)
