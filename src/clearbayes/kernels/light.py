"""The steps of deconvolving light that are no Fourier transforms. Volumes are float32, and periodic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine
from clearbayes.kernels.lanes import address

_MOST_FALL = np.float32(0.2)  # of a value, in one step; one that reached 0 could never rise again
_FAINTEST = np.float32(1e-5)  # of the noise
_HALF = np.float32(0.5)


@routine
def _run(shape: tuple[int, int, int], index: int) -> tuple[int, int, int, int, int, int, int, int]:
    """Each row is three runs: its first voxel, its middle and its last. Their start, length and steps to neighbours."""
    planes, height, width = shape
    row, part = divmod(index, 3)
    z, y = divmod(row, height)
    x, length = (0, 1) if part == 0 else (1, max(width - 2, 0)) if part == 1 else (width - 1, min(width - 1, 1))
    return (
        row * width + x,
        length,
        (planes - 1 if z == 0 else -1) * height * width,
        (1 - planes if z == planes - 1 else 1) * height * width,
        (height - 1 if y == 0 else -1) * width,
        (1 - height if y == height - 1 else 1) * width,
        width - 1 if x == 0 else -1,
        1 - width if x == width - 1 else 1,
    )


@kernel
def filter_neighbours(volume: NDArray[Any], taps: NDArray[Any], out: NDArray[Any]) -> None:
    """`taps` weigh each voxel itself, its two neighbours across planes, and its four within its plane."""
    middle, axial, lateral = taps[0], taps[1], taps[2]
    for index in range(3 * volume.shape[0] * volume.shape[1]):
        start, length, front, back, up, down, left, right = _run(volume.shape, index)
        here, target = address(volume) + start, address(out) + start
        for x in range(length):
            around = here[x + up] + here[x + down] + here[x + left] + here[x + right]
            target[x] = middle * here[x] + axial * (here[x + front] + here[x + back]) + lateral * around


@kernel
def roughness(volume: NDArray[Any], taps: NDArray[Any], out: NDArray[Any]) -> None:
    """The squared gradient plus ``taps[1]`` times the squared Laplacian; steps across planes count ``taps[0]``."""
    axial, bending = taps[0], taps[1]
    for index in range(3 * volume.shape[0] * volume.shape[1]):
        start, length, front, back, up, down, left, right = _run(volume.shape, index)
        here, target = address(volume) + start, address(out) + start
        for x in range(length):
            value = here[x]
            a, b, c, d = here[x + up] - value, here[x + down] - value, here[x + left] - value, here[x + right] - value
            e, f = here[x + front] - value, here[x + back] - value
            laplacian = a + b + c + d + axial * (e + f)
            slopes = a * a + b * b + c * c + d * d + axial * (e * e + f * f)
            target[x] = _HALF * slopes + bending * laplacian * laplacian


@kernel
def scaled_step(
    light: NDArray[Any],
    ahead: NDArray[Any],
    slope: NDArray[Any],
    expected: NDArray[Any],
    stiffness: NDArray[Any],
    rates: NDArray[Any],
) -> None:
    """Set `light` to ``ahead + rates[0] * slope / (expected / ahead + stiffness)``, and extrapolate `ahead` from it.

    ``rates[1]`` is the momentum. A falling value is extrapolated along a hyperbola, and so stays above 0.
    """
    step, momentum = rates[0], rates[1]
    x, y, g, c, d = address(light), address(ahead), address(slope), address(expected), address(stiffness)
    for at in range(light.size):
        start = y[at]
        value = max(start + step * g[at] * start / (c[at] + d[at] * start), _MOST_FALL * start, _FAINTEST)
        change = momentum * (value - x[at])
        falling = value * value / (value + abs(change))
        x[at], y[at] = value, value + change if change > 0 else falling
