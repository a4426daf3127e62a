"""The blur of each channel of an image, from what the user or the file says of it, and from the image itself."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from clearbayes.blur_estimation.given import Contradiction, tested
from clearbayes.blur_estimation.hypotheses import LEAST_SIDE, Blur, find_blur
from clearbayes.blur_estimation.sample import picture_of
from clearbayes.blur_estimation.spectrum import has_points
from clearbayes.core.description import Description
from clearbayes.core.errors import InputError
from clearbayes.core.layout import centred
from clearbayes.core.source import Source, as_image
from clearbayes.core.survey import survey_of
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.channel import colour_noise
from clearbayes.estimators.inverse.mosaic import Sites
from clearbayes.estimators.tiled import channel_laws, split_map
from clearbayes.noise import Gaussian, NoiseLaw
from clearbayes.observation.beads import passes_focus
from clearbayes.observation.psf import checked_psf, measure_psf, named_psf, psf_if_points
from clearbayes.psf import Confocal, LightSheet, Microscope, TwoPhoton, Widefield, cleaning
from clearbayes.psf.optics import microscope_for

_STAR_FIELD, _BEAD_FIELD = (1, 2048, 2048), (96, 512, 512)  # the most planes, rows and columns that are searched
_LEAST_FIELD = 64  # pixels; a smaller picture of a PSF shows one bead
_UNDERSTATED = 3.0
_NOTABLE = 0.5  # of the noise's variance
_NEGLIGIBLE = 0.02  # of the contrast; rounding to 8 bits leaves less
_MICROSCOPES: dict[str, Any] = {
    "widefield": Widefield,
    "confocal": Confocal,
    "two-photon": TwoPhoton,
    "light-sheet": LightSheet,
}


def _micrometres(known: Description, letters: str) -> list[float] | None:
    steps = [known.spacing.get(letter) for letter in letters]
    return [step.to("µm") for step in steps if step] if all(step and step.kind == "length" for step in steps) else None


def _grey_field(source: Source, channel: int, most: tuple[int, ...]) -> Floats:
    layout = source.layout
    unit = next(unit for unit in layout.units() if layout.channel_of(unit) == channel)
    values, valid = source.read(layout.within(unit, tuple(map(centred, layout.extent, most, (1, *layout.mosaic)))))
    grey = np.where(valid, values, np.nan)
    if layout.mosaic != (1, 1):  # the photosites side by side, each colour on the same sky and with the same contrast
        grey -= np.nanmedian(grey, axis=(1, 2, 3), keepdims=True)
        grey = Sites(layout.mosaic, "W" * len(grey)).spread(grey / np.nanstd(grey, axis=(1, 2, 3), keepdims=True))
    return grey.mean(axis=0)


def _is_volume(source: Source, channel: int) -> bool:
    """Whether the planes are slices. A plain TIFF does not name its axis, and then the light must pass its focus."""
    letter = source.layout.planes_axis
    return letter == "Z" or (letter not in ("", "T") and passes_focus(_grey_field(source, channel, _BEAD_FIELD)))


def _star_field(source: Source, channel: int) -> Floats:
    if _is_volume(source, channel):
        return _grey_field(source, channel, _BEAD_FIELD)
    return _grey_field(source, channel, _STAR_FIELD)[0]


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
    unnamed = layout.planes_axis not in ("", "T") and spacing is not None and len(spacing) == 3
    letters = "ZYX" if layout.size("Z") > 1 or unnamed else "YX"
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
    if psf.ndim > 1 and min(psf.shape[-2:]) >= _LEAST_FIELD and (beads := psf_if_points(psf, fewest=3)) is not None:
        psf = beads
        notes.append("the PSF's picture holds several beads or stars, so their median was taken")
    elif found := cleaning.without_background(psf):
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
    """One entry for all channels, or one for each; None where nothing is known."""
    count, optics = source.layout.size("C"), source.image.description.optics
    if given is None:
        microscopes = list(map(microscope_for, optics))
        return [None] if not microscopes or None in microscopes else microscopes
    if isinstance(given, list | tuple) and given and isinstance(given[0], Microscope | str):
        return list(given)
    image = None if isinstance(given, Microscope | str) else as_image(given)
    if image is None or count == 1:
        return [given]
    spatial = "ZYX"[-sum(side > 1 for side in source.layout.extent) :]
    axes = image.axes or ("C" + spatial) * (np.ndim(image.data) > len(spatial) and len(image.data) == count)
    if "C" not in axes:
        return [given]
    planes = np.moveaxis(np.asarray(image.data), axes.index("C"), 0)
    return [type(image)(plane, axes.replace("C", ""), image.metadata) for plane in planes]


def _stated(source: Source, channel: int, entry: Any, spacing: Sequence[float] | None, notes: list[str]) -> Floats:
    """The PSF that an entry stands for, as (planes, rows, columns)."""
    microscope = _named_microscope(entry) if isinstance(entry, str) else entry
    if isinstance(microscope, Microscope):
        psf = _from_optics(source, microscope, spacing)
    elif isinstance(entry, str):
        psf = measure_psf(_star_field(source, channel)) if entry.lower() == "stars" else named_psf(entry)
        psf = psf.sum(axis=0) if source.layout.extent[1] == 1 and psf.ndim == 2 else psf
    else:
        psf = _from_picture(source, entry, spacing, notes)
    source.layout.along_axes(psf := np.array(checked_psf(psf), ndmin=3))
    return psf


def _tested(source: Source, channel: int, psf: Floats) -> Blur:
    if psf.size == 1 or source.layout.mosaic != (1, 1):  # a mosaic's aliasing would pass for detail
        return Blur(psf)
    return tested(picture_of(source, channel, volume=len(psf) > 1), psf)


def can_test_under(law: Any) -> bool:
    """Whether a PSF can be tested under this noise. Strongly correlated noise and outliers would pass for detail."""
    return not (isinstance(law, NoiseLaw) and (law.has_outliers or law.channel(0).spectrum is not None))


def objection_to(source: Source, psf: Floats) -> str | None:
    """Why the image cannot have been blurred by this PSF, if it cannot."""
    try:
        blurs = [_tested(source, channel, psf) for channel in range(source.layout.channels)]
    except Contradiction as cause:
        return str(cause)
    return "the image is too sharp for the PSF" if any(blur.psf.size == 1 for blur in blurs) else None


def _found(source: Source, channel: int) -> Blur:
    """From stars or beads, or else from the edges of a picture."""
    picture = picture_of(source, channel)
    if min(picture.grey.shape) < LEAST_SIDE:
        raise InputError(
            f"no PSF is given, and finding one takes {LEAST_SIDE}x{LEAST_SIDE} pixels or more; pass a PSF (--psf): "
            "a picture of a bead, gaussian:SIGMA or widefield:na=..."
        )
    is_volume = _is_volume(source, channel)
    pointed = has_points(picture) or (is_volume and has_points(picture_of(source, channel, volume=True)))
    if pointed and (psf := psf_if_points(_star_field(source, channel))) is not None:
        return Blur(psf, note="measured the PSF from stars or beads")
    blur = find_blur(picture)
    if is_volume and blur.psf.size == 1 and pointed:
        return replace(blur, note="too few whole, isolated beads to measure a PSF, so only noise was removed; pass one")
    if source.layout.mosaic != (1, 1) and blur.psf.size > 1:  # it was found on the grid of one site
        finer = cleaning.resampled(np.array(blur.psf, ndmin=3)[0], [1 / period for period in source.layout.mosaic])
        blur = replace(blur, psf=checked_psf(finer))
    return replace(blur, note=blur.note + ", but none between planes" * (is_volume and blur.psf.size > 1))


def blurs_of(
    source: Source, given: Any, spacing: Sequence[float] | None, *, exact: bool = False
) -> tuple[list[Blur], list[str]]:
    """Each channel's blur, and notes on how it was found. An `exact` PSF is not tested against the image."""
    layout, notes = source.layout, list[str]()
    if len(entries := _one_for_each(source, given)) not in (1, layout.size("C")):
        raise InputError(f"there are {len(entries)} PSFs for {layout.size('C')} channels; pass one, or one for each.")
    psfs = [None if entry is None else _stated(source, at, entry, spacing, notes) for at, entry in enumerate(entries)]
    if given is None:
        notes += [f"PSF from the file's optics: {type(each).__name__}, NA {each.na:g}" for each in entries if each]

    def blur_of(channel: int) -> Blur:
        psf, entry = psfs[channel % len(psfs)], entries[channel % len(psfs)]
        if psf is None:
            return _found(source, channel)
        if exact or (isinstance(entry, str) and entry.lower() == "stars"):  # those are the image's own points
            return Blur(psf)
        try:
            return _tested(source, channel, psf)
        except Contradiction as cause:
            where = f"in channel {channel}, " * (layout.channels > 1)
            other = "It came from the file's optics; pass another" if given is None else "Leave it out to have it found"
            raise InputError(f"{where}{cause}. {other}, or pass exact_psf=True (--exact-psf) to insist.") from None

    blurs = thread_map(blur_of, range(layout.channels))
    if errors := [blur.error for blur in blurs if blur.error > _NOTABLE * blur.noise]:
        notes.append(f"counted the PSF's own error as more noise, of sigma {max(errors) ** 0.5:.2g}")
    notes += [f"channel {at}: " * (len(blurs) > 1) + blur.note for at, blur in enumerate(blurs) if blur.note]
    return blurs, list(dict.fromkeys(notes))


def stacked(blurs: Sequence[Blur]) -> Floats:
    """The PSFs as (channels, planes, rows, columns); there is one if they are all the same."""
    psfs = [np.array(blur.psf, ndmin=3) for blur in blurs]
    psfs = psfs[:1] if all(np.array_equal(psf, psfs[0]) for psf in psfs) else psfs
    shape = np.max([psf.shape for psf in psfs], axis=0)
    pads = (
        [
            (full // 2 - side // 2, (full - 1) // 2 - (side - 1) // 2)
            for side, full in zip(psf.shape, shape, strict=True)
        ]
        for psf in psfs
    )
    return np.array(list(map(np.pad, psfs, pads)))


def refuse_understated(source: Source, law: NoiseLaw | None, blurs: Sequence[Blur]) -> None:
    """Deblurring amplifies whatever noise the law leaves out. A little is allowed for; much means a mistake."""
    plain, sigmas = split_map(law, source)
    if plain is None or sigmas is not None or plain.has_outliers:
        return
    for channel, (blur, given) in enumerate(zip(blurs, channel_laws(plain, source.layout), strict=True)):
        survey = survey_of(source, channel, windows=4)
        known = survey.values[0][survey.valid[0]]
        if blur.white and known.size:
            sigma, found = colour_noise(given.channel(0), known, float(known.std())).sigma, blur.white**0.5
            if found > max(_UNDERSTATED * sigma, _NEGLIGIBLE * float(known.std())) and given != Gaussian(0):
                raise InputError(
                    f"the noise is given as sigma {sigma:.3g}, but the image holds at least {found:.3g}, which "
                    "deblurring would amplify; check its units, or leave it out to have it estimated."
                )
