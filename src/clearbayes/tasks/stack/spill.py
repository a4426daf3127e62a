"""Aligned frames, kept in memory up to a budget and in a temporary file past it."""

import tempfile
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Self

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats

Reader = Callable[[slice, int], Floats]
"""Gives the same run of values from each of the first so many aligned frames."""
BUDGET = 2**25
"""Bytes of aligned frames that stay in memory."""


class Spill:
    """Frames of `size` values each, written whole and read in runs, from any thread."""

    def __init__(self, count: int, size: int, dtype: np.dtype) -> None:
        self._size, self._dtype, self._lock = size, dtype, threading.Lock()
        # Decided at once, so that a large stack never holds the budget as well.
        self._file = tempfile.SpooledTemporaryFile(1 if count * size * dtype.itemsize > BUDGET else 0)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._file.close()

    def write(self, slot: int, frame: Floats) -> None:
        """Store one frame."""
        values = np.ascontiguousarray(frame, self._dtype).ravel()
        try:
            with self._lock:
                self._file.seek(slot * self._size * self._dtype.itemsize)
                self._file.write(values.data.cast("B"))
        except OSError as error:
            raise InputError(
                f"cannot keep the aligned frames in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR."
            ) from error

    def read(self, run: slice, slots: int) -> Floats:
        """The same run of values from each of the first `slots` frames."""
        views = np.empty((slots, run.stop - run.start), self._dtype)
        with self._lock:
            for slot, row in enumerate(views):
                self._file.seek((slot * self._size + run.start) * self._dtype.itemsize)
                self._file.readinto(row.data.cast("B"))
        return views
