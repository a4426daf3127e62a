"""Chains of passes over channels and scales."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import double, halve, smooth
from clearbayes.estimators.nonlocal_bayes.canvas import Canvas
from clearbayes.estimators.nonlocal_bayes.passes import Channel, Pass
from clearbayes.estimators.nonlocal_bayes.search import Groups
from clearbayes.estimators.prior import Prior
from clearbayes.noise.field import NoiseField

Planes = NDArray[np.float32]
_LEAST_COARSE_SIDE = 16


@dataclass(frozen=True)
class Scheme(Prior):
    """A whole denoiser for components in units of their noise, the strongest first.

    Parameters
    ----------
    leading : tuple of Pass
        The chain for the first component, which finds the groups.
    following : tuple of Pass
        The chain for the others, which inherit the last groups.
    coarse : Scheme, optional
        Denoises 2x2 averages. Patches are too small to tell slow noise from signal, so the
        result's lowest frequencies move towards the coarse result's.
    fusion : tuple of float
        How far they move, for the first component and for the others.
    opens : bool
        Whether each chain starts with a pass that needs no pilot. If not, pilots must be given.
    """

    leading: tuple[Pass, ...]
    following: tuple[Pass, ...]
    coarse: "Scheme | None" = None
    fusion: tuple[float, float] = (1.0, 1.0)
    opens: bool = True

    def __call__(
        self, components: Sequence[Planes], noises: Sequence[NoiseField], pilots: Sequence[Planes] | None = None
    ) -> list[Planes]:
        """Denoise components of shape (planes, rows, columns). `pilots` replace the opening passes."""
        return self.stages(components, noises, pilots)[1]

    def stages(
        self, components: Sequence[Planes], noises: Sequence[NoiseField], pilots: Sequence[Planes] | None = None
    ) -> tuple[list[Planes], list[Planes]]:
        """Each component's estimate after the first pass, and at the end."""
        canvas, firsts, estimates = Canvas(components[0].shape), [], []
        groups: Groups = {}
        for index, (component, noise) in enumerate(zip(components, noises, strict=True)):
            channel = Channel(canvas, canvas.place(component), noise, groups)
            chain = self.following if index else self.leading
            pilot = chain[0](channel, None) if pilots is None else canvas.place(pilots[index])
            firsts.append(canvas.crop(pilot))
            for improve in chain[self.opens :]:
                pilot = improve(channel, pilot)
            groups = channel.groups
            estimates.append(canvas.crop(pilot))
        if self.coarse is not None and min(canvas.shape[1:]) >= 2 * _LEAST_COARSE_SIDE:
            coarse_noises, levels = zip(*(noise.halved() for noise in noises), strict=True)
            halves = [halve(component) / level for component, level in zip(components, levels, strict=True)]
            for index, coarse in enumerate(self.coarse(halves, coarse_noises)):
                gap = smooth(smooth(coarse * levels[index] - halve(estimates[index])))
                estimates[index] += double(gap * self.fusion[index > 0], canvas.shape)
        return firsts, estimates
