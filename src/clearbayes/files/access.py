"""`read` and `write` for every format."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.source import Source, as_array, as_image
from clearbayes.core.tiling import Tile, TiledArray
from clearbayes.core.writing import replacing
from clearbayes.files.disk import DiskArray
from clearbayes.files.formats import PICTURE_FORMATS, Format, by_content, by_name, error_map_path
from clearbayes.files.limits import unreadable
from clearbayes.files.samples import Converter

_DEEPER = 257


def read(path: str | PathLike[str], *, in_memory: int = 100_000_000) -> Image:
    """Read an image with its axes and metadata. Values are neither scaled nor turned.

    Parameters
    ----------
    path : path
        PNG, JPEG, TIFF, FITS, NPY, MRC, Zarr, BMP, PGM, PPM, WebP or camera raw.
    in_memory : int
        An image with more samples than this stays on disk if its format allows. Its ``data`` can
        then be sliced, and tasks and `write` stream it.

    Returns
    -------
    Image
    """
    with unreadable(path):
        image = by_content(Path(path)).module.read(Path(path).absolute(), in_memory)
    return _remembering_type(image)


def _remembering_type(image: Image) -> Image:
    metadata = {"dtype": image.data.dtype.newbyteorder("="), **image.metadata}
    return replace(image, metadata=metadata, companions=tuple(map(_remembering_type, image.companions)))


def write(path: str | PathLike[str], image: Any, *, dtype: DTypeLike | None = None) -> tuple[str, ...]:
    """Write an image in the format that its name asks for. The file appears whole or not at all.

    Parameters
    ----------
    path : path
        A file that exists there is replaced.
    image : Estimate, Image or array
        Axes and metadata are kept as far as the format can hold them. An estimate's error map
        becomes a ``STD`` extension in FITS, and otherwise a file beside this one, ``NAME_std``.
    dtype : dtype, optional
        By default PNG, JPEG and RGB TIFF keep the depth that was read, and other formats hold the
        values as they are. Nothing is rescaled: values are rounded, and clipped to the type.

    Returns
    -------
    tuple of str
        Notes on anything that was lost, such as how many values were clipped.
    """
    path, converter = Path(path), Converter(dtype)
    kind = by_name(path)
    if not hasattr(kind.module, "write"):
        raise InputError(f"cannot write {path}: camera raw files are only read; write a .tif.")
    checked = _checked(image)
    deepened = (
        checked.description.role == "stack"
        and checked.description.dtype == "uint8"
        and kind.name == "tiff"
        and dtype is None
    )
    if deepened:
        checked, converter = _deepened(checked), Converter("uint16")
    if checked.companions and kind.name not in ("tiff", "fits"):
        raise InputError(
            f"cannot write {path}: it holds one image, not {len(checked.companions) + 1}; write FITS or TIFF."
        )
    with replacing(path, folder=kind.name == "zarr") as temporary:
        checked = _in_one_pass(checked, temporary.with_name(f"{path.name}.std"))
        if "raw" in checked.metadata and kind.name in ("tiff", *PICTURE_FORMATS):
            picture = Format("raw", ()).module.develop(checked, 16 if kind.name in ("tiff", "png") else 8)
        else:
            picture = checked
        kind.module.write(temporary, picture, converter)
        if "std" in checked.metadata and kind.name != "fits":
            write(error_map_path(path), _error_map(checked))
    return (f"written as 16 bits, values times {_DEEPER}",) * bool(deepened) + converter.notes()


def _in_one_pass(image: Image, spare: Path) -> Image:
    """A streamed result whose error map goes to the file `spare` as it is computed, to be read from there."""
    data, std = image.data, image.metadata.get("std")
    if (
        isinstance(data, TiledArray)
        and isinstance(std, TiledArray)
        and (record := data.record)
        and record is std.record
    ):
        spare.touch()
        kept = DiskArray(spare, 0, std.shape, std.dtype).reserved()

        def process(tile: Tile, *blocks: Any) -> Any:
            fields = record(tile, *blocks)
            kept[tile.core] = fields["std"]
            return fields["image"]

        image = replace(image, data=replace(data, process=process), metadata={**image.metadata, "std": kept})
    others = (_in_one_pass(own, spare.with_name(f"{spare.name}.{at}")) for at, own in enumerate(image.companions))
    return replace(image, companions=tuple(others))


def _deepened(image: Image) -> Image:
    """A stack of 8-bit frames on the 16-bit scale, where viewers show it as bright as the frames."""
    scaled = {key: image.metadata[key] * _DEEPER for key in ("std", "nodata") if key in image.metadata}
    return replace(image, data=image.data * _DEEPER, metadata={**image.metadata, **scaled})


def _error_map(image: Image) -> Image:
    metadata = {
        key: value
        for key, value in image.metadata.items()
        if key not in ("std", "dtype", "icc", "deepen", "raw", "maxval")
    }
    return Image(image.metadata["std"], image.axes, metadata, tuple(map(_error_map, image.companions)))


def _checked(given: Any) -> Image:
    """An `Image` whose axes, and whose companions' axes, are named."""
    image = as_image(given)
    if not isinstance(image.data, TiledArray):  # which would be computed whole
        data = as_array(image.data)
        image = Source.of(
            replace(image, data=data), image.axes or ("ABDEFGHTZYX"[-data.ndim :] if data.ndim > 3 else None)
        ).image
    return replace(image, companions=tuple(map(_checked, image.companions)))
