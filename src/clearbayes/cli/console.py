"""What commands show: a few lines per file, and a bar while a terminal waits."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

from clearbayes.core.progress import on_progress

command_line: ContextVar[str] = ContextVar("command_line")
"""The command that is running, as it would be typed."""


def _printable(text: str) -> str:
    """File names and headers may hold line breaks and terminal codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _show(text: str, stream: TextIO) -> None:
    """The work goes on if nobody listens any more, as after ``| head``."""
    encoding = stream.encoding or "utf-8"
    with suppress(OSError):
        print(_printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say(text: str, details: Sequence[str] = ()) -> None:
    """Print one line of results, and any details below it."""
    for line in (text, *(f"  {detail}" for detail in details)):
        _show(line, sys.stdout)


def complain(text: str) -> None:
    """Print one line about a failure."""
    _show(f"clearbayes: {text}", sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[None]:
    """Show the progress of the tasks inside this block, if there is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(_printable(label)), total=None)
        with on_progress(lambda share: bar.update(task, total=1, completed=share)):
            yield
