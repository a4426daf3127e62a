"""The problem in which each observed pixel is the mean of a block."""

import math
from dataclasses import dataclass, replace

import numpy as np

from clearbayes.estimators.inverse import schedules
from clearbayes.estimators.inverse.channel import Channel
from clearbayes.estimators.inverse.data_terms import ExactData
from clearbayes.estimators.inverse.problem import Observed, Problem
from clearbayes.estimators.solving import Solution
from clearbayes.estimators.under_law import LawDenoiser
from clearbayes.operators import Downsampling

_PATCH = 32
_FAINT = 0.18  # of the contrast


def share_of_noise(channel: Channel) -> float:
    """Faint noise that was only estimated is as likely to be fine texture, which enlarging needs."""
    odds = (channel.sigma / (_FAINT * channel.contrast or 1)) ** 6
    return odds / (1 + odds)


@dataclass(frozen=True, eq=False)
class Enlarging(Problem):
    """Removes the share `removed` of the noise on the coarse grid, where the law holds, then interpolates."""

    denoiser: LawDenoiser
    removed: float

    halo = 0, 8

    @property
    def note(self) -> str:
        """Says so if most of the noise stays."""
        return "kept that faint noise as texture" if self.removed < 0.5 and not self.channel.noiseless else ""

    @property
    def noise_share(self) -> float:
        """What is removed."""
        return self.removed * super().noise_share

    def solve(self, observed: Observed) -> Solution:
        """The estimate of one tile."""
        values, known, factors = observed.values, observed.weights > 0, self.stencil.factors
        clean = self.denoiser(values, np.ones_like(known), observed.sigmas)[0]
        clean = values + (clean - values) * self.removed
        start = self.enlarged(clean) if observed.start is None else observed.start
        blocks, count = Downsampling((1, *factors), start.shape), math.prod(factors)
        down, across = (1 - np.arange(side, dtype=np.float32) // factors[-1] % 2 * 2 for side in start.shape[2:])
        chequer = np.broadcast_to(np.outer(down, across), start.shape[1:])
        channel = replace(self.channel, priors=self.channel.priors.for_interpolation(_PATCH, chequer != 0, chequer))
        exact = ExactData(lambda x: x + count * blocks.adjoint((clean - blocks(x)) * known))
        # A round spreads detail by a few pixels, so wider blocks take more of them.
        short = schedules.ENLARGING.hastened
        schedule = replace(schedules.ENLARGING, hastened=short and short.lengthened(min(factors[-1], 5) / 2))
        found = channel.iterate(exact, start, schedule, exact=True)
        return self.judged(found, observed)
