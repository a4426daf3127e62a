"""Telling an emission scene from a photograph, by the statistics of its pyramid.

Light sources add to a dark ground and the optics limit their band, so their coefficients lean to the bright side
and fall off steeply with frequency. A photograph's objects hide each other, which gives edges of both signs at all
scales. ``training/train_scene.py`` fits the classifier.
"""

from functools import cache
from importlib.resources import files

import numpy as np

from clearbayes.core.filters import fill_missing, halve, smooth
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats

LEAST_SIDE = 24
"""Smaller images hold too little evidence, and keep the prior of photographs."""
_OCTAVES = 5
_SAMPLES = 8000  # from each band
_BAND_SIGMA = 0.8  # of white noise less its 3x3 binomial mean
_TAIL = 3.5  # sigmas
_QUANTILES = np.array([0.02, 0.2, 0.5, 0.8, 0.98])
_DOUBTFUL = -0.3, 1.7  # the log odds between which both priors are used


def _band_statistics(band: Floats, level: Floats) -> list[float]:
    """Strength, asymmetry and tails of a band in units of white noise, and whether detail goes with brightness."""
    soft, squares = np.arcsinh(band), band * band
    power, energy, level = squares.mean() + 1e-3, soft * soft, level - level.mean()
    return [
        np.log(power),
        np.log(energy.mean() + 1e-3),
        np.arcsinh(squares @ band / band.size / power**1.5),
        np.log(squares @ squares / band.size / power**2 + 1),
        energy @ soft / (energy @ abs(soft) + 1e-3),
        *(np.log(np.count_nonzero(tail) / band.size + 1e-3) for tail in (band > _TAIL, band < -_TAIL)),
        energy @ level / np.sqrt((energy @ energy) * (level @ level) + 1e-3),
    ]


def statistics_of(planes: Floats) -> Floats:
    """What the classifier reads of (planes, rows, columns), in units of the noise. None of it depends on the offset."""
    planes = fill_missing(planes, np.isfinite(planes))
    found: list[float] = []
    for octave in range(_OCTAVES):
        level, values = (thinned(part, _SAMPLES).astype(np.float64) for part in (smooth(planes), planes))
        band = (values - level) * (2**octave / _BAND_SIGMA)
        # The shape of the finest band tells more of the camera than of the scene.
        found += _band_statistics(band, level) if octave else [np.log(np.mean(np.arcsinh(band) ** 2) + 1e-3)]
        if octave == 2:
            found += np.log(np.diff(np.sort(level)[(level.size * _QUANTILES).astype(np.intp)]) + 0.1).tolist()
        planes = halve(planes)
    return np.array(found)


@cache
def _weights() -> dict[str, Floats]:
    with files(__package__).joinpath("scene.npz").open("rb") as file, np.load(file) as stored:
        return dict(stored)


def emission_share(planes: Floats) -> float:
    """The weight, from 0 to 1, of the prior for emission scenes, given samples of an image in units of its noise.

    It follows the odds of such a scene. Where those are clear, the other prior is not worth its time.
    """
    if min(planes.shape[1:]) < LEAST_SIDE:
        return 0.0
    weights = _weights()
    hidden = np.tanh(weights["hidden"] @ statistics_of(planes) + weights["hidden_bias"])
    return float(np.interp(weights["output"] @ hidden + weights["output_bias"], _DOUBTFUL, (0, 1)))
