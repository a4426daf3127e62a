"""NumPy's own files. They name no axes."""

from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files.disk import DiskArray
from clearbayes.files.samples import FLOATS, INTEGERS, Converter

_ERROR_MAP = b"clearbayes error map"  # it follows the values, where readers do not look


def read(path: Path, in_memory: int) -> Image:
    """Read an array of numbers; nothing is ever unpickled."""
    with path.open("rb") as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = header(file)
        if dtype.kind not in "biufc" or not shape or 0 in shape:
            raise InputError(f"it holds {dtype} of shape {shape}, not an array of numbers.")
        array = DiskArray(path, file.tell(), shape, dtype, fortran).checked()
        file.seek(array.end)
        role = "error map" if file.read(len(_ERROR_MAP)) == _ERROR_MAP else ""
    return Image(array.loaded_up_to(in_memory)).described(role=role)


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write the values alone."""
    dtype = converter.choose(image, ("bool", *INTEGERS, "float16", *FLOATS))
    with path.open("wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": image.data.shape}
        )
        offset = file.tell()
    converter.store(image, DiskArray(path, offset, image.data.shape, np.dtype(dtype)).reserved())
    if image.description.role == "error map":
        with path.open("ab") as appended:
            appended.write(_ERROR_MAP)
    return set()
