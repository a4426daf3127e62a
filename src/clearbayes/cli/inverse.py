"""``clearbayes deconvolve``, ``inpaint`` and ``super-resolve``."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.cli.cluster import Cluster
from clearbayes.cli.options import Inputs, KnownNoise, Preset, Reading
from clearbayes.cli.output import Output
from clearbayes.cli.prior import ChosenPrior
from clearbayes.cli.task import run_task
from clearbayes.core.errors import InputError


def deconvolve(
    inputs: Inputs,
    /,
    *,
    psf: str | None = None,
    spacing: Annotated[list[float] | None, Parameter(consume_multiple=True, negative=())] = None,
    output: Output = Output(),
    known: KnownNoise = KnownNoise(),
    method: Literal["auto", "wiener", "richardson-lucy"] = "auto",
    preset: Preset = "balanced",
    chosen: ChosenPrior = ChosenPrior(),
    reading: Reading = Reading(),
    cluster: Cluster = Cluster(),
) -> int:
    """Undo a known blur.

    Parameters
    ----------
    inputs
        Image files, or folders of them.
    psf
        An image file; gaussian:SIGMA, disk:RADIUS or motion:LENGTH,DEGREES in pixels; stars, to measure it; or optics,
        as in confocal:na=1.4,wavelength=0.52,immersion=1.518. By default, from the optics that the file states.
    spacing
        The voxel size in micrometres, as Z Y X or Y X. By default, the file's.
    method
        auto uses the denoiser as its prior; wiener is one fast linear filter; richardson-lucy stops by itself.
    preset
        Time against quality.
    """
    files = [Path(psf)] if psf and (os.path.exists(psf) or (":" not in psf and psf.lower() != "stars")) else []
    task = partial(
        cb.deconvolve,
        psf=cb.read(files[0]) if files else psf,
        spacing=spacing,
        method=method,
        preset=preset,
        prior=chosen.loaded(),
    )
    return run_task(task, "deconvolved", inputs, output, known, reading, cluster, files)


def inpaint(
    inputs: Inputs,
    /,
    *,
    output: Output = Output(),
    known: KnownNoise = KnownNoise(),
    preset: Preset = "balanced",
    chosen: ChosenPrior = ChosenPrior(),
    reading: Reading = Reading(),
    cluster: Cluster = Cluster(),
) -> int:
    """Fill the pixels under --mask, and those that are NaN or no-data. Others change only if noise is given.

    Parameters
    ----------
    inputs
        Image files, or folders of them.
    preset
        Time against quality.
    """
    prior = chosen.loaded()

    def task(image: Any, *, mask: Any, axes: str | None, **options: Any) -> Any:
        from clearbayes.core.source import Source

        if not any(Source.of(*parts).has_missing() for parts in ((image, axes, mask), *zip(image.companions))):
            cause = "the mask marks nothing" if mask else "no pixel is missing"
            raise InputError(f"{cause}, so there is nothing to fill; pass a --mask that is not black where to fill.")
        return cb.inpaint(image, mask, axes=axes, preset=preset, prior=prior, **options)

    return run_task(task, "inpainted", inputs, output, known, reading, cluster)


def super_resolve(
    inputs: Inputs,
    /,
    *,
    factor: int = 2,
    output: Output = Output(),
    known: KnownNoise = KnownNoise(),
    preset: Preset = "balanced",
    chosen: ChosenPrior = ChosenPrior(),
    reading: Reading = Reading(),
    cluster: Cluster = Cluster(),
) -> int:
    """Enlarge images.

    Parameters
    ----------
    inputs
        Image files, or folders of them.
    factor
        How many times, from 1 to 8.
    preset
        Time against quality.
    """
    return run_task(
        partial(cb.super_resolve, factor=factor, preset=preset, prior=chosen.loaded()),
        "enlarged",
        inputs,
        output,
        known,
        reading,
        cluster,
    )
