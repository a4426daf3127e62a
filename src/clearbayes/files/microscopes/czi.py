"""Zeiss CZI, through Zeiss's own library."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray
from pylibCZIrw import czi

from clearbayes.core.description import Description, Optics, spacings
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files.microscopes.series import Place, Series, all_of

_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
_LETTERS = {letter: letter for letter in "TZCYX"} | {"samples": "S"}


def _planes(
    scene: int | None, corner: tuple[int, int], path: Path, places: Iterable[Place], rows: slice, columns: slice
) -> Iterator[NDArray[Any]]:
    box = corner[0] + columns.start, corner[1] + rows.start, columns.stop - columns.start, rows.stop - rows.start
    with czi.open_czi(str(path)) as file:
        starts = {name: start for name, (start, _) in file.total_bounding_box.items() if name in file.CZI_DIMS}
        for place in places:
            read = partial(file.read, box, {name: start + place.get(name, 0) for name, start in starts.items()}, scene)
            plane = read()
            # Where no tile was acquired, the library paints a background of our choice.
            if not plane.all() and (missing := plane != read(background_pixel=(1.0, 1.0, 1.0))).any():
                plane = np.ma.masked_array(plane, missing)
            yield plane[..., 0] if plane.shape[2] == 1 else plane[..., ::-1]


def _number(element: Element, place: str) -> float:
    return float(element.findtext(place) or 0)


def _description(root: Element) -> Description:
    image = root.find(".//Information/Image")
    image = Element("Image") if image is None else image
    channels = image.findall("Dimensions/Channels/Channel")
    steps = {
        letter: (1e6 * _number(root, f".//Scaling/Items/Distance[@Id='{letter}']/Value"), "µm") for letter in "ZYX"
    }
    steps["T"] = _number(image, "Dimensions/T/Positions/Interval/Increment"), "s"
    names = tuple(channel.get("Name", "") for channel in channels)
    exposures = {_number(channel, "ExposureTime") / 1e9 for channel in channels}
    return Description(
        spacing=spacings(steps),
        channels=names if any(names) else (),
        bits=int(_number(image, "ComponentBitCount")) or None,
        exposure=(exposures.pop() or None) if len(exposures) == 1 else None,
        optics=tuple(
            Optics.stated(
                mode=channel.findtext("AcquisitionMode", ""),
                na=root.findtext(".//Information/Instrument/Objectives/Objective/LensNA"),
                immersion=image.findtext("ObjectiveSettings/RefractiveIndex"),
                emission=_number(channel, "EmissionWavelength") / 1000,
                excitation=_number(channel, "ExcitationWavelength") / 1000,
                pinhole=channel.findtext("PinholeSizeAiry"),
            )
            for channel in channels
        ),
    )


def read(path: Path, in_memory: int) -> Image:
    """Read every scene at full resolution, with its tiles in their places."""
    with czi.open_czi(str(path)) as file:
        if len(types := set(file.pixel_types.values())) != 1:
            raise InputError("its channels have different sample types; export them separately as OME-TIFF.")
        sizes = {name: stop - start for name, (start, stop) in file.total_bounding_box.items() if name in file.CZI_DIMS}
        sizes["samples"] = 3 if (kind := types.pop()).startswith("Bgr") else 1
        scenes = file.scenes_bounding_rectangle_no_pyramid or {None: file.total_bounding_rectangle_no_pyramid}
        known = _description(ElementTree.fromstring(file.raw_metadata or "<none/>"))
    series = (
        Series(
            f"scene {scene}" * (len(scenes) > 1),
            sizes | {"Y": box.h, "X": box.w},
            _LETTERS,
            np.dtype(_TYPES[kind]),
            known,
            partial(_planes, scene, (box.x, box.y)),
        )
        for scene, box in scenes.items()
    )
    return all_of(series, path, in_memory)
