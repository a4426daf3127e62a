"""Units of length, time and angle, under the names that file formats give them."""

from typing import NamedTuple


class Unit(NamedTuple):
    """A unit's `kind`, its `size` in metres, seconds or degrees, its UDUNITS `name`, and other spellings."""

    kind: str
    size: float
    name: str
    spellings: tuple[str, ...] = ()


UNITS = {
    "pm": Unit("length", 1e-12, "picometer"),
    "Å": Unit("length", 1e-10, "angstrom", ("\N{ANGSTROM SIGN}", "a")),
    "nm": Unit("length", 1e-9, "nanometer"),
    "µm": Unit("length", 1e-6, "micrometer", ("um", "\N{GREEK SMALL LETTER MU}m", "micron")),
    "mm": Unit("length", 1e-3, "millimeter"),
    "cm": Unit("length", 1e-2, "centimeter"),
    "in": Unit("length", 0.0254, "inch", ("inches",)),
    "ft": Unit("length", 0.3048, "foot", ("feet",)),
    "m": Unit("length", 1.0, "meter"),
    "km": Unit("length", 1e3, "kilometer"),
    "ns": Unit("time", 1e-9, "nanosecond"),
    "µs": Unit("time", 1e-6, "microsecond", ("us", "usec")),
    "ms": Unit("time", 1e-3, "millisecond", ("msec",)),
    "s": Unit("time", 1.0, "second", ("sec",)),
    "min": Unit("time", 60.0, "minute"),
    "h": Unit("time", 3600.0, "hour", ("hr",)),
    "d": Unit("time", 86400.0, "day"),
    "arcsec": Unit("angle", 1 / 3600, "arcsecond"),
    "arcmin": Unit("angle", 1 / 60, "arcminute"),
    "deg": Unit("angle", 1.0, "degree"),
}
"""By symbol. The symbols of lengths and times are those of the OME data model."""

_SYMBOLS = {
    spelling.lower(): symbol
    for symbol, unit in UNITS.items()
    for spelling in (unit.name, unit.name + "s", *unit.spellings, *(f"{word}s" for word in unit.spellings if word[3:]))
} | dict.fromkeys(("pixel", "pixels", "px", "reference frame"), "")


def symbol_of(unit: str) -> str:
    """The usual symbol for a unit however it is spelled; an unknown unit stays as it is."""
    unit = unit.strip()
    return unit if unit in UNITS else _SYMBOLS.get(unit.lower().replace("metre", "meter"), unit)
