"""The cards that say what went into a stack."""

from typing import Any

from astropy.io import fits

from clearbayes.core.text import printable_ascii

_MOST_NAMES = 999


def _move_origin(header: fits.Header, rows: int, columns: int) -> None:
    """For a grid that starts so many pixels before the one that the header describes."""
    for axis, step in (1, columns), (2, rows):
        if f"CTYPE{axis}" in header:
            header.setdefault(f"CRPIX{axis}", 0.0)
        for card in header.cards:
            if card.keyword[:6] == f"CRPIX{axis}" or card.keyword == f"LTV{axis}":
                card.value += step
            elif card.keyword == f"CNPIX{axis}":
                card.value -= step
    for key in [key for key in header if key.startswith(("DATASEC", "TRIMSEC", "BIASSEC"))]:
        del header[key]


def record_stack(header: fits.Header, details: Any) -> None:
    """Add a `StackDetails`. EXPTIME stays the first frame's, since the values are in its units."""
    for key in {key for key in header if key.startswith("IMCMB")} | {"SATURATE", "TOTEXP"}:
        header.remove(key, ignore_missing=True, remove_all=True)
    used = [frame for frame in details.frames if frame.used]
    header["NCOMBINE"] = len(used), "frames in this stack"
    if details.exposure is not None:
        header["TOTEXP"] = details.exposure, "[s] total exposure of the frames"
    for number, frame in enumerate(used[:_MOST_NAMES], 1):
        if frame.name:
            header[f"IMCMB{number:03}"] = printable_ascii(frame.name)
    for step in details.calibration:
        header.add_history(f"Calibration: {printable_ascii(step)}")
    if any(details.origin):
        _move_origin(header, *details.origin)
