"""``clearbayes denoise``."""

from pathlib import Path

import clearbayes as cb
from clearbayes.cli.batch import Flag, Output, run_batch
from clearbayes.cli.options import Inputs, KnownNoise, Preset, Reading, cluster, in_dask


def denoise(
    inputs: Inputs,
    /,
    *,
    output: Output = Output(),
    known: KnownNoise = KnownNoise(),
    preset: Preset = "balanced",
    method: str = "auto",
    hot_pixels: Flag = False,
    reading: Reading = Reading(),
    scheduler: str | None = None,
) -> int:
    """Remove the noise from images.

    Parameters
    ----------
    inputs
        Image files, or folders of them.
    preset
        Time against quality.
    method
        auto, nlbayes, nlmeans or wiener.
    hot_pixels
        Replace lone bright pixels. By default they are kept, since they may be stars.
    scheduler
        The address of a Dask scheduler whose cluster does the work.
    """
    law, keywords = known.law(), reading.keywords()

    def job(source: Path, target: Path) -> list[str]:
        image = reading.read(source)
        estimate = cb.denoise(
            in_dask(image) if scheduler else image,
            law,
            method=method,
            preset=preset,
            uncertainty=output.uncertainty,
            hot_pixels=hot_pixels,
            **keywords,
        )
        given, count = [] if law is None else [f"given {law}"], len(image.companions) + 1
        done = f"denoised{f' {count} images' * (count > 1)} ({method}, {preset})"
        return [*given, *estimate.notes, done, *cb.write(target, estimate, dtype=output.dtype)]

    with cluster(scheduler):
        return run_batch(inputs, output, "_denoised", job, [path for path in (reading.mask, known.noise) if path])
