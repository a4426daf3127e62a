"""What an image's pixels mean, in terms that do not depend on the file's format."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.units import UNITS, symbol_of

TOP_DOWN, BOTTOM_UP = 1, 4
"""The EXIF orientations that only say which row comes first."""
_MODES = {
    "multi.?photon|two.?photon": "two-photon",
    "spim|light.?sheet": "light-sheet",
    "confocal": "confocal",
    "wide.?field|camera": "widefield",
}


@dataclass(frozen=True)
class Spacing:
    """The distance between neighbouring samples along one axis.

    Parameters
    ----------
    size : float
        Above 0.
    unit : str
        Such as ``"µm"``, ``"s"`` or ``"deg"``; empty if unknown. Other spellings (``"micron"``) become these symbols.
    """

    size: float
    unit: str = ""

    def __post_init__(self) -> None:
        if not 0 < self.size < math.inf:
            raise InputError(f"a spacing is {self.size}; pass a finite size above 0.")
        object.__setattr__(self, "size", float(self.size))
        object.__setattr__(self, "unit", symbol_of(self.unit))

    @property
    def kind(self) -> str | None:
        """``"length"``, ``"time"`` or ``"angle"``; None for an unknown unit."""
        return UNITS[self.unit].kind if self.unit in UNITS else None

    def to(self, unit: str) -> float:
        """The size in another unit of the same kind."""
        if (wanted := Spacing(1, unit)).unit == self.unit:
            return self.size
        if self.kind is None or self.kind != wanted.kind:
            raise InputError(f"a spacing in {self.unit or 'no unit'} cannot be given in {unit}.")
        return self.size * UNITS[self.unit].size / UNITS[wanted.unit].size


def spacings(stated: Mapping[str, tuple[Any, Any]]) -> dict[str, Spacing]:
    """The usable ones among a header's (size, unit) for each axis. Headers write 0, or nothing, for unknown."""
    sizes = {
        letter: (abs(float(str(size or 0).replace(",", "."))), str(unit or ""))
        for letter, (size, unit) in stated.items()
    }
    return {letter: Spacing(size, unit) for letter, (size, unit) in sizes.items() if 0 < size < math.inf}


@dataclass(frozen=True)
class Calibration:
    """What a value measures: ``scale * value + offset``, in `unit`."""

    scale: float = 1.0
    offset: float = 0.0
    unit: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.unit, str) and self.scale and math.isfinite(self.scale + self.offset)):
            raise InputError(f"{self} is no calibration; pass a scale other than 0, an offset, and the unit as text.")


@dataclass(frozen=True)
class Optics:
    """How a microscope imaged one channel. What the file does not say is None.

    Parameters
    ----------
    mode : str
        ``"widefield"``, ``"confocal"``, ``"two-photon"``, ``"light-sheet"``, or empty.
    na : float, optional
        The objective's numerical aperture.
    immersion : float, optional
        The refractive index of its immersion medium.
    emission, excitation : float, optional
        Wavelengths in micrometres.
    pinhole : float, optional
        Its diameter in Airy units.
    """

    mode: str = ""
    na: float | None = None
    immersion: float | None = None
    emission: float | None = None
    excitation: float | None = None
    pinhole: float | None = None

    @classmethod
    def stated(cls, mode: str = "", **numbers: Any) -> "Optics":
        """From a header's own words for the mode, and its numbers or their texts, where 0 means unknown."""
        modes = (name for words, name in _MODES.items() if re.search(words, mode, re.IGNORECASE))
        return cls(next(modes, ""), **{name: max(float(value or 0), 0) or None for name, value in numbers.items()})


@dataclass(frozen=True)
class Description:
    """What an image's pixels mean. Every format is read into this and written from it.

    Each field is the entry of the same name in `Image.metadata`. Levels are in the units of the pixels.

    Parameters
    ----------
    spacing : mapping of str to Spacing
        By axis letter: the pixel size, the distance between planes, the time between frames.
    channels : tuple of str
        The name of each ``C`` channel, or else of each ``S`` sample.
    calibration : tuple of Calibration
        One for all channels, or one for each.
    optics : tuple of Optics
        One for all channels, or one for each.
    display : tuple of (float, float)
        The range of values that a viewer shows, for all channels or for each.
    dtype : dtype, optional
        The sample type of the file that was read.
    bits : int, optional
        How many of that type's bits the instrument used.
    white : float, optional
        The value that is shown as white, where that is not the type's largest.
    inverted : bool
        0 is shown as white.
    black : tuple of float
        The sensor's value without light: one for all, or one for each site of the mosaic or each sample.
    nodata : float, optional
        The value of missing pixels.
    masked : bool
        The file marks missing pixels by a mask, and so the data that were read are a masked array.
    alpha : int
        The number of alpha samples at the end of the ``S`` axis. Tasks copy them unchanged.
    premultiplied : bool
        The colours have been multiplied by alpha.
    mosaic : (int, int)
        The period of a colour filter array, in rows and columns.
    pattern : str
        Its colours row by row, from the first pixel, as in ``"RGGB"``. A square pattern implies its `mosaic`.
    orientation : int, optional
        How a viewer turns the pixels, from 1 to 8 as in EXIF. 1 has the top row first, and 4 the bottom row.
    dpi : (float, float), optional
        Dots per inch in print, across and down.
    exposure : float, optional
        In seconds.
    role : str
        ``"restored"``, ``"stack"`` or ``"error map"`` for results; ``"light"``, ``"dark"``, ``"flat"`` or ``"bias"``
        where a FITS header says so.
    zoom : int
        How many times finer the grid is than the one that the file's own headers describe.
    """

    spacing: Mapping[str, Spacing] = field(default_factory=dict)
    channels: tuple[str, ...] = ()
    calibration: tuple[Calibration, ...] = ()
    optics: tuple[Optics, ...] = ()
    display: tuple[tuple[float, float], ...] = ()
    dtype: np.dtype | None = None
    bits: int | None = None
    white: float | None = None
    inverted: bool = False
    black: tuple[float, ...] = ()
    nodata: float | None = None
    masked: bool = False
    alpha: int = 0
    premultiplied: bool = False
    mosaic: tuple[int, int] = (1, 1)
    pattern: str = ""
    orientation: int | None = None
    dpi: tuple[float, float] | None = None
    exposure: float | None = None
    role: str = ""
    zoom: int = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.spacing, Mapping) and all(isinstance(step, Spacing) for step in self.spacing.values())):
            raise InputError(f"spacing is {self.spacing!r}; give one for each axis, as in {{'X': Spacing(0.1, 'um')}}.")
        for name, kind in ("calibration", Calibration), ("channels", str), ("optics", Optics):
            values = getattr(self, name)
            if not (isinstance(values, tuple | list) and all(isinstance(value, kind) for value in values)):
                raise InputError(f"{name} is {values!r}; pass a tuple of {kind.__name__}.")
        side = math.isqrt(len(self.pattern))
        is_implied = tuple(self.mosaic) == (1, 1) and side > 1 and side**2 == len(self.pattern)
        object.__setattr__(self, "mosaic", (side, side) if is_implied else tuple(self.mosaic))

    @property
    def row_order(self) -> str | None:
        """``"top-down"`` or ``"bottom-up"``; None if the file does not say, or if the picture is turned."""
        return {TOP_DOWN: "top-down", BOTTOM_UP: "bottom-up"}.get(self.orientation or 0)

    def has_scale_of(self, other: "Description") -> bool:
        """Whether equal values measure the same in both."""
        mine, theirs = ({(line.scale, line.offset) for line in each.calibration} - {(1, 0)} for each in (self, other))
        return mine == theirs

    def fitted(self, axes: str, shape: Sequence[int]) -> "Description":
        """Without what describes axes or channels that an array of this shape does not have."""
        sides = dict(zip(axes, shape, strict=True))
        count = sides.get("C", sides.get("S", 1))
        return replace(
            self,
            spacing={letter: step for letter, step in self.spacing.items() if letter in axes},
            channels=self.channels if len(self.channels) == count else (),
            calibration=self.calibration if len(self.calibration) in (1, count) else (),
            optics=self.optics if len(self.optics) in (1, count) and set(self.optics) != {Optics()} else (),
            display=self.display if len(self.display) in (1, count) else (),
            alpha=self.alpha if "S" in axes else 0,
        )

    def enlarged(self, zoom: int) -> "Description":
        """For a grid that is `zoom` times finer over the same area."""
        finer = {
            letter: Spacing(step.size / zoom, step.unit) for letter, step in self.spacing.items() if letter in "YX"
        }
        dpi = self.dpi and (self.dpi[0] * zoom, self.dpi[1] * zoom)
        return replace(self, spacing={**self.spacing, **finer}, dpi=dpi, zoom=self.zoom * zoom)

    def rescaled(self, gain: float, shift: float = 0.0) -> "Description":
        """For the values ``gain * value + shift``, which measure what the present ones do."""

        def moved(level: Any) -> Any:
            return None if level is None else gain * level + shift

        return replace(
            self,
            calibration=tuple(
                Calibration(old.scale / gain, old.offset - shift * old.scale / gain, old.unit)
                for old in self.calibration or (Calibration(),)
            ),
            display=tuple((min(ends), max(ends)) for ends in (tuple(map(moved, ends)) for ends in self.display)),
            white=moved(self.white),
            black=tuple(map(moved, self.black)),
            nodata=moved(self.nodata),
            bits=None,
        )

    def of_errors(self) -> "Description":
        """For a map of standard deviations: the same grid and units, but no offsets, levels or looks."""
        return Description(
            spacing=self.spacing,
            channels=self.channels,
            calibration=tuple(Calibration(abs(old.scale), 0.0, old.unit) for old in self.calibration),
            nodata=None if self.nodata is None else math.nan,
            masked=self.masked,
            mosaic=self.mosaic,
            pattern=self.pattern,
            orientation=self.orientation,
            dpi=self.dpi,
            role="error map",
            zoom=self.zoom,
        )


_DEFAULTS = {entry.name: getattr(Description(), entry.name) for entry in fields(Description)}


def description_in(metadata: Mapping[str, Any]) -> Description:
    """The typed view of an image's metadata."""
    return Description(**{name: value for name, value in metadata.items() if name in _DEFAULTS})


def with_description(metadata: Mapping[str, Any], description: Description) -> dict[str, Any]:
    """`metadata` with these fields in place of its own. A default adds no entry."""
    entries = dict(metadata)
    for name, default in _DEFAULTS.items():
        if (value := getattr(description, name)) is None:
            entries.pop(name, None)
        elif name in entries or default is None or value != default:
            entries[name] = value
    return entries
