"""``clearbayes demo``."""

import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.cli.console import say
from clearbayes.cli.options import Flag
from clearbayes.cli.output import Output, prepare

_SIGMA = 25


def demo(
    *,
    output: Annotated[Path, Parameter(name=("--output", "-o"))] = Path("clearbayes-demo.png"),
    overwrite: Flag = False,
) -> None:
    """Add noise to a photograph, remove it without knowing its level, and write a picture of before and after.

    Parameters
    ----------
    output
        Where the picture goes.
    overwrite
        Replace that file if it exists.
    """
    import numpy as np
    from skimage import data

    from clearbayes.estimators.risk import psnr

    prepare(output, Output(overwrite=overwrite))
    clean = data.astronaut().astype(np.float32)
    noisy = cb.noise.Gaussian(_SIGMA).sample(clean, rng=0).astype(np.float32)
    cb.denoise(noisy[:64, :64])  # compiles, or loads, the kernels outside the timing
    start = time.perf_counter()
    estimate = cb.denoise(noisy)
    seconds = time.perf_counter() - start
    before, after = psnr(noisy, clean), psnr(estimate.image.clip(0, 255), clean)
    cb.write(output, np.hstack([noisy, estimate.image]), dtype="uint8")
    say(f"Added noise of sigma {_SIGMA} to NASA's portrait of Eileen Collins; found {estimate.noise}.")
    say(f"PSNR {before:.2f} dB -> {after:.2f} dB in {seconds:.2f} s. Before and after: {output}")
