"""ImageJ's description of a hyperstack, which is a Java properties file."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from clearbayes.core.description import Calibration, Spacing, spacings
from clearbayes.core.image import Image
from clearbayes.core.units import symbol_of
from clearbayes.files.tiff.tags import record_of

_TYPES = "uint8", "uint16", "float32"
_STRAIGHT_LINE = 0
_CURVE = re.compile(r"cf|c\d|zeroclip|vunit")
_REWRITTEN = {"ImageJ", "images", "channels", "slices", "frames", "hyperstack", "order", "min", "max", "Ranges"}
_REWRITTEN |= {"unit", "yunit", "zunit", "tunit", "spacing", "finterval"}
_DRAWN = "ROI", "Overlays"  # in pixels of the input's grid


def _unescaped(text: Any) -> str:
    return re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), str(text))


def _escaped(text: str) -> str:
    return re.sub(r"[^ -~]", lambda found: f"\\u{min(ord(found[0]), 0xFFFD):04X}", text)


def _number(entries: Mapping[str, Any], key: str, default: float = 0.0) -> float:
    """ImageJ passes over an entry that is no number."""
    return float(value) if isinstance(value := entries.get(key), int | float) else default


def _planes(sides: Mapping[str, int]) -> int:
    return math.prod(side for letter, side in sides.items() if letter not in "YXS")


def _curve_in(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a calibration that is no straight line, which only ImageJ can apply."""
    is_curved = entries.get("cf", _STRAIGHT_LINE) != _STRAIGHT_LINE and ("c0" in entries or entries["cf"] == 21)
    return {key: value for key, value in entries.items() if _CURVE.fullmatch(key)} if is_curved else {}


def described(image: Image, page: Any, sides: Mapping[str, int]) -> Image:
    """With the voxel size, channel names, calibration and display ranges that ImageJ would show."""
    known, entries = image.description, record_of(image).imagej
    unit = _unescaped(entries.get("unit", ""))
    stated = {"T": (_number(entries, "finterval"), _unescaped(entries.get("tunit", "s")))}
    stated["Z"] = _number(entries, "spacing", float(bool(symbol_of(unit)))), _unescaped(entries.get("zunit", unit))
    if symbol_of(unit):
        across, down = (1 / dots if dots else 0 for dots in page.resolution)
        stated |= {"X": (across, unit), "Y": (down, _unescaped(entries.get("yunit", unit)))}
    labels, count = np.atleast_1d(entries.get("Labels", [])).tolist(), sides.get("C", 0)
    names = labels[:count]  # they name channels if they differ, repeat in every plane and are no reports
    names_channels = len(set(names)) == count > 0 and labels == names * (_planes(sides) // count)
    names_channels = names_channels and not any("\n" in name for name in names)
    scale, offset = (1.0, 0.0)
    if entries.get("cf") == _STRAIGHT_LINE and page.dtype.kind != "f":
        scale, offset = _number(entries, "c1", 1.0), _number(entries, "c0")
    value_unit = "" if _curve_in(entries) else _unescaped(entries.get("vunit", "")).replace("Gray Value", "")
    ends = entries.get("Ranges") or [entries[key] for key in ("min", "max") if key in entries]
    curve = {"curve": found} if (found := _curve_in(entries)) else {}
    return replace(image, metadata={**image.metadata, **curve}).described(
        spacing={**known.spacing, **spacings(stated)},
        channels=tuple(names) if names_channels else known.channels,
        calibration=(line,) if (line := Calibration(scale, offset, value_unit)) != Calibration() else known.calibration,
        display=tuple(zip(ends[::2], ends[1::2], strict=False)),
    )


def suits(image: Image, axes: str, dtype: np.dtype) -> bool:
    """Whether ImageJ's own format can hold an image whose axes in the file are these."""
    in_order = axes.removesuffix("S").endswith("YX") and axes == "".join(
        letter for letter in "TZCYXS" if letter in axes
    )
    sides = dict(zip(axes, image.data.shape, strict=True))
    is_rgb = sides.get("S") == 3 and dtype == np.uint8 and "S" in str(image.axes)
    is_alone = not image.companions and len(set(image.description.calibration)) < 2
    is_storable = all(1e-9 < step.size < 1e9 for step in image.description.spacing.values())  # as 32-bit fractions
    return in_order and is_alone and is_storable and (is_rgb if "S" in axes else dtype.name in _TYPES)


def _spelled(step: Spacing, carried: Any) -> str:
    """The input's own spelling of the unit where that still applies."""
    if carried is not None and symbol_of(_unescaped(carried)) == step.unit:
        return str(carried)
    return {"µm": "um", "s": "sec", "": "pixel"}.get(step.unit, step.unit)


def entries_for(image: Image, carried: Mapping[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """The description of these pixels, with whatever else of the input's still holds."""
    known, sides = image.description, dict(zip(str(image.axes), image.data.shape, strict=True))
    dropped = _REWRITTEN | set(_DRAWN if known.zoom > 1 else ())
    entries = {key: value for key, value in carried.items() if key not in dropped and not _CURVE.fullmatch(key)}
    entries |= {key: _number(entries, key) * known.zoom for key in ("xorigin", "yorigin") if key in entries}
    if np.size(entries.get("Labels", [])) != _planes(sides):
        entries.pop("Labels", None)
    if known.channels and "C" in sides:
        entries["Labels"] = list(known.channels) * (_planes(sides) // sides["C"])
    spacing = known.spacing
    if first := next((spacing[letter] for letter in "XYZ" if letter in spacing), None):
        entries["unit"] = _spelled(first, carried.get("unit"))
        for letter, key in ("Y", "yunit"), ("Z", "zunit"):
            if letter in spacing and spacing[letter].unit != first.unit:
                entries[key] = _spelled(spacing[letter], carried.get(key))
    for count, keys in ("slices", ("spacing", "zunit")), ("frames", ("finterval", "tunit")):
        if carried.get(count, 1) == 1:  # of an axis that the input lacked too, so no task has changed them
            entries |= {key: carried[key] for key in keys if key in carried}
    if "Z" in spacing:
        entries["spacing"] = spacing["Z"].size
    if "T" in spacing:
        entries |= {"finterval": spacing["T"].size, "tunit": _spelled(spacing["T"], carried.get("tunit"))}
    if known.display:
        entries["min"], entries["max"] = map(float, known.display[0])
        entries |= {"Ranges": tuple(np.ravel(known.display).tolist())} if len(known.display) > 1 else {}
    line = known.calibration[0] if known.calibration else Calibration()
    if dtype.kind == "f":  # ImageJ takes floats as they are
        entries |= {"vunit": line.unit} if line.unit else {}
    elif "curve" in image.metadata:
        entries |= image.metadata["curve"]
    elif line != Calibration():
        entries |= {"cf": _STRAIGHT_LINE, "c0": line.offset, "c1": line.scale, "vunit": line.unit or "Gray Value"}
    # Entries with capitals go into a binary tag.
    return {
        key: _escaped(value) if key.islower() and isinstance(value, str) else value for key, value in entries.items()
    }
