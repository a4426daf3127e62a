"""One task over a batch: read each image, restore it, and write the result."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from clearbayes.cli.batch import Output, run_batch
from clearbayes.cli.options import KnownNoise, Reading


def run_task(
    task: Callable[..., Any],
    done: str,
    inputs: list[Path],
    output: Output,
    known: KnownNoise,
    reading: Reading,
    also_read: Sequence[Path] = (),
    describe: Callable[[Any], list[str]] | None = None,
) -> int:
    """Return the exit code. `done` names the outputs, and ends each file's notes unless `describe` words them."""
    law, keywords = known.law(), reading.keywords()

    def job(source: Path, target: Path, own: Output) -> list[str]:
        estimate = task(reading.read(source), noise=law, uncertainty=own.needs_std, **keywords)
        notes = describe(estimate) if describe else [*estimate.notes, done]
        return [*notes, *own.write(target, estimate, source.name)]

    protected = [path for path in (reading.mask, known.noise, *also_read) if path]
    return run_batch(inputs, output, f"_{done}", job, protected)
