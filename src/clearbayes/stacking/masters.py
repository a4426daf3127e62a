"""Master bias, dark and flat frames from what the user gave, checked against the frames that they are for."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.sequences import LazySequence
from clearbayes.core.source import as_array, as_image
from clearbayes.core.types import Floats
from clearbayes.stacking.aligning import register
from clearbayes.stacking.calibration import Calibration, same_exposure, typical
from clearbayes.stacking.combining import stack_frames
from clearbayes.stacking.frames import Frames, filter_of
from clearbayes.stacking.planning import StackOptions
from clearbayes.stacking.splitting import split_frames
from clearbayes.stacking.storage import temporary_store

_DEAD = 0.02  # of the flat's median: such a pixel sees nothing


def _items(lights: Frames, given: Any, name: str) -> Sequence[Any]:
    """One image or many, as a sequence."""
    rank = len(lights.first.layout.shape)
    if isinstance(given, Sequence) and not isinstance(given, str):
        if not len(given):
            raise InputError(f"there are no frames for {name}; pass at least one.")
        if not isinstance(given[0], list | tuple | Real) or np.ndim(given) > rank:
            return given if len(given) > 1 else _items(lights, given[0], name)
    image = as_image(given)
    return split_frames(image, None)[0] if as_array(image.data, name).ndim == rank + 1 else [image]


def _black(lights: Frames, image: Image) -> Any:
    """The black level that an image states, for each of its planes; None if it states none."""
    levels, layout = image.description.black, lights.first.layout
    if len(levels) not in (1, layout.colours):
        return None
    by_colour = np.broadcast_to(np.array(levels, np.float32), layout.colours)
    return np.tile(by_colour.repeat(layout.extent[0]), len(layout.units()))[:, None, None]


def _master(
    lights: Frames, items: Sequence[Any], name: str, calibration: Calibration, *, normalised: bool = False
) -> tuple[Floats, float]:
    """The mean of calibration frames without their outliers, in the lights' order of rows, and its typical error."""
    first, known = as_image(items[0]), lights.first.image.description
    lights.layout_of(first, name)
    # The lights' layout holds for these too, whatever their own files say.
    model = Image(first.data, lights.first.layout.axes, first.metadata).described(
        mosaic=known.mosaic, alpha=known.alpha
    )
    flipped = lights.is_upside_down(first)
    if flipped:
        model = replace(model, data=np.flip(as_array(model.data)[...], lights.first.layout.roles[2])).described(
            orientation=known.orientation
        )
    with_model = LazySequence(lambda at: items[at] if at else model, range(len(items)))
    frames = Frames(with_model, None, calibration=calibration, normalised=normalised, is_master=True)
    if len(items) == 1:
        return frames[0], 0.0
    with temporary_store() as store:
        alignment = register(frames, align=False, classify=False)
        stacked, _ = stack_frames(frames, alignment, StackOptions(master=True), store)
    return stacked.image, float(typical(stacked.std).mean())


def _offset_master(lights: Frames, items: Sequence[Any], name: str) -> tuple[Floats, float]:
    """A master bias or dark, on the lights' black level."""
    planes, error = _master(lights, items, name, Calibration())
    black, in_master = _black(lights, lights.first.image), _black(lights, as_image(items[0]))
    return planes if black is None or in_master is None or np.all(black == in_master) else planes + (
        black - in_master
    ), error


def _described(items: Sequence[Any], kind: str) -> str:
    if len(items) > 1:
        return f"a master {kind} of {len(items)} frames"
    name = as_image(items[0]).metadata.get("file")
    return f"the {kind} {name}" if name else f"a {kind}"


def _with_bias(lights: Frames, bias: Any) -> Calibration:
    if bias is None:
        return Calibration()
    if isinstance(bias, Real):
        if not np.isfinite(float(bias)):
            raise InputError(f"bias is {bias}; pass a finite level, or bias frames.")
        return Calibration(
            np.broadcast_to(lights.dtype.type(bias), lights.shape), notes=(f"took off a bias of {bias:g}",)
        )
    planes, error = _offset_master(lights, items := _items(lights, bias, "the bias"), "the bias")
    return Calibration(planes, notes=(f"took off {_described(items, 'bias')}",), offset_error=error)


def _with_darks(lights: Frames, known: Calibration, dark: Any) -> Calibration:
    """A master for each exposure time."""
    items, groups = _items(lights, dark, "the dark"), dict[float | None, list[int]]()
    for at in range(len(items)):
        seconds = as_image(items[at]).description.exposure
        groups.setdefault(next((other for other in groups if same_exposure(seconds, other)), seconds), []).append(at)
    wanted, darks, notes, error = lights.first.image.description.exposure, {}, list(known.notes), 0.0
    used = next(
        (seconds for seconds in groups if same_exposure(seconds, wanted)),
        None if None in groups else max(filter(None, groups), default=0.0),
    )
    for seconds in sorted(groups, key=lambda seconds: seconds != used):
        planes, noise = _offset_master(lights, chosen := LazySequence(items.__getitem__, groups[seconds]), "the dark")
        # A dark that lies far under the bias has had it taken off.
        if known.bias is not None and np.all(typical(planes) < typical(known.bias) / 2):
            planes = planes + known.bias
        darks[seconds] = planes
        if seconds == used:
            matches = same_exposure(seconds, wanted)
            share = 1.0 if matches or not seconds else (wanted or 0) / seconds
            notes.append(f"took off {_described(chosen, 'dark')}" + f", scaled from {seconds or 0:g} s" * (not matches))
            error = float(np.hypot(share * noise, (1 - share) * known.offset_error))
    found = replace(known, darks=darks, notes=tuple(notes), offset_error=error)
    if found.bias is None and (black := _black(lights, lights.first.image)) is not None:
        found = replace(found, bias=np.broadcast_to(black, lights.shape))
    found.offset(wanted, np.s_[:, :1, :1], "the first frame")  # refuses now what cannot be matched
    return found


def _flat_offset(lights: Frames, known: Calibration, items: Sequence[Any]) -> tuple[Calibration, str]:
    """What is taken off the flats, and words for it. Nothing is taken off a master that has had its own."""
    first, offsets = as_image(items[0]), replace(known, notes=())
    if first.metadata.get("calibrated") or known.level is None:
        pass
    elif len(items) > 1 or known.bias is not None or first.description.role == "flat":
        is_raw = np.all(typical(lights.planes(first, "the flat")).ravel() > 1.5 * known.level)
        if (
            is_raw
            and first.description.exposure is not None
            and known.darks
            and known.has_dark_for(first.description.exposure)
        ):
            return offsets, ", less its dark"
        if is_raw and known.bias is not None and (first.description.black == lights.first.image.description.black):
            scalable = first.description.exposure is not None and None not in known.darks
            return offsets if scalable else Calibration(known.bias), ", less the bias"
        if is_raw and len(items) > 1 and not first.description.black:
            return Calibration(np.broadcast_to(known.level[:, None, None], lights.shape)), ", less the dark's level"
    black = _black(lights, first)
    return Calibration(None if black is None else np.broadcast_to(black, lights.shape)), ""


def _with_flat(lights: Frames, known: Calibration, flat: Any) -> Calibration:
    items = _items(lights, flat, "the flat")
    if wanted := filter_of(lights.first.image):
        if not (chosen := [at for at, item in enumerate(items) if filter_of(as_image(item)) in ("", wanted)]):
            raise InputError(
                f"the flat was taken through the filter {as_image(items[0]).metadata['filter']} and the first frame "
                f"through {lights.first.image.metadata['filter']}; pass flats of that filter."
            )
        items = LazySequence(items.__getitem__, chosen)
    offsets, words = _flat_offset(lights, known, items)
    planes, error = _master(lights, items, "the flat", offsets, normalised=True)
    planes /= typical(planes)
    planes[~(planes > _DEAD)] = np.nan
    if known.level is None and (black := _black(lights, lights.first.image)) is not None:
        known = replace(known, bias=np.broadcast_to(black, lights.shape))  # the flat scales light, not the black level
    return replace(
        known, flat=planes, flat_error=error, notes=(*known.notes, f"divided by {_described(items, 'flat')}{words}")
    )


def calibration_for(lights: Frames, bias: Any, dark: Any, flat: Any) -> Calibration:
    """Each of `bias`, `dark` and `flat` is None, an image, or several; `bias` may be a number."""
    found = _with_bias(lights, bias)
    found = found if dark is None else _with_darks(lights, found, dark)
    return found if flat is None else _with_flat(lights, found, flat)
