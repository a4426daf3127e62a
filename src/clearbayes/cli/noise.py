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
    """Measure an image's noise, and print its kind and strength.

    Parameters
    ----------
    image
        An image file.
    output
        Save the result as JSON. Pass that file as --noise to treat other images from the same camera alike.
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
