"""Blind noise of views that each have their own: the bands of a cube, a few unequal planes, or radar dates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey, survey_of
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.series.grouping import middle, sample_of
from clearbayes.estimators.series.runs import needs_flow
from clearbayes.estimators.series.shifts import track
from clearbayes.noise import Composite, Gamma
from clearbayes.noise.curve import stabiliser_of
from clearbayes.noise.field import NoiseField
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import NoiseLaw
from clearbayes.noise.per_channel import join_channels
from clearbayes.noise.speckle import looks_of
from clearbayes.noise_estimation.fit_law import estimate_law

_MOST_PLANES = 64
_SIDE = 384
_DATES, _SPECKLE_LAG, _SPECTRUM_SIDE = 16, 2, 32
_UNEQUAL = 1.3  # sigmas within this ratio are one level, measured twice


def unexplained_sigmas(bands: Floats) -> Floats:
    """For each band, the standard deviation of what a regression on all others leaves: its noise, and no texture."""
    flat = bands.reshape(len(bands), -1).astype(np.float64)
    flat = flat - flat.mean(axis=1, keepdims=True)
    scales = np.linalg.norm(flat, axis=1)
    flat /= np.where(scales > 0, scales, 1)[:, None]
    precision = np.linalg.inv(flat @ flat.T + 1e-12 * np.eye(len(flat)))
    variances = 1 / precision.diagonal()
    # The residual also holds the other bands' noise, times their coefficients. Fixed-point steps take that out.
    squares, noise = (precision * variances[:, None]) ** 2 - np.eye(len(flat)), variances
    dof = max(flat.shape[1] - len(flat), 1)
    squares = np.maximum(squares - variances[:, None] * precision.diagonal() / dof, -1) * (1 - np.eye(len(flat)))
    for _ in range(20):
        noise = (noise + np.clip(variances - squares @ noise, variances / 4, variances)) / 2
    return scales * np.sqrt(noise / dof)


def band_law(source: Source) -> NoiseLaw | None:
    """The law of bands that are joined as colours: one for all if that fits, and else a sigma for each.

    None if the bands have too few pixels to be regressed on each other.
    """
    survey = survey_of(source, 0, windows=1)
    bands = fill_missing(survey.values, survey.valid)
    if bands[0].size < 3 * len(bands):
        return None
    sigmas, firsts = unexplained_sigmas(bands), np.linspace(0, len(bands) - 2, 6).astype(int)
    pairs = np.add.outer(firsts, (0, 1)).ravel()
    shared = estimate_law(Survey(survey.values[None, pairs, 0], survey.valid[None, pairs, 0], paired=True))
    if shared.signal_dependent or shared.spectrum is not None or shared.has_outliers:
        levels = unexplained_sigmas(stabiliser_of(shared.inliers, bands).stabilise(bands))
        low, high = np.quantile(levels, [0.05, 0.95])
        if shared.has_outliers or 1 / _UNEQUAL < low <= high < min(_UNEQUAL * low, _UNEQUAL):
            return shared
    return Gaussian(sigmas)


def without_blanks(survey: Survey) -> Survey:
    """A series' survey without the windows of dropped or wholly missing views, or those paired with them."""
    shown = np.ptp(fill_missing(survey.values, survey.valid), axis=(2, 3)).any(axis=0)
    if survey.paired:
        shown = shown.reshape(-1, 2).all(axis=1).repeat(2)
    if shown.all() or not shown.any():
        return survey
    return replace(
        survey,
        values=survey.values.compress(shown, axis=1),
        valid=survey.valid.compress(shown, axis=1),
        share=survey.share * float(shown.mean()),
        sigmas=None if survey.sigmas is None else survey.sigmas.compress(shown, axis=1),
        spans=None if survey.spans is None else survey.spans[shown],
    )


def rough_sigmas(planes: Floats) -> Floats:
    """A quick measure of each plane's noise, which texture inflates: from the median size of its finest checkers."""
    step = max(planes[0].size // 16_000, 1)  # only these rows are needed
    bends = planes[:, :-2:step] - 2 * planes[:, 1:-1:step] + planes[:, 2::step]
    checkers = np.diff(bends, 2, axis=2).reshape(len(planes), -1)
    if not checkers.size:
        return np.zeros(len(planes))
    return np.median(abs(checkers[:, :: checkers.shape[1] // 8000 + 1]), axis=1) / (6 * 0.6745)


def plane_law(source: Source) -> NoiseLaw | None:
    """A Gaussian sigma for each of a few planes, if they clearly differ in it; otherwise None.

    A dropped or wholly missing plane is one value throughout, and says nothing of the others' noise.
    """
    layout = source.layout
    count, axis = layout.extent[0], layout.roles[1]
    if not 1 < count <= _MOST_PLANES or min(layout.extent[1:]) < 24 or len(layout.units()) > 1:
        return None
    sample = sample_of(source, count, _SIDE // 2)[0]
    shown = np.flatnonzero(np.ptp(sample, axis=(1, 2)))
    if len(shown) < 2 or (rough := rough_sigmas(sample[shown])).max() <= _UNEQUAL**0.75 * rough.min():
        return None
    values, valid = source.read(middle(layout, 0, count, _SIDE))

    def law_of(plane: int) -> NoiseLaw:
        return estimate_law(Survey(values[:, plane, None], valid[:, plane, None]))

    def is_plain(law: NoiseLaw) -> bool:
        return not (
            law.signal_dependent or law.has_outliers or law.colour_mixing or law.channel(0).spectrum is not None
        )

    # Photons or speckle make bright planes noisier under one law, which all planes together measure best.
    if not any(is_plain(law_of(plane)) for plane in shown[np.argsort(rough)[-2:]].tolist()):
        return None
    laws, filled = thread_map(law_of, range(count)), fill_missing(values, valid)
    sigmas = np.sqrt(
        [
            np.mean([law.channel(at).variance(colour[plane]).mean() for at, colour in enumerate(filled)])
            for plane, law in enumerate(laws)
        ]
    )
    if sigmas[shown].max() <= _UNEQUAL * sigmas[shown].min() or np.mean([is_plain(laws[at]) for at in shown]) < 0.5:
        return None
    return Gaussian(sigmas.reshape([-1 if at == axis else 1 for at in range(len(layout.shape))]))


def _speckle_of_channel(source: Source, channel: int, scale: Gamma) -> NoiseLaw | None:
    """Speckle as it shows in the ratios of successive dates, which hold no texture. None if the scene moves.

    Whatever changes from date to date in patches of a few pixels counts as speckle; wider changes do not.
    """
    values, valid = source.read(middle(source.layout, channel, _DATES, _SIDE // 2))
    values = scale.to_linear(values)
    valid = valid & (values > 0) & (np.ptp(values, axis=(2, 3), keepdims=True) != 0)  # a blank date has no speckle
    if len(values) > 1 or min(values.shape[2:]) < 24 or values.shape[1] < 3 or valid.mean() < 0.5:
        return None
    logs = fill_missing(np.log(np.where(valid, values, 1)), valid)[0].astype(np.float32)
    known, ratios = valid[0, 1:] & valid[0, :-1], np.diff(logs, axis=0) * 0.5**0.5
    ratios = (ratios - regional_mean(ratios, 3)) * known
    if not known.any() or not (sigma := float(np.median(abs(ratios[known]))) / 0.6745):
        return None
    if needs_flow(logs / sigma, places := track(logs / sigma, NoiseField())[0], NoiseField()) or places.any():
        return None
    ratios = np.clip(ratios, -4 * sigma, 4 * sigma)  # changes of single targets are no speckle
    lags = np.fft.ifft2(np.mean(abs(np.fft.fft2(ratios)) ** 2, axis=0)).real / known.mean() / ratios[0].size
    near, kept = np.arange(-_SPECKLE_LAG, _SPECKLE_LAG + 1), np.zeros((_SPECTRUM_SIDE, _SPECTRUM_SIDE))
    kept[np.ix_(near, near)] = lags[np.ix_(near, near)] / lags[0, 0]
    spectrum = np.maximum(np.fft.fft2(kept).real, 0.02)
    speckle = scale.replace(looks=looks_of(lags[0, 0]))
    white = np.sum(kept**2) - 1 < 3 * near.size**2 / known.sum() + 0.005
    return speckle if white else Composite(speckle, spectrum[None] / spectrum.mean())


def speckle_between_dates(source: Source, laws: Sequence[Gamma]) -> NoiseLaw | None:
    """The speckle of each channel measured anew between its dates, on the scale of its law in `laws`."""
    if len(laws) != source.layout.channels:
        return None
    amplitude = all(law.amplitude for law in laws)
    measured = [_speckle_of_channel(source, at, law.replace(amplitude=amplitude)) for at, law in enumerate(laws)]
    return None if None in measured else join_channels(list(filter(None, measured)))
