"""From a survey of one image to its noise law."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.survey import Survey
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.noise.banding import without_bands
from clearbayes.noise.colour import (
    TIED,
    largest_correlation,
    typical_sigmas,
)
from clearbayes.noise.composite import Composite
from clearbayes.noise.correlated import Correlated
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.impulse import Impulse
from clearbayes.noise.law import NoiseLaw
from clearbayes.noise.outliers import replace_outliers
from clearbayes.noise.per_channel import join_channels
from clearbayes.noise.spectrum_table import SIZE, expanded, rounded, table_of
from clearbayes.noise_estimation.components import components_of
from clearbayes.noise_estimation.correlation import VOUCHED, correlated_share, odds_from_pairs
from clearbayes.noise_estimation.fit_colour import Colour
from clearbayes.noise_estimation.fit_frame import fit_banding, fit_shading, shading_of_windows
from clearbayes.noise_estimation.fit_outliers import fit_outliers
from clearbayes.noise_estimation.fit_spectrum import coloured_spectra
from clearbayes.noise_estimation.grain import white_variance
from clearbayes.noise_estimation.sensor import Sensor
from clearbayes.noise_estimation.stated import Stated

_ALIKE = 1.3  # variances within this ratio are one level, measured twice
_STRONGEST_BANDS = 1.5  # of a pixel's sigma; stronger ones are lines of text, or bars
_NOISY_SPEEDS = 400, 1600  # between these ISO speeds, a photograph comes to be expected to show its noise
_MOSTLY_KNOWN = 0.85  # with more pixels filled in, sigma would come out over 7% low
_CALMEST = 0.5  # from two photons up, stabilised counts have a variance of 0.9 or more
_NEARLY_WHITE = 1.1
_UNTIED = 0.1
_TEXTURED = 8.0
_COLOURLESS = 3  # the power to which the share of a floor is raised, if only the luminance has that floor
_EQUAL = 1e-8  # of the strongest component's power: what the differences of equal channels have


def _white_powers(floors: Floats, shares: Floats) -> list[float]:
    """Each component's noise variance. Texture lies mostly along the first axis, so the others vouch for it."""
    if len(floors) > 1 and floors[0] < _TEXTURED * floors[-1]:
        return list(np.where(floors < _ALIKE * floors[-1], floors[-1], np.minimum(floors, floors[1])) * shares[-1])
    # Noise that spares the colours is rarer than texture that does, so it needs more proof than in grey.
    proof = _COLOURLESS if len(floors) > 1 and floors[-1] > _EQUAL * floors[0] else 1
    return list(np.maximum(floors * shares**proof, floors[-1] * shares[-1]))


def _assemble(
    colours: Sequence[Colour], basis: Floats, found: Sequence[Floats | float], sensor: Sensor, lasting: bool
) -> NoiseLaw:
    """The simplest law under which the components have these spectra or variances.

    If the colours' laws were fitted to something `lasting` from plane to plane, that was texture.
    """
    # A colour that could not be measured has the white noise of its own law.
    found = [*found, *(float(colour.law != Gaussian(0)) for colour in colours if colour.blocks is None)]
    powers = np.array([np.mean(spectrum) for spectrum in found])
    if not powers.any():
        return join_channels([colour.law for colour in colours])
    powers[powers < _EQUAL * powers.max()] = 0
    white = not any(np.ndim(spectrum) for spectrum in found)
    factors = np.maximum(basis**2 @ powers, _EQUAL * powers.max())
    counted = white and all(colour.counts for colour in colours)  # one colour's skewed texture is no proof
    base = join_channels(
        [
            (lasting and colour.without_texture(factor))
            or colour.rescaled(factor, sensor, white=white, counted=counted)
            for colour, factor in zip(colours, factors, strict=True)
        ]
    )
    if white and largest_correlation(basis * powers @ basis.T) < _UNTIED:
        alike = isinstance(base, Gaussian) and np.max(base.sigma) ** 2 <= _ALIKE * np.min(base.sigma) ** 2
        return Gaussian(np.mean(base.sigma)) if alike else base  # type: ignore[attr-defined]
    side = 1 if white else SIZE
    spectra = np.array(
        [np.broadcast_to(psd * (power > 0), (side, side)) for psd, power in zip(found, powers, strict=True)]
    )
    if len(colours) > 1:
        return Composite(base, spectra if white else expanded(table_of(spectra)), basis / np.sqrt(factors)[:, None])
    if isinstance(base, Gaussian):
        return Correlated(expanded(table_of(spectra[0] / powers[0] * base.sigma**2)))
    return Composite(base, expanded(table_of(spectra / powers[0])))


def _with(law: NoiseLaw, **parts: Any) -> Composite:
    """The law as a `Composite`, with more parts."""
    if isinstance(law, Correlated):
        law = Composite(Gaussian(law.sigma), expanded(table_of(law.psd[None] / law.psd.mean())))
    return (law if isinstance(law, Composite) else Composite(law)).replace(**parts)


def _prior_odds(colours: Sequence[Colour], paired: bool) -> float:
    """The log odds of correlated noise, from all but the floor itself."""
    colour = colours[len(colours) // 2]
    if paired:
        return odds_from_pairs(colour.planes)
    speckled = colour.values.stated.radar or all(each.is_speckled for each in colours)
    return VOUCHED * max(speckled, float(np.interp(colour.values.stated.iso, _NOISY_SPEEDS, (0, 1))))


def _shaded(
    colours: Sequence[Colour], spans: Floats | None, sensor: Sensor
) -> tuple[Sequence[Colour], Floats | None, Floats | None]:
    """The colours under a map of the noise's level, its grid, and its values in windows with these `spans`.

    The last two are None if the level is the same all over the frame, or no spans are given.
    """
    if spans is None or (grid := fit_shading(colours[len(colours) // 2], spans)) is None:
        return colours, None, None
    shading = shading_of_windows(grid, spans, colours[0].planes.shape[1:])
    return thread_map(lambda colour: colour.refitted(sensor, shading), colours), grid, shading


def _fit_coloured(
    colours: Sequence[Colour], share: float, sensor: Sensor, paired: bool, spans: Floats | None
) -> tuple[Sequence[Colour], Floats | None, Floats, list[Floats | float]] | None:
    """The colours refitted for correlated noise, its shading, basis and spectra; None if it is as good as white."""
    whitened = thread_map(lambda colour: colour.whitened().refitted(sensor), colours)
    refitted, grid, shading = _shaded(whitened, spans, sensor)
    basis, components, shared = components_of(refitted, shading, paired)
    found = coloured_spectra(components, share, developed=shared > TIED)
    return (refitted, grid, basis, found) if any(np.mean(psd) > _NEARLY_WHITE * np.min(psd) for psd in found) else None


def _fit_inliers(
    survey: Survey, values: Floats, sensor: Sensor, may_correlate: bool, may_vary: bool
) -> tuple[NoiseLaw, Sequence[Colour]]:
    """The law of values without outliers, and the colours on which it was measured."""
    bands = fit_banding(values[len(values) // 2]) if may_vary else (0.0, 0.0)
    banded = values
    if any(bands):
        values = np.where(valid := np.isfinite(values), without_bands(fill_missing(values, valid), *bands), np.nan)
    stated = Stated.each(survey)
    colours: Sequence[Colour] = thread_map(
        lambda index: Colour.fit(values[index], sensor, stated[index]), range(len(values))
    )
    if all(colour.blocks is None for colour in colours):
        if any(bands):
            return _fit_inliers(survey, banded, sensor, may_correlate, may_vary=False)
        return join_channels([colour.law for colour in colours]), colours
    spans = survey.spans if may_vary else None
    shaded, grid, shading = _shaded(colours, spans, sensor)
    basis, components, shared = components_of(shaded, shading, survey.paired)
    share = correlated_share(components, _prior_odds(colours, survey.paired)) if may_correlate else 0.0
    if share and (coloured := _fit_coloured(colours, share, sensor, survey.paired, spans)):
        (colours, grid, basis, found), lasting = coloured, False
    else:
        colours = shaded
        if shared > TIED:  # a camera that ties the colours' noise ties its neighbours' too, so this was texture
            basis, components, _ = components_of(colours, shading, survey.paired, may_tie=False)
        floors, shares = np.array(thread_map(white_variance, components)).T
        found = list(_white_powers(floors, shares))
        lasting = survey.paired and not sensor.is_camera and floors.max() < _CALMEST
    law = _assemble(colours, basis, found, sensor, lasting)
    if max(bands) > _STRONGEST_BANDS * max(typical_sigmas([law.channel(at) for at in range(len(values))], values)):
        return _fit_inliers(survey, banded, sensor, may_correlate, may_vary=False)
    if grid is not None or any(bands):
        law = _with(law, shading=None if grid is None else rounded(grid), banding=bands)
    return law, colours


def _without_impulses(law: Composite, values: Floats) -> Floats:
    """Impulses replaced by their neighbours, plus noise like the others'. Without it they would pass for texture."""
    filled, rng = replace_outliers(law, values), np.random.default_rng(0)
    for planes, given in zip(filled, values, strict=True):
        replaced = (known := np.isfinite(given)) & (planes != given)
        variance = white_variance(planes)[0] / max(1 - replaced.sum() / max(known.sum(), 1), 0.05)
        planes[replaced] += rng.normal(0, variance**0.5, np.count_nonzero(replaced))
    return filled


def estimate_law(
    survey: Survey,
    outliers: Composite | None = None,
    *,
    may_correlate: bool = True,
    may_vary: bool = False,
    sensor: Sensor = Sensor(),
) -> NoiseLaw:
    """The noise law of one channel's colours.

    If impulses are known, pass them as `outliers`. Only if it `may_vary` can the law have shading and banding.
    """
    values = survey.values
    if not survey.valid.all():  # a few filled pixels disturb less than dropping every block that holds one
        scattered = regional_mean(survey.valid.astype(np.float32), 3) > _MOSTLY_KNOWN
        values = np.where(survey.valid | scattered, fill_missing(values, survey.valid), np.nan)
    found = outliers or (fit_outliers(values) if sensor == Sensor() else None)
    if found is None:
        law, colours = _fit_inliers(survey, values, sensor, may_correlate, may_vary)
        faint = all(colour.only_rounds(law.channel(index)) for index, colour in enumerate(colours))
        return Gaussian(0) if faint and sensor == Sensor() else law
    if not isinstance(found, Composite):
        return found
    rest, _ = _fit_inliers(survey, _without_impulses(found, values), sensor, may_correlate=False, may_vary=False)
    return found.replace(base=rest.base if isinstance(rest, Composite) else rest)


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
