"""EXIF, which travels between formats as the bytes of a small TIFF file."""

import struct
from contextlib import suppress
from typing import Literal

from PIL.ExifTags import IFD, Base
from PIL.Image import Exif

PREFIX = b"Exif\0\0"


def parsed(content: bytes) -> Exif:
    """The tags by number; none if they are damaged, which is no reason to refuse the pixels."""
    tags = Exif()
    with suppress(SyntaxError, struct.error):
        tags.load(content)
    return tags


def orientation_of(content: bytes) -> int:
    """From 1, which is upright, to 8."""
    orientation = parsed(content).get(Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def with_orientation(orientation: int) -> bytes:
    """EXIF that holds nothing else."""
    tags = Exif()
    tags[Base.Orientation] = orientation
    return tags.tobytes().removeprefix(PREFIX)


def without_thumbnail(content: bytes) -> bytes:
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
