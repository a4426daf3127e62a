"""``clearbayes noise``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.cli.console import say
from clearbayes.cli.options import Flag, KnownSensor, Reading
from clearbayes.cli.output import Output, prepare
from clearbayes.cli.paths import refuse_inputs


def noise(
    image: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(name=("--output", "-o"))] = None,
    overwrite: Flag = False,
    sensor: KnownSensor = KnownSensor(),
    reading: Reading = Reading(),
) -> None:
    """Say what noise an image has.

    Parameters
    ----------
    image
        An image file.
    output
        Save the law as JSON, to treat a series alike with --noise.
    overwrite
        Replace that file if it exists.
    """
    if output is not None:
        refuse_inputs([output], [path for path in (image, reading.mask) if path])
        prepare(output, Output(overwrite=overwrite))
    law = cb.estimate_noise(reading.read(image), **sensor.keywords(), **reading.keywords())
    say(f"{image}: {law}")
    if output is not None:
        cb.noise.save(output, law)
