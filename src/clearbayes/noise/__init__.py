"""Noise laws: how an observation scatters around the clean value."""

from clearbayes.noise.composite import Composite
from clearbayes.noise.correlated import Correlated
from clearbayes.noise.curve import VarianceCurve
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.heavy_tails import Cauchy, HeavyTailed, Laplace
from clearbayes.noise.impulse import Impulse
from clearbayes.noise.law import NoiseLaw, Stabilisable
from clearbayes.noise.per_channel import PerChannel
from clearbayes.noise.photon import Poisson, PoissonGaussian
from clearbayes.noise.rician import Rician
from clearbayes.noise.speckle import Gamma
from clearbayes.noise.storage import load, save

__all__ = [
    "Cauchy",
    "Composite",
    "Correlated",
    "Gamma",
    "Gaussian",
    "HeavyTailed",
    "Impulse",
    "Laplace",
    "NoiseLaw",
    "PerChannel",
    "Poisson",
    "PoissonGaussian",
    "Rician",
    "Stabilisable",
    "VarianceCurve",
    "load",
    "save",
]
