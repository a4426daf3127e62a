"""Finding an image's noise law."""

from typing import Any

from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.core.threads import thread_map, using_workers
from clearbayes.noise import NoiseLaw
from clearbayes.noise.composite import join_channels
from clearbayes.noise_estimation.fit_law import estimate_law


def estimate_noise(image: Any, *, axes: str | None = None, mask: Any = None, workers: int | None = None) -> NoiseLaw:
    """Estimate the noise of one image.

    For each channel this finds how the variance depends on the intensity, how the noise is
    correlated in space and between colours, and whether there are impulses. Large images are sampled.

    Parameters
    ----------
    image, axes, mask, workers
        As in `denoise`.

    Returns
    -------
    NoiseLaw
        The simplest law that fits, in the image's units. Pass it as ``noise=``, or save it with
        `clearbayes.noise.save`.
    """
    source = Source.of(image, axes, mask)
    with using_workers(workers):
        return join_channels(
            thread_map(lambda channel: estimate_law(survey_of(source, channel)), range(source.layout.size("C")))
        )
