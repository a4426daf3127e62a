"""What the network of gains reads. All of it is in units of the noise and free of the image's offset."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.estimators.learned.corrected import Draft
from clearbayes.kernels.gains import write_features
from clearbayes.noise.field import NoiseField

Plane = Floats


@dataclass(frozen=True)
class GainFeatures:
    """One component's plane, with even sides.

    Parameters
    ----------
    removed : ndarray
        The data less the estimate.
    revised : ndarray
        An earlier estimate less this one.
    detail : ndarray
        The estimate less its regional mean.
    guide : ndarray
        The `detail` of another colour, or zeros.
    context : ndarray
        From `context_of`.
    """

    removed: Plane
    revised: Plane
    detail: Plane
    guide: Plane
    context: Plane

    def part(self, index: Any) -> "GainFeatures":
        """A strip."""
        return GainFeatures(
            self.removed[index], self.revised[index], self.detail[index], self.guide[index], self.context
        )

    def fill(self, cells: Plane, margin: int = 0) -> None:
        """Write the features of each 2x2 cell to `cells`, float32 of (rows, columns, features), inside a margin."""
        planes = [
            np.ascontiguousarray(plane, np.float32) for plane in (self.removed, self.revised, self.detail, self.guide)
        ]
        write_features((*planes, *(smooth(smooth(plane)) for plane in planes[2:])), self.context, margin, cells)


def features_of(draft: Draft) -> Iterator[GainFeatures]:
    """Those of each component."""
    count, height, width = draft.data.shape
    details = draft.last - regional_mean(draft.last, 2)
    for index, noise in enumerate(draft.noises):
        guide, last = details[0 if index else 1] if count > 1 else np.zeros_like(details[0]), draft.last[index]
        parts = np.array([draft.data[index] - last, draft.first[index] - last, details[index], guide])
        if draft.sigma is not None:
            parts /= draft.sigma[index]
        if height % 2 or width % 2:
            parts = np.pad(parts, ((0, 0), (0, height % 2), (0, width % 2)), "edge")
        context = context_of(noise, leading=not index, coloured=count > 1, refining=draft.refining)
        yield GainFeatures(parts[0], parts[1], parts[2], parts[3], context)


def context_of(noise: NoiseField, *, leading: bool, coloured: bool, refining: bool) -> Plane:
    """Six numbers: the noise's correlation at three distances, and the component's role."""
    return np.array([*noise.lag_sums((1, 2, 4)), not leading, leading and coloured, refining], np.float32)
