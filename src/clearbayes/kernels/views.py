"""Combining m views of each pixel, in float32 or float64. Values that are not finite are missing.

Pixels go through in runs, so that every inner loop is over neighbouring pixels and fills the lanes.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import Pointer, address
from clearbayes.kernels.sorting import exchange

RUN = 208
SCRATCH_ROWS = 2
"""Rows of `RUN` values that kernels need beyond one per view."""


@routine
def _sort_run(rows: Pointer, network: NDArray[np.int32], size: int) -> None:
    for pair in range(len(network)):
        low, high = rows + network[pair, 0] * RUN, rows + network[pair, 1] * RUN
        for x in range(0, size, 16):
            exchange(low + x, high + x)


@routine
def _central_mean(rows: Pointer, views: int, counts: Pointer, kept: float, size: int, out: Pointer) -> None:
    """The mean of the central share `kept` of each sorted column; at least one value wide, which is the median."""
    zero, half, one, fewest = np.float32(0), np.float32(0.5), np.float32(1), np.int32(views)
    for x in range(size):
        out[x], fewest = 0, min(fewest, np.int32(counts[x]))
    for rank in range(int(max(fewest * (1 - kept) - 1, 0) / 2), min(int(views * (1 + kept) / 2) + 1, views)):
        row, middle = rows + rank * RUN, np.float32(rank) + half
        for x in range(size):
            share = min((max(counts[x] * kept, one) + one) * half - abs(middle - counts[x] * half), one)
            out[x] += row[x] * share if share > zero else zero
    for x in range(size):
        out[x] = out[x] / max(counts[x] * kept, one) if counts[x] else np.float32(np.nan)


@routine
def _load_run(views: NDArray[Any], start: int, size: int, rows: Pointer, counts: Pointer) -> None:
    for x in range(RUN):
        counts[x] = 0
    for view in range(len(views)):
        source, row = address(views) + (view * (views.strides[0] // views.itemsize) + start), rows + view * RUN
        for x in range(size):
            known = abs(source[x]) < np.float32(np.inf)
            row[x] = source[x] if known else np.float32(np.inf)
            counts[x] += np.float32(known)


@kernel
def central_means(
    views: NDArray[Any],
    network: NDArray[np.int32],
    kept: NDArray[Any],
    scratch: NDArray[Any],
    out: NDArray[Any],
    counts: NDArray[Any],
) -> None:
    """Write each pixel's trimmed mean, keeping the share ``kept[0]``, and its count. Rows of `views` are contiguous."""
    rows = address(scratch)
    known, result = rows + len(views) * RUN, rows + (len(views) + 1) * RUN
    for start in range(0, views.shape[1], RUN):
        size = min(RUN, views.shape[1] - start)
        _load_run(views, start, size, rows, known)
        _sort_run(rows, network, size)
        _central_mean(rows, len(views), known, kept[0], size, result)
        for x in range(size):
            (address(out) + start)[x] = result[x]
            (address(counts) + start)[x] = known[x]


@routine
def _cauchy_cost(values: Pointer, weights: Pointer, count: int, at: float) -> float:
    cost = 0.0
    for i in range(count):
        cost += weights[i] * math.log1p((values[i] - at) ** 2)
    return cost


@routine
def _cauchy_descent(values: Pointer, weights: Pointer, count: int, at: float) -> float:
    """Reweighted means never raise the cost; Newton's step takes over where it is short."""
    for _ in range(2000):
        pull = total = curvature = 0.0
        for i in range(count):
            gap = values[i] - at
            share = 1 / (1 + gap * gap)
            pull, total = pull + weights[i] * share * gap, total + weights[i] * share
            curvature += weights[i] * share * (2 * share - 1)
        step = pull / curvature if abs(pull) < 0.1 * curvature else pull / total
        at += step
        if abs(step) < 1e-11 * (1 + abs(at)):
            break
    return at


@kernel
def cauchy_modes(values: NDArray[np.float64], weights: NDArray[np.float64], out: NDArray[np.float64]) -> None:
    """The global minimum of ``sum(weights * log(1 + (values - x)**2))`` for each sorted row; NaNs come last.

    Every minimum lies within 1 of a value, and the cost's curvature is at most ``2 * sum(weights)``.
    So a descent starts from each value whose cost is low enough to hide a better minimum nearby.
    """
    for pixel in range(len(values)):
        row, row_weights = address(values) + pixel * values.shape[1], address(weights) + pixel * values.shape[1]
        count, mass = 0, 0.0
        while count < values.shape[1] and abs(row[count]) < np.inf:
            count, mass = count + 1, mass + row_weights[count]
        best, least, cost, last = np.nan, np.inf, 0.0, np.inf
        for turn in range(count + 1 if count else 0):
            i = turn - 1 if turn else count // 2
            gap = max(row[i] - row[i - 1], row[i + 1] - row[i]) if 0 < i < count - 1 else 2.0
            margin = mass * min(gap / 2, 1.0) ** 2
            if cost - mass * abs(row[i] - last) - margin >= least:  # the slope is at most sum(weights)
                continue
            cost, last = _cauchy_cost(row, row_weights, count, row[i]), row[i]
            if cost - margin < least:
                at = _cauchy_descent(row, row_weights, count, row[i])
                found = _cauchy_cost(row, row_weights, count, at)
                if found < least:
                    best, least = at, found
        out[pixel] = best
