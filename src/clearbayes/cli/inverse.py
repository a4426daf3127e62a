"""``clearbayes deconvolve``, ``inpaint`` and ``super-resolve``."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.cli.cluster import Cluster
from clearbayes.cli.options import Flag, Inputs, KnownNoise, Preset, Reading
from clearbayes.cli.output import Output, prepare
from clearbayes.cli.paths import refuse_inputs
from clearbayes.cli.prior import ChosenPrior
from clearbayes.cli.task import run_task
from clearbayes.core.errors import InputError
from clearbayes.files.formats import by_name, suffix_of


def _psf_of(estimate: Any) -> Any:
    """The PSF as a result with the image's pixel size. Its peak is 65535, so that formats of integers keep it too."""
    psf = estimate.origin.psf
    axes = "CZYX"[-psf.ndim :]
    if psf.shape[-3] == 1:
        psf, axes = psf[..., 0, :, :], axes.replace("Z", "")
    spacing = {letter: size for letter, size in estimate.description.spacing.items() if letter in axes}
    image = cb.Image((psf * (65535 / psf.max())).astype("float32"), axes).described(spacing=spacing)
    return cb.Estimate(image.data, estimate.noise, axes=axes, metadata=image.metadata)


def deconvolve(
    inputs: Inputs,
    /,
    *,
    psf: str | None = None,
    spacing: Annotated[list[float] | None, Parameter(consume_multiple=True, negative=())] = None,
    exact_psf: Flag = False,
    save_psf: Path | None = None,
    output: Output = Output(),
    known: KnownNoise = KnownNoise(),
    method: Literal["auto", "wiener", "richardson-lucy"] = "auto",
    preset: Preset = "balanced",
    chosen: ChosenPrior = ChosenPrior(),
    reading: Reading = Reading(),
    cluster: Cluster = Cluster(),
) -> int:
    """Remove blur. If its point spread function (PSF) is not given, it is found.

    Parameters
    ----------
    inputs
        Image files, or folders of them.
    psf
        An image file of the PSF; a shape in pixels, as gaussian:SIGMA, disk:RADIUS or motion:LENGTH,DEGREES; "stars",
        to measure it on stars or beads; or optics, as in confocal:na=1.4,wavelength=0.52,immersion=1.518. By default
        it comes from the optics that the file states, or else from stars or beads, or else from edges in the picture.
    spacing
        The voxel size in micrometres, as Z Y X or Y X. By default, the file's.
    exact_psf
        Use the PSF as it is. By default it is tested against the image, and refined or refused.
    save_psf
        Also write the PSF that was used to this file, such as psf.tif, to pass as --psf later. For one input.
    method
        auto uses the denoiser as its prior; wiener is one fast linear filter; richardson-lucy stops by itself.
    preset
        Trades speed for quality.
    """
    files = [Path(psf)] if psf and (os.path.exists(psf) or (":" not in psf and psf.lower() != "stars")) else []
    task = partial(
        cb.deconvolve,
        psf=cb.read(files[0]) if files else psf,
        spacing=spacing,
        exact_psf=exact_psf,
        method=method,
        preset=preset,
        prior=chosen.loaded(),
    )
    if save_psf is None:
        return run_task(task, "deconvolved", inputs, output, known, reading, cluster, files)
    if len(inputs) > 1 or (inputs[0].is_dir() and not suffix_of(inputs[0])):
        raise InputError("--save-psf names one file, and each input has a PSF of its own; pass one input.")
    by_name(save_psf)  # an unknown format is refused before the work
    refuse_inputs([save_psf], [*inputs, *files])
    prepare(save_psf, Output(overwrite=output.overwrite, skip_existing=output.skip_existing))

    def saving(image: Any, **options: Any) -> Any:
        estimate = task(image, **options)
        Output(overwrite=output.overwrite, skip_existing=output.skip_existing).write(save_psf, _psf_of(estimate), "")
        return replace(estimate, notes=(*estimate.notes, f"PSF in {save_psf}"))

    return run_task(saving, "deconvolved", inputs, output, known, reading, cluster, [*files, save_psf])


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
    """Fill the pixels under --mask, and those that are NaN or no-data. Other pixels change only if you state the noise.

    Parameters
    ----------
    inputs
        Image files, or folders of them.
    preset
        Trades speed for quality.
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
        How many times more pixels along each side, from 1 to 8.
    preset
        Trades speed for quality.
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
