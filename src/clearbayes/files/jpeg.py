"""JPEG. Pixels stay as stored and the EXIF orientation stays with them, so the picture is shown the same way up."""

from pathlib import Path

from PIL.JpegImagePlugin import JpegImageFile

from clearbayes.core.image import Image
from clearbayes.files import bitmap
from clearbayes.files.samples import Converter

_QUALITY = 98
_LONGEST = 65500
_MOST_PIXELS_PER_BYTE = 512  # each 8x8 block takes at least a bit


def read(path: Path, in_memory: int) -> Image:
    """Read grey, colour or CMYK, baseline or progressive."""
    return bitmap.read_as(JpegImageFile, path, _MOST_PIXELS_PER_BYTE)


def write(path: Path, image: Image, converter: Converter) -> None:
    """Write at high quality, with the colours at full resolution."""
    data = converter.picture(image, ("uint8",), (4,) if image.metadata.get("cmyk") else (3,), _LONGEST)
    bitmap.save(path, data, image, format="JPEG", quality=_QUALITY, subsampling=0)
