"""Enlarging one image."""

from numbers import Real
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.source import Source
from clearbayes.estimators.inverse.solver import solve
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.sampling import Downsampling
from clearbayes.tasks.estimate import Estimate, recorded
from clearbayes.tasks.inverse import estimate_of, refuse_mosaic, settings_for

_LARGEST = 8


def checked_factor(factor: Any, largest: int) -> int:
    """A whole number from 1 to `largest`."""
    if not isinstance(factor, Real) or factor not in range(1, largest + 1):
        raise InputError(f"factor is {factor!r}; pass a whole number from 1 to {largest}.")
    return int(float(factor))


@recorded
def super_resolve(
    image: Any,
    factor: int,
    noise: Any = None,
    *,
    prior: Any = None,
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
    noise, prior, preset, axes, mask, uncertainty, workers
        As in `denoise`.

    Returns
    -------
    Estimate
        Written to a file, it has the new pixel size and coordinates.
    """
    factor = checked_factor(factor, _LARGEST)

    def run(source: Source) -> Estimate:
        refuse_mosaic(source, "enlarged")
        factors = source.layout.zooms(factor)
        model = ObservationModel(Downsampling(factors, tuple(np.multiply(source.layout.shape, factors))), noise)
        found = solve(source, model, settings_for(source, prior, preset, uncertainty, workers))
        return estimate_of(source, found, f"enlarged {factor} times", run, factor)

    return run(Source.of(image, axes, mask))
