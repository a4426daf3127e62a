"""GeoTIFF's coordinates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clearbayes.core.description import Spacing, spacings

_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _KEYS, _RPC = 33550, 33922, 34264, 34735, 50844
TAGS = _PIXEL_SCALE, _TIE_POINTS, _MATRIX, _KEYS, 34736, 34737, _RPC
_MODEL, _RASTER, _LINEAR_UNIT = 1024, 1025, 3076
_GEOGRAPHIC, _PIXEL_IS_POINT = 2, 2
_LINEAR_UNITS = {9001: "m", 9002: "ft"}


def _values(tags: Sequence[Any]) -> dict[int, Any]:
    return {code: value for code, _, _, value, _ in tags}


def _keys(tags: Sequence[Any]) -> dict[int, int]:
    return {key: value for key, _, _, value in np.reshape(_values(tags).get(_KEYS, ()), (-1, 4))[1:].tolist()}


def is_placed(tags: Sequence[Any]) -> bool:
    """Whether these tags, as ``(code, type, count, value, once)``, put the image on a map."""
    return bool(_values(tags).keys() & {_TIE_POINTS, _MATRIX, _RPC, _PIXEL_SCALE})


def spacing_in(tags: Sequence[Any]) -> dict[str, Spacing]:
    """The size of a pixel on the ground."""
    values, keys = _values(tags), _keys(tags)
    unit = "deg" if keys.get(_MODEL) == _GEOGRAPHIC else _LINEAR_UNITS.get(keys.get(_LINEAR_UNIT, 0))
    sizes = np.hypot(*np.reshape(values[_MATRIX], (4, 4))[:2]) if _MATRIX in values else values.get(_PIXEL_SCALE, ())
    return spacings({letter: (size, unit) for letter, size in zip("XY", sizes, strict=False)})


def refined(tags: Sequence[Any], zoom: int) -> list[Any]:
    """The tags for a grid that is `zoom` times finer over the same area."""
    # Coordinates name a pixel's corner, unless the file says that they name its centre.
    moved = (zoom - 1) / 2 if _keys(tags).get(_RASTER) == _PIXEL_IS_POINT else 0.0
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
