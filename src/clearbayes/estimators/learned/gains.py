"""A small network that weighs the data against the non-local Bayes estimate, band by band.

It never outputs a pixel. For each coefficient of a 4x4 cosine frame it gives two weights between
0 and 1: how much of the estimate is kept as the prior mean, and the Wiener gain from that mean
towards the data. It also predicts the variance of the error that is left.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from clearbayes.core.threads import thread_map
from clearbayes.estimators.learned.features import Evidence, Plane, context_of, detail_of
from clearbayes.estimators.nonlocal_bayes.canvas import aligned_zeros
from clearbayes.estimators.nonlocal_bayes.scheme import Planes, Scheme
from clearbayes.kernels.convolution import BAND, CHANNELS, SCRATCH_ROWS, Layer, apply_gains, convolve
from clearbayes.noise.field import NoiseField

DILATIONS = (1, 2, 3, 1)
"""Of the four layers between the head and the outputs; each pair is a residual block."""
_LINE = np.cos(np.pi * np.outer(np.arange(4), np.arange(4) + 0.5) / 4) * np.sqrt([[1 / 4]] + [[1 / 2]] * 3)
ATOMS = np.kron(_LINE, _LINE).astype(np.float32)

_HALO = 2 * (sum(DILATIONS) + 3)
_STRIP = 320
_MARGIN = max(DILATIONS)
_OVERRUN = 8  # the most cells that a kernel reads past a row's end


@cache
def _layer(name: str) -> Layer:
    """A stored convolution, in the Toom-Cook form that the kernel takes."""
    with files(__package__).joinpath("weights.npz").open("rb") as file, np.load(file) as stored:
        weights, biases = stored[f"{name}.weight"].astype(np.float64), stored[f"{name}.bias"]
    outputs, inputs, side, _ = weights.shape
    powers = np.vander([0, 1, -1, 2, -2, 0.5][: BAND + side - 1], increasing=True)
    packed = aligned_zeros(len(powers), outputs // 16, side, inputs, 16)
    packed[:] = np.einsum("my,goiyx->mgxio", powers[:, :side], weights.reshape(-1, 16, inputs, side, side))
    before, after = (np.ascontiguousarray(part.T, np.float32) for part in (np.linalg.inv(powers), powers[:, :BAND]))
    return Layer(before, packed, after, np.resize(biases, CHANNELS).astype(np.float32))


def _run(evidence: Evidence, with_variance: bool) -> list[Plane]:
    """The change to one strip's estimate and, if asked for, the variance of the error."""
    rows, columns = (side // 2 for side in evidence.removed.shape)
    state, spare = aligned_zeros(2, rows + (BAND + 2) * _MARGIN + 1, columns + 2 * _MARGIN + _OVERRUN, CHANNELS)
    inside, origin = (
        np.s_[_MARGIN : _MARGIN + rows, _MARGIN : _MARGIN + columns],
        _MARGIN * (state.shape[1] + 1) * CHANNELS,
    )
    scratch = aligned_zeros(SCRATCH_ROWS, *state.shape[1:])

    def layer(
        name: str, source: Plane, out: Plane, dilation: int = 1, *, residual: bool = False, last: bool = False
    ) -> None:
        extra, floor = name == "tail", np.float32(-np.inf if last else 0)  # the tail's patches straddle the cells
        convolve(source, origin, rows + extra, columns + extra, dilation, _layer(name), residual, floor, scratch, out)

    evidence.fill(spare[inside])
    layer("head", spare, state)
    for index in range(0, len(DILATIONS), 2):
        layer(f"body.{index}", state, spare, DILATIONS[index])
        layer(f"body.{index + 1}", spare, state, DILATIONS[index + 1], residual=True)
    layer("tail", state, spare, last=True)
    removed, detail = (np.pad(plane, 2, "edge") for plane in (evidence.removed, evidence.detail))
    change = np.zeros_like(removed)
    apply_gains(spare, origin, removed, detail, np.array([ATOMS, ATOMS.T]), aligned_zeros(32), change)
    if not with_variance:
        return [change[2:-2, 2:-2]]
    layer("spread", state, spare, last=True)
    logs = spare[inside][..., :4].reshape(rows, columns, 2, 2).swapaxes(1, 2).reshape(2 * rows, 2 * columns)
    return [change[2:-2, 2:-2], np.exp(np.minimum(logs, 2))]


def _in_strips(evidence: Evidence, with_variance: bool) -> Plane:
    height = len(evidence.removed)
    count = 1 if height < _STRIP else -(-height // (2 * _STRIP)) * 2
    edges = [height // 2 * index // count * 2 for index in range(count + 1)]

    def strip(index: int) -> Plane:
        start, stop, first = edges[index], edges[index + 1], max(edges[index] - _HALO, 0)
        return np.array(_run(evidence.part(slice(first, stop + _HALO)), with_variance))[:, start - first : stop - first]

    return np.concatenate(thread_map(strip, range(count)), axis=1)


def gather_evidence(
    components: Sequence[Planes],
    noises: Sequence[NoiseField],
    firsts: Sequence[Planes],
    estimates: Sequence[Planes],
    *,
    refining: bool,
) -> Iterator[tuple[int, int, Evidence, Plane | float]]:
    """For each component and plane: their indices, the evidence, and the local sigma that scaled it."""
    planes, height, width = components[0].shape

    def even(image: Plane) -> Plane:
        return np.pad(image, ((0, height % 2), (0, width % 2)), "edge") if height % 2 or width % 2 else image

    for plane in range(planes):
        details = thread_map(detail_of, [estimate[plane] for estimate in estimates])
        for index, (noisy, noise, first, estimate) in enumerate(
            zip(components, noises, firsts, estimates, strict=True)
        ):
            guide = details[0 if index else 1] if len(details) > 1 else np.zeros_like(details[0])
            parts = [noisy[plane] - estimate[plane], first[plane] - estimate[plane], details[index], guide]
            sigma = 1.0 if noise.variance is None else np.sqrt(np.maximum(noise.variance[plane], 1e-8))
            scaled = parts if noise.variance is None else [part / sigma for part in parts]
            context = context_of(noise, leading=not index, coloured=len(details) > 1, refining=refining)
            yield index, plane, Evidence(*map(even, scaled), context), sigma  # type: ignore[call-arg]


@dataclass(frozen=True)
class LearnedGains:
    """Non-local Bayes, then the learned gains, averaged over `views` mirror images (1, 2 or 4)."""

    scheme: Scheme
    views: int = 1

    def __call__(
        self, components: Sequence[Planes], noises: Sequence[NoiseField], pilots: Sequence[Planes] | None = None
    ) -> list[Planes]:
        """Denoise components of shape (planes, rows, columns), in units of their noise."""
        return self._estimate(components, noises, pilots, with_variance=False)[0]

    def with_variances(
        self, components: Sequence[Planes], noises: Sequence[NoiseField], pilots: Sequence[Planes] | None = None
    ) -> tuple[list[Planes], list[Planes]]:
        """The estimates, and the variance of each one's error."""
        return self._estimate(components, noises, pilots, with_variance=True)

    def _estimate(
        self,
        components: Sequence[Planes],
        noises: Sequence[NoiseField],
        pilots: Sequence[Planes] | None,
        *,
        with_variance: bool,
    ) -> tuple[list[Planes], list[Planes]]:
        firsts, estimates = self.scheme.stages(components, noises, pilots)
        variances = [np.zeros_like(estimate) for estimate in estimates if with_variance]
        height, width = components[0].shape[1:]
        for index, plane, evidence, sigma in gather_evidence(
            components, noises, firsts, estimates, refining=pilots is not None
        ):
            for down, across in ((1, 1), (-1, -1), (1, -1), (-1, 1))[: self.views]:
                view = np.s_[..., ::down, ::across]
                change, *variance = _in_strips(evidence.part(view), with_variance)[view][:, :height, :width]
                estimates[index][plane] += change * (sigma / self.views)
                if with_variance:
                    variances[index][plane] += variance[0] * (sigma**2 / self.views)
        return estimates, variances
