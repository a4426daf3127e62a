"""Reading FITS files."""

import gzip
import io
import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from clearbayes.core.errors import InputError, unreadable
from clearbayes.core.image import Image
from clearbayes.core.layout import Index, result_type
from clearbayes.files.disk import DiskArray, LazyArray
from clearbayes.files.fits import cards
from clearbayes.files.fits.quality import ancillary_units, with_quality
from clearbayes.files.fits.roles import Candidate, roles_of
from clearbayes.files.limits import DEFLATE_RATIO, ZERO_FILLED, check_claim, check_size

STORED_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
BLOCK = 2880


@dataclass(frozen=True)
class Carried:
    """A header and the bytes after it, which are copied. `shape` is that of its image, if it is one."""

    header: fits.Header
    body: Any
    describes_errors: bool = False
    shape: tuple[int, ...] = ()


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
    return fits.open(file, do_not_scale_image_data=True, memmap=False, **options)


def _unzipped(path: Path) -> Path | bytes:
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path
    with gzip.open(path) as file, warnings.catch_warnings(action="ignore"):
        if not file.peek(6).startswith(b"SIMPLE"):
            raise InputError("it is gzipped, and of gzipped files only FITS is read; unpack it first.")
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


def _physical(path: Path, stored: Any, header: fits.Header, shape: tuple[int, ...]) -> _Physical:
    bits, scale, zero = header["BITPIX"], header.get("BSCALE", 1), header.get("BZERO", 0)
    dtype, blank = np.dtype(STORED_TYPES[bits]).newbyteorder("="), header.get("BLANK") if bits > 0 else None
    if bits > 8 and (scale, zero, blank) == (1, 2 ** (bits - 1), None):
        dtype = np.dtype(f"u{bits // 8}")
    elif (scale, zero, blank) != (1, 0, None):
        dtype = result_type(dtype)
    return _Physical(path, stored, shape, dtype, scale, zero, blank)


def _candidate(path: Path, content: Path | bytes, position: int, unit: Any, raw: Any) -> Candidate | None:
    """A unit's image, if it has one. `raw` is the unit as it is stored, which is a table if it is compressed."""
    if not unit.is_image or isinstance(unit, fits.GroupsHDU) or not unit.shape or 0 in unit.shape:
        return None
    header = unit.header.copy()
    for card in header.cards:  # or looking up its value would fail
        card.verify("silentfix+ignore")
    if isinstance(unit, fits.CompImageHDU):
        check_claim(math.prod(np.ceil(np.divide(unit.shape, unit.tile_shape))), raw.header["NAXIS2"])
        if header["BITPIX"] > 0 and (blank := raw.header.get("BLANK", raw.header.get("ZBLANK"))) is not None:
            header["BLANK"] = blank
        stored = _Tiles(content, position)
    else:
        stored = _stored(content, raw.fileinfo()["datLoc"], unit.shape, np.dtype(STORED_TYPES[header["BITPIX"]]))
    return Candidate(header, _physical(path, stored, header, unit.shape))


def _body(content: Path | bytes, raw: Any, in_memory: int) -> Any:
    body = _stored(content, raw.fileinfo()["datLoc"], (raw.size,), np.dtype("u1")) if raw.size else np.zeros(0, "u1")
    return body.loaded_up_to(in_memory) if isinstance(body, LazyArray) else body


def _check_end(content: Path | bytes, last: Any) -> None:
    """Astropy stops at a header that it cannot parse, with only a warning. The standard allows other bytes there."""
    place, size = last.fileinfo(), len(content) if isinstance(content, bytes) else content.stat().st_size

    def bytes_at(start: int, count: int) -> bytes:
        return bytes(_stored(content, start, (min(count, size - start),), np.dtype("u1"))[:]) if size > start else b""

    end = place["datLoc"] + place["datSpan"]
    if (rest := bytes_at(end, 8).rstrip(b"\0")) and b"XTENSION".startswith(rest):
        raise InputError(f"it is truncated or damaged inside the header that starts at byte {end:,}.")
    # Data may end in zeros. They were lost if the zeros run on over further units, or if the checksum says so.
    ends_in_zeros = last.size and not any(bytes_at(place["datLoc"] + max(last.size - BLOCK // 4, 0), BLOCK // 4))
    if ends_in_zeros and (bytes_at(end, 2 * BLOCK) == bytes(2 * BLOCK) or last.verify_datasum() == 0):
        raise InputError(ZERO_FILLED)


def _science(path: Path, candidate: Candidate, others: Any, primary: fits.Header, in_memory: int) -> Image:
    header, data = candidate.header, candidate.data
    axes = cards.axes_in(header, data.shape)
    metadata = {"fits": header, "compressed": isinstance(data.stored, _Tiles)}
    metadata |= {"coordinates": "sky"} if "CTYPE1" in header or "AMDX1" in header else {}
    image = Image(
        data.loaded_up_to(in_memory), axes, metadata | cards.observation(header, primary) | {"file": path.name}
    )
    image = image.described(cards.described(header, primary, axes, data.shape))
    return with_quality(path, image, candidate, others, primary)


def read(path: Path, in_memory: int) -> Image:
    """The first science image, with the others as its companions. ``metadata["fits"]`` is the header."""
    with warnings.catch_warnings(action="ignore"):
        content = _unzipped(path)
        with _opened(content) as units, _opened(content, disable_image_compression=True) as plain:
            for raw in plain:
                _body(content, raw, 0)  # astropy would stop at a short one too
                for card in raw.header.cards:
                    card.verify("silentfix+ignore")
            _check_end(content, plain[-1])
            found = (_candidate(path, content, at, *pair) for at, pair in enumerate(zip(units, plain, strict=True)))
            candidates = {at: candidate for at, candidate in enumerate(found) if candidate}
            if not candidates:
                raise InputError("it holds no image, only tables or headers.")
            roles = dict(zip(candidates, roles_of(list(candidates.values())), strict=True))
            layout = [
                None
                if roles.get(at) == "science"
                else Carried(
                    raw.header.copy(),
                    _body(content, raw, in_memory),
                    roles.get(at) == "errors",
                    candidates[at].data.shape if at in candidates else (),
                )
                for at, raw in enumerate(plain)
            ]
            first, *others = (
                _science(path, candidates[at], ancillary_units(at, candidates, roles), plain[0].header, in_memory)
                for at in roles
                if not layout[at]
            )
    left = dict.fromkeys(candidates[at].name or f"number {at}" for at in roles if layout[at])
    first = replace(first, metadata={**first.metadata, "fits_layout": layout}, companions=tuple(others))
    return (
        first.noting(f"extensions that hold no measured image, and were not restored: {', '.join(left)}")
        if left
        else first
    )


def has_error_map(path: Path) -> bool:
    """Whether a result holds its error map."""
    with unreadable(path), warnings.catch_warnings(action="ignore"), fits.open(path) as units:
        return "STD" in units


def adds_error_map(new: Path, old: Path) -> bool:
    """Whether the `new` file is the `old` one with error maps."""
    with unreadable(old), warnings.catch_warnings(action="ignore"), fits.open(new) as after, fits.open(old) as before:
        rest = fits.HDUList([unit for unit in after if unit.name != "STD"])
        return bool(
            fits.FITSDiff(rest, before, ignore_keywords=["EXTEND", "CHECKSUM"], ignore_comments=["*"]).identical
        )
