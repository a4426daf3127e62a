"""Sampling an image between its pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import Pointer, address, fill8, load8, total

PHASES = 1024
BEFORE, AFTER = 3, 6
"""The padding that an image needs on each side."""
_OFFSETS = np.arange(-2, 6) - np.arange(PHASES + 1)[:, None] / PHASES
_LANCZOS = np.sinc(_OFFSETS) * np.sinc(_OFFSETS / 3) * (abs(_OFFSETS) < 3)
TAPS = (_LANCZOS / _LANCZOS.sum(axis=1, keepdims=True)).round(9).astype(np.float32)
"""Lanczos weights of pixels -2 to 5, for each fraction of a pixel."""
_HALF, _ONE, _PHASES = np.float32(0.5), np.float32(1), np.float32(PHASES)


@routine
def lanczos(padded: NDArray[np.float32], y: np.float32, x: np.float32, taps: Pointer, slack: np.float32) -> np.float32:
    """The value at one place; NaN more than half a pixel outside the image.

    No value falls more than `slack` under its four nearest pixels, which stops dark rings around bright stars.
    """
    stride = padded.shape[1]
    bottom, right = np.float32(padded.shape[0] - BEFORE - AFTER), np.float32(stride - BEFORE - AFTER)
    if not (-_HALF <= y <= bottom - _HALF and -_HALF <= x <= right - _HALF):
        return np.float32(np.nan)
    top, left = np.int32(y + _ONE), np.int32(x + _ONE)
    down = taps + 8 * np.int32((y + _ONE - np.float32(top)) * _PHASES + _HALF)
    across = taps + 8 * np.int32((x + _ONE - np.float32(left)) * _PHASES + _HALF)
    corner, even, odd = address(padded) + (top * stride + left), fill8(0), fill8(0)
    for row in range(0, 6, 2):
        even = even + load8(corner + row * stride, 0) * down[row]
        odd = odd + load8(corner + (row + 1) * stride, 0) * down[row + 1]
    near = corner + 2 * (stride + 1)
    least = min(min(near[0], near[1]), min(near[stride], near[stride + 1]))
    return max(total((even + odd) * load8(across, 0)), least - slack)


@kernel
def sample_lanczos(
    padded: NDArray[np.float32],
    rows: NDArray[np.float32],
    columns: NDArray[np.float32],
    taps: NDArray[np.float32],
    slack: np.float32,
    out: NDArray[np.float32],
) -> None:
    """`lanczos` at flat lists of coordinates."""
    for i in range(len(out)):
        address(out)[i] = lanczos(padded, address(rows)[i], address(columns)[i], address(taps), slack)


@kernel
def shift_lanczos(
    plane: NDArray[Any],
    rows: tuple[int, int, int],
    columns: tuple[int, int, int],
    taps: NDArray[Any],
    lines: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """`lanczos` at every pixel's place plus one shift, as two filters of six taps.

    `rows` and `columns` each hold the shift's whole part, and the range of `out` that stays inside the
    plane. `taps` has a row for each, and the slack last. `lines` are two padded rows.
    """
    height, width = plane.shape
    sums, lows, down, across = address(lines), address(lines) + lines.shape[1], address(taps), address(taps) + 8
    first = min(max(columns[1], 0), width)
    count, slack = min(columns[2], width) - first, across[7]
    for y in range(height):
        target = address(out) + y * width
        for x in range(width):
            target[x] = np.nan
        if not rows[1] <= y < rows[2]:
            continue
        for x in range(width):
            sums[BEFORE + x], lows[BEFORE + x] = 0, np.inf
        for tap in range(6):
            source, weight = address(plane) + min(max(y + rows[0] + tap - 2, 0), height - 1) * width, down[tap]
            for x in range(width):
                sums[BEFORE + x] += weight * source[x]
            for x in range(width if 2 <= tap <= 3 else 0):
                lows[BEFORE + x] = min(lows[BEFORE + x], source[x])
        for x in range(BEFORE):
            sums[x], sums[BEFORE + width + x] = sums[BEFORE], sums[BEFORE + width - 1]
            lows[x], lows[BEFORE + width + x] = lows[BEFORE], lows[BEFORE + width - 1]
        s, near, target = sums + (first + columns[0] + 1), lows + (first + columns[0] + BEFORE), target + first
        a, b, c, d, e, f = across[0], across[1], across[2], across[3], across[4], across[5]
        for x in range(count):
            value = a * s[x] + b * s[x + 1] + c * s[x + 2] + d * s[x + 3] + e * s[x + 4] + f * s[x + 5]
            target[x] = max(value, min(near[x], near[x + 1]) - slack)
