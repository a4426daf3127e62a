"""Zarr arrays, with xarray's conventions, and OME-Zarr images with their axes and scales."""

import copy
import math
import struct
import threading
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import Index
from clearbayes.files.geometry import refine_transformations
from clearbayes.files.samples import FLOATS, INTEGERS, Converter, storable_nodata

_CHUNK = 256
_KINDS = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_WORDS = {"TIME": "T", "BAND": "C", "CHANNEL": "C", "LAT": "Y", "LATITUDE": "Y", "LON": "X", "LONGITUDE": "X"}
_NAMES, _FILL = "_ARRAY_DIMENSIONS", "_FillValue"


def _multiscale(attributes: dict[str, Any]) -> dict[str, Any] | None:
    """The first image's description: under "ome" since version 0.5, and at the top before."""
    return next(iter(attributes.get("ome", attributes).get("multiscales", ())), None)


def _letters(names: list[Any]) -> str | None:
    letters = "".join(_WORDS.get(word := str(name).upper(), word) for name in names)
    return letters if len(set(letters)) == len(letters) == len(names) and letters.isalpha() else None


def _nodata(array: Any) -> float | None:
    """xarray's mark: the store's fill value in version 2; in version 3 an attribute, with floats in Base64."""
    # A fill value of 0 is only Zarr's default, and zero photons are data.
    mark = (array.fill_value or None) if _NAMES in array.attrs else array.attrs.get(_FILL)
    mark = struct.unpack("<d", b64decode(mark))[0] if isinstance(mark, str) else mark
    return None if mark is None else float(mark)


def read(path: Path, in_memory: int) -> Image:
    """Read an array, or the finest level of an OME-Zarr image."""
    node = zarr.open(path, mode="r")
    attributes: dict[str, Any] = dict(node.attrs)
    if isinstance(node, zarr.Array):
        array, nodata = node, _nodata(node)
        names = list(getattr(node.metadata, "dimension_names", None) or attributes.get(_NAMES, ()))
    elif multiscale := _multiscale(attributes):
        array, nodata = zarr.open_array(path / multiscale["datasets"][0]["path"], mode="r"), None
        names = [axis["name"] if isinstance(axis, dict) else axis for axis in multiscale.get("axes", "tczyx")]
    else:
        raise InputError(
            f"it is a group ({', '.join(sorted(node)[:8])}), not one image; name an array or an image inside it."
        )
    kept = {"attributes": attributes, "version": node.metadata.zarr_format, "names": names}
    metadata = {"zarr": kept} | ({} if nodata is None else {"nodata": nodata})
    return Image(array if math.prod(array.shape) > in_memory else array[...], _letters(names), metadata)


def _described(axes: str) -> dict[str, Any]:
    """OME-Zarr attributes for an image that came from another format, if its axes allow."""
    if not axes.endswith("YX") or axes != "".join(letter for letter in _KINDS if letter in axes):
        return {}
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1.0] * len(axes)}]}
    named = [{"name": letter.lower(), "type": _KINDS[letter]} for letter in axes]
    return {"ome": {"version": "0.5", "multiscales": [{"axes": named, "datasets": [level]}]}}


def _surviving(names: list[Any], axes: str) -> list[int]:
    """Which of the axes that were read are still there. A stack has lost that of its frames."""
    letters = _letters(names) or ""
    if set(axes) <= set(letters):
        return [letters.index(letter) for letter in axes]
    return list(range(len(names)))[-len(axes) :]


def _update_multiscale(multiscale: dict[str, Any], surviving: list[int], axes: str, zoom: int) -> None:
    """Describe one level, at the path "0", with these axes and a grid `zoom` times finer."""
    level = multiscale["datasets"][0] | {"path": "0"}
    multiscale["datasets"] = [level]
    known = multiscale.get("axes", "tczyx")
    multiscale["axes"] = [known[axis] for axis in surviving]
    for step in (*level.get("coordinateTransformations", ()), *multiscale.get("coordinateTransformations", ())):
        step[step["type"]] = [step[step["type"]][axis] for axis in surviving]
    if zoom > 1 and "coordinateTransformations" in level:
        level["coordinateTransformations"] = refine_transformations(level["coordinateTransformations"], axes, zoom)


@dataclass
class _OneAtATime:
    """Tiles share chunks, and Zarr loses one of two writes to the same chunk."""

    array: Any
    dtype: np.dtype
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __setitem__(self, index: Index, values: Any) -> None:
        with self.lock:
            self.array[index] = values


def write(path: Path, image: Image, converter: Converter) -> None:
    """Write the kind of store that was read. Of a pyramid, only the finest level is written."""
    axes, shape = str(image.axes), image.data.shape
    described = _described(axes) if path.name.lower().endswith(".ome.zarr") else {}
    kept = image.metadata.get("zarr") or {"attributes": described, "version": 3, "names": []}
    attributes, version, names = copy.deepcopy(kept["attributes"]), kept["version"], kept["names"] or list(axes.lower())
    surviving = _surviving(names, axes)
    names = [names[axis] for axis in surviving]
    dtype = converter.choose(image, ("bool", *INTEGERS, *FLOATS))
    chunks = [min(side, _CHUNK if letter in "YXS" else 1) for letter, side in zip(axes, shape, strict=True)]
    options = {"shape": shape, "dtype": dtype, "chunks": chunks if len(shape) > 1 else "auto"}
    options |= {"dimension_names": names} if version == 3 else {}
    nodata = None
    if multiscale := _multiscale(attributes):
        attributes.get("ome", attributes)["multiscales"] = [multiscale]
        _update_multiscale(multiscale, surviving, axes, image.metadata.get("zoom", 1))
        options |= {"chunk_key_encoding": {"name": "v2", "separator": "/"}} if version == 2 else {}
        array = zarr.create_group(path, zarr_format=version, attributes=attributes).create_array("0", **options)
    else:
        nodata = storable_nodata(image, dtype)
        if _NAMES in attributes:
            attributes[_NAMES], options["fill_value"] = names, nodata if nodata is None else dtype.type(nodata)
        elif nodata is not None:
            attributes[_FILL] = b64encode(struct.pack("<d", nodata)).decode() if dtype.kind == "f" else int(nodata)
        array = zarr.create_array(path, zarr_format=version, attributes=attributes, **options)
    converter.store(image.data, _OneAtATime(array, array.dtype), nodata)
