"""Running a task over many files without ever losing one."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from clearbayes.cli.console import complain, progress_bar, say
from clearbayes.cli.output import Output, prepare
from clearbayes.cli.paths import batch_targets, expand, refuse_inputs, refuse_shared
from clearbayes.core.errors import InputError


def run_batch(
    inputs: Sequence[Path],
    options: Output,
    tag: str,
    job: Callable[[Path, Path, Output], Sequence[str]],
    also_read: Sequence[Path] = (),
) -> int:
    """Call ``job(source, target, options)``, which returns notes, for each input. Return the exit code."""
    sources = expand(inputs, tag)
    targets = batch_targets(inputs, sources, options.output, tag)
    page = options.report if len(sources) > 1 else None
    jobs = [
        (source, target, replace(options, report=page.with_stem(f"{page.stem}_{target.name}")) if page else options)
        for source, target in zip(sources, targets, strict=True)
    ]
    written = [(source, file) for source, target, own in jobs for file in own.files(target)]
    refuse_inputs([file for _, file in written], [*sources, *also_read])
    refuse_shared(written)
    failed, skipped = [], 0
    for source, target, own in jobs:
        if options.skip_existing and target.exists():
            skipped += 1
            continue
        start = time.perf_counter()
        try:
            if source.exists():
                prepare(target, own)
            with progress_bar(source.name):
                notes = job(source, target, own)
        except Exception as error:  # whatever one file does, the others are still owed their turn
            message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            complain(message if str(source) in message or str(target) in message else f"{source}: {message}")
            failed.append(str(source))
        else:
            say(f"{source} -> {target}: {'; '.join(notes)} ({time.perf_counter() - start:.1f} s)")
    if len(sources) > 1 or skipped:
        done = len(sources) - len(failed) - skipped
        say(f"{done} done, {skipped} skipped, {len(failed)} failed{': ' * bool(failed)}{', '.join(failed)}")
    return 2 if failed else 0
