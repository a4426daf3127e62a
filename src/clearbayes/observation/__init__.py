"""How a clean image becomes an observation."""

from clearbayes.observation.model import ObservationModel
from clearbayes.observation.psf import measure_psf, named_psf
from clearbayes.observation.response import GammaCurve, Response, Saturation
from clearbayes.operators.base import NonLinear

__all__ = ["GammaCurve", "NonLinear", "ObservationModel", "Response", "Saturation", "measure_psf", "named_psf"]
