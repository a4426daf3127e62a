"""Posterior estimates of a band's coefficients."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import TILE_ROWS, Pointer, address, maximum, minimum, store
from clearbayes.kernels.matrices import fill_tile, load_tile, mix_rows, negative_exponential

KNEE = 4.0
"""Tables are even in ``size / (size + KNEE)``, from 0 to 1, where the size is in units of the noise."""
RUN = 128
"""Coefficients that are worked on together."""
_TILE = 16 * TILE_ROWS


@kernel
def look_up(values: NDArray[Any], sigma: float, table: NDArray[Any], times_value: bool, out: NDArray[Any]) -> None:
    """Interpolate `table` at each value's size. The last entry but one is that at infinity."""
    last, knee, entries = np.float32(len(table) - 2), np.float32(KNEE * sigma), address(table)
    for start in range(0, len(values), 16 * RUN):
        given, found, count = address(values) + start, address(out) + start, min(16 * RUN, len(values) - start)
        for i in range(count):  # apart from the look-up, the divisions fill vector lanes
            place = last - last * knee / (abs(given[i]) + knee)
            found[i] = place if place > 0 else np.float32(0)
        for i in range(count):
            index = np.int32(found[i])
            found[i] = entries[index] + (found[i] - np.float32(index)) * (entries[index + 1] - entries[index])
        for i in range(count * times_value):
            found[i] *= given[i]


class Mixture(NamedTuple):
    """Wiener filters for d neighbours, in n axes where signal and noise are both diagonal, under k multipliers.

    `whiten` is (n, d). `shares` is (k, n): the part of each axis that is noise. `costs` is (k,): twice the
    negative log of each multiplier's weight and normalisation. For each of the c coefficients that are
    estimated, `removals` (c, k, n) give its noise and `variances` (c, k) the variance that is left.
    """

    whiten: NDArray[np.float32]
    shares: NDArray[np.float32]
    costs: NDArray[np.float32]
    removals: NDArray[np.float32]
    variances: NDArray[np.float32]


@routine
def _weigh(costs: Pointer, count: int, weights: Pointer) -> None:
    """Turn rows of quadratic forms into weights; the row after them gets one over their sum."""
    for at in range(0, RUN, _TILE):
        rows, least = weights + at, fill_tile(np.inf)
        for k in range(count):
            least = minimum(least, load_tile(rows + k * RUN, 16) + costs[k])
        store(rows + count * RUN, 16, least)
        for k in range(count):
            excess = (load_tile(rows + k * RUN, 16) + costs[k] - load_tile(rows + count * RUN, 16)) * 0.5
            # The exponential stops at 3e-10, which would still matter beside a huge coefficient.
            store(rows + k * RUN, 16, maximum(negative_exponential(excess) - 1e-9, 0))
        total = fill_tile(0)
        for k in range(count):
            total = total + load_tile(rows + k * RUN, 16)
        store(rows + count * RUN, 16, fill_tile(1) / total)


@kernel
def mix_wiener(
    planes: NDArray[np.float32],
    offsets: NDArray[np.intp],
    mixture: Mixture,
    scratch: NDArray[np.float32],
    noise: NDArray[np.float32],
    variance: NDArray[np.float32],
) -> None:
    """The posterior mean of the noise in each coefficient and, unless `variance` is empty, its variance.

    `noise` is (c, positions), in whole runs; neighbour j of position i is ``planes[i + offsets[j]]``.
    `scratch` has ``2 * (d + k) + 1`` rows of one run.
    """
    outputs, count, axes = mixture.removals.shape
    members, length = len(offsets), noise.shape[1]
    given = address(scratch)
    turned, terms, weights = given + members * RUN, given + 2 * members * RUN, given + (2 * members + count) * RUN
    for start in range(0, length, RUN):
        for j in range(members):
            for at in range(0, RUN, _TILE):
                store(given + (j * RUN + at), 16, load_tile(address(planes) + (start + offsets[j] + at), 16))
        for i in range(axes):
            mix_rows(given, RUN, address(mixture.whiten) + i * members, members, RUN, turned + i * RUN)
        for at in range(0, axes * RUN, _TILE):
            store(given + at, 16, load_tile(turned + at, 16) * load_tile(turned + at, 16))
        for k in range(count):
            mix_rows(given, RUN, address(mixture.shares) + k * axes, axes, RUN, weights + k * RUN)
        _weigh(address(mixture.costs), count, weights)
        for c in range(outputs):
            for k in range(count):
                mix_rows(turned, RUN, address(mixture.removals) + (c * count + k) * axes, axes, RUN, terms + k * RUN)
            for at in range(0, RUN, _TILE):
                place, total, rows = c * length + start + at, fill_tile(0), weights + at
                for k in range(count):
                    total = total + load_tile(rows + k * RUN, 16) * load_tile(terms + (k * RUN + at), 16)
                store(address(noise) + place, 16, total * load_tile(rows + count * RUN, 16))
                if variance.size:
                    total = fill_tile(0)
                    for k in range(count):
                        gap = load_tile(terms + (k * RUN + at), 16) - load_tile(address(noise) + place, 16)
                        total = total + load_tile(rows + k * RUN, 16) * (gap * gap + mixture.variances[c, k])
                    store(address(variance) + place, 16, total * load_tile(rows + count * RUN, 16))
