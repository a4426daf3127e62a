"""Reading FITS files."""

import gzip
import io
import math
import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import Index, result_type
from clearbayes.files.disk import DiskArray, LazyArray
from clearbayes.files.limits import DEFLATE_RATIO, check_claim, check_size

STORED_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
BLOCK = 2880
_ERRORS = re.compile(
    r"(.*[_.-])?(ERR(ORS?)?|UNCERT(AINTY)?|I?VAR(IANCE)?|INVVAR|SIGMA|STD|STAT|RMS|WHT|WEIGHTS?|NOISE)([_.-].*|\d*)"
)
_BOOKKEEPING = re.compile(
    r"(.*[_.-])?(DQ|\w*MASKS?|FLAGS?|BPM|QUAL(ITY)?|CTX|CON|SAMP|TIME|COUNT|AREA|WAVELENGTH|WCSDVARR|D2IMARR)([_.-].*|\d*)"
)


@dataclass(frozen=True)
class Carried:
    """A header and the bytes after it, which are copied unchanged."""

    header: fits.Header
    body: Any
    describes_errors: bool


@dataclass(frozen=True)
class _Physical(LazyArray):
    """``BZERO + BSCALE * stored``. Astropy's releases differ on BLANK, so scaling is done here."""

    path: Path
    stored: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    scale: float
    zero: float
    blank: int | None

    def region(self, index: Index) -> NDArray[Any]:
        stored = self.stored[index]
        values = stored.astype(self.dtype if self.scale == 1 else np.float64, copy=False)
        if (self.scale, self.zero) != (1, 0):
            values = values * values.dtype.type(self.scale) + values.dtype.type(self.zero)
        values = values.astype(self.dtype, copy=False)
        return values if self.blank is None else np.where(stored == self.blank, np.nan, values)


@dataclass(frozen=True)
class _Tiles:
    """A tile-compressed image. The file is opened for each region, so threads and machines can share this."""

    content: Path | bytes
    position: int

    def __getitem__(self, index: Index) -> NDArray[Any]:
        with _opened(self.content) as units:
            return units[self.position].section[index]


def _opened(content: Path | bytes, **options: Any) -> fits.HDUList:
    file = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
    return fits.open(file, do_not_scale_image_data=True, memmap=False, ignore_missing_end=True, **options)


def _unzipped(path: Path) -> Path | bytes:
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path
    with gzip.open(path) as file, warnings.catch_warnings(action="ignore"):
        size, parts = path.stat().st_size, []
        while file.peek(1).strip(b"\0"):  # each header is checked before its data are unpacked
            start, header = file.tell(), fits.Header.fromfile(file)
            check_claim(header.data_size / DEFLATE_RATIO, size)
            check_size((start + header.data_size) // max(abs(header.get("BITPIX", 8)) // 8, 4 if start else 1))
            parts += [header.tostring().encode(), file.read(header.data_size_padded)]
    return b"".join(parts)


def _stored(content: Path | bytes, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    if isinstance(content, Path):
        return DiskArray(content, offset, shape, dtype).checked()
    check_claim(offset + math.prod(shape) * dtype.itemsize, len(content))
    return np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)


def _science(
    path: Path, stored: Any, header: fits.Header, shape: tuple[int, ...], bayer: bool, in_memory: int
) -> Image:
    bits, scale, zero = header["BITPIX"], header.get("BSCALE", 1), header.get("BZERO", 0)
    dtype, blank = np.dtype(STORED_TYPES[bits]).newbyteorder("="), header.get("BLANK") if bits > 0 else None
    if bits > 8 and (scale, zero, blank) == (1, 2 ** (bits - 1), None):
        dtype = np.dtype(f"u{bits // 8}")
    elif (scale, zero, blank) != (1, 0, None):
        dtype = result_type(dtype)
    data = _Physical(path, stored, shape, dtype, scale, zero, blank).loaded_up_to(in_memory)
    colour = len(shape) == 3 and shape[0] == 3  # already demosaiced, whatever the header still says
    metadata = {"fits": header, "compressed": isinstance(stored, _Tiles)} | (
        {"mosaic": (2, 2)} if bayer and not colour else {}
    )
    return Image(data, "CYX" if colour else "ABDEFGTZYX"[-len(shape) :], metadata)


def read(path: Path, in_memory: int) -> Image:
    """The first science image, with the others as its companions. ``metadata["fits"]`` is the header."""
    content = _unzipped(path)
    images: list[Image] = []
    layout: list[Carried | None] = []
    with (
        warnings.catch_warnings(action="ignore"),
        _opened(content) as units,
        _opened(content, disable_image_compression=True) as plain,
    ):
        for position, (unit, raw) in enumerate(zip(units, plain, strict=True)):
            offset, name = raw.fileinfo()["datLoc"], unit.name.upper()
            body = _stored(content, offset, (raw.size,), np.dtype("u1")) if raw.size else np.zeros(0, "u1")
            pixels = unit.is_image and not isinstance(unit, fits.GroupsHDU) and bool(unit.shape) and 0 not in unit.shape
            errors = bool(position and unit.is_image and _ERRORS.fullmatch(name))
            if not pixels or (images and (errors or _BOOKKEEPING.fullmatch(name))):
                layout.append(Carried(raw.header.copy(), body if raw.size > in_memory else np.asarray(body), errors))
                continue
            if isinstance(unit, fits.CompImageHDU):
                check_claim(math.prod(np.ceil(np.divide(unit.shape, unit.tile_shape))), raw.header["NAXIS2"])
                stored = _Tiles(content, position)
            else:
                stored = _stored(content, offset, unit.shape, np.dtype(STORED_TYPES[unit.header["BITPIX"]]))
            pattern = str(unit.header.get("BAYERPAT", units[0].header.get("BAYERPAT", ""))).strip().upper()
            bayer = pattern not in ("", "NONE", "INVALID", "FALSE") and len(unit.shape) > 1
            images.append(_science(path, stored, unit.header.copy(), unit.shape, bayer, in_memory))
            layout.append(None)
    if not images:
        raise InputError("it holds no image, only tables or headers.")
    return replace(images[0], metadata={**images[0].metadata, "fits_layout": layout}, companions=tuple(images[1:]))
