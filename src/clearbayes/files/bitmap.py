"""BMP, PGM, PPM and WebP, and what JPEG shares with them: the formats that Pillow handles."""

from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files.limits import check_claim, check_size
from clearbayes.files.samples import Converter

EXIF_PREFIX = b"Exif\0\0"
# JPEG spends at least a bit on each 8x8 block; run-length BMP and WebP can shrink without bound.
_MOST_PIXELS_PER_BYTE = {"JPEG": 512, "PPM": 8}


def read_as(plugin: str, path: Path) -> Image:
    """Decode with one of Pillow's plug-ins, under our size limit and not its much lower one."""
    PIL.Image.preinit() if plugin != "WEBP" else PIL.Image.init()
    with path.open("rb") as file, PIL.Image.OPEN[plugin][0](file, str(path)) as picture:
        pixels = picture.width * picture.height
        check_claim(pixels / _MOST_PIXELS_PER_BYTE.get(plugin, np.inf), path.stat().st_size)
        check_size(pixels)
        if plugin == "WEBP" and getattr(picture, "is_animated", False):
            raise InputError("it is an animation; save its frames as a TIFF stack.")
        data, info = np.array(picture.convert("RGB") if picture.mode == "P" else picture), picture.info
        metadata = {"alpha": int(picture.mode in ("RGBA", "LA")), "cmyk": picture.mode == "CMYK"}
    found = {"icc": info.get("icc_profile"), "exif": info.get("exif", b"").removeprefix(EXIF_PREFIX)}
    found |= {key: info.get(key) for key in ("dpi", "xmp", "comment")}
    data = data.astype(np.uint16) if data.dtype == np.int32 else data
    return Image(data, "YXS"[: data.ndim], metadata | {key: value for key, value in found.items() if value})


def save(path: Path, data: NDArray[Any], image: Image, **options: Any) -> None:
    """Encode with Pillow, which drops whatever metadata it is not handed."""
    metadata = image.metadata
    options |= {key: metadata[key] for key in ("dpi", "xmp", "comment") if key in metadata}
    options |= {
        "icc_profile": metadata.get("icc"),
        "exif": EXIF_PREFIX + metadata["exif"] if "exif" in metadata else b"",
    }
    picture = (
        PIL.Image.frombytes("CMYK", data.shape[1::-1], data.tobytes())
        if metadata.get("cmyk")
        else PIL.Image.fromarray(data)
    )
    picture.save(path, **options)


def read(path: Path, in_memory: int) -> Image:
    """Read one picture."""
    with path.open("rb") as file:
        return read_as({b"B": "BMP", b"P": "PPM", b"R": "WEBP"}[file.read(1)], path)


def write(path: Path, image: Image, converter: Converter) -> None:
    """Write without loss."""
    suffix = path.suffix.lower()
    depths, colours = (
        ("uint8", "uint16") if suffix == ".pgm" else ("uint8",),
        {".webp": (3, 4), ".pgm": ()}.get(suffix, (3,)),
    )
    # For lossless WebP, quality and method are effort; the defaults take longer than restoring does.
    save(path, converter.picture(image, depths, colours), image, lossless=True, exact=True, quality=0, method=0)
