"""What an image's own file states of its noise."""

import re
from dataclasses import dataclass

import numpy as np

from clearbayes.core.filters import fill_missing, median
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise_estimation.sensor import Sensor

_POLARISATION = re.compile(r"(?<![A-Za-z])[HV]{2}(?![A-Za-z])", re.IGNORECASE)


def stated_law(source: Source) -> Gaussian | None:
    """Gaussian noise with the map in ``metadata["errors"]``; None if there is none of the image's shape.

    Errors that were computed from the counts follow their noise, and would bias a result towards its low pixels. So
    the map's 3 x 3 median is taken, except where a pixel is said to be much noisier than that.
    """
    errors = source.image.metadata.get("errors")
    if errors is None or errors.shape != source.layout.shape:
        return None
    sigmas = np.atleast_2d(np.asarray(errors, np.float32))
    usual = median(sigmas := fill_missing(sigmas, np.isfinite(sigmas)))
    return Gaussian(np.where(sigmas > 1.7 * usual, sigmas, usual).reshape(errors.shape))


def _iso_speed(tags: bytes) -> float:
    from clearbayes.core.exif import iso_speed  # late, since arrays need no Pillow

    return iso_speed(tags)


@dataclass(frozen=True)
class Stated:
    """What a file says of one colour's sensor. Headers go stale, so this is evidence and no more.

    Parameters
    ----------
    black : float, optional
        The value in the dark.
    camera : Sensor, optional
        The gain, and the read noise if that is stated too.
    radar : bool
        The file names a polarisation.
    iso : float
        A photograph's ISO speed, or 0.
    """

    black: float | None = None
    camera: Sensor | None = None
    radar: bool = False
    iso: float = 0.0

    @classmethod
    def each(cls, survey: Survey) -> list["Stated"]:
        """For each colour of a survey."""
        known, metadata, count = survey.description, survey.metadata, len(survey.values)
        blacks = known.black if len(known.black) == count else known.black[:1] * (len(set(known.black)) == 1) * count
        if known.role in ("restored", "stack"):  # the noise is no longer the sensor's
            return [cls(black) for black in blacks or [None] * count]
        camera = None
        if electrons := metadata.get("electrons per count"):
            camera = Sensor(1 / electrons, read_noise=metadata.get("read electrons", 0) / electrons or None)
        radar = any(_POLARISATION.search(name) for name in (*known.channels, metadata.get("polarisation", "")))
        iso = _iso_speed(metadata["exif"]) if metadata.get("exif") else 0.0
        return [cls(black, camera, radar, iso) for black in blacks or [None] * count]
