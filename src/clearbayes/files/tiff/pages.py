"""Reading regions of a TIFF series, decoding only the tiles or strips that they touch."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from clearbayes.core.layout import Index
from clearbayes.files.disk import DiskArray, LazyArray


def opened(path: Path) -> tifffile.TiffFile:
    """Open a file. tifffile expects a shape in every page of its own files, and a mask's page has none."""
    with tifffile.TiffFile(path) as file:
        has_mask = file.is_shaped and file.pages.is_multipage and file.pages[1].aspage().is_mask
    return tifffile.TiffFile(path, is_shaped=False) if has_mask else tifffile.TiffFile(path)


def _read_page(page: Any, wanted: dict[str, slice]) -> NDArray[Any]:
    """Part of a page, in the page's own axes."""
    key, path = page.keyframe, Path(page.parent.filehandle.path)
    if key.is_final:
        dtype = key.dtype.newbyteorder(page.parent.byteorder)
        return DiskArray(path, page.dataoffsets[0], key.shape, dtype).region(
            tuple(wanted[letter] for letter in key.axes)
        )
    separate = key.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    samples, one = wanted.get("S", slice(0, 1)), slice(0, 1)
    region = samples if separate else one, wanted.get("Z", one), wanted["Y"], wanted["X"]
    steps = (
        (1, key.tiledepth, key.tilelength, key.tilewidth) if key.is_tiled else (1, 1, key.rowsperstrip, key.imagewidth)
    )
    counts = [math.ceil(side / step) for side, step in zip(key.shaped, steps, strict=False)]
    block = np.full([*(part.stop - part.start for part in region), key.shaped[4]], key.nodata, key.dtype)
    with path.open("rb") as file:
        for place in product(
            *(range(part.start // step, math.ceil(part.stop / step)) for part, step in zip(region, steps, strict=True))
        ):
            number = int(np.ravel_multi_index(place, counts))
            file.seek(page.dataoffsets[number])
            if content := file.read(page.databytecounts[number]):
                segment = key.decode(content, number, jpegtables=key.jpegtables, jpegheader=key.jpegheader)[0][None]
                gaps = [at * step - part.start for at, step, part in zip(place, steps, region, strict=True)]
                target = block[
                    *(slice(max(gap, 0), gap + side) for gap, side in zip(gaps, segment.shape, strict=False))
                ]
                target[...] = segment[
                    *(slice(max(-gap, 0), max(-gap, 0) + side) for gap, side in zip(gaps, target.shape, strict=False))
                ]
    return (block if separate else block[..., samples]).reshape(
        [wanted[letter].stop - wanted[letter].start for letter in key.axes]
    )


@dataclass(frozen=True)
class SeriesArray(LazyArray):
    """A series whose last axes are those of its pages."""

    path: Path
    place: tuple[int, int]
    shape: tuple[int, ...]
    dtype: np.dtype
    pages: list[Any]

    @classmethod
    def of(cls, path: Path, place: tuple[int, int]) -> "SeriesArray":
        """Find the pages of the series and level at this `place` in a file."""
        with opened(path) as file:
            series = file.series[place[0]].levels[place[1]]
            _ = series.keyframe.decode  # built now, while the file is open
            return cls(path, place, series.shape, series.dtype, list(series.pages))

    def __reduce__(self) -> tuple[Any, ...]:
        return SeriesArray.of, (self.path, self.place)

    def region(self, index: Index) -> NDArray[Any]:
        """Read one slice of step 1 along every axis."""
        axes = next(page for page in self.pages if page is not None).keyframe.axes
        outer = self.ndim - len(axes)
        block = np.zeros([part.stop - part.start for part in index], self.dtype)
        for place in np.ndindex(*block.shape[:outer]):
            number = (
                np.ravel_multi_index(
                    [part.start + at for part, at in zip(index, place, strict=False)], self.shape[:outer]
                )
                if outer
                else 0
            )
            if self.pages[number] is not None:
                block[place] = _read_page(self.pages[number], dict(zip(axes, index[outer:], strict=True)))
        return block
