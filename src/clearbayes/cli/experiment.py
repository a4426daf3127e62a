"""``clearbayes experiment``."""

import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from clearbayes.cli.console import say
from clearbayes.cli.options import Flag
from clearbayes.cli.output import Output, prepare
from clearbayes.core.errors import InputError, choose


def experiment(
    name: str,
    /,
    *,
    output: Annotated[Path, Parameter(name=("--output", "-o"))] = Path(),
    data: Path | None = None,
    overwrite: Flag = False,
) -> None:
    """Rerun a classic experiment, and write NAME.png and NAME.json.

    Parameters
    ----------
    name
        An experiment's name, "all" to run every one, or "list" to show their names.
    output
        The folder to write to.
    data
        A folder of clean images to use. By default, the samples that come with scikit-image.
    overwrite
        Replace files that exist.
    """
    from clearbayes.experiments import EXPERIMENTS, Samples, Sheet

    if name == "list":
        for key, module in EXPERIMENTS.items():
            say(f"{key:20}{(module.__doc__ or '').splitlines()[0]}")
        return
    chosen = EXPERIMENTS if name == "all" else {name: choose(EXPERIMENTS, name, "the experiment")}
    samples = Samples(data)
    if data is not None and output.resolve().is_relative_to(data.resolve()):
        raise InputError(f"the figures would land among the images in {data}; name another folder with -o.")
    for key in chosen:
        for ending in (".png", ".json"):
            prepare(output / (key + ending), Output(overwrite=overwrite))
    for key, module in chosen.items():
        start = time.perf_counter()
        module.run(samples, sheet := Sheet())
        sheet.save(output / key)
        for line in (*sheet.lines(), f"{output / key}.png ({time.perf_counter() - start:.1f} s)"):
            say(line)
