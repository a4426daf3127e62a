"""Bases and tight frames in which images are sparse."""

from clearbayes.transforms.base import Band, Coefficients, Transform
from clearbayes.transforms.cosine_packets import CosinePackets
from clearbayes.transforms.fourier import Fourier
from clearbayes.transforms.local_cosines import LocalCosines
from clearbayes.transforms.neighbourhood import Neighbourhood
from clearbayes.transforms.union import Union
from clearbayes.transforms.wavelets import UndecimatedWavelets, WaveletPackets, Wavelets
from clearbayes.transforms.wedges import Curvelets, Pyramid

__all__ = [
    "Band",
    "Coefficients",
    "CosinePackets",
    "Curvelets",
    "Fourier",
    "LocalCosines",
    "Neighbourhood",
    "Pyramid",
    "Transform",
    "UndecimatedWavelets",
    "Union",
    "WaveletPackets",
    "Wavelets",
]
