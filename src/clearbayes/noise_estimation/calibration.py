"""The few constants of the estimator that are fitted to pictures, by ``training/calibrate_noise.py``."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    """Weights of linear models, whose first entries stand alone; and a few scales.

    Parameters
    ----------
    grain : tuple of float
        For `grain_evidence`: how much of a white floor is the picture's own grain.
    grey, colour : tuple of float
        For `evidence_of`: the log odds that a coloured floor is noise, and not the picture's texture.
    shares : tuple of tuple of float
        For `texture_evidence`: the log of the noise's share of a coloured floor. There is one row for ordinary
        components, one for a camera's luminance, and one for its colours.
    margins : tuple of float
        What is added to each of those for the best result. Cameras smooth calm regions more than busy ones.
        The last is added for each coarser scale, where too much noise costs more signal.
    errors : tuple of float
        The standard deviation of such a log share: at least, and for each unit of three signs of texture.
    smoothness : tuple of float
        The prior of a log spectrum: the height, length and knee of its curve, the height and length of its surface,
        and the height of its ridges. Last comes the scatter within a ring, as a share of the ring's error.
    """

    grain: tuple[float, ...]
    grey: tuple[float, ...]
    colour: tuple[float, ...]
    shares: tuple[tuple[float, ...], ...]
    margins: tuple[float, ...]
    errors: tuple[float, ...]
    smoothness: tuple[float, ...]


CALIBRATION = Calibration(
    grain=(3.41, -0.52, -0.55, -2.61, 2.87, 6.36, 1.19, 0.82),
    grey=(
        -0.87,
        0.54,
        -0.68,
        0.75,
        -0.25,
        1.27,
        -0.51,
        1.82,
        0.85,
        -1.21,
        -0.31,
        -1.66,
        0.58,
        0.69,
        -4.13,
        -1.55,
        3.87,
        0.78,
        -0.31,
        0.35,
    ),
    colour=(-6.4, 1.65, -1.59, -1.11, -0.93, 0.53, 1.0, 0.35, -0.35, -0.21, -1.11, 1.35, 2.92, -0.39, -2.9, 0.35),
    shares=(
        (-0.0, 0.01, -0.5, -0.54, -0.12, -0.56, 0.68, 0.16, -0.06, -0.51, 0.04, -0.0),
        (0.15, -0.07, -0.15, 0.23, 0.4, -0.37, 0.21, 0.21, -0.22, -0.27, -0.86, -0.18),
        (0.06, -0.03, -0.11, -0.26, 1.3, -0.36, 0.21, -0.56, 0.05, 0.22, -0.0, -0.04),
    ),
    margins=(0.05, 0.65, 0.15, -0.15),
    errors=(0.04, 0.05, 0.2, 0.6),
    smoothness=(1.0, 2.0, 0.3, 2.0, 1.0, 0.2, 0.7),
)
