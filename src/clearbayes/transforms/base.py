"""What every transform can do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import fft

from clearbayes.core.errors import InputError
from clearbayes.core.filters import extend
from clearbayes.core.layout import result_type
from clearbayes.core.types import Floats
from clearbayes.transforms.cells import CELL, on_cells
from clearbayes.transforms.covariance import member_covariance, resampled

Shape = tuple[int, ...]

_GRID_POINTS = 2**18  # for covariances; past this, the widest atoms are allowed to wrap around


def check_counts(transform: Any, **limits: tuple[int, int]) -> None:
    """Refuse fields that are not whole numbers within their limits."""
    for name, (low, high) in limits.items():
        if not (isinstance(value := getattr(transform, name), Integral) and low <= int(value) <= high):
            raise InputError(f"{name} is {value!r}; pass a whole number from {low} to {high}.")


@dataclass(frozen=True)
class Band:
    """The coefficients of one scale and orientation: their atoms (basis functions) differ only in position.

    Parameters
    ----------
    level : int
        1 is the finest.
    steps : tuple of int or None
        Samples from one coefficient to the next along each axis. None if they form a list and not a grid.
    width : float
        About the atoms' standard deviation in space, in samples.
    parent : int, optional
        The band with the same orientation on the next coarser level.
    coarse : bool
        The band that holds the mean. It is not sparse, and rules leave it as it is.
    spacing : int
        Coefficients closer than this are nearly the same.
    is_complex : bool
        Its real and imaginary parts count as coefficients of their own.
    """

    level: int
    steps: Shape | None
    width: float = 0.0
    parent: int | None = None
    coarse: bool = False
    spacing: int = 1
    is_complex: bool = False


@dataclass(frozen=True, eq=False)
class Coefficients:
    """One array for each band, and the `shape` of the image that they came from."""

    values: Sequence[Any]
    shape: Shape


@dataclass(frozen=True)
class Transform(ABC):
    """A tight frame for arrays of any size: `backward` is both the adjoint and the inverse of `forward`.

    Parameters
    ----------
    margin : int
        `analyse` adds at least this many mirrored samples to each axis, so that no border meets the opposite
        one. With 0, and sides that the transform's decimation divides, images are taken as periodic.
    """

    margin: int = field(default=24, kw_only=True)

    @abstractmethod
    def bands(self, ndim: int) -> Sequence[Band]:
        """The bands for arrays with so many axes."""

    @abstractmethod
    def forward(self, extended: Floats) -> list[Any]:
        """Each band's coefficients for a periodic array of the `extended_shape`."""

    @abstractmethod
    def backward(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The sum of the atoms, weighted by their coefficients, on the extended `shape`."""

    @abstractmethod
    def response(self, index: int, shape: Shape) -> Any:
        """A band's frequency response, in FFT order."""

    @property
    @abstractmethod
    def period(self) -> int:
        """Sides are extended to a multiple of this."""

    @property
    def reach(self) -> int:
        """The side of a periodic grid on which no detail atom wraps around onto itself."""
        return max(8 * self.period, 64)

    def best_basis(self, image: Any, sigma: float = 1.0) -> Self:
        """The same transform with any choice of basis made for this image, whose noise is `sigma`."""
        return self

    def extended_shape(self, shape: Shape) -> Shape:
        """What an image's shape is extended to."""
        period = math.lcm(self.period, CELL)
        counts = (-(-(side + self.margin) // period) for side in shape)
        return tuple(period * (fft.next_fast_len(count) if self.margin else count) for count in counts)

    def extended(self, image: Any) -> Floats:
        """An image as floats on its `extended_shape`, with the original at the start of each axis."""
        image = np.asarray(image)
        if image.dtype.kind not in "biuf" or not image.ndim or not image.size or not np.isfinite(image).all():
            raise InputError("a transform takes an array of finite real numbers; fill missing pixels first.")
        self.bands(image.ndim)
        return extend(np.ascontiguousarray(image, result_type(image.dtype)), self.extended_shape(image.shape))

    def analyse(self, image: Any) -> Coefficients:
        """The inner products of an image with the atoms, in the image's units."""
        return Coefficients(self.forward(self.extended(image)), np.shape(image))

    def synthesise(self, coefficients: Coefficients) -> Floats:
        """The image that has these coefficients, or comes nearest to them."""
        shape = coefficients.shape
        return self.backward(coefficients.values, self.extended_shape(shape))[*map(slice, shape)]

    def noise_covariance(self, index: int, ndim: int, spectrum: Any = None, members: Any = None) -> Floats:
        """``mean(spectrum * H_i * conj(H_j))`` for coefficients of one band, with H their atoms' spectra.

        Parameters
        ----------
        spectrum : array_like, optional
            The noise's power in FFT order, on any grid; its mean is the variance. By default white, of variance 1.
        members : tuple, optional
            From `Neighbourhood.members`. By default one coefficient, or its real and imaginary parts.
        """
        members = members or tuple((part, (0,) * ndim) for part in range(1 + self.bands(ndim)[index].is_complex))
        if spectrum is None:
            return _white_covariance(self, index, ndim, members)
        return _covariance(self, index, members, resampled(spectrum, covariance_grid(self, ndim)))

    def spread(self, values: Sequence[Any], shape: Shape) -> Floats:
        """``sum(atom(s)**2 * value)`` over all atoms, averaged over each `CELL` of an image of this `shape`.

        A band's values are a number, or one for each place. The atoms' squares are taken as Gaussians.
        """
        from scipy.ndimage import gaussian_filter

        groups: dict[tuple[Any, float], Any] = {}
        for index, (band, value) in enumerate(zip(self.bands(len(shape)), values, strict=True)):
            share = float(np.trace(self.noise_covariance(index, len(shape)))) / math.prod(band.steps or ())
            groups[band.steps, band.width] = groups.get((band.steps, band.width), 0) + share * value
        total = np.zeros([side // CELL for side in self.extended_shape(shape)], np.float32)
        for (steps, width), value in groups.items():
            total += gaussian_filter(on_cells(value, steps), width / CELL, mode="wrap") if np.ndim(value) else value
        return total[*(slice(-(-side // CELL)) for side in shape)]


def covariance_grid(transform: Transform, ndim: int) -> Shape:
    """The grid of frequencies on which a transform's noise covariances are computed."""
    side = max(min(transform.reach, round(_GRID_POINTS ** (1 / ndim))), transform.reach // 8)
    return (-(-side // transform.period) * transform.period,) * ndim


def _covariance(transform: Transform, index: int, members: Any, spectrum: Floats) -> Floats:
    bands: Any = transform.bands(spectrum.ndim)
    with_parent = any(plane > bands[index].is_complex for plane, _ in members)
    indices = (index, bands[index].parent)[: 1 + with_parent]
    return member_covariance([(bands[i], transform.response(i, spectrum.shape)) for i in indices], members, spectrum)


@lru_cache(maxsize=4096)
def _white_covariance(transform: Transform, index: int, ndim: int, members: Any) -> Floats:
    covariance = _covariance(transform, index, members, np.ones(covariance_grid(transform, ndim)))
    covariance.flags.writeable = False
    return covariance
