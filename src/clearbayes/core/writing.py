"""The one way to write: a result and its side files appear whole and together, or not at all."""

import filecmp
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from clearbayes.core.errors import InputError, cause_of

Existing = Literal["replace", "refuse", "keep"]
"""What happens to a file that is in the way. ``keep`` accepts it only if it equals the new one, or is a part of it."""


@dataclass
class _Change:
    """`target` gets the content that is staged in `folder`, or is removed if there is none.

    ``extends(new, target)`` tells whether the new content only adds to the old.
    """

    target: Path
    folder: Path
    new: Path | None
    extends: Callable[[Path, Path], bool] | None = None

    @property
    def old(self) -> Path:
        return self.folder / "old"


def _files_in(path: Path) -> list[Path]:
    return sorted(entry for entry in path.rglob("*") if entry.is_file()) if path.is_dir() else [path]


def _is_same(first: Path, second: Path) -> bool:
    names = [[file.relative_to(root) for file in _files_in(root)] for root in (first, second)]
    return names[0] == names[1] and all(filecmp.cmp(first / name, second / name, shallow=False) for name in names[0])


def _sync(new: Path, like: Path) -> None:
    """Bring the bytes to the disk, which is when some file systems report an error, and keep the access rights."""
    for file in _files_in(new):
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())
    if like.exists() and like.is_dir() == new.is_dir():
        with suppress(OSError, AttributeError):  # only a group's members may choose it, and only on Unix
            os.chown(new, -1, like.stat().st_gid)
        shutil.copymode(like, new)


@dataclass
class _Transaction:
    """Changes that are staged beside their targets. The first is the result; the others are its side files."""

    existing: Existing
    changes: list[_Change] = field(default_factory=list)
    cleanup: ExitStack = field(default_factory=ExitStack)

    def stage(self, target: Path, name: str | None) -> _Change:
        """A hidden folder on the target's file system, from where a rename cannot run out of room."""
        folder = Path(tempfile.mkdtemp(prefix=".clearbayes-", dir=target.parent))
        self.cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        (folder / "new").mkdir()
        self.changes.append(change := _Change(target, folder, folder / "new" / name if name else None))
        return change

    def _is_needed(self, change: _Change) -> bool:
        if self.existing == "replace" or not change.target.exists():
            return True
        if change.new is None or (self.existing == "keep" and _is_same(change.new, change.target)):
            return False
        if self.existing == "keep" and change.extends and change.extends(change.new, change.target):
            return True
        differs = " and differs from this run's" * (self.existing == "keep")
        raise InputError(f"{change.target} exists{differs}; pass --overwrite to replace it.")

    def commit(self) -> None:
        """Old side files go first and new ones come last, so that even a crash never mixes two results."""
        changes = list(filter(self._is_needed, self.changes))
        for change in changes:
            if change.new:
                with _unwritable(change.target):
                    _sync(change.new, change.target if change.target.exists() else changes[0].target)
        # One file takes the place of another in a single step.
        in_one_step = len(changes) == 1 and changes[0].new is not None and not changes[0].target.is_dir()
        moves = [(change.target, change.old) for change in changes[::-1] if os.path.lexists(change.target)]
        moves = ([] if in_one_step else moves) + [(change.new, change.target) for change in changes if change.new]
        try:
            for source, destination in moves:
                with _unwritable(source if destination.name == "old" else destination):
                    source.replace(destination)
        except BaseException:
            undo, self.cleanup = self.cleanup, ExitStack()  # if undoing fails too, the old files must survive
            for source, destination in [] if in_one_step else moves[::-1]:
                if not os.path.lexists(source) and os.path.lexists(destination):
                    destination.replace(source)
            self.cleanup = undo
            raise


_current: ContextVar[_Transaction | None] = ContextVar("transaction", default=None)


@contextmanager
def _unwritable(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError) as error:
        raise InputError(f"cannot write {path}: {cause_of(error, 'the write failed')}.") from error


@contextmanager
def together(existing: Existing = "replace") -> Iterator[_Transaction]:
    """All that is written inside this block takes effect at its end. Inside another such block, it joins that one."""
    if (outer := _current.get()) is not None:
        yield outer
        return
    token = _current.set(transaction := _Transaction(existing))
    try:
        yield transaction
        transaction.commit()
    finally:
        _current.reset(token)
        transaction.cleanup.close()


def check_replaceable(path: Path, *, folder: bool = False) -> None:
    """Refuse to put a file in the place of a folder or a device, or a `folder` in the place of a file."""
    with _unwritable(path), suppress(FileNotFoundError):
        if not (stat.S_ISDIR if folder else stat.S_ISREG)(path.stat().st_mode):
            raise InputError(f"cannot write {path}: what is there is not a {'folder' if folder else 'plain file'}.")


@contextmanager
def replacing(
    path: Path, *, folder: bool = False, extends: Callable[[Path, Path], bool] | None = None
) -> Iterator[Path]:
    """Yield a temporary path of the same name to write a file, or a `folder`, to. It becomes `path` only on success.

    Scratch files may go into the temporary path's grandparent, which is removed afterwards. A link is written through.
    A file that is to be kept is still replaced if ``extends(new, old)``.
    """
    check_replaceable(path, folder=folder)
    with together() as transaction, _unwritable(path):
        change = transaction.stage(Path(os.path.realpath(path)), path.name)
        change.extends = extends
        yield change.folder / "new" / path.name


def removing(path: Path) -> None:
    """Remove a side file of the result that is being replaced, when that succeeds."""
    with together() as transaction, _unwritable(path):
        transaction.stage(path, None)
