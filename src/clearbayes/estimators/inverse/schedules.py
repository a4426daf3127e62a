"""The rounds of plug-and-play for each kind of problem. ``training/tune_constants.py`` fits these constants."""

from dataclasses import dataclass

import numpy as np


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

    def levels(self, contrast: float, sigma: float, passed: float) -> list[float]:
        """The denoiser's sigma in each round; none if there is neither contrast nor noise."""
        amplified = self.excess * max(1 - passed, 0) ** self.falloff * (sigma * contrast) ** 0.5
        last = max(self.last * sigma + amplified, self.least * contrast)
        return np.geomspace(last, max(self.first * contrast, last), self.rounds)[::-1].tolist() if last else []


DEBLURRING = Schedule(
    17, first=0.197, least=0.0225, momentum=0.56, last=0.73, prior_weight=0.3, final_weight=3.97,
    excess=0.736, falloff=13.2
)  # fmt: skip
PROJECTIONS = Schedule(
    17, first=0.42, least=0.0265, momentum=0.64, last=0.682, prior_weight=0.269, final_weight=2.59,
    excess=0.45, falloff=8.0
)  # fmt: skip
"""For models that are no convolution, such as tomography's, MRI's and non-linear ones."""
INPAINTING = Schedule(30, first=0.2, least=0.06, momentum=0.8)
ENLARGING = Schedule(20, first=0.9, least=0.1, momentum=0.88)
FRAMES = Schedule(12, first=0.3, least=0.04, momentum=0.5, last=0.9, prior_weight=0.27, final_weight=12.0)
FILLING = Schedule(30, first=0.8, least=0.05, momentum=0.5)
"""For inpainting with a denoiser of the user's choice, in place of the prior that is made for interpolation."""
