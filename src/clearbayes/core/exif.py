"""EXIF, which travels between formats as the bytes of a small TIFF file."""

import struct
import warnings
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from PIL.ExifTags import IFD, Base
from PIL.Image import Exif
from PIL.TiffImagePlugin import IFDRational

from clearbayes.core.description import TOP_DOWN
from clearbayes.core.image import Image

PREFIX = b"Exif\0\0"
_TEXTS = Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright
# These go stale with the grid, or in a maker's note, with the offsets of the tags.
_OF_THE_GRID = (
    Base.MakerNote,
    Base.ExifImageWidth,
    Base.ExifImageHeight,
    Base.FocalPlaneXResolution,
    Base.FocalPlaneYResolution,
)


def parsed(content: bytes) -> Exif:
    """The tags by number; none if they are damaged, which is no reason to refuse the pixels."""
    tags = Exif()
    with suppress(SyntaxError, struct.error):
        tags.load(content)
    return tags


def _packed(tags: Exif) -> bytes:
    """Empty if some tag's value does not suit its type, which is no reason to lose the pixels."""
    with suppress(struct.error, TypeError, ValueError, AttributeError):
        return tags.tobytes().removeprefix(PREFIX)
    return b""


def _orientation(tags: Exif) -> int:
    orientation = tags.get(Base.Orientation, TOP_DOWN)
    return int(orientation) if orientation in range(1, 9) else TOP_DOWN


def described(image: Image) -> Image:
    """A picture with the orientation and exposure that its EXIF states."""
    tags = parsed(image.metadata.get("exif", b""))
    exposure = tags.get_ifd(IFD.Exif).get(Base.ExposureTime)
    seconds = float(exposure) if isinstance(exposure, Real) and float(exposure) > 0 else None
    return image.described(orientation=_orientation(tags), exposure=seconds)


def iso_speed(content: bytes) -> float:
    """The ISO speed that these tags state, or 0."""
    speed = parsed(content).get_ifd(IFD.Exif).get(Base.ISOSpeedRatings)
    return float(speed) if isinstance(speed, Real) else 0.0


def current(image: Image) -> bytes:
    """The EXIF to write with a picture: that of its input, unless the description has moved on."""
    content, known = _without_thumbnail(image.metadata.get("exif", b"")), image.description
    tags, orientation = parsed(content), known.orientation or TOP_DOWN
    details = tags.get_ifd(IFD.Exif)
    lacks_exposure = known.exposure is not None and Base.ExposureTime not in details
    if _orientation(tags) == orientation and not lacks_exposure and (known.zoom == 1 or not tags):
        return content
    tags[Base.Orientation] = orientation
    tags.update(
        zip((Base.XResolution, Base.YResolution, Base.ResolutionUnit), (*known.dpi, 2), strict=True)
        if known.dpi
        else ()
    )
    for directory, code in (
        *((details, code) for code in _OF_THE_GRID),
        (tags, Base.ImageWidth),
        (tags, Base.ImageLength),
    ):
        directory.pop(code, None)
    if lacks_exposure and known.exposure is not None:
        details[Base.ExposureTime] = IFDRational(known.exposure)
    if details:
        tags[IFD.Exif] = details
    return _packed(tags) or with_orientation(orientation)


def essentials(tags: Exif, **missing: Any) -> bytes:
    """EXIF with only what describes the exposure, for a file in which the offsets of a maker's note would be wrong.

    `missing` are further tags by name, for where the file has none.
    """
    kept, details, place = Exif(), dict(tags.get_ifd(IFD.Exif)), dict(tags.get_ifd(IFD.GPSInfo))
    kept.update({code: tags[code] for code in _TEXTS if code in tags})
    for name, value in missing.items():
        if value and not (directory := kept if Base[name] in _TEXTS else details).get(Base[name]):
            directory[Base[name]] = IFDRational(value) if isinstance(value, float) else value
    for code in (*_OF_THE_GRID, IFD.Interop):
        details.pop(code, None)
    kept.update({code: entries for code, entries in ((IFD.Exif, details), (IFD.GPSInfo, place)) if entries})
    return _packed(kept)


def in_tiff(path: Path) -> bytes:
    """The EXIF of the first page of a TIFF file."""
    with (
        path.open("rb") as file,
        suppress(SyntaxError, struct.error, OSError),
        warnings.catch_warnings(action="ignore"),
    ):
        (tags := Exif()).load_from_fp(file)
        return essentials(tags)
    return b""


def with_orientation(orientation: int) -> bytes:
    """EXIF that holds nothing else."""
    tags = Exif()
    tags[Base.Orientation] = orientation
    return tags.tobytes().removeprefix(PREFIX)


def _without_thumbnail(content: bytes) -> bytes:
    """The thumbnail would still show what was painted out. All else stays in place, as makers' notes require."""
    tags = parsed(content)
    if not (len(tags) and (thumbnail := tags.get_ifd(IFD.IFD1))):
        return content
    result = bytearray(content)
    order: Literal["little", "big"] = "little" if content.startswith(b"II") else "big"
    first = int.from_bytes(content[4:8], order)
    link = first + 2 + 12 * int.from_bytes(content[first : first + 2], order)
    for start, size in (link, 4), (thumbnail.get(Base.JpegIFOffset), thumbnail.get(Base.JpegIFByteCount)):
        if isinstance(start, int) and isinstance(size, int):
            result[start : start + size] = bytes(len(result[start : start + size]))
    return bytes(result)
