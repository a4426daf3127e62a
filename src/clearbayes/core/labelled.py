"""Arrays whose axes have names, as in xarray."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clearbayes.core.description import Calibration, spacings
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image

_WORDS = {
    "TIME": "T",
    "DATE": "T",
    "FRAME": "T",
    "BAND": "C",
    "CHANNEL": "C",
    "WAVELENGTH": "C",
    "RGB": "S",
    "PLANE": "Z",
}
_WORDS |= {"LAT": "Y", "LATITUDE": "Y", "ROW": "Y", "LON": "X", "LONGITUDE": "X", "COL": "X", "COLUMN": "X"}
_MARKS = "_FillValue", "missing_value"
OF_THE_QUANTITY = "add_offset", "valid_range", "valid_min", "valid_max", "standard_name"
"""Attributes that do not apply to an error map."""


def letters_for(names: Sequence[Any]) -> str | None:
    """An axis letter for each name; None unless it is clear which are the columns."""
    known = [word if len(word := _WORDS.get(str(name).upper(), str(name).upper())) == 1 else "" for name in names]
    if any(known) and not {"X", "Y"} & set(known) and known.count("") > 1:  # as in (time, yc, xc)
        rows, columns = [at for at, letter in enumerate(known) if not letter][-2:]
        known[rows], known[columns] = "Y", "X"
    spare = (letter for letter in "QIABDEFG" if letter not in known)
    letters = "".join(letter or next(spare) for letter in known)
    return letters if "X" in letters and len(set(letters)) == len(letters) and letters.isalpha() else None


def finer(centres: Any, axis: int, zoom: int, name: Any) -> Any:
    """Coordinates for cells that are `zoom` times smaller along an axis. Longitudes run on past their seam."""
    is_longitude = str(name).lower() in ("lon", "longitude")

    def along(line: Any) -> Any:
        line = np.unwrap(line, period=360) if is_longitude else line.astype(float)
        padded = np.pad(line, 1, "reflect", reflect_type="odd")
        return np.interp((np.arange(len(line) * zoom) + 0.5) / zoom + 0.5, np.arange(len(padded)), padded)

    return np.apply_along_axis(along, axis, centres)


def is_labelled(given: Any) -> bool:
    """Whether this is a DataArray, without importing xarray."""
    if hasattr(given, "data_vars"):
        raise InputError(f"this is a Dataset; pass one of its variables ({', '.join(map(str, given.data_vars))}).")
    return all(hasattr(given, name) for name in ("dims", "coords", "data"))


def image_of(array: Any) -> Image:
    """A DataArray's values, still lazy if they were, with its axes, even steps and channel names."""
    axes, steps, names = letters_for(array.dims), {}, tuple[str, ...]()
    for letter, name in zip(axes or "", array.dims, strict=False):
        if name not in array.coords:
            continue
        places = array.coords[name].values
        if letter == "C":
            names = tuple(map(str, places))
        elif (
            places.dtype.kind in "iuf"
            and len(places) > 1
            and np.allclose(gaps := np.diff(places.astype(float)), gaps[0], atol=0)
        ):
            steps[letter] = gaps.mean(), array.coords[name].attrs.get("units")
    attrs = array.attrs
    nodata = next((float(np.ravel(attrs[key])[0]) for key in _MARKS if key in attrs), None)
    line = Calibration(attrs.get("scale_factor", 1.0), attrs.get("add_offset", 0.0), str(attrs.get("units", "")))
    calibration = () if line == Calibration() else (line,)
    return Image(array.data, axes).described(
        spacing=spacings(steps), channels=names, nodata=nodata, calibration=calibration
    )


def refined_attributes(attributes: Mapping[str, Any], zoom: int) -> dict[str, Any]:
    """A coordinate's attributes, with GDAL's transform, if it has one, for a grid that is `zoom` times finer."""
    if zoom == 1 or "GeoTransform" not in attributes:
        return dict(attributes)
    terms = np.array(attributes["GeoTransform"].split(), float) / np.tile([1, zoom, zoom], 2)
    return {**attributes, "GeoTransform": " ".join(map(repr, terms.tolist()))}


def labelled_like(array: Any, values: Any, axes: str, letters: str, without: Sequence[str] = ()) -> Any:
    """A result with these `axes` as a DataArray like `array`, whose own axes have these `letters`.

    Coordinates along an axis that is gone are dropped, and those along a finer one follow it. `without` are
    attributes to leave out.
    """
    dims = [array.dims[letters.index(letter)] for letter in axes]
    zooms = {name: side / array.sizes[name] for name, side in zip(dims, values.shape, strict=True)}
    coords = {}
    for name, coordinate in array.coords.items():
        changed = [(axis, zooms.get(dim, 0)) for axis, dim in enumerate(coordinate.dims) if zooms.get(dim) != 1]
        if all(zoom > 1 and zoom % 1 == 0 and coordinate.dtype.kind in "iuf" for _, zoom in changed):
            places = coordinate.data
            for axis, zoom in changed:
                places = finer(places, axis, int(zoom), name)
            coords[name] = coordinate.dims, places, refined_attributes(coordinate.attrs, int(max(zooms.values())))
    attrs = {
        key: value for key, value in array.attrs.items() if key not in (*_MARKS, *without)
    }  # results mark with NaN
    return type(array)(values, coords, dims, array.name, attrs)
