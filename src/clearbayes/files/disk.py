"""Arrays that stay in their file and are read or written a region at a time."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError, unreadable
from clearbayes.core.layout import Index
from clearbayes.files.limits import check_claim

_SHORT_RUN = 64  # values; reading past so few costs less than seeking
_rewriting = threading.Lock()


class LazyArray(ABC):
    """An array that supports ``np.asarray`` and indexing by integers and slices."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks = None  # as in Zarr and HDF5, this attribute marks an array that is not in memory

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @abstractmethod
    def region(self, index: Index) -> NDArray[Any]:
        """Read one slice of step 1 along every axis."""

    def __getitem__(self, key: Any) -> NDArray[Any]:
        key = key if isinstance(key, tuple) else (key,)
        at = key.index(...) if ... in key else len(key)
        key = (*key[:at], *(slice(None),) * (self.ndim - len(key) + (... in key)), *key[at + 1 :])
        picks = [range(side)[part] for side, part in zip(self.shape, key, strict=True)]
        ends = [
            sorted((pick, pick) if isinstance(pick, int) else (pick[0], pick[-1]) if pick else (0, 0)) for pick in picks
        ]
        with unreadable(self.path):
            block = self.region(tuple(slice(first, last + 1) for first, last in ends))
        return block[*(0 if isinstance(pick, int) else slice(None, None if pick else 0, pick.step) for pick in picks)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def loaded_up_to(self, samples: int) -> Any:
        """The array in memory if it is that small. Otherwise it stays on disk, for as long as its file is unchanged."""
        if math.prod(self.shape) > samples:
            return _Unchanged(self, self.path, self.shape, self.dtype)
        array = self.region(tuple(slice(0, side) for side in self.shape))
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass
class _Unchanged(LazyArray):
    """Refuses to read once the file has been replaced, since its offsets would then give other values."""

    array: LazyArray
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    version: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.version = _version(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unchanged, (self.array, self.path, self.shape, self.dtype)  # another machine may hold a copy

    def region(self, index: Index) -> NDArray[Any]:
        try:
            return self.array.region(index)
        finally:
            if _version(self.path) != self.version:
                raise InputError("it has changed since it was opened, and it is streamed; read it again.")


@dataclass(frozen=True)
class Masked(LazyArray):
    """Values with a file's mask. `valid` has one value for each place along `axes`."""

    values: Any
    valid: Any
    axes: tuple[int, ...]
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype

    def region(self, index: Index) -> NDArray[Any]:
        """Read one slice of step 1 along every axis."""
        values, valid = self.values[index], self.valid[tuple(index[axis] for axis in self.axes)]
        missing = np.expand_dims(valid == 0, [axis for axis in range(self.ndim) if axis not in self.axes])
        return np.ma.masked_array(values, np.ma.getmaskarray(values) | missing)


@dataclass(frozen=True)
class DiskArray(LazyArray):
    """Uncompressed values from `offset` in a file, in C order or its reverse.

    It is not memory-mapped: mapped pages count as resident memory, and a full disk would kill the process.
    """

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool = False

    @property
    def end(self) -> int:
        """The offset just past the values."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def checked(self) -> "DiskArray":
        """Itself, if the file is long enough."""
        check_claim(self.end, self.path.stat().st_size)
        return self

    def _cover(self, index: Index) -> tuple[int, Index]:
        """The axis along which runs are read, and the region that those runs cover."""
        axis = self.ndim - 1
        while axis and (index[axis] == slice(0, self.shape[axis]) or math.prod(self.shape[axis:]) <= _SHORT_RUN):
            axis -= 1
        return axis, (*index[: axis + 1], *(slice(0, side) for side in self.shape[axis + 1 :]))

    def _runs(self, axis: int, cover: Index, block: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """Each run's offset in the file, and its bytes in `block`."""
        steps = [math.prod(self.shape[later:]) * self.dtype.itemsize for later in range(1, self.ndim + 1)]
        starts = product(
            *(range(part.start * step, part.stop * step, step) for part, step in zip(cover[:axis], steps, strict=False))
        )
        first = self.offset + cover[axis].start * steps[axis]
        runs = block.reshape(math.prod(block.shape[:axis]), -1).view(np.uint8)
        return ((first + sum(start), run) for start, run in zip(starts, runs, strict=True))

    def region(self, index: Index) -> NDArray[Any]:
        """Read one slice of step 1 along every axis."""
        if self.fortran:
            return DiskArray(self.path, self.offset, self.shape[::-1], self.dtype).region(index[::-1]).T
        axis, cover = self._cover(index)
        block = np.empty([part.stop - part.start for part in cover], self.dtype)
        with self.path.open("rb") as file:
            for offset, run in self._runs(axis, cover, block):
                file.seek(offset)
                check_claim(offset + len(run), offset + file.readinto(run.data))
        return block[(slice(None),) * (axis + 1) + index[axis + 1 :]]

    def __setitem__(self, index: Index, values: NDArray[Any]) -> None:
        axis, cover = self._cover(index)
        with _rewriting, self.path.open("r+b") as file:
            block = np.ascontiguousarray(values if cover == index else self.region(cover), self.dtype)
            if cover != index:
                block[(slice(None),) * (axis + 1) + index[axis + 1 :]] = values
            for offset, run in self._runs(axis, cover, block):
                file.seek(offset)
                file.write(run.data)

    def reserved(self) -> "DiskArray":
        """Itself, once the file has been made long enough."""
        with self.path.open("r+b") as file:
            file.truncate(max(self.end, self.path.stat().st_size))
        return self
