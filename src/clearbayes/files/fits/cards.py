"""Between a header's cards and the description of its pixels."""

import math
import re
from typing import Any

import numpy as np
from astropy.io import fits

from clearbayes.core.description import BOTTOM_UP, TOP_DOWN, Calibration, Description, Spacing, spacings
from clearbayes.core.image import Image
from clearbayes.core.text import printable_ascii

_ROW_ORDERS = {"TOP-DOWN": TOP_DOWN, "BOTTOM-UP": BOTTOM_UP}
_FRAME_TYPES = {"DARK": "dark", "FLAT": "flat", "BIAS": "bias", "ZERO": "bias", "OFFSET": "bias"}
_FRAME_TYPES |= dict.fromkeys(("LIGHT", "OBJECT", "SCIENCE"), "light")
_GAINS = "EGAIN", "ATODGAIN", "GAIN"  # where a camera has both, its GAIN is a setting without a unit
_READS = "RDNOISE", "READNOIS", "READNSE"
_CALIBRATED = "CALSTAT", "SUBBIAS", "SUBDARK", "ZEROCOR", "DARKCOR"  # as MaxIm DL, ccdproc and IRAF say it
_UNIT_NAMES = {"µm": "um", "µs": "us", "Å": "Angstrom"}
# The standard has no cards for these.
AXES, _ROLE, _BLACK, _CHANNEL = "CB_AXES", "CB_ROLE", "CB_BLACK", "CB_C"


def _number(header: Any, key: str, default: float = 0.0) -> float:
    return float(value) if isinstance(value := header.get(key), int | float) else default


def _word(header: Any, key: str) -> str:
    return str(header.get(key) or "").strip()


def axes_in(header: fits.Header, shape: tuple[int, ...]) -> str:
    """The axes that were recorded; else a cube of three planes is in colour, and any other is a volume."""
    if len(axes := _word(header, AXES)) == len(shape):
        return axes
    return "CYX" if len(shape) == 3 and shape[0] == 3 else "ABDEFGTZYX"[-len(shape) :]


def _spacing(header: fits.Header, axes: str) -> dict[str, Spacing]:
    """A third axis may be a wavelength, so it counts only where the axes were recorded."""
    stated = {}
    for axis, letter in enumerate(axes[::-1] if AXES in header else axes[:-3:-1], 1):
        rows = (1, 2) if axis < 3 else (axis,)
        size = math.hypot(*(_number(header, f"CD{row}_{axis}") for row in rows)) or math.hypot(
            *(_number(header, f"CDELT{row}") * _number(header, f"PC{row}_{axis}", row == axis) for row in rows)
        )
        is_sky = re.fullmatch(r"(RA--|DEC-|.L(ON|AT))-.*", _word(header, f"CTYPE{axis}"))
        if unit := _word(header, f"CUNIT{axis}") or ("deg" if is_sky else ""):
            stated[letter] = size, unit
    return spacings(stated)


def _flipped(cell: Any, height: int) -> Any:
    """BAYERPAT starts at the top row, which a bottom-up image stores last."""
    return cell[(height - 1 - np.arange(len(cell))) % len(cell)]


def _mosaic(cards: Any, height: int, orientation: int | None) -> dict[str, Any]:
    if (letters := _word(cards, "BAYERPAT").upper()) in ("", "NONE", "INVALID", "FALSE"):
        return {}
    if not re.fullmatch("[RGBCMYEW]+", letters) or (side := math.isqrt(len(letters))) ** 2 != len(letters):
        return {"mosaic": (2, 2)}  # some programs only say that there is one
    shifts = [-int(_number(cards, key)) for key in ("YBAYROFF", "XBAYROFF")]
    cell = np.roll(np.reshape(list(letters), (side, side)), shifts, (0, 1))
    return {
        "mosaic": (side, side),
        "pattern": "".join((_flipped(cell, height) if orientation == BOTTOM_UP else cell).flat),
    }


def _exposure(header: fits.Header) -> float | None:
    key = "EXPTIME" if "EXPTIME" in header else "EXPOSURE"
    seconds = _number(header, key, math.nan)
    return None if math.isnan(seconds) else seconds * (60 if "minute" in header.comments[key].lower() else 1)


def described(header: fits.Header, primary: fits.Header, axes: str, shape: tuple[int, ...]) -> Description:
    """What an image's header says. Cards on the observation may stand in the `primary` header instead."""
    shared = "BAYERPAT", "XBAYROFF", "YBAYROFF", "ROWORDER", "IMAGETYP", "OBSTYPE", "FRAME"
    cards = {key: header.get(key, primary.get(key)) for key in shared}
    orientation = _ROW_ORDERS.get(_word(cards, "ROWORDER").upper())
    kind = " ".join(_word(cards, key) for key in shared[-3:]).upper()
    # A cube of three planes is already demosaiced, whatever the header still says.
    is_mosaic = len(shape) > 1 and not (axes == "CYX" and shape[0] == 3)
    exposure = _exposure(header)
    return Description(
        spacing=_spacing(header, axes),
        channels=tuple(str(name) for key, name in header.items() if re.fullmatch(rf"{_CHANNEL}\d+", key)),
        calibration=(Calibration(unit=unit),) if (unit := _word(header, "BUNIT")) else (),
        black=tuple(map(float, _word(header, _BLACK).split())),
        orientation=orientation,
        exposure=_exposure(primary) if exposure is None else exposure,
        role=_word(header, _ROLE) or next((role for word, role in _FRAME_TYPES.items() if word in kind), ""),
        **(_mosaic(cards, shape[-2], orientation) if is_mosaic else {}),
    ).fitted(axes, shape)


def observation(header: fits.Header, primary: fits.Header) -> dict[str, Any]:
    """What else tasks use: the ``filter``, the ``saturation`` level, whether the bias is off, gain and read noise."""
    cards = {key: header.get(key, primary.get(key)) for key in ("FILTER", "SATURATE", *_CALIBRATED, *_GAINS, *_READS)}
    gain, read = (
        next((at for key in keys if 0 < (at := _number(cards, key)) < math.inf), 0) for keys in (_GAINS, _READS)
    )
    found = {
        "filter": _word(cards, "FILTER"),
        "saturation": max(_number(cards, "SATURATE"), 0),
        "calibrated": any(cards[key] for key in _CALIBRATED),
        "electrons per count": gain,
        "read electrons": read,
    }
    return {name: value for name, value in found.items() if value}


def _set_spacing(header: fits.Header, image: Image) -> None:
    for axis, letter in enumerate(str(image.axes)[::-1], 1):
        if (step := image.description.spacing.get(letter)) and step.kind:
            unit = "m" if step.unit in ("in", "ft") else step.unit
            header.update(
                {f"CRPIX{axis}": 1.0, f"CDELT{axis}": step.to(unit), f"CUNIT{axis}": _UNIT_NAMES.get(unit, unit)}
            )


def describe(header: fits.Header, primary: fits.Header, image: Image) -> set[str]:
    """Set the cards in which the header differs from the image's description. Return what it then keeps."""
    known, axes, shape = image.description, str(image.axes).replace("S", "C"), image.data.shape
    for key in [key for key in header if key.startswith("CB_")]:
        del header[key]
    if len(set(axes)) == len(axes) and (axes != axes_in(header, shape) or set(known.spacing) - set("YX")):
        header[AXES] = axes, "slowest first"
    stated = described(header, primary, axes_in(header, shape), shape)
    if not stated.spacing and "CTYPE1" not in header:
        _set_spacing(header, image)
    lines = set(known.calibration)
    is_physical = len(lines) < 2 and all((line.scale, line.offset) == (1, 0) for line in lines)
    if is_physical and any(line.unit for line in lines) and lines != set(stated.calibration):
        header["BUNIT"] = printable_ascii(known.calibration[0].unit)
    # Without this card FITS viewers show the first row at the bottom, and other formats' viewers do not.
    if known.orientation != stated.orientation or ("S" in str(image.axes) and "ROWORDER" not in header):
        header["ROWORDER"] = "BOTTOM-UP" if known.orientation == BOTTOM_UP else "TOP-DOWN"
    is_square = known.mosaic[0] == known.mosaic[1]
    if known.mosaic != (1, 1) and is_square and (known.mosaic, known.pattern) != (stated.mosaic, stated.pattern):
        cell = np.reshape(list(known.pattern), (known.mosaic[0], -1))
        letters = "".join((_flipped(cell, shape[-2]) if known.orientation == BOTTOM_UP else cell).flat)
        header.update(BAYERPAT=letters or "VALID", XBAYROFF=0, YBAYROFF=0)
    if known.exposure is not None and known.exposure != stated.exposure:
        header["EXPTIME"] = known.exposure, "[s]"
    if known.black:
        header[_BLACK] = " ".join(f"{level:.9g}" for level in known.black[: None if len(set(known.black)) > 1 else 1])
    if known.role and known.role != stated.role:
        header[_ROLE] = printable_ascii(known.role)
    header.update({f"{_CHANNEL}{at}": printable_ascii(name) for at, name in enumerate(known.channels[:9999], 1)})
    conditions = {"calibration": is_physical, "coordinates": "fits" in image.metadata, "mosaic": is_square}
    conditions |= {"spacing": all(step.kind for step in known.spacing.values()), "orientation": bool(known.row_order)}
    return {"channels", *filter(conditions.get, conditions)}
