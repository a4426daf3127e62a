"""JPEG. Pixels stay as stored and the EXIF orientation stays with them, so the picture is shown the same way up."""

import io
from pathlib import Path

from PIL.JpegImagePlugin import JpegImageFile

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files import bitmap
from clearbayes.files.limits import ZERO_FILLED
from clearbayes.files.pictures import kept_by_picture, picture_of
from clearbayes.files.samples import Converter

_QUALITY = 98
_LONGEST = 65500
_MOST_PIXELS_PER_BYTE = 512  # each 8x8 block takes at least a bit
_END_OF_IMAGE = b"\xff\xd9"


def read(path: Path, in_memory: int) -> Image:
    """Read grey, colour or CMYK, baseline or progressive."""
    file = io.BytesIO(content := path.read_bytes())
    with JpegImageFile(file) as picture:
        # The file now stands at the first scan, past any thumbnail's own end marker. Zeros would decode as pixels.
        if content.endswith(b"\0") and content.find(_END_OF_IMAGE, file.tell()) < 0:
            raise InputError(ZERO_FILLED)
        return bitmap.decoded(picture, len(content), _MOST_PIXELS_PER_BYTE)


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write at high quality, with the colours at full resolution."""
    colours = (4,) if image.metadata.get("cmyk") else (3,)
    data = picture_of(image, converter, ("uint8",), colours, longest=_LONGEST, cmyk=True)
    bitmap.save(path, data, image, format="JPEG", quality=_QUALITY, subsampling=0)
    return kept_by_picture(image) - ({"spacing"} if max(image.description.dpi or (0,)) > bitmap.MOST_DPI else set())
