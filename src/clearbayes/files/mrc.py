"""MRC files from electron microscopes."""

from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from mrcfile import utils

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files.disk import DiskArray
from clearbayes.files.samples import Converter

_HEADER_BYTES = 1024
_GEOMETRY = "nxstart", "nystart", "nzstart", "mx", "my", "mz", "cella", "cellb", "mapc", "mapr", "maps", "ispg"
_CARRIED = *_GEOMETRY, "extra1", "exttyp", "extra2", "origin", "nlabl", "label"
_IMOD_STAMP, _SIGNED_BYTES = 1146047817, 1


def _imod_fields(header: Any) -> Any:
    """A view of IMOD's stamp and flags, which lie in the header's spare room."""
    return np.frombuffer(header, header.mode.dtype)[38:40]


def _sample_type(header: Any) -> np.dtype:
    """Bytes are signed by the standard, but not in IMOD's files unless a flag says so."""
    if header.mode not in (0, 1, 2, 4, 6, 12):
        raise InputError(f"its MRC mode is {header.mode}; save it as 8-bit, 16-bit or float grey values.")
    stamp, flags = _imod_fields(header)
    unsigned = header.mode == 0 and stamp == _IMOD_STAMP and not flags & _SIGNED_BYTES
    return np.dtype("u1") if unsigned else utils.data_dtype_from_header(header)


def read(path: Path, in_memory: int) -> Image:
    """Read an image, a stack or a volume, with its header and extended header."""
    with mrcfile.open(path, header_only=True, permissive=True) as file:
        header = file.header.copy()
    if header.shape != () or min(header.nx, header.ny, header.nz) < 1 or header.nsymbt < 0:
        raise InputError("it has no valid MRC header.")
    shape, offset = utils.data_shape_from_header(header), _HEADER_BYTES + int(header.nsymbt)
    data = DiskArray(path, offset, tuple(map(int, shape)), _sample_type(header)).checked()
    extended = np.fromfile(path, "V1", int(header.nsymbt), offset=_HEADER_BYTES)
    return Image(data.loaded_up_to(in_memory), "TZYX"[-len(shape) :], {"mrc": (header, extended)})


def write(path: Path, image: Image, converter: Converter) -> None:
    """Write at most 32-bit floats. A streamed file's minimum, maximum and mean are marked as unknown."""
    shape = image.data.shape
    if not 2 <= len(shape) <= 4 or image.axes in ("YXS", "YXC"):
        raise InputError(f"MRC cannot hold the shape {shape} (axes {image.axes}); write a TIFF.")
    dtype = converter.choose(image, ("int8", "int16", "uint16", "float16", "float32"))
    header, extended = image.metadata.get("mrc", (None, None))
    with mrcfile.new_mmap(path, shape, utils.mode_from_dtype(dtype), extended_header=extended) as file:
        for name in _CARRIED if header is not None else ():
            file.header[name] = header[name]
        for name in ("mx", "my", "nxstart", "nystart") if header is not None else ():  # the cell keeps its size
            file.header[name] *= image.metadata.get("zoom", 1)
        if (imod := _imod_fields(file.header))[0] == _IMOD_STAMP:
            imod[1] |= _SIGNED_BYTES
        file.reset_header_stats()
        offset = _HEADER_BYTES + int(file.header.nsymbt)
    converter.store(image.data, DiskArray(path, offset, shape, dtype))
    if isinstance(image.data, np.ndarray) and np.isfinite(image.data).all():
        with mrcfile.mmap(path, "r+") as file:
            file.update_header_stats()
