"""Reading TIFF files."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import get_ident
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files.disk import DiskArray
from clearbayes.files.limits import DEFLATE_RATIO, MAX_PIXELS, check_claim, check_size
from clearbayes.files.tiff.pages import SeriesArray

ORIENTATION, ICC, NODATA = 274, 34675, 42113
_TEXTS = 269, 271, 272, 306, 315, 316, 33432
_GEOGRAPHY = 33550, 33922, 34264, 34735, 34736, 34737, 42112, 50844
_CARRIED = *_TEXTS, *_GEOGRAPHY, 700, 33723
_DOTS_PER_INCH = {tifffile.RESUNIT.INCH: 1, tifffile.RESUNIT.CENTIMETER: 2.54}
_MOST_EXPANSION = {COMPRESSION.NONE: 1, COMPRESSION.PACKBITS: 64, COMPRESSION.LZW: 4096}
_MOST_EXPANSION |= dict.fromkeys((COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE), DEFLATE_RATIO)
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


def _pixels(path: Path, series: Any, number: int, in_memory: int) -> Any:
    key, samples = series.keyframe, math.prod(series.shape)
    if series.dataoffset is not None and key.is_final:
        check_claim(key.nbytes, sum(key.databytecounts))
        array = DiskArray(path, series.dataoffset, series.shape, series.dtype.newbyteorder(key.parent.byteorder))
        return array.checked().loaded_up_to(in_memory)
    for page in filter(lambda page: page is not None, series.pages):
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
    # Compressed strips span the whole width, so they are streamed only when they must be.
    cheap = key.is_tiled or key.is_final or samples > MAX_PIXELS
    bounded = key.is_final or math.prod(key.chunks) <= _SMALL_SEGMENT
    if (
        samples > in_memory
        and cheap
        and bounded
        and series.shape[-key.ndim :] == key.shape
        and key.photometric != PHOTOMETRIC.PALETTE
    ):
        return SeriesArray.of(path, number)
    check_size(samples // key.samplesperpixel)
    return series.asarray()


def _portable(tag: Any) -> tuple[Any, ...]:
    """A tag for tifffile's writer: numbers as numbers, since the byte order may change; the rest as bytes."""
    numeric = tag.dtype in (tifffile.DATATYPE.SHORT, tifffile.DATATYPE.DOUBLE)
    return (
        (tag.code, int(tag.dtype), tag.count, tuple(np.ravel(tag.value).tolist()), True) if numeric else tag.astuple()
    )


def _metadata(file: tifffile.TiffFile, key: Any) -> dict[str, Any]:
    tags = key.tags
    kept = {"tags": [_portable(tags[code]) for code in _CARRIED if code in tags], "extrasamples": key.extrasamples}
    kept |= {"photometric": key.photometric, "imagej": file.imagej_metadata, "ome": file.ome_metadata}
    if not (key.is_ome or key.is_imagej or key.is_shaped):
        kept["description"] = key.description
    metadata = {"tiff": kept, "cmyk": key.photometric == PHOTOMETRIC.SEPARATED}
    metadata["alpha"] = next((len(key.extrasamples) - at for at, kind in enumerate(key.extrasamples) if kind), 0)
    if "XResolution" in tags and "YResolution" in tags and all(tags["XResolution"].value + tags["YResolution"].value):
        kept |= {
            "resolution": (tags["XResolution"].value, tags["YResolution"].value),
            "resolutionunit": key.resolutionunit,
        }
        if key.resolutionunit in _DOTS_PER_INCH:
            metadata["dpi"] = tuple(dots * _DOTS_PER_INCH[key.resolutionunit] for dots in key.resolution)
    if ICC in tags:
        metadata["icc"] = tags[ICC].value
    if NODATA in tags:
        metadata["nodata"] = float(tags[NODATA].value.replace(",", "."))
    if tags.valueof(ORIENTATION, 1) != 1:
        from clearbayes.core.exif import with_orientation

        metadata["exif"] = with_orientation(int(tags[ORIENTATION].value))
    return metadata


def _distinct(axes: str) -> str:
    """tifffile calls every unknown axis Q."""
    spare = (letter for letter in "TZIABDEFGH" if letter not in axes)
    return "".join(letter if letter not in axes[at + 1 :] else next(spare) for at, letter in enumerate(axes))


def _image(path: Path, file: tifffile.TiffFile, number: int, in_memory: int) -> Image:
    series: Any = file.series[number]
    key, axes = series.keyframe, _distinct(series.axes)
    decoded_to_rgb = key.photometric == PHOTOMETRIC.YCBCR and key.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if (key.photometric in _OTHER_COLOUR_SPACES and not decoded_to_rgb) or key.dtype is None:
        raise InputError(f"its pixels are {key.bitspersample}-bit {key.photometric.name}; save it as grey or RGB.")
    data, metadata = _pixels(path, series, number, in_memory), _metadata(file, key)
    # ImageJ's palette is only a display table.
    if key.photometric == PHOTOMETRIC.PALETTE and not file.is_imagej and "S" not in axes:
        colours = key.colormap.T >> (8 if key.colormap.max() > 255 else 0)
        data, axes = colours.astype(np.uint8)[np.asarray(data, np.uint16)], axes + "S"
    elif key.photometric == PHOTOMETRIC.CFA:
        metadata["mosaic"] = tuple(key.tags.valueof("CFARepeatPatternDim", (2, 2)))
    elif key.photometric <= PHOTOMETRIC.MINISBLACK and "S" in axes and "C" not in axes and not metadata["alpha"]:
        axes = axes.replace("S", "C")  # the bands of a satellite or a microscope, not a photograph's colours
        metadata["tiff"]["bands"] = True
    return Image(data, axes, metadata)


def read(path: Path, in_memory: int) -> Image:
    """The first series, with the others as its companions. Thumbnails and pyramid levels are left out."""
    with _strictly(), tifffile.TiffFile(path) as file:
        numbers = [
            at
            for at, series in enumerate(file.series)
            if not (at and (series.keyframe.is_reduced or series.keyframe.is_mask))
        ]
        if not numbers:
            raise InputError("it is truncated, or holds no image.")
        first, *others = (_image(path, file, number, in_memory) for number in numbers)
        for number, series in enumerate(file.series):
            if series.keyframe.is_mask and not series.keyframe.is_reduced and series.dtype == bool:
                first.metadata["tiff"]["mask"] = _pixels(path, series, number, in_memory)
    return replace(first, companions=tuple(others))
