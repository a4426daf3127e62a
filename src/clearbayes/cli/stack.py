"""``clearbayes stack``."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.cli.console import progress_bar, say
from clearbayes.cli.frames import calibration_files, frames_among, level_in, taken_through
from clearbayes.cli.options import Flag, Inputs, KnownNoise, Preset, Reading
from clearbayes.cli.output import Output, prepare
from clearbayes.cli.paths import refuse_inputs, stack_target
from clearbayes.cli.prior import ChosenPrior
from clearbayes.cli.summary import summary_of
from clearbayes.core.sequences import LazySequence

_TAG = "_stacked"
Masters = Annotated[list[Path] | None, Parameter(negative=())]


def _on_demand(paths: Sequence[Path], read: Callable[[Path], Any], **metadata: Any) -> Sequence[Any]:
    """Frames that are read when they are asked for, so that memory and open files do not grow with their number."""

    def named(path: Path) -> Any:
        image = read(path)
        return replace(image, metadata={**image.metadata, "file": path.name, **metadata})

    return LazySequence(named, paths)


def stack(
    inputs: Inputs,
    /,
    *,
    output: Output = Output(),
    known: KnownNoise = KnownNoise(),
    method: Literal["auto", "mean", "median", "mode", "trimmed", "moments", "mle"] = "auto",
    align: bool = True,
    filter: str | None = None,
    bias: Masters = None,
    dark: Masters = None,
    flat: Masters = None,
    grid: Literal["first", "union"] = "first",
    reject: float = 3.6,
    normalise: Literal["full", "background", "none"] = "full",
    moving: Literal["auto", "first", "remove"] = "auto",
    denoise: Flag = False,
    factor: int = 1,
    blur: float = 0.0,
    preset: Preset = "balanced",
    chosen: ChosenPrior = ChosenPrior(),
    reading: Reading = Reading(),
) -> None:
    """Combine frames of one scene into a better image.

    Parameters
    ----------
    inputs
        Image files, a folder of them, or one multi-page file. The others are matched to the first frame.
    method
        auto matches exposures, weights the frames and rejects outliers. The other methods do none of that.
    align
        Align the frames to the first.
    filter
        Stack only the frames whose FITS header names this FILTER. Frames of different filters are refused,
        unless you pass "all".
    bias
        A bias frame, a folder of them, or a number. Repeat the option for several files.
    dark
        A dark frame or a folder of them, subtracted from each frame. With --bias, it is scaled to the exposure time.
    flat
        A flat field or a folder of them, by which each frame is divided.
    grid
        first keeps the first frame's field of view. union covers all frames, which makes a mosaic.
    reject
        Reject values that differ from the other frames by more than this many sigmas; 0 keeps all.
    normalise
        What is matched to the first frame: exposure and background (full), only the background, or nothing.
    moving
        first shows moving things where they are in the first frame, and remove takes them out. auto removes them
        from star fields only.
    denoise
        Denoise the stack afterwards.
    factor
        From 2 to 4: give the result that many times more pixels along each side, using the shifts between frames.
    blur
        With --factor, also undo a Gaussian lens blur of this sigma, in pixels of the frames.
    preset
        Trades speed for quality in --denoise and --factor.
    """
    start = time.perf_counter()
    level = level_in(bias)
    named = {"bias": bias if level is None else None, "dark": dark, "flat": flat}
    masters = {kind: calibration_files(places, kind, _TAG) for kind, places in named.items() if places}
    helpers = [path for path in (*chain(*masters.values()), reading.mask, known.noise) if path]
    lights, others = frames_among(inputs, _TAG, helpers)
    paths = lights if filter is None or filter == "all" else taken_through(lights, filter)
    tag = _TAG if filter is None else f"_{re.sub('[^0-9A-Za-z+-]+', '-', filter)}{_TAG}"
    target = stack_target(inputs[0], paths[0], output.output, tag, output.suffix)
    # An earlier stack in the frames' folder may be replaced; a dark there may not.
    calibrations = [path for path, kind in others.items() if kind.endswith("frame")]
    refuse_inputs(output.touched(target), [*lights, *calibrations, *helpers])
    if output.is_done(target):
        say(f"{target} exists; skipped")
        return
    prepare(target, output)
    overridden = {"filter": ""} if filter == "all" else {}
    frames = reading.read(paths[0]) if len(paths) == 1 else _on_demand(paths, reading.read, **overridden)
    read_master = partial(reading.read, calibration=True)
    calibration: dict[str, Any] = {"bias": level} | {
        kind: _on_demand(files, read_master) for kind, files in masters.items()
    }
    with progress_bar(target.name):
        estimate = cb.stack(
            frames,
            known.law() or known.for_image(reading.read(paths[0]), reading.keywords()),
            method=method,
            align=align,
            grid=grid,
            reject=reject,
            normalise=normalise,
            moving=moving,
            denoise=denoise,
            factor=factor,
            blur=blur,
            uncertainty=output.needs_std,
            preset=preset,
            prior=chosen.loaded(),
            **calibration,
            **reading.keywords(),
        )
    lost = output.write(target, estimate, target.name)
    say(f"{target} ({time.perf_counter() - start:.1f} s)", summary_of(estimate, lost, known))
    for path, kind in others.items():
        say(f"left out: {path}, which is {kind}")
