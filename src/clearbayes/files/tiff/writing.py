"""Writing TIFF files. They are uncompressed, so that tiles can be stored in any order."""

import math
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from clearbayes.core.image import Image
from clearbayes.files.disk import DiskArray
from clearbayes.files.geometry import refine_geotags
from clearbayes.files.samples import FLOATS, INTEGERS, Converter, storable_nodata
from clearbayes.files.tiff import ome
from clearbayes.files.tiff.reading import ICC, NODATA, ORIENTATION

_CLASSIC_BYTES = 2**32 - 2**27
_STRIP_BYTES = 2**18
_MASK_TILE = 512
_IMAGEJ_TYPES = "uint8", "uint16", "float32"
_IMAGEJ_STRUCTURE = "ImageJ", "images", "channels", "slices", "frames", "hyperstack"
_EXIF_TEXTS = 271, 272, 306, 315, 33432


def _file_axes(image: Image) -> str:
    axes = str(image.axes)
    bands = image.metadata.get("tiff", {}).get("bands") or axes.endswith("XC")
    return axes.replace("C", "S") if bands and "S" not in axes else axes


def _samples(image: Image) -> int:
    axes = _file_axes(image)
    return image.data.shape[axes.index("S")] if axes.endswith(("YXS", "SYX")) else 1


def _is_colour(image: Image) -> bool:
    photometric = image.metadata.get("tiff", {}).get("photometric", PHOTOMETRIC.RGB)
    return (
        "S" in str(image.axes)
        and photometric > PHOTOMETRIC.MINISBLACK
        and _samples(image) - image.metadata.get("alpha", 0) >= 3
    )


def _tags(image: Image, nodata: float | None) -> list[Any]:
    metadata = image.metadata
    tags = refine_geotags(metadata.get("tiff", {}).get("tags", []), metadata.get("zoom", 1))
    if "icc" in metadata:
        tags.append((ICC, 7, len(metadata["icc"]), metadata["icc"], True))
    if nodata is not None:
        tags.append((NODATA, "s", 0, f"{nodata:.17g}", False))
    if "exif" in metadata:
        from clearbayes.core.exif import orientation_of, parsed

        exif = parsed(metadata["exif"])
        tags += [(ORIENTATION, "H", 1, orientation_of(metadata["exif"]), False)] if ORIENTATION in exif else []
        tags += [(code, "s", 0, str(exif[code]).encode(), True) for code in _EXIF_TEXTS if code in exif]
    return tags


def _page_options(image: Image, dtype: np.dtype) -> dict[str, Any]:
    metadata, kept, samples = image.metadata, image.metadata.get("tiff", {}), _samples(image)
    photometric, colours = PHOTOMETRIC.MINISBLACK, 1
    if _is_colour(image):
        photometric, colours = (PHOTOMETRIC.SEPARATED, 4) if metadata.get("cmyk") else (PHOTOMETRIC.RGB, 3)
    elif kept.get("photometric") == PHOTOMETRIC.MINISWHITE:
        photometric = PHOTOMETRIC.MINISWHITE
    options: dict[str, Any] = {"photometric": photometric, "software": "clearbayes"}
    if samples > 1:
        alpha, extras = metadata.get("alpha", 0), kept.get("extrasamples", ())
        options["planarconfig"] = "contig" if _file_axes(image).endswith("S") else "separate"
        options["extrasamples"] = (
            extras if len(extras) == samples - colours else [0] * (samples - colours - alpha) + [2] * alpha
        )
    if "resolution" in kept:
        zoom = metadata.get("zoom", 1)
        resolution = (
            kept["resolution"] if zoom == 1 else tuple(dots * zoom / length for dots, length in kept["resolution"])
        )
        options |= {"resolution": resolution, "resolutionunit": kept["resolutionunit"]}
    elif "dpi" in metadata:
        options |= {"resolution": tuple(map(float, metadata["dpi"])), "resolutionunit": "inch"}
    return options | {"rowsperstrip": max(_STRIP_BYTES // (max(image.data.shape[-2:]) * samples * dtype.itemsize), 1)}


def _suits_imagej(image: Image, dtype: np.dtype) -> bool:
    axes = _file_axes(image)
    in_order = axes == "".join(letter for letter in "TZCYXS" if letter in axes)
    return in_order and dtype.name in (("uint8",) if "S" in axes else _IMAGEJ_TYPES) and not image.companions


def _write_mask(file: tifffile.TiffWriter, mask: Any) -> None:
    """GeoTIFF's 1-bit page of valid pixels, passed through as alpha is."""
    corners = product(*(range(0, side, _MASK_TILE) for side in mask.shape))
    tiles = (mask[top : top + _MASK_TILE, left : left + _MASK_TILE] for top, left in corners)
    options: dict[str, Any] = {"photometric": PHOTOMETRIC.MASK, "subfiletype": tifffile.FILETYPE.MASK, "metadata": None}
    file.write(tiles, shape=mask.shape, dtype=bool, tile=(_MASK_TILE, _MASK_TILE), **options)


def write(path: Path, image: Image, converter: Converter) -> None:
    """Write the flavour that was read, or OME-TIFF if the name asks for it."""
    images, kept = [image, *image.companions], image.metadata.get("tiff", {})
    floats = FLOATS[:1] if kept.get("imagej") else FLOATS
    calibrated = "cf" in (kept.get("imagej") or ())  # ImageJ applies its curve of values only to whole numbers
    allowed = *INTEGERS, "float16", *floats
    dtypes = [converter.choose(own, allowed, keep_depth=calibrated or _is_colour(own)) for own in images]
    sides = [dict(zip(_file_axes(own), own.data.shape, strict=True)) for own in images]
    pages = [math.prod(side for letter, side in own.items() if letter not in "YXS") for own in sides]
    document = kept.get("ome") and ome.updated(kept["ome"], list(zip(dtypes, pages, sides, strict=True)))
    new_ome = not document and ".ome.tif" in path.name.lower()
    imagej = bool(kept.get("imagej")) and not (document or new_ome) and _suits_imagej(image, dtypes[0])
    large = (
        sum(math.prod(own.data.shape) * dtype.itemsize for own, dtype in zip(images, dtypes, strict=True))
        > _CLASSIC_BYTES
    )
    offsets: list[int] = []
    file: Any
    with tifffile.TiffWriter(path, bigtiff=large and not imagej, byteorder="<", imagej=imagej, ome=new_ome) as file:
        for own, dtype in zip(images, dtypes, strict=True):
            options: dict[str, Any] = _page_options(own, dtype) | {"metadata": {"axes": _file_axes(own)}}
            if document:
                options |= {"metadata": None, "description": None if offsets else document}
            elif imagej:
                options["metadata"] |= {
                    key: value for key, value in kept["imagej"].items() if key not in _IMAGEJ_STRUCTURE
                }
                options["truncate"] = large
            elif not new_ome and (description := own.metadata.get("tiff", {}).get("description")):
                options["description"] = description.encode()
            tags = _tags(own, storable_nodata(own, dtype))
            offsets.append(
                file.write(shape=own.data.shape, dtype=dtype, extratags=tags, returnoffset=True, **options)[0]
            )
        if "mask" in kept and kept["mask"].shape == tuple(
            image.data.shape[str(image.axes).index(letter)] for letter in "YX"
        ):
            _write_mask(file, kept["mask"])
    for own, dtype, offset in zip(images, dtypes, offsets, strict=True):
        converter.store(
            own.data, DiskArray(path, offset, own.data.shape, dtype.newbyteorder("<")), storable_nodata(own, dtype)
        )
