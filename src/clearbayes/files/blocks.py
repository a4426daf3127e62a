"""Passing any kind of array to a writer a block at a time, in bounded memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core import progress
from clearbayes.core.image import Image
from clearbayes.core.layout import Index, result_type
from clearbayes.core.source import is_dask
from clearbayes.core.tiling import TiledArray

Sink = Callable[[Index, NDArray[Any]], None]
"""``sink(index, values)`` takes one region. It may be called from any thread, in any order."""
_BLOCK_SAMPLES = 2**22
_DASK_BATCH_BYTES = 2**28


@dataclass(frozen=True)
class _Derived:
    """An array whose regions are made from those of `source` as they pass."""

    source: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    change: Callable[[Index, NDArray[Any]], tuple[Index, NDArray[Any]]]


@dataclass(frozen=True)
class _Assigning:
    sink: Sink

    def __setitem__(self, index: Index, values: NDArray[Any]) -> None:
        self.sink(index, values)


def regions(shape: tuple[int, ...]) -> list[Index]:
    """Regions of bounded size, each whole along the last axes."""
    steps = [min(side, max(_BLOCK_SAMPLES // math.prod(shape[axis + 1 :]), 1)) for axis, side in enumerate(shape)]
    cuts = (
        [slice(at, min(at + step, side)) for at in range(0, side, step)]
        for side, step in zip(shape, steps, strict=True)
    )
    return list(product(*cuts))


def _send_dask(data: Any, sink: Sink) -> None:
    """Compute a few blocks at a time and write them here, so that workers need no access to the output."""
    import dask

    places, blocks = dask.array.core.slices_from_chunks(data.chunks), data.to_delayed().ravel()
    batch = max(_DASK_BATCH_BYTES // (math.prod(data.chunksize) * data.itemsize), 1)
    advance = progress.counter(len(places))
    for start in range(0, len(places), batch):
        for place, block in zip(places[start:], dask.compute(*blocks[start : start + batch]), strict=False):
            sink(tuple(slice(part.start, part.stop) for part in place), block)
            advance()


def send(data: Any, sink: Sink) -> None:
    """Pass every region of `data` to `sink`."""
    if isinstance(data, _Derived):
        send(data.source, lambda index, values: sink(*data.change(index, values)))
    elif isinstance(data, TiledArray):
        data.store(_Assigning(sink))
    elif is_dask(data):
        _send_dask(data, sink)
    else:
        for index in regions(data.shape):
            sink(index, data[index])


def origin_of(data: Any) -> Any:
    """The array from which `data` is derived, or `data` itself."""
    return origin_of(data.source) if isinstance(data, _Derived) else data


def mapped(data: Any, function: Callable[[NDArray[Any]], NDArray[Any]], dtype: np.dtype) -> Any:
    """``function(data)`` for a function of each pixel by itself, computed when it is sent."""
    return _Derived(data, data.shape, dtype, lambda index, values: (index, function(values)))


def rescaled(image: Image, gain: float, shift: float = 0.0) -> Image:
    """``gain * value + shift``, described so that it measures what it did. The error map follows."""
    dtype, metadata = result_type(image.data.dtype), dict(image.metadata)
    if (std := metadata.get("std")) is not None:
        metadata["std"] = mapped(std, lambda values: values * abs(gain), std.dtype)
    data = mapped(image.data, lambda values: values.astype(dtype) * gain + shift, dtype)
    return replace(image, data=data, metadata=metadata).described(image.description.rescaled(gain, shift))


def reordered(image: Image, axes: Sequence[str]) -> Image:
    """The image with its axes in this order. The error map follows."""
    order = [str(image.axes).index(letter) for letter in axes]
    if order == sorted(order):
        return image

    def change(index: Index, values: NDArray[Any]) -> tuple[Index, NDArray[Any]]:
        return tuple(index[axis] for axis in order), values.transpose(order)

    shape = tuple(image.data.shape[axis] for axis in order)
    metadata = dict(image.metadata)
    if (std := metadata.get("std")) is not None:
        metadata["std"] = _Derived(std, shape, std.dtype, change)
    return Image(_Derived(image.data, shape, image.data.dtype, change), "".join(axes), metadata, image.companions)
