"""A header's coordinates after a task has made the grid `zoom` times finer over the same area.

Pixels count from 1 at the first one's centre, so a place p becomes ``(p - 0.5) * zoom + 0.5``.
"""

import re
from typing import Any

from astropy.io import fits

_PER_PIXEL = re.compile(
    r"CD0?\d_0?[12][A-Z]?|CD00\d00[12]|[XY]PIX(EL)?SZ|PIXSIZE[12]|PIXSCAL[E12]|SECPIX[12]?|IM_SCALE"
)
_PLACES = re.compile(r"CRPIX[12][A-Z]?|LTV[12]")
_IN_PIXELS = re.compile(r"LTM[12]_\d|CNPIX[12]|OBJCT[XY]|[AB]_DMAX")
_SIP = re.compile(r"[AB]P?_(\d)_(\d)")
_SECTION = re.compile(r"(DATA|TRIM|BIAS)SEC\w?")
_SYSTEM = re.compile(r"(?:CRPIX|CRVAL|CDELT|CTYPE)[12]([A-Z]?)")
_PRIOR_DISTORTION = re.compile(r"DP[12][A-Z]?\.(OFFSET|SCALE|TPD\.(?:FWD|REV)|TERM\.\d+\.COEFF)(?:\.\d+)?")
LOOKUP_TABLES = "WCSDVARR", "D2IMARR"


def _moved(place: float, zoom: int) -> float:
    return (place - 0.5) * zoom + 0.5


def _refine_matrix(header: fits.Header, system: str, axes: range, zoom: int) -> None:
    """Divide the first columns of ``CDELT * PC`` by `zoom`, whichever of their cards the header leaves to defaults."""
    cells = [found.groups() for key in header if (found := re.fullmatch(rf"CD0*(\d)[_0]+(\d){system}", key))]
    if cells and f"PC1_1{system}" not in header:
        for axis in axes:
            if not any(str(axis) in cell for cell in cells):  # WCSLIB then takes a step of 1
                header[f"CD{axis}_{axis}{system}"] = 1.0
            if (key := f"CDELT{axis}{system}") in header:  # for programs that prefer it to the matrix
                header[key] = float(header[key]) / zoom
        return
    # A sequent distortion is a function of PC's output, which must therefore stay as it is.
    in_matrix = any(f"CQDIS{axis}{system}" in header for axis in axes)
    for axis in axes:
        key = f"PC{axis}_{axis}{system}" if in_matrix else f"CDELT{axis}{system}"
        header[key] = float(header.get(key, 1.0)) / zoom
    for key in list(header):
        if (found := re.fullmatch(rf"PC(\d)_(\d){system}", key)) and found[1] != found[2]:
            row, column = (int(number) in axes for number in found.groups())
            header[key] *= float(zoom) ** ((row and not in_matrix) - column)


def refine_header(header: fits.Header, dimensions: int, zoom: int) -> None:
    """Change linear, SIP, polynomial and plate coordinates in place, for an image of so many `dimensions`."""
    axes, systems = range(1, min(dimensions, 2) + 1), {found[1] for key in header if (found := _SYSTEM.fullmatch(key))}
    for system in sorted(systems):
        for axis in axes:
            header.setdefault(f"CRPIX{axis}{system}", 0.0)
        _refine_matrix(header, system, axes, zoom)
    for axis in axes:
        if f"LTV{axis}" in header or f"LTM{axis}_{axis}" in header:
            header.setdefault(f"LTV{axis}", 0.0)
            header.setdefault(f"LTM{axis}_{axis}", 1.0)
        for name, default in (
            (("OFFSET", 0.0), ("SCALE", 1.0))
            if str(header.get(f"CPDIS{axis}")).upper() in ("TPD", "POLYNOMIAL")
            else ()
        ):
            for variable in axes:
                header.setdefault(f"DP{axis}.{name}.{variable}", default)
    for card in header.cards:
        if (value := _refined(card.keyword, card.value, zoom)) is not None:
            card.value = value


def _refined(key: str, value: Any, zoom: int) -> Any:
    """A card's new value, or None if it stays."""
    if isinstance(value, str) and _SECTION.fullmatch(key):
        return re.sub(r"(\d+):(\d+)", lambda ends: _section(int(ends[1]), int(ends[2]), zoom), value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    part = found[1] if (found := _PRIOR_DISTORTION.fullmatch(key)) else None
    if _PER_PIXEL.fullmatch(key) or part == "SCALE":
        return value / zoom
    if _PLACES.fullmatch(key) or part == "OFFSET":
        return _moved(value, zoom)
    if _IN_PIXELS.fullmatch(key) or part:
        return value * zoom
    return value * float(zoom) ** (1 - int(powers[1]) - int(powers[2])) if (powers := _SIP.fullmatch(key)) else None


def _section(first: int, last: int, zoom: int) -> str:
    low, high = (min(first, last) - 1) * zoom + 1, max(first, last) * zoom
    return f"{low}:{high}" if first <= last else f"{high}:{low}"


def refine_table(header: fits.Header, zoom: int) -> None:
    """Change the header of a distortion's lookup table, whose own coordinates are the image's pixels."""
    for axis in 1, 2:
        header[f"CRVAL{axis}"] = _moved(header.get(f"CRVAL{axis}", 0.0), zoom)
        header[f"CDELT{axis}"] = header.get(f"CDELT{axis}", 1.0) * zoom
