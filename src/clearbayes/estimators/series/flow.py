"""Dense motion between noisy views, by Lucas and Kanade's least squares under a prior on every scale.

A flow is (down and across, views, rows, columns) in pixels, given on cells of `CELL` pixels.
"""

import numpy as np

from clearbayes.core.filters import double, halve, regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.estimators.series.tuning import TUNING
from clearbayes.kernels.series import MARGIN, TAPS, warp_planes
from clearbayes.noise.field import NoiseField

CELL = 4
_POOLED = 9 / 16  # the variance of a pull over its precision, once cells are pooled with their neighbours
_SOFTENED = 0.6  # the share of a level's noise that is left after it is smoothed
_LEAST_SIDE = 16  # of the coarsest level


def _warp(planes: Floats, flow: Floats) -> tuple[Floats, Floats]:
    padded = np.pad(planes, ((0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN)), "symmetric")
    padded, flow = np.ascontiguousarray(padded, np.float32), np.ascontiguousarray(flow, np.float32)
    out, inside, width = np.empty(planes.size + 8, np.float32), np.empty(planes.shape, np.float32), planes.shape[2]
    warp_planes(padded, flow, TAPS, np.empty(2 * width, np.int32), np.zeros(8 * width + 64, np.float32), out, inside)
    return out[:-8].reshape(planes.shape), inside


def _on_pixels(flow: Floats, sides: tuple[int, ...]) -> Floats:
    if flow.shape[-2:] == sides:
        return flow
    return double(_on_pixels(flow, tuple((side + 1) // 2 for side in sides)), sides)


def warp(cube: Floats, flow: Floats) -> tuple[Floats, Floats]:
    """Read (colours, views, rows, columns) at each pixel's place plus `flow`; also 1 where that is inside, else 0."""
    flow = _on_pixels(flow, cube.shape[2:])
    colours, insides = zip(*(_warp(planes, flow) for planes in cube), strict=True)
    return colours[0][None] if len(colours) == 1 else np.array(colours), insides[0]


def followed_by(first: Floats, second: Floats) -> Floats:
    """The flow that moves by `first`, and from there by `second`."""
    return first + warp(second, first / CELL)[0]


def inverse(flow: Floats) -> Floats:
    """The flow that leads back, by fixed-point iteration."""
    back = -flow
    for _ in range(3):
        back = -warp(flow, back / CELL)[0]
    return back


def _solve(sums: Floats, stiffness: float, flow: Floats) -> Floats:
    """Each cell's posterior mean. Its prior is centred on that of cells twice as wide, and the widest's on `flow`.

    `sums` holds the three terms of each cell's precision matrix, and the two of its pull.
    """
    if max(sums.shape[-2:]) > 1:
        flow = double(_solve(halve(sums) * 4, stiffness, halve(flow)), sums.shape)
    down, both, across, pull_down, pull_across = smooth(sums) * 4
    # The edge of a moving thing stays in its cell through all views, so together they tell where the prior must give.
    trace = np.mean(down + across, axis=0)
    differences = pull_down - down * flow[0] - both * flow[1], pull_across - both * flow[0] - across * flow[1]
    excess = np.maximum(np.mean(differences[0] ** 2 + differences[1] ** 2, axis=0) - _POOLED * trace, 0) / (
        trace * trace + 1
    )
    # The second term keeps the determinant above float32's rounding.
    ridge = 1 / (1 / stiffness + TUNING.give * excess) + 1e-4 * (down + across)
    down, across = down + ridge, across + ridge
    pull_down, pull_across = pull_down + ridge * flow[0], pull_across + ridge * flow[1]
    steps = np.array([across * pull_down - both * pull_across, down * pull_across - both * pull_down])
    return steps / (down * across - both * both)


def _improved(
    flow: Floats, moved: Floats, inside: Floats, target: Floats, guide: Floats, variance: float, stiffness: float
) -> Floats:
    """One Gauss-Newton step that brings the `moved` planes nearer `target`, along the slopes of `guide`."""
    differences, (down, across) = target - moved, np.gradient(guide, axis=(1, 2))
    weights = inside / np.maximum(regional_mean(differences * differences, 1), variance)  # occlusions count little
    weighted = down * weights, across * weights
    pairs = (
        (weighted[0], down),
        (weighted[0], across),
        (weighted[1], across),
        (weighted[0], differences),
        (weighted[1], differences),
    )
    terms = [halve(first * second) * 4 for first, second in pairs]
    while terms[0].shape != flow.shape[1:]:
        terms = [halve(term) * 4 for term in terms]
    sums = np.array(terms)
    sums[3:] += sums[:2] * flow[0] + sums[1:3] * flow[1]
    return _solve(sums, stiffness, flow)


def steps_between(planes: Floats, noise: NoiseField) -> Floats:
    """The flow from each plane to the next, found from coarse to fine down to half the size."""
    levels: list[tuple[Floats, float]] = []
    variance = 2 * _SOFTENED
    while not levels or min(planes.shape[1:]) >= 2 * _LEAST_SIDE:
        (noise, level), planes = noise.halved(), halve(smooth(planes, 0.15))
        levels.append((planes, variance := variance * level**2))
    flow = np.zeros((2, len(planes) - 1, *((side + 3) // 4 for side in planes.shape[1:])), np.float32)
    for planes, variance in reversed(levels):
        flow = double(flow, tuple((side + 1) // 2 for side in planes.shape[1:])) * 2
        for _ in range(1 if planes is levels[0][0] else 2):
            (moved,), inside = warp(planes[None, 1:], flow)
            flow = _improved(
                flow, moved, inside, planes[:-1], (moved + planes[:-1]) / 2, variance, TUNING.step_stiffness
            )
    return flow * 2


def refined(planes: Floats, flow: Floats) -> Floats:
    """A flow that brings the planes closer to their mean along it, which has far less noise than a neighbour."""
    (moved,), inside = warp(planes[None], flow)
    mean = np.einsum("tyx,tyx->yx", moved, inside)[None] / np.maximum(inside.sum(axis=0), 1)
    return _improved(flow, moved, inside, mean, mean, 1.0, TUNING.run_stiffness)
