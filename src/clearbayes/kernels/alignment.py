"""The sums behind one robust Gauss-Newton step of registration."""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import Pointer, address, fill8x8, load8, spread8x8, store
from clearbayes.kernels.resampling import BEFORE, lanczos

_VALUE, _ARM_X, _ARM_Y, _ALLOWANCE = range(4, 8)
SEEN, _WEIGHT, _PULL = range(5, 8)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


@routine
def _outer_sums(left: Pointer, right: Pointer, weights: Pointer, count: int, out: Pointer) -> None:
    """``sum(weight * outer(left, right))`` over records of 8; one of weight 0 is skipped."""
    sums = fill8x8(0)
    for at in range(0, 8 * count, 8):
        if weights[at]:
            sums = sums + spread8x8(left + at, 1) * (load8(right + at, 0) * weights[at])
    store(out, 8, sums)


@kernel
def linearise_motion(
    padded: NDArray[np.float32],
    taps: NDArray[np.float32],
    points: NDArray[np.float32],
    origin: complex,
    turn: complex,
    radius: float,
    found: NDArray[np.float32],
    sums: NDArray[np.float32],
) -> bool:
    """Read a frame at ``origin + turn * radius * arm`` for each point; False if too little of it is there.

    A row of `points` holds what a shift each way, a scaling and a rotation change in the reference; its
    value; the arm; and an allowance for its residual. `found` gets the same four changes in the frame, the
    negated value, and the frame's own at `SEEN`. ``sums[0]`` gets the weighted products of `found` and
    `points`, and ``sums[1]`` those of `points` with themselves under the squared weighted residuals.
    """
    count, stride, inside, seen_size, reference_size = len(points), padded.shape[1], 0, 0.0, 0.0
    cosine, sine = np.float32(turn.real), np.float32(turn.imag)
    for i in range(count):
        point, row = address(points) + 8 * i, address(found) + 8 * i
        arm_x, arm_y = point[_ARM_X], point[_ARM_Y]
        x = np.float32(origin.real + radius * (turn.real * arm_x - turn.imag * arm_y))
        y = np.float32(origin.imag + radius * (turn.real * arm_y + turn.imag * arm_x))
        row[SEEN] = seen = lanczos(padded, y, x, address(taps), np.float32(np.inf))
        if np.isnan(seen):
            continue
        # The slope is taken at the nearest pixel: that changes the steps a little, but not where they converge.
        near = address(padded) + ((np.int32(y + _HALF) + BEFORE) * stride + np.int32(x + _HALF) + BEFORE)
        across, down = (near[1] - near[-1]) * _HALF, (near[stride] - near[-stride]) * _HALF
        across, down = across * cosine + down * sine, down * cosine - across * sine
        row[0], row[1], row[2], row[3] = across, down, across * arm_x + down * arm_y, down * arm_x - across * arm_y
        row[_VALUE] = -point[_VALUE]
        inside, seen_size, reference_size = inside + 1, seen_size + abs(seen), reference_size + abs(point[_VALUE])
    if inside < max(count / 8, 16) or not seen_size or not reference_size:
        return False
    gain, typical, given, rows = np.float32(seen_size / reference_size), 0.0, address(points), address(found)
    for at in range(0, 8 * count, 8):
        rows[at + _PULL] = residual = rows[at + SEEN] - gain * given[at + _VALUE]
        typical += 0.0 if np.isnan(residual) else float(abs(residual))
    base, per_allowance = np.float32(4.5 * typical / inside + 1e-30), np.float32(3 * seen_size / count)
    for at in range(0, 8 * count, 8):
        residual = rows[at + _PULL]
        score = residual / (base + per_allowance * given[at + _ALLOWANCE])
        root = _ONE / (_ONE + score * score)
        weight, pull = (_ZERO, _ZERO) if np.isnan(residual) else (root * root, root * root * residual)
        rows[at + _WEIGHT], rows[at + _PULL] = weight, pull * pull
    _outer_sums(rows, given, rows + _WEIGHT, count, address(sums))
    _outer_sums(given, given, rows + _PULL, count, address(sums) + 64)
    return True
