"""Wiener filtering of sliding 8x8 patches in the cosine basis."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import (
    Pointer,
    Rows,
    address,
    combine,
    emitter,
    fill8x8,
    load8x8,
    minimum,
    spread8x8,
    store,
    total,
    transpose,
)

BASIS = np.cos(np.pi * np.outer(np.arange(8), np.arange(8) + 0.5) / 8) * np.sqrt([[1 / 8]] + [[1 / 4]] * 7)
"""The orthonormal DCT, one frequency per row."""

_ONE = np.float32(1)


def _analyse(builder: ir.IRBuilder, basis: NDArray[np.float64], rows: Rows) -> Rows:
    """Even frequencies see only sums of mirrored samples, odd ones only differences."""
    half = len(rows) // 2
    if not half:
        return [combine(builder, basis[0], rows)]
    sums = [builder.fadd(rows[i], rows[-1 - i]) for i in range(half)]
    gaps = [builder.fsub(rows[i], rows[-1 - i]) for i in range(half)]
    even = _analyse(builder, basis[::2, :half], sums)
    odd = [combine(builder, factors, gaps) for factors in basis[1::2, :half]]
    return [row for pair in zip(even, odd, strict=True) for row in pair]


def _synthesise(builder: ir.IRBuilder, basis: NDArray[np.float64], rows: Rows) -> Rows:
    half = len(rows) // 2
    if not half:
        return [combine(builder, basis[0], rows)]
    even = _synthesise(builder, basis[::2, :half], rows[::2])
    odd = [combine(builder, factors, rows[1::2]) for factors in basis[1::2, :half].T]
    pairs = list(zip(even, odd, strict=True))
    return [builder.fadd(*pair) for pair in pairs] + [builder.fsub(*pair) for pair in reversed(pairs)]


@intrinsic
def _forward(_: Any, block: Any) -> Any:
    return block(block), emitter(lambda builder, rows: _analyse(builder, BASIS, rows))


@intrinsic
def _backward(_: Any, block: Any) -> Any:
    return block(block), emitter(lambda builder, rows: _synthesise(builder, BASIS, rows))


@routine
def _analyse_band(image: Pointer, stride: int, width: int, band: Pointer) -> None:
    """Transform eight rows vertically, once for all their patches; lanes become frequencies."""
    for x in range(0, width, 8):
        store(band + 8 * x, 8, transpose(_forward(load8x8(image + x, stride))))


@kernel
def shrink_strip(
    noisy: NDArray[np.float32],
    pilot: NDArray[np.float32],
    guided: bool,
    origin: int,
    variances: NDArray[np.float32],
    step: int,
    tables: NDArray[np.float32],
    taper: NDArray[np.float32],
    scratch: NDArray[np.float32],
    sums: NDArray[np.float32],
    weights: NDArray[np.float32],
) -> None:
    """Add each patch's weighted noise estimate to `sums`, and its weight to its corner in `weights`.

    Patches lie `step` apart from the flat index `origin`, one for each entry of `variances`. A
    coefficient's signal-to-noise ratio is ``r = c**2 * tables[0, across, down] / variance``. The
    share ``1 / (1 + r)`` of it is noise if c comes from the pilot; if not `guided`, c is the noisy
    coefficient and the share is ``1 / (1 + r**4)``, a smooth threshold. Shares are
    multiplied by ``tables[1]``.
    """
    rows, columns = variances.shape
    stride, width = noisy.shape[-1], (columns - 1) * step + 8
    length = 8 * (width + 8)
    data = address(scratch)
    guide, removed = data + length, data + 2 * length
    for row in range(rows):
        start = origin + row * step * stride
        _analyse_band(address(noisy) + start, stride, width, data)
        if guided:
            _analyse_band(address(pilot) + start, stride, width, guide)
        for x in range(0, width, 8):
            store(removed + 8 * x, 8, fill8x8(0))
        for column in range(columns):
            x, level = column * step, _ONE / variances[row, column]
            coefficients = _forward(load8x8(data + 8 * x, 8))
            signal = _forward(load8x8(guide + 8 * x, 8)) if guided else coefficients
            ratio = minimum(signal * signal * load8x8(address(tables), 8) * level, 1e8)
            if not guided:
                ratio = ratio * ratio
                ratio = ratio * ratio
            share = load8x8(address(tables) + 64, 8) / (ratio + 1)
            kept = fill8x8(1) - share
            weight = level / total(kept * kept)
            (address(weights) + start)[x] += weight
            patch = _backward(coefficients * share) * spread8x8(address(taper), 1)
            store(removed + 8 * x, 8, load8x8(removed + 8 * x, 8) + patch * weight)
        for x in range(0, width, 8):
            target = address(sums) + (start + x)
            patch = _backward(transpose(load8x8(removed + 8 * x, 8))) * spread8x8(address(taper), 1)
            store(target, stride, load8x8(target, stride) + patch)
