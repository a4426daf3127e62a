"""The noise that an image's own file states."""

import numpy as np

from clearbayes.core.filters import fill_missing, median
from clearbayes.core.source import Source
from clearbayes.noise.gaussian import Gaussian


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
