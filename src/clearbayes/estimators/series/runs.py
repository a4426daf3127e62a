"""Following a scene that moves in its parts: short, overlapping runs of views are warped onto their middle one."""

import math
from dataclasses import replace

import numpy as np

from clearbayes.core.filters import double, halve, regional_mean
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.series.aligned import AlignedViews
from clearbayes.estimators.series.flow import followed_by, inverse, refined, steps_between, warp
from clearbayes.estimators.series.shifts import LEAST_SIDE, fine_shifts
from clearbayes.estimators.series.tuning import TUNING
from clearbayes.noise.field import NoiseField

REACH = 8
"""Keys lie at most this many views apart, and each one's run stops short of that distance."""
_OUTSIDE = 1e-3  # the weight of a pixel that the key does not show
_STILL = 1.04, 1.12  # the scatter, in units of the noise's variance, from which a place is partly and wholly moving
_FLICKER_OCTAVES = 4
_WORTHWHILE = 0.03  # in the mean log of the views' scatter; on still scenes a flow gains under half of this


def _flows_from(key: int, run: range, forward: Floats, backward: Floats) -> Floats:
    """The flow from the key to each view of the run, by chaining the steps between neighbours."""
    flows = {key: np.zeros_like(forward[:, :1])}
    for view in range(key + 1, run.stop):
        flows[view] = followed_by(flows[view - 1], forward[:, view - 1 : view])
    for view in range(key - 1, run.start - 1, -1):
        flows[view] = followed_by(flows[view + 1], backward[:, view : view + 1])
    return np.concatenate([flows[view] for view in run], axis=1)


def _refined_about(key: int, planes: Floats, flow: Floats, rounds: int) -> Floats:
    for _ in range(rounds):
        flow = refined(planes, flow)
        flow = flow - flow[:, key, None]
    return flow


def _without_flicker(planes: Floats) -> Floats:
    """A change of the light over a wide region would pass for motion along its slopes."""
    return planes - regional_mean(planes, _FLICKER_OCTAVES)


def _scatter(planes: Floats, flow: Floats) -> float:
    """The mean log of the planes' local variance along a flow, in units of their noise."""
    (aligned,), seen = warp(planes[None], flow)
    counts = seen.sum(axis=0)
    differences = (aligned - np.sum(aligned * seen, axis=0) / np.maximum(counts, 1)) * seen
    return float(
        np.mean(
            np.log(
                np.maximum(regional_mean(np.sum(differences * differences, axis=0) / np.maximum(counts - 1, 1), 1), 1)
            )
        )
    )


def _flow_gain(planes: Floats, places: Floats, noise: NoiseField) -> float:
    """How much a flow lowers the `_scatter` that shifts leave."""
    key, forward = len(planes) // 2, steps_between(planes, noise)
    flow = _refined_about(key, planes, _flows_from(key, range(len(planes)), forward, inverse(forward)), 1)
    shifts = fine_shifts(planes, places)
    rigid = np.broadcast_to((shifts - shifts[key]).T[..., None, None], flow.shape).astype(np.float32)
    # A flow that was fitted to noise or to activity has no steady part, so that part counts for more.
    lags = np.arange(len(planes), dtype=np.float32)[:, None, None] - key
    steady = rigid + lags * np.sum((flow - rigid) * lags, axis=1, keepdims=True) / np.sum(lags**2)
    before = _scatter(planes, rigid)
    return max(before - _scatter(planes, steady), (before - _scatter(planes, flow)) / 4)


def needs_flow(planes: Floats, places: Floats, noise: NoiseField, sigma: float = 1.0) -> bool:
    """Whether a dense flow explains a few short stretches, at half the size, better than the shifts `places` do."""
    if min(planes.shape[1:]) < LEAST_SIDE:
        return False
    coarse, level = noise.halved()
    shares = (0.5,) if len(planes) < 4 * REACH else (0.2, 0.5, 0.8)
    starts = (max(round(len(planes) * share) - REACH // 2, 0) for share in shares)
    stretches = [slice(start, start + REACH) for start in starts]
    gains = thread_map(
        lambda at: _flow_gain(_without_flicker(halve(planes[at])) / (level * sigma), places[at] / 2, coarse), stretches
    )
    return bool(np.mean(gains) > _WORTHWHILE)


def along_flow(cube: Floats, variance: Floats | None, estimate: AlignedViews) -> Floats:
    """Estimate each run and warp it back. Each pixel weighs the runs by how near they are, and how well they fit."""
    count = cube.shape[1]
    guide = _without_flicker(cube[0])
    forward = steps_between(guide, estimate.noises[0])
    backward = inverse(forward)

    def restore(key: int) -> tuple[slice, Floats, Floats]:
        run = range(max(key - REACH + 1, 0), min(key + REACH, count))
        views, part = cube[:, run.start : run.stop], slice(run.start, run.stop)
        flow = _refined_about(key - run.start, guide[part], _flows_from(key, run, forward, backward), 2 - estimate.fast)
        aligned, inside = warp(views, flow)
        moved = None if variance is None else np.exp(warp(np.log(variance[None, part]), flow)[0][0])
        found, inside = warp(estimate(aligned, moved, inside), inverse(flow))
        differences = np.square(views[0] - found[0])
        misfit = np.clip(
            regional_mean(differences if variance is None else differences / variance[part], 1) - 1, 0, 1e6
        )
        nearness = np.exp(-np.square((np.array(run, np.float32) - key) / TUNING.run_taper))[:, None, None]
        return part, found, (inside + _OUTSIDE) * nearness / np.square(misfit + TUNING.misfit)

    total, weight = np.zeros_like(cube), np.zeros_like(cube[0])
    keys = np.linspace(0, count - 1, math.ceil((count - 1) / REACH) + 1).round().astype(int).tolist()
    for part, found, weights in thread_map(restore, keys):
        total[:, part] += found * weights
        weight[part] += weights
    return total / weight


def with_still_parts(estimate: Floats, cube: Floats, variance: Floats | None, views: AlignedViews) -> Floats:
    """Where nothing changes in a shot, such as behind a moving thing, the mean of all views beats that of a run."""
    count, precisions = cube.shape[1], np.ones((cube.shape[1], 1, 1), np.float32) if variance is None else 1 / variance
    total = precisions.sum(axis=0)
    mean = np.sum(cube * precisions, axis=1, keepdims=True) / total
    differences = halve((cube[0] - mean[0]) * np.sqrt(precisions)) / views.noises[0].halved()[1]
    scatter = regional_mean(np.einsum("tyx,tyx->yx", differences, differences) / (count - 1), 2)
    shares = double(np.clip((_STILL[1] - scatter) / (_STILL[1] - _STILL[0]), 0, 1), cube.shape)
    if count < 2 * REACH or shares.mean() < 0.05:
        return estimate
    scale = float(np.mean(total)) ** 0.5
    noises = [replace(noise, variance=None if variance is None else scale**2 / total[None]) for noise in views.noises]
    return estimate + shares * (np.array(views.spatial(list(mean * scale), noises)) / scale - estimate)
