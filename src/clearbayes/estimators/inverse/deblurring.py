"""Choosing how to undo a blur, by the kind of scene that the data show."""

from dataclasses import replace

import numpy as np

from clearbayes.core.filters import fill_missing, halve, regional_mean, smooth
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.thinning import thinned
from clearbayes.core.tiling import Tile
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.channel import Channel, Settings
from clearbayes.estimators.inverse.emission import Emission
from clearbayes.estimators.inverse.padded_blur import core_share
from clearbayes.estimators.inverse.point_sources import PointSources
from clearbayes.estimators.inverse.problem import Observed, Problem, middle_of
from clearbayes.estimators.inverse.stopband_noise import excess_noise
from clearbayes.estimators.law_plan import LawPlan
from clearbayes.noise import NoiseLaw
from clearbayes.operators.base import Shape

_ASYMMETRY = 5.0  # the greatest height above the surroundings, over the greatest depth below them
_SKEWED = 3.0  # the same for the bright and dark quantiles around the median
_WINDOWS = (1, 768, 768), (48, 160, 160)  # of a picture and of a volume, for measuring the noise
_TRIALS = (1, 160, 160), (20, 48, 48)  # and for a trial of the PSF
_GAPS = 5.0  # for a texture with no empty region; in haze, uneven dark regions are the rule
_MOSTLY_HAZE = 0.4  # of the light in the PSF's core
_FENCE = 3.0  # times the range of most values, by which a source lies above it
_CLEAR = 1.5  # sigmas; noise alone gives 0.8
_BALANCED = 1.8  # bright detail over dark; spots give 2 or more
_BRIGHT = 15.0  # sigmas; fainter sources leave no moat


def _grey(survey: Survey) -> Floats:
    return smooth(fill_missing(survey.values, survey.valid).mean(axis=0))


def _has_bright_sources(survey: Survey, sigma: float) -> bool:
    """Whether the image reaches far above its surroundings, and hardly below them. Edges do both alike."""
    detail = (grey := _grey(survey)) - regional_mean(grey, 4)
    return bool(detail.max() > max(-_ASYMMETRY * detail.min(), _BRIGHT * sigma))


def _is_mostly_dark(survey: Survey) -> bool:
    low, usual, high = np.quantile(thinned(_grey(survey), 50_000), [0.005, 0.5, 0.995])
    return bool(high - usual > _SKEWED * (usual - low))


def _is_emission(survey: Survey, law: NoiseLaw) -> bool:
    """The classifier can take a blurred photograph for a micrograph, so most of the image must also be dark."""
    return _is_mostly_dark(survey) and LawPlan.fit(law, survey, classify=True).emission == 1


def _sums_light(general: Problem, survey: Survey, *, estimated: bool) -> bool:
    """Whether each value is a mean of the light around it, with independent noise."""
    channel, psf = general.channel, general.stencil.psf
    if not (np.isclose(channel.gain, 1) and abs(psf).sum() < 1.1 and survey.valid.all(axis=0).any()):
        return False
    level = np.array([float(survey.values[survey.valid].mean())])
    laws = [noise.law for noise in channel.noises]
    # A stated bias or spectrum is for the general problem; an estimated one may only be the scene's.
    plain = estimated or all(law.inliers.expectation(level) == level and law.spectrum is None for law in laws)
    return plain and min(general.extent[1:]) > 1 and not any(law.heavy_tailed for law in laws)


def _liveliest(values: Floats, sides: Shape) -> tuple[slice, ...]:
    """The box of (planes, rows, columns) `sides` around the place where a window has the most detail."""
    from scipy.ndimage import uniform_filter

    coarse = halve(halve(values.mean(axis=0)))
    cells = np.maximum(np.array(sides) // (1, 4, 4), 1)
    detail = uniform_filter(np.sqrt(abs(coarse - smooth(coarse))), cells, mode="constant")
    middle = np.multiply(np.unravel_index(detail.argmax(), detail.shape), (1, 4, 4))
    corner = np.maximum(np.minimum(middle - np.array(sides) // 2, np.subtract(values.shape[1:], sides)), 0)
    return slice(None), *map(slice, corner.tolist(), (corner + sides).tolist())


def emission_for(general: Problem, survey: Survey, source: Source, gaps: float = _GAPS) -> Emission:
    """Measure what the tiles of an emission scene must agree on."""
    psf, darks, excesses = general.stencil.psf, [], []
    window, known = middle_of(source, survey.channel, _WINDOWS[len(psf) > 1])
    for noise, values, valid, middle in zip(general.channel.noises, survey.values, survey.valid, window, strict=True):
        darks.append(max(noise.law.least_clean, 0.0 if np.min(values, where=valid, initial=0) == 0 else -np.inf))
        excesses.append(excess_noise(middle, noise.deviation, psf))
    emission = Emission(*general.parts, darks, excesses, gaps * core_share(psf))
    # Haze from outside a small window would pass for an error of the PSF.
    if core_share(psf) < _MOSTLY_HAZE or survey.sigmas is not None:
        return emission
    box = _liveliest(window, _TRIALS[len(psf) > 1])
    trial = Observed(window[box], known[box].astype(window.dtype), None, None, Tile(box, box))
    trial = emission.inliers(trial)
    return (emission.with_residual_noise(trial) if len(psf) == 1 else emission).with_psf_error(trial)


def _without_sources(survey: Survey, sigma: float) -> Survey:
    """With all that lies far above most of the image missing."""
    low, high = np.quantile(thinned(grey := _grey(survey), 50_000), [0.1, 0.9])
    return replace(survey, valid=survey.valid & (grey <= high + _FENCE * (high - low + sigma)))


def _has_edges(survey: Survey, sigma: float) -> bool:
    """Whether detail stands out of the noise, and is dark about as often as bright, as in a photograph."""
    detail = (grey := _grey(survey)) - regional_mean(grey, 2)
    low, high = np.quantile(thinned(detail, 50_000), [0.01, 0.99])
    return bool(-low > max(_CLEAR * sigma, high / _BALANCED))


def _refitted(general: Problem, survey: Survey, law: NoiseLaw, settings: Settings) -> Problem:
    """With the contrast and the noise of this survey, which may lack the saturated values."""
    found = Channel.fit(survey, law, general.extent, settings, general.channel.gain)
    noises = [replace(new, ceiling=old.ceiling) for new, old in zip(found.noises, general.channel.noises, strict=True)]
    return replace(general, channel=replace(found, noises=noises))


def deblurring(general: Problem, survey: Survey, source: Source, law: NoiseLaw, *, estimated: bool) -> Problem:
    """The `general` problem for a photograph, and one that keeps light positive for what emits it."""
    channel, in_depth = general.channel, len(general.stencil.psf) > 1
    if not (_sums_light(general, survey, estimated=estimated) and general.reach):
        return general
    if in_depth:  # only a microscope blurs across planes
        return general if channel.settings.prior else emission_for(general, survey, source)
    bright = not channel.has_outliers and _has_bright_sources(survey, channel.sigma)
    # The general prior also draws on the neighbouring planes of a series.
    if not bright and (channel.settings.prior or survey.paired or not _is_emission(survey, law)):
        return general
    if not bright:
        emission = emission_for(general, survey, source)
        return PointSources(*general.parts, emission, emission)
    # The PSF's error lies around the sources, which allow for it, and not all over the sky.
    exact = _refitted(general, survey, law, replace(channel.settings, blurs=()))
    emission = emission_for(exact, survey, source, 0.0 if _is_mostly_dark(survey) else _GAPS)
    behind = _without_sources(survey, exact.channel.sigma)
    blurs = [replace(blur, noise=0.0) for blur in channel.settings.blurs]  # the sources drown it in the spectrum
    diffuse = _refitted(general, behind, law, replace(channel.settings, blurs=blurs))
    is_photograph = _has_edges(behind, diffuse.channel.sigma) and not _is_mostly_dark(behind)
    return PointSources(*exact.parts, emission, diffuse if channel.settings.prior or is_photograph else emission)
