"""Choosing between plain, ImageJ and OME-TIFF, and what each can store."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from clearbayes.core.image import Image
from clearbayes.files.blocks import reordered
from clearbayes.files.formats import suffix_of
from clearbayes.files.samples import Converter
from clearbayes.files.tiff import geo, imagej, ome
from clearbayes.files.tiff.tags import fits_resolution, record_of

Flavour = Literal["plain", "imagej", "ome"]


def file_axes(image: Image) -> str:
    """The axes as the file names them: channels that share a page are its samples, ``S``."""
    axes = str(image.axes)
    return axes.replace("C", "S") if (record_of(image).bands or axes.endswith("XC")) and "S" not in axes else axes


def choose_flavour(path: Path, image: Image, dtype: np.dtype) -> Flavour:
    """What the name asks for; else the input's; else the plainest that holds the description."""
    record, known = record_of(image), image.description
    if record.ome or suffix_of(path).lower().startswith(".ome."):
        return "ome"
    in_tags = "tiff" in image.metadata and not record.imagej and set(known.spacing) <= set("YX")
    if known.optics and dtype.name in ome.TYPES:
        return "ome"
    if in_tags or not (record.imagej or known.spacing or known.channels):
        return "plain"
    if imagej.suits(image, file_axes(image), dtype):
        return "imagej"
    has_use = known.channels or any(ome.holds(letter, step) for letter, step in known.spacing.items())
    return "ome" if has_use and dtype.name in ome.TYPES and set("YX") <= set(str(image.axes)) else "plain"


def for_ome(image: Image, converter: Converter) -> Image:
    """With channels as pages, and with axes that OME has no name for as Z or T."""
    axes = str(image.axes)
    for letter in axes:
        if letter in "IQN" and (free := next((name for name in "ZT" if name not in axes), None)):
            converter.remark(f"axis {letter} written as {free}")
            axes = axes.replace(letter, free)
    if record_of(image).ome and record_of(image).bands:  # the carried document counts them as samples
        return replace(image, axes=axes)
    image = replace(image, axes=axes, metadata={**image.metadata, "tiff": replace(record_of(image), bands=False)})
    return image if axes.endswith("SYX") else reordered(image, sorted(axes, key="YXS".find))


def kept_by(image: Image, dtype: np.dtype, flavour: Flavour) -> set[str]:
    """The fields of the description that this flavour stores."""
    spacing, is_placed = image.description.spacing, geo.is_placed(record_of(image).tags)
    holds = {
        "imagej": all(letter in "TZYX" for letter in spacing),
        "ome": all(ome.holds(letter, step) for letter, step in spacing.items()),
        "plain": all(letter in "YX" and fits_resolution(step) for letter, step in spacing.items()),
    }
    conditions = {"spacing": is_placed or holds[flavour], "coordinates": is_placed}
    conditions["optics"] = flavour == "ome"
    conditions["curve"] = flavour == "imagej" and dtype.kind != "f"
    return {"channels", "calibration", "mosaic", "orientation", "inverted", *filter(conditions.get, conditions)}
