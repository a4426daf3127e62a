"""PNG at every depth. Pillow would cut 16-bit colour to 8 bits, so imagecodecs does the pixels."""

import logging
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs

from clearbayes.core import exif
from clearbayes.core.image import Image
from clearbayes.files.limits import DEFLATE_RATIO, check_claim, check_size, refuse_animation
from clearbayes.files.pictures import kept_by_picture, picture_of
from clearbayes.files.samples import Converter

logging.getLogger("imagecodecs").addFilter(lambda record: "PNG warning" not in record.getMessage())  # harmless ones

_HEADER_END = 33
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_CARRIED = {b"gAMA", b"cHRM", b"sRGB", b"cICP", b"tEXt", b"zTXt", b"iTXt"}
_MOST_PROFILE_BYTES = 2**26
_LONGEST = 1_000_000  # libpng's limit
_INCH = 0.0254


def _chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, name = 8, b""
    while name != b"IEND":
        check_claim(at + 12, len(content))
        length, name = struct.unpack_from(">I4s", content, at)
        if name != b"IDAT":
            yield name, content[at + 8 : at + 8 + length]
        at += length + 12


def read(path: Path, in_memory: int) -> Image:
    """Palettes become colours, depths of 2 and 4 bits become 8, and 1-bit grey becomes bool."""
    content = path.read_bytes()
    width, height, depth, kind = struct.unpack_from(">IIBB", content, 16)
    check_claim(width * height * _SAMPLES[kind] * depth / 8 / DEFLATE_RATIO, len(content))
    check_size(width * height)
    chunks = list(_chunks(content))
    named = dict(chunks)
    refuse_animation(int.from_bytes(named.get(b"acTL", b"")[:4]) > 1)
    data = imagecodecs.png_decode(content)
    metadata: dict[str, Any] = {"png": [chunk for chunk in chunks if chunk[0] in _CARRIED]}
    metadata["alpha"] = int(data.ndim == 3 and data.shape[2] in (2, 4))
    if b"iCCP" in named:
        metadata["icc"] = zlib.decompressobj().decompress(named[b"iCCP"].split(b"\0", 1)[1][1:], _MOST_PROFILE_BYTES)
    if b"eXIf" in named:
        metadata["exif"] = named[b"eXIf"]
    if b"pHYs" in named:
        across, down, metric = struct.unpack(">IIB", named[b"pHYs"])
        if metric:
            metadata["dpi"] = across * _INCH, down * _INCH
        else:
            metadata["png"].append((b"pHYs", named[b"pHYs"]))
    if b"sBIT" in named and depth >= 8:
        metadata["bits"] = max(named[b"sBIT"], default=depth)
    is_bilevel = depth == 1 and kind == 0 and data.ndim == 2
    return exif.described(Image(data > 0 if is_bilevel else data, "YXS"[: data.ndim], metadata))


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write 8 or 16 bits, with the profile, EXIF, resolution and texts after the header."""
    metadata = image.metadata
    data = picture_of(image, converter, ("uint8", "uint16"), (2, 3, 4), longest=_LONGEST)
    # Trying every filter and searching for repeats takes three times as long, and saves a few percent on a photograph.
    quick = {"strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.PAETH}
    content = imagecodecs.png_encode(data * 255 if image.data.dtype == bool else data, **quick)
    chunks = list(metadata.get("png", ()))
    if "icc" in metadata:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata["icc"])))
    if tags := exif.current(image):
        chunks.append((b"eXIf", tags))
    if dpi := image.description.dpi:
        chunks = [chunk for chunk in chunks if chunk[0] != b"pHYs"]
        chunks.append((b"pHYs", struct.pack(">IIB", *(min(round(dots / _INCH), 2**31 - 1) for dots in dpi), 1)))
    packed = (
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body)) for name, body in chunks
    )
    path.write_bytes(b"".join([content[:_HEADER_END], *packed, content[_HEADER_END:]]))
    return kept_by_picture(image)
