"""Comparing a reference patch with every patch of a search window, and averaging those patches.

Places are flat indices. `corners` are those of each window's first patch, and `offsets` lead from a
patch's corner to its pixels. Windows are worked on in blocks of 8x8 patches, so their sides are
rounded up to multiples of `BLOCK` and the image must reach that far.
"""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel
from clearbayes.kernels.lanes import address, fill8x8, load8x8, store, total

BLOCK = 8


@kernel
def window_distances(
    image: NDArray[np.float32],
    references: NDArray[np.intp],
    corners: NDArray[np.intp],
    offsets: NDArray[np.intp],
    out: NDArray[np.float32],
) -> None:
    """Write the sum of squared differences to each patch, as (references, window rows, window columns)."""
    (count, rows, columns), stride = out.shape, image.shape[-1]
    for i in range(count):
        reference = address(image) + references[i]
        for row in range(0, rows, BLOCK):
            for column in range(0, columns, BLOCK):
                block, sums = address(image) + (corners[i] + row * stride + column), fill8x8(0)
                for k in range(len(offsets)):
                    gaps = load8x8(block + offsets[k], stride) - reference[offsets[k]]
                    sums = sums + gaps * gaps
                store(address(out) + ((i * rows + row) * columns + column), columns, sums)


@kernel
def weighted_differences(
    image: NDArray[np.float32],
    references: NDArray[np.intp],
    corners: NDArray[np.intp],
    offsets: NDArray[np.intp],
    weights: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """Write ``sum(weights * (patch - reference))`` over each window, as (references, pixels)."""
    (count, rows, columns), stride = weights.shape, image.shape[-1]
    for i in range(count):
        for k in range(len(offsets)):
            value, sums = address(image)[references[i] + offsets[k]], fill8x8(0)
            for row in range(0, rows, BLOCK):
                for column in range(0, columns, BLOCK):
                    block = load8x8(address(image) + (corners[i] + offsets[k] + row * stride + column), stride)
                    shares = load8x8(address(weights) + ((i * rows + row) * columns + column), columns)
                    sums = sums + (block - value) * shares
            out[i, k] = total(sums)
