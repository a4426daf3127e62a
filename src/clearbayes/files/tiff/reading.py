"""Reading TIFF files."""

import logging
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import get_ident
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files import gdal
from clearbayes.files.disk import DiskArray, LazyArray, Masked
from clearbayes.files.formats import RAW
from clearbayes.files.limits import DEFLATE_RATIO, MAX_PIXELS, ZERO_FILLED, check_claim, check_size, leniently
from clearbayes.files.sidecars import band_count
from clearbayes.files.tiff import imagej, ome
from clearbayes.files.tiff.pages import SeriesArray, opened
from clearbayes.files.tiff.tags import record_of, with_tags

_MOST_EXPANSION = {COMPRESSION.NONE: 1, COMPRESSION.PACKBITS: 64, COMPRESSION.LZW: 4096}
_MOST_EXPANSION |= dict.fromkeys((COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE), DEFLATE_RATIO)
_NARROW = 8192
_SMALL_SEGMENT = 2**24
_OTHER_COLOUR_SPACES = PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB


@contextmanager
def _strictly() -> Iterator[None]:
    """tifffile logs a broken chain of pages and goes on with fewer; that must be an error."""
    errors, logger, reader = [], logging.getLogger("tifffile"), get_ident()

    def catch(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.thread == reader and any(sign in message for sign in ("page offset", "corrupted", "missing data")):
            errors.append(message)
        return record.thread != reader

    logger.addFilter(catch)
    try:
        yield
    finally:
        logger.removeFilter(catch)
    if errors:
        raise InputError(f"it is truncated or damaged ({errors[0]}).")


def _is_present(page: Any) -> bool:
    """An acquisition that was stopped early, or split over files, describes pages that do not exist."""
    return page is not None and bool(page.offset or any(page.dataoffsets))


def _pixels(path: Path, series: Any, place: tuple[int, int], in_memory: int) -> Any:
    key, samples = series.keyframe, math.prod(series.shape)
    if series.dataoffset is not None and key.is_final:
        check_claim(key.nbytes, sum(key.databytecounts))
        array = DiskArray(path, series.dataoffset, series.shape, series.dtype.newbyteorder(key.parent.byteorder))
        return array.checked().loaded_up_to(in_memory)
    for page in filter(_is_present, series.pages):
        check_claim(max(np.add(page.dataoffsets, page.databytecounts)), page.parent.filehandle.size)
        if len(page.dataoffsets) < math.prod(key.chunked):
            raise InputError(
                f"its header is wrong: it needs {math.prod(key.chunked):,} pieces and has {len(page.dataoffsets):,}."
            )
        if all(page.databytecounts) and not key.is_subsampled:  # GeoTIFF may leave empty tiles out
            check_claim(
                key.size * np.min(key.bitspersample) / 8 / _MOST_EXPANSION.get(key.compression, np.inf),
                sum(page.databytecounts),
            )
    # Compressed strips span the whole width, so wide ones are streamed only when they must be.
    cheap = key.is_tiled or key.is_final or key.imagewidth <= _NARROW or samples > MAX_PIXELS
    bounded = key.is_final or math.prod(key.chunks) <= _SMALL_SEGMENT
    if (
        samples > in_memory
        and cheap
        and bounded
        and series.shape[-key.ndim :] == key.shape
        and key.photometric != PHOTOMETRIC.PALETTE
    ):
        return SeriesArray.of(path, place).loaded_up_to(in_memory)
    check_size(samples // key.samplesperpixel)
    return series.asarray()


def _distinct(axes: str) -> str:
    """tifffile calls every unknown axis Q."""
    spare = (letter for letter in "TZIABDEFGH" if letter not in axes)
    return "".join(letter if letter not in axes[at + 1 :] else next(spare) for at, letter in enumerate(axes))


def _with_mask(image: Image, path: Path, valid: Any, letters: str) -> Image:
    """The image as a masked array. `valid` has a value for each place along the axes with these `letters`."""
    data, axes = image.data, tuple(map(str(image.axes).index, letters))
    masked = Masked(data, valid, axes, path, data.shape, data.dtype)
    return replace(image, data=masked if isinstance(data, LazyArray) else masked[...]).described(masked=True)


def _interpreted(image: Image, path: Path, series: Any) -> Image:
    """With palettes as colours, and with samples that are no colours as the channels or frames that they are."""
    key, axes, known = series.keyframe, str(image.axes), image.description
    record, shaped = record_of(image), series.kind == "shaped" and "axes" not in str(key.shaped_description)
    # ImageJ's palette is only a display table.
    if key.photometric == PHOTOMETRIC.PALETTE and not record.imagej and "S" not in axes:
        indices, colours = np.asarray(image.data, np.uint16), key.colormap.T >> (8 if key.colormap.max() > 255 else 0)
        image = replace(image, data=colours.astype(np.uint8)[indices], axes=axes + "S").described(nodata=None)
        return image if known.nodata is None else _with_mask(image, path, indices != known.nodata, axes)
    if shaped and axes.endswith("SYX") and key.samplesperpixel == 4 and known.alpha:
        # Unless it is told the axes, tifffile saves any four planes as RGBA.
        metadata = {**image.metadata, "tiff": replace(record, photometric=PHOTOMETRIC.MINISBLACK)}
        image = Image(image.data, _distinct(axes.replace("S", "Q")), metadata)
        return image.described(alpha=0).noting("four planes taken as frames, not as RGBA")
    if key.photometric <= PHOTOMETRIC.MINISBLACK and "S" in axes and "C" not in axes and not known.alpha:
        # The bands of a satellite or a microscope, not a photograph's colours.
        return Image(image.data, axes.replace("S", "C"), {**image.metadata, "tiff": replace(record, bands=True)})
    if known.alpha and "coordinates" in image.metadata:  # on a map, what is fully transparent was not observed
        alpha = image.data[(slice(None),) * axes.index("S") + (-known.alpha,)]
        return _with_mask(image, path, alpha, axes.replace("S", ""))
    return image


def _with_gdal(image: Image) -> Image:
    tag = str(record_of(image).gdal)
    if stated := re.search(r'name="[^"]*POLARI[SZ]ATION[^"]*"[^>]*>([^<]+)', tag, re.IGNORECASE):
        image = replace(image, metadata={**image.metadata, "polarisation": stated[1]})
    return image.described(gdal.described_by_tag(image.description, tag, band_count(image)))


def _image(path: Path, file: tifffile.TiffFile, place: tuple[int, int], elements: Any, in_memory: int) -> Image:
    """One series. `elements` describe it in the OME-XML, if that has any."""
    series: Any = file.series[place[0]].levels[place[1]]
    key, axes = series.keyframe, _distinct(series.axes)
    decoded_to_rgb = key.photometric == PHOTOMETRIC.YCBCR and key.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if (key.photometric in _OTHER_COLOUR_SPACES and not decoded_to_rgb) or key.dtype is None:
        raise InputError(f"its pixels are {key.bitspersample}-bit {key.photometric.name}; save it as grey or RGB.")
    image = _interpreted(with_tags(Image(_pixels(path, series, place, in_memory), axes), key, file), path, series)
    record, sides = record_of(image), dict(zip(axes, series.shape, strict=True))
    if record.gdal:
        image = leniently(image, "GDAL's metadata", _with_gdal)
    if record.imagej:
        image = leniently(image, "ImageJ's description", partial(imagej.described, page=key, sides=sides))
    if elements is not None:
        image = leniently(image, "the OME-XML", lambda bare: bare.described(ome.described(bare.description, *elements)))
    image = image.described(image.description.fitted(str(image.axes), image.data.shape))
    if series.is_multifile:
        others = {Path(page.parent.filehandle.path) for page in series.pages if page is not None}
        image = replace(image, metadata={**image.metadata, "files": tuple(sorted(others))})
    if series.dataoffset is None and not (present := np.array(list(map(_is_present, series.pages)))).all():
        outer = len(axes) - key.ndim
        image = _with_mask(image, path, present.reshape(series.shape[:outer]), axes[:outer])
        image = image.noting(
            f"{np.count_nonzero(~present)} of {present.size} planes are not in the file, and count as missing"
        )
    return image


def _places(file: tifffile.TiffFile) -> list[tuple[int, int]]:
    """The series and level of each image. tifffile takes any page of half the size for a level of a pyramid."""
    return [
        (number, level)
        for number, series in enumerate(file.series)
        for level, part in enumerate(series.levels if series.kind == "generic" else [series])
        if not (
            (number or level)
            and (part.keyframe.is_reduced or part.keyframe.is_mask or (level and part.keyframe.is_subifd))
        )
    ]


def _mask_of(path: Path, file: tifffile.TiffFile, in_memory: int) -> Any:
    """GDAL's mask of valid pixels, from a page of its own or from a file beside this one."""
    for number, series in enumerate(file.series):
        if number and series.keyframe.is_mask and not series.keyframe.is_reduced:
            return _pixels(path, series, (number, 0), in_memory)
    beside = path.with_name(path.name + ".msk")
    return read(beside, in_memory).data if os.path.isfile(beside) else None


def read(path: Path, in_memory: int) -> Image:
    """The first series, with the others as its companions. Thumbnails and pyramid levels are left out."""
    with _strictly(), opened(path) as file:
        if file.is_dng:
            return RAW.module.read(path, in_memory)
        if len(file.pages) > 1 and not file.pages.get(-1).aspage().tags:
            raise InputError(ZERO_FILLED)
        if not (places := _places(file)):
            raise InputError("it is truncated, or holds no image.")
        described = dict(enumerate(ome.series_in(file.ome_metadata)))
        first, *others = (_image(path, file, place, described.get(place[0]), in_memory) for place in places)
        if (valid := _mask_of(path, file, in_memory)) is not None and valid.shape == (
            file.pages.first.imagelength,
            file.pages.first.imagewidth,
        ):
            first = _with_mask(first, path, valid, "YX")
    return replace(first, companions=tuple(others))
