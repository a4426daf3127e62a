"""Priors that see the image as the user does: in its own units, colours and order of axes."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.layout import Layout
from clearbayes.core.types import Floats
from clearbayes.estimators.prior import HALO, Halo, Prior
from clearbayes.estimators.wiener import power_of
from clearbayes.noise.colour import mix
from clearbayes.noise.field import NoiseField
from clearbayes.operators.fourier import multiply_spectrum

PRIOR_WEIGHT = 0.12
"""The prior's weight against the data, in rounds under correlated noise; fitted by ``training/tune_constants.py``."""
_ROUNDS = 3
_MULTIPLE = 16  # networks that halve an image need sides that divide


@dataclass(frozen=True, eq=False)
class ImagePrior(Prior):
    """A prior that is known by what it makes of the image under white noise. `layout` is the user's array's."""

    layout: Layout | None = field(default=None, kw_only=True, repr=False)

    @abstractmethod
    def denoise(self, image: Floats, sigma: float, part: tuple[int, ...]) -> Any:
        """The estimate of one `part` of a tile, in the user's order of axes."""

    @abstractmethod
    def joint_axes(self, present: list[int]) -> list[int]:
        """Of the `present` axes, among (colours, planes, rows, columns), those that `denoise` takes at once."""

    def _white(self, image: Floats, sigma: float) -> Floats:
        roles = self.layout.roles if self.layout else (0, 1, 2, 3)
        joint = self.joint_axes([axis for axis, role in enumerate(roles) if role is not None])
        order = [axis for axis in range(4) if axis not in joint] + sorted(joint, key=lambda axis: roles[axis] or 0)
        result = np.empty_like(image)
        for part in np.ndindex(image.transpose(order).shape[: -len(joint)]):
            result.transpose(order)[part] = self.denoise(image.transpose(order)[part].copy(), sigma, part)
        return result

    def _uneven(self, image: Floats, sigmas: Floats) -> Floats:
        """Under a map of sigmas: each pixel is interpolated between estimates at levels about an octave apart."""
        octaves = np.log2(np.maximum(sigmas, sigmas.mean() / 8))
        low, high = np.quantile(octaves, [0.02, 0.98])
        if not (gaps := round(high - low)):
            return self._white(image, float(np.sqrt(np.mean(sigmas**2))))
        places = np.clip((octaves - low) / (high - low) * gaps, 0, gaps)
        levels = enumerate(2 ** np.linspace(low, high, gaps + 1))
        return np.sum(
            [np.maximum(1 - abs(places - at), 0) * self._white(image, float(sigma)) for at, sigma in levels], 0
        )

    def __call__(self, components: Sequence[Floats], noises: Sequence[NoiseField], pilots: Any = None) -> list[Floats]:
        """One denoising if the noise is white; otherwise a few rounds of half-quadratic splitting.

        Their level falls from ``sqrt(mean(S**2) / mean(S))``, the height of the noise's spectrum S where its
        power lies, to ``sqrt(mean(S))``, its standard deviation.
        """
        noisy, origin = np.array(components, np.float64), noises[0].origin
        colours = np.array([np.ravel(noise.colour) for noise in noises]).T
        shapes = [power_of(replace(noise, variance=None), noisy.shape[2:]) for noise in noises]
        powers = [shape * strength for shape, strength in zip(shapes, np.sum(colours**2, axis=0), strict=True)]
        variance, square = (np.mean([np.mean(power**exponent) for power in powers]) for exponent in (1, 2))
        first, last = np.sqrt(square / variance), np.sqrt(variance)
        local = np.sqrt(sum(1.0 if noise.variance is None else noise.variance for noise in noises) / len(noises))
        if not local.any():
            return list(noisy)

        def denoised(x: Floats, sigma: float) -> Floats:
            image = origin + mix(colours, x)
            found = self._uneven(image, sigma * local) if local.ndim else self._white(image, float(sigma))
            return mix(np.linalg.pinv(colours), found - origin)

        x = denoised(noisy, first)
        for sigma in np.geomspace(first, last, 1 if np.isclose(first, last, 0.01, 0) else _ROUNDS)[1:]:
            gains = (np.atleast_2d(sigma**2 / (sigma**2 + PRIOR_WEIGHT * power)) for power in powers)
            x = denoised(x + np.array(list(map(multiply_spectrum, noisy - x, gains))), sigma)
        return list(x)


@dataclass(frozen=True, eq=False)
class FunctionPrior(ImagePrior):
    """A denoiser of your own as a prior. A bare function that is passed as ``prior=`` becomes one of these.

    Parameters
    ----------
    function : callable
        ``function(image, sigma)`` removes white Gaussian noise, with both in the image's units. It gets one
        ``C`` channel at a time, with its other axes in your order. Sides that differ from the whole image's
        are multiples of 16.
    halo : tuple of int, optional
        How many (planes, pixels) it needs around a tile. With 0 planes, it gets a volume or a series
        plane by plane. With None, it gets the whole image.
    """

    function: Callable[[Floats, float], Any]
    halo: Halo = HALO

    def __post_init__(self) -> None:
        sides: Any = (0, 0) if self.halo is None else self.halo
        if np.shape(sides) != (2,) or not all(isinstance(side, Integral) and int(side) >= 0 for side in sides):
            raise InputError(f"halo is {self.halo!r}; pass (planes, pixels), such as (0, 64), or None.")

    def joint_axes(self, present: list[int]) -> list[int]:
        """All, less the planes if it has no halo across them."""
        return [axis for axis in present if axis != 1 or self.halo is None or self.halo[0]]

    def _white(self, image: Floats, sigma: float) -> Floats:
        rows, columns = sides = image.shape[2:]
        if self.layout and self.halo and sides != self.layout.extent[1:]:
            image = np.pad(image, [(0, 0)] * 2 + [(0, -side % _MULTIPLE * (side > 1)) for side in sides], "symmetric")
        return super()._white(image, sigma)[..., :rows, :columns]

    def denoise(self, image: Floats, sigma: float, part: tuple[int, ...]) -> Floats:
        """Call the function, and check what it returns."""
        found, shape = np.asarray(self.function(image, sigma)), image.shape
        if found.shape != shape or found.dtype.kind not in "fiu":
            raise InputError(
                f"the prior returned {found.dtype} of shape {found.shape} for an image of shape {shape}; "
                "prior(image, sigma) must return the denoised image."
            )
        if not np.isfinite(found).all():
            raise InputError("the prior returned NaN or infinity; check that it takes values in the image's units.")
        return found
