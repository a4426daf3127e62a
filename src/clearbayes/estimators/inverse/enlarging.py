"""The problem in which each observed pixel is the mean of a block."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from clearbayes.core.types import Floats
from clearbayes.estimators.inverse import schedules
from clearbayes.estimators.inverse.channel import Channel
from clearbayes.estimators.inverse.data_terms import ExactData
from clearbayes.estimators.inverse.problem import Observed, Problem
from clearbayes.estimators.inverse.stretch import Stretch
from clearbayes.estimators.solving import Solution
from clearbayes.estimators.under_law import LawDenoiser
from clearbayes.operators import Downsampling

_PATCHES = (32,) * 3
_FAINT = 0.07  # of the contrast; removing fainter noise gains under 0.2 dB, and removing grain loses as much


def share_of_noise(channel: Channel, stretch: Stretch | None) -> float:
    """Faint noise that was only estimated is as likely to be fine texture, which enlarging needs."""
    contrast = channel.contrast if stretch is None else stretch.ground_contrast
    odds = (channel.sigma / (_FAINT * contrast or 1)) ** 6
    return odds / (1 + odds)


@dataclass(frozen=True, eq=False)
class Enlarging(Problem):
    """Removes the share `removed` of the noise on the coarse grid, where the law holds, then interpolates."""

    denoiser: LawDenoiser | None
    removed: float
    stretch: Stretch | None

    halo = 0, 16

    @property
    def note(self) -> str:
        """Says so if most of the noise stays."""
        return "kept that faint noise as texture" if self.removed < 0.5 and not self.channel.noiseless else ""

    @property
    def noise_share(self) -> float:
        """What is removed."""
        return self.removed * super().noise_share

    def _interpolated(self, start: Floats, project: Callable[[Floats], Floats], contrast: float) -> Solution:
        factor = self.stencil.factors[-1]
        down, across = (1 - np.arange(side, dtype=np.float32) // factor % 2 * 2 for side in start.shape[2:])
        chequer = np.broadcast_to(np.outer(down, across), start.shape[1:])
        priors = self.channel.priors.for_interpolation(_PATCHES, chequer != 0, chequer)
        # A round spreads detail by a few pixels, so wider blocks take more of them.
        short = schedules.ENLARGING.hastened
        schedule = replace(schedules.ENLARGING, hastened=short and short.lengthened(min(factor, 5) / 2))
        exact = ExactData(project, schedule.local_levels(start, contrast, self.stretch.power if self.stretch else 1))
        return replace(self.channel, priors=priors, contrast=contrast).iterate(exact, start, schedule, exact=True)

    def _repeated(self, values: Floats) -> Floats:
        return values.repeat(self.stencil.factors[2], -1).repeat(self.stencil.factors[1], -2)

    def solve(self, observed: Observed) -> Solution:
        """The estimate of one tile."""
        values, known, stretch = observed.values, observed.weights > 0, self.stretch
        if self.denoiser is not None:
            values = values + (self.denoiser(values, np.ones_like(known), observed.sigmas)[0] - values) * self.removed
        factors = (1, *self.stencil.factors)
        means = Downsampling(factors, tuple(np.multiply(values.shape, factors)))
        if stretch is None:
            start = self.enlarged(values) if observed.start is None else observed.start
            found = self._interpolated(
                start, lambda x: x + self._repeated((values - means(x)) * known), self.channel.contrast
            )
            return self.judged(found, observed)
        base = ndimage.uniform_filter(self._repeated(stretch.base(values)), [factor | 1 for factor in factors])
        heights = stretch.heights(values, means(base))

        def scaled(stretched: Floats) -> Floats:
            """Each block gets its mean by a factor, which keeps it above the ground."""
            found = stretch.heights_of(stretched)
            return (found * self._repeated(np.where(known, heights / means(found), 1))) ** stretch.power

        given = observed.start
        start = self.enlarged(heights**stretch.power) if given is None else stretch.forward(given, base)
        found = self._interpolated(start, scaled, stretch.contrast)
        return self.judged(replace(found, image=stretch.backward(found.image, base)), observed)
