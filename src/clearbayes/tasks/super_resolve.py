"""Enlarging one image."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators.error_maps import unresolved_detail
from clearbayes.estimators.methods import METHODS
from clearbayes.estimators.plug_and_play import Exact, Schedule
from clearbayes.estimators.under_law import LawDenoiser
from clearbayes.operators.sampling import Downsampling
from clearbayes.registration.interpolation import enlarge
from clearbayes.tasks.estimate import Estimate, recorded
from clearbayes.tasks.inverse import Footing, InversePlan, Job, refuse_mosaic, run_job

SCHEDULE = Schedule(rounds=20, first=0.9, least=0.1, momentum=0.88)
_PATCH = 32
_FAINT = 0.18  # of the contrast
_LARGEST = 8


def checked_factor(factor: Any, largest: int) -> int:
    """A whole number from 1 to `largest`."""
    if not isinstance(factor, Real) or factor not in range(1, largest + 1):
        raise InputError(f"factor is {factor!r}; pass a whole number from 1 to {largest}.")
    return int(float(factor))


@dataclass(frozen=True, eq=False)
class _Coarse(InversePlan):
    """Denoises on the coarse grid, where the noise law holds, then interpolates what is left."""

    factors: tuple[int, int, int]
    cleaner: LawDenoiser
    belief: float

    def observe(self, clean: Floats) -> Floats:
        return Downsampling((1, *self.factors), clean.shape)(clean)

    @property
    def noise_share(self) -> float:
        return self.belief * super().noise_share

    def unobserved(self, estimate: Floats, valid: Any) -> Floats:
        return unresolved_detail(estimate, self.factors[-1] * 1.05)

    def restore(self, observed: Floats, weights: Floats) -> Floats:
        footing, known = self.footing, weights > 0
        sigmas = np.where(known, weights, 1) ** -0.5
        clean = self.cleaner(observed, np.ones_like(known), None if np.all(sigmas == 1) else sigmas)[0]
        clean = observed + (clean - observed) * self.belief
        start = np.array([[enlarge(plane, self.factors[1:]) for plane in colour] for colour in clean])
        blocks, count = Downsampling((1, *self.factors), start.shape), math.prod(self.factors)
        data = Exact(lambda x: x + count * blocks.adjoint((clean - blocks(x)) * known))
        return footing.solve(
            data, start, SCHEDULE, footing.prior.for_interpolation(_PATCH, np.ones_like(start[0], bool))
        )


@recorded
def super_resolve(
    image: Any,
    factor: int,
    noise: Any = None,
    *,
    preset: str = "balanced",
    axes: str | None = None,
    mask: Any = None,
    uncertainty: bool = False,
    workers: int | None = None,
) -> Estimate:
    """Estimate a finer image x, where each pixel of y is the mean of a block of x, plus noise.

    The two grids cover the same area, and values keep their level, not their sum.

    Parameters
    ----------
    image : array_like or Image
        Its rows and columns are enlarged; planes are not.
    factor : int
        From 1 to 8.
    noise, preset, axes, mask, uncertainty, workers
        As in `denoise`.

    Returns
    -------
    Estimate
        Written to a file, it has the new pixel size and coordinates.
    """
    source, factor = Source.of(image, axes, mask), checked_factor(factor, _LARGEST)
    refuse_mosaic(source, "enlarged")
    factors = 1, 1 if source.layout.roles[2] is None else factor, factor

    def plan(footing: Footing, survey: Survey) -> InversePlan:
        # Faint noise that was only estimated is as likely to be fine texture, which enlarging needs.
        strength = (float(np.mean(footing.sigmas)) / (_FAINT * footing.contrast or 1)) ** 6
        belief = strength / (1 + strength) if noise is None else 1.0
        return _Coarse(
            footing,
            factors,
            LawDenoiser.fit(footing.law, survey, source.layout.extent, METHODS["auto"], footing.effort),
            belief,
        )

    job = Job(f"enlarged {factor} times", plan, (2, 24), factor)
    return run_job(source, job, noise, preset, uncertainty, workers)
