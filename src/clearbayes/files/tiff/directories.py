"""The EXIF and GPS directories of a TIFF file. tifffile writes none, so they are added to its file."""

import struct
from pathlib import Path
from typing import Any

import tifffile

from clearbayes.core.image import Image

_POINTERS = 34665, 34853  # to the EXIF and GPS directories
_SIGNED = 0x9201, 0x9203, 0x9204  # shutter speed, brightness and exposure bias, whose sign Pillow would guess


def _directories(image: Image) -> dict[int, dict[int, Any]]:
    if "exif" not in image.metadata:
        return {}
    from clearbayes.core import exif

    tags = exif.parsed(exif.essentials(exif.parsed(exif.current(image))))
    return {code: entries for code in _POINTERS if (entries := tags.get_ifd(code))}


def placeholders(image: Image) -> list[Any]:
    """Tags that keep the pointers' places. Their codes are one less, since tifffile would drop the real ones."""
    return [(code - 1, "I", 1, 0, True) for code in _directories(image)]


def append(path: Path, image: Image) -> None:
    """Add the directories to a little-endian file that was written with the `placeholders`."""
    if not (directories := _directories(image)):
        return
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    with tifffile.TiffFile(path) as tiff:
        places = {code: tiff.pages.first.tags[code - 1].offset for code in directories}
    with path.open("r+b") as file:
        for code, entries in directories.items():
            directory = ImageFileDirectory_v2(prefix=b"II", group=code)
            directory.tagtype |= dict.fromkeys(_SIGNED, tifffile.DATATYPE.SRATIONAL)
            directory.update(entries)
            file.write(bytes(file.seek(0, 2) % 2))
            file.write(directory.tobytes(offset := file.tell()))
            file.seek(places[code])
            file.write(struct.pack("<HHII", code, tifffile.DATATYPE.LONG, 1, offset))
