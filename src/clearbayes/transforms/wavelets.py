"""Trees of orthogonal wavelet filters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.transforms.base import Band, Shape, Transform, check_counts
from clearbayes.transforms.separable import Bank, outer

Path = tuple[int, ...]
"""The band taken at each split, from the image down. 0 is low-pass along every axis."""


def sparsity_cost(coefficients: Floats, sigma: float, count: int) -> Floats:
    """Each coefficient's term in the risk of hard thresholding: ``min(c**2, 2 log(count) sigma**2)``."""
    return np.minimum(np.square(coefficients, dtype=np.float64), 2 * np.log(max(count, 2)) * sigma**2)


@cache
def _bank(wavelet: str, depth: int | None) -> Bank:
    """Decimated, or undecimated for the split at this depth."""
    import pywt

    if wavelet not in pywt.wavelist(kind="discrete") or not pywt.Wavelet(wavelet).orthogonal or wavelet == "dmey":
        raise InputError(f"wavelet is {wavelet!r}; name an orthogonal one, such as 'haar', 'db2', 'sym4' or 'coif1'.")
    taps = np.array(pywt.Wavelet(wavelet).filter_bank[:2])
    places = np.arange(taps.shape[1])
    if depth is None:
        return Bank(taps, np.array([len(places) // 2 - places] * 2), 2)
    centres = np.round(taps**2 @ places * 2**depth).astype(int)  # so that a coefficient lies where its atom does
    return Bank(taps / 2**0.5, centres[:, None] - places * 2**depth, 1)


@dataclass(frozen=True)
class Wavelets(Transform):
    """The orthonormal discrete wavelet transform, for any number of axes.

    Parameters
    ----------
    wavelet : str
        An orthogonal wavelet that PyWavelets names.
    levels : int
        How often the low-pass band is split.
    """

    wavelet: str = "sym4"
    levels: int = 4
    _decimated: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_counts(self, levels=(1, 12), margin=(0, 4096))
        _bank(self.wavelet, None)

    def _bank(self, depth: int) -> Bank:
        return _bank(self.wavelet, None if self._decimated else depth)

    def _is_split(self, path: Path) -> bool:
        return len(path) < self.levels and not any(path)

    def _leaves(self, ndim: int, path: Path = ()) -> Iterator[Path]:
        if self._is_split(path):
            for band in range(2**ndim):
                yield from self._leaves(ndim, (*path, band))
        else:
            yield path

    @property
    def period(self) -> int:
        """Sides are extended to a multiple of this."""
        return 2**self.levels if self._decimated else 1

    @property
    def reach(self) -> int:
        """The side of a periodic grid on which no detail atom wraps around onto itself."""
        return 8 * 2**self.levels

    @cache  # noqa: B019 - a transform is a few numbers
    def bands(self, ndim: int) -> Sequence[Band]:
        """The coarse band first, and the finest last."""
        indices = {path: index for index, path in enumerate(self._leaves(ndim))}
        return [
            Band(
                level := len(path),
                (2**level if self._decimated else 1,) * ndim,
                width=0.4 * 2**level,
                parent=indices.get((0, *path)),
                coarse=not any(path),
                spacing=1 if self._decimated else 2 ** (level - 1),
            )
            for path in indices
        ]

    def forward(self, extended: Floats, path: Path = ()) -> list[Any]:
        """Each band's coefficients."""
        if not self._is_split(path):
            return [extended]
        parts = self._bank(len(path)).split(extended)
        return [leaf for band, part in enumerate(parts) for leaf in self.forward(part, (*path, band))]

    def backward(self, values: Sequence[Any], shape: Shape) -> Floats:
        """The sum of the atoms, weighted by their coefficients."""
        return self._merged(iter(values), len(shape), ())

    def _merged(self, leaves: Iterator[Any], ndim: int, path: Path) -> Floats:
        if not self._is_split(path):
            return next(leaves)
        return self._bank(len(path)).merge([self._merged(leaves, ndim, (*path, band)) for band in range(2**ndim)])

    def response(self, index: int, shape: Shape) -> Any:
        """A band's frequency response."""
        stages = enumerate(list(self._leaves(len(shape)))[index])
        lines = [self._bank(depth).responses(band, shape, 2**depth if self._decimated else 1) for depth, band in stages]
        return outer([np.prod(factors, axis=0) for factors in zip(*lines, strict=True)])


@dataclass(frozen=True)
class UndecimatedWavelets(Wavelets):
    """Wavelets at every shift. A rule in this frame is the translation-invariant form of that rule."""

    _decimated: ClassVar[bool] = False


@dataclass(frozen=True)
class WaveletPackets(Wavelets):
    """Wavelets whose detail bands may be split too, which suits oscillations.

    Parameters
    ----------
    splits : frozenset of tuple of int, optional
        The paths of the bands that are split, as `best_basis` chooses them. By default all are.
    """

    levels: int = 3
    splits: frozenset[Path] | None = None

    def _is_split(self, path: Path) -> bool:
        return len(path) < self.levels and (self.splits is None or path in self.splits or not any(path))

    def best_basis(self, image: Any, sigma: float = 1.0) -> Self:
        """The splits that minimise ``sum(min(c**2, 2 log(n) sigma**2))``, unless they are already given."""
        if self.splits is not None:
            return self
        extended = self.extended(image)

        def search(values: Floats, path: Path) -> tuple[float, list[Path]]:
            whole = float(sparsity_cost(values, sigma, extended.size).sum())
            if len(path) == self.levels:
                return whole, []
            found = [search(part, (*path, band)) for band, part in enumerate(self._bank(0).split(values))]
            cost = sum(part for part, _ in found)
            if any(path) and cost >= whole:
                return whole, []
            return cost, [path, *(split for _, splits in found for split in splits)]

        return replace(self, splits=frozenset(search(extended, ())[1]))
