"""Clean grey images in 0..255 for the experiments."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from skimage import data

import clearbayes as cb
from clearbayes.core.source import Source
from clearbayes.core.types import Floats
from clearbayes.files.formats import suffix_of

_BUILT_IN = "camera", "astronaut", "coffee", "chelsea", "rocket", "brick", "coins", "moon", "gravel", "text"
_LEAST_SIDE = 64


def _grey(image: object) -> Floats:
    source = Source.of(image)
    values, valid = source.read(source.layout.within(source.layout.units()[0], (slice(0, 1), slice(None), slice(None))))
    grey = np.where(valid, values, 0).mean(axis=(0, 1), dtype=np.float64)
    return grey if source.layout.dtype == np.uint8 else (grey - grey.min()) * (255 / (np.ptp(grey) or 1))


@dataclass(frozen=True)
class Samples:
    """The images under `folder` or, with None, those that install with scikit-image."""

    folder: Path | None = None

    def __post_init__(self) -> None:
        if self.folder is not None and not self._paths:
            raise cb.InputError(f"{self.folder} is not a folder that holds images.")

    @cached_property
    def _paths(self) -> list[Path]:
        found = [] if self.folder is None else sorted(self.folder.rglob("*"))
        return [path for path in found if suffix_of(path) and not path.name.startswith(".")]

    def _read(self, count: int, side: int) -> list[Floats]:
        if self.folder is None:
            return [_grey(getattr(data, name)()) for name in _BUILT_IN[:count]]
        images = [_grey(cb.read(path)) for path in self._paths[:count]]
        for path, image in zip(self._paths, images, strict=False):
            if min(image.shape) < side or not np.ptp(image):
                raise cb.InputError(f"{path} is blank or under {side} pixels on a side; use larger pictures.")
        return images

    def pictures(self, count: int, side: int) -> list[Floats]:
        """Squares of at most this `side`, a multiple of 16: one from each image, then others at random places."""
        images, rng, crops = self._read(count, _LEAST_SIDE), np.random.default_rng(0), []
        side = min(side, *(min(image.shape) // 16 * 16 for image in images))
        for index in range(count):
            room = np.subtract((image := images[index % len(images)]).shape, side)
            top, left = room // (4, 2) if index < len(images) else rng.integers(room + 1)
            crops.append(image[top : top + side, left : left + side])
        return crops

    def picture(self, side: int = 256) -> Floats:
        """The first of `pictures`."""
        return self.pictures(1, side)[0]

    def faces(self) -> Floats:
        """Up to 400 images of one shape. The built-in ones are 100 faces from Labeled Faces in the Wild."""
        if self.folder is None:
            return data.lfw_subset()[:100] * 255
        if len(images := self._read(400, 8)) < 4:
            raise cb.InputError(f"{self.folder} holds {len(images)} images, and learning a prior takes 4 or more.")
        rows, columns = np.min([(112, 112), *(image.shape for image in images)], axis=0)
        return np.array([image[:rows, :columns] for image in images])
