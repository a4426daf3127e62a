"""One wrapper that lets any Gaussian denoiser serve every noise law."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.source import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators.colour import ColourAxes, Denoiser
from clearbayes.noise.clipping import Limits
from clearbayes.noise.colour import principal_colours, shared_sigma, typical_sigmas
from clearbayes.noise.composite import Composite
from clearbayes.noise.correlated import Correlated
from clearbayes.noise.estimation import estimate_law, tamed
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.impulse import Impulse
from clearbayes.noise.law import HeavyTailed, NoiseLaw, Stabilisable
from clearbayes.noise.lone_pixels import lone_pixels, surroundings
from clearbayes.noise.outliers import first_guess, inlier_weights
from clearbayes.noise.photon import Poisson, PoissonGaussian
from clearbayes.noise.speckle import Gamma

SKEWED = 0.3
"""Past this skewness, a stabilised first estimate is refined by a linear step."""
OUTLIER_ROUNDS = (1.6, 1.3)
"""Quick rounds that sort out outliers, and how much noise each assumes: early ones miss some."""
_UNIT = Gaussian(1.0)


def _each(function: Callable[..., Floats], *arguments: Iterable[Any]) -> Floats:
    """Apply a function colour by colour."""
    results = [function(*parts) for parts in zip(*arguments, strict=True)]
    return results[0][None] if len(results) == 1 else np.array(results)


def _pixel_law(law: NoiseLaw) -> Stabilisable:
    """The law of one colour's ordinary pixels, less any correlation."""
    if isinstance(law, Composite):
        return _pixel_law(law.base)
    if isinstance(law, HeavyTailed):
        return Gaussian(law.core)
    assert isinstance(law, Stabilisable)
    return Gaussian(law.sigma) if isinstance(law, Correlated) else law


def _spectrum(law: NoiseLaw) -> Floats:
    """The spectrum of one colour's stabilised noise."""
    if isinstance(law, Composite):
        return _spectrum(law.base) if law.spectra is None else law.spectra[0]
    return law.psd / law.psd.mean() if isinstance(law, Correlated) and law.psd.any() else np.ones((1, 1))


def _ties_colours(law: NoiseLaw) -> TypeGuard[Composite]:
    return isinstance(law, Composite) and law.spectra is not None and len(law.spectra) > 1


def _colour_axes(law: NoiseLaw, laws: list[NoiseLaw], stabilised: Floats, noisy: list[bool]) -> ColourAxes:
    if _ties_colours(law):
        return ColourAxes.of(law.basis, law.spectra)
    spectra = [_spectrum(own) * has_noise for own, has_noise in zip(laws, noisy, strict=True)]
    if len(laws) == 1 or len({psd.shape for psd in spectra}) > 1:
        return ColourAxes.of(np.eye(len(laws)), spectra)
    basis = principal_colours(stabilised, noisy)
    return ColourAxes.of(basis, list(np.einsum("ck,cyx->kyx", basis**2, spectra)))


def _clipping(law: Stabilisable, known: Floats) -> Limits:
    """Where a law's noise was cut off. Zero photons are no clipping, and a curve already includes it."""
    if not isinstance(law, Gaussian | Poisson | PoissonGaussian):
        return Limits()
    limits = Limits.of(known)
    if isinstance(law, Gaussian):
        return limits
    return Limits(
        limits.low if law.sigma > 2 * law.gain else -np.inf,
        limits.high if limits.high - law.offset > 20 * law.gain else np.inf,
    )


@dataclass(frozen=True, eq=False)
class LawDenoiser:
    """A plan for denoising the tiles of one channel. Build it with `fit`.

    Parameters
    ----------
    laws : tuple of Stabilisable
        For each colour, the law of its ordinary pixels.
    curves : tuple of Stabilisable
        If the colours share their noise, its level follows these through a map, and `laws` are typical sigmas.
    outliers : tuple
        For each colour, the law of its outliers, or None.
    noisy : tuple of bool
        Colours without noise come back as they are.
    skewed : bool
        Whether stabilising alone is not enough.
    exact_inliers : bool
        Pixels that are not outliers have no noise at all.
    """

    laws: tuple[Stabilisable, ...]
    curves: tuple[Stabilisable, ...]
    outliers: tuple[NoiseLaw | None, ...]
    noisy: tuple[bool, ...]
    axes: ColourAxes
    limits: tuple[Limits, ...]
    skewed: bool
    exact_inliers: bool
    lone_count: int

    @classmethod
    def fit(cls, law: NoiseLaw, survey: Survey) -> "LawDenoiser":
        """Decide everything that must agree between tiles."""
        laws = [law.channel(index) for index in range(len(survey.values))]
        whole = survey.valid.all()
        values = survey.values if whole else np.where(survey.valid, survey.values, np.nan)
        exact = all(isinstance(own, Impulse) for own in laws)
        for index, own in enumerate(laws):
            if isinstance(own, Impulse):
                laws[index] = _over_a_base(own, Survey(survey.values[index, None], survey.valid[index, None]))
        outliers = [
            own if isinstance(own, HeavyTailed) or (isinstance(own, Composite) and own.impulses) else None
            for own in laws
        ]
        values = _each(lambda own, colour: tamed(own, colour) if own else colour, outliers, values)
        pixel_laws = [_pixel_law(own) for own in laws]
        curves = tuple(pixel_laws) if _ties_colours(law) and not any(outliers) else ()
        pixel_laws = [Gaussian(sigma) for sigma in typical_sigmas(curves, values)] if curves else pixel_laws
        noisy = [own != Gaussian(0) for own in pixel_laws]
        pixel_laws = [own if has_noise else _UNIT for own, has_noise in zip(pixel_laws, noisy, strict=True)]
        stabilised = _each(lambda own, colour: own.stabilise(colour), pixel_laws, values)
        known = [colour.ravel() if whole else colour[valid] for colour, valid in zip(values, survey.valid, strict=True)]
        typical = [
            own.skewness(colour[::7].mean(keepdims=True))[0]
            for own, colour in zip(pixel_laws, known, strict=True)
            if colour.size
        ]
        lone = lone_pixels(values[noisy], stabilised[noisy])[1:] if any(noisy) and not any(outliers) else ()
        return cls(
            tuple(pixel_laws),
            curves,
            tuple(outliers),
            tuple(noisy),
            _colour_axes(law, laws, stabilised, noisy),
            tuple(
                Limits() if wild or curves else _clipping(own, colour)
                for own, wild, colour in zip(pixel_laws, outliers, known, strict=True)
            ),
            max(typical, default=0) > SKEWED,
            exact,
            round(len(set(zip(*lone, strict=True))) / survey.share),
        )

    def __call__(
        self,
        denoiser: Denoiser,
        quick: Denoiser,
        values: Floats,
        valid: NDArray[np.bool_],
        sigmas: Floats | None = None,
        hot_pixels: bool = False,
        strict: bool = False,
    ) -> Floats:
        """Denoise a tile of shape (colours, planes, rows, columns); missing pixels come back as NaN.

        `quick` makes first estimates. `sigmas` is a map that multiplies a Gaussian law's sigma.
        `strict` refuses values that the law forbids; a law estimated from a sample must not.
        """
        whole = valid.all()
        observed = values if whole else fill_missing(values, valid)
        for law, colour, known in zip(self.laws, values, valid, strict=True) if strict else ():
            law.check(colour if whole else colour[known])
        if self.curves:
            sigmas = np.broadcast_to(
                shared_sigma(self.curves, typical_sigmas(self.laws, observed), observed), observed.shape
            )
        if any(self.outliers):
            result = self._without_outliers(denoiser, quick, observed)
        elif any(self.noisy):
            stabilised = self._stabilise(observed)
            lone = lone_pixels(observed, stabilised if sigmas is None else stabilised / np.maximum(sigmas, 1e-6))
            if lone[0].size:  # they would leak into their neighbours, so they are set aside
                observed = observed.copy()
                observed[lone] = surroundings(observed, lone)
                stabilised[lone] = surroundings(stabilised, lone)
            result = self._estimate(denoiser, quick, observed, stabilised, sigmas)
            if not hot_pixels:
                result[lone] = values[lone]
        else:
            result = observed.copy()
        for index, (law, limits) in enumerate(zip(self.laws, self.limits, strict=True)):
            if not (self.noisy[index] or self.outliers[index]):
                result[index] = values[index]
            elif limits != Limits() and sigmas is None:
                ends = np.sqrt(law.variance(np.nan_to_num([limits.low, limits.high], posinf=0, neginf=0)))
                result[index] = limits.unclip(result[index], *ends)
        if sigmas is not None:
            np.copyto(result, values, where=sigmas == 0)
        return result if whole else np.where(valid, result, np.nan)

    def _stabilise(self, values: Floats) -> Floats:
        return _each(lambda law, colour: law.stabilise(colour), self.laws, values)

    def _estimate(
        self, denoiser: Denoiser, quick: Denoiser, observed: Floats, stabilised: Floats, sigmas: Floats | None
    ) -> Floats:
        """Stabilise, denoise and invert; then refine if the noise is skewed."""
        first = quick if self.skewed else denoiser
        change = self.axes.correction(first, stabilised, None if sigmas is None else sigmas**2)

        def invert(law: Stabilisable, y: Floats, z: Floats, step: Floats) -> Floats:
            return (
                y + np.multiply(step, law.sigma, dtype=y.dtype)
                if isinstance(law, Gaussian)
                else law.unstabilise(z + step)
            )

        estimate = _each(invert, self.laws, observed, stabilised, change)
        return self._refine(denoiser, observed, estimate) if self.skewed else estimate

    def _refine(self, denoiser: Denoiser, observed: Floats, pilot: Floats) -> Floats:
        """One step of Fisher scoring: denoise data that are linear in y and have unit variance."""
        powers = np.array([law.power if isinstance(law, Gamma) else 1 for law in self.laws], pilot.dtype)[
            :, None, None, None
        ]
        observed, pilot = observed**powers, pilot**powers  # amplitudes are refined as intensities
        centres, deviations = map(
            np.array, zip(*(law.linearise(x) for law, x in zip(self.laws, pilot, strict=True)), strict=True)
        )
        scores = np.clip((observed - pilot) / deviations, -1e3, 1e3)
        # Later passes lean on the pilot, so whatever bias it has over large regions goes first.
        step = scores + self.axes.correction(denoiser, centres + scores, pilot=centres + regional_mean(scores, 4))
        refined = pilot + deviations * step
        refined += deviations * regional_mean(observed - refined, 4) / regional_mean(deviations, 4)
        floors = _each(lambda law, x: law.floor(x), self.laws, pilot)
        return np.maximum(refined, floors) ** (1 / powers)

    def _without_outliers(self, denoiser: Denoiser, quick: Denoiser, observed: Floats) -> Floats:
        """Take turns at weighing each pixel against an estimate, and at denoising what is believed."""

        def weigh(wild: NoiseLaw | None, law: Stabilisable, y: Floats, x: Floats) -> Floats:
            return inlier_weights(wild, y, x, np.sqrt(law.variance(x))) if wild else np.ones_like(y)

        laws = [law if has_noise else Gaussian(0) for law, has_noise in zip(self.laws, self.noisy, strict=True)]
        estimate = _each(lambda wild, y: first_guess(wild, y) if wild else y, self.outliers, observed)
        for method, inflation in [*((quick, inflation) for inflation in OUTLIER_ROUNDS), (denoiser, 1.0)]:
            weights = _each(weigh, self.outliers, laws, observed, estimate)
            estimate = estimate + weights * (observed - estimate)
            if any(self.noisy):
                stabilised = self._stabilise(estimate)
                change = self.axes.correction(method, stabilised / inflation) * inflation
                estimate = _each(lambda law, z: law.unstabilise(z), self.laws, stabilised + change)
        return np.where(weights > 0.5, observed, estimate) if self.exact_inliers else estimate


def _over_a_base(law: Impulse, survey: Survey) -> NoiseLaw:
    """Pure impulses, over Gaussian noise that stands for the detail which neighbours cannot predict."""
    if not law.probability:
        return Gaussian(0)
    impulses = Composite(Gaussian(0), impulses=law.probability, impulse_range=(0, law.levels - 1))
    found = estimate_law(survey, impulses)
    level = np.sqrt(found.variance(survey.values[survey.valid][::7].astype(float)).mean()) if survey.valid.any() else 0
    return impulses.replace(base=Gaussian(max(2 * level, law.levels / 64)))
