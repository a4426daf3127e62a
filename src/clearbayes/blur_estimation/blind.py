"""The blur of a picture, from the picture alone. ``training/tune_blur.py`` fits these constants."""

from dataclasses import dataclass

import numpy as np

from clearbayes.blur_estimation.alternation import Alternation, Stage
from clearbayes.blur_estimation.psf_prior import PsfPrior
from clearbayes.blur_estimation.pyramid import RATIO, Picture, reach_of, rescaled, scales_for
from clearbayes.blur_estimation.zeros import Polish, Zeros
from clearbayes.core.types import Floats


@dataclass(frozen=True)
class Tuning:
    """The stages for the `coarse` scales, for the two `fine` ones and for the `last` steps; and the `polish`."""

    coarse: Stage
    fine: Stage
    last: Stage
    polish: Polish


TUNING = Tuning(
    Stage(5, 0.075, 1.02, 3.1, 0.42, 0.023, 0.2, 0.48, 0.014, 0.05, 0.25, 0.24, 0.82, PsfPrior(0.11, 0.025, 2.3, 0.26)),
    Stage(
        4, 0.064, 1.3, 5.7, 0.3, 0.018, 0.047, 0.071, 0.005, 0.05, 0.063, 0.15, 0.32, PsfPrior(0.091, 0.015, 1.8, 0.23)
    ),
    Stage(3, 0.15, 1.33, 3.0, 0.53, 0.013, 0.17, 0.08, 0.005, 0.05, 0.026, 0.036, 0.36, PsfPrior(0.07, 0.01, 2.4, 0.2)),
    Polish(5, 2.65, 0.022, 0.34, PsfPrior(0.05, 0.009, 5.4, 0.011)),
)
_WINDOW = 512
_ROOM = 5  # pixels by which a PSF may grow at each scale


def _improved(picture: Picture, psf: Floats, ratio: float, *stages: Stage | Polish) -> Floats:
    """The PSF after these stages, from `psf` enlarged by `ratio`."""
    radius = min(int(1.1 * ratio * reach_of(psf)) + _ROOM, min(picture.grey.shape) // 5)
    picture = picture.window(max(_WINDOW, 12 * radius)).without_lights(2 * radius // 3)
    psf = rescaled(psf, ratio, radius)
    alternation = Alternation(picture, radius)
    for stage in stages:
        if isinstance(stage, Polish):
            psf = Zeros(picture, stage).polished(psf)
        else:
            for _ in range(stage.steps):
                psf = alternation.step(psf, stage)
    return psf


def estimate_psf(picture: Picture, tuning: Tuning = TUNING) -> Floats:
    """From coarse to fine. Any blur is a point at a scale that is coarse enough, and its support grows with it."""
    psf = np.ones((1, 1), np.float32)
    for scale in scales_for(picture.grey.shape)[:-1]:
        # A long trail needs many steps to unfold, and they cost little at the smallest scales.
        stages = [tuning.fine] if scale > 0.7 else [tuning.coarse] * (1 + (scale < 0.3))
        psf = _improved(picture.reduced(scale), psf, RATIO, *stages)
    return _improved(picture, psf, RATIO, tuning.fine, tuning.last, tuning.polish)
