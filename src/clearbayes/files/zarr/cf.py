"""The climate and forecast conventions, as xarray keeps them in an array's attributes."""

import struct
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

import numpy as np

from clearbayes.core.description import Calibration, Description
from clearbayes.core.image import Image
from clearbayes.core.labelled import OF_THE_QUANTITY

NAMES = "_ARRAY_DIMENSIONS"
_FILL, _UNSIGNED, _ROLE = "_FillValue", "_Unsigned", "clearbayes_role"
_REWRITTEN = _FILL, _UNSIGNED, _ROLE, NAMES, "missing_value", "scale_factor", "add_offset", "actual_range"


def names_of(array: Any) -> list[Any]:
    """The names of an array's dimensions, if it has any."""
    return list(getattr(array.metadata, "dimension_names", None) or array.attrs.get(NAMES, ()))


def _number(mark: Any) -> float:
    """In version 3 xarray gives floats in Base64."""
    with suppress(ValueError):
        return float(np.ravel(mark)[0])
    return float(np.frombuffer(b64decode(mark, validate=True), "<f8")[0])


def sample_type(array: Any) -> np.dtype:
    """netCDF's classic format has no unsigned types, and marks signed ones that stand for them."""
    is_unsigned = str(array.attrs.get(_UNSIGNED)).lower() == "true" and array.dtype.kind == "i"
    return np.dtype(f"u{array.dtype.itemsize}") if is_unsigned else array.dtype


def with_nodata(image: Image, array: Any, *, in_dataset: bool) -> Image:
    """With xarray's mark: in version 2 the store's fill value, which elsewhere is only Zarr's default."""
    stated = array.fill_value if in_dataset and NAMES in array.attrs else array.attrs.get(_FILL)
    mark = None if stated is None else _number(stated)
    if (mark is None or np.isnan(mark)) and "missing_value" in array.attrs:
        mark = _number(array.attrs["missing_value"])
    is_wrapped = mark is not None and sample_type(array) != array.dtype
    return image.described(nodata=mark % 256**array.dtype.itemsize if is_wrapped else mark)


def with_calibration(image: Image, array: Any) -> Image:
    """With the packing and unit that an array's attributes state."""
    attributes = array.attrs
    scale, offset = _number(attributes.get("scale_factor", 1)), _number(attributes.get("add_offset", 0))
    line = Calibration(scale, offset, unit if isinstance(unit := attributes.get("units"), str) else "")
    return image.described(calibration=() if line == Calibration() else (line,), role=attributes.get(_ROLE, ""))


def options_for(
    known: Description, carried: dict[str, Any], names: list[Any], dtype: np.dtype, nodata: float | None, version: int
) -> dict[str, Any]:
    """The attributes, dimension names and fill value of a new array."""
    dropped = _REWRITTEN + (OF_THE_QUANTITY if known.role == "error map" else ())
    dropped += ("units",) * isinstance(carried.get("units"), str)
    attributes = {key: value for key, value in carried.items() if key not in dropped}
    if len(set(known.calibration)) == 1:
        line = known.calibration[0]
        stated = ("scale_factor", line.scale, 1), ("add_offset", line.offset, 0), ("units", line.unit, "")
        attributes |= {key: value for key, value, default in stated if value != default}
    if known.role in ("error map", "stack"):
        attributes[_ROLE] = known.role
    if version == 2 and NAMES in carried:
        return {"attributes": attributes | {NAMES: names}, "fill_value": None if nodata is None else dtype.type(nodata)}
    if nodata is not None:
        attributes[_FILL] = b64encode(struct.pack("<d", nodata)).decode() if dtype.kind == "f" else int(nodata)
    return {"attributes": attributes} | ({"dimension_names": names} if version == 3 else {})
