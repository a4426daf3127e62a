"""Undoing a blur, known or not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from clearbayes.core.errors import InputError, choose
from clearbayes.core.source import Source
from clearbayes.core.threads import using_workers
from clearbayes.estimators.inverse.linear_filter import WienerFiltering, spectral_law
from clearbayes.estimators.inverse.richardson_lucy import RichardsonLucy
from clearbayes.estimators.inverse.solver import solve
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.fourier import ValidConvolution
from clearbayes.tasks.blur import blurs_of, can_test_under, refuse_understated, stacked
from clearbayes.tasks.estimate import Estimate, recorded
from clearbayes.tasks.inverse import estimate_of, settings_for

_METHODS: dict[str, Callable[[Source], dict[str, Any]]] = {
    "auto": lambda source: {},
    "wiener": lambda source: {"specialise": WienerFiltering.fit, "find_law": spectral_law},
    "richardson-lucy": lambda source: {"specialise": partial(RichardsonLucy.fit, source)},
}
"""Each method's arguments to the solver."""


@recorded
def deconvolve(
    image: Any,
    psf: Any = None,
    noise: Any = None,
    *,
    prior: Any = None,
    method: str = "auto",
    spacing: Sequence[float] | None = None,
    exact_psf: bool = False,
    preset: str = "balanced",
    axes: str | None = None,
    mask: Any = None,
    uncertainty: bool = False,
    workers: int | None = None,
) -> Estimate:
    """Estimate x from ``y = psf * x + noise``, where what lies around the frame is unknown.

    Saturated pixels count only as lower bounds. Light in volumes, fluorescence and star fields stays positive.

    Parameters
    ----------
    image : array_like or Image
        A signal, a picture or a volume.
    psf : array_like, Image, Microscope or str, optional
        The image of a point, with its centre at ``size // 2``; it is scaled to sum to 1, and a ``C`` axis gives one
        for each channel. Or optics from `clearbayes.psf`, or a list of them. Or ``"gaussian:1.5"``, ``"disk:3"``,
        ``"motion:9,30"``, or ``"stars"`` to measure it from the image's stars or beads. By default it follows
        from the optics that the file states, or else from stars or beads, or else from the picture's edges.
    method : {"auto", "wiener", "richardson-lucy"}
        ``auto`` takes turns between `prior` and the law's likelihood. ``wiener`` is one linear filter, under a
        power-law spectrum fitted to the image. ``richardson-lucy`` repeats ``x <- x * H'(y / Hx)`` for as long as
        that predicts held-out pixels better.
    spacing : sequence of float, optional
        The voxel size in micrometres, as (z, y, x) or (y, x); by default the file's.
    exact_psf : bool
        Use the PSF as it is. By default it is tested against the image: its error counts as noise, it is refined
        where the image demands that, and it is refused where the image contradicts it.
    noise, prior, preset, axes, mask, uncertainty, workers
        As in `denoise`.

    Returns
    -------
    Estimate
        Of the image's shape and units. ``.details`` has the PSF, and the solver's verdict.
    """
    options = choose(_METHODS, method, "method")
    if prior is not None and method != "auto":
        raise InputError(f"method={method!r} has a prior of its own; pass either that or prior=.")

    def run(source: Source) -> Estimate:
        settings = settings_for(source, prior, preset, uncertainty, workers)
        with using_workers(workers, math.prod(source.layout.shape)):
            blurs, notes = blurs_of(source, psf, spacing, exact=exact_psf or not can_test_under(noise))
        psfs = stacked(blurs)
        model = ObservationModel(ValidConvolution(source.layout.along_axes(psfs[0]), source.layout.shape), noise)
        refuse_understated(source, model.noise, blurs)
        found = solve(source, model, replace(settings, blurs=blurs), psfs=psfs, **options(source))
        found = replace(found, notes=(*found.notes, *notes))
        return estimate_of(source, found, "deconvolved", run, psf=psfs if len(psfs) > 1 else psfs[0])

    return run(Source.of(image, axes, mask))
