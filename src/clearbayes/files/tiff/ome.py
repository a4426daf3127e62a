"""Bringing a file's OME-XML up to date with the pixels that are written under it."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

import numpy as np

from clearbayes.core.errors import InputError

_TYPES = {"float32": "float", "float64": "double"}


def updated(document: str, series: Sequence[tuple[np.dtype, int, Mapping[str, int]]]) -> str | None:
    """The document for series of these (type, pages, sides by axis), in order; None if it describes others."""
    try:
        root = ElementTree.fromstring(document)
    except ElementTree.ParseError as error:
        raise InputError(f"the input's OME-XML is damaged ({error}); write another format to go without it.") from error
    namespace = root.tag.removesuffix("OME")
    described = [
        pixels for pixels in root.iter(f"{namespace}Pixels") if pixels.find(f"{namespace}MetadataOnly") is None
    ]
    if len(described) != len(series):
        return None
    root.attrib.pop("UUID", None)  # it names the input file
    first = 0
    for pixels, (dtype, pages, sides) in zip(described, series, strict=True):
        pixels.attrib.pop("SignificantBits", None)
        pixels.attrib |= {"Type": _TYPES.get(dtype.name, dtype.name), "BigEndian": "false"}
        for letter in "YX":
            if size := pixels.get(f"PhysicalSize{letter}"):
                shrinking = int(pixels.attrib[f"Size{letter}"]) / sides[letter]
                pixels.set(f"PhysicalSize{letter}", size if shrinking == 1 else str(float(size) * shrinking))
            pixels.set(f"Size{letter}", str(sides[letter]))
        for letter in "TZ":  # a stack has lost the axis of its frames
            if letter not in sides and pixels.get(f"Size{letter}") != "1":
                pixels.set(f"Size{letter}", "1")
                for plane in pixels.findall(f"{namespace}Plane"):
                    pixels.remove(plane)
        for stale in pixels.findall(f"{namespace}TiffData") + pixels.findall(f"{namespace}BinData"):
            pixels.remove(stale)
        place = ElementTree.Element(f"{namespace}TiffData", IFD=str(first), PlaneCount=str(pages))
        pixels.insert(len(pixels.findall(f"{namespace}Channel")), place)
        first += pages
    for element in root.iter():  # readers look for plain names under a default namespace
        element.tag = element.tag.removeprefix(namespace)
    root.set("xmlns", namespace.strip("{}"))
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "us-ascii").decode()
