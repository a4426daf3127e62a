"""The rounds of plug-and-play for each kind of problem. ``training/tune_constants.py`` fits these constants."""

from dataclasses import dataclass, replace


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


DEBLURRING = Schedule(17, first=0.42, least=0.02, momentum=0.5, last=3.0, prior_weight=0.3, final_weight=12.0)
PROJECTIONS = Schedule(17, first=0.42, least=0.02, momentum=0.5, last=3.0, prior_weight=0.3, final_weight=1.0)
"""For operators that are no convolution, such as tomography's and MRI's."""
POINT_SOURCES = Schedule(8, first=0.0, least=0.0, momentum=0.0, last=3.0, prior_weight=0.15, final_weight=12.0)
INPAINTING = Schedule(30, first=0.2, least=0.06, momentum=0.8)
ENLARGING = Schedule(20, first=0.9, least=0.1, momentum=0.88)
FRAMES = Schedule(12, first=0.3, least=0.04, momentum=0.5, last=0.9, prior_weight=0.27, final_weight=12.0)
FILLING = Schedule(30, first=0.8, least=0.05, momentum=0.5)
"""For inpainting with a denoiser of the user's choice, in place of the prior that is made for interpolation."""


def for_operator(schedule: Schedule, passed: float) -> Schedule:
    """For an operator that passes this share of white noise's power. The less, the more a data step amplifies noise."""
    return replace(schedule, last=1 + (schedule.last - 1) * max(1 - passed, 0) ** 8)
