"""MRC files from electron microscopes."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from mrcfile import utils
from mrcfile.dtypes import HEADER_DTYPE
from numpy.typing import NDArray

from clearbayes.core.description import Description, spacings
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import Index
from clearbayes.files.disk import DiskArray
from clearbayes.files.samples import Converter

_IMOD_STAMP, _SIGNED_BYTES = 1146047817, 1
_STACK, _VOLUME, _VOLUME_STACK = 0, 1, 401  # space groups
_LABEL = "clearbayes: "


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


def _cell_axes(header: Any) -> dict[str, str]:
    """The axis of the unit cell along which columns (X), rows (Y) and sections (Z) run."""
    order = [int(header[name]) for name in ("mapc", "mapr", "maps")]
    return dict(zip("XYZ", ["xyz"[axis - 1] for axis in order] if sorted(order) == [1, 2, 3] else "xyz", strict=True))


def _labels(header: Any) -> list[str]:
    return [label.decode("latin-1").strip() for label in header.label[: max(int(header.nlabl), 0)]]


def read(path: Path, in_memory: int) -> Image:
    """Read an image, a stack or a volume, with its header and extended header."""
    header = np.fromfile(path, HEADER_DTYPE, 1)
    if not len(header):
        raise InputError("it is truncated inside its MRC header.")
    with mrcfile.open(path, header_only=True, permissive=True) as file:
        header = file.header.copy()
    if header.shape != () or min(header.nx, header.ny, header.nz) < 1 or header.nsymbt < 0:
        raise InputError("it has no valid MRC header.")
    shape, offset = utils.data_shape_from_header(header), HEADER_DTYPE.itemsize + int(header.nsymbt)
    data = DiskArray(path, offset, tuple(map(int, shape)), _sample_type(header)).checked()
    extended = np.fromfile(path, "V1", int(header.nsymbt), offset=HEADER_DTYPE.itemsize)
    # Tomograms are often marked as stacks too, so only the name tells a stack of particles.
    axes = "NYX" if path.suffix.lower() == ".mrcs" and len(shape) == 3 else "TZYX"[-len(shape) :]
    sizes = {
        letter: (header.cella[axis].item() / header[f"m{axis}"].item(), "Å")
        for letter, axis in _cell_axes(header).items()
        if header[f"m{axis}"] > 0
    }
    role = next((label.removeprefix(_LABEL) for label in _labels(header) if label.startswith(_LABEL)), "")
    image = Image(data.loaded_up_to(in_memory), axes, {"mrc": (header, extended)})
    return image.described(spacing=spacings(sizes), role=role)


def _refine(header: Any, zoom: int) -> None:
    """The cell keeps its size. Coordinates name the centres of voxels, so the first one moves outwards."""
    has_origin = any(header.origin.item())
    for letter in "XY":
        axis, start = _cell_axes(header)[letter], f"n{letter.lower()}start"
        header[f"m{axis}"] *= zoom
        header[start] = header[start] * zoom - (zoom - 1) // 2
        if has_origin and header[f"m{axis}"]:
            header.origin[axis] -= (zoom - 1) / 2 * header.cella[axis] / header[f"m{axis}"]


def _header(image: Image, dtype: np.dtype, is_stack: bool) -> Any:
    """The carried header, or a new one, for these pixels."""
    shape, known = image.data.shape, image.description
    header: Any = np.zeros((), HEADER_DTYPE).view(np.recarray)
    if "mrc" in image.metadata:
        header[...] = image.metadata["mrc"][0]
        _refine(header, known.zoom)
    else:
        header.mx, header.my, header.mz = (1, *shape)[::-1][:3]
        header.mapc, header.mapr, header.maps, header.cellb = 1, 2, 3, 90.0
        header.ispg = _VOLUME if len(shape) > 2 else _STACK
    header.nx, header.ny, header.nz = shape[-1], shape[-2], math.prod(shape[:-2])
    section = header.cella.z / header.mz if header.mz else 0
    if len(shape) == 4:
        header.ispg, header.mz = max(header.ispg, _VOLUME_STACK), shape[1]
    elif is_stack or len(shape) == 2:
        header.ispg, header.mz = _STACK, 1
    elif utils.spacegroup_is_volume_stack(header.ispg):
        header.ispg = _VOLUME
    header.cella.z = section * header.mz
    for letter, axis in _cell_axes(header).items():
        if (step := known.spacing.get(letter)) and step.kind == "length":
            header.cella[axis] = step.to("Å") * header[f"m{axis}"]
    header.mode, header.nversion, header.map = utils.mode_from_dtype(dtype), 20141, b"MAP "
    header.machst = utils.machine_stamp_from_byte_order("=")
    if (imod := _imod_fields(header))[0] == _IMOD_STAMP:
        imod[1] |= _SIGNED_BYTES
    _label(header, known)
    return header


def _label(header: Any, known: Description) -> None:
    labels = [label for label in _labels(header) if not label.startswith(_LABEL)]
    labels = [*labels[: len(header.label) - 1], _LABEL + known.role] if known.role else labels
    header.nlabl = len(labels)
    header.label = [label.encode("latin-1", "replace") for label in labels] + [b""] * (len(header.label) - len(labels))


@dataclass
class _Measuring:
    """Stores regions, and gathers the statistics that the header states."""

    array: DiskArray
    dtype: np.dtype
    parts: list[tuple[float, ...]] = field(default_factory=list)

    def __setitem__(self, index: Index, values: NDArray[Any]) -> None:
        self.array[index] = values
        if (finite := values[np.isfinite(values)].astype(np.float64)).size:
            self.parts.append((finite.size, finite.min(), finite.max(), finite.mean(), finite.var()))

    def statistics(self) -> tuple[float, ...]:
        """The minimum, maximum, mean and standard deviation; or the standard's marks for unknown."""
        if not self.parts:
            return 0, -1, -2, -1
        counts, lows, highs, means, variances = np.transpose(sorted(self.parts))
        mean = np.average(means, weights=counts)
        return lows.min(), highs.max(), mean, np.average(variances + (means - mean) ** 2, weights=counts) ** 0.5


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write at most 32-bit floats."""
    shape, axes = image.data.shape, str(image.axes)
    if not (2 <= len(shape) <= 4 and axes.endswith("YX")):
        raise InputError(f"MRC cannot hold the shape {shape} (axes {axes}); write a TIFF.")
    dtype = converter.choose(image, ("int8", "int16", "uint16", "float16", "float32"))
    header = _header(image, dtype, "N" in axes or path.suffix.lower() == ".mrcs")
    extended = image.metadata["mrc"][1].tobytes() if "mrc" in image.metadata else b""
    header.nsymbt = len(extended)
    path.write_bytes(header.tobytes() + extended)
    target = _Measuring(DiskArray(path, path.stat().st_size, shape, dtype).reserved(), dtype)
    converter.store(image, target)
    header.dmin, header.dmax, header.dmean, header.rms = target.statistics()
    with path.open("r+b") as file:
        file.write(header.tobytes())
    return {"spacing"} if all(step.kind == "length" for step in image.description.spacing.values()) else set()
