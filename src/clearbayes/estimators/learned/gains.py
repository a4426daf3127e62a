"""The network for emission scenes, which weighs the data against the estimate, band by band.

For each coefficient of a 4x4 cosine frame it gives three bounded weights:
how far the prior mean leans to or from an earlier estimate, how much of it is kept, and the Wiener
gain from that mean towards the data. It also predicts the variance of the error that is left.
A last layer may move each pixel by up to one sigma. Smooth scenes under strong noise need that: there, the data's
coefficients are too noisy to build a correction from.
"""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.filters import smooth
from clearbayes.core.threads import thread_map
from clearbayes.estimators.learned.corrected import MOST_LOG_VARIANCE, Draft
from clearbayes.estimators.learned.gain_features import GainFeatures, Plane, features_of
from clearbayes.estimators.learned.weights import convolution_of
from clearbayes.estimators.nonlocal_bayes.canvas import aligned_zeros
from clearbayes.kernels.convolution import MOST_DILATION, SCRATCH_CELLS, TILE, convolve
from clearbayes.kernels.gains import CHANNELS, apply_gains

_LINE = np.cos(np.pi * np.outer(np.arange(4), np.arange(4) + 0.5) / 4) * np.sqrt([[1 / 4]] + [[1 / 2]] * 3)
ATOMS = np.kron(_LINE, _LINE).astype(np.float32)

ADDED_SCALE = 0.1
"""From a network's output to the sigmas that it adds; small, so that training starts gently."""
_STRIP = 320
_QUIET = 0.02  # of the noise's variance
_MARGIN = MOST_DILATION
_OVERRUN = TILE * MOST_DILATION  # cells that a kernel may touch past the last row or column, less the margin


@dataclass(frozen=True)
class GainNetwork:
    """Convolutions over cells of 2x2 pixels.

    Parameters
    ----------
    name : str
        Of the file that holds the weights.
    dilations : tuple of int
        Of the layers between the head and the outputs; each pair is a residual block.
    halo : int
        The pixels that strips share. A deep network reaches further, but with negligible weight.
    """

    name: str
    dilations: tuple[int, ...]
    halo: int

    def __call__(self, draft: Draft, with_variance: bool) -> tuple[Plane, Plane | None]:
        """As a `Corrector`, one component at a time."""
        _, height, width = draft.data.shape
        outputs = np.array([self.correct(features, with_variance=with_variance) for features in features_of(draft)])
        return outputs[:, 0, :height, :width], outputs[:, 1, :height, :width] if with_variance else None

    def correct(self, features: GainFeatures, *, with_variance: bool) -> Plane:
        """The change to the estimate and, if asked for, the variance of the error, along the first axis."""
        height, halo = len(features.removed), self.halo
        count = 1 if height < _STRIP else -(-height // (2 * _STRIP)) * 2
        edges = [height // 2 * index // count * 2 for index in range(count + 1)]

        def strip(index: int) -> Plane:
            start, stop, first = edges[index], edges[index + 1], max(edges[index] - halo, 0)
            outputs = self._run(features.part(slice(first, stop + halo)), with_variance)
            return np.array(outputs)[:, start - first : stop - first]

        return np.concatenate(thread_map(strip, range(count)), axis=1)

    def _run(self, features: GainFeatures, with_variance: bool) -> list[Plane]:
        rows, columns = (side // 2 for side in features.removed.shape)
        shape = rows + 2 * _MARGIN + _OVERRUN, (columns + 2 * _MARGIN + _OVERRUN) | 1, CHANNELS
        state, spare, leanings = aligned_zeros(3, *shape)
        inside = np.s_[_MARGIN : _MARGIN + rows, _MARGIN : _MARGIN + columns]
        origin, scratch = _MARGIN * (shape[1] + 1) * CHANNELS, aligned_zeros(SCRATCH_CELLS * CHANNELS)

        def layer(name: str, source: Plane, out: Plane, dilation: int = 1, *, residual: bool = False) -> None:
            extra = name in ("tail", "lean")  # these give one output for each corner of a cell
            floor = np.float32(-np.inf if extra or name in ("spread", "add") else 0)
            area = origin, rows + extra, columns + extra
            convolve(source, *area, dilation, *convolution_of(self.name, name), residual, floor, scratch, out)
            out[_MARGIN + rows + extra :] = 0

        features.fill(spare, _MARGIN)
        layer("head", spare, state)
        for index in range(0, len(self.dilations), 2):
            layer(f"body.{index}", state, spare, self.dilations[index])
            layer(f"body.{index + 1}", spare, state, self.dilations[index + 1], residual=True)
        layer("tail", state, spare)
        layer("lean", state, leanings)
        planes = np.pad([features.removed, features.revised, features.detail], ((0, 0), (2, 2), (2, 2)), "edge")
        change = np.zeros_like(planes[0])
        apply_gains(spare, leanings, origin, planes, np.array([ATOMS, ATOMS.T]), aligned_zeros(32), change)

        def per_pixel(name: str) -> Plane:
            layer(name, state, spare)
            return spare[inside][..., :4].reshape(rows, columns, 2, 2).swapaxes(1, 2).reshape(2 * rows, 2 * columns)

        # Where no noise was removed, as on a constant, the last layer's small bias must not show.
        noisy = np.minimum(smooth(smooth(features.removed**2)) / _QUIET, 1)
        change = change[2:-2, 2:-2] + np.tanh(per_pixel("add") * ADDED_SCALE) * noisy
        return [change, np.exp(np.minimum(per_pixel("spread"), MOST_LOG_VARIANCE))] if with_variance else [change]


EMISSION = GainNetwork("emission", (1, 2, 3, 1, 2, 3, 1, 1), 32)
