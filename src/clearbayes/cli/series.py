"""``clearbayes denoise --series``: files that are restored together, and written one by one."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from clearbayes.cli.batch import run_batch
from clearbayes.cli.options import KnownNoise, Reading
from clearbayes.cli.output import Output
from clearbayes.cli.paths import expand
from clearbayes.cli.summary import summary_of
from clearbayes.core.errors import InputError

_TAG = "_denoised"


def run_series(
    task: Callable[..., Any], inputs: list[Path], output: Output, known: KnownNoise, reading: Reading
) -> int:
    """Return the exit code. Nothing is restored until the outputs are known to be safe, and one of them is due."""
    from clearbayes.tasks.estimate_noise import as_intensity
    from clearbayes.tasks.frames import frame_of, joined

    (paths, failures), law, keywords = expand(inputs, _TAG), known.law(), reading.keywords()
    if failures:
        raise next(iter(failures.values()))
    frames = [as_intensity(reading.read(path, for_page=True)) for path in paths]
    if any(frame.companions for frame in frames):
        raise InputError("--series takes one image from each file, and these hold several; choose one with --scene.")
    series = joined(frames, reading.axes) if len(frames) > 1 else _bands_as_dates(frames[0], reading.axes)
    keywords["axes"] = series.axes

    @cache
    def restored() -> Any:
        """The estimate, or why there is none: a failure is not worth repeating for each file."""
        try:
            return task(
                series, noise=law or known.for_image(series, keywords), uncertainty=output.needs_std, **keywords
            )
        except InputError as error:
            return error

    def job(source: Path, target: Path, options: Output) -> list[str]:
        if isinstance(estimate := restored(), InputError):
            raise estimate
        index = paths.index(source)
        if len(frames) > 1:
            part = frame_of(estimate, index, frames[index], keywords["mask"])
        else:
            part = _with_bands(estimate, frames[0], reading.axes)
        written = options.write(target, part, source.name)
        return written if index else summary_of(part, written, known)

    return run_batch(inputs, output, _TAG, job, [path for path in (reading.mask, known.noise) if path])


def _bands_as_dates(image: Any, axes: str | None) -> Any:
    """A single file, with its bands as the dates unless it has an axis of time."""
    from clearbayes.core.source import Source

    letters = Source.of(image, axes).layout.axes
    dates = "T" if "T" in letters else next((letter for letter in letters if letter not in "YXS"), None)
    if dates is None:
        raise InputError("--series needs several files, or one file with a band or a page for each date.")
    return replace(image, axes=letters.replace(dates, "T"))


def _with_bands(estimate: Any, image: Any, axes: str | None) -> Any:
    """The result under the file's own axes again, so that its bands keep their names."""
    from clearbayes.core.source import Source
    from clearbayes.tasks.metadata import carried_metadata

    source = Source.of(image, axes)
    return replace(estimate, axes=source.layout.axes, metadata=carried_metadata(source, estimate.metadata["history"]))
