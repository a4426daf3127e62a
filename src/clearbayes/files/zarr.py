"""Zarr arrays, and OME-Zarr images with their axes and scales."""

import copy
import math
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import Index
from clearbayes.files.geometry import refine_transformations
from clearbayes.files.samples import FLOATS, INTEGERS, Converter

_CHUNK = 256
_KINDS = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


def _multiscale(attributes: dict[str, Any]) -> dict[str, Any] | None:
    """The first image's description: under "ome" since version 0.5, and at the top before."""
    return next(iter(attributes.get("ome", attributes).get("multiscales", ())), None)


def _letters(names: Any) -> str | None:
    letters = "".join(str(name["name"] if isinstance(name, dict) else name).upper() for name in names or ())
    return letters if letters and len(set(letters)) == len(letters) == len(names) and letters.isalpha() else None


def read(path: Path, in_memory: int) -> Image:
    """Read an array, or the finest level of an OME-Zarr image."""
    node = zarr.open(path, mode="r")
    attributes: dict[str, Any] = dict(node.attrs)
    if isinstance(node, zarr.Array):
        array, names = node, getattr(node.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    elif multiscale := _multiscale(attributes):
        array, names = (
            zarr.open_array(path / multiscale["datasets"][0]["path"], mode="r"),
            multiscale.get("axes", "TCZYX"),
        )
    else:
        raise InputError(
            f"it is a group ({', '.join(sorted(node)[:8])}), not one image; name an array or an image inside it."
        )
    kept = {"attributes": attributes, "version": node.metadata.zarr_format, "group": array is not node}
    return Image(array if math.prod(array.shape) > in_memory else array[...], _letters(names), {"zarr": kept})


def _described(axes: str) -> dict[str, Any]:
    """OME-Zarr attributes for an image that came from another format, if its axes allow."""
    if not axes.endswith("YX") or axes != "".join(letter for letter in _KINDS if letter in axes):
        return {}
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1.0] * len(axes)}]}
    named = [{"name": letter.lower(), "type": _KINDS[letter]} for letter in axes]
    return {"ome": {"version": "0.5", "multiscales": [{"axes": named, "datasets": [level]}]}}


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
    kept = image.metadata.get("zarr") or {"attributes": described, "version": 3, "group": bool(described)}
    attributes, version = copy.deepcopy(kept["attributes"]), kept["version"]
    chunks = [min(side, _CHUNK if letter in "YXS" else 1) for letter, side in zip(axes, shape, strict=True)]
    options = {
        "shape": shape,
        "dtype": converter.choose(image, ("bool", *INTEGERS, *FLOATS)),
        "chunks": chunks if len(shape) > 1 else "auto",
    }
    options |= {"dimension_names": list(axes.lower())} if version == 3 else {}
    if kept["group"] and (multiscale := _multiscale(attributes)):
        del attributes.get("ome", attributes)["multiscales"][1:], multiscale["datasets"][1:]
        level = multiscale["datasets"][0]
        level["path"] = "0"
        if (zoom := image.metadata.get("zoom", 1)) > 1 and "coordinateTransformations" in level:
            level["coordinateTransformations"] = refine_transformations(level["coordinateTransformations"], axes, zoom)
        options |= {"chunk_key_encoding": {"name": "v2", "separator": "/"}} if version == 2 else {}
        array = zarr.create_group(path, zarr_format=version, attributes=attributes).create_array("0", **options)
    else:
        array = zarr.create_array(path, zarr_format=version, attributes=attributes, **options)
    converter.store(image.data, _OneAtATime(array, array.dtype))
