"""Writing a GeoTIFF's mask of valid pixels."""

import threading
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC

from clearbayes.core.image import Image
from clearbayes.core.layout import Index
from clearbayes.files.disk import DiskArray
from clearbayes.files.tiff.flavours import file_axes

_MASK_TILE = 512


@dataclass
class MaskPage:
    """GDAL's 1-bit page of valid pixels, gathered in a scratch file from the pixels as they are stored."""

    missing: DiskArray
    axes: str
    lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def of(cls, path: Path, image: Image) -> "MaskPage | None":
        """One for a single page that was read with a mask. Where there is alpha, that is the mask."""
        axes, known = file_axes(image), image.description
        if not known.masked or known.alpha or axes.replace("S", "") != "YX":
            return None
        (scratch := path.with_name("mask")).touch()
        shape = tuple(image.data.shape[axes.index(letter)] for letter in "YX")
        return cls(DiskArray(scratch, 0, shape, np.dtype(bool)).reserved(), axes)

    def __call__(self, index: Index, missing: NDArray[np.bool_]) -> None:
        """Record which pixels of a region are missing."""
        place = tuple(index[self.axes.index(letter)] for letter in "YX")
        with self.lock:
            self.missing[place] = self.missing[place] | missing.any(
                axis=tuple(np.flatnonzero([name == "S" for name in self.axes]))
            )

    def append(self, path: Path) -> None:
        """Add the page to a finished file."""
        corners = product(*(range(0, side, _MASK_TILE) for side in self.missing.shape))
        tiles = (~self.missing[top : top + _MASK_TILE, left : left + _MASK_TILE] for top, left in corners)
        options: dict[str, Any] = {"photometric": PHOTOMETRIC.MASK, "subfiletype": tifffile.FILETYPE.MASK}
        with path.open("r+b") as handle, tifffile.TiffWriter(handle, append="force") as file:
            file.write(tiles, shape=self.missing.shape, dtype=bool, tile=(_MASK_TILE,) * 2, metadata=None, **options)
