"""The small files that GIS programs keep beside an image: its world file, projection and ``.aux.xml``."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np

from clearbayes.core.description import Description
from clearbayes.core.errors import InputError, unreadable
from clearbayes.core.image import Image
from clearbayes.core.writing import removing, replacing
from clearbayes.files import gdal
from clearbayes.files.limits import leniently

WORLD, PROJECTION, AUXILIARY = "world", "projection", "auxiliary"
_DERIVED = ".ovr", ".msk", ".msk.ovr"  # overviews and masks, which hold the old pixels


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)


def _names(path: Path) -> dict[str, list[Path]]:
    """Where each kind may be, in the order in which GDAL looks. The first is where it is written."""
    ending = path.suffix.lower()
    endings = {WORLD: [f"{ending[:2]}{ending[-1:]}w", f"{ending}w", ".wld"] if ending else [], PROJECTION: [".prj"]}
    found = {kind: [path.with_suffix(end) for end in (*ends, *map(str.upper, ends))] for kind, ends in endings.items()}
    return found | {AUXILIARY: [_beside(path, ".aux.xml")]}


def _present(path: Path) -> dict[str, Path]:
    return {kind: found for kind, names in _names(path).items() if (found := next(filter(os.path.isfile, names), None))}


def band_count(image: Image) -> int:
    """The number of channels, or else of samples."""
    sides = dict(zip(image.axes or "", image.data.shape, strict=False))
    return sides.get("C", sides.get("S", 1))


def attach(path: Path, image: Image) -> Image:
    """The image with the sidecars that lie beside its file."""
    present, contents = _present(path), {}
    if WORLD not in present:  # alone, a projection belongs to a shapefile of the same name
        present.pop(PROJECTION, None)
    for kind, file in present.items():
        with unreadable(file):
            contents[kind] = file.read_bytes()
    if xml := contents.pop(AUXILIARY, b"").strip():
        bare, count = image, band_count(image)
        image = leniently(
            bare,
            present[AUXILIARY].name,
            lambda _: bare.described(gdal.described_by_auxiliary(bare.description, xml, count)),
        )
        contents |= {AUXILIARY: xml} if image.metadata.get("notes") == bare.metadata.get("notes") else {}
    is_placed = WORLD in contents or any(word in contents.get(AUXILIARY, b"") for word in (b"<GeoTransform", b"<GCP"))
    entries = ({"sidecars": contents} if contents else {}) | ({"coordinates": "map"} if is_placed else {})
    return replace(image, metadata={**image.metadata, **entries})


def _refined(world: bytes, zoom: int) -> bytes:
    """The six numbers are a step along a row, a step down a column, and the centre of the first pixel."""
    try:
        terms = np.array(world.decode("utf-8-sig").replace(",", ".").split()[:6], float).reshape(3, 2)
    except ValueError as error:
        raise InputError("the input's world file does not hold six numbers; mend or remove it.") from error
    terms[:2] /= zoom
    terms[2] -= (zoom - 1) / 2 * terms[:2].sum(axis=0)
    return "".join(f"{term!r}\n" for term in terms.ravel().tolist()).encode()


def _other_owner(sidecar: Path, kind: str, path: Path) -> Path | None:
    """Another file that this sidecar describes: ``a.tfw`` serves ``a.tif`` and ``a.tiff``, and ``a.prj`` any ``a``."""
    ours = {path, *(name for names in _names(path).values() for name in names)}
    namesakes = (other for other in sorted(path.parent.iterdir()) if other.stem == path.stem and other not in ours)
    return next((other for other in namesakes if sidecar in _names(other)[kind]), None)


def write(path: Path, image: Image, stored: Description) -> set[str]:
    """Write the input's sidecars for the pixels at `path`, which `stored` describes. Return what they keep."""
    contents = dict(image.metadata.get("sidecars", {}))
    if WORLD in contents and stored.zoom > 1:
        contents[WORLD] = _refined(contents[WORLD], stored.zoom)
    if AUXILIARY in contents:
        contents[AUXILIARY] = gdal.auxiliary_for(stored, contents[AUXILIARY], band_count(image))
    for kind, content in contents.items():
        if os.path.isfile(file := _names(path)[kind][0]):
            if file.read_bytes() == content:
                continue
            if owner := _other_owner(file, kind, path):
                raise InputError(f"cannot write {path}: {file.name} also belongs to {owner.name}; choose another name.")
        with replacing(file) as temporary:
            temporary.write_bytes(content)
    kept = {"coordinates"} if WORLD in contents or b"<GeoTransform" in contents.get(AUXILIARY, b"") else set()
    return kept | ({"calibration", "channels", "nodata"} if AUXILIARY in contents else set())


def retire(path: Path, written: set[str]) -> list[str]:
    """Remove what GIS programs derived from the pixels that are being replaced, and return notes.

    Coordinates may be someone's own work, so they stay unless the kinds that are `written` replace them.
    """
    stale = [file for ending in _DERIVED if os.path.isfile(file := _beside(path, ending))]
    others = {kind: file for kind, file in _present(path).items() if kind not in (*written, PROJECTION)}
    if AUXILIARY in others:
        with suppress(ParseError):
            if (content := gdal.others_work(others[AUXILIARY].read_bytes())) is None:
                stale.append(others.pop(AUXILIARY))
            else:
                with replacing(others[AUXILIARY]) as temporary:
                    temporary.write_bytes(content)
    for file in stale:
        removing(file)
    return [f"{file.name} was there before and may not describe this image" for file in others.values()]
