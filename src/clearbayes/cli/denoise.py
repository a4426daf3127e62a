"""``clearbayes denoise``."""

from typing import Any

import clearbayes as cb
from clearbayes.cli.batch import Flag, Output
from clearbayes.cli.options import Inputs, KnownNoise, Preset, Reading, cluster, in_dask
from clearbayes.cli.task import run_task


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
        auto, nlbayes, nlmeans, wiener, wavelet, gsm, curvelet or combined.
    hot_pixels
        Replace lone bright pixels. By default they are kept, since they may be stars.
    scheduler
        The address of a Dask scheduler whose cluster does the work.
    """

    def task(image: Any, **keywords: Any) -> Any:
        image = in_dask(image) if scheduler else image
        return cb.denoise(image, method=method, preset=preset, hot_pixels=hot_pixels, **keywords)

    def describe(estimate: Any) -> list[str]:
        given = [] if known == KnownNoise() else [f"given {estimate.noise}"]
        count = len(estimate.companions) + 1
        return [*given, *estimate.notes, f"denoised{f' {count} images' * (count > 1)} ({method}, {preset})"]

    with cluster(scheduler):
        return run_task(task, "denoised", inputs, output, known, reading, describe=describe)
