"""Turn the summed noise estimates of overlapping patches into an image."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel
from clearbayes.kernels.lanes import address, filler, loader, store

CHUNK = 32
"""Rows are written in whole chunks of this many pixels."""
_TRACE = np.float32(1e-12)
load_chunk, fill_chunk = loader(1, CHUNK), filler(1, CHUNK)


@kernel
def subtract_noise(
    noisy: NDArray[np.float32],
    pilot: NDArray[np.float32],
    sums: NDArray[np.float32],
    weights: NDArray[np.float32],
    origin: int,
    height: int,
    width: int,
    offsets: NDArray[np.int32],
    window: NDArray[np.float32],
    share: np.float32,
    out: NDArray[np.float32],
) -> None:
    """``out = pilot + share * (noisy - sums / spread - pilot)`` on a rectangle from `origin`.

    Weights were kept at patch corners; `spread` hands them to the pixels at `offsets` through
    `window`. A pixel that no patch covered keeps the pilot's value.
    """
    stride, taps, factors = noisy.shape[-1], address(offsets), address(window)
    for y in range(height):
        for at in range(origin + y * stride, origin + y * stride + width, CHUNK):
            corners, spread = address(weights) + at, fill_chunk(0)
            for tap in range(len(offsets)):
                spread = spread + load_chunk(corners + -taps[tap], 0) * factors[tap]
            before = load_chunk(address(pilot) + at, 0)
            change = (load_chunk(address(noisy) + at, 0) - before) * spread - load_chunk(address(sums) + at, 0)
            store(address(out) + at, 0, before + change / (spread + _TRACE) * share)
