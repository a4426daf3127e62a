"""The two ends of the learned gains' network: what it reads, and the filter that its outputs steer."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import Pointer, Value, address, fill8, fill16, load8, load16, maximum, minimum, store
from clearbayes.kernels.matrices import load4x4, negative_exponential

FEATURES, CHANNELS = 24, 32
SHRINK_LIMIT = 3.0
"""No term moves a coefficient of an estimate by more than this many sigmas, except towards the data."""
_SOFT_LIMIT = 12.0  # sigmas; features saturate here, so that a bright star stays in the trained range


@routine
def _softened(values: Value) -> Value:
    return values / (maximum(values, values * -1) * (1 / _SOFT_LIMIT) + 1)


@kernel
def write_features(
    planes: tuple[NDArray[np.float32], ...], context: NDArray[np.float32], margin: int, cells: NDArray[np.float32]
) -> None:
    """Describe each 2x2 cell, from `margin` rows and columns into `cells`.

    `planes` are (removed, revised, detail, guide), then the slow parts of the last two. A cell gets four
    pixels each of the first two and of the others' fine parts, the slow parts' means, and the six of `context`.
    """
    removed, revised, detail, guide, slow, slow_guide = planes
    (height, width), pitch = removed.shape, cells.shape[2]
    for y in range(0, height, 2):
        row = address(cells) + ((margin + y // 2) * cells.shape[1] + margin) * pitch
        for x in range(0, width, 2):
            cell, level, guide_level = row + x // 2 * pitch, np.float32(0), np.float32(0)
            for i in range(4):
                at = (y + (i >> 1)) * width + x + (i & 1)
                base, guide_base = address(slow)[at], address(slow_guide)[at]
                cell[i], cell[4 + i] = address(removed)[at], np.float32(3) * address(revised)[at]
                cell[8 + i] = np.float32(3) * (address(detail)[at] - base)
                cell[12 + i] = np.float32(2) * (address(guide)[at] - guide_base)
                level, guide_level = level + base, guide_level + guide_base
            store(cell + 16, 0, fill8(0))
            cell[16], cell[17] = level * np.float32(1 / 4), guide_level * np.float32(1 / 8)
        for x in range(width // 2):
            cell = row + x * pitch
            store(cell, 0, _softened(load16(cell, 0)))
            store(cell + 16, 0, _softened(load8(cell + 16, 0)))
            for i in range(6):
                cell[18 + i] = context[i]


@routine
def _sigmoid(values: Pointer) -> None:
    store(values, 0, fill16(1) / (negative_exponential(maximum(load16(values, 0), -20)) + 1))


@routine
def _limited(coefficients: Value) -> Value:
    return minimum(maximum(coefficients, -SHRINK_LIMIT), SHRINK_LIMIT)


@kernel
def apply_gains(
    logits: NDArray[np.float32],
    leanings: NDArray[np.float32],
    origin: int,
    planes: NDArray[np.float32],
    atoms: NDArray[np.float32],
    scratch: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """Add to `out` the change that each 4x4 patch, on a grid of step 2, makes to the estimate.

    `planes` are (removed, revised, detail). In the basis `atoms[0]` (its transpose is `atoms[1]`) the
    change is ``gain * removed + (1 - gain) * ((2 * lean - 1) * revised - loss * detail)``. A cell of
    `logits` holds 16 gains and 16 losses, and one of `leanings` 16 leans.
    """
    height, width = out.shape
    work, forward, backward = address(scratch), address(atoms) + 256, address(atoms)
    removed = address(planes)
    revised, detail = removed + out.size, removed + 2 * out.size
    for y in range(0, height - 2, 2):
        start = origin + y // 2 * logits.shape[1] * CHANNELS
        cell, lean = address(logits) + start, address(leanings) + start
        for x in range(0, width - 2, 2):
            corner, data, earlier, signal = y * width + x, fill16(0), fill16(0), fill16(0)
            for i in range(16):
                atom, at = load16(forward + 16 * i, 0), corner + (i >> 2) * width + (i & 3)
                data, earlier = data + atom * removed[at], earlier + atom * revised[at]
                signal = signal + atom * detail[at]
            _sigmoid(lean)
            _sigmoid(cell)
            _sigmoid(cell + 16)
            lowered = _limited(signal) * load16(cell + 16, 0) - _limited(earlier) * (load16(lean, 0) * 2 - 1)
            store(work, 0, (data + lowered) * load16(cell, 0) - lowered)
            even = odd = fill16(0)
            for i in range(0, 16, 2):
                even = even + load16(backward + 16 * i, 0) * work[i]
                odd = odd + load16(backward + 16 * (i + 1), 0) * work[i + 1]
            store(work + 16, 0, (even + odd) * 0.25)
            store(address(out) + corner, width, load4x4(address(out) + corner, width) + load4x4(work + 16, 4))
            cell, lean = cell + CHANNELS, lean + CHANNELS
