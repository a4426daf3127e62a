"""The climate and forecast conventions, as xarray keeps them in an array's attributes."""

import struct
from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from clearbayes.core.description import Calibration, Description

NAMES = "_ARRAY_DIMENSIONS"
_FILL, _ROLE = "_FillValue", "clearbayes_role"
_WORDS = {"TIME": "T", "BAND": "C", "CHANNEL": "C", "LAT": "Y", "LATITUDE": "Y", "LON": "X", "LONGITUDE": "X"}
_REWRITTEN = _FILL, _ROLE, NAMES, "missing_value", "scale_factor", "add_offset", "units", "actual_range"
_OF_THE_QUANTITY = "valid_range", "valid_min", "valid_max", "standard_name"


def names_of(array: Any) -> list[Any]:
    """The names of an array's dimensions, if it has any."""
    return list(getattr(array.metadata, "dimension_names", None) or array.attrs.get(NAMES, ()))


def letters_for(names: list[Any]) -> str | None:
    """An axis letter for each name; None unless it is clear which are the rows and columns."""
    known = [word if len(word := _WORDS.get(str(name).upper(), str(name).upper())) == 1 else "" for name in names]
    spare = (letter for letter in "QIABDEFG" if letter not in known)
    letters = "".join(letter or next(spare) for letter in known)
    return letters if "X" in letters and len(set(letters)) == len(letters) and letters.isalpha() else None


def _nodata(array: Any) -> float | None:
    """xarray's mark: the store's fill value in version 2; in version 3 an attribute, with floats in Base64."""
    # A fill value of 0 is only Zarr's default, and zero photons are data.
    mark = (array.fill_value or None) if NAMES in array.attrs else array.attrs.get(_FILL)
    mark = struct.unpack("<d", b64decode(mark))[0] if isinstance(mark, str) else mark
    mark = array.attrs.get("missing_value", mark) if mark is None or np.isnan(mark) else mark
    return None if mark is None else float(np.ravel(mark)[0])


def described(array: Any) -> Description:
    """What an array's attributes say of its values."""
    attributes = array.attrs
    line = Calibration(
        attributes.get("scale_factor", 1.0), attributes.get("add_offset", 0.0), attributes.get("units", "")
    )
    calibration = () if line == Calibration() else (line,)
    return Description(calibration=calibration, nodata=_nodata(array), role=attributes.get(_ROLE, ""))


def options_for(
    known: Description, carried: dict[str, Any], names: list[Any], dtype: np.dtype, nodata: float | None, version: int
) -> dict[str, Any]:
    """The attributes, dimension names and fill value of a new array."""
    dropped = _REWRITTEN + (_OF_THE_QUANTITY if known.role == "error map" else ())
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
