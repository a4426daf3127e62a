"""Methods that are fitted to the noisy image, applied to a plain array or plane by plane in `denoise`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.layout import result_type
from clearbayes.core.threads import using_workers
from clearbayes.core.types import Floats
from clearbayes.estimators.prior import AdaptivePrior, Posterior, Prior
from clearbayes.noise.field import NoiseField


@dataclass(frozen=True, eq=False)
class NoisyImage:
    """An `image` less its median, in units of its noise. `variance` is a map that scales that noise's variance."""

    image: Floats
    variance: Floats | None = None

    @classmethod
    def of(cls, image: Any, sigma: float) -> tuple["NoisyImage", Any]:
        """From a plain array, with the level that was subtracted."""
        if not 0 < sigma < np.inf:
            raise InputError(f"sigma is {sigma}; pass a finite value above 0.")
        image = np.asarray(image)
        image = image.astype(result_type(image.dtype), copy=False)
        level = np.median(image) if image.size else 0
        return cls((image - level) / float(sigma)), level


class FittedMethod(ABC):
    """A method whose priors have been fitted."""

    @property
    def weighed(self) -> int:
        """How many estimates it combines, or 0."""
        return 0

    @abstractmethod
    def __call__(self, noisy: NoisyImage) -> tuple[Floats, Floats | None]:
        """The estimate and, if several were combined, their weights on a first axis."""


def _planes(component: Floats, noise: NoiseField, axes: tuple[int, ...]) -> list[NoisyImage]:
    variances: Any = [None] * len(component) if noise.variance is None else noise.variance.squeeze(axes)
    return [NoisyImage(*pair) for pair in zip(component.squeeze(axes), variances, strict=True)]


@dataclass(frozen=True, eq=False)
class PlaneDenoiser(Prior):
    """A fitted method for each component, applied plane by plane. `flat` is the axis that signals lack.

    If the survey was all grey there is one method, which is then used for each colour of a tile.
    """

    methods: tuple[FittedMethod, ...]
    flat: tuple[int, ...]

    @property
    def weighed(self) -> int:
        """How many maps of weights `posterior` gives."""
        return max((method.weighed for method in self.methods), default=0)

    def posterior(
        self,
        components: Sequence[Floats],
        noises: Sequence[NoiseField],
        pilots: Any = None,
        *,
        with_variance: bool = False,
    ) -> Posterior:
        """The estimates, and the first component's weights as (parts, planes, rows, columns), or None."""
        results = [
            [method(noisy) for noisy in _planes(component, noise, self.flat)]
            for component, noise, method in zip(components, noises, cycle(self.methods))
        ]
        shape, weights = components[0].shape, [maps for _, maps in results[0] if maps is not None]
        estimates = [np.reshape([image for image, _ in planes], shape) for planes in results]
        return Posterior(estimates, None, np.stack(weights, axis=1).reshape(-1, *shape) if weights else None)

    def __call__(self, components: Sequence[Floats], noises: Sequence[NoiseField], pilots: Any = None) -> list[Floats]:
        """Denoise components of shape (planes, rows, columns), in units of their noise."""
        return list(self.posterior(components, noises).means)


class SparseMethod(AdaptivePrior):
    """A denoiser whose priors are fitted to the noisy image."""

    @abstractmethod
    def fit(self, images: Sequence[NoisyImage], spectrum: Floats | None, pixels: int) -> FittedMethod:
        """Fit to samples of an image of so many `pixels`, whose noise has this `spectrum` or is white."""

    def _run(self, image: Any, sigma: float, spectrum: Any) -> tuple[Floats, Floats | None]:
        noisy, level = NoisyImage.of(image, sigma)
        spectrum = None if spectrum is None else np.divide(spectrum, np.mean(spectrum))
        with using_workers(None):
            estimate, weights = self.fit([noisy], spectrum, noisy.image.size)(noisy)
        return estimate * float(sigma) + level, weights

    def denoise(self, image: Any, sigma: float, spectrum: Any = None) -> Floats:
        """Remove Gaussian noise from a plain array, in a transform over all of its axes.

        Parameters
        ----------
        sigma : float
            The noise's standard deviation, in the array's units.
        spectrum : array_like, optional
            The shape of the noise's power spectrum, in FFT order. By default white.
        """
        return self._run(image, sigma, spectrum)[0]

    def prepare(
        self, components: Sequence[Floats], noises: Sequence[NoiseField], extent: tuple[int, ...]
    ) -> PlaneDenoiser:
        """Fit to a survey's components, for an image of (planes, rows, columns)."""
        flat = (1,) if extent[1] == 1 else (2,) if extent[2] == 1 else ()

        def fit(component: Floats, noise: NoiseField) -> FittedMethod:
            spectrum = None
            if noise.correlation is not None:
                lags = noise.correlation.take(len(noise.correlation) // 2, flat[0] - 1) if flat else noise.correlation
                spectrum = np.fft.fftn(np.fft.ifftshift(lags)).real
            images = _planes(component, noise, flat)
            return self.fit(images, spectrum, math.prod(extent[1:]))

        return PlaneDenoiser(tuple(map(fit, components, noises)), flat)
