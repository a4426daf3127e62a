"""``clearbayes denoise``."""

from functools import partial

import clearbayes as cb
from clearbayes.cli.cluster import Cluster
from clearbayes.cli.options import Flag, Inputs, KnownNoise, Preset, Reading
from clearbayes.cli.output import Output
from clearbayes.cli.prior import ChosenPrior
from clearbayes.cli.series import run_series
from clearbayes.cli.task import run_task
from clearbayes.core.errors import InputError


def denoise(
    inputs: Inputs,
    /,
    *,
    output: Output = Output(),
    known: KnownNoise = KnownNoise(),
    preset: Preset = "balanced",
    method: str = "auto",
    amount: float = 1.0,
    hot_pixels: Flag = False,
    series: Flag = False,
    chosen: ChosenPrior = ChosenPrior(),
    reading: Reading = Reading(),
    cluster: Cluster = Cluster(),
) -> int:
    """Remove the noise from images.

    Parameters
    ----------
    inputs
        Image files, or folders of them.
    preset
        Trades speed for quality.
    method
        The default, auto, suits most images. Our other methods are nlbayes, nlmeans, wiener, wavelet, gsm, curvelet
        and combined. To run a method exactly as it was published,
        put "published-" before nlbayes, nlmeans, block-nlmeans, bessel-k, bessel-k-map, alpha-stable,
        multivariate, multivariate-curvelet, combined or markov-tree.
    amount
        The share of the noise to remove, from 0 to 1. Under 1, grey grain stays, but colour noise is removed.
    hot_pixels
        Replace single bright pixels by their surroundings. By default they are kept, since they may be stars.
    series
        The files, in order, are the frames or dates of one scene: restore them together, and write a result for each.
        Of a single file, the bands are the dates.
    """
    task = partial(
        cb.denoise, method=method, preset=preset, prior=chosen.loaded(), amount=amount, hot_pixels=hot_pixels
    )
    if series:
        if cluster.scheduler:
            raise InputError("--series holds its files in memory, and uses no cluster; leave out --scheduler.")
        return run_series(task, inputs, output, known, reading)
    return run_task(task, "denoised", inputs, output, known, reading, cluster)
