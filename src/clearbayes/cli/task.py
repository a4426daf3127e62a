"""One task over a batch: read each image, restore it, and write the result."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from clearbayes.cli.batch import run_batch
from clearbayes.cli.cluster import Cluster
from clearbayes.cli.options import KnownNoise, Reading
from clearbayes.cli.output import Output


def run_task(
    task: Callable[..., Any],
    done: str,
    inputs: list[Path],
    output: Output,
    known: KnownNoise,
    reading: Reading,
    cluster: Cluster,
    also_read: Sequence[Path] = (),
    describe: Callable[[Any], list[str]] | None = None,
) -> int:
    """Return the exit code. `done` names the outputs, and ends each file's notes unless `describe` words them."""
    law, keywords = known.law(), reading.keywords()

    def job(source: Path, target: Path, options: Output) -> list[str]:
        estimate = task(cluster.share(reading.read(source)), noise=law, uncertainty=options.needs_std, **keywords)
        notes = describe(estimate) if describe else [*estimate.notes, done]
        return [*notes, *options.write(target, estimate, source.name)]

    protected = [path for path in (reading.mask, known.noise, *also_read) if path]
    with cluster.connected():
        return run_batch(inputs, output, f"_{done}", job, protected)
