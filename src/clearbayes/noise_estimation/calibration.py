"""The few constants of the estimator that are fitted to pictures, by ``training/calibrate_noise.py``."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    """Weights of linear models. Each has a first entry that stands alone.

    Parameters
    ----------
    grain : tuple of float
        For `grain_evidence`: how much of a white floor is the picture's own grain.
    grey, colour : tuple of float
        For `correlation_evidence`: the log odds that a coloured floor is noise, and not the picture's texture.
    shares : tuple of tuple of float
        For `texture_evidence`: the log of the noise's share of a coloured floor. There is one row for ordinary
        components, one for a camera's luminance, and one for its colours.
    margins : tuple of float
        What is added to each of those for the best result. Cameras smooth calm regions more than busy ones.
    """

    grain: tuple[float, ...]
    grey: tuple[float, ...]
    colour: tuple[float, ...]
    shares: tuple[tuple[float, ...], ...]
    margins: tuple[float, ...]


CALIBRATION = Calibration(
    grain=(-1.1, -0.05, -1.79, -3.25, 2.66, 1.82, 1.17),
    grey=(
        -3.4,
        1.45,
        -0.04,
        -0.14,
        -0.44,
        1.14,
        -0.44,
        0.36,
        0.41,
        -0.65,
        1.72,
        0.1,
        -1.55,
        -1.51,
        0.99,
        -0.22,
        -0.14,
        -0.79,
        -1.92,
        -1.74,
        0.6,
        -0.02,
        0.34,
        -0.64,
        -0.57,
        0.18,
        0.16,
        -0.8,
        0.05,
    ),
    colour=(
        -8.58,
        1.62,
        -0.53,
        0.22,
        -1.21,
        -0.37,
        -0.37,
        -0.03,
        -1.33,
        0.02,
        2.18,
        -0.87,
        -1.53,
        -0.59,
        0.62,
        -0.37,
        2.3,
        1.68,
        1.18,
        0.04,
        -3.69,
    ),
    margins=(0.05, 0.5, 0.0),
    shares=(
        (0.05, -0.01, -0.72, -0.42, -0.34, -0.29, 0.52, 0.36, -0.3, -0.82, 0.06, -0.03),
        (0.02, -0.26, -0.13, 0.3, 0.41, -0.16, 0.38, 0.07, -0.07, -0.27, -0.93, -0.05),
        (0.17, -0.07, -0.1, -0.28, 1.2, -0.21, 0.04, -0.56, -0.27, 0.21, 0.01, -0.04),
    ),
)
