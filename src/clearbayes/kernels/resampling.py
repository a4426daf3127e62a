"""Sampling an image between its pixels."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel
from clearbayes.kernels.lanes import address, fill8, load8, total

PHASES = 1024
BEFORE, AFTER = 3, 6
"""The padding that an image needs on each side."""
_OFFSETS = np.arange(-2, 6) - np.arange(PHASES + 1)[:, None] / PHASES
_LANCZOS = np.sinc(_OFFSETS) * np.sinc(_OFFSETS / 3) * (abs(_OFFSETS) < 3)
TAPS = (_LANCZOS / _LANCZOS.sum(axis=1, keepdims=True)).round(9).astype(np.float32)
"""Lanczos weights of pixels -2 to 5, for each fraction of a pixel."""


@kernel
def sample_lanczos(
    padded: NDArray[np.float32],
    rows: NDArray[np.float32],
    columns: NDArray[np.float32],
    taps: NDArray[np.float32],
    slack: np.float32,
    out: NDArray[np.float32],
) -> None:
    """Interpolate at flat lists of coordinates; places more than half a pixel outside the image give NaN.

    No value falls more than `slack` under its four nearest pixels, which stops dark rings around bright stars.
    """
    stride, half = padded.shape[1], np.float32(0.5)
    height, width = padded.shape[0] - BEFORE - AFTER, stride - BEFORE - AFTER
    for i in range(len(out)):
        y, x = address(rows)[i], address(columns)[i]
        if not (-half <= y <= height - half and -half <= x <= width - half):
            address(out)[i] = np.nan
            continue
        top, left = int(y + 1), int(x + 1)
        down = address(taps) + 8 * int((y + 1 - top) * PHASES + half)
        across = address(taps) + 8 * int((x + 1 - left) * PHASES + half)
        corner, sums = address(padded) + (top * stride + left), fill8(0)
        for row in range(6):
            sums = sums + load8(corner + row * stride, 0) * down[row]
        near = corner + 2 * (stride + 1)
        least = min(min(near[0], near[1]), min(near[stride], near[stride + 1]))
        address(out)[i] = max(total(sums * load8(across, 0)), least - slack)
