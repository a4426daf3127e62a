"""Taking a noise law apart into what a Gaussian denoiser can use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.survey import Survey
from clearbayes.core.thinning import quantile, thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.colour import ColourAxes
from clearbayes.estimators.emission.scene import emission_share
from clearbayes.noise.bayer import are_hot, is_bayer
from clearbayes.noise.clipping import Limits
from clearbayes.noise.colour import principal_colours, typical_sigmas
from clearbayes.noise.curve import stabiliser_of
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import NoiseLaw, Stabilisable
from clearbayes.noise.lone_pixels import lone_pixels
from clearbayes.noise.outliers import replace_outliers
from clearbayes.noise.speckle import Gamma
from clearbayes.noise_estimation.fit_law import with_inlier_noise

SCARCE = 0.45
"""Past this skewness, white photon noise is first denoised in 2x2 sums, and then refined."""
SKEWED = 0.9
"""Past this skewness, a stabilised first estimate is refined by a linear step."""
_SYMMETRIC = 0.3  # the skewness of speckle at about 50 looks
_GRAIN = 0.022  # of the contrast
_GREY = 0.8  # the cosine of the angle to grey; a single dye has 0.58
_UNIT = Gaussian(1.0)


def per_colour(function: Callable[..., Floats], *arguments: Iterable[Any]) -> Floats:
    """Apply a function colour by colour."""
    results = [function(*parts) for parts in zip(*arguments, strict=True)]
    return results[0][None] if len(results) == 1 else np.array(results)


def _colour_axes(law: NoiseLaw, laws: list[NoiseLaw], stabilised: Floats, noisy: list[bool]) -> ColourAxes:
    if law.colour_mixing:
        return ColourAxes.of(*law.colour_mixing)
    spectra = [
        (np.ones((1, 1)) if colour.spectrum is None else colour.spectrum) * has_noise
        for colour, has_noise in zip(laws, noisy, strict=True)
    ]
    if len(laws) == 1 or len({psd.shape for psd in spectra}) > 1:
        return ColourAxes.of(np.eye(len(laws)), spectra)
    basis = principal_colours(stabilised, noisy)
    return ColourAxes.of(basis, list(np.einsum("ck,cyx->kyx", basis**2, spectra)))


def _tangent(law: Stabilisable, mean: Floats) -> Floats:
    """The line ``y = intercept + slope * z`` that touches the inverse of the stabilising function at `mean`."""
    mean = mean.astype(np.float64)
    return np.append(mean - law.deviation(mean) * law.stabilise(mean), law.deviation(mean))


def _shows_stains(axes: ColourAxes) -> bool:
    """Whether three colours have correlated noise, but their leading axis is not grey, as a photograph's is."""
    leading = axes.basis[:, 0] * axes.units[:, 1]
    return len(leading) == 3 and axes.correlated and abs(leading.sum()) < _GREY * np.linalg.norm(leading) * 3**0.5


def _grain(stabilised: Floats) -> float:
    sample = thinned(stabilised[0], 20_000).astype(np.float64)
    if not (sample := sample[np.isfinite(sample)]).size:
        return 0.0
    contrast = (1.48 * quantile(abs(sample - quantile(sample, 0.5)), 0.5)) ** 2 - 1  # a few stars do not count
    return float(_GRAIN**2 * max(contrast, 0))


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
    skewness : float
        That of the noise at the mean level.
    skewed : bool
        Whether stabilising alone is not enough.
    scarce : bool
        Whether that is for want of photons.
    additive : bool
        Whether each colour's noise is its own, has a mean of zero, and holds no outliers and no strong speckle.
    exact_inliers : bool
        Pixels that are not outliers have no noise at all.
    grain : float
        The variance, in units of the typical noise, of the fine grain that a photograph of this contrast tends to have.
    emission : float
        From 0 to 1, how surely the image shows light sources through optics, such as stars or fluorescence.
    bayer : str
        The pattern, if the colours are the sites of a Bayer mosaic.
    lone_count, hot_count : int
        Single bright pixels that may be stars, and photosites that cannot be; in the whole channel.
    """

    law: NoiseLaw
    laws: tuple[Stabilisable, ...]
    curves: tuple[Stabilisable, ...]
    outliers: tuple[NoiseLaw | None, ...]
    noisy: tuple[bool, ...]
    axes: ColourAxes
    limits: tuple[Limits, ...]
    skewness: float
    skewed: bool
    scarce: bool
    additive: bool
    exact_inliers: bool
    lone_count: int
    grain: float
    emission: float
    bayer: str = ""
    hot_count: int = 0

    @classmethod
    def fit(cls, law: NoiseLaw, survey: Survey, *, classify: bool = False) -> "LawPlan":
        """Decide everything that must agree between tiles; the kind of scene only if asked to `classify`."""
        law, _ = law.split_shading()  # it comes back as each tile's map of sigmas
        measured = survey.values if survey.valid.all() else np.where(survey.valid, survey.values, np.nan)
        given = [law.channel(index).covering(colour) for index, colour in enumerate(measured)]
        laws = list(map(with_inlier_noise, given, survey.values, survey.valid))
        whole, has_outliers = survey.valid.all(), any(colour.has_outliers for colour in laws)
        values = per_colour(replace_outliers, laws, measured)
        stabilisers = list(map(stabiliser_of, laws, values))
        curves = tuple(stabilisers) if law.colour_mixing and not has_outliers else ()
        stabilisers = [Gaussian(sigma) for sigma in typical_sigmas(curves, values)] if curves else stabilisers
        noisy = [colour != Gaussian(0) for colour in stabilisers]
        stabilisers = [colour if has_noise else _UNIT for colour, has_noise in zip(stabilisers, noisy, strict=True)]
        stabilised = per_colour(lambda law, colour: law.stabilise(colour), stabilisers, values)
        known = [colour.ravel() if whole else colour[valid] for colour, valid in zip(values, survey.valid, strict=True)]
        means = [colour[::7].mean(keepdims=True) if colour.size else np.ones(1) for colour in known]
        skewness = per_colour(lambda law, mean: law.skewness(mean), stabilisers, means).max()
        tested = [has_noise and not has_outliers for has_noise in noisy]
        lone = lone_pixels(values, stabilised * np.reshape(tested, (-1, 1, 1, 1)) if not all(tested) else stabilised)
        bayer = survey.description.pattern if len(values) == 4 and is_bayer(survey.description.pattern) else ""
        hot = are_hot(values, lone) if bayer else np.zeros(len(lone[0]), bool)
        axes = _colour_axes(law, laws, stabilised, noisy).in_units(per_colour(_tangent, stabilisers, means))
        emission = (
            float(_shows_stains(axes) or emission_share(axes.leading(stabilised))) if classify and any(noisy) else 0.0
        )
        counting = all(colour.binned() for colour in stabilisers)
        scarce = counting and not axes.correlated and skewness > SCARCE and min(values.shape[2:]) >= 16
        unbiased = all(colour.expectation(mean) == mean for colour, mean in zip(stabilisers, means, strict=True))
        shared = bayer or law.colour_mixing
        return cls(
            law,
            tuple(stabilisers),
            curves,
            tuple(colour if colour.has_outliers else None for colour in laws),
            tuple(noisy),
            axes,
            tuple(
                Limits() if whole_law.has_outliers or curves else pixel_law.limits(colour)
                for whole_law, pixel_law, colour in zip(laws, stabilisers, known, strict=True)
            ),
            float(skewness),
            bool(scarce or skewness > SKEWED),
            bool(scarce),
            bool(unbiased and all(tested) and (counting or skewness < _SYMMETRIC) and not shared),
            laws != given and all(colour.inliers == Gaussian(0) for colour in given),
            round(len(set(zip(*(index[~hot] for index in lone[1:]), strict=True))) / survey.share),
            _grain(stabilised),
            emission,
            bayer,
            round(np.count_nonzero(hot) / survey.share),
        )

    def stabilise(self, values: Floats) -> Floats:
        """Each colour in units of its noise."""
        return per_colour(lambda law, colour: law.stabilise(colour), self.laws, values)

    @property
    def looks(self) -> list[float]:
        """Each colour's number of looks, if all have speckle; otherwise empty."""
        looks = [law.looks for law in self.laws if isinstance(law, Gamma)]
        return looks if len(looks) == len(self.laws) else []

    def to_linear(self, values: Floats) -> Floats:
        """Each colour as the quantity whose mean its noise leaves unchanged."""
        return per_colour(lambda law, colour: law.to_linear(colour), self.laws, values)

    def from_linear(self, values: Floats) -> Floats:
        """The inverse of `to_linear`."""
        return per_colour(lambda law, colour: law.from_linear(colour), self.laws, values)

    def simulate(self, clean: Floats, rng: np.random.Generator) -> Floats:
        """A noisy copy of an estimate of shape (colours, planes, rows, columns)."""
        laws = [self.law.channel(index) for index in range(len(clean))]
        clean = per_colour(lambda law, colour: np.maximum(colour, law.least_clean), laws, clean)
        if self.law.colour_mixing:
            return np.moveaxis(self.law.sample(np.moveaxis(clean, 0, -1), rng=rng), -1, 0).astype(clean.dtype)
        return per_colour(lambda law, colour: law.sample(colour, rng=rng), laws, clean).astype(clean.dtype)
