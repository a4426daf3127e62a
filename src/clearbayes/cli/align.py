"""``clearbayes align``."""

import time
from pathlib import Path
from typing import Any, Literal

import clearbayes as cb
from clearbayes.cli.console import progress_bar, say
from clearbayes.cli.frames import frames_among
from clearbayes.cli.options import Inputs, Reading
from clearbayes.cli.output import Output, prepare
from clearbayes.cli.paths import refuse_inputs, stack_target
from clearbayes.cli.summary import summary_of
from clearbayes.core.errors import InputError
from clearbayes.core.writing import replacing, together
from clearbayes.files.formats import stem_of

_TAG = "_aligned"


def _table(details: Any) -> str:
    rows = enumerate(zip(details.shifts, details.rotations, details.scales, strict=True))
    lines = (f"{frame},{down:.3f},{right:.3f},{angle:.4f},{scale:.5f}" for frame, ((down, right), angle, scale) in rows)
    return "\n".join(["frame,down,right,degrees,scale", *lines, ""])


def align(
    inputs: Inputs,
    /,
    *,
    output: Output = Output(),
    motion: Literal["shift", "rigid", "flexible"] = "rigid",
    reading: Reading = Reading(),
) -> None:
    """Move every frame of a series onto the first. The shifts are written to NAME_shifts.csv.

    Parameters
    ----------
    inputs
        One file with all frames, or a file for each, or a folder of them. The first frame is the reference.
    motion
        shift corrects shifts only. rigid also corrects rotation. flexible also corrects scale and local motion, and so
        undoes a specimen's own movement too.
    """
    if output.needs_std:
        raise InputError("align restores nothing, so it has no error map or report; leave those options out.")
    start = time.perf_counter()
    helpers = [reading.mask] if reading.mask else []
    paths, others = frames_among(inputs, _TAG, helpers)
    target = stack_target(inputs[0], paths[0], output.output, _TAG, output.suffix)
    table: Path = target.with_name(f"{stem_of(target)}_shifts.csv")
    refuse_inputs([*output.touched(target), table], [*paths, *helpers])
    if output.is_done(target) and table.exists():
        say(f"{target} exists; skipped")
        return
    prepare(target, output)
    if table.exists() and not (output.overwrite or output.skip_existing):
        raise InputError(f"{table} exists; pass --overwrite to replace it.")
    frames = [reading.read(path) for path in paths]
    with progress_bar(target.name):
        estimate = cb.align(frames if len(frames) > 1 else frames[0], motion=motion, **reading.keywords())
        with together("replace" if output.overwrite else "keep" if output.skip_existing else "refuse"):
            lost = output.write(target, estimate, target.name)
            with replacing(table) as staged:
                staged.write_text(_table(estimate.details), "ascii")
    summary = summary_of(estimate, [*lost, f"shifts in {table}"])
    say(f"{target} ({time.perf_counter() - start:.1f} s)", summary)
    for path, kind in others.items():
        say(f"left out: {path}, which is {kind}")
