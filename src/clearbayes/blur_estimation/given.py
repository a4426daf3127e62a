"""A given PSF as the mean of a prior: it is kept, refined, or contradicted by the image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clearbayes.blur_estimation.blind import polished
from clearbayes.blur_estimation.hypotheses import LEAST_SIDE, SOFTEST, Blur, find_blur
from clearbayes.blur_estimation.phase import is_turned
from clearbayes.blur_estimation.pyramid import Picture
from clearbayes.blur_estimation.spectrum import SpectralFit, Spectrum, narrowed
from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.observation.psf import checked_psf

_LEAST_SIDE, _LEAST_PIXELS = 12, 256
_SIDE, _VOLUME_SIDE = 384, 96
_WIDTHS, _FINE_STEP = (0.93, 0.85, 0.77, 0.68, 0.58, 0.48, 0.38, 0.25, 0.0), 0.02
_NARROWEST = 0.7  # a PSF that must shrink further was not meant for this image
_TRUST = 6.0  # the log of the prior odds that a given PSF has the right width
# A few bright objects have a spectrum with a pattern of its own, and so does a volume whose planes differ in gain.
_TRUST_FOR_OBJECTS, _TRUST_FOR_VOLUMES = 25.0, 50.0
_RESHAPING = 25.0  # the same against a change of shape, which has far more freedom
_NOTABLE_ERROR, _LARGEST_ERROR = 0.2, 0.5  # shares of the PSF's power


class Contradiction(InputError):
    """The image was not blurred by this PSF. The message gives the cause."""


def _best_width(
    spectrum: Spectrum, psf: Floats, shrinks: Sequence[bool], given: SpectralFit, sharp: SpectralFit
) -> tuple[float, Floats, SpectralFit]:
    """The most probable factor along the axes that it `shrinks`, that PSF, and its fit.

    Only a narrower PSF is tried: a wider one looks just like a softer scene.
    """

    def tried(width: float, near: SpectralFit) -> tuple[float, Floats, SpectralFit]:
        candidate = narrowed(psf, tuple(width if shrink else 1 for shrink in shrinks))
        return width, candidate, spectrum.fit(candidate, near if near.error_share < _LARGEST_ERROR else None)

    best = last = 1.0, psf, given
    for width in _WIDTHS:
        last = tried(width, last[2])
        if last[2].evidence > best[2].evidence:
            best = last
        # The evidence can dip on the way to a far narrower PSF, so the search goes on while no blur does better.
        elif best[2].evidence > sharp.evidence - _TRUST:
            break
    drastic = spectrum.has_points and best[0] < _NARROWEST
    trust = _TRUST_FOR_VOLUMES if psf.ndim == 3 else _TRUST_FOR_OBJECTS if drastic else _TRUST
    if best[2].evidence < given.evidence + trust:
        return 1.0, psf, given
    least = best[2].evidence - 1
    while best[0] > _NARROWEST / 2 and (wider := tried(best[0] + _FINE_STEP, best[2]))[2].evidence > least:
        best = wider
    return best


def _other_way_round(spectrum: Spectrum, psf: Floats, rival: SpectralFit) -> str | None:
    ways = {"mirrored; reverse its rows or its columns": psf[::-1], "transposed; swap its rows and columns": psf.T}
    fits = {cause: spectrum.fit(turned) for cause, turned in ways.items()}
    cause = max(fits, key=lambda way: fits[way].evidence)
    explains = fits[cause].evidence > rival.evidence + _RESHAPING and fits[cause].error_share < _LARGEST_ERROR
    return cause if explains else None


def tested(picture: Picture, psf: Floats) -> Blur:
    """The blur of a picture that has the PSF's axes. Raises `Contradiction` if it is far from that PSF."""
    sides = [side for side in picture.grey.shape if side > 1]
    if min(sides, default=0) < _LEAST_SIDE or np.prod(sides) < _LEAST_PIXELS or not np.ptp(picture.grey):
        return Blur(psf)
    shape, psf = psf.shape, psf.reshape(psf.shape[-len(sides) :])
    side = _VOLUME_SIDE if len(sides) == 3 else max(_SIDE, 6 * max(psf.shape[-2:]))
    spectrum, plane = Spectrum(picture.window(side)), len(sides) == 2 and min(sides) >= LEAST_SIDE
    if not spectrum.is_sound:
        return Blur(psf.reshape(shape))
    point = np.ones((1,) * psf.ndim)
    sharp = spectrum.fit(point)
    # A widefield PSF's cones never end, so any stack cuts them off, and that looks like detail between planes.
    ends_in_depth = psf.ndim == 3 and psf[[0, -1]].sum() < 0.02 * psf.sum(axis=(1, 2)).max()
    given, ways = spectrum.fit(psf), [(True,) * psf.ndim] + [(True, False, False)] * int(ends_in_depth)
    widths = (_best_width(spectrum, psf, shrinks, given, sharp) for shrinks in ways)
    width, found, fit = max(widths, key=lambda each: each[2].evidence)
    is_typical = not (spectrum.has_points or psf.ndim == 3)
    if width < _NARROWEST or (is_typical and fit.error_share > _LARGEST_ERROR):
        if plane and (cause := _other_way_round(spectrum, psf, fit)):
            raise Contradiction(f"the PSF is {cause}")
        rival = find_blur(picture).psf if plane else point
        if rival.size == 1 if plane else sharp.softness < SOFTEST:
            return Blur(point, note="the image is too sharp for the PSF and shows no blur, so only noise was removed")
        if 0 < width < _NARROWEST and fit.evidence > spectrum.fit(rival).evidence - 2 * _RESHAPING:
            raise Contradiction(f"the PSF is about {1 / width:.1f} times too wide for the image; check its pixel size")
        raise Contradiction("the image holds detail that the PSF would have removed, so its blur is of another kind")
    if plane and is_turned(picture, psf):
        raise Contradiction("the PSF is flipped, as for a correlation; turn it by 180 degrees")
    note = f"narrowed the PSF by {1 - width:.0%}, since the image is sharper than it allows" * (width < 1)
    if plane and is_typical and fit.error_share > _NOTABLE_ERROR:
        reshaped = polished(picture, np.maximum(found, 0))
        if (better := spectrum.fit(reshaped, fit)).evidence > fit.evidence + _RESHAPING:
            found, fit, note = reshaped, better, "refined the PSF's shape to fit the image"
    blur = Blur.of(found, picture, spectrum, fit, note)
    blur = blur if psf.ndim < 3 else replace(blur, noise=0.0, error=0.0)
    return replace(blur, psf=checked_psf(np.maximum(found, 0)) if note else psf.reshape(shape))
