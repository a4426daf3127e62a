"""From a survey of one image to its noise law."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.survey import Survey
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.noise.colour import (
    DEVELOPED,
    TIED,
    camera_colours,
    largest_correlation,
    mix,
    principal_colours,
    shared_sigma,
    sharing,
    typical_sigmas,
)
from clearbayes.noise.composite import Composite, join_channels
from clearbayes.noise.correlated import Correlated
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.impulse import Impulse
from clearbayes.noise.law import NoiseLaw, Stabilisable
from clearbayes.noise.outliers import replace_outliers
from clearbayes.noise_estimation.fit_colour import fit_colour, rescaled
from clearbayes.noise_estimation.fit_outliers import fit_outliers
from clearbayes.noise_estimation.fit_spectrum import SIZE, fit_spectra

_ALIKE = 1.2  # variances within this ratio are one level, measured twice
_UNTIED = 0.1
_TEXTURED = 8.0


def components_of(
    laws: Sequence[Stabilisable], stabilised: Sequence[Floats | None], values: Floats
) -> tuple[Floats, Floats, Floats | None]:
    """A colour basis; the image along it, with noise of one level; and the map that levelled tied colours."""
    measurable = [planes is not None for planes in stabilised]
    channels = np.array([np.zeros(values.shape[1:], np.float32) if planes is None else planes for planes in stabilised])
    scale, shared = None, sharing(channels) if all(measurable) else 0
    if shared > TIED:
        typical, valid = typical_sigmas(laws, values), np.isfinite(values)
        filled = fill_missing(values, valid)
        scale = np.array(typical, values.dtype)[:, None, None, None] * shared_sigma(laws, typical, filled)
        channels = np.where(np.isnan(channels), np.nan, (values - regional_mean(filled, 5)) / scale).astype(np.float32)
    developed = len(channels) == 3 and shared > DEVELOPED
    basis = (
        camera_colours(channels, typical) if developed else principal_colours(channels, measurable, tied=shared > TIED)
    )
    return basis, mix(np.linalg.inv(basis), channels) if len(basis) > 1 else channels, scale


def _fit_stationary(values: Floats, *, may_correlate: bool, paired: bool = False) -> NoiseLaw:
    laws, stabilised = zip(*thread_map(fit_colour, values), strict=True)
    measurable = [planes is not None for planes in stabilised]
    if not any(measurable):
        return join_channels(laws)
    basis, components, scale = components_of(laws, stabilised, values)
    count = sum(measurable)
    if paired:  # what neighbouring planes share is not noise, however fine and even it is
        components = (components[:, ::2] - components[:, 1::2]) * 0.5**0.5
    found = fit_spectra(components[:count], may_correlate)
    # Texture lies mostly along the first axis. White noise on all others, and not much more there, is one white noise.
    plain = scale is None and count > 1 and not any(np.ndim(spectrum) for spectrum in found[1:])
    if plain and np.mean(found[0]) < _TEXTURED * found[-1]:
        found = (
            [found[-1]] * count
            if max(found[1:]) < _ALIKE**2 * found[-1]
            else [min(float(np.mean(found[0])), found[1]), *found[1:]]
        )
    # A colour that could not be measured has the white noise of its own law.
    rest = [float(law != Gaussian(0)) for law, measured in zip(laws, measurable, strict=True) if not measured]
    powers = np.array([*map(np.mean, found), *rest])
    powers[powers < 1e-8 * powers.max()] = 0  # the differences of equal channels
    if not powers[:count].any():
        return join_channels(laws)
    white = not any(np.ndim(spectrum) for spectrum in found)
    independent = white and largest_correlation(basis * powers @ basis.T) < _UNTIED
    factors = np.maximum(basis**2 @ powers, 1e-8 * powers.max())
    scaled = [rescaled(law, factor, planes, white) for law, factor, planes in zip(laws, factors, values, strict=True)]
    base = join_channels(scaled)
    if independent:
        alike = isinstance(base, Gaussian) and np.max(base.sigma) ** 2 <= _ALIKE * np.min(base.sigma) ** 2
        return Gaussian(np.mean(base.sigma)) if alike else base  # type: ignore[attr-defined]
    side = 1 if white else SIZE
    spectra = np.array(
        [
            np.broadcast_to(spectrum * (power > 0), (side, side))
            for spectrum, power in zip([*found, *rest], powers, strict=True)
        ]
    )
    if len(laws) == 1:
        spectra = spectra / powers[0]
        return Correlated(spectra[0] * base.sigma**2) if isinstance(base, Gaussian) else Composite(base, spectra)
    return Composite(base, spectra, basis / np.sqrt(factors)[:, None])


def estimate_law(survey: Survey, outliers: Composite | None = None, *, may_correlate: bool = True) -> NoiseLaw:
    """The noise law of one channel's colours. If impulses are known, pass them as `outliers`."""
    values = survey.values
    if not survey.valid.all():  # a few filled pixels disturb less than dropping every block that holds one
        sparse = survey.valid.mean() > 0.99
        values = fill_missing(values, survey.valid) if sparse else np.where(survey.valid, values, np.nan)
    found = outliers or fit_outliers(values)
    if found is None:
        return _fit_stationary(values, may_correlate=may_correlate, paired=survey.paired)
    if not isinstance(found, Composite):
        return found
    # Replacing impulses by their neighbours correlates the noise, so no spectrum is fitted.
    rest = _fit_stationary(replace_outliers(found, values), may_correlate=False)
    base = rest.base if isinstance(rest, Composite) else rest
    if found.salt_and_pepper and isinstance(base, Gaussian):  # the pixels that were filled in have no noise
        base = Gaussian(base.sigma / (1 - found.impulses) ** 0.7)
    return found.replace(base=base)


def with_inlier_noise(law: NoiseLaw, values: Floats, valid: Any) -> NoiseLaw:
    """Put pure impulses over Gaussian noise, which stands for the detail that neighbours cannot predict.

    Without it, no residual could be tested. `values` and `valid` are one colour of a survey. Other laws are returned.
    """
    if not (isinstance(law, Impulse) and law.probability):
        return law
    impulses = Composite(Gaussian(0), impulses=law.probability, impulse_range=(0, law.levels - 1))
    found = estimate_law(Survey(values[None], valid[None]), impulses)
    level = np.sqrt(found.variance(values[valid][::7].astype(float)).mean()) if valid.any() else 0
    return impulses.replace(base=Gaussian(max(2 * level, law.levels / 64)))
