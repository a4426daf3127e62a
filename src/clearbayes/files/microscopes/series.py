"""What these formats share: planes that are read one at a time, and several series in one file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.description import Description
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import Index
from clearbayes.files.disk import LazyArray

Place = dict[str, int]
PlaneReader = Callable[[Path, Iterable[Place], slice, slice], Iterator[NDArray[Any]]]
"""``read(path, places, rows, columns)`` yields that window of each plane. Each call opens the file anew."""


@dataclass(frozen=True)
class _Planes(LazyArray):
    """`names` are the library's for the axes before the rows; `fixed` holds its other indices."""

    read: PlaneReader
    names: tuple[str, ...]
    fixed: Place
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype

    def region(self, index: Index) -> NDArray[Any]:
        outer, (rows, columns, *samples) = index[: len(self.names)], index[len(self.names) :]
        indices = product(*(range(part.start, part.stop) for part in outer))
        places = (self.fixed | dict(zip(self.names, place, strict=True)) for place in indices)
        planes = [plane[:, :, *samples] for plane in self.read(self.path, places, rows, columns)]
        block = (np.ma.stack if any(map(np.ma.isMaskedArray, planes)) else np.stack)(planes)
        return block.reshape([part.stop - part.start for part in index])


@dataclass(frozen=True)
class Series:
    """One image as its library sees it.

    `sizes` has the length of each axis by the library's name, and `letters` our letter for those that we have one
    for. Each step of any other axis (a stage position, a view) becomes an image of its own.
    """

    name: str
    sizes: Mapping[str, int]
    letters: Mapping[str, str]
    dtype: np.dtype
    description: Description
    read: PlaneReader

    def images(self, path: Path, in_memory: int) -> Iterator[Image]:
        """Its images, with their axes in the order TZCYXS."""
        kept = {self.letters[name]: name for name in self.letters if name in self.sizes}
        kept = {letter: kept[letter] for letter in "TZECYXS" if letter in kept}
        kept = {letter: name for letter, name in kept.items() if letter in "YX" or self.sizes[name] > 1}
        others = [name for name, size in self.sizes.items() if name not in kept.values() and size > 1]
        axes, shape = "".join(kept), tuple(self.sizes[name] for name in kept.values())
        names = tuple(kept.values())[: axes.index("Y")]
        for place in product(*(range(self.sizes[name]) for name in others)):
            fixed = dict(zip(others, place, strict=True))
            data = _Planes(self.read, names, fixed, path, shape, np.dtype(self.dtype)).loaded_up_to(in_memory)
            name = " ".join([self.name, *(f"{name}{at}" for name, at in fixed.items())]).strip()
            yield Image(data, axes, {"name": name}).described(self.description.fitted(axes, shape))


def all_of(series: Iterable[Series], path: Path, in_memory: int) -> Image:
    """The first image, with the others as its companions. They share the allowance of memory."""
    series = list(series)
    fits = sum(np.prod(list(each.sizes.values()), dtype=float) for each in series) <= in_memory
    images = [image for each in series for image in each.images(path, in_memory if fits else 0)]
    if not images:
        raise InputError("it holds no image.")
    return replace(images[0], companions=tuple(images[1:]))
