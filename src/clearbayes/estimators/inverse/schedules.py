"""The rounds of plug-and-play for each kind of problem. ``training/tune_constants.py`` searches from these values."""

from dataclasses import dataclass, replace

import numpy as np

from clearbayes.core.filters import regional_mean
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.difficulty import Difficulty
from clearbayes.estimators.learned.solving import Degradation

_LEAST_PASSED = 1e-3
_DOUBLING_GAPS = 0.012  # gaps that double the rounds; a long straight blur leaves about that much
_CALMEST = 0.5  # the level where there is no detail, over the schedule's


@dataclass(frozen=True)
class Schedule:
    """How the denoiser's level falls from round to round.

    Parameters
    ----------
    rounds : int
        The fewest, for the `balanced` preset. It is chosen for time, and the rest is fitted to it.
    first : float
        The first level, over the image's contrast.
    least : float
        The lowest last level, over the contrast, for data with little or no noise.
    momentum : float
        The share of each round's change that is added again before the next.
    last : float
        The last level, over the noise.
    excess, falloff : float
        A data step amplifies the noise that the operator weakens. So the last level rises by
        ``excess * (1 - passed)**falloff * sqrt(noise * contrast)``; see `Difficulty` for `passed`.
    prior_weight : float
        The weight of the prior against the likelihood: a data step has the precision ``prior_weight / level**2``.
    final_weight : float
        The same, for one more data step at the end. It restores detail that the data hold under the last level.
    most_restored : float
        The most detail, over the contrast, that this step expects. In strong noise it would otherwise leave blotches.
    widening : float
        A wider blur leaves larger errors to start with, so the first level is multiplied by ``passed**-widening``.
    pace : float
        Rounds for each factor of e by which the level falls, if the operator leaves no gaps in the spectrum.
    locality : float
        For exact data, how far the level follows the local detail; see `local_levels`.
    final_share : float
        The share of the rounds, at the end, that get the slower and better denoiser.
    learned : Degradation, optional
        If given, one more round follows at the last level, with the network for that in place of the denoiser.
    hastened : Schedule, optional
        Takes this one's place for pictures under the default prior. It shares this one's `locality`. If it has a
        learned round, `best` adds only that round to this schedule.
    """

    rounds: int
    first: float
    least: float
    momentum: float
    last: float = 1.0
    prior_weight: float = 1.0
    final_weight: float = 100.0
    excess: float = 0.0
    falloff: float = 0.0
    most_restored: float = np.inf
    widening: float = 0.0
    pace: float = 0.0
    locality: float = 0.0
    final_share: float = 0.3
    learned: Degradation | None = None
    hastened: "Schedule | None" = None

    def lengthened(self, factor: float) -> "Schedule":
        """With `factor` times as many rounds."""
        hastened = self.hastened and self.hastened.lengthened(factor)
        return replace(self, rounds=round(self.rounds * factor), hastened=hastened)

    def span(self, contrast: float, sigma: float, difficulty: Difficulty) -> tuple[float, float]:
        """The denoiser's first and last sigma; 0 if there is neither contrast nor noise."""
        amplified = self.excess * max(1 - difficulty.passed, 0) ** self.falloff * (sigma * contrast) ** 0.5
        last = max(self.last * sigma + amplified, self.least * contrast)
        first = self.first * contrast * max(difficulty.passed, _LEAST_PASSED) ** -self.widening
        return max(first, difficulty.tallest, last), last

    def rounds_over(self, first: float, last: float, difficulty: Difficulty) -> int:
        """For the `balanced` preset."""
        return max(self.rounds, round(1 + np.log(first / last) * self.pace * (1 + difficulty.gaps / _DOUBLING_GAPS)))

    def local_levels(self, start: Floats, contrast: float, power: float = 1.0) -> Floats | float:
        """What multiplies the level at each pixel of a `start` of (colours, planes, rows, columns).

        A round hardly changes detail that is far above its level, and erases what is far under it. A `Stretch`
        has already evened the detail out, as its `power` says.
        """
        if not (self.locality and contrast):
            return 1.0
        detail = ((start - regional_mean(start, 1)) * (self.locality / contrast)).astype(np.float32)
        return (_CALMEST**2 + regional_mean(np.mean(detail * detail, axis=0), 2)) ** (power / 2)


DEBLURRING = Schedule(
    9, first=0.7, least=0.0225, momentum=0.5, prior_weight=0.3, final_weight=2.0, most_restored=0.2,
    excess=0.46, falloff=10.3, widening=0.164, pace=2.0, final_share=0.5,
    hastened=Schedule(
        4, first=0.7, least=0.0225, momentum=0.33, last=1.3, prior_weight=0.24, final_weight=2.0, most_restored=0.2,
        excess=0.46, falloff=10.3, widening=0.164, pace=0.9, final_share=0.8
    ),
)  # fmt: skip
PROJECTIONS = Schedule(
    17, first=0.42, least=0.0265, momentum=0.64, last=0.682, prior_weight=0.269, final_weight=2.59,
    excess=0.45, falloff=8.0
)  # fmt: skip
"""For models that are no convolution, such as tomography's, MRI's and non-linear ones."""
INPAINTING = Schedule(
    42, first=0.2, least=0.05, momentum=0.8, locality=2.5,
    hastened=Schedule(22, first=0.25, least=0.05, momentum=0.75, learned=Degradation.HOLES),
)  # fmt: skip
ENLARGING = Schedule(
    28, first=0.9, least=0.07, momentum=0.88, locality=3.0,
    hastened=Schedule(9, first=0.6, least=0.06, momentum=0.83, learned=Degradation.BLOCKS),
)  # fmt: skip
FRAMES = Schedule(
    12, first=0.3, least=0.04, momentum=0.5, last=0.9, prior_weight=0.27, final_weight=12.0, final_share=0.4,
    hastened=Schedule(
        3, first=0.14, least=0.04, momentum=0.3, last=0.9, prior_weight=0.2, final_weight=24.0,
        learned=Degradation.FRAMES
    ),
)  # fmt: skip
FILLING = Schedule(30, first=0.8, least=0.05, momentum=0.5)
"""For inpainting with a denoiser of the user's choice, in place of the prior that is made for interpolation."""
