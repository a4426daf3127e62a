"""A given PSF as the mean of a prior: it is kept, refined, or contradicted by the image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clearbayes.blur_estimation.hypotheses import LEAST_SIDE, SOFTEST, Blur, find_blur
from clearbayes.blur_estimation.phase import is_turned, mismatch
from clearbayes.blur_estimation.pyramid import Picture, offsets_of
from clearbayes.blur_estimation.spectrum import SpectralFit, Spectrum
from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.observation.psf import checked_psf

_LEAST_SIDE, _LEAST_PIXELS = 12, 256
_SIDE, _VOLUME_SIDE = 384, 96
_WIDTHS, _FINE_STEP = (0.93, 0.85, 0.77, 0.68, 0.58, 0.48, 0.38, 0.25, 0.0), 0.02
_NARROWEST = 0.7  # a PSF that must shrink further was not meant for this image
_TRUST = (2.5, 6.0), (10.0, 25.0)
"""The log of the prior odds for the given width: against a small change and a large one, each for an ordinary scene
and for one whose spectrum has a pattern of its own."""
_TRUST_FOR_VOLUMES = 50.0  # their planes may also differ in gain
_RESHAPING = 30.0  # the same against another shape, which has far more freedom
_NOTABLE_ERROR, _LARGEST_ERROR = 0.25, 0.5  # shares of the PSF's power
_FARTHEST = 0.06  # of the harm that the blur does; a PSF that must change more is refused
_TOO_SHARP = "the image is too sharp for the PSF and shows no blur, so only noise was removed"
_OTHER_KIND = "the image does not show this PSF's marks, and its blur is of another kind"
_FLIPPED = "the PSF is flipped, as for a correlation; turn it by 180 degrees"


class Contradiction(InputError):
    """The image was not blurred by this PSF. The message gives the cause."""


def _narrowed(psf: Floats, factors: tuple[float, ...]) -> Floats:
    """The PSF shrunk towards its centroid by a factor along each axis, with its light kept."""
    for axis, factor in enumerate(factors):
        places, profile = np.arange(psf.shape[axis]), np.moveaxis(psf, axis, 0).reshape(psf.shape[axis], -1).sum(axis=1)
        places = places - round(profile @ places / profile.sum())
        psf = np.moveaxis(np.tensordot(np.sinc(places[:, None] - factor * places), psf, (1, axis)), 0, axis)
    return psf / psf.sum()


class _Trial(NamedTuple):
    """The given PSF at a share of its `width`."""

    width: float
    psf: Floats
    fit: SpectralFit


def _best_width(
    spectrum: Spectrum, psf: Floats, shrinks: Sequence[bool], given: SpectralFit, sharp: SpectralFit
) -> _Trial:
    """The most probable width along the axes that it `shrinks`. A wider PSF looks just like a softer scene."""

    def tried(width: float, near: SpectralFit) -> _Trial:
        candidate = _narrowed(psf, tuple(width if shrink else 1 for shrink in shrinks))
        return _Trial(width, candidate, spectrum.fit(candidate, near if near.error_share < _NOTABLE_ERROR else None))

    best = last = mild = first = _Trial(1.0, psf, given)
    for width in _WIDTHS:
        last = tried(width, last.fit)
        if last.fit.evidence > best.fit.evidence:
            best, mild = last, last if width >= _NARROWEST else mild
        # The evidence can dip on the way to a far narrower PSF, so the search goes on while no blur does better.
        elif best.fit.evidence > sharp.evidence:
            break

    is_unusual = not spectrum.is_ordinary(given, sharp)

    def is_demanded(trial: _Trial) -> bool:
        # Points show a small change in width well. Clipping and huge edges only feign one.
        needs_more = trial.width < _NARROWEST or (is_unusual and not spectrum.has_points)
        trust = _TRUST_FOR_VOLUMES if psf.ndim == 3 else _TRUST[needs_more][is_unusual]
        return trial.fit.evidence > given.evidence + trust

    if (best := next(filter(is_demanded, (best, mild)), first)) is first:
        return first
    least = best.fit.evidence - (1.0 if spectrum.has_points else 0.3)
    while 0 < best.width < 1 - _FINE_STEP and (wider := tried(best.width + _FINE_STEP, best.fit)).fit.evidence > least:
        best = wider
    return best


def _refuse_other_way_round(spectrum: Spectrum, psf: Floats, least_evidence: float) -> None:
    ways = {"mirrored; reverse its rows or its columns": psf[::-1], "transposed; swap its rows and columns": psf.T}
    for cause, turned in ways.items():
        if (fit := spectrum.fit(turned)).evidence > least_evidence and fit.error_share < _NOTABLE_ERROR:
            raise Contradiction(f"the PSF is {cause}")


def _against_a_blind_estimate(picture: Picture, spectrum: Spectrum, psf: Floats, trial: _Trial) -> Blur | None:
    """For a PSF that is in doubt, the blur that takes its place; None if the `trial` explains the picture as well."""
    rival = find_blur(picture)
    fit = spectrum.fit(rival.psf)
    is_better = fit.evidence > trial.fit.evidence + _RESHAPING
    if trial.fit.error_share > _NOTABLE_ERROR or trial.width < _NARROWEST or is_better:
        _refuse_other_way_round(spectrum, psf, max(trial.fit.evidence + _RESHAPING, fit.evidence - _RESHAPING))
    if rival.psf.size == 1:
        is_sharp = trial.fit.error_share > _LARGEST_ERROR or fit.evidence > trial.fit.evidence - _TRUST[1][0]
        # The search can miss a blur. A soft picture that allows nearly the given width has one all the same.
        is_soft = fit.softness > SOFTEST and trial.width >= _NARROWEST
        return replace(rival, note=_TOO_SHARP) if is_sharp and not is_soft else None
    if not is_better:
        # A rough texture has a spectrum like that under a narrower PSF. Its edges may still vouch for the given one.
        vouched = trial.width < _NARROWEST and mismatch(psf, rival.psf) < mismatch(trial.psf, rival.psf)
        return Blur(psf) if vouched and spectrum.fit(psf).error_share < _LARGEST_ERROR else None
    if mismatch(psf, rival.psf) > _FARTHEST * mismatch(np.ones((1, 1)), rival.psf):
        raise Contradiction(_FLIPPED if is_turned(picture, psf) else _OTHER_KIND)
    return replace(rival, psf=_centred_as(rival.psf, psf), note="refined the PSF's shape to fit the image")


def _centred_as(psf: Floats, given: Floats) -> Floats:
    """With its centroid where that of the given PSF is, to the nearest pixel, so that the scene keeps its place."""
    ours, theirs = (np.array([-line[len(line) // 2] for line in offsets_of(each)]) for each in (psf, given))
    return np.pad(psf, [(max(2 * move, 0), max(-2 * move, 0)) for move in np.round(theirs - ours).astype(int)])


def tested(picture: Picture, psf: Floats) -> Blur:
    """The blur of a picture that has the PSF's axes. Raises `Contradiction` if it is far from that PSF."""
    sides = [side for side in picture.grey.shape if side > 1]
    if min(sides, default=0) < _LEAST_SIDE or np.prod(sides) < _LEAST_PIXELS or not np.ptp(picture.grey):
        return Blur(psf)
    psf, point = psf.reshape(psf.shape[-len(sides) :]), np.ones((1,) * len(sides))
    spectrum = Spectrum(picture.window(_VOLUME_SIDE if psf.ndim == 3 else max(_SIDE, 6 * max(psf.shape))))
    if not (spectrum.is_sound and spectrum.power.any()):
        return Blur(psf)
    # A widefield PSF's cones never end, so any stack cuts them off, and that looks like detail between planes.
    ends_in_depth = psf.ndim == 3 and psf[[0, -1]].sum() < 0.02 * psf.sum(axis=(1, 2)).max()
    ways = [(True,) * psf.ndim] + [(True, False, False)] * int(ends_in_depth)
    given, sharp = spectrum.fit(psf), spectrum.fit(point)
    trial = max((_best_width(spectrum, psf, way, given, sharp) for way in ways), key=lambda each: each.fit.evidence)
    is_plane = psf.ndim == 2 and min(sides) >= LEAST_SIDE
    is_typical = psf.ndim < 3 and spectrum.is_ordinary(given, sharp)
    in_doubt = trial.width < _NARROWEST or (is_typical and (trial.width < 1 or given.error_share > _NOTABLE_ERROR))
    if is_plane and in_doubt and (rival := _against_a_blind_estimate(picture, spectrum, psf, trial)):
        return rival
    is_other_kind = not trial.width or (is_typical and trial.fit.error_share > _LARGEST_ERROR)
    softest = SOFTEST * (2 if psf.ndim == 2 else 1)  # a picture too small for an estimate shows its softness poorly
    if (trial.width < _NARROWEST or is_other_kind) and not is_plane and sharp.softness < softest:
        return Blur(point, note=_TOO_SHARP)
    if 0 < trial.width < _NARROWEST:
        raise Contradiction(
            f"the PSF is about {1 / trial.width:.1f} times too wide for the image; check its pixel size"
        )
    if is_other_kind:
        raise Contradiction(_OTHER_KIND)
    if is_plane and is_turned(picture, psf):
        raise Contradiction(_FLIPPED)
    blur = Blur.of(psf, picture, spectrum, trial.fit)
    if trial.width < 1:
        note = f"narrowed the PSF by {1 - trial.width:.0%}, since the image is sharper than it allows"
        blur = replace(blur, psf=checked_psf(np.maximum(trial.psf, 0)), note=note)
    return blur if psf.ndim < 3 else Blur(blur.psf, white=blur.white, note=blur.note)
