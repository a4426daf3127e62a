"""A transform and a rule, put together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.estimators.sparse.bayes import Bayes
from clearbayes.estimators.sparse.planes import FittedMethod, NoisyImage, SparseMethod
from clearbayes.estimators.sparse.rule import EVERY, FrameFilter, FrameSample, Rule
from clearbayes.transforms import Coefficients, Transform
from clearbayes.transforms.base import covariance_grid
from clearbayes.transforms.cells import on_grid_of
from clearbayes.transforms.covariance import resampled


def _analysed(transform: Transform, noisy: NoisyImage) -> tuple[Transform, Coefficients, list[Any]]:
    """The basis for this image, its coefficients over their local sigma, and those sigmas; None stands for 1."""
    transform = transform.best_basis(noisy.image)
    found = transform.analyse(noisy.image)
    if noisy.variance is None:
        return transform, found, [None] * len(found.values)
    variance, cache = transform.extended(noisy.variance), {}
    for band in (bands := transform.bands(variance.ndim)):
        if (key := (band.steps, band.width)) not in cache:
            cache[key] = np.sqrt(np.maximum(on_grid_of(variance, *key), 1e-8))
    sigmas = [cache[band.steps, band.width] for band in bands]
    return (
        transform,
        replace(found, values=[band / sigma for band, sigma in zip(found.values, sigmas, strict=True)]),
        sigmas,
    )


@dataclass(frozen=True, eq=False)
class Shrunk:
    """An estimate and, on the transform's cells, the derivative of each of its pixels by the noisy one."""

    image: Floats
    divergence: Floats | None


@dataclass(frozen=True, eq=False)
class FittedShrinkage(FittedMethod):
    """A transform, and the filter that was fitted to its bands."""

    transform: Transform
    filter: FrameFilter

    def shrink(self, noisy: NoisyImage, *, with_divergence: bool = False) -> Shrunk:
        """Analyse, filter, and synthesise."""
        transform, found, sigmas = _analysed(self.transform, noisy)
        values, slopes = zip(*self.filter(transform, found, with_divergence), strict=True)
        scaled = [band if sigma is None else band * sigma for band, sigma in zip(values, sigmas, strict=True)]
        image = transform.synthesise(replace(found, values=scaled))
        return Shrunk(image, transform.spread(slopes, found.shape) if with_divergence else None)

    def low_pass(self, image: Floats) -> Floats:
        """The part of an image that lies in the coarse bands."""
        transform = self.transform.best_basis(image)
        found = transform.analyse(image)
        coarse = [values * band.coarse for values, band in zip(found.values, transform.bands(image.ndim), strict=True)]
        return transform.synthesise(replace(found, values=coarse))

    def __call__(self, noisy: NoisyImage) -> tuple[Floats, None]:
        """The estimate; one transform has no weights."""
        return self.shrink(noisy).image, None


@dataclass(frozen=True)
class Shrinkage(SparseMethod):
    """Shrink each band of a `transform` by a `rule` that is fitted to it. The coarse band is left as it is.

    Pass it to `clearbayes.denoise` as the method, or call `denoise` on a plain array.

    Parameters
    ----------
    transform : Transform
        From `clearbayes.transforms`.
    rule : Rule
        `Bayes`, `JointBayes`, `TreeBayes`, `ClosedFormBesselK`, `Thresholding`, `BlockJS` or `NeighBlock`.
    """

    transform: Transform
    rule: Rule = Bayes()  # noqa: RUF009 - it is frozen

    def __post_init__(self) -> None:
        if not (isinstance(self.transform, Transform) and isinstance(self.rule, Rule)):
            raise InputError("Shrinkage takes a transform and a rule, as in Shrinkage(Curvelets(), Bayes(BesselK)).")

    def _sample(self, images: Sequence[NoisyImage], spectrum: Floats | None, pixels: int) -> FrameSample:
        transform = self.transform.best_basis(images[0].image)
        spectrum = None if spectrum is None else resampled(spectrum, covariance_grid(transform, spectrum.ndim))
        return FrameSample([_analysed(transform, noisy)[:2] for noisy in images], spectrum, pixels)

    def fit(self, images: Sequence[NoisyImage], spectrum: Floats | None, pixels: int) -> FittedShrinkage:
        """Fit the rule to the bands of some images of one kind."""
        sample = self._sample(images, spectrum, pixels)
        return FittedShrinkage(sample.analysed[0][0], self.rule.fit_frame(sample))

    def detail_variance(self, images: Sequence[NoisyImage], spectrum: Floats | None) -> float:
        """The variance that the clean detail bands add to a pixel, from their second moments less the noise's."""
        sample, shape = self._sample(images, spectrum, 0), images[0].image.shape
        transform, powers = sample.analysed[0][0], []
        for index, band in enumerate(sample.bands):
            taken = sample.band(index, EVERY)
            signal = max(np.mean(taken.scores**2) - 1, 0) * taken.sigma**2 * (not band.coarse)
            powers.append(signal / transform.noise_covariance(index, len(shape))[0, 0])  # for atoms of unit norm
        return float(transform.spread(powers, shape).mean())
