"""``clearbayes stack``."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import clearbayes as cb
from clearbayes.cli.console import progress_bar, say
from clearbayes.cli.frames import frames_among
from clearbayes.cli.options import Flag, Inputs, KnownNoise, Preset, Reading
from clearbayes.cli.output import Output, prepare
from clearbayes.cli.paths import expand, refuse_inputs, stack_target

_TAG = "_stacked"


class _Files(Sequence[Any]):
    """Frames that are read when they are asked for, so that memory and open files do not grow with their number."""

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        self._paths, self._reading = paths, reading

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        return self._reading.read(self._paths[index])


def stack(
    inputs: Inputs,
    /,
    *,
    output: Output = Output(),
    known: KnownNoise = KnownNoise(),
    method: Literal["auto", "mean", "median", "mode", "trimmed", "moments", "mle"] = "auto",
    align: bool = True,
    dark: Path | None = None,
    flat: Path | None = None,
    denoise: Flag = False,
    factor: int = 1,
    blur: float = 0.0,
    preset: Preset = "balanced",
    reading: Reading = Reading(),
) -> None:
    """Combine frames of one scene into a better image.

    Parameters
    ----------
    inputs
        Image files, a folder of them, or one multi-page file. The first frame sets the grid.
    method
        auto matches exposures, weighs frames and rejects outliers; the others are the plain estimators.
    align
        Register the frames onto the first.
    dark
        A dark frame, subtracted from each.
    flat
        A flat field, by which each is divided.
    denoise
        Then remove the noise that is left.
    factor
        From 2 to 4: restore a grid that many times finer.
    blur
        With --factor, the sigma of the lens's blur, in pixels of the frames.
    preset
        Time against quality, for --denoise and --factor.
    """
    start, (found, failures) = time.perf_counter(), expand(inputs, _TAG)
    if failures:
        raise next(iter(failures.values()))
    helpers = [path for path in (dark, flat, reading.mask, known.noise) if path]
    given = set(map(os.path.realpath, helpers))
    paths, others = frames_among([path for path in found if os.path.realpath(path) not in given] or found)
    target = stack_target(inputs[0], paths[0], output.output, _TAG, output.suffix)
    # An earlier stack in the frames' folder may be replaced; a dark there may not.
    calibrations = [path for path, kind in others.items() if kind.endswith("frame")]
    refuse_inputs(output.touched(target), [*paths, *calibrations, *helpers])
    if output.is_done(target):
        say(f"{target} exists; skipped")
        return
    prepare(target, output)
    frames = reading.read(paths[0]) if len(paths) == 1 else _Files(paths, reading)
    calibration: dict[str, Any] = {name: cb.read(path) for name, path in (("dark", dark), ("flat", flat)) if path}
    with progress_bar(target.name):
        estimate = cb.stack(
            frames,
            known.law(),
            method=method,
            align=align,
            denoise=denoise,
            factor=factor,
            blur=blur,
            uncertainty=output.needs_std,
            preset=preset,
            **calibration,
            **reading.keywords(),
        )
    lost = output.write(target, estimate, target.name)
    say(f"{target}: {'; '.join([*estimate.notes, *lost])} ({time.perf_counter() - start:.1f} s)")
    for path, kind in others.items():
        say(f"left out: {path}, which is {kind}")
    for path, report in zip(paths, estimate.details.frames, strict=False):
        if len(paths) > 1 and not report.used:
            say(f"left out: {path}")
