"""Steps after a prior, which give back signal that it removed from a volume or a movie with the noise."""

from collections.abc import Callable

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.emission.volume_filter import VolumeNoise
from clearbayes.estimators.law_plan import LawPlan
from clearbayes.noise.banding import without_bands
from clearbayes.noise.lone_pixels import Places

Refit = Callable[[Floats, Floats, VolumeNoise, bool], Floats | float]
"""``refit(observed, estimate, noise, with_std)`` adds to a scaled volume's estimate, in place. On request, it
returns the least error that it leaves."""
Refits = tuple[tuple[int, Refit], ...]
"""Each with the axis that gives a volume's planes: 1, or 0 for slices that stand in the colours' place."""


def apply_refits(
    refits: Refits,
    plan: LawPlan,
    estimate: Floats,
    observed: Floats,
    sigmas: Floats | None,
    lone: Places,
    with_std: bool,
) -> Floats | float:
    """Change the estimate (colours, planes, rows, columns) in place. Returns a lower bound for its error map."""
    if not refits:
        return 0.0
    observed = without_bands(observed, *plan.law.bands) if any(plan.law.bands) else observed.copy()
    observed[lone] = estimate[lone]
    blank, std = np.ptp(observed, axis=(2, 3)) == 0, np.zeros(estimate.shape, estimate.dtype)
    dropped_frames = estimate[blank]
    for axis, refit in refits:
        for index in range(observed.shape[1 - axis]):
            at, law = (index,) if axis else (slice(None), index), plan.laws[index if axis else 0]
            noise = VolumeNoise.of(estimate[at], law, plan.axes.fields[0], None if sigmas is None else sigmas[at])
            scaled = (before := noise.scaled(estimate[at])).copy()
            if np.ndim(least := refit(noise.scaled(observed[at]), scaled, noise, with_std)):
                std[at] = np.maximum(std[at], np.multiply(least, noise.unit, dtype=std.dtype))
            estimate[at] += np.multiply(scaled - before, noise.unit, dtype=estimate.dtype)
    estimate[blank] = dropped_frames
    return std
