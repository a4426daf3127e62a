"""Writing FITS files, one unit after another, so that images can be streamed."""

import gzip
import io
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from clearbayes.core.image import Image
from clearbayes.files.disk import DiskArray
from clearbayes.files.fits.reading import BLOCK, STORED_TYPES, Carried
from clearbayes.files.geometry import refine_header
from clearbayes.files.samples import FLOATS, Converter

_TYPES = "uint8", "int16", "uint16", "int32", "uint32", "int64", *FLOATS
_STALE = "BLANK", "ZBLANK", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX"


class _Offset:
    """FITS stores unsigned integers as signed ones, less half their range."""

    def __init__(self, array: DiskArray, dtype: np.dtype) -> None:
        self.array, self.dtype = array, dtype

    def __setitem__(self, index: Any, values: Any) -> None:
        self.array[index] = (values ^ self.dtype.type(_zero(self.dtype))).view(f"i{self.dtype.itemsize}")


class _ColoursFirst:
    """FITS viewers expect a photograph as one plane for each colour."""

    def __init__(self, target: Any) -> None:
        self.target, self.dtype = target, target.dtype

    def __setitem__(self, index: Any, values: Any) -> None:
        self.target[index[-1], *index[:-1]] = np.moveaxis(values, -1, 0)


def _has_colours_last(image: Image) -> bool:
    return image.axes in ("YXS", "YXC") and "fits" not in image.metadata


def _stored_shape(image: Image) -> tuple[int, ...]:
    shape = image.data.shape
    return (shape[-1], *shape[:-1]) if _has_colours_last(image) else shape


def _store(image: Image, target: Any, converter: Converter, blank: int | None = None) -> None:
    converter.store(image.data, _ColoursFirst(target) if _has_colours_last(image) else target, blank)


def _zero(dtype: np.dtype) -> int:
    return 2 ** (8 * dtype.itemsize - 1) if dtype.kind == "u" and dtype.itemsize > 1 else 0


def _append(path: Path, header: fits.Header) -> int:
    """Pad the file to a whole block, add a header, and return where its data start."""
    with path.open("ab") as file:
        file.write(bytes(-file.tell() % BLOCK) + header.tostring().encode("ascii", "replace"))
        return file.tell()


def _own_cards(image: Image) -> fits.Header:
    """The cards that do not describe the storage, and a line of history."""
    header = image.metadata.get("fits", fits.Header()).copy(strip=True)
    for key in _STALE:
        header.remove(key, ignore_missing=True, remove_all=True)
    for card in header.cards:
        card.verify("silentfix+ignore")
    if "bayer" in image.metadata:
        header.update(BAYERPAT=image.metadata["bayer"], ROWORDER="TOP-DOWN")
    if (zoom := image.metadata.get("zoom", 1)) > 1:
        refine_header(header, zoom)
    history = image.metadata.get("history", "written")
    header.add_history(f"clearbayes {version('clearbayes')}: {ascii(history)[1:-1]}")
    return header


def _append_image(path: Path, image: Image, converter: Converter, *, first: bool, names: Sequence[Any] = ()) -> None:
    dtype, shape = converter.choose(image, _TYPES), _stored_shape(image)
    bits = 8 * dtype.itemsize * (-1 if dtype.kind == "f" else 1)
    cards = [("SIMPLE", True) if first else ("XTENSION", "IMAGE"), ("BITPIX", bits), ("NAXIS", len(shape))]
    cards += [(f"NAXIS{axis}", side) for axis, side in enumerate(shape[::-1], 1)]
    cards += [("EXTEND", True)] if first else [("PCOUNT", 0), ("GCOUNT", 1)]
    cards += [("BSCALE", 1), ("BZERO", _zero(dtype))] if _zero(dtype) else []
    blank = None
    if dtype.kind != "f" and "BLANK" in image.metadata.get("fits", ()):
        blank = np.iinfo(dtype).min
        cards.append(("BLANK", blank - _zero(dtype)))
    header = fits.Header([*cards, *_own_cards(image).cards])
    header.update(names)
    offset = _append(path, header)
    array = DiskArray(path, offset, shape, np.dtype(STORED_TYPES[bits])).reserved()
    _store(image, _Offset(array, dtype) if _zero(dtype) else array, converter, blank)


def _append_compressed(path: Path, image: Image, converter: Converter) -> None:
    data, file = np.empty(_stored_shape(image), converter.choose(image, _TYPES)), io.BytesIO()
    _store(image, data, converter)
    # Astropy's default would round floats to a fraction of their noise.
    unit = fits.CompImageHDU(data, _own_cards(image), compression_type="GZIP_2", quantize_level=0)
    fits.HDUList([fits.PrimaryHDU(), unit]).writeto(file, output_verify="silentfix+ignore")
    with path.open("ab") as target:
        target.write(bytes(-target.tell() % BLOCK) + file.getvalue()[BLOCK if target.tell() else 0 :])


def _append_carried(path: Path, unit: Carried) -> None:
    header = unit.header.copy()
    if unit.describes_errors and not header["EXTNAME"].endswith("_INPUT"):
        header["EXTNAME"] = header["EXTNAME"] + "_INPUT", "describes the image before restoration"
        header.remove("CHECKSUM", ignore_missing=True)
    offset, (size,) = _append(path, header), unit.body.shape
    if size:
        Converter().store(unit.body, DiskArray(path, offset, (size,), np.dtype("u1")).reserved())
        with path.open("ab") as file:
            file.write((b" " if header.get("XTENSION") == "TABLE" else b"\0") * (-size % BLOCK))


def write(path: Path, image: Image, converter: Converter) -> None:
    """Write the images among the units that were carried. Tile compression is lossless."""
    name, images = path.name.lower(), [image, *image.companions]
    plain = path.with_suffix(".plain") if name.endswith(".gz") else path
    layout = list(image.metadata.get("fits_layout", ()))
    with warnings.catch_warnings(action="ignore", category=fits.verify.VerifyWarning):
        for position, unit in enumerate(layout + [None] * (len(images) - layout.count(None))):
            if unit is not None:
                _append_carried(plain, unit)
            elif not images:
                continue
            elif (name.endswith(".fz") or images[0].metadata.get("compressed")) and isinstance(
                images[0].data, np.ndarray
            ):
                _append_compressed(plain, images.pop(0), converter)
            else:
                _append_image(plain, images.pop(0), converter, first=position == 0)
        for number, own in enumerate([image, *image.companions], 1):
            if "std" in own.metadata:
                names = [("EXTNAME", "STD", "standard deviation of the error"), ("EXTVER", number)]
                _append_image(plain, replace(own, data=own.metadata["std"]), Converter(), first=False, names=names)
    with plain.open("ab") as file:
        file.write(bytes(-file.tell() % BLOCK))
    if plain != path:
        with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=1) as target:
            shutil.copyfileobj(source, target)
