"""A transform and a rule, put together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.sparse.bayes import Bayes
from clearbayes.estimators.sparse.planes import FittedMethod, NoisyImage, SparseMethod
from clearbayes.estimators.sparse.rule import BandFilter, BandSample, Rule
from clearbayes.transforms import Coefficients, Transform
from clearbayes.transforms.base import covariance_grid
from clearbayes.transforms.cells import on_grid_of
from clearbayes.transforms.covariance import resampled

_MOST_SAMPLES = 8_000  # neighbourhoods of one band that a fit sees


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
    """Each band's filter, None for the coarse ones, and the variance of its signal over that of white noise."""

    transform: Transform
    rule: Rule
    filters: tuple[BandFilter | None, ...]
    powers: tuple[float, ...]

    def shrink(self, noisy: NoisyImage, *, with_divergence: bool = False) -> Shrunk:
        """Analyse, filter each band, and synthesise."""
        transform, found, sigmas = _analysed(self.transform, noisy)

        def shrunk(index: int) -> tuple[Any, Any]:
            values, slope, band_filter = found.values[index], 1.0, self.filters[index]
            if band_filter is not None and values.size:
                band = self.rule.neighbourhood.gather(transform, found, index, padded=self.rule.padded)
                parts, slopes = band_filter(band, with_divergence)
                values, slope = parts[0] if len(parts) == 1 else np.empty_like(values), sum(slopes) / len(parts)  # type: ignore[assignment]
                if len(parts) > 1:
                    values.real, values.imag = parts
            return values if sigmas[index] is None else values * sigmas[index], slope

        values, slopes = zip(*thread_map(shrunk, range(len(found.values))), strict=True)
        image = transform.synthesise(replace(found, values=values))
        return Shrunk(image, transform.spread(slopes, found.shape) if with_divergence else None)

    def prediction(self, noisy: NoisyImage) -> tuple[Floats, float]:
        """What the prior expects of the clean image: its coarse part, and the variance around that."""
        transform, shape = self.transform.best_basis(noisy.image), noisy.image.shape
        found = transform.analyse(noisy.image)
        coarse = [
            values * (band_filter is None) for values, band_filter in zip(found.values, self.filters, strict=True)
        ]
        return transform.synthesise(replace(found, values=coarse)), float(transform.spread(self.powers, shape).mean())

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
        `Bayes`, `JointBayes`, `Thresholding`, `BlockJS` or `NeighBlock`.
    """

    transform: Transform
    rule: Rule = Bayes()  # noqa: RUF009 - it is frozen

    def __post_init__(self) -> None:
        if not (isinstance(self.transform, Transform) and isinstance(self.rule, Rule)):
            raise InputError("Shrinkage takes a transform and a rule, as in Shrinkage(Curvelets(), Bayes(BesselK)).")

    def fit(self, images: Sequence[NoisyImage], spectrum: Floats | None, pixels: int) -> FittedShrinkage:
        """Fit the rule to each band of some images of one kind."""
        transform, around = self.transform.best_basis(images[0].image), self.rule.neighbourhood
        ndim, analysed = images[0].image.ndim, [_analysed(transform, noisy)[:2] for noisy in images]
        bands = transform.bands(ndim)
        spectrum = None if spectrum is None else resampled(spectrum, covariance_grid(transform, ndim))

        def fit_band(index: int) -> tuple[BandFilter | None, float]:
            if bands[index].coarse:
                return None, 0.0
            parts = [
                around.vectors(basis, found, index, -(-_MOST_SAMPLES // len(analysed))) for basis, found in analysed
            ]
            vectors = parts[0] if len(parts) == 1 else np.concatenate(parts)
            members = around.members(transform, index, ndim)
            noise = transform.noise_covariance(index, ndim, spectrum, members)
            vectors = vectors if len(vectors) else np.zeros((1, len(members)))
            sample = BandSample(vectors, noise, 1 + bands[index].is_complex, max(pixels, 2))
            signal = max(float(np.mean(np.square(vectors[:, 0]))) - noise[0, 0], 0)
            return self.rule.fit(sample), signal / transform.noise_covariance(index, ndim)[0, 0]

        filters, powers = zip(*thread_map(fit_band, range(len(bands))), strict=True)
        return FittedShrinkage(transform, self.rule, filters, powers)
