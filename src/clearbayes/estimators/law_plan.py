"""Taking a noise law apart into what a Gaussian denoiser can use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from clearbayes.core.survey import Survey
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.colour import ColourAxes
from clearbayes.noise.clipping import Limits
from clearbayes.noise.colour import principal_colours, typical_sigmas
from clearbayes.noise.composite import Composite
from clearbayes.noise.correlated import Correlated
from clearbayes.noise.estimation import estimate_law, tamed
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.impulse import Impulse
from clearbayes.noise.law import HeavyTailed, NoiseLaw, Stabilisable
from clearbayes.noise.lone_pixels import lone_pixels
from clearbayes.noise.photon import Poisson, PoissonGaussian

SCARCE = 0.45
"""Past this skewness, white photon noise is first denoised in 2x2 sums, and then refined."""
SKEWED = 0.9
"""Past this skewness, a stabilised first estimate is refined by a linear step."""
_GRAIN, _MOST_GRAIN = 0.022, 0.25  # of the contrast, and of the noise; calibrated on photographs
_UNIT = Gaussian(1.0)


def per_colour(function: Callable[..., Floats], *arguments: Iterable[Any]) -> Floats:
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


def ties_colours(law: NoiseLaw) -> TypeGuard[Composite]:
    """Whether a law gives several colours their noise together."""
    return isinstance(law, Composite) and law.spectra is not None and len(law.spectra) > 1


def _colour_axes(law: NoiseLaw, laws: list[NoiseLaw], stabilised: Floats, noisy: list[bool]) -> ColourAxes:
    if ties_colours(law):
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


def _grain(stabilised: Floats) -> float:
    sample = thinned(stabilised[0], 20_000).astype(np.float64)
    if not (sample := sample[np.isfinite(sample)]).size:
        return 0.0
    contrast = (1.48 * np.median(abs(sample - np.median(sample)))) ** 2 - 1  # a few stars do not count
    return float(np.clip(_GRAIN**2 * contrast, 0, _MOST_GRAIN**2))


def _over_a_base(law: Impulse, survey: Survey) -> NoiseLaw:
    """Pure impulses, over Gaussian noise that stands for the detail which neighbours cannot predict."""
    if not law.probability:
        return Gaussian(0)
    impulses = Composite(Gaussian(0), impulses=law.probability, impulse_range=(0, law.levels - 1))
    found = estimate_law(survey, impulses)
    level = np.sqrt(found.variance(survey.values[survey.valid][::7].astype(float)).mean()) if survey.valid.any() else 0
    return impulses.replace(base=Gaussian(max(2 * level, law.levels / 64)))


@dataclass(frozen=True, eq=False)
class LawPlan:
    """What a law and a survey decide for all tiles of one channel. Build it with `fit`.

    Parameters
    ----------
    law : NoiseLaw
        As given.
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
    scarce : bool
        Whether that is for want of photons.
    exact_inliers : bool
        Pixels that are not outliers have no noise at all.
    grain : float
        The variance, in units of the noise, of the true image's own fine grain. It goes with the noise
        and leaves no trace in a calm region, so an error map can only assume it.
    """

    law: NoiseLaw
    laws: tuple[Stabilisable, ...]
    curves: tuple[Stabilisable, ...]
    outliers: tuple[NoiseLaw | None, ...]
    noisy: tuple[bool, ...]
    axes: ColourAxes
    limits: tuple[Limits, ...]
    skewed: bool
    scarce: bool
    exact_inliers: bool
    lone_count: int
    grain: float

    @classmethod
    def fit(cls, law: NoiseLaw, survey: Survey) -> "LawPlan":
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
        values = per_colour(lambda own, colour: tamed(own, colour) if own else colour, outliers, values)
        pixel_laws = [_pixel_law(own) for own in laws]
        curves = tuple(pixel_laws) if ties_colours(law) and not any(outliers) else ()
        pixel_laws = [Gaussian(sigma) for sigma in typical_sigmas(curves, values)] if curves else pixel_laws
        noisy = [own != Gaussian(0) for own in pixel_laws]
        pixel_laws = [own if has_noise else _UNIT for own, has_noise in zip(pixel_laws, noisy, strict=True)]
        stabilised = per_colour(lambda own, colour: own.stabilise(colour), pixel_laws, values)
        known = [colour.ravel() if whole else colour[valid] for colour, valid in zip(values, survey.valid, strict=True)]
        typical = [
            own.skewness(colour[::7].mean(keepdims=True))[0]
            for own, colour in zip(pixel_laws, known, strict=True)
            if colour.size
        ]
        lone = lone_pixels(values[noisy], stabilised[noisy])[1:] if any(noisy) and not any(outliers) else ()
        axes = _colour_axes(law, laws, stabilised, noisy)
        counting = all(isinstance(own, Poisson | PoissonGaussian) for own in pixel_laws)
        scarce = counting and not axes.correlated and max(typical, default=0) > SCARCE and min(values.shape[2:]) >= 16
        return cls(
            law,
            tuple(pixel_laws),
            curves,
            tuple(outliers),
            tuple(noisy),
            axes,
            tuple(
                Limits() if wild or curves else _clipping(own, colour)
                for own, wild, colour in zip(pixel_laws, outliers, known, strict=True)
            ),
            scarce or max(typical, default=0) > SKEWED,
            scarce,
            exact,
            round(len(set(zip(*lone, strict=True))) / survey.share),
            _grain(stabilised),
        )

    def stabilise(self, values: Floats) -> Floats:
        """Each colour in units of its noise."""
        return per_colour(lambda law, colour: law.stabilise(colour), self.laws, values)

    def simulate(self, clean: Floats, rng: np.random.Generator) -> Floats:
        """A noisy copy of an estimate of shape (colours, planes, rows, columns)."""
        clean = per_colour(lambda law, colour: np.maximum(colour, law.least_clean), self.curves or self.laws, clean)
        if ties_colours(self.law):
            return np.moveaxis(self.law.sample(np.moveaxis(clean, 0, -1), rng=rng), -1, 0).astype(clean.dtype)
        return per_colour(
            lambda index, colour: self.law.channel(index).sample(colour, rng=rng), range(len(clean)), clean
        ).astype(clean.dtype)
