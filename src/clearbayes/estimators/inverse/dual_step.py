"""The data step for a blur with unknown surroundings, solved among the observed pixels."""

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.solving import conjugate_gradients
from clearbayes.operators.fourier import ValidConvolution, multiply_spectrum

_TOLERANCE = 0.2  # of the noise's sigma, however large the residual was
_STEPS = 20


def dual_step(blur: ValidConvolution, residual: Floats, weights: Floats, ridge: Floats | float) -> Floats:
    """The s that minimises ``sum(weights * (residual - H s)**2) + sum(ridge * s**2)``.

    It is ``H.T a / ridge``, where ``(H H.T / ridge + 1 / weights) a = residual``. That system has no unknowns in the
    margins, which no pixel fixes. So the periodic inverse is nearly its inverse, and a few steps solve it.
    The residual is in units of the noise, so single precision loses nothing.
    """
    roots, spread = np.sqrt(weights, dtype=np.float32), np.asarray(1 / ridge, np.float32)
    power, seen = np.asarray(blur.normal_spectrum, np.float32), weights > 0
    typical = float(np.sum(weights * (spread[blur.inside] if spread.ndim else spread))) / max(int(seen.sum()), 1)
    inverse = 1 / (power * typical + 1)

    def filtered(values: Floats, transfer: Floats) -> Floats:
        return multiply_spectrum(blur.extend(values), transfer)[blur.inside]

    def apply(scaled: Floats) -> Floats:
        pull = roots * scaled
        return scaled + roots * (blur(spread * blur.adjoint(pull)) if spread.ndim else spread * filtered(pull, power))

    target = np.multiply(roots, residual, dtype=np.float32)
    tolerance = _TOLERANCE / max(float(np.sqrt(np.mean(np.square(target)))), 1)
    found = conjugate_gradients(
        apply, target, lambda left: seen * filtered(left, inverse), tolerance=tolerance, most=_STEPS
    )
    return spread * blur.adjoint(roots * found.image)
