"""Running a task over many files without ever losing one."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from clearbayes.cli.console import complain, progress_bar, say
from clearbayes.cli.output import Output, prepare
from clearbayes.cli.pages import check_index, page_names, write_index
from clearbayes.cli.paths import batch_targets, expand, refuse_inputs, refuse_shared
from clearbayes.core.errors import InputError, cause_of


def run_batch(
    inputs: Sequence[Path],
    options: Output,
    tag: str,
    job: Callable[[Path, Path, Output], Sequence[str]],
    also_read: Sequence[Path] = (),
) -> int:
    """Call ``job(source, target, options)``, which returns its summary, for each input. Return the exit code."""
    sources, failures = expand(inputs, tag)
    targets = batch_targets(inputs, sources, options.output, tag, options.suffix)
    index = options.report if len(sources) > 1 else None
    pages = page_names(index, targets) if index else [options.report] * len(targets)
    jobs = [
        (source, target, replace(options, report=page))
        for source, target, page in zip(sources, targets, pages, strict=True)
    ]
    refuse_inputs([file for _, target, output in jobs for file in output.touched(target)], [*sources, *also_read])
    refuse_shared((source, file) for source, target, output in jobs for file in output.files(target))
    if index:
        check_index(index, overwrite=options.overwrite, resume=options.skip_existing)
    for failure in failures.values():
        complain(str(failure))
    failed, done, skipped = list(failures), 0, 0
    summaries: dict[Path, Sequence[str]] = {}
    for source, target, output in jobs:
        start = time.perf_counter()
        try:
            if output.is_done(target):
                skipped += 1
                continue
            if os.path.exists(source):
                prepare(target, output)
            with progress_bar(source.name):
                notes = job(source, target, output)
        except Exception as error:  # whatever one file does, the others are still owed their turn
            message = str(error) if isinstance(error, InputError) else f"{cause_of(error)}."
            complain(message if str(source) in message or str(target) in message else f"{source}: {message}")
            failed.append(source)
            summaries[source] = [message]
        else:
            done += 1
            summaries[source] = notes
            say(f"{source} -> {target} ({time.perf_counter() - start:.1f} s)", notes)
    if index:
        write_index(
            index, [(source, output.report, summaries.get(source, ["done earlier"])) for source, _, output in jobs]
        )
    if done + len(failed) > 1 or skipped:
        say(f"{done} done, {skipped} skipped, {len(failed)} failed{': ' * bool(failed)}{', '.join(map(str, failed))}")
    return 2 if failed else 0
