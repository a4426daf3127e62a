"""Storing all frames so that any box can be read from each: where they are, in memory, or in a temporary file."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.stacking.boxes import Box, area, inside, overlap, sides

BUDGET = 2**26
"""Bytes of copied frames that stay in memory; more go to a temporary file."""
PANEL, MARGIN = 512, 16
"""Frames are kept in blocks of this side. Each repeats a margin of columns, so that a tile needs no block beside it."""


@dataclass(frozen=True)
class _OnDisk:
    """A block of planes in the store's file."""

    file: IO[bytes]
    lock: Any
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: tuple[int, slice, slice]) -> NDArray[Any]:
        plane, rows, columns = index
        lines = np.empty((rows.stop - rows.start, self.shape[2]), self.dtype)
        with self.lock:
            self.file.seek(self.offset + (plane * self.shape[1] + rows.start) * lines[0].nbytes)
            self.file.readinto(lines.data.cast("B"))  # type: ignore[attr-defined]
        return lines[:, columns]


class Store:
    """Takes blocks from any thread."""

    def __init__(self, closing: ExitStack) -> None:
        self._closing, self._lock, self._in_memory = closing, threading.Lock(), 0
        self._file: IO[bytes] | None = None

    def put(self, block: NDArray[Any]) -> Any:
        """Keep (planes, rows, columns), and return what gives ``[plane, rows, columns]`` of them."""
        block = np.ascontiguousarray(block)
        with self._lock:
            if self._in_memory + block.nbytes <= BUDGET:
                self._in_memory += block.nbytes
                return block
            try:
                self._file = self._file or self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                offset = self._file.seek(0, 2)
                self._file.write(block.data.cast("B"))
                self._file.flush()
            except OSError as error:
                raise InputError(
                    f"cannot keep the aligned frames in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR."
                ) from error
        return _OnDisk(self._file, self._lock, offset, block.shape, block.dtype)


@contextmanager
def temporary_store() -> Iterator[Store]:
    """A store whose file lasts as long as this block."""
    with ExitStack() as closing:
        yield Store(closing)


@dataclass(frozen=True, eq=False)
class Layer:
    """Planes that cover `box` of a grid: one block, or `blocks` by their row and column among the panels."""

    box: Box
    dtype: np.dtype
    block: Any = None
    blocks: dict[tuple[int, int], tuple[Box, Any]] = field(default_factory=dict)

    def _parts(self, box: Box) -> list[tuple[Box, Any]]:
        if self.block is not None:
            return [(self.box, self.block)]
        rows, columns = box
        first = min(columns.start + MARGIN, self.box[1].stop - 1) // PANEL
        across = range(first, max((columns.stop - 1 - MARGIN) // PANEL, first) + 1)
        keys = [(row, column) for row in range(rows.start // PANEL, (rows.stop - 1) // PANEL + 1) for column in across]
        return [self.blocks[key] for key in keys if key in self.blocks]

    def read(self, plane: int, box: Box, out: Floats | None = None) -> Floats:
        """A box of one plane, with NaN where the layer has no values."""
        out, shared = np.empty(sides(box), self.dtype) if out is None else out, overlap(box, self.box)
        if shared == box and self.block is not None and area(box):
            out[...] = self.block[plane, *inside(box, self.box)]
            return out
        if shared != box:
            out[...] = np.nan
        for held, block in self._parts(shared) if area(shared) else ():
            if area(part := overlap(held, shared)):
                out[inside(part, box)] = block[plane, *inside(part, held)]
        return out
