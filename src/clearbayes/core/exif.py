"""EXIF, which travels between formats as the bytes of a small TIFF file."""

import struct
from contextlib import suppress
from numbers import Real
from typing import Literal

from PIL.ExifTags import IFD, Base
from PIL.Image import Exif

from clearbayes.core.description import TOP_DOWN
from clearbayes.core.image import Image

PREFIX = b"Exif\0\0"


def parsed(content: bytes) -> Exif:
    """The tags by number; none if they are damaged, which is no reason to refuse the pixels."""
    tags = Exif()
    with suppress(SyntaxError, struct.error):
        tags.load(content)
    return tags


def _orientation(tags: Exif) -> int:
    orientation = tags.get(Base.Orientation, TOP_DOWN)
    return int(orientation) if orientation in range(1, 9) else TOP_DOWN


def described(image: Image) -> Image:
    """A picture with the orientation and exposure that its EXIF states."""
    tags = parsed(image.metadata.get("exif", b""))
    exposure = tags.get_ifd(IFD.Exif).get(Base.ExposureTime)
    seconds = float(exposure) if isinstance(exposure, Real) and float(exposure) > 0 else None
    return image.described(orientation=_orientation(tags), exposure=seconds)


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
    # A maker's note holds offsets that no longer apply once the tags have moved.
    stale = (
        Base.MakerNote,
        Base.ExifImageWidth,
        Base.ExifImageHeight,
        Base.FocalPlaneXResolution,
        Base.FocalPlaneYResolution,
    )
    for directory, code in (*((details, code) for code in stale), (tags, Base.ImageWidth), (tags, Base.ImageLength)):
        directory.pop(code, None)
    if lacks_exposure:
        details[Base.ExposureTime] = known.exposure
    if details:
        tags[IFD.Exif] = details
    return tags.tobytes().removeprefix(PREFIX)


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
