"""Arrays whose axes have names, as in xarray."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clearbayes.core.description import spacings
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


def letters_for(names: Sequence[Any]) -> str | None:
    """An axis letter for each name; None unless it is clear which are the columns."""
    known = [word if len(word := _WORDS.get(str(name).upper(), str(name).upper())) == 1 else "" for name in names]
    spare = (letter for letter in "QIABDEFG" if letter not in known)
    letters = "".join(letter or next(spare) for letter in known)
    return letters if "X" in letters and len(set(letters)) == len(letters) and letters.isalpha() else None


def finer(centres: Any, axis: int, zoom: int) -> Any:
    """Coordinates for cells that are `zoom` times smaller along an axis."""

    def along(line: Any) -> Any:
        padded = np.pad(line.astype(float), 1, "reflect", reflect_type="odd")
        return np.interp((np.arange(len(line) * zoom) + 0.5) / zoom + 0.5, np.arange(len(padded)), padded)

    return np.apply_along_axis(along, axis, centres)


def is_labelled(given: Any) -> bool:
    """Whether this is a DataArray, without importing xarray."""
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
    metadata = {"nodata": array.attrs["_FillValue"]} if "_FillValue" in array.attrs else {}
    return Image(array.data, axes, metadata).described(spacing=spacings(steps), channels=names)


def labelled_like(array: Any, values: Any, axes: str, letters: str) -> Any:
    """A result with these `axes` as a DataArray like `array`, whose own axes have these `letters`.

    Coordinates along an axis that is gone are dropped, and those along a finer one follow it.
    """
    dims = [array.dims[letters.index(letter)] for letter in axes]
    zooms = {name: side / array.sizes[name] for name, side in zip(dims, values.shape, strict=True)}
    coords = {}
    for name, coordinate in array.coords.items():
        changed = [(axis, zooms.get(dim, 0)) for axis, dim in enumerate(coordinate.dims) if zooms.get(dim) != 1]
        if all(zoom > 1 and zoom % 1 == 0 and coordinate.dtype.kind in "iuf" for _, zoom in changed):
            places = coordinate.data
            for axis, zoom in changed:
                places = finer(places, axis, int(zoom))
            coords[name] = coordinate.dims, places, coordinate.attrs
    attrs = {key: value for key, value in array.attrs.items() if key != "_FillValue"}  # results mark with NaN
    return type(array)(values, coords, dims, array.name, attrs)
