"""Finding an image's noise law."""

from dataclasses import replace
from typing import Any

import numpy as np

from clearbayes.core.source import Source, as_image, is_dask
from clearbayes.core.survey import survey_of
from clearbayes.core.threads import thread_map, using_workers
from clearbayes.noise import Gamma, NoiseLaw
from clearbayes.noise.per_channel import join_channels
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.noise_estimation.sensor import Sensor


def as_intensity(given: Any) -> Any:
    """A complex image's ``abs(z)**2``, with a note; any other image as it is."""
    image = as_image(given)
    if getattr(getattr(image.data, "dtype", None), "kind", "") != "c":
        return given
    field = image.data if is_dask(image.data) else np.asanyarray(image.data)
    intensity = field.real**2 + field.imag**2
    notes = *image.metadata.get("notes", ()), "complex values taken as the intensity abs(z)**2"
    return replace(image, data=intensity, metadata={**image.metadata, "notes": notes}).described(dtype=None)


def estimate_noise(
    image: Any,
    *,
    gain: float | None = None,
    offset: float | None = None,
    read_noise: float | None = None,
    looks: float | None = None,
    radar: str | None = None,
    axes: str | None = None,
    mask: Any = None,
    workers: int | None = None,
) -> NoiseLaw:
    """Estimate the noise of one image.

    For each channel this finds how the variance depends on the intensity and on the place in the frame, how the
    noise is correlated in space and between colours, and whether there are bands or impulses. Large images are
    sampled. Whatever is given of the sensor is kept, and the rest is estimated.

    Parameters
    ----------
    image, axes, mask, workers
        As in `denoise`.
    gain, offset, read_noise : float, optional
        A camera's counts per photon, the value that it gives without light, and its read noise in counts.
    looks : float, optional
        A radar image's equivalent number of looks.
    radar : {"intensity", "amplitude", "decibels"}, optional
        The scale that a radar image's values are in.

    Returns
    -------
    NoiseLaw
        The simplest law that fits, in the image's units. Pass it as ``noise=``, or save it with
        `clearbayes.noise.save`.
    """
    source, sensor = Source.of(as_intensity(image), axes, mask), Sensor(gain, offset, read_noise, looks, radar)

    def fit(channel: int) -> tuple[NoiseLaw, bool]:
        survey = survey_of(source, channel)
        return estimate_law(survey, may_vary=True, sensor=sensor), survey.paired

    with using_workers(workers):
        laws, paired = zip(*thread_map(fit, range(source.layout.size("C"))), strict=True)
    speckles = [law.inliers for law in laws if isinstance(law.inliers, Gamma)]
    if speckles and looks is None and all(paired):
        from clearbayes.estimators.series.view_noise import speckle_between_dates  # it imports SciPy's FFT

        return speckle_between_dates(source, speckles) or join_channels(laws)
    return join_channels(laws)
