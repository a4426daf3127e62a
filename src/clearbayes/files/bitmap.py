"""BMP, and what JPEG and WebP share with it: the formats that Pillow handles."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile

from clearbayes.core import exif
from clearbayes.core.image import Image
from clearbayes.files.limits import check_claim, check_size, refuse_animation
from clearbayes.files.pictures import picture_of
from clearbayes.files.samples import Converter

MOST_DPI = 65535  # JPEG has 16 bits for it


def decoded(picture: ImageFile, size: int, most_pixels_per_byte: float = np.inf) -> Image:
    """The pixels of an open file of `size` bytes. ``PIL.Image.open`` would apply its own, much lower size limit."""
    pixels = picture.width * picture.height
    check_claim(pixels / most_pixels_per_byte, size)
    check_size(pixels)
    refuse_animation(getattr(picture, "is_animated", False))
    data, info = np.array(picture.convert("RGB") if picture.mode == "P" else picture), picture.info
    metadata = {"alpha": int(picture.mode in ("RGBA", "LA")), "cmyk": picture.mode == "CMYK"}
    found = {"icc": info.get("icc_profile"), "exif": info.get("exif", b"").removeprefix(exif.PREFIX)}
    found |= {key: info.get(key) for key in ("dpi", "xmp", "comment")}
    return exif.described(Image(data, "YXS"[: data.ndim], metadata | {key: found[key] for key in found if found[key]}))


def save(path: Path, data: NDArray[Any], image: Image, **options: Any) -> None:
    """Encode with Pillow, which drops whatever metadata it is not handed."""
    metadata, dpi, tags = image.metadata, image.description.dpi, exif.current(image)
    options |= {key: metadata[key] for key in ("xmp", "comment") if key in metadata}
    options |= {"dpi": dpi} if dpi and max(dpi) <= MOST_DPI else {}
    options |= {"icc_profile": metadata.get("icc"), "exif": tags and exif.PREFIX + tags}
    picture = (
        PIL.Image.frombytes("CMYK", data.shape[1::-1], data.tobytes())
        if metadata.get("cmyk")
        else PIL.Image.fromarray(data)
    )
    # Given a real file, Pillow writes to its descriptor and misses a short write.
    picture.save(content := io.BytesIO(), **options)
    path.write_bytes(content.getbuffer())


def read(path: Path, in_memory: int) -> Image:
    """Read one picture."""
    with BmpImageFile(path) as picture:
        return decoded(picture, path.stat().st_size)


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write 8 bits of grey or RGB."""
    save(path, picture_of(image, converter, ("uint8",), (3,)), image, format="BMP")
    return {"inverted"}
