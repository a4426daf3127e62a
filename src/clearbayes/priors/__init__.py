"""What is believed of the clean image before it is observed."""

from clearbayes.priors.examples import Examples
from clearbayes.priors.gaussian import GaussianPrior, White
from clearbayes.priors.low_rank import LowRank
from clearbayes.priors.penalties import L1, Penalty, Quadratic, TotalVariation
from clearbayes.priors.power_law import PowerLaw
from clearbayes.priors.storage import load, save

__all__ = [
    "L1",
    "Examples",
    "GaussianPrior",
    "LowRank",
    "Penalty",
    "PowerLaw",
    "Quadratic",
    "TotalVariation",
    "White",
    "load",
    "save",
]
