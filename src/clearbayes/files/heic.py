"""HEIC, as phones save photographs. It is only read."""

from pathlib import Path

import numpy as np
import pillow_heif

from clearbayes.core import exif
from clearbayes.core.description import TOP_DOWN
from clearbayes.core.image import Image
from clearbayes.files.limits import check_size

_SRGB_PRIMARIES = 1, 2  # in H.273: those of BT.709, and unspecified


def read(path: Path, in_memory: int) -> Image:
    """Read the primary picture at its own depth. The decoder turns it upright, as the format requires."""
    file = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    check_size(file.size[0] * file.size[1])
    data, info = np.array(file), file.info
    found = {"icc": info.get("icc_profile"), "exif": (info.get("exif") or b"").removeprefix(exif.PREFIX)}
    found["xmp"] = info.get("xmp")
    image = Image(data, "YXS"[: data.ndim], {"alpha": 0} | {key: value for key, value in found.items() if value})
    if len(file) > 1:
        image = image.noting(f"read the primary one of the file's {len(file)} pictures")
    if (
        "icc" not in image.metadata
        and (nclx := info.get("nclx_profile"))
        and nclx["color_primaries"] not in _SRGB_PRIMARIES
    ):
        image = image.noting("its colours are wider than sRGB and have no ICC profile, so the result will look dull")
    return exif.described(image).described(
        alpha=int(file.has_alpha), premultiplied=file.premultiplied_alpha, orientation=TOP_DOWN
    )
