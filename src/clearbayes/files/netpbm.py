"""PGM and PPM. Pillow would stretch their values to its own range, and cut 16-bit colour to 8 bits."""

import math
from pathlib import Path

import netpbmfile
import numpy as np

from clearbayes.core.image import Image
from clearbayes.files.limits import check_claim, check_size
from clearbayes.files.samples import Converter


def read(path: Path, in_memory: int) -> Image:
    """Read one picture, or several of one size."""
    with netpbmfile.NetpbmFile(path) as file:
        check_claim(math.prod(file.shape), path.stat().st_size)
        check_size(math.prod(file.shape) // file.depth)
        return Image(file.asarray().astype(file.dtype.newbyteorder("=")), file.axes, {"maxval": file.maxval})


def write(path: Path, image: Image, converter: Converter) -> None:
    """Write 8 or 16 bits. White stays the value that was read, unless the picture has outgrown it."""
    data = converter.picture(image, ("uint8", "uint16"), (3,))
    full = np.iinfo(data.dtype).max
    white = min(max(image.metadata.get("maxval", full), int(data.max())), full)
    netpbmfile.imwrite(path, data, maxval=white, magicnumber="P5" if data.ndim == 2 else "P6")
