"""OME-Zarr's description of an image (the NGFF specification). Versions to 0.4 are Zarr 2, and 0.5 is Zarr 3."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from clearbayes.core.description import Description, spacings
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.units import UNITS
from clearbayes.files.blocks import reordered
from clearbayes.files.samples import Converter

_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_UNIT_KINDS = {"time": "time", "space": "length"}
_COLOURS = {"red": "FF0000", "green": "00FF00", "blue": "0000FF"}


@dataclass(frozen=True)
class Multiscale:
    """A group's attributes, and by axis letter the entry and the first voxel's place in the level that was read."""

    attributes: dict[str, Any] = field(default_factory=dict)
    axes: dict[str, dict[str, Any]] = field(default_factory=dict)
    translation: dict[str, float] = field(default_factory=dict)


def _body(attributes: dict[str, Any]) -> dict[str, Any]:
    return attributes.get("ome", attributes)


def _multiscale(attributes: dict[str, Any]) -> dict[str, Any]:
    """The first image's entry; empty if there is none."""
    return (_body(attributes).get("multiscales") or [{}])[0]


def levels_in(attributes: dict[str, Any]) -> list[str]:
    """The paths of the first image's levels, finest first; none if the group is no image."""
    return [level["path"] for level in _multiscale(attributes).get("datasets", ())]


def _letters(axes: list[dict[str, Any]]) -> str:
    """An axis's type decides. Its name counts only where it has none, or to order the axes of space."""
    names = [str(axis.get("name", "")).upper() for axis in axes]
    types = [axis.get("type", _TYPES.get(name, "")) for axis, name in zip(axes, names, strict=True)]
    in_space = [name for name, kind in zip(names, types, strict=True) if kind == "space"]
    by_place = "ZYX"[-len(in_space) :]
    space, spare = iter(in_space if sorted(in_space) == sorted(by_place) else by_place), iter("QIE")
    return "".join(
        {"time": "T", "channel": "C"}.get(kind) or next(space if kind == "space" else spare) for kind in types
    )


def described(known: Description, attributes: dict[str, Any], level: int) -> tuple[str, Description, Multiscale]:
    """The axes of one level, its description, and what else to carry."""
    body, multiscale = _body(attributes), _multiscale(attributes)
    entries = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    letters, scale, translation = _letters(entries), np.ones(len(entries)), np.zeros(len(entries))
    for owner in multiscale["datasets"][level], multiscale:
        for step in owner.get("coordinateTransformations", ()):
            factor = np.array(step.get("scale", 1.0))
            scale, translation = scale * factor, translation * factor + step.get("translation", 0.0)
    steps = zip(letters, scale, (entry.get("unit") for entry in entries), strict=True)
    channels = body.get("omero", {}).get("channels", ())
    names, windows = (
        [str(channel.get("label", "")) for channel in channels],
        [channel.get("window", {}) for channel in channels],
    )
    known = replace(
        known,
        spacing=spacings(
            {letter: (size, unit) for letter, size, unit in steps if letter != "C" and (unit or size != 1)}
        ),
        channels=tuple(names) if any(names) else (),
        display=tuple((window["start"], window["end"]) for window in windows if {"start", "end"} <= window.keys()),
    )
    by_letter: Any = (dict(zip(letters, values, strict=True)) for values in (entries, translation.tolist()))
    return letters, known, Multiscale(attributes, *by_letter)


def arranged(image: Image, converter: Converter) -> Image:
    """With the axes that the specification allows, in its order: time, channel, space."""
    axes, known = str(image.axes), image.description
    if "S" in axes and "C" not in axes:
        count = image.data.shape[axes.index("S")]
        colours = tuple(_COLOURS) if count - known.alpha == 3 else ("",) * (count - known.alpha)
        image, axes = (
            image.described(channels=known.channels or colours + ("alpha",) * known.alpha),
            axes.replace("S", "C"),
        )
    for letter in axes:
        if letter not in (*_TYPES, "S") and (free := next((name for name in "ZT" if name not in axes), None)):
            converter.remark(f"axis {letter} written as {free}")
            axes = axes.replace(letter, free)
    if not set("YX") <= set(axes) <= set(_TYPES):
        raise InputError(f"OME-Zarr holds only time, channels and space, not the axes {image.axes}; write a TIFF.")
    return reordered(replace(image, axes=axes), [letter for letter in _TYPES if letter in axes])


def _axis(letter: str, known: Description, carried: Multiscale) -> dict[str, Any]:
    entry = {"name": carried.axes.get(letter, {}).get("name", letter.lower()), "type": _TYPES[letter]}
    step = known.spacing.get(letter)
    has_unit = step and step.kind == _UNIT_KINDS.get(_TYPES[letter], "")
    return entry | ({"unit": UNITS[step.unit].name} if step and has_unit else {})


def _channels(
    known: Description, carried: list[Any], count: int, extremes: tuple[float, float]
) -> list[dict[str, Any]]:
    """How viewers show each channel. The specification requires a colour and a window."""
    channels = []
    for at in range(count):
        channel, name = dict(carried[at] if len(carried) == count else {}), known.channels[at] if known.channels else ""
        start, end = map(float, known.display[at % len(known.display)] if known.display else extremes)
        channel["window"] = {"min": min(start, extremes[0]), "max": max(end, extremes[1]), "start": start, "end": end}
        channel.setdefault("color", _COLOURS.get(name, "FFFFFF"))
        channels.append(channel | ({"label": name} if name else {}))
    return channels


def attributes_for(image: Image, carried: Multiscale, version: int, extremes: tuple[float, float]) -> dict[str, Any]:
    """A group's attributes for one level at the path "0". `extremes` are its least and greatest value."""
    axes, known, body = str(image.axes), image.description, dict(_body(carried.attributes))
    scale = np.array([known.spacing[letter].size if letter in known.spacing else 1.0 for letter in axes])
    zooms = np.array([known.zoom if letter in "YX" else 1 for letter in axes])
    scale = np.where([letter in known.spacing for letter in axes], scale, scale / zooms)
    # Coordinates name the centres of voxels, so on a finer grid the first one moves outwards.
    translation = np.array([carried.translation.get(letter, 0.0) for letter in axes]) - (zooms - 1) / 2 * scale
    steps = [{"type": "scale", "scale": scale.tolist()}]
    steps += [{"type": "translation", "translation": translation.tolist()}] if translation.any() else []
    before = _multiscale(carried.attributes)
    multiscale = {"name": before["name"]} if "name" in before else {}
    multiscale |= {"axes": [_axis(letter, known, carried) for letter in axes]}
    multiscale |= {"datasets": [{"path": "0", "coordinateTransformations": steps}]}
    body["multiscales"] = [multiscale | ({"version": "0.4"} if version == 2 else {})]
    if known.channels or known.display or "channels" in body.get("omero", {}):
        omero, count = body.get("omero", {}), image.data.shape[axes.index("C")] if "C" in axes else 1
        body["omero"] = omero | {"channels": _channels(known, omero.get("channels", []), count, extremes)}
    others = carried.attributes if "ome" in carried.attributes else {}
    return body if version == 2 else others | {"ome": body | {"version": "0.5"}}


def holds_spacing(known: Description) -> bool:
    """Whether the specification has a unit for every spacing that has one."""
    return all(
        not step.unit or "unit" in _axis(letter, known, Multiscale())
        for letter, step in known.spacing.items()
        if letter in _TYPES
    )
