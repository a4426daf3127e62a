"""OME-XML: what it says of each series, and a document for the pixels that are written under it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from clearbayes.core.description import Description, Optics, Spacing, spacings
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.text import xml_safe

TYPES = "uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"
_TYPE_NAMES = {"float32": "float", "float64": "double"}
_IMMERSIONS = {"Air": 1.0, "Water": 1.333, "WaterDipping": 1.333, "Glycerol": 1.47, "Oil": 1.518}
_MODES = {
    "widefield": "WideField",
    "confocal": "LaserScanningConfocalMicroscopy",
    "two-photon": "MultiPhotonMicroscopy",
    "light-sheet": "SPIM",
}
_STEPS = {letter: (f"PhysicalSize{letter}", "length", "µm") for letter in "XYZ"} | {"T": ("TimeIncrement", "time", "s")}
"""Each axis's attribute, and the kind and default of its unit."""


def _pixels_in(root: Element) -> list[Element]:
    return [pixels for pixels in root.iterfind(".//{*}Pixels") if pixels.find("{*}MetadataOnly") is None]


def series_in(document: str | None) -> list[tuple[Element, Element]]:
    """The root and ``Pixels`` element of each series; none if the document is damaged, which harms no pixel."""
    try:
        root = ElementTree.fromstring(document or "")
    except ElementTree.ParseError:
        return []
    return [(root, pixels) for pixels in _pixels_in(root)]


def _owner(root: Element, pixels: Element) -> Element:
    return next(image for image in root.iterfind("{*}Image") if pixels in image)


def _micrometres(channel: Element, name: str) -> float | None:
    length = spacings({name: (channel.get(name), channel.get(f"{name}Unit", "nm"))}).get(name)
    return length.to("µm") if length and length.kind == "length" else None


def _optics(root: Element, pixels: Element) -> tuple[Optics, ...]:
    settings = next((child.attrib for child in _owner(root, pixels).iterfind("{*}ObjectiveSettings")), {})
    objectives = {child.get("ID"): child.attrib for child in root.iterfind(".//{*}Objective")}
    objective = objectives.get(settings.get("ID"), next(iter(objectives.values())) if len(objectives) == 1 else {})
    return tuple(
        Optics.stated(
            mode=channel.get("AcquisitionMode", ""),
            na=objective.get("LensNA"),
            immersion=settings.get("RefractiveIndex", _IMMERSIONS.get(objective.get("Immersion", ""))),
            emission=_micrometres(channel, "EmissionWavelength"),
            excitation=_micrometres(channel, "ExcitationWavelength"),
        )
        for channel in pixels.iterfind("{*}Channel")
    )


def described(known: Description, root: Element, pixels: Element) -> Description:
    """With the voxel size, channel names, optics, bit depth and exposure of one series."""
    steps = {letter: (pixels.get(name), pixels.get(f"{name}Unit", unit)) for letter, (name, _, unit) in _STEPS.items()}
    names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
    times = {(plane.get("ExposureTime"), plane.get("ExposureTimeUnit", "s")) for plane in pixels.iterfind("{*}Plane")}
    exposure = spacings({"T": times.pop()}).get("T") if len(times) == 1 else None
    return replace(
        known,
        spacing={**known.spacing, **spacings(steps)},
        channels=names if any(names) else known.channels,
        optics=_optics(root, pixels),
        bits=int(pixels.get("SignificantBits") or 0) or known.bits,
        exposure=exposure.to("s") if exposure and exposure.kind == "time" else known.exposure,
    )


def holds(letter: str, step: Spacing) -> bool:
    """Whether the model has a place for this spacing."""
    return letter in _STEPS and step.kind == _STEPS[letter][1]


def _sides(image: Image) -> dict[str, int]:
    return dict(zip(str(image.axes), image.data.shape, strict=True))


def _pages(image: Image) -> int:
    return math.prod(side for letter, side in _sides(image).items() if letter not in "YXS")


def _skeleton(images: Sequence[Image], dtypes: Sequence[np.dtype]) -> Element:
    document = tifffile.OmeXml(Creator="clearbayes")
    for image, dtype in zip(images, dtypes, strict=True):
        sides, axes = _sides(image), str(image.axes)
        samples = (1, sides.get("S", 1)) if axes.endswith("S") else (sides.get("S", 1), 1)
        try:
            stored = _pages(image), samples[0], 1, sides["Y"], sides["X"], samples[1]
            document.addimage(
                dtype,
                image.data.shape,
                stored,
                axes=axes,
                **({"Name": xml_safe(name)} if (name := image.metadata.get("name")) else {}),
            )
        except (KeyError, ValueError, tifffile.OmeXmlError) as error:
            raise InputError(f"OME-TIFF cannot hold the axes {axes}; write a plain .tif.") from error
    return ElementTree.fromstring(document.tostring())


def _fits(pixels: Element, image: Image) -> bool:
    """Whether the element can describe the image: its channels agree, and so does any axis beyond the five."""
    sides = _sides(image)
    if set(sides) <= set("TZCYXS"):
        return int(pixels.get("SizeC", 0)) == sides.get("C", 1) * sides.get("S", 1)
    return math.prod(int(pixels.get(f"Size{letter}", 0)) for letter in "TZC") == _pages(image) * sides.get("S", 1)


def _remove(parent: Element, *names: str) -> None:
    parent[:] = [child for child in parent if child.tag.rpartition("}")[2] not in names]


def _update(pixels: Element, image: Image, dtype: np.dtype, place: Element) -> None:
    known, sides = image.description, _sides(image)
    for letter, (name, _, _) in _STEPS.items():
        if pixels.get(f"Size{letter}") != "1":  # no task changes an axis that the input lacked
            pixels.attrib = {key: value for key, value in pixels.attrib.items() if key not in (name, f"{name}Unit")}
    wanted = {"SizeY": str(sides["Y"]), "SizeX": str(sides["X"])}
    if set(sides) <= set("TZCYXS"):
        counts = {f"Size{letter}": str(sides.get(letter, 1)) for letter in "TZ"}
        if any(pixels.get(name) != count for name, count in counts.items()):  # a stack has lost the axis of its frames
            _remove(pixels, "Plane")
        # The input's pages may have been in another order, as Micro-Manager's often are.
        order = "".join(letter for letter in reversed(sides) if letter in "TZC")
        if order != "".join(letter for letter in pixels.get("DimensionOrder", "") if letter in order):
            wanted["DimensionOrder"] = "XY" + order + "".join(letter for letter in "CZT" if letter not in order)
        wanted |= counts
    pixels.attrib |= wanted | {"Type": _TYPE_NAMES.get(dtype.name, dtype.name), "BigEndian": "false"}
    pixels.attrib.pop("SignificantBits", None)
    if known.bits and dtype.kind != "f" and known.bits <= 8 * dtype.itemsize:
        pixels.set("SignificantBits", str(known.bits))
    for letter, step in known.spacing.items():
        if holds(letter, step):
            pixels.attrib |= {_STEPS[letter][0]: repr(step.size), f"{_STEPS[letter][0]}Unit": step.unit}
    channels = pixels.findall("{*}Channel")
    for channel, name in zip(channels, known.channels if len(known.channels) == len(channels) else (), strict=False):
        channel.attrib |= {"Name": xml_safe(name)} if name else {}
    _remove(pixels, "TiffData", "BinData")
    pixels.insert(len(channels), place)


def _add_optics(root: Element, pixels: Element, optics: Sequence[Optics], number: int) -> None:
    """Describe the objective and the channels. The schema fixes the order of the elements."""
    for channel, stated in zip(pixels.iterfind("{*}Channel"), cycle(optics)):
        lengths = {"EmissionWavelength": stated.emission, "ExcitationWavelength": stated.excitation}
        channel.attrib |= {name: f"{1000 * length:.9g}" for name, length in lengths.items() if length}
        channel.attrib |= {"AcquisitionMode": _MODES[stated.mode]} if stated.mode in _MODES else {}
    if optics and optics[0].na:
        owner, names = _owner(root, pixels), {kind: f"{kind}:{number}" for kind in ("Instrument", "Objective")}
        root.insert(len(root.findall("Instrument")), instrument := Element("Instrument", ID=names["Instrument"]))
        instrument.append(Element("Objective", ID=names["Objective"], LensNA=repr(optics[0].na)))
        medium = {"RefractiveIndex": repr(optics[0].immersion)} if optics[0].immersion else {}
        owner[:0] = (
            Element("InstrumentRef", ID=names["Instrument"]),
            Element("ObjectiveSettings", medium, ID=names["Objective"]),
        )


def document_for(images: Sequence[Image], dtypes: Sequence[np.dtype], carried: str | None) -> str:
    """The input's document brought up to date, or a new one if that describes other series."""
    try:
        root: Any = ElementTree.fromstring(carried) if carried else None
    except ElementTree.ParseError as error:
        raise InputError(f"the input's OME-XML is damaged ({error}); write another format to go without it.") from error
    found = [] if root is None else _pixels_in(root)
    if len(found) != len(images) or not all(map(_fits, found, images)):
        found = _pixels_in(root := _skeleton(images, dtypes))
        for number, (pixels, image) in enumerate(zip(found, images, strict=True)):
            _add_optics(root, pixels, image.description.optics, number)
    namespace, first = root.tag.removesuffix("OME"), 0
    root.attrib.pop("UUID", None)  # it names the input file
    for pixels, image, dtype in zip(found, images, dtypes, strict=True):
        _update(pixels, image, dtype, Element("TiffData", IFD=str(first), PlaneCount=str(_pages(image))))
        first += _pages(image)
    for element in list(root.iter()):
        if images[0].description.zoom > 1:  # they are drawn in pixels of the input's grid
            _remove(element, "ROI", "ROIRef")
        element.tag = element.tag.removeprefix(namespace)  # readers look for plain names under a default namespace
    root.set("xmlns", namespace.strip("{}"))
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "us-ascii").decode()
