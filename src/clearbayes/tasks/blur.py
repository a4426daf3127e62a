"""The blur of each channel of an image, from whatever the user or the file says of it."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from clearbayes.core.description import Description
from clearbayes.core.errors import InputError
from clearbayes.core.layout import centred
from clearbayes.core.source import Source, as_image
from clearbayes.core.types import Floats
from clearbayes.observation.psf import checked_psf, measure_psf, named_psf
from clearbayes.psf import Confocal, LightSheet, Microscope, TwoPhoton, Widefield, cleaning
from clearbayes.psf.optics import microscope_for

_STAR_SIDE = 2048
_MICROSCOPES: dict[str, Any] = {
    "widefield": Widefield,
    "confocal": Confocal,
    "two-photon": TwoPhoton,
    "light-sheet": LightSheet,
}


def _micrometres(known: Description, letters: str) -> list[float] | None:
    steps = [known.spacing.get(letter) for letter in letters]
    return [step.to("µm") for step in steps if step] if all(step and step.kind == "length" for step in steps) else None


def _from_stars(source: Source, channel: int) -> Floats:
    layout = source.layout
    unit = next(unit for unit in layout.units() if layout.channel_of(unit) == channel)
    values, valid = source.read(layout.within(unit, tuple(centred(side, _STAR_SIDE) for side in layout.extent)))
    grey = np.where(valid, values, np.nan).mean(axis=0)
    return measure_psf(grey if "Z" in layout.axes and len(grey) > 1 else grey[0])


def _named_microscope(text: str) -> Microscope | None:
    """From a shorthand such as ``confocal:na=1.4,wavelength=0.52,immersion=1.518``."""
    name, _, settings = text.lower().partition(":")
    if (kind := _MICROSCOPES.get(name.strip())) is None:
        return None
    try:
        numbers = {key.strip(): float(value) for key, value in (setting.split("=") for setting in settings.split(","))}
        return kind(**numbers)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        known = ", ".join(entry.name for entry in fields(kind))
        raise InputError(f"the PSF is {text!r}; write {name}:na=0.8,wavelength=0.52, with any of {known}.") from error


def _from_optics(source: Source, microscope: Microscope, spacing: Sequence[float] | None) -> Floats:
    layout = source.layout
    letters = "ZYX" if layout.size("Z") > 1 else "YX"
    steps = _micrometres(source.image.description, letters) if spacing is None else spacing[-len(letters) :]
    if steps is None or len(steps) != len(letters):
        raise InputError(
            f"a PSF from optics needs the voxel size along {letters}; pass spacing= (--spacing) in micrometres."
        )
    return microscope.kernel(steps, layout.extent[-len(letters) :])


def _from_picture(source: Source, given: Any, spacing: Sequence[float] | None, notes: list[str]) -> Floats:
    image = as_image(given)
    psf = np.asarray(image.data)[..., :3].mean(axis=2) if image.axes == "YXS" else np.asarray(image.data)
    checked_psf(psf)
    psf, letters = psf.astype(np.float64), "ZYX"[-psf.ndim :]
    if (shifted := cleaning.from_fft_order(psf)) is not None:
        psf = shifted
        notes.append("the PSF was in FFT order, and was centred")
    if found := cleaning.without_background(psf):
        psf = found[0]
        notes.append(f"took a background of {found[1]:.4g} off the PSF, and centred it")
    ours = _micrometres(source.image.description, letters) if spacing is None else spacing[-psf.ndim :]
    theirs = _micrometres(image.description, letters)
    if (
        ours
        and theirs
        and len(ours) == psf.ndim
        and (coarser := cleaning.resampled(psf, np.divide(ours, theirs).tolist())) is not None
    ):
        psf = coarser
        notes.append(f"resampled the PSF from pixels of {theirs[-1]:.3g} to {ours[-1]:.3g} µm")
    return psf


def _one_for_each(source: Source, given: Any) -> list[Any]:
    """One entry for all channels, or one for each."""
    count, optics = source.layout.size("C"), source.image.description.optics
    if given is None:
        microscopes = list(map(microscope_for, optics))
        if not microscopes or None in microscopes:
            raise InputError(
                "no PSF is given, and the file does not state the kind of microscope, its aperture, immersion and "
                "wavelength; pass a PSF (--psf): a picture of a bead, stars, gaussian:SIGMA or widefield:na=..."
            )
        return microscopes
    if isinstance(given, list | tuple) and given and isinstance(given[0], Microscope | str):
        return list(given)
    image = None if isinstance(given, Microscope | str) else as_image(given)
    if image is None or count == 1 or "C" not in (image.axes or ""):
        return [given]
    axes = str(image.axes)
    planes = np.moveaxis(np.asarray(image.data), axes.index("C"), 0)
    return [type(image)(plane, axes.replace("C", ""), image.metadata) for plane in planes]


def blurs_of(source: Source, given: Any, spacing: Sequence[float] | None) -> tuple[Floats, list[str]]:
    """The PSFs as (1 or channels, planes, rows, columns), each summing to 1; and notes on what was done to them."""
    layout, psfs, notes = source.layout, [], list[str]()
    if len(entries := _one_for_each(source, given)) not in (1, layout.size("C")):
        raise InputError(f"there are {len(entries)} PSFs for {layout.size('C')} channels; pass one, or one for each.")
    for channel, entry in enumerate(entries):
        microscope = _named_microscope(entry) if isinstance(entry, str) else entry
        if isinstance(microscope, Microscope):
            psf = _from_optics(source, microscope, spacing)
            notes += [f"PSF from the file's optics: {type(microscope).__name__}, NA {microscope.na:g}"] * (
                given is None
            )
        elif isinstance(entry, str):
            psf = _from_stars(source, channel) if entry.lower() == "stars" else named_psf(entry)
            psf = psf.sum(axis=0) if layout.extent[1] == 1 and psf.ndim == 2 else psf
        else:
            psf = _from_picture(source, entry, spacing, notes)
        psfs.append(np.array(checked_psf(psf), ndmin=3))
    shape = np.max([psf.shape for psf in psfs], axis=0)
    pads = (
        [
            (full // 2 - side // 2, (full - 1) // 2 - (side - 1) // 2)
            for side, full in zip(psf.shape, shape, strict=True)
        ]
        for psf in psfs
    )
    return np.array(list(map(np.pad, psfs, pads))), list(dict.fromkeys(notes))
