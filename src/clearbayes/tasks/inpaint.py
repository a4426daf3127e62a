"""Filling in missing pixels."""

from typing import Any

from clearbayes.core.source import Source
from clearbayes.estimators.inverse.solver import solve
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.fourier import Identity
from clearbayes.tasks.estimate import Estimate, recorded
from clearbayes.tasks.inverse import estimate_of, settings_for


@recorded
def inpaint(
    image: Any,
    mask: Any = None,
    noise: Any = None,
    *,
    prior: Any = None,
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
    prior, preset, axes, uncertainty, workers
        As in `denoise`.

    Returns
    -------
    Estimate
    """

    def run(source: Source) -> Estimate:
        model = ObservationModel(Identity(source.layout.shape), 0.0 if noise is None else noise)
        found = solve(source, model, settings_for(source, prior, preset, uncertainty, workers, fill=True))
        return estimate_of(source, found, "inpainted", run)

    return run(Source.of(image, axes, mask))
