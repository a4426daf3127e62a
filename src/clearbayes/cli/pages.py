"""The report pages of a batch, and their index."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from clearbayes.core.errors import InputError

_MARK = b'content="clearbayes index"'


def page_names(index: Path, targets: Sequence[Path]) -> list[Path]:
    """A page for each result, beside the index. Results of one name in several folders are numbered."""
    pages, seen = [], Counter[str]()
    for target in targets:
        seen[name := target.name.casefold()] += 1
        pages.append(index.with_stem(f"{index.stem}_{target.name}{f'_{seen[name]}' * (seen[name] > 1)}"))
    return pages


def check_index(index: Path, *, overwrite: bool, resume: bool) -> None:
    """A resumed batch renews its own index; any other file needs --overwrite."""
    if os.path.exists(index) and not overwrite and not (resume and _MARK in index.read_bytes()[:200]):
        raise InputError(f"{index} exists; pass --overwrite to replace it.")


def write_index(index: Path, entries: Sequence[tuple[Path, Path | None, Sequence[str]]]) -> None:
    """List each input with its summary, and with a link to its page if that exists."""
    from clearbayes import report

    index.parent.mkdir(parents=True, exist_ok=True)
    links = [
        (str(source), page.name if page and os.path.exists(page) else None, lines) for source, page, lines in entries
    ]
    report.write_index(index, links)
