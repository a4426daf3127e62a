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
    Stage(5, 0.065, 1.05, 3.6, 0.48, 0.023, 0.12, 0.55, 0.01, 0.33, 0.3, 0.8, PsfPrior(0.11, 0.025, 2.6, 0.38)),
    Stage(4, 0.063, 1.33, 5.2, 0.46, 0.025, 0.045, 0.075, 0.007, 0.08, 0.19, 0.3, PsfPrior(0.1, 0.02, 1.7, 0.2)),
    Stage(3, 0.12, 1.3, 3.1, 0.52, 0.012, 0.16, 0.06, 0.005, 0.035, 0.03, 0.35, PsfPrior(0.07, 0.015, 2.4, 0.25)),
    Polish(5, 2.5, 0.02, 0.3, PsfPrior(0.05, 0.01, 5.0, 0.01)),
)
_WINDOW = 512
_ROOM = 5  # pixels by which a PSF may grow at each scale


def _improved(picture: Picture, psf: Floats, ratio: float, *stages: Stage | Polish) -> Floats:
    """The PSF after these stages, from `psf` enlarged by `ratio`."""
    radius = min(int(1.1 * ratio * reach_of(psf)) + _ROOM, min(picture.grey.shape) // 5)
    picture, psf = picture.window(max(_WINDOW, 12 * radius)), rescaled(psf, ratio, radius)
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
        psf = _improved(picture.reduced(scale), psf, RATIO, tuning.fine if scale > 0.7 else tuning.coarse)
    return _improved(picture, psf, RATIO, tuning.fine, tuning.last, tuning.polish)


def polished(picture: Picture, psf: Floats) -> Floats:
    """A PSF that is nearly right, with its zeros moved to where the picture has them. It keeps its place."""
    side = (max(psf.shape) | 1) + 4
    square = np.pad(psf, [(side // 2 - size // 2, side // 2 - (size - 1) // 2) for size in psf.shape])
    window = picture.window(max(_WINDOW, 6 * side))
    if 2 * side > min(window.grey.shape):
        return psf
    return Zeros(window, TUNING.polish).polished(square.astype(np.float32))
