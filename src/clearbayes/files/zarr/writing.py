"""Writing a Zarr store, and deciding whether one may be replaced."""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from clearbayes.core.errors import InputError, unreadable
from clearbayes.core.image import Image
from clearbayes.core.labelled import finer, refined_attributes
from clearbayes.core.layout import Index
from clearbayes.files.formats import is_zarr, suffix_of
from clearbayes.files.samples import FLOATS, INTEGERS, Converter, storable_nodata
from clearbayes.files.zarr import cf, ngff
from clearbayes.files.zarr.reading import Coordinate, Record
from clearbayes.files.zarr.store import OrderlyStore

_CHUNK = 256
_METADATA = re.compile(r"zarr\.json|\.z(array|group|attrs|metadata)|\.DS_Store")
_CHUNKS = re.compile(r"c|(c\.)?\d+(\.\d+)*")
_PARTS = "clearbayes_arrays"  # the attribute in which a dataset lists what was written into it


def _foreign_entries(folder: Path, parts: set[tuple[str, ...]]) -> Iterator[Path]:
    """What lies in a folder besides metadata and the arrays at these paths below it. An empty path is the folder."""
    for entry in sorted(folder.iterdir()):
        if inner := {part[1:] for part in parts if part[:1] == (entry.name,)}:
            yield from _foreign_entries(entry, inner)
        elif not (_METADATA.fullmatch(entry.name) or (() in parts and _CHUNKS.fullmatch(entry.name))):
            yield entry


def check_replaceable(path: Path) -> None:
    """Refuse unless the folder holds one image and nothing else: no other arrays, labels, tables or files."""
    with unreadable(path):
        node = zarr.open(path, mode="r") if is_zarr(path) else None
        attributes: dict[str, Any] = {} if node is None else dict(node.attrs)
        parts = {tuple(name.split("/")) for name in (*ngff.levels_in(attributes), *attributes.get(_PARTS, ()))}
        others = [
            str(entry.relative_to(path))
            for entry in _foreign_entries(path, {()} if isinstance(node, zarr.Array) else parts)
        ]
    if others:
        listed = ", ".join(others[:6]) + ", ..." * (len(others) > 6)
        raise InputError(f"cannot write {path}: it also holds {listed}, which would be lost; choose another name.")


@dataclass
class _OneAtATime:
    """Tiles share chunks, and Zarr loses one of two writes to the same chunk. It notes the range of the values too."""

    array: Any
    dtype: np.dtype
    extremes: list[float] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __setitem__(self, index: Index, values: Any) -> None:
        if (finite := values[np.isfinite(values)]).size:
            self.extremes += float(finite.min()), float(finite.max())
        with self.lock:
            self.array[index] = values


def _write_coordinate(group: Any, name: str, coordinate: Coordinate, image: Image, letters: dict[Any, str]) -> None:
    values, zoom = coordinate.values, image.description.zoom
    attributes = refined_attributes(coordinate.attributes, zoom)
    for axis in (axis for axis, name in enumerate(coordinate.dimensions) if zoom > 1 and letters[name] in "YX"):
        values = finer(values, axis, zoom, name)
        attributes.pop("_FillValue", None)  # it is encoded for the type that was read
    naming = {"dimension_names": coordinate.dimensions} if group.metadata.zarr_format == 3 else {"fill_value": None}
    group.create_array(name, data=values, attributes=attributes, **naming)


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write the kind of store that was read, or OME-Zarr if the name asks for it. A pyramid gets one level."""
    record, known = image.metadata.get("zarr") or Record(), image.description
    is_described = bool(known.spacing or known.channels) and set("YX") <= set(str(image.axes)) <= set("TCZYX")
    is_ngff = bool(record.multiscale) or suffix_of(path).lower() == ".ome.zarr" or is_described
    image = ngff.arranged(image, converter) if is_ngff else image
    axes, shape = str(image.axes), image.data.shape
    dtype = converter.choose(image, ("bool", *INTEGERS, *FLOATS))
    nodata = storable_nodata(image, dtype)
    if is_ngff and dtype.kind == "f":  # its viewers know no mark but NaN
        nodata = None
    carried = record.multiscale or ngff.Multiscale()
    names = [
        carried.axes.get(letter, {}).get("name", letter.lower())
        if is_ngff
        else record.dimensions.get(letter, record.dimensions.get(at - len(axes), letter.lower()))
        for at, letter in enumerate(axes)
    ]
    if not is_ngff and len(record.dimensions) == len(axes):  # the user may have given the axes other letters
        names = list(record.dimensions.values())
    chunks = [min(side, _CHUNK if letter in "YXS" else 1) for letter, side in zip(axes, shape, strict=True)]
    options = {"shape": shape, "dtype": dtype, "chunks": chunks if len(shape) > 1 else "auto"}
    options |= cf.options_for(image.description, record.attributes, names, dtype, nodata, record.version)
    store = OrderlyStore(path)
    kept = {"calibration"} if len(set(known.calibration)) < 2 else set()
    if is_ngff:
        group = zarr.create_group(store, zarr_format=record.version)
        options |= {"chunk_key_encoding": {"name": "v2", "separator": "/"}} if record.version == 2 else {}
        array = group.create_array("0", **options)
        converter.store(image, target := _OneAtATime(array, dtype), nodata)
        extremes = min(target.extremes, default=0.0), max(target.extremes, default=0.0)
        group.update_attributes(ngff.attributes_for(image, carried, record.version, extremes))
        return kept | {"channels"} | ({"spacing"} if ngff.holds_spacing(known) else set())
    if record.name:
        letters = dict(zip(names, axes, strict=True))
        coordinates = {name: entry for name, entry in record.coordinates.items() if set(entry.dimensions) <= set(names)}
        attributes = record.group | {_PARTS: [record.name, *coordinates]}
        group = zarr.create_group(store, zarr_format=record.version, attributes=attributes)
        for name, coordinate in coordinates.items():
            _write_coordinate(group, name, coordinate, image, letters)
        array = group.create_array(record.name, **options)
    else:
        array = zarr.create_array(store, zarr_format=record.version, **options)
    converter.store(image, _OneAtATime(array, dtype), nodata)
    return kept | ({"coordinates"} if record.coordinates else set())
