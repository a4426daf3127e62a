"""The constants of the estimator that are fitted to pictures. ``training/calibrate_noise.py`` writes their file."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clearbayes.core.types import Floats

Rows = list[list[float]]

_REACH = 3.0  # standard deviations


@dataclass(frozen=True)
class Calibration:
    """Three regressions for `log_odds`, the weights of a fourth, and a few scales.

    Parameters
    ----------
    grain : list of list of float
        For `grain_evidence`: how much of a white floor is the picture's own grain.
    grey, colour : list of list of float
        For `evidence_of`: the log odds that a coloured floor is noise, and not the picture's texture.
    shares : list of list of float
        For `texture_evidence`: the log of the noise's share of a coloured floor. There is one row for ordinary
        components, one for a camera's luminance, and one for its colours.
    margins : list of float
        What is added to each of those for the best result. Cameras smooth calm regions more than busy ones.
        The last is added for each coarser scale, where too much noise costs more signal.
    errors : list of float
        The standard deviation of such a log share: at least, and for each unit of three signs of texture.
    smoothness : list of float
        The prior of a log spectrum: the height, length and knee of its curve, the height and length of its surface,
        and the height of its ridges. Last comes the scatter within a ring, as a share of the ring's error.
    """

    grain: Rows
    grey: Rows
    colour: Rows
    shares: Rows
    margins: list[float]
    errors: list[float]
    smoothness: list[float]


PATH = Path(__file__).with_suffix(".json")
CALIBRATION = Calibration(**json.loads(PATH.read_bytes()))


def squashed(evidence: Floats, centres: Floats, spreads: Floats) -> Floats:
    """Evidence in units of its spread, levelled off so that no single sign can decide."""
    return _REACH * np.tanh((evidence - centres) / (_REACH * spreads))


def log_odds(evidence: Floats, regression: Rows) -> float:
    """A linear model's value. Its rows are the intercept, and each sign's centre, spread and weight."""
    (intercept,), centres, spreads, weights = map(np.array, regression)
    return float(intercept + squashed(evidence, centres, spreads) @ weights)
