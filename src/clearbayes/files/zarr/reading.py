"""Reading an array or an image from anywhere in a Zarr store."""

from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr
from numpy.typing import NDArray

from clearbayes.core.description import Description
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.labelled import letters_for
from clearbayes.core.layout import Index
from clearbayes.files.disk import LazyArray
from clearbayes.files.formats import is_zarr
from clearbayes.files.limits import leniently
from clearbayes.files.zarr import cf, ngff

_LISTED = 6


@dataclass(frozen=True)
class Coordinate:
    """An array of a dataset that says where a variable's values lie."""

    values: NDArray[Any]
    dimensions: list[Any]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Record:
    """What only Zarr can hold of the store that was read.

    `dimensions` has each axis's name by its letter or, where there are no letters, by its place from the end.
    A variable of a dataset has its `name`, its `coordinates` and the dataset's attributes in `group`.
    """

    version: Literal[2, 3] = 3
    attributes: dict[str, Any] = field(default_factory=dict)
    dimensions: dict[Any, Any] = field(default_factory=dict)
    multiscale: ngff.Multiscale | None = None
    name: str = ""
    coordinates: dict[str, Coordinate] = field(default_factory=dict)
    group: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Chunks(LazyArray):
    array: Any
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype

    def region(self, index: Index) -> NDArray[Any]:
        return self.array[index].view(self.dtype)


def _images_in(group: Any) -> Any:
    """The paths of the images and the arrays of two or more axes below a group."""
    for name, member in sorted(group.members()):
        if isinstance(member, zarr.Group) and not ngff.levels_in(dict(member.attrs)):
            yield from (f"{name}/{inner}" for inner in _images_in(member))
        elif isinstance(member, zarr.Group) or member.ndim > 1:
            yield name


def _located(path: Path) -> Path:
    """The array that a path stands for: itself, an image's finest level, or a group's only image."""
    if isinstance(node := zarr.open(path, mode="r"), zarr.Array):
        return path
    if levels := ngff.levels_in(dict(node.attrs)):
        return path / levels[0]
    if len(names := list(islice(_images_in(node), _LISTED + 1))) == 1:
        return _located(path / names[0])
    listed = ", ".join(f"{path.name}/{name}" for name in names[:_LISTED]) + ", ..." * (len(names) > _LISTED)
    raise InputError(
        f"it is a group, not one image; name one of {listed}." if names else "it is a group without images."
    )


def _coordinates(group: Any, array: Any) -> dict[str, Coordinate]:
    named = f"{array.attrs.get('coordinates', '')} {array.attrs.get('grid_mapping', '')}".split()
    members = {name: group.get(name) for name in (*filter(None, cf.names_of(array)), *named)}
    return {
        name: Coordinate(np.asarray(member[...]), cf.names_of(member), dict(member.attrs))
        for name, member in members.items()
        if isinstance(member, zarr.Array) and member.path != array.path
    }


def read(path: Path, in_memory: int) -> Image:
    """Read an array, or the finest level of an OME-Zarr image, with what the groups above it say."""
    array = zarr.open_array(path := _located(path), mode="r")
    if array.dtype.kind not in "biufc":
        raise InputError(f"it holds {array.dtype}, not numbers.")
    names, known = cf.names_of(array), Description()
    axes, fields = letters_for(names), dict[str, Any]()
    for depth, parent in enumerate(path.parents[:2]):  # some programs put each level in a group of its own
        if not is_zarr(parent):
            break
        group = zarr.open_group(parent, mode="r")
        if (inner := path.relative_to(parent).as_posix()) in (levels := ngff.levels_in(dict(group.attrs))):
            axes, known, multiscale = ngff.described(known, dict(group.attrs), levels.index(inner))
            fields = {"multiscale": multiscale}
            break
        if not depth and any(names):
            fields = {"name": path.name, "coordinates": _coordinates(group, array), "group": dict(group.attrs)}
    dimensions = dict(zip(axes or range(-len(names), 0), names, strict=False))
    record = Record(array.metadata.zarr_format, dict(array.attrs), dimensions, **fields)
    metadata = {"zarr": record} | ({"coordinates": "dataset"} if record.coordinates else {})
    image = Image(_Chunks(array, path, array.shape, cf.sample_type(array)).loaded_up_to(in_memory), axes, metadata)
    image = image.described(known.fitted(axes, array.shape) if axes else known)
    image = leniently(image, "the scale or offset", partial(cf.with_calibration, array=array))
    return leniently(
        image, "the mark for missing values", partial(cf.with_nodata, array=array, in_dataset=not record.multiscale)
    )
