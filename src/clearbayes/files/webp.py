"""WebP."""

import io
import struct
from pathlib import Path

from PIL.WebPImagePlugin import WebPImageFile

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files import bitmap
from clearbayes.files.limits import ZERO_FILLED, check_claim
from clearbayes.files.pictures import picture_of
from clearbayes.files.samples import Converter

_LONGEST = 16383
_SPARE = 16  # bytes; an encoder pads its stream with fewer


def _ends_in_unused_zeros(content: bytes) -> bool:
    """Zeros decode to something, so a zero-filled file shows only by a stream that is longer than its picture needs."""
    at, end = 12, 8 + int.from_bytes(content[4:8], "little")
    check_claim(end, len(content))
    while True:
        name, size = struct.unpack_from("<4sI", content, at)
        if name == bytes(4):
            return True
        if at + 8 + size + size % 2 >= end:
            break
        at += 8 + size + size % 2
    if name not in (b"VP8 ", b"VP8L") or any(content[end - _SPARE : end]):
        return False
    shorter = bytearray(content[: end - _SPARE])
    struct.pack_into("<I", shorter, 4, end - 8 - _SPARE)
    struct.pack_into("<I", shorter, at + 4, size - _SPARE)
    try:
        WebPImageFile(io.BytesIO(shorter)).load()
    except OSError:
        return False
    return True


def read(path: Path, in_memory: int) -> Image:
    """Read one picture."""
    content = path.read_bytes()
    image = bitmap.decoded(WebPImageFile(io.BytesIO(content)), len(content))
    if _ends_in_unused_zeros(content):
        raise InputError(ZERO_FILLED)
    return image


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write without loss."""
    data = picture_of(image, converter, ("uint8",), (3, 4), longest=_LONGEST)
    # For lossless WebP, quality and method are effort; the defaults take longer than restoring does.
    bitmap.save(path, data, image, format="WEBP", lossless=True, exact=True, quality=0, method=0)
    return {"inverted", "orientation"}
