"""The prior along time: traces that jump now and then, and decay in between."""

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.kernels.traces import SCRATCH_ROWS, smooth_traces

_SHORTEST = 8
_ATOMS, _FIRST_WEIGHTS = np.array([1e-3, 0.1, 1.5, 12.0, 100.0]), np.array([0.7, 0.15, 0.08, 0.05, 0.02])


def denoise_traces(traces: Floats) -> Floats:
    """The posterior mean of each row, under white noise of unit variance. See `kernels.traces` for the model."""
    length = traces.shape[1]
    if length < _SHORTEST:
        return traces
    level = traces.mean(axis=1, keepdims=True)
    centred = np.ascontiguousarray(traces - level, np.float64)
    power, lagged = np.mean(centred**2, axis=1), np.mean(centred[:, 1:] * centred[:, :-1], axis=1)
    decays = np.clip(lagged / np.maximum(power - 1, length**-0.5), 0, 0.98)
    atoms = np.tile(_ATOMS, (len(traces), 1))
    atoms[:, -1] = np.maximum(atoms[:, -1], np.max(centred**2, axis=1, initial=0) / 2)
    weights, scratch = np.tile(_FIRST_WEIGHTS, (len(traces), 1)), np.empty((SCRATCH_ROWS, length + 2 * len(_ATOMS)))
    smooth_traces(centred, decays, atoms, weights, scratch, out := np.empty_like(centred))
    return (out + level).astype(traces.dtype)
