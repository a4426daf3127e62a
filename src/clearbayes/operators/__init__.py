"""Linear operators on shaped arrays, with their adjoints."""

from clearbayes.operators.base import Linear, Matrix, NonLinear, Operator, Stacked, dot_test
from clearbayes.operators.fourier import (
    Convolution,
    Filter,
    FourierSampling,
    Identity,
    LowPass,
    Shift,
    ValidConvolution,
)
from clearbayes.operators.radon import Radon
from clearbayes.operators.sampling import Downsampling, Mask

__all__ = [
    "Convolution",
    "Downsampling",
    "Filter",
    "FourierSampling",
    "Identity",
    "Linear",
    "LowPass",
    "Mask",
    "Matrix",
    "NonLinear",
    "Operator",
    "Radon",
    "Shift",
    "Stacked",
    "ValidConvolution",
    "dot_test",
]
