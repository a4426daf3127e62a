"""Stored weights, in the forms that the kernels take."""

from functools import cache
from importlib.resources import files

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.nonlocal_bayes.canvas import aligned_zeros
from clearbayes.kernels.convolution import TAPS_TO_POINTS


@cache
def stored(network: str) -> dict[str, Floats]:
    """A network's arrays, named and shaped as in PyTorch."""
    with files(__package__).joinpath(f"{network}.npz").open("rb") as file, np.load(file) as arrays:
        return {name: array.astype(np.float32) for name, array in arrays.items()}


def _grouped(matrices: Floats) -> Floats:
    """From (..., outputs, inputs) to (..., outputs / 16, inputs, 16)."""
    *leading, outputs, inputs = matrices.shape
    packed = aligned_zeros(*leading, outputs // 16, inputs, 16)
    packed[:] = matrices.reshape(*leading, -1, 16, inputs).swapaxes(-1, -2)
    return packed


@cache
def convolution_of(network: str, layer: str) -> tuple[Floats, Floats]:
    """The weights and biases for `convolve`."""
    weights = stored(network)[f"{layer}.weight"]
    side = weights.shape[-1]
    taps = TAPS_TO_POINTS[:, 1 - side // 2 :][:, :side]
    points = np.kron(taps, taps) @ weights.reshape(-1, side**2).T
    return _grouped(points.reshape(len(taps), len(taps), *weights.shape[:2])), stored(network)[f"{layer}.bias"]


@cache
def rescaling_of(network: str, layer: str, *, upward: bool) -> Floats:
    """The weights for `change_scale`, from those of a 2x2 convolution with stride 2 or of its transpose."""
    weights = stored(network)[f"{layer}.weight"]
    matrices = weights.transpose(2, 0, 3, 1).reshape(2, len(weights), -1)
    return _grouped(matrices.swapaxes(1, 2) if upward else matrices)
