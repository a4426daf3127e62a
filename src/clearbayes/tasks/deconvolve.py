"""Undoing a known blur."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.layout import centred
from clearbayes.core.source import Source, as_image
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.linear_filter import WienerFiltering, spectral_law
from clearbayes.estimators.inverse.solver import Restoration, solve
from clearbayes.observation.model import ObservationModel
from clearbayes.observation.psf import checked_psf, measure_psf, named_psf
from clearbayes.operators.fourier import ValidConvolution
from clearbayes.tasks.estimate import Estimate, recorded
from clearbayes.tasks.inverse import estimate_of, refuse_mosaic, settings_for

_STAR_SIDE = 2048
_METHODS: dict[str, Callable[..., Restoration]] = {
    "auto": solve,
    "wiener": partial(solve, specialise=WienerFiltering.fit, find_law=spectral_law),
}


def _psf_for(source: Source, given: Any) -> Floats:
    """The PSF as (planes, rows, columns), summing to 1."""
    layout = source.layout
    if isinstance(given, str) and given.lower() == "stars":
        region = [centred(side, _STAR_SIDE) for side in layout.extent]
        values, valid = source.read(layout.within(layout.units()[0], tuple(region)))
        grey = np.where(valid, values, np.nan).mean(axis=0)
        given = measure_psf(grey if "Z" in layout.axes and len(grey) > 1 else grey[0])
    if isinstance(given, str):
        psf = named_psf(given)
        psf = psf.sum(axis=0) if layout.extent[1] == 1 and psf.ndim == 2 else psf
    else:
        image = as_image(given)
        psf = checked_psf(np.asarray(image.data)[..., :3].mean(axis=2) if image.axes == "YXS" else image.data)
    return psf.reshape((1,) * (3 - psf.ndim) + psf.shape)


@recorded
def deconvolve(
    image: Any,
    psf: Any,
    noise: Any = None,
    *,
    prior: Any = None,
    method: str = "auto",
    preset: str = "balanced",
    axes: str | None = None,
    mask: Any = None,
    uncertainty: bool = False,
    workers: int | None = None,
) -> Estimate:
    """Estimate x from ``y = psf * x + noise``, where what lies around the frame is unknown.

    Saturated pixels count only as lower bounds. Bright sources on a dark background stay above it.

    Parameters
    ----------
    image : array_like or Image
        A signal, a picture or a volume.
    psf : array_like, Image or str
        The image of a point, in the image's pixels, with its centre at ``size // 2``; it is scaled to
        sum to 1. Or ``"gaussian:1.5"``, ``"disk:3"``, ``"motion:9,30"``, or ``"stars"`` to measure
        it from the image's stars or beads.
    method : {"auto", "wiener"}
        ``auto`` takes turns between `prior` and the law's likelihood. ``wiener`` is one
        linear filter, under a power-law spectrum fitted to the image.
    noise, prior, preset, axes, mask, uncertainty, workers
        As in `denoise`.

    Returns
    -------
    Estimate
        Of the image's shape and units. ``.details`` has the PSF, and the solver's verdict.
    """
    source, solver = Source.of(image, axes, mask), choose(_METHODS, method, "method")
    if prior is not None and method != "auto":
        raise InputError(f"method={method!r} has a prior of its own; pass either that or prior=.")
    kernel = _psf_for(source, psf)

    def run(source: Source) -> Estimate:
        refuse_mosaic(source, "deconvolved")
        model = ObservationModel(ValidConvolution(source.layout.along_axes(kernel), source.layout.shape), noise)
        found = solver(source, model, settings_for(source, prior, preset, uncertainty, workers))
        return estimate_of(source, found, "deconvolved", run, psf=kernel)

    return run(source)
