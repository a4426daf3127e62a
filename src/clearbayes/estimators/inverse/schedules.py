"""The rounds of plug-and-play for each kind of problem. ``training/tune_constants.py`` fits these constants."""

from dataclasses import dataclass, replace

import numpy as np

from clearbayes.estimators.learned.solving import Degradation


@dataclass(frozen=True)
class Schedule:
    """How the denoiser's level falls from round to round.

    Parameters
    ----------
    rounds : int
        For the `balanced` preset. It is chosen for time, and the other constants are fitted to it.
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
        ``excess * (1 - passed)**falloff * sqrt(noise * contrast)``, where `passed` is the share of white noise's
        power that the operator passes.
    prior_weight : float
        The weight of the prior against the likelihood: a data step has the precision ``prior_weight / level**2``.
    final_weight : float
        The same, for one more data step at the end. It restores detail that the data hold under the last level.
    final_share : float
        Multiplies the number of last rounds that get the slower and better denoiser.
    learned : Degradation, optional
        If given, one more round follows at the last level, with the network for that in place of the denoiser.
    hastened : Schedule, optional
        Takes this one's place for pictures under the default prior, except with `best`.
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
    final_share: float = 1.0
    learned: Degradation | None = None
    hastened: "Schedule | None" = None

    def lengthened(self, factor: float) -> "Schedule":
        """With `factor` times as many rounds."""
        hastened = self.hastened and self.hastened.lengthened(factor)
        return replace(self, rounds=round(self.rounds * factor), hastened=hastened)

    def levels(self, contrast: float, sigma: float, passed: float) -> list[float]:
        """The denoiser's sigma in each round; none if there is neither contrast nor noise."""
        amplified = self.excess * max(1 - passed, 0) ** self.falloff * (sigma * contrast) ** 0.5
        last = max(self.last * sigma + amplified, self.least * contrast)
        return np.geomspace(last, max(self.first * contrast, last), self.rounds)[::-1].tolist() if last else []


DEBLURRING = Schedule(
    17, first=0.197, least=0.0225, momentum=0.56, last=0.73, prior_weight=0.3, final_weight=3.97,
    excess=0.736, falloff=13.2,
    hastened=Schedule(
        5, first=0.5, least=0.0225, momentum=0.5, last=0.73, prior_weight=0.24, final_weight=4.0,
        excess=0.736, falloff=13.2, final_share=0.8
    ),
)  # fmt: skip
PROJECTIONS = Schedule(
    17, first=0.42, least=0.0265, momentum=0.64, last=0.682, prior_weight=0.269, final_weight=2.59,
    excess=0.45, falloff=8.0
)  # fmt: skip
"""For models that are no convolution, such as tomography's, MRI's and non-linear ones."""
INPAINTING = Schedule(
    42, first=0.2, least=0.06, momentum=0.8,
    hastened=Schedule(22, first=0.25, least=0.06, momentum=0.75, learned=Degradation.HOLES),
)  # fmt: skip
ENLARGING = Schedule(
    28, first=0.9, least=0.1, momentum=0.88,
    hastened=Schedule(9, first=0.5, least=0.07, momentum=0.78, learned=Degradation.BLOCKS),
)  # fmt: skip
FRAMES = Schedule(
    12, first=0.3, least=0.04, momentum=0.5, last=0.9, prior_weight=0.27, final_weight=12.0,
    hastened=Schedule(
        3, first=0.14, least=0.04, momentum=0.3, last=0.9, prior_weight=0.2, final_weight=24.0,
        final_share=0.2, learned=Degradation.FRAMES
    ),
)  # fmt: skip
FILLING = Schedule(30, first=0.8, least=0.05, momentum=0.5)
"""For inpainting with a denoiser of the user's choice, in place of the prior that is made for interpolation."""
