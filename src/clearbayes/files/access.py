"""`read` and `write` for every format."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clearbayes.core.description import TOP_DOWN, Calibration
from clearbayes.core.errors import InputError, unreadable
from clearbayes.core.image import Image
from clearbayes.core.source import Source, as_array, as_image
from clearbayes.core.tiling import TiledArray
from clearbayes.core.writing import check_replaceable, removing, replacing, together
from clearbayes.files import sidecars
from clearbayes.files.error_maps import error_map, in_one_pass
from clearbayes.files.formats import (
    DNG,
    PICTURE_FORMATS,
    RAW,
    TIFF,
    ZARR,
    Format,
    by_content,
    by_name,
    error_map_path,
    stem_of,
    suffix_of,
)
from clearbayes.files.samples import Converter

WATCHED: dict[str, tuple[str, Callable[[Image], Any]]] = {
    "spacing": ("pixel size", lambda image: image.description.spacing),
    "optics": ("optics", lambda image: image.description.optics),
    "channels": ("channel names", lambda image: image.description.channels),
    "calibration": ("value calibration", lambda image: set(image.description.calibration) - {Calibration()}),
    "curve": ("value calibration", lambda image: image.metadata.get("curve")),
    "coordinates": ("coordinates", lambda image: image.metadata.get("coordinates")),
    "mosaic": ("mosaic pattern", lambda image: image.description.mosaic != (1, 1)),
    "orientation": ("orientation", lambda image: image.description.orientation not in (None, TOP_DOWN)),
    "inverted": ("that 0 is white", lambda image: image.description.inverted),
}
"""What changes the meaning of pixels, so that a note must say if a format drops it: its wording and its test."""
_RASTERS = TIFF.name, *PICTURE_FORMATS  # those that GIS programs open


def read(path: str | PathLike[str], *, in_memory: int = 100_000_000) -> Image:
    """Read an image with its axes and description. The pixels are neither rescaled nor rotated.

    Parameters
    ----------
    path : path
        PNG, JPEG, TIFF, FITS, NPY, MRC, BMP, PGM, PPM, WebP, HEIC, camera raw, CZI, ND2, LIF,
        or an array or image in a Zarr store.
    in_memory : int
        An image with more samples than this stays on disk if its format allows. Its ``data`` can
        then be sliced, and tasks and `write` stream it, for as long as the file is unchanged.

    Returns
    -------
    Image
    """
    with unreadable(path):
        kind = by_content(file := Path(path).absolute())
        image = _remembering_type(kind.module.read(file, in_memory))
        return sidecars.attach(file, image) if kind.name in _RASTERS else image


def _remembering_type(image: Image) -> Image:
    described = image.described(dtype=image.data.dtype.newbyteorder("="))
    return replace(described, companions=tuple(map(_remembering_type, image.companions)))


def role_of(path: Path) -> str:
    """What a file says it is, as `Description.role`. Formats that cannot say are not decoded."""
    with suppress(InputError):
        if not ((kind := by_name(path)).result_suffix or kind.name in PICTURE_FORMATS):
            return read(path, in_memory=0).description.role
    return ""


def check_target(path: Path) -> Format:
    """The format that `path` asks for, if an image may be written there without destroying anything else."""
    if (kind := by_name(path)).result_suffix and kind is not DNG:
        remedy = kind.result_suffix + " or a .dng" * (kind is RAW)
        raise InputError(f"cannot write {path}: that format is only read; write a {remedy}.")
    check_replaceable(path, folder=kind is ZARR)
    if kind is ZARR and path.exists():
        kind.module.check_replaceable(path)
    return kind


def _owner_of(error_map: Path) -> Path | None:
    """The result beside which a file was written as the error map; None if it is no error map."""
    with suppress(InputError):
        if (found := read(error_map, in_memory=0)).description.role == "error map":
            suffix = found.metadata.get("result_suffix", suffix_of(error_map))
            return error_map.with_name(stem_of(error_map).removesuffix("_std") + suffix)
    return None


def earlier_error_map(path: Path) -> Path | None:
    """The error map of the result that is at `path` now, if it has one."""
    return beside if os.path.exists(path) and _owner_of(beside := error_map_path(path)) == path else None


def write(path: str | PathLike[str], image: Any, *, dtype: DTypeLike | None = None) -> tuple[str, ...]:
    """Write an image in the format that its name asks for. If that fails, no partial file is left.

    Parameters
    ----------
    path : path
        An image that exists there is replaced, and its old error map is removed.
    image : Estimate, Image or array
        Axes, description and headers are kept as far as the format can hold them. An estimate's
        error map becomes a ``STD`` extension in FITS, and otherwise a file beside this one, ``NAME_std``.
    dtype : dtype, optional
        By default PNG, JPEG and RGB TIFF keep the depth that was read, and other formats hold the
        values as they are. Values are rounded and clipped to a given type, not rescaled.

    Returns
    -------
    tuple of str
        Notes on anything that was changed or lost, such as how many values were clipped.
    """
    path = Path(path)
    kind, checked = check_target(path), _checked(image)
    if checked.companions and kind.name not in ("tiff", "fits"):
        raise InputError(
            f"cannot write {path}: it holds one image, not {len(checked.companions) + 1}; write FITS or TIFF."
        )
    extends = kind.module.adds_error_map if kind.name == "fits" else None
    with together(), replacing(path, folder=kind is ZARR, extends=extends) as temporary:
        checked, converter = in_one_pass(checked, temporary.parents[1] / "std"), Converter(dtype)
        if "raw" in checked.metadata and kind.name in _RASTERS:
            is_deep = kind.name in ("tiff", "png") if dtype is None else dtype not in ("uint8", np.uint8)
            picture = RAW.module.develop(checked, 16 if is_deep else 8)
        else:
            picture = checked
        notes = _write_one(path, temporary, kind, picture, converter)
        if "std" in checked.metadata and kind.name != "fits":
            if (owner := _owner_of(beside := error_map_path(path))) and owner != path and os.path.exists(owner):
                raise InputError(
                    f"cannot write {path}: {beside.name} is the error map of {owner.name}; choose another name."
                )
            with replacing(beside, folder=check_target(beside) is ZARR) as temporary:
                # The map follows any scaling of the values. That of a raw file stays in the sensor's units.
                errors = error_map(converter.stored if picture is checked and converter.stored else checked)
                errors = replace(errors, metadata={**errors.metadata, "result_suffix": suffix_of(path)})
                _write_one(beside, temporary, by_name(beside), errors, Converter())
        elif stale := earlier_error_map(path):
            check_target(stale)
            removing(stale)
            notes.append(f"removed {stale.name}, the error map of the image that was replaced")
        elif os.path.exists(beside := error_map_path(path)):
            notes.append(f"{beside.name} is not this image's error map")
    return tuple(notes)


def _write_one(path: Path, temporary: Path, kind: Format, image: Image, converter: Converter) -> list[str]:
    """Write an image for `path` to `temporary`, stage its sidecars, and return notes."""
    kept, notes = kind.module.write(temporary, image, converter), []
    if kind.name in _RASTERS:
        kept |= sidecars.write(path, image, (converter.stored or image).description)
        notes = sidecars.retire(path, set(image.metadata.get("sidecars", ()))) if path.exists() else []
    lost = dict.fromkeys(words for name, (words, is_stated) in WATCHED.items() if name not in kept and is_stated(image))
    return [*converter.notes(), *([f"this format does not keep: {', '.join(lost)}"] if lost else []), *notes]


def _checked(given: Any) -> Image:
    """An `Image` whose axes are named and whose description fits them, as do its companions'."""
    image = as_image(given)
    if not isinstance(image.data, TiledArray):  # which would be computed whole
        data = as_array(image.data)
        image = Source.of(
            replace(image, data=data), image.axes or ("ABDEFGHTZYX"[-data.ndim :] if data.ndim > 3 else None)
        ).image
    image = image.described(image.description.fitted(str(image.axes), image.data.shape))
    return replace(image, companions=tuple(map(_checked, image.companions)))
