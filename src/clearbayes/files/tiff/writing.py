"""Writing TIFF files."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from clearbayes.core.image import Image
from clearbayes.core.threads import usable_cores
from clearbayes.files.blocks import mapped, origin_of
from clearbayes.files.disk import DiskArray
from clearbayes.files.samples import FLOATS, INTEGERS, Converter, storable_nodata, white_of
from clearbayes.files.tiff import directories, geo, imagej, ome
from clearbayes.files.tiff.flavours import choose_flavour, file_axes, for_ome, kept_by
from clearbayes.files.tiff.mask import MaskPage
from clearbayes.files.tiff.tags import options_for, record_of, tags_for

_CLASSIC_BYTES = 2**32 - 2**27
_STRIP_BYTES = 2**18
_MOST_COMPRESSED_BYTES = 2**29  # larger files stay uncompressed, so that tiles go straight to their places


def _samples(image: Image) -> int:
    axes = file_axes(image)
    return image.data.shape[axes.index("S")] if axes.endswith(("YXS", "SYX")) else 1


def _is_colour(image: Image) -> bool:
    is_grey = record_of(image).photometric <= PHOTOMETRIC.MINISBLACK
    return "S" in str(image.axes) and not is_grey and _samples(image) - image.description.alpha >= 3


def _typed(image: Image, converter: Converter, allowed: tuple[str, ...]) -> tuple[Image, np.dtype]:
    """The sample type, and the image on that type's scale."""
    known, record = image.description, record_of(image)
    # Viewers show these only as whole numbers, and ImageJ calibrates no others.
    is_picture = _is_colour(image) or bool(known.alpha) or known.inverted
    keep_depth = is_picture or "cf" in record.imagej
    dtype = converter.choose(image, allowed, keep_depth=keep_depth)
    if known.masked and known.alpha and "history" in image.metadata and dtype.kind == "u":
        image = _opaque_where_filled(image)
    is_finer = known.role == "stack" and known.dtype == np.uint8 and image.data.dtype.kind == "f"
    if is_finer and converter.requested is None and "curve" not in image.metadata:
        dtype = np.dtype(np.uint16)
        return converter.stretched(image, dtype, white_of(image, np.dtype(np.uint8))), dtype
    if known.white and is_picture and dtype.kind == "u":
        return converter.stretched(image, dtype, known.white), dtype
    return image, dtype


def _opaque_where_filled(image: Image) -> Image:
    """Where alpha is a map's mask, a pixel that was filled must stop being transparent."""
    axis, known = str(image.axes).index("S"), image.description

    def change(values: NDArray[Any]) -> NDArray[Any]:
        if values.shape[axis] < image.data.shape[axis]:
            return values
        samples = np.moveaxis(values.copy(), axis, 0)
        alpha = samples[-known.alpha]
        alpha[(alpha == 0) & np.isfinite(samples[0])] = white_of(image, known.dtype or np.dtype(np.uint8))
        return np.moveaxis(samples, 0, axis)

    return replace(image, data=mapped(image.data, change, image.data.dtype))


def _page_options(image: Image, dtype: np.dtype) -> dict[str, Any]:
    if len(image.data.shape) == 1:  # left to itself, tifffile stores a signal as one row
        return {}
    known, samples = image.description, _samples(image)
    photometric, colours = PHOTOMETRIC.MINISWHITE if known.inverted else PHOTOMETRIC.MINISBLACK, 1
    if _is_colour(image):
        photometric, colours = (PHOTOMETRIC.SEPARATED, 4) if image.metadata.get("cmyk") else (PHOTOMETRIC.RGB, 3)
    options: dict[str, Any] = {"photometric": photometric}
    if samples > 1:
        extras = [EXTRASAMPLE.UNSPECIFIED] * (samples - colours)
        if known.alpha:
            extras[-known.alpha] = EXTRASAMPLE.ASSOCALPHA if known.premultiplied else EXTRASAMPLE.UNASSALPHA
        options |= {"planarconfig": "contig" if file_axes(image).endswith("S") else "separate", "extrasamples": extras}
    return options | {"rowsperstrip": max(_STRIP_BYTES // (max(image.data.shape[-2:]) * samples * dtype.itemsize), 1)}


def _gathered(path: Path, image: Image, dtype: np.dtype, store: Callable[[Any], None]) -> NDArray[Any]:
    """The values in the file's type, to be compressed in order. Streamed tiles come in any order, and wait on disk."""
    if isinstance(origin_of(image.data), np.ndarray):
        store(values := np.empty(image.data.shape, dtype))
        return values
    path.write_bytes(b"")
    store(DiskArray(path, 0, image.data.shape, dtype).reserved())
    return np.memmap(path, dtype, "r", shape=image.data.shape)


def _compression(dtype: np.dtype, image: Image) -> dict[str, Any]:
    """Deflate, which every reader knows; or nothing for floats, unless their readers know the predictor for floats.

    ImageJ knows only that for whole numbers of up to 16 bits. Without one, floats shrink by a sixth, and that takes
    ten times as long as writing them.
    """
    if dtype.kind == "f" and not geo.is_placed(record_of(image).tags):
        return {}
    predictor = dtype.kind == "f" or dtype.itemsize <= 2
    return {
        "compression": "zlib",
        "compressionargs": {"level": 1},
        "predictor": predictor,
        "maxworkers": usable_cores(),
    }


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write the flavour that was read, OME-TIFF if the name asks for it, or one that holds the description."""
    record = record_of(image)
    allowed: tuple[str, ...] = *INTEGERS, "float16", *(FLOATS[:1] if record.imagej and not record.ome else FLOATS)
    flavour = choose_flavour(path, image, _typed(image, Converter(converter.requested), allowed)[1])
    images = [for_ome(each, converter) if flavour == "ome" else each for each in (image, *image.companions)]
    images, dtypes = map(
        list,
        zip(*(_typed(each, converter, ome.TYPES if flavour == "ome" else allowed) for each in images), strict=True),
    )
    if flavour == "imagej" and dtypes[0].kind == "f":
        images[0] = converter.calibrated(images[0])
    images[0] = replace(images[0], companions=tuple(images[1:]))
    mask = MaskPage.of(path, images[0]) if flavour == "plain" and len(images) == 1 else None
    size = sum(
        math.prod(each.data.shape) * (dtype.itemsize + bool(mask) / 8)
        for each, dtype in zip(images, dtypes, strict=True)
    )
    is_large, in_imagej, unfilled = size > _CLASSIC_BYTES, flavour == "imagej", list[tuple[Image, DiskArray]]()
    with_exif = not is_large and len(images) == 1

    def store(each: Image, target: Any) -> None:
        is_in_alpha = each.description.masked and each.description.alpha
        converter.store(each, target, storable_nodata(each, target.dtype), (lambda *_: None) if is_in_alpha else mask)

    file: Any
    with (
        path.open("wb") as handle,  # tifffile would pass over an error in closing a file of its own
        tifffile.TiffWriter(
            handle, bigtiff=is_large and not in_imagej, byteorder="<", imagej=in_imagej, ome=False
        ) as file,
    ):
        for each, dtype in zip(images, dtypes, strict=True):
            options = _page_options(each, dtype) | options_for(each, in_imagej=in_imagej)
            options["metadata"] = None if mask or flavour == "ome" else {"axes": file_axes(each)}
            if flavour == "ome" and each is images[0]:
                in_file = [replace(other, axes=file_axes(other)) for other in images]
                options["description"] = ome.document_for(in_file, dtypes, record.ome)
            elif in_imagej:
                options["metadata"] |= imagej.entries_for(each, record.imagej, dtype)
                options |= {"truncate": is_large, "colormap": record.colormap}
            elif flavour == "plain" and record_of(each).text:
                options["description"] = record_of(each).text.encode()
                if len(images) == 1 and file_axes(each) in ("YX", "YXS"):  # which need no second description
                    options["metadata"] = None
            tags = tags_for(each, storable_nodata(each, dtype), describe_bands=not in_imagej)
            options["extratags"] = tags + (directories.placeholders(each) if with_exif else [])
            if size <= _MOST_COMPRESSED_BYTES and (compression := _compression(dtype, each)):
                values = _gathered(path.with_name("values"), each, dtype, partial(store, each))
                file.write(values, **options, **compression)
            else:
                offset = file.write(shape=each.data.shape, dtype=dtype, returnoffset=True, **options)[0]
                unfilled.append((each, DiskArray(path, offset, each.data.shape, dtype.newbyteorder("<"))))
    for each, target in unfilled:
        store(each, target.checked())
    if with_exif:
        directories.append(path, images[0])
    if mask:
        mask.append(path)
    return kept_by(images[0], dtypes[0], flavour)
