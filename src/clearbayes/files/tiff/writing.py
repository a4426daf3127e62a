"""Writing TIFF files."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from clearbayes.core.image import Image
from clearbayes.core.layout import Index
from clearbayes.core.threads import usable_cores
from clearbayes.files.blocks import mapped, origin_of, reordered
from clearbayes.files.disk import DiskArray
from clearbayes.files.formats import suffix_of
from clearbayes.files.samples import FLOATS, INTEGERS, Converter, storable_nodata, white_of
from clearbayes.files.tiff import directories, geo, imagej, ome
from clearbayes.files.tiff.tags import fits_resolution, options_for, record_of, tags_for

Flavour = Literal["plain", "imagej", "ome"]
_CLASSIC_BYTES = 2**32 - 2**27
_STRIP_BYTES = 2**18
_MASK_TILE = 512
_MOST_COMPRESSED_BYTES = 2**29  # larger files stay uncompressed, so that tiles go straight to their places


def _file_axes(image: Image) -> str:
    axes = str(image.axes)
    return axes.replace("C", "S") if (record_of(image).bands or axes.endswith("XC")) and "S" not in axes else axes


def _samples(image: Image) -> int:
    axes = _file_axes(image)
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


def _flavour(path: Path, image: Image, dtype: np.dtype) -> Flavour:
    """What the name asks for; else the input's; else the plainest that holds the description."""
    record, known = record_of(image), image.description
    if record.ome or suffix_of(path).lower().startswith(".ome."):
        return "ome"
    in_tags = "tiff" in image.metadata and not record.imagej and set(known.spacing) <= set("YX")
    if known.optics and dtype.name in ome.TYPES:
        return "ome"
    if in_tags or not (record.imagej or known.spacing or known.channels):
        return "plain"
    if imagej.suits(image, _file_axes(image), dtype):
        return "imagej"
    has_use = known.channels or any(ome.holds(letter, step) for letter, step in known.spacing.items())
    return "ome" if has_use and dtype.name in ome.TYPES and set("YX") <= set(str(image.axes)) else "plain"


def _for_ome(image: Image, converter: Converter) -> Image:
    """With channels as pages, and with axes that OME has no name for as Z or T."""
    axes = str(image.axes)
    for letter in axes:
        if letter in "IQN" and (free := next((name for name in "ZT" if name not in axes), None)):
            converter.remark(f"axis {letter} written as {free}")
            axes = axes.replace(letter, free)
    if record_of(image).ome and record_of(image).bands:  # the carried document counts them as samples
        return replace(image, axes=axes)
    image = replace(image, axes=axes, metadata={**image.metadata, "tiff": replace(record_of(image), bands=False)})
    return image if axes.endswith("SYX") else reordered(image, sorted(axes, key="YXS".find))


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
        options |= {"planarconfig": "contig" if _file_axes(image).endswith("S") else "separate", "extrasamples": extras}
    return options | {"rowsperstrip": max(_STRIP_BYTES // (max(image.data.shape[-2:]) * samples * dtype.itemsize), 1)}


@dataclass
class _Mask:
    """GDAL's 1-bit page of valid pixels, gathered in a scratch file from the pixels as they are stored."""

    missing: DiskArray
    axes: str
    lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def of(cls, path: Path, image: Image) -> "_Mask | None":
        """One for a single page that was read with a mask. Where there is alpha, that is the mask."""
        axes, known = _file_axes(image), image.description
        if not known.masked or known.alpha or axes.replace("S", "") != "YX":
            return None
        (scratch := path.with_name("mask")).touch()
        shape = tuple(image.data.shape[axes.index(letter)] for letter in "YX")
        return cls(DiskArray(scratch, 0, shape, np.dtype(bool)).reserved(), axes)

    def __call__(self, index: Index, missing: NDArray[np.bool_]) -> None:
        place = tuple(index[self.axes.index(letter)] for letter in "YX")
        with self.lock:
            self.missing[place] = self.missing[place] | missing.any(
                axis=tuple(np.flatnonzero([name == "S" for name in self.axes]))
            )

    def append(self, path: Path) -> None:
        corners = product(*(range(0, side, _MASK_TILE) for side in self.missing.shape))
        tiles = (~self.missing[top : top + _MASK_TILE, left : left + _MASK_TILE] for top, left in corners)
        options: dict[str, Any] = {"photometric": PHOTOMETRIC.MASK, "subfiletype": tifffile.FILETYPE.MASK}
        with path.open("r+b") as handle, tifffile.TiffWriter(handle, append="force") as file:
            file.write(tiles, shape=self.missing.shape, dtype=bool, tile=(_MASK_TILE,) * 2, metadata=None, **options)


def _gathered(path: Path, image: Image, dtype: np.dtype, store: Callable[[Any], None]) -> NDArray[Any]:
    """The values in the file's type, to be compressed in order. Streamed tiles come in any order, and wait on disk."""
    if isinstance(origin_of(image.data), np.ndarray):
        store(values := np.empty(image.data.shape, dtype))
        return values
    path.write_bytes(b"")
    store(DiskArray(path, 0, image.data.shape, dtype).reserved())
    return np.memmap(path, dtype, "r", shape=image.data.shape)


def _compression(dtype: np.dtype, image: Image) -> dict[str, Any]:
    """Deflate, which every reader knows. ImageJ knows no predictor but that for whole numbers of up to 16 bits."""
    predictor = (dtype.kind != "f" and dtype.itemsize <= 2) or (
        dtype.kind == "f" and geo.is_placed(record_of(image).tags)
    )
    return {
        "compression": "zlib",
        "compressionargs": {"level": 1},
        "predictor": predictor,
        "maxworkers": usable_cores(),
    }


def _kept(image: Image, dtype: np.dtype, flavour: Flavour) -> set[str]:
    spacing, is_placed = image.description.spacing, geo.is_placed(record_of(image).tags)
    holds = {
        "imagej": all(letter in "TZYX" for letter in spacing),
        "ome": all(ome.holds(letter, step) for letter, step in spacing.items()),
        "plain": all(letter in "YX" and fits_resolution(step) for letter, step in spacing.items()),
    }
    conditions = {"spacing": is_placed or holds[flavour], "coordinates": is_placed}
    conditions["optics"] = flavour == "ome"
    conditions["curve"] = flavour == "imagej" and dtype.kind != "f"
    return {"channels", "calibration", "mosaic", "orientation", "inverted", *filter(conditions.get, conditions)}


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write the flavour that was read, OME-TIFF if the name asks for it, or one that holds the description."""
    record = record_of(image)
    allowed: tuple[str, ...] = *INTEGERS, "float16", *(FLOATS[:1] if record.imagej and not record.ome else FLOATS)
    flavour = _flavour(path, image, _typed(image, Converter(converter.requested), allowed)[1])
    images = [_for_ome(each, converter) if flavour == "ome" else each for each in (image, *image.companions)]
    images, dtypes = map(
        list,
        zip(*(_typed(each, converter, ome.TYPES if flavour == "ome" else allowed) for each in images), strict=True),
    )
    if flavour == "imagej" and dtypes[0].kind == "f":
        images[0] = converter.calibrated(images[0])
    images[0] = replace(images[0], companions=tuple(images[1:]))
    mask = _Mask.of(path, images[0]) if flavour == "plain" and len(images) == 1 else None
    size = sum(
        math.prod(each.data.shape) * (dtype.itemsize + bool(mask) / 8)
        for each, dtype in zip(images, dtypes, strict=True)
    )
    is_large, in_imagej, offsets = size > _CLASSIC_BYTES, flavour == "imagej", list[int]()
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
            options["metadata"] = None if mask or flavour == "ome" else {"axes": _file_axes(each)}
            if flavour == "ome" and each is images[0]:
                in_file = [replace(other, axes=_file_axes(other)) for other in images]
                options["description"] = ome.document_for(in_file, dtypes, record.ome)
            elif in_imagej:
                options["metadata"] |= imagej.entries_for(each, record.imagej, dtype)
                options |= {"truncate": is_large, "colormap": record.colormap}
            elif flavour == "plain" and record_of(each).text:
                options["description"] = record_of(each).text.encode()
                if len(images) == 1 and _file_axes(each) in ("YX", "YXS"):  # which need no second description
                    options["metadata"] = None
            tags = tags_for(each, storable_nodata(each, dtype), describe_bands=not in_imagej)
            options["extratags"] = tags + (directories.placeholders(each) if with_exif else [])
            if size <= _MOST_COMPRESSED_BYTES:
                values = _gathered(path.with_name("values"), each, dtype, partial(store, each))
                file.write(values, **options, **_compression(dtype, each))
            else:
                offsets.append(file.write(shape=each.data.shape, dtype=dtype, returnoffset=True, **options)[0])
    for each, dtype, offset in zip(images, dtypes, offsets, strict=False):
        store(each, DiskArray(path, offset, each.data.shape, dtype.newbyteorder("<")).checked())
    if with_exif:
        directories.append(path, images[0])
    if mask:
        mask.append(path)
    return _kept(images[0], dtypes[0], flavour)
