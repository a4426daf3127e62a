"""Filter groups of patches by their own statistics, and add up what is removed.

With Y the group's centred noisy patches (one per row) and X those of the pilot, the noise
estimate is ``Y @ inverse(X.T @ X + ridge * N) @ N * strength`` across pixels (non-local Bayes), or
``inverse(X @ X.T + ridge * I) @ Y * strength`` across patches, which suits small groups.
Summing the noise, not the signal, keeps bright pixels exact in float32.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import Pointer, address, fill8, fill16, load8, load16, loader, minimum, store, total
from clearbayes.kernels.matrices import PITCH, multiply, negate_inverse, scatter_matrix, transpose_into

ACROSS_PIXELS, ACROSS_PATCHES, MEAN_ONLY = range(3)
MAX_GROUP = 128
_BUFFER = (MAX_GROUP + 1) * PITCH
SCRATCH_SIZE = 4 * _BUFFER
# As a share of the trace; a smaller ridge would be lost in float32 rounding.
_LEAST_RIDGE = np.float32(2e-6)
load2x8 = loader(2, 8)
_ZERO, _ONE = np.float32(0), np.float32(1)


class Recipe(NamedTuple):
    """One pass's constants, in the kernel's terms."""

    form: int
    size: int  # patches in a group
    pixels: int  # in a patch: a multiple of 16
    offsets: NDArray[np.int32]  # of each patch row, from the corner in the image
    starts: NDArray[np.int32]  # of each patch row, in the packed patch
    window: NDArray[np.float32]  # eight weights for each patch row, zero past its end
    covariance: NDArray[np.float32]  # N, with rows `PITCH` apart; empty for white noise
    ridge: np.float32
    strength: np.float32
    flat: np.float32  # a group whose variance is under this share of the noise's is flat
    pilot_mean: np.float32  # share of the pilot's mean in the prior mean


@routine
def _moments(image: Pointer, corners: Pointer, recipe: Recipe, mean: Pointer) -> tuple[np.float32, np.float32]:
    """Pack the mean patch; return the mean and variance of all values.

    All are taken from the first pixel, so that sums stay small on a bright background.
    """
    size, offsets, starts = recipe.size, address(recipe.offsets), address(recipe.starts)
    base, sums, squares = image[corners[0] + offsets[0]], fill8(0), fill8(0)
    for row in range(len(recipe.offsets)):
        source = image + offsets[row]
        line = even = odd = fill8(0)
        for i in range(0, size, 2):
            a, b = load8(source + corners[i], 0) - base, load8(source + corners[i + 1], 0) - base
            line, even, odd = line + (a + b), even + a * a, odd + b * b
        store(mean + starts[row], 0, line * (_ONE / np.float32(size)))
        inside = minimum(load8(address(recipe.window) + 8 * row, 0) * 1e30, 1)
        sums, squares = sums + line * inside, squares + (even + odd) * inside
    share = _ONE / np.float32(size * recipe.pixels)
    level = total(sums) * share
    return level, total(squares) * share - level * level


@routine
def _gather(image: Pointer, corners: Pointer, recipe: Recipe, mean: Pointer, out: Pointer) -> None:
    """Pack the patches, less a `mean` like that of `_moments`."""
    offsets, starts = address(recipe.offsets), address(recipe.starts)
    base = image[corners[0] + offsets[0]]
    for row in range(len(recipe.offsets)):
        source, target, centre = image + offsets[row], out + starts[row], load8(mean + starts[row], 0)
        for i in range(0, recipe.size, 2):
            store(target + i * PITCH, 0, load8(source + corners[i], 0) - base - centre)
            store(target + (i + 1) * PITCH, 0, load8(source + corners[i + 1], 0) - base - centre)


@routine
def _subtract_row(patches: Pointer, size: int, pixels: int, row: Pointer) -> None:
    for j in range(0, pixels, 16):
        values = load16(row + j, 0)
        for i in range(size):
            store(patches + (i * PITCH + j), 0, load16(patches + (i * PITCH + j), 0) - values)


@routine
def _add_ridge(matrix: Pointer, order: int, ridge: np.float32, covariance: Pointer, white: bool) -> None:
    trace = _ZERO
    for i in range(order):
        trace += matrix[i * PITCH + i]
    diagonal = trace * _LEAST_RIDGE + (ridge if white else _ZERO)
    for i in range(order):
        matrix[i * PITCH + i] += diagonal
    if not white:
        for j in range(0, order, 16):
            for i in range(j + 16):
                at = i * PITCH + j
                store(matrix + at, 0, load16(matrix + at, 0) + load16(covariance + at, 0) * ridge)


@routine
def _noise_passed(matrix: Pointer, order: int, strength: np.float32, out: Pointer) -> np.float32:
    """Write the squared norm of each column of ``I + strength * matrix``; return their mean."""
    for j in range(0, order, 16):
        even = odd = fill16(0)
        for i in range(0, order, 2):
            a, b = load16(matrix + (i * PITCH + j), 0), load16(matrix + ((i + 1) * PITCH + j), 0)
            even, odd = even + a * a, odd + b * b
        store(out + j, 0, (even + odd) * (strength * strength) + _ONE)
    passed = _ZERO
    for i in range(order):
        out[i] += (strength + strength) * matrix[i * PITCH + i]
        passed += out[i]
    return passed / np.float32(order)


@routine
def _weighted_mean(
    patches: Pointer, size: int, pixels: int, variance: np.float32, width: np.float32, shares: Pointer
) -> None:
    """Non-local means: weigh patches by their distance to the first; put the mean after the last."""
    scale, weight = _ONE / (np.float32(pixels) * variance), _ZERO
    for i in range(size):
        squares = fill16(0)
        for j in range(0, pixels, 16):
            gap = load16(patches + (i * PITCH + j), 0) - load16(patches + j, 0)
            squares = squares + gap * gap
        shares[i] = np.exp(-min(max(total(squares) * scale - np.float32(2), _ZERO) / width, np.float32(40)))
        weight += shares[i]
    for j in range(0, pixels, 16):
        mean = fill16(0)
        for i in range(size):
            mean = mean + load16(patches + (i * PITCH + j), 0) * shares[i]
        store(patches + (size * PITCH + j), 0, mean / weight)


@routine
def _add_back(
    noise: Pointer,
    corners: Pointer,
    recipe: Recipe,
    shares: Pointer,
    precision: np.float32,
    factor: np.float32,
    sums: Pointer,
    weights: Pointer,
) -> None:
    """Two rows are read before either is written, so that loads need not wait for stores."""
    offsets, starts = address(recipe.offsets), address(recipe.starts)
    for i in range(recipe.size):
        weights[corners[i]] += shares[i] * precision
    for row in range(0, len(recipe.offsets), 2):
        source, target, window = noise + starts[row], sums + offsets[row], load2x8(address(recipe.window) + 8 * row, 8)
        step = starts[row + 1] - starts[row]
        stride = offsets[row + 1] - offsets[row]
        window = window * (precision * factor)
        for i in range(recipe.size):
            place = target + corners[i]
            store(place, stride, load2x8(place, stride) + load2x8(source + i * PITCH, step) * window * shares[i])


@kernel
def filter_strip(
    noisy: NDArray[np.float32],
    pilot: NDArray[np.float32],
    guided: bool,
    variances: NDArray[np.float32],
    groups: NDArray[np.int32],
    recipe: Recipe,
    scratch: NDArray[np.float32],
    sums: NDArray[np.float32],
    weights: NDArray[np.float32],
) -> None:
    """Add each patch's weighted noise estimate to `sums`, and its weight to its corner in `weights`.

    If not `guided`, the noisy patches are their own pilot. `variances` scales the noise for each group.
    """
    form, size, pixels = recipe.form, recipe.size, recipe.pixels
    covariance, white = address(recipe.covariance), len(recipe.covariance) == 0
    data, guide, first_row = address(noisy), address(pilot), address(recipe.offsets)[0]
    # Buffers are reused, so that a group's work stays in the first cache.
    patches = address(scratch)
    spare, inverse, shares = patches + _BUFFER, patches + 2 * _BUFFER, patches + 3 * _BUFFER
    y_mean, x_mean, mean_noise = patches + size * PITCH, shares + MAX_GROUP, _ONE / np.float32(size)
    for group in range(len(groups)):
        corners, variance = address(groups) + group * groups.shape[1], variances[group]
        level, spread = _moments(data, corners, recipe, y_mean)
        noise, factor = patches, _ONE
        if form == MEAN_ONLY:
            _gather(data, corners, recipe, y_mean, patches)
            _weighted_mean(patches, size, pixels, variance, recipe.strength, shares)
            _subtract_row(patches, size, pixels, y_mean)
        elif spread < recipe.flat * variance:
            for j in range(0, pixels, 16):
                store(y_mean + j, 0, fill16(level))
            _gather(data, corners, recipe, y_mean, patches)
            for i in range(size):
                shares[i] = np.float32(size)
        else:
            if guided:
                _moments(guide, corners, recipe, x_mean)
                first = corners[0] + first_row
                for j in range(0, pixels, 16):
                    noisy_mean = load16(y_mean + j, 0)
                    gap = load16(x_mean + j, 0) - noisy_mean + (guide[first] - data[first])
                    store(y_mean + j, 0, noisy_mean + gap * recipe.pilot_mean)
            _gather(guide if guided else data, corners, recipe, x_mean if guided else y_mean, patches)
            samples, count, order = patches, size, pixels
            if form == ACROSS_PATCHES:
                transpose_into(samples, size, pixels, spare)
                samples, count, order = spare, pixels, size
            scale = variance * np.float32(count)
            scatter_matrix(samples, count, order, inverse)
            _add_ridge(inverse, order, recipe.ridge * scale, covariance, white)
            negate_inverse(inverse, order, spare)
            gain, noise, factor = inverse, spare, -recipe.strength * scale
            if not white:
                multiply(inverse, covariance, order, order, order, spare)
                gain, noise = spare, inverse
            passed = _noise_passed(gain, order, -factor, shares)
            if guided:
                _gather(data, corners, recipe, y_mean, patches)
            if form == ACROSS_PATCHES:
                multiply(gain, patches, size, size, pixels, noise)
                # Centred patches have no part along the group's mean, so that direction's gain is replaced by 1.
                along_mean = _ONE - recipe.strength / recipe.ridge
                for i in range(size):
                    shares[i] = _ONE / (max(shares[i] - along_mean * along_mean * mean_noise, _ZERO) + mean_noise)
            else:
                multiply(patches, gain, size, pixels, pixels, noise)
                for i in range(size):
                    shares[i] = _ONE / (passed + mean_noise)
        _add_back(noise, corners, recipe, shares, _ONE / variance, factor, address(sums), address(weights))
