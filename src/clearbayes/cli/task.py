"""One task over a batch: read each image, restore it, and write the result."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from clearbayes.cli.batch import run_batch
from clearbayes.cli.cluster import Cluster
from clearbayes.cli.options import KnownNoise, Reading
from clearbayes.cli.output import Output
from clearbayes.cli.summary import summary_of


def run_task(
    task: Callable[..., Any],
    done: str,
    inputs: list[Path],
    output: Output,
    known: KnownNoise,
    reading: Reading,
    cluster: Cluster,
    also_read: Sequence[Path] = (),
) -> int:
    """Return the exit code. `done` names the outputs."""
    law, keywords = known.law(), reading.keywords()

    def job(source: Path, target: Path, options: Output) -> list[str]:
        image = cluster.share(reading.read(source, for_page=options.report is not None))
        given = law or known.for_image(image, keywords)
        estimate = task(image, noise=given, uncertainty=options.needs_std, **keywords)
        count = [f"{done} {len(estimate.companions) + 1} images"] * bool(estimate.companions)
        return summary_of(estimate, count + options.write(target, estimate, source.name), known)

    protected = [path for path in (reading.mask, known.noise, *also_read) if path]
    with cluster.connected():
        return run_batch(inputs, output, f"_{done}", job, protected)
