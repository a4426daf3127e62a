"""What deblurring, inpainting and enlarging share: the call of the solver, and its result as an `Estimate`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from clearbayes.core.errors import InputError, choose
from clearbayes.core.source import Source
from clearbayes.core.types import Floats
from clearbayes.estimators.any_prior import prior_builder
from clearbayes.estimators.inverse.channel import Settings
from clearbayes.estimators.inverse.solver import Restoration
from clearbayes.estimators.methods import PRESETS
from clearbayes.noise import Gaussian
from clearbayes.tasks.estimate import Estimate, Origin
from clearbayes.tasks.metadata import carried_metadata


@dataclass(frozen=True)
class SolverDetails:
    """Whether the result explains the data, and the PSF that was used.

    Parameters
    ----------
    converged : bool, optional
        Whether the solver converged in every tile, and left a residual that the noise can explain.
        None if the result is not yet computed.
    psf : ndarray, optional
        The blur that was undone; with an axis of channels first, if each has its own. It can be passed in again.
    misfit : float, optional
        The size of the residual divided by that of the noise, in the worst tile. About 1 or less is right.
    """

    converged: bool | None
    psf: Floats | None = field(default=None, repr=False)
    misfit: float | None = None


def refuse_mosaic(source: Source, task: str) -> None:
    """A PSF or a finer grid belongs to the sensor's pixels, not to one colour's."""
    if source.layout.mosaic != (1, 1):
        raise InputError(f"this is a colour mosaic, which cannot be {task} as it is; denoise and demosaic it first.")


def settings_for(
    source: Source, prior: Any, preset: str, uncertainty: bool, workers: int | None, **more: Any
) -> Settings:
    """Check the arguments that all tasks have."""
    return Settings(
        prior_builder(prior, source.layout), choose(PRESETS, preset, "preset"), uncertainty, workers, **more
    )


def _as_given(psf: Floats, source: Source) -> Floats:
    """With only the axes that the image has, so that it can be passed in again."""
    planes, rows, _ = source.layout.extent
    flat = psf.shape[-3] == 1 and (psf.ndim == 3 or planes == 1)
    return psf[..., 0, 0, :] if flat and rows == psf.shape[-2] == 1 else psf[..., 0, :, :] if flat else psf


def estimate_of(
    source: Source,
    found: Restoration,
    done: str,
    again: Callable[[Source], Estimate],
    zoom: int = 1,
    psf: Floats | None = None,
) -> Estimate:
    """`done` names the task in a file's history, and `again` runs it on each of the image's companions."""
    solution = found.solution
    return Estimate(
        solution.image,
        found.law,
        found.std,
        found.notes,
        SolverDetails(solution.converged, None if psf is None else _as_given(psf, source), solution.misfit),
        source.layout.axes,
        carried_metadata(source, done + ("" if found.law == Gaussian(0) else f" under {found.law}"), zoom),
        tuple(again(Source.of(other)) for other in source.image.companions),
        Origin(source.image, source.mask, psf),
    )
