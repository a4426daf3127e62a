"""PGM and PPM. Pillow would stretch their values to its own range, and cut 16-bit colour to 8 bits."""

import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import netpbmfile
import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files.limits import check_claim, check_size
from clearbayes.files.pictures import picture_of
from clearbayes.files.samples import Converter

_LONGEST_HEADER = 4096
_NEXT_HEADER = re.compile(rb"\s*(?=P[56][\s#])")
_PADDING = re.compile(rb"[\s\x00\x1a]*(#[^\n]*\s*)*\Z")


def _pictures(content: bytes, first: Any) -> Iterator[NDArray[Any]]:
    """The binary pictures of a file. Each has its own header, though some programs write only the first."""
    shape = (first.height, first.width, first.depth)[: 2 + (first.depth > 1)]
    at, size = first.dataoffset, math.prod(shape) * first.dtype.itemsize
    while True:
        check_claim(at + size, len(content))
        yield np.frombuffer(content, first.dtype, math.prod(shape), at).reshape(shape)
        at += size
        if len(content) - at < max(size, 3) and _PADDING.match(content, at):
            return
        if found := _NEXT_HEADER.match(content, at):
            other = netpbmfile.NetpbmFile(io.BytesIO(content[found.end() : found.end() + _LONGEST_HEADER]))
            if any(getattr(other, name) != getattr(first, name) for name in ("width", "height", "depth", "maxval")):
                raise InputError("its pictures differ in size or depth; save each in a file of its own.")
            at = found.end() + other.dataoffset


def read(path: Path, in_memory: int) -> Image:
    """Read one picture, or several of one size."""
    file = netpbmfile.NetpbmFile(io.BytesIO(content := path.read_bytes()))
    check_claim(math.prod(file.shape), len(content))
    check_size(math.prod(file.shape) // file.depth)
    pictures = list(_pictures(content, file)) if file.magicnumber in ("P5", "P6") else [file.asarray()]
    data = np.array(pictures[0] if len(pictures) == 1 else pictures, file.dtype.newbyteorder("="))
    axes = ("IYX" + "S" * (file.depth > 1))[-data.ndim :]
    white = None if file.maxval == np.iinfo(data.dtype).max else file.maxval
    return Image(data, axes).described(white=white, bits=white and white.bit_length())


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write 8 or 16 bits. White stays the value that was read, unless the picture has outgrown it."""
    data = picture_of(image, converter, ("uint8", "uint16"), (3,), netpbm=True)
    full, sides = np.iinfo(data.dtype).max, dict(zip(str(image.axes), image.data.shape, strict=True))
    white = min(max(round(image.description.white or full), int(data.max())), full)
    colours = sides.get("S", 1) * sides.get("C", 1)
    header = f"{'P5' if colours == 1 else 'P6'}\n{sides['X']} {sides['Y']}\n{white}\n".encode()
    with path.open("wb") as file:
        for picture in data.reshape(-1, sides["Y"] * sides["X"] * colours):
            file.write(header + picture.astype(">u2" if white > 255 else "u1").tobytes())
    return {"inverted"}
