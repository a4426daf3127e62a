"""NumPy's own files. They name no axes."""

from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files.disk import DiskArray
from clearbayes.files.samples import FLOATS, INTEGERS, Converter


def read(path: Path, in_memory: int) -> Image:
    """Read an array of numbers; nothing is ever unpickled."""
    with path.open("rb") as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = header(file)
        if dtype.kind not in "biufc" or not shape or 0 in shape:
            raise InputError(f"it holds {dtype} of shape {shape}, not an array of numbers.")
        return Image(DiskArray(path, file.tell(), shape, dtype, fortran).checked().loaded_up_to(in_memory))


def write(path: Path, image: Image, converter: Converter) -> None:
    """Write the values alone."""
    dtype = converter.choose(image, ("bool", *INTEGERS, "float16", *FLOATS))
    with path.open("wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": image.data.shape}
        )
        offset = file.tell()
    converter.store(image.data, DiskArray(path, offset, image.data.shape, np.dtype(dtype)).reserved())
