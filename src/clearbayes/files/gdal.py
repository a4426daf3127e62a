"""GDAL's two ways to describe bands in XML: a TIFF tag, and an ``.aux.xml`` file."""

import html
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from clearbayes.core.description import Calibration, Description
from clearbayes.core.text import xml_safe

_OURS = "Metadata[@domain='clearbayes']"
_ELEMENTS = {"scale": "Scale", "offset": "Offset", "unittype": "UnitType", "description": "Description"}
"""The name in an ``.aux.xml`` file of each role in the tag."""


def _described(known: Description, bands: Mapping[int, Mapping[str, str]], count: int) -> Description:
    """With what the roles of each band say. Whatever they leave out stays."""
    roles = [bands.get(band, {}) for band in range(count)]
    if any(band.keys() & {"scale", "offset", "unittype"} for band in roles):
        before = known.calibration * (count // len(known.calibration)) if known.calibration else [Calibration()] * count
        found = tuple(
            Calibration(
                float(band.get("scale", old.scale)),
                float(band.get("offset", old.offset)),
                band.get("unittype", old.unit),
            )
            for band, old in zip(roles, before, strict=True)
        )
        known = replace(known, calibration=found if len(set(found)) > 1 else found[:1])
    names = tuple(band.get("description", "") for band in roles)
    return replace(known, channels=names) if any(names) else known


def _roles(known: Description, count: int) -> Iterator[tuple[int, str, str]]:
    """Each band's number from 0, a role, and its text."""
    for band in range(count):
        calibration = known.calibration[band % len(known.calibration)] if known.calibration else Calibration()
        is_scaled = (calibration.scale, calibration.offset) != (1, 0)
        texts = (
            {"scale": repr(float(calibration.scale)), "offset": repr(float(calibration.offset))} if is_scaled else {}
        )
        texts |= {"unittype": calibration.unit, "description": known.channels[band] if known.channels else ""}
        yield from ((band, role, xml_safe(text)) for role, text in texts.items() if text)


def _is_statistic(element: Element) -> bool:
    return element.tag == "Histograms" or element.get("name", element.get("key", "")).startswith("STATISTICS_")


def _prune(parent: Element) -> None:
    """Remove statistics, which describe other pixels, and whatever held nothing else."""
    for child in list(parent):
        had_children = len(child) > 0
        _prune(child)
        if _is_statistic(child) or (had_children and not len(child)):
            parent.remove(child)


def _text(root: Element) -> bytes:
    return ElementTree.tostring(root, "unicode").encode()


def described_by_tag(known: Description, xml: str, count: int) -> Description:
    """With the calibration and names of `count` bands from the ``GDAL_METADATA`` tag."""
    bands: dict[int, dict[str, str]] = {}
    for item in ElementTree.fromstring(xml).iterfind("Item[@role][@sample]"):
        # GDAL escapes a text once more than XML needs.
        text = html.unescape(item.text or "")
        bands.setdefault(int(item.attrib["sample"]), {})[item.attrib["role"].lower()] = text
    return _described(known, bands, count)


def tag_for(known: Description, xml: str | None, count: int) -> bytes | None:
    """The ``GDAL_METADATA`` tag for these pixels, with the other items of the input's."""
    root = Element("GDALMetadata")
    with suppress(ElementTree.ParseError):  # reading has said so
        root = ElementTree.fromstring(xml or "")
    root[:] = [item for item in root if item.get("role", "").lower() not in _ELEMENTS]
    _prune(root)
    for band, role, text in _roles(known, count):
        SubElement(root, "Item", name=role.upper(), sample=str(band), role=role).text = html.escape(text, quote=False)
    return _text(root) if len(root) else None


def described_by_auxiliary(known: Description, xml: bytes, count: int) -> Description:
    """With what an ``.aux.xml`` file says, which overrides the image's own tags."""
    root = ElementTree.fromstring(xml)
    bands = {
        int(band.attrib["band"]) - 1: {role: text for role, name in _ELEMENTS.items() if (text := band.findtext(name))}
        for band in root.iterfind("PAMRasterBand[@band]")
    }
    nodata = root.findtext("PAMRasterBand/NoDataValue")
    return _described(replace(known, nodata=float(nodata)) if nodata else known, bands, count)


def auxiliary_for(known: Description, xml: bytes, count: int) -> bytes:
    """The input's ``.aux.xml`` file, for these pixels."""
    root = ElementTree.fromstring(xml)
    _prune(root)
    bands = {int(band.attrib["band"]) - 1: band for band in root.iterfind("PAMRasterBand[@band]")}
    for band in bands.values():
        band[:] = [child for child in band if child.tag not in (*_ELEMENTS.values(), "NoDataValue")]
    entries = [(band, _ELEMENTS[role], text) for band, role, text in _roles(known, count)]
    entries += [(band, "NoDataValue", f"{known.nodata:.17g}") for band in range(count) if known.nodata is not None]
    for number, name, text in entries:
        if number not in bands:
            bands[number] = SubElement(root, "PAMRasterBand", band=str(number + 1))
        SubElement(bands[number], name).text = text
    # These coordinates name the corners of pixels, so the first corner stays where it is.
    for transform in root.iterfind("GeoTransform"):
        numbers = np.array((transform.text or "").split(","), float) / np.tile([1, known.zoom, known.zoom], 2)
        transform.text = ", ".join(map(repr, numbers.tolist()))
    for point in root.iterfind("GCPList/GCP"):
        point.attrib |= {name: repr(float(point.attrib[name]) * known.zoom) for name in ("Pixel", "Line")}
    if root.find(_OURS) is None:
        SubElement(SubElement(root, "Metadata", domain="clearbayes"), "MDI", key="WRITTEN_WITH_IMAGE").text = "YES"
    return _text(root)


def others_work(xml: bytes) -> bytes | None:
    """An ``.aux.xml`` file without its statistics; None if that leaves nothing, or if a result brought it."""
    _prune(root := ElementTree.fromstring(xml))
    return _text(root) if len(root) and root.find(_OURS) is None else None
