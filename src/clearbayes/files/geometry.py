"""Pixel sizes and coordinates after a task has made the grid `zoom` times finer over the same area."""

import re
from typing import Any

import numpy as np

_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _GEO_KEYS, _RPC = 33550, 33922, 34264, 34735, 50844
_PER_PIXEL = re.compile(r"CDELT[12][A-Z]?|CD\d_[12][A-Z]?|[XY]PIXSZ|PIXSIZE[12]|PIXSCALE|SECPIX[12]?|IM_SCALE")
_REFERENCE = re.compile(r"CRPIX([12])([A-Z]?)")
_PLACES = re.compile(r"CRPIX[12][A-Z]?|LTV[12]")
_DISTORTION = re.compile(r"[AB]P?_(\d)_(\d)")


def refine_header(header: Any, zoom: int) -> None:
    """Change a FITS header's linear and SIP coordinates in place."""
    for key, value in list(header.items()):
        if isinstance(value, bool) or not isinstance(value, int | float):
            continue
        if _PER_PIXEL.fullmatch(key):
            header[key] = value / zoom
        elif _PLACES.fullmatch(key):
            header[key] = (value - 0.5) * zoom + 0.5
        elif key.startswith(("LTM1_", "LTM2_")):
            header[key] = value * zoom
        elif powers := _DISTORTION.fullmatch(key):
            header[key] = value * float(zoom) ** (1 - int(powers[1]) - int(powers[2]))
    for axis, system in (found.groups() for key in list(header) if (found := _REFERENCE.fullmatch(key))):
        if not any(f"{key}{system}" in header for key in (f"CDELT{axis}", f"CD{axis}_1", f"CD{axis}_2")):
            header[f"CDELT{axis}{system}"] = 1 / zoom  # the default of 1 was in force


def refine_geotags(tags: list[Any], zoom: int) -> list[Any]:
    """GeoTIFF tags, as ``(code, type, count, value, once)``, for the finer grid."""
    keys = next((np.reshape(value, (-1, 4)) for code, _, _, value, _ in tags if code == _GEO_KEYS), np.zeros((0, 4)))
    # Coordinates name a pixel's corner, unless the file says that they name its centre.
    moved = (zoom - 1) / 2 if any(key == 1025 and value == 2 for key, _, _, value in keys) else 0.0
    result = []
    for code, kind, count, value, once in tags:
        if code in (_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _RPC):
            numbers = np.array(value, float)
            if code == _PIXEL_SCALE:
                numbers[:2] /= zoom
            elif code == _TIE_POINTS:
                numbers.reshape(-1, 6)[:, :2] = numbers.reshape(-1, 6)[:, :2] * zoom + moved
            elif code == _MATRIX:
                matrix = numbers.reshape(4, 4)
                matrix[:, :2] /= zoom
                matrix[:, 3] -= matrix[:, :2].sum(axis=1) * moved
            else:
                numbers[2:4], numbers[7:9] = numbers[2:4] * zoom + (zoom - 1) / 2, numbers[7:9] * zoom
            value = tuple(numbers.tolist())
        result.append((code, kind, count, value, once))
    return result


def refine_transformations(transformations: list[dict[str, Any]], axes: str, zoom: int) -> list[dict[str, Any]]:
    """An OME-Zarr level's scale and translation; its coordinates name pixel centres."""
    given = {step["type"]: np.array(step[step["type"]], float) for step in transformations}
    scale = given["scale"] / [zoom if letter in "YX" else 1 for letter in axes]
    translation = given.get("translation", 0) + (scale - given["scale"]) / 2
    return [{"type": "scale", "scale": scale.tolist()}, {"type": "translation", "translation": translation.tolist()}]
