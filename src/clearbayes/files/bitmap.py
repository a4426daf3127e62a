"""BMP and WebP, and what JPEG shares with them: the formats that Pillow handles."""

from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.WebPImagePlugin import WebPImageFile

from clearbayes.core import exif
from clearbayes.core.image import Image
from clearbayes.files.limits import check_claim, check_size, refuse_animation
from clearbayes.files.samples import Converter

_LONGEST_WEBP = 16383


def read_as(decoder: type[ImageFile], path: Path, most_pixels_per_byte: float = np.inf) -> Image:
    """Decode with one of Pillow's classes. ``PIL.Image.open`` would apply its own, much lower size limit."""
    with decoder(path) as picture:
        pixels = picture.width * picture.height
        check_claim(pixels / most_pixels_per_byte, path.stat().st_size)
        check_size(pixels)
        refuse_animation(getattr(picture, "is_animated", False))
        data, info = np.array(picture.convert("RGB") if picture.mode == "P" else picture), picture.info
        metadata = {"alpha": int(picture.mode in ("RGBA", "LA")), "cmyk": picture.mode == "CMYK"}
    found = {"icc": info.get("icc_profile"), "exif": info.get("exif", b"").removeprefix(exif.PREFIX)}
    found |= {key: info.get(key) for key in ("dpi", "xmp", "comment")}
    return Image(data, "YXS"[: data.ndim], metadata | {key: value for key, value in found.items() if value})


def save(path: Path, data: NDArray[Any], image: Image, **options: Any) -> None:
    """Encode with Pillow, which drops whatever metadata it is not handed."""
    metadata = image.metadata
    options |= {key: metadata[key] for key in ("dpi", "xmp", "comment") if key in metadata}
    options["icc_profile"] = metadata.get("icc")
    options["exif"] = exif.PREFIX + exif.without_thumbnail(metadata["exif"]) if "exif" in metadata else b""
    picture = (
        PIL.Image.frombytes("CMYK", data.shape[1::-1], data.tobytes())
        if metadata.get("cmyk")
        else PIL.Image.fromarray(data)
    )
    picture.save(path, **options)


def read(path: Path, in_memory: int) -> Image:
    """Read one picture."""
    with path.open("rb") as file:
        return read_as(BmpImageFile if file.read(2) == b"BM" else WebPImageFile, path)


def write(path: Path, image: Image, converter: Converter) -> None:
    """Write without loss."""
    if path.suffix.lower() == ".bmp":
        save(path, converter.picture(image, ("uint8",), (3,)), image)
        return
    # For lossless WebP, quality and method are effort; the defaults take longer than restoring does.
    data = converter.picture(image, ("uint8",), (3, 4), _LONGEST_WEBP)
    save(path, data, image, lossless=True, exact=True, quality=0, method=0)
