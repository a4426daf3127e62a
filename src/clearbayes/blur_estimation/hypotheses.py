"""The blur of a picture of which nothing is known: none, a soft lens, a disc, a straight trail or any shape."""

from dataclasses import dataclass

import numpy as np

from clearbayes.blur_estimation.alternation import gradients_of
from clearbayes.blur_estimation.blind import estimate_psf
from clearbayes.blur_estimation.phase import scattering, smoothness
from clearbayes.blur_estimation.pyramid import Picture, covariance_of
from clearbayes.blur_estimation.shapes import defocus, straight_motion
from clearbayes.blur_estimation.spectrum import SpectralFit, Spectrum
from clearbayes.core.filters import smooth
from clearbayes.core.types import Floats
from clearbayes.observation.psf import checked_psf, named_psf

LEAST_SIDE = 40
"""Pixels that a picture needs each way for its blur to be estimated."""
SOFTEST = 0.6
"""The sigma in pixels of the Gaussian by which a photograph that counts as sharp may be soft."""
_SIDE = 800  # wider than the estimate's window, so that the error takes in how the blur varies
_USUAL_SOFTNESS = 0.5
_LEAST_AREA = 3.0  # pixels; a blur this small is within a sharp photograph's softness
_MOST_SCATTERING = 1.03  # true blurs gave up to 1.00, and false ones from 1.04
_SOFT_SCATTERING = 0.98  # a smooth scene has no edges to gather, and is not blurred
_RINGING = 1.3  # a picture of square blocks has a disc's dark rings too, but gives 1.5
_PROOF = 250.0  # the log evidence at which a disc or a straight trail needs no support from the edges
_ERRORS = 0.03, 0.4  # shares of its power that may be error: for such a proof, and at all
_ACROSS_A_TRAIL = 0.9  # the `smoothness` of a picture that is still sharp in one direction
_PER_TAP = 0.45  # the log evidence that each tap of a free shape must earn
_CAUTION = 0.85  # some of a picture's softness is the scene's
_THINNING_STEPS = 4
_DECISIVE = 40.0  # in the log of the evidence; a free shape gains up to this on a sharp photograph


@dataclass(frozen=True, eq=False)
class Blur:
    """A `psf`, and what the image shows of it, in the image's units.

    Parameters
    ----------
    noise, error : float
        The variances of white noises that do as much harm as the noise, and as the PSF's error.
    white : float
        The least variance of white noise that the image allows.
    note : str
        What was found, for the user.
    transfer_error : float
        The variance of the error of the PSF's transfer function, which is 1 at frequency 0.
    """

    psf: Floats
    noise: float = 0.0
    error: float = 0.0
    white: float = 0.0
    note: str = ""
    transfer_error: float = 0.0

    @classmethod
    def of(cls, psf: Floats, picture: Picture, spectrum: Spectrum, fit: SpectralFit, note: str = "") -> "Blur":
        """From the PSF's `fit` to the picture's `spectrum`."""
        variances = *spectrum.equivalent_variances(fit), min(fit.white, picture.noise**2)
        noise, error, white = (variance * picture.unit**2 for variance in variances)
        return cls(psf, noise, error, white, note, fit.error * spectrum.evenness)


def _thinned(psf: Floats, sigma: float) -> Floats:
    """The PSF with a Gaussian of this sigma taken out, as far as it stays positive; by Richardson-Lucy's iteration."""
    side = min(sigma**2 / 2, 0.3)
    found = psf = np.pad(psf, 1)
    for _ in range(_THINNING_STEPS):
        found = found * smooth(psf / (smooth(found, side) + 1e-12), side)
    return checked_psf(found)


def _without_softness(spectrum: Spectrum, psf: Floats) -> tuple[Floats, SpectralFit]:
    """Edges are taken for perfect steps, so the estimate also holds the softness that every lens gives a scene.

    Undoing that amplifies noise and makes halos. The scene gets back as much as a sharp photograph has.
    """
    found, fit, variance = psf, spectrum.fit(psf), 0.0
    for _ in range(2):  # a scene's softness is never found negative, so once may not be enough
        if fit.softness < _USUAL_SOFTNESS:
            variance += _USUAL_SOFTNESS**2 - fit.softness**2
            found = _thinned(psf, variance**0.5)
            fit = spectrum.fit(found, fit)
    return found, fit


def find_blur(picture: Picture) -> Blur:
    """The hypothesis with the most evidence. Without a blur, the PSF is one pixel."""
    point = np.ones((1, 1))
    none = Blur(point, note="found no blur, so only noise was removed")
    psf = checked_psf(estimate_psf(picture))
    picture = picture.window(_SIDE).without_lights(max(psf.shape) // 2)
    if not (spectrum := Spectrum(picture)).power.any():
        return none
    sharp, (psf, fit) = spectrum.fit(point), _without_softness(spectrum, psf)
    note = "estimated a blur of {}x{} pixels from the image".format(*psf.shape)
    most_scattering = _MOST_SCATTERING
    if fit.evidence < sharp.evidence + _PER_TAP * np.count_nonzero(psf):
        # Oriented texture passes for a shape that the spectrum does not bear out. Only a round softness is safe then.
        narrowest = np.linalg.eigvalsh(covariance_of(psf))[0]
        sigma = max(min(_CAUTION**2 * (sharp.softness**2 - _USUAL_SOFTNESS**2), narrowest), 0.01) ** 0.5
        psf = named_psf(f"gaussian:{sigma}")
        fit, most_scattering = spectrum.fit(psf), _SOFT_SCATTERING
        note = f"estimated a soft lens of sigma {sigma:.1f} pixels from the image"
    radius = defocus(spectrum, sharp)
    shapes = {f"a defocus of radius {radius:.1f} pixels": named_psf(f"disk:{radius}")}
    if smoothness(gradients_of(picture.grey)[:, :-1, :-1]) < _ACROSS_A_TRAIL:
        length, angle = straight_motion(spectrum, sharp)
        shapes[f"a straight motion of {length:.1f} pixels at {angle:.0f} degrees"] = named_psf(
            f"motion:{length},{angle}"
        )
    # These have a parameter or two: far fewer than a free shape, and more than no blur.
    least = max(fit.evidence - _DECISIVE / 2, sharp.evidence + _DECISIVE / 2)
    is_proven = False
    for name, shape in shapes.items():
        if (tried := spectrum.fit(shape, fit)).evidence > least and tried.error_share < _ERRORS[1]:
            psf, fit, note, least = shape, tried, f"estimated {name} from the image", tried.evidence
            most_scattering, is_proven = (
                _MOST_SCATTERING,
                least > sharp.evidence + _PROOF and fit.error_share < _ERRORS[0],
            )
    if is_proven:  # its zeros make any linear filter ring
        most_scattering = _RINGING
    elif fit.softness > SOFTEST:  # no sharp scene has appeared, so the edges must vouch for the blur
        most_scattering = _SOFT_SCATTERING
    looks_sharp = sharp.softness < SOFTEST and fit.evidence < sharp.evidence + _DECISIVE
    # Long straight lines give a spectrum like a shake's. Only the edges can tell them apart.
    if looks_sharp or np.sum(psf**2) > 1 / _LEAST_AREA or scattering(picture, psf) > most_scattering:
        return none
    return Blur.of(psf, picture, spectrum, fit, note)
