"""Filling in missing pixels."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import double, halve, smooth
from clearbayes.core.source import Source
from clearbayes.core.types import Floats
from clearbayes.estimators.error_maps import hidden_detail
from clearbayes.estimators.plug_and_play import Exact, Schedule
from clearbayes.operators.fourier import Identity
from clearbayes.tasks.estimate import Estimate, recorded
from clearbayes.tasks.inverse import InversePlan, Job, run_job

SCHEDULE = Schedule(rounds=30, first=0.2, least=0.06, momentum=0.8)
NOISY_SCHEDULE = Schedule(rounds=3, first=0.0, least=0.01, momentum=0.0, last=0.9, trust=0.07)
_PATCH = 48
_CONTEXT = 48
_LEAST_SIDE = 8
_SMOOTHING_SWEEPS = 12


def _schedule(known: NDArray[np.bool_]) -> Schedule:
    """Pixels with known ones close by settle in half the rounds."""
    crowding = float(np.quantile(smooth(smooth(~known))[~known], 0.95))
    return replace(SCHEDULE, rounds=round(SCHEDULE.rounds * np.clip(crowding / 0.85, 0.5, 1)))


class _Holes(InversePlan):
    fills = True

    def _start(self, observed: Floats, known: NDArray[np.bool_]) -> Floats:
        """Holes wider than a patch are solved on a coarser grid first, where the denoiser reaches across them."""
        shares = halve(known.astype(observed.dtype))
        if min(shares.shape[-2:]) < _LEAST_SIDE or smooth(smooth(shares)).all():
            return observed
        coarse = np.where(shares > 0, halve(observed * known) / np.maximum(shares, 0.25), halve(observed))
        start = np.where(known, observed, double(self._fill(coarse, shares > 0), observed.shape))
        for _ in range(_SMOOTHING_SWEEPS):
            start = np.where(known, observed, 2 * (once := smooth(start)) - smooth(once))
        return start

    def _fill(self, observed: Floats, known: NDArray[np.bool_]) -> Floats:
        """Only the surroundings of what is missing are worked on."""
        rows, columns = (np.flatnonzero(~known.all(axis=(0, 1, axis))) for axis in (3, 2))
        result = observed.copy()
        if rows.size:
            box: Any = (..., *(slice(max(lines[0] - _CONTEXT, 0), lines[-1] + _CONTEXT) for lines in (rows, columns)))
            data = Exact(lambda x: np.where(known[box], observed[box], x))
            prior = self.footing.prior.for_interpolation(_PATCH, ~known[box].all(axis=0))
            result[box] = self.footing.solve(data, self._start(observed[box], known[box]), _schedule(known[box]), prior)
        return result

    def unobserved(self, estimate: Floats, valid: NDArray[np.bool_]) -> Floats:
        return hidden_detail(estimate, valid)

    def restore(self, observed: Floats, weights: Floats) -> Floats:
        filled = self._fill(observed, weights > 0)
        if self.footing.noiseless:
            return filled
        return self.footing.solve(
            self.footing.data(Identity(observed.shape[1:]), observed, weights), filled, NOISY_SCHEDULE
        )


@recorded
def inpaint(
    image: Any,
    mask: Any = None,
    noise: Any = None,
    *,
    preset: str = "balanced",
    axes: str | None = None,
    uncertainty: bool = False,
    workers: int | None = None,
) -> Estimate:
    """Fill scattered pixels, scratches and holes, from ``y = x`` on the pixels that are known.

    Parameters
    ----------
    image : array_like or Image
        NaN, infinite, masked and no-data pixels are filled too.
    mask : array_like of bool, optional
        True where pixels are missing.
    noise : NoiseLaw or float, optional
        By default there is none, and known pixels stay exactly as they are. With noise, they are denoised too.
    preset, axes, uncertainty, workers
        As in `denoise`.

    Returns
    -------
    Estimate
    """
    job = Job("inpainted", lambda footing, survey: _Holes(footing), (2, 96))
    return run_job(Source.of(image, axes, mask), job, 0.0 if noise is None else noise, preset, uncertainty, workers)
