"""Holding all frames so that any run of pixels can be read from each: where they are, or else in a copy."""

import io
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.stacking.frames import Frames

Reader = Callable[[int, slice, range], Floats]
"""``read(plane, run, slots)`` gives the same run of a plane's values from each of these frames."""
BUDGET = 2**25
"""Bytes of copied frames that stay in memory; more go to a temporary file."""


class _Copies:
    """Frames of one shape and type, written whole and read in runs, from any thread."""

    def __init__(self, file: IO[bytes], like: Floats) -> None:
        self._file, self._like, self._lock = file, like, threading.Lock()

    def write(self, slot: int, planes: Floats) -> None:
        values = np.ascontiguousarray(planes, self._like.dtype).ravel()
        try:
            with self._lock:
                self._file.seek(slot * self._like.nbytes)
                self._file.write(values.data.cast("B"))
        except OSError as error:
            raise InputError(
                f"cannot keep the aligned frames in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR."
            ) from error

    def read(self, plane: int, run: slice, slots: range) -> Floats:
        like = self._like
        views = np.empty((len(slots), run.stop - run.start), like.dtype)
        with self._lock:
            for slot, row in zip(slots, views, strict=True):
                self._file.seek(slot * like.nbytes + (plane * like[0].size + run.start) * like.itemsize)
                self._file.readinto(row.data.cast("B"))  # type: ignore[attr-defined]
        return views


@contextmanager
def held(
    frames: Frames,
    indices: Sequence[int],
    change: Callable[[int, Floats], Floats] | None = None,
    visit: Callable[[int, Floats], None] = lambda slot, planes: None,
) -> Iterator[Reader]:
    """Yield a reader of these frames after ``change(slot, planes)``; each is shown to `visit` once."""
    like, in_place = frames.reference, None if change else frames.in_place()
    if in_place is not None:
        frames.each(lambda slot: visit(slot, in_place[indices[slot]]), len(indices))
        lines = [in_place[index].reshape(len(like), -1) for index in indices]
        yield lambda plane, run, slots: np.array([lines[slot][plane, run] for slot in slots], like.dtype)
        return
    with io.BytesIO() if len(indices) * like.nbytes <= BUDGET else tempfile.TemporaryFile() as file:
        copies = _Copies(file, like)

        def copy(slot: int) -> None:
            planes = frames[indices[slot]]
            copies.write(slot, planes := change(slot, planes) if change else planes)
            visit(slot, planes)

        frames.each(copy, len(indices))
        yield copies.read
