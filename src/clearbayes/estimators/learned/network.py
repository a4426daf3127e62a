"""The networks behind the learned gains.

For each coefficient of a 4x4 cosine frame they give three bounded weights:
how far the prior mean leans to or from an earlier estimate, how much of it is kept, and the Wiener
gain from that mean towards the data. They also predict the variance of the error that is left.
The network for emission scenes may then move each pixel by up to one sigma of the noise.
"""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from clearbayes.core.filters import smooth
from clearbayes.core.threads import thread_map
from clearbayes.estimators.learned.features import Evidence, Plane
from clearbayes.estimators.nonlocal_bayes.canvas import aligned_zeros
from clearbayes.kernels.convolution import CHANNELS, MOST_DILATION, SCRATCH_SIZE, TAPS_TO_POINTS, TILE, convolve
from clearbayes.kernels.gains import apply_gains

_LINE = np.cos(np.pi * np.outer(np.arange(4), np.arange(4) + 0.5) / 4) * np.sqrt([[1 / 4]] + [[1 / 2]] * 3)
ATOMS = np.kron(_LINE, _LINE).astype(np.float32)

ADDED_SCALE = 0.1
"""From a network's output to the sigmas that it adds; small, so that training starts gently."""
_MOST_LOG_VARIANCE = 0.3  # the noisy data have 0, and a filter of them cannot do much worse
_STRIP = 320
_QUIET = 0.02  # of the noise's variance
_MARGIN = MOST_DILATION
_OVERRUN = TILE * MOST_DILATION  # cells that a kernel may touch past the last row or column, less the margin


@cache
def _layer(network: str, name: str) -> tuple[Plane, Plane]:
    """A stored convolution's weights, in the form that the kernel takes, and its biases."""
    with files(__package__).joinpath(f"{network}.npz").open("rb") as file, np.load(file) as stored:
        weights, biases = stored[f"{name}.weight"].astype(np.float64), stored[f"{name}.bias"]
    outputs, inputs, side, _ = weights.shape
    taps = TAPS_TO_POINTS[:, 1 - side // 2 :][:, :side]
    packed = aligned_zeros(len(taps), len(taps), outputs // 16, inputs, 16)
    packed[:] = (taps @ weights @ taps.T).reshape(-1, 16, inputs, len(taps), len(taps)).transpose(3, 4, 0, 2, 1)
    return packed, biases.astype(np.float32)


@dataclass(frozen=True)
class Network:
    """Convolutions over cells of 2x2 pixels.

    Parameters
    ----------
    name : str
        Of the file that holds the weights.
    dilations : tuple of int
        Of the layers between the head and the outputs; each pair is a residual block.
    halo : int
        The pixels that strips share. A deep network reaches further, but with negligible weight.
    adds : bool
        Whether a last layer adds to each pixel. Smooth scenes under strong noise need that: there, the data's
        coefficients are too noisy to build a correction from.
    """

    name: str
    dilations: tuple[int, ...]
    halo: int
    adds: bool = False

    def __call__(self, evidence: Evidence, *, with_variance: bool) -> Plane:
        """The change to the estimate and, if asked for, the variance of the error, along the first axis."""
        height, halo = len(evidence.removed), self.halo
        count = 1 if height < _STRIP else -(-height // (2 * _STRIP)) * 2
        edges = [height // 2 * index // count * 2 for index in range(count + 1)]

        def strip(index: int) -> Plane:
            start, stop, first = edges[index], edges[index + 1], max(edges[index] - halo, 0)
            outputs = self._run(evidence.part(slice(first, stop + halo)), with_variance)
            return np.array(outputs)[:, start - first : stop - first]

        return np.concatenate(thread_map(strip, range(count)), axis=1)

    def _run(self, evidence: Evidence, with_variance: bool) -> list[Plane]:
        rows, columns = (side // 2 for side in evidence.removed.shape)
        shape = rows + 2 * _MARGIN + _OVERRUN, (columns + 2 * _MARGIN + _OVERRUN) | 1, CHANNELS
        state, spare, leanings = aligned_zeros(3, *shape)
        inside = np.s_[_MARGIN : _MARGIN + rows, _MARGIN : _MARGIN + columns]
        origin, scratch = _MARGIN * (shape[1] + 1) * CHANNELS, aligned_zeros(SCRATCH_SIZE)

        def layer(name: str, source: Plane, out: Plane, dilation: int = 1, *, residual: bool = False) -> None:
            extra = name in ("tail", "lean")  # these give one output for each corner of a cell
            floor = np.float32(-np.inf if extra or name in ("spread", "add") else 0)
            area = origin, rows + extra, columns + extra
            convolve(source, *area, dilation, *_layer(self.name, name), residual, floor, scratch, out)
            out[_MARGIN + rows + extra :] = 0

        evidence.fill(spare, _MARGIN)
        layer("head", spare, state)
        for index in range(0, len(self.dilations), 2):
            layer(f"body.{index}", state, spare, self.dilations[index])
            layer(f"body.{index + 1}", spare, state, self.dilations[index + 1], residual=True)
        layer("tail", state, spare)
        layer("lean", state, leanings)
        planes = np.pad([evidence.removed, evidence.revised, evidence.detail], ((0, 0), (2, 2), (2, 2)), "edge")
        change = np.zeros_like(planes[0])
        apply_gains(spare, leanings, origin, planes, np.array([ATOMS, ATOMS.T]), aligned_zeros(32), change)

        def per_pixel(name: str) -> Plane:
            layer(name, state, spare)
            return spare[inside][..., :4].reshape(rows, columns, 2, 2).swapaxes(1, 2).reshape(2 * rows, 2 * columns)

        change = change[2:-2, 2:-2]
        if self.adds:
            # Where no noise was removed, as on a constant, the layer's small bias must not show.
            noisy = np.minimum(smooth(smooth(evidence.removed**2)) / _QUIET, 1)
            change += np.tanh(per_pixel("add") * ADDED_SCALE) * noisy
        return [change, np.exp(np.minimum(per_pixel("spread"), _MOST_LOG_VARIANCE))] if with_variance else [change]


FIRST = Network("first", (1, 2, 3, 1), 20)
SECOND = Network("second", (*FIRST.dilations, 1, 2, 1, 3, 1, 2, 1, 1), 24)
EMISSION = Network("emission", (*FIRST.dilations, 2, 3, 1, 1), 32, adds=True)
